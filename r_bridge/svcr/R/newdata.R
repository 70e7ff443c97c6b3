# New data in a fit's own columns.

new_rows <- function(object, newdata) {
  arrays <- function(x, offset, spread, rows) {
    if (is.null(offset)) offset <- numeric(nrow(x))
    list(sent = list(x = x, offset = offset, spread = cbind(x[, 0, drop = FALSE], spread)), rows = rows)
  }
  spread <- object[["spread"]]
  if (is.null(newdata)) return(arrays(object$x, object$offset, spread$x, with_rows(object)$rows))
  newdata <- as.data.frame(newdata, check.names = FALSE)
  if (!is.null(object$from_python)) return(list(sent = list(frame = pack(newdata)), rows = rownames(newdata)))
  own <- new_columns(object, newdata)
  arrays(own$x, own$offset, if (!is.null(spread)) new_columns(spread, newdata)$x, own$rows)
}

new_columns <- function(recipe, newdata) {
  terms <- delete.response(recipe$terms)
  open <- if (isTRUE(recipe[["is_open"]])) recipe$xlevels
  frame <- model.frame(terms, newdata, na.action = na.pass, xlev = if (is.null(open)) recipe$xlevels)
  is_new <- Map(function(x, levels) !is.na(x) & !x %in% levels, frame[names(open)], open)
  frame[names(open)] <- Map(factor, frame[names(open)], open)
  for (name in names(frame)[attr(terms, "dataClasses")[names(frame)] %in% "numeric"]) {
    if (is.logical(frame[[name]]) && all(is.na(frame[[name]]))) frame[[name]] <- NA_real_
  }
  for (name in names(frame)[attr(terms, "dataClasses")[names(frame)] %in% "other"]) {
    if (is.logical(frame[[name]]) && all(is.na(frame[[name]]))) frame[[name]] <- as.Date(NA)
  }
  refuse_inexact(frame, NULL)
  .checkMFClasses(attr(terms, "dataClasses"), frame[setdiff(names(frame), names(open))])
  numbered <- names(recipe[["numbered"]])
  frame[numbered] <- lapply(frame[numbered], function(x) as.integer(x) - 1)
  x <- model.matrix(terms, frame, recipe$contrasts)[, -1, drop = FALSE]
  for (name in names(open)) {
    x[is_new[[name]], labels(terms)[recipe$assign] == label_of(name, recipe$terms)] <- new_level
  }
  if (any(is.infinite(x))) refuse("newdata gives an infinite covariate. Correct those rows.")
  for (name in names(recipe[["groups"]])) {
    x <- cbind(x, level_numbers(name, recipe$groups[[name]], newdata, environment(terms)))
  }
  list(x = x, offset = model.offset(frame), rows = rownames(frame))
}

# From 0. For a frailty, a level that is new, missing or not given is -1.
level_numbers <- function(name, grouping, newdata, scope) {
  is_frailty <- startsWith(name, "frailty(")
  if (is_frailty && !all(all.vars(grouping$call) %in% names(newdata))) return(rep(-1, nrow(newdata)))
  values <- as.character(eval(grouping$call, newdata, scope))
  # A double prints as 1e+05 where an integer prints as 100000.
  spelt_out <- function(x) {
    known <- replace(x, is.na(x), "")
    at <- gregexpr("(?<=^|, )-?[0-9.]+e[+][0-9]+(?=$|, )", known, perl = TRUE)
    regmatches(known, at) <- lapply(regmatches(known, at), function(found) sprintf("%.0f", as.numeric(found)))
    replace(known, is.na(x), NA)
  }
  seen <- unique(values)
  numbers <- match(spelt_out(seen), spelt_out(grouping$levels))[match(values, seen)] - 1
  if (!is_frailty && length(unseen <- unique(values[is.na(numbers) & !is.na(values)]))) {
    refuse(name, " has a level that the model was not fitted on: ", toString(utils::head(unseen, 4)), ".")
  }
  if (is_frailty) replace(numbers, is.na(numbers), -1) else numbers
}

# Rows for a request that needs only the linear predictor, for no group in particular.
for_location <- function(object, x) {
  is_group <- colnames(object[["spread"]]$x) %in% names(object[["spread"]][["groups"]])
  list(x = x, offset = numeric(nrow(x)), spread = matrix(-as.double(is_group), nrow(x), length(is_group), byrow = TRUE))
}

# With their response too, as read_model() sends its rows.
other_rows <- function(object, newdata, weights, entry, weight_type = "auto") {
  data <- object[["sent"]]
  if (is.null(data)) refuse("This fit cannot read a response in R. Use svcr_validate(), or update() it first.")
  new <- new_rows(object, newdata)
  evaluated <- function(x) eval(x, newdata, environment(object$terms))
  lost <- function(w) refuse(conditionMessage(w), ". Correct those rows of newdata.")
  y <- response(withCallingHandlers(evaluated(object$formula[[2]]), warning = lost))
  cluster <- cluster_of(object$formula)
  cluster <- if (!is.null(cluster) && all(all.vars(cluster) %in% names(newdata))) evaluated(cluster)
  data[c("x", "offset", "y", "kind", "states", "rows", "weights", "weight_type", "entry", "cluster")] <- list(
    new$sent$x, new$sent$offset, y$values, y$censoring, y$states, new$rows, weights, weight_type, entry,
    if (length(unique(cluster)) > 1) numbered(cluster)
  )
  istate <- if (!is.null(object$call$istate)) pack(as.factor(evaluated(object$call$istate)))
  data[c("subjects", "history")] <- list(NULL, list(istate = istate))
  if (!is.null(data$spread)) data$spread$x <- new$sent$spread
  data
}

# Where a prediction starts. Each may name a column, and by default the fit's own istate is read.
starting <- function(object, newdata, istate, since) {
  own <- object[["call"]]$istate
  if (is.null(istate) && isFALSE(object$start_alike) && all(all.vars(own) %in% names(newdata))) {
    istate <- eval(own, newdata, environment(object$terms))
  }
  if (length(istate) == 1 && istate %in% setdiff(names(newdata), object[["states"]])) istate <- newdata[[istate]]
  list(istate = if (!is.null(istate)) as.character(istate), since = column_or_values(since, newdata))
}

# With NA for the rows that na.exclude left out, if they are the fitted ones.
padded <- function(values, object, newdata) napredict(if (is.null(newdata)) object$na.action, values)
