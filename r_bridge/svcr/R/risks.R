# Competing risks: a fit for each cause, and their cumulative incidence.

print.svcr_risks <- function(x, ...) {
  if (!is.null(x[["sent"]])) cat("Censoring: ", x$sent$states[1], "\n\n", sep = "")
  for (cause in names(x$causes)) {
    cat("Cause: ", cause, "\n", sep = "")
    print(x$causes[[cause]], ...)
    cat("\n")
  }
  invisible(x)
}

summary.svcr_risks <- function(object, ...) {
  refuse_dots(...)
  structure(list(causes = lapply(object$causes, summary), text = summary_text(object)), class = "summary.svcr")
}

coef.svcr_risks <- function(object, ...) do.call(cbind, lapply(object$causes, coef, ...))

nobs.svcr_risks <- function(object, ...) nobs(object$causes[[1]], ...)

# mice takes one number for all causes.
df.residual.svcr_risks <- function(object, ...) {
  refuse_dots(...)
  min(sapply(object$causes, df.residual))
}

logLik.svcr_risks <- function(object, ...) {
  each <- lapply(object$causes, logLik, ...)
  structure(Reduce(`+`, each), df = sum(sapply(each, attr, "df")))
}

confint.svcr_risks <- function(object, ...) lapply(object$causes, confint, ...)

vcov.svcr_risks <- function(object, ...) lapply(object$causes, vcov, ...)

residuals.svcr_risks <- function(object, ...) lapply(object$causes, residuals, ...)

fitted.svcr_risks <- function(object, ...) {
  refuse_dots(...)
  predict(object, times = object$follow_up)
}

anova.svcr_risks <- concordance.svcr_risks <- function(object, ...) stop("Ask this of one cause's fit, in $causes.", call. = FALSE)

survfit.svcr_risks <- function(formula, ...) stop("For the curves of competing risks, use predict() or plot().", call. = FALSE)

update.svcr_risks <- update.svcr

by_cause <- function(x, table) {
  do.call(rbind, unname(Map(function(fit, cause) data.frame(cause, table(fit), check.names = FALSE), x$causes, names(x$causes))))
}

# mice keeps outcomes apart by the column y.level, and would pool over cause.
tidy.svcr_risks <- function(x, ...) by_cause(x, function(fit) data.frame(y.level = fit$cause, tidy.svcr(fit, ...)))

glance.svcr_risks <- function(x, ...) by_cause(x, function(fit) glance.svcr(fit, ...))

predict.svcr_risks <- function(object, newdata = NULL, type = c("cif", "survival", "rmst", "hazard", "cumulative_hazard", "risk", "mean"), cause = NULL,
                               times = NULL, given = NULL, horizon = NULL, level = NULL, within = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  options <- list(times = times, given = given, horizon = horizon, within = within)
  of <- function(cause) predicted(object, newdata, type, c(options, list(cause = cause)), level)
  if (type != "cif" || !is.null(cause)) return(of(if (!is.null(cause)) as.character(cause)))
  if (!is.null(level)) return(by_cause(object, function(fit) of(fit$cause)))
  simplify2array(sapply(names(object$causes), of, simplify = FALSE), except = NULL)
}

plot.svcr_risks <- function(x, newdata = NULL, cause = names(x$causes), given = NULL, ...) {
  refuse_options(...)
  if (!all(cause %in% names(x$causes))) stop("cause must be among ", toString(names(x$causes)), ".", call. = FALSE)
  times <- seq(c(given, x$first_entry)[1], x$follow_up, length.out = 101)
  labels <- cause <- as.character(cause)
  if (is.null(newdata)) {
    seen <- ask_python("incidence", saved = x$saved, fitted = fitted_rows(x), times = times, given = given)
    curves <- seen$model[, match(cause, names(x$causes))]
    seen$observed <- seen$observed[, match(cause, names(x$causes))]
  } else {
    incidence <- predict(x, newdata, times = times, given = times[1])[, , cause, drop = FALSE]
    curves <- matrix(aperm(incidence, c(2, 1, 3)), length(times))
    labels <- outer(rownames(incidence), cause, paste, sep = ": ")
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
  if (!is.null(with_rows(object)[["sent"]])) return(list(data = object$sent, options = object$options))
  if (is.null(object[["refit"]])) stop("This fit is from an older version. Call update() on it first.", call. = FALSE)
  list(refit = object$refit, rows = object$rows)
}
