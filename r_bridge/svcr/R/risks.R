# Competing risks: a fit for each cause, and their cumulative incidence.

print.svcr_risks <- function(x, ...) {
  for (cause in names(x$causes)) {
    cat("Cause: ", cause, "\n", sep = "")
    print(x$causes[[cause]], ...)
    cat("\n")
  }
  invisible(x)
}

summary.svcr_risks <- function(object, ...) {
  refuse_dots(...)
  structure(list(causes = lapply(object$causes, summary), text = object$text), class = "summary.svcr")
}

coef.svcr_risks <- function(object, ...) do.call(cbind, lapply(object$causes, coef, ...))

nobs.svcr_risks <- function(object, ...) nobs(object$causes[[1]], ...)

update.svcr_risks <- update.svcr

by_cause <- function(x, table) {
  do.call(rbind, unname(Map(function(fit, cause) data.frame(cause, table(fit), check.names = FALSE), x$causes, names(x$causes))))
}

tidy.svcr_risks <- function(x, ...) by_cause(x, function(fit) tidy.svcr(fit, ...))

glance.svcr_risks <- function(x, ...) by_cause(x, function(fit) glance.svcr(fit, ...))

predict.svcr_risks <- function(object, newdata = NULL, type = c("cif", "survival", "rmst"), cause = NULL,
                               times = NULL, given = NULL, horizon = NULL, level = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  options <- list(times = times, given = given, horizon = horizon)
  of <- function(cause) predicted(object, newdata, type, c(options, list(cause = cause)), level)
  if (type != "cif" || !is.null(cause)) return(of(if (!is.null(cause)) as.character(cause)))
  if (!is.null(level)) return(by_cause(object, function(fit) of(fit$cause)))
  simplify2array(sapply(names(object$causes), of, simplify = FALSE), except = NULL)
}

plot.svcr_risks <- function(x, newdata = NULL, ...) {
  times <- seq(x$first_entry, x$follow_up, length.out = 101)
  if (is.null(newdata)) {
    seen <- ask_python("incidence", saved = x$saved, fitted = fitted_rows(x), times = times)
    curves <- seen$model
    labels <- names(x$causes)
  } else {
    incidence <- predict(x, newdata, times = times, given = if (times[1] > 0) times[1])
    curves <- matrix(aperm(incidence, c(2, 1, 3)), length(times))
    labels <- outer(rownames(incidence), names(x$causes), paste, sep = ": ")
  }
  style <- utils::modifyList(list(
    x = times, y = curves, type = "l", col = seq_along(labels), lty = seq_along(labels), lwd = 2,
    xlab = "Time", ylab = "Cumulative incidence"
  ), list(...))
  do.call(graphics::matplot, style)
  if (is.null(newdata)) graphics::matlines(seen$times, seen$observed, type = "s", col = style$col, lty = 1)
  graphics::legend("topleft", labels, col = style$col, lty = style$lty, lwd = style$lwd, bty = "n")
  invisible(x)
}

# The rows as Python was given them.
fitted_rows <- function(object) {
  if (is.null(with_rows(object)[["sent"]])) list(refit = object$refit, rows = object$rows) else list(data = object$sent)
}
