# From a fit to a decision: how many will fail, why a row is ranked where it is, and draws.

svcr_forecast <- function(object, newdata, within, given = NULL, by = NULL, weights = NULL, cause = NULL,
                          level = 0.95, renew = FALSE, istate = NULL, since = NULL, hold = FALSE) {
  newdata <- as.data.frame(newdata, check.names = FALSE)
  caller <- parent.frame()
  named <- function(x) column_or_values(eval(x, newdata, caller), newdata)
  is_own <- (is.name(substitute(within)) && deparse1(substitute(within)) %in% names(newdata)) || is.character(within)
  units <- list(
    rows = pack(attr(newdata, "row.names")), by = pack(forecast_groups(substitute(by), newdata, caller)),
    weights = named(substitute(weights)), sharing = shared_frailties(object, newdata)
  )
  options <- list(
    within = if (is_own) as.matrix(named(substitute(within))) else within, given = named(substitute(given)),
    cause = cause, alpha = 1 - level, renew = renew, hold = hold
  )
  unquoted <- function(x) eval(x, newdata, caller)
  options <- c(options, starting(object, newdata, unquoted(substitute(istate)), unquoted(substitute(since))))
  new <- new_rows(object, newdata)$sent
  with_text(ask_python("forecast", fit = held(object), new = new, units = units, options = options), "svcr_forecast")
}

forecast_groups <- function(by, newdata, caller) {
  labels <- eval(by, newdata, caller)
  if (is.character(labels) && (length(labels) == 1 || all(labels %in% names(newdata)))) {
    labels <- sapply(labels, column_or_values, newdata, simplify = FALSE)
  }
  if (!is.null(labels) && !is.list(labels)) labels <- setNames(list(labels), deparse1(by))
  if (any(lengths(labels) != nrow(newdata))) refuse("by must name columns of newdata, or have a label for each row.")
  labels
}

# Units of one group share its frailty, whether or not the fit has seen that group.
shared_frailties <- function(object, newdata) {
  calls <- lapply(first_cause(object)[["spread"]][["groups"]], `[[`, "call")
  calls <- calls[startsWith(as.character(names(calls)), "frailty(")]
  calls <- Filter(function(call) all(all.vars(call) %in% names(newdata)), calls)
  lapply(calls, function(call) pmax(as.integer(eval(call, newdata, environment(object$terms))), 0, na.rm = TRUE))
}

svcr_explain <- function(object, newdata = NULL) {
  if (inherits(object, "svcr_risks")) return(lapply(object$causes, svcr_explain, newdata))
  new <- new_rows(object, newdata)
  found <- ask_python("explain", saved = object$saved, new = new$sent)
  parts <- matrix(found$parts, length(new$rows), dimnames = list(new$rows, found$terms))
  offset <- new$sent$offset
  if (!"offset" %in% found$terms && any(offset != 0, na.rm = TRUE)) parts <- cbind(parts, offset)
  parts <- padded(parts, object, newdata)
  structure(parts, constant = found$constant, log = object$log, class = c("svcr_explanation", "matrix", "array"))
}

print.svcr_explanation <- function(x, digits = 3, ...) {
  refuse_dots(...)
  print(x[, , drop = FALSE], digits = digits)
  cat("Add", format(attr(x, "constant"), digits = digits + 2), "to a row's sum for its linear predictor.\n")
  invisible(x)
}

simulate.svcr <- simulate.svcr_risks <- function(object, nsim = 1, seed = NULL, newdata = NULL, given = NULL,
                                                 horizon = NULL, istate = NULL, since = NULL, hold = FALSE, ...) {
  refuse_dots(...)
  new <- new_rows(object, newdata)
  if (is.null(seed)) seed <- sample.int(.Machine$integer.max, 1) # so that set.seed() governs it
  options <- list(size = nsim, seed = seed, given = column_or_values(given, newdata))
  options <- c(options, list(horizon = column_or_values(horizon, newdata), hold = hold))
  options <- c(options, starting(object, newdata, istate, since))
  found <- ask_python("simulate", saved = object$saved, new = new$sent, options = options)
  if (!is.null(found$paths)) {
    paths <- data.frame(row = new$rows[found$rows], unpack(found$paths), row.names = NULL)
    return(structure(`$<-`(paths, "draw", paths$draw + 1), seed = seed))
  }
  draws <- lapply(found, function(x) {
    x <- matrix(x, length(new$rows), dimnames = list(new$rows, paste0("sim_", seq_len(nsim))))
    as.data.frame(padded(x, object, newdata))
  })
  if (is.null(draws$cause)) return(structure(draws$time, seed = seed))
  draws$cause[] <- lapply(draws$cause, factor, seq_along(object$causes), names(object$causes))
  structure(draws, seed = seed)
}
