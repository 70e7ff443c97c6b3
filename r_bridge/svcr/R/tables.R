# R's vectors and data frames to and from plain lists; tables.py is the other end.

pack <- function(x) {
  if (is.null(x)) return(list(type = "null"))
  if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
  if (inherits(x, "Surv")) return(pack_surv(x))
  if (is.list(x)) {
    labels <- if (is.null(names(x))) as.character(seq_along(x)) else names(x)
    packed <- list(type = "list", names = labels, items = unname(lapply(x, pack)))
    if (is.data.frame(x)) packed[c("type", "rows")] <- list("frame", pack(attr(x, "row.names")))
    return(packed)
  }
  if (!typeof(x) %in% c("logical", "integer", "double", "character") || inherits(x, "integer64")) {
    refuse("An R object of class ", class(x)[1], " cannot be converted.")
  }
  if (length(dim(x)) > 1) {
    if (is.character(x)) refuse("A matrix of text cannot be converted.")
    return(list(type = "matrix", values = array(as.double(x), dim(x))))
  }
  extras <- attributes(x)[intersect(names(attributes(x)), c("label", "format", "comment"))]
  packed <- if (is.factor(x)) {
    x <- factor(x, levels(x))
    list(type = "factor", levels = levels(x), ordered = is.ordered(x))
  } else if (inherits(x, "Date")) {
    list(type = "Date")
  } else if (inherits(x, "POSIXct")) {
    zone <- c(attr(x, "tzone"), "")[1]
    list(type = "POSIXct", zone = if (nzchar(zone)) zone else "UTC")
  } else if (inherits(x, "difftime")) {
    units(x) <- "secs"
    list(type = "difftime")
  } else {
    list(type = typeof(x))
  }
  values <- if (is.character(x)) as.vector(x) else as.double(unclass(x))
  c(packed, list(values = values, names = names(x), extras = as.list(extras)))
}

pack_surv <- function(x) {
  values <- matrix(as.double(.subset(x, TRUE)), nrow(x)) # without spelling out its row names
  states <- attr(x, "states")
  if (length(states)) states <- c(c(attr(x, "inputAttributes")$event$levels, "(censored)")[1], states)
  list(type = "Surv", values = values, censoring = attr(x, "type"), states = states, names = NULL, extras = list())
}

as_states <- function(codes, states) factor(codes, seq_along(states) - 1, states)

unpack <- function(packed) {
  values <- packed$values
  x <- switch(packed$type,
    null = return(NULL),
    list = setNames(lapply(packed$items, unpack), packed$names),
    frame = structure(
      setNames(lapply(packed$items, unpack), packed$names),
      row.names = if (packed$rows$type == "null") .set_row_names(packed$n) else unpack(packed$rows),
      class = "data.frame"
    ),
    factor = structure(
      as.integer(values),
      levels = packed$levels, class = c(if (packed$ordered) "ordered", "factor")
    ),
    Date = structure(values, class = "Date"),
    POSIXct = .POSIXct(values, packed$zone),
    difftime = as.difftime(values, units = "days"),
    Surv = switch(packed$censoring,
      interval = survival::Surv(values[, 1], values[, 2], values[, 3], type = "interval"),
      counting = survival::Surv(values[, 1], values[, 2], values[, 3]),
      mright = survival::Surv(values[, 1], as_states(values[, 2], packed$states)),
      mcounting = survival::Surv(values[, 1], values[, 2], as_states(values[, 3], packed$states)),
      survival::Surv(values[, 1], values[, 2], type = packed$censoring)
    ),
    matrix = values,
    as.vector(values, packed$type)
  )
  for (name in names(packed$extras)) attr(x, name) <- packed$extras[[name]]
  x
}
