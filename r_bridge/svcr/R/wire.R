# The bytes that cross between R and Python; wire.py is the other end.

state <- new.env()

# With `beside`, an environment, large matrices of doubles are left there and not copied. Their
# copies would set off R's garbage collector, which takes half as long as the fit.
encode <- function(value, beside = NULL) {
  stream <- rawConnection(raw(), "wb")
  on.exit(close(stream))
  put <- function(x) writeBin(x, stream, endian = "little", useBytes = TRUE)
  give <- function(x) {
    switch(wire_type(x, beside),
      `NULL` = put(c(0L, 0L)),
      raw = lapply(list(c(4L, length(x)), x), put),
      list = {
        put(c(5L, length(x)))
        lapply(c(list(as.character(if (is.null(names(x))) seq_along(x) else names(x))), x), give)
      },
      character = {
        texts <- enc2utf8(as.vector(replace(x, is.na(x), "")))
        lapply(list(c(3L, length(x), is.na(x), sum(nchar(texts, "bytes") + 1L), use.names = FALSE), texts), put)
      },
      logical = put(c(2L, length(x), x, use.names = FALSE)),
      beside = put(c(6L, length(beside$matrices <- c(beside$matrices, list(x))) - 1L)),
      numbers = {
        put(c(1L, max(length(dim(x)), 1L), if (is.null(dim(x))) length(x) else unname(dim(x))))
        put(as.double(`attributes<-`(x, NULL))) # as.double() would first spell out and copy any row names
      }
    )
  }
  give(value)
  rawConnectionValue(stream)
}

wire_type <- function(x, beside) {
  if (!is.numeric(x) && typeof(x) %in% c("NULL", "raw", "list", "character")) return(typeof(x))
  if (is.logical(x)) return(if (anyNA(x)) "numbers" else "logical")
  if (inherits(x, "difftime")) refuse("Give a duration as a number in the response's own unit, with as.numeric().")
  if (!is.numeric(x)) refuse("Python cannot take an R object of class ", class(x)[1], ".")
  if (length(x) > 1e4 && all(!is.null(beside), is.matrix(x), is.double(x), !is.object(x))) "beside" else "numbers"
}

decode <- function(bytes) {
  stream <- rawConnection(bytes)
  on.exit(close(stream))
  ints <- function(n) readBin(stream, "integer", n, size = 4, endian = "little")
  take <- function() {
    head <- ints(2)
    n <- head[2]
    switch(head[1] + 1,
      NULL,
      {
        shape <- ints(n)
        values <- readBin(stream, "double", prod(shape), endian = "little")
        if (anyNA(values)) values[is.nan(values)] <- NA
        if (n > 1) dim(values) <- shape
        values
      },
      ints(n) == 1,
      {
        absent <- ints(n) == 1
        body <- readBin(stream, "raw", ints(1))
        texts <- readBin(body, "character", n)
        Encoding(texts) <- "UTF-8"
        replace(texts, absent, NA)
      },
      readBin(stream, "raw", n),
      {
        labels <- take()
        setNames(lapply(seq_len(n), function(k) take()), labels)
      }
    )
  }
  take()
}

# Python's errors and warnings become R's, in the same words.
ask_python <- function(request, ...) {
  if (is.null(state$python)) state$python <- start_reticulate()
  beside <- if (!isTRUE(state$bytes_only)) new.env()
  bytes <- encode(list(request = request, ...), beside)
  reply <- decode(do.call(state$python, c(list(bytes), beside$matrices)))
  for (text in reply$warnings) warning(text, call. = FALSE, domain = NA)
  if (!is.null(reply$error)) stop(reply$error, call. = FALSE, domain = NA)
  reply$value
}

start_reticulate <- function() {
  recorded <- system.file("python", package = "svcr")
  if (nzchar(recorded) && !nzchar(Sys.getenv("RETICULATE_PYTHON")) && !reticulate::py_available()) {
    reticulate::use_python(readLines(recorded, encoding = "UTF-8"), required = TRUE)
  }
  server <- tryCatch(
    reticulate::import("r_bridge.server", convert = FALSE),
    error = function(e) {
      stop(
        "svcr needs the Python package svcr-stats. Install it, and set RETICULATE_PYTHON to that ",
        "Python before R starts. (", conditionMessage(e), ")",
        call. = FALSE
      )
    }
  )
  # reticulate before 1.38 cannot load NumPy 2, and so cannot pass a matrix.
  state$bytes_only <- !reticulate::py_numpy_available()
  function(...) reticulate::py_to_r(server$respond(...))
}
