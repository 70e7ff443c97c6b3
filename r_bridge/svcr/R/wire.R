# The bytes that cross between R and Python; wire.py is the other end.

state <- new.env()

# With `beside`, an environment, large matrices of doubles are left there and not copied. Their
# copies would set off R's garbage collector, which takes half as long as the fit.
encode <- function(value, beside = NULL) {
  ints <- function(...) writeBin(as.integer(c(...)), raw(), size = 4, endian = "little")
  pieces <- function(x) {
    if (is.null(x)) {
      ints(0, 0)
    } else if (is.raw(x)) {
      list(ints(4, length(x)), x)
    } else if (is.list(x)) {
      list(ints(5, length(x)), pieces(as.character(if (is.null(names(x))) seq_along(x) else names(x))), lapply(x, pieces))
    } else if (is.character(x)) {
      body <- writeBin(enc2utf8(as.vector(replace(x, is.na(x), ""))), raw(), useBytes = TRUE)
      list(ints(3, length(x), is.na(x), length(body)), body)
    } else if (is.logical(x) && !anyNA(x)) {
      ints(2, length(x), x)
    } else if (!is.null(beside) && is.matrix(x) && is.double(x) && !is.object(x) && length(x) > 1e4) {
      beside$matrices <- c(beside$matrices, list(x))
      ints(6, length(beside$matrices) - 1)
    } else if (is.numeric(x) || is.logical(x)) {
      shape <- if (is.null(dim(x))) length(x) else dim(x)
      attributes(x) <- NULL # as.double() would first spell out and copy any row names
      list(ints(1, length(shape), shape), writeBin(as.double(x), raw(), endian = "little"))
    } else if (inherits(x, "difftime")) {
      stop("Give a duration as a number in the response's own unit, as in as.numeric(x, units = \"days\").", call. = FALSE)
    } else {
      stop("Python cannot take an R object of class ", class(x)[1], ".", call. = FALSE)
    }
  }
  stream <- rawConnection(raw(), "wb")
  on.exit(close(stream))
  rapply(list(pieces(value)), writeBin, con = stream)
  rawConnectionValue(stream)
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
        values[is.nan(values)] <- NA
        if (n > 1) array(values, shape) else values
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
        stats::setNames(lapply(seq_len(n), function(k) take()), labels)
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
