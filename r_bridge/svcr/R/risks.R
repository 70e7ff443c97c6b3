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
  text <- ask_python("summary", fit = held(object))
  structure(list(causes = lapply(object$causes, summary), text = text), class = "summary.svcr")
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

concordance.svcr_risks <- function(object, ...) refuse("Ask this of one cause's fit, in $causes.")
survfit.svcr_risks <- function(formula, ...) refuse("For the curves of competing risks, use predict() or plot().")
update.svcr_risks <- update.svcr

first_cause <- function(object) c(object[["causes"]], list(object))[[1]]

by_cause <- function(x, table) {
  do.call(rbind, lapply(unname(x$causes), function(fit) data.frame(cause = fit$cause, table(fit), check.names = FALSE)))
}

# mice keeps outcomes apart by the column y.level, and would pool over cause.
tidy.svcr_risks <- function(x, ...) by_cause(x, function(fit) data.frame(y.level = fit$cause, tidy.svcr(fit, ...)))

glance.svcr_risks <- function(x, ...) by_cause(x, function(fit) glance.svcr(fit, ...))

predict.svcr_risks <- function(object, newdata = NULL,
                               type = c("cif", "survival", "rmst", "hazard", "cumulative_hazard", "risk", "mean",
                                        "time", "quantile"),
                               cause = NULL, times = NULL, given = NULL, horizon = NULL, level = NULL, within = NULL,
                               p = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  if (!is.null(p) && type != "quantile") refuse("p needs type = \"quantile\".")
  options <- list(times = times, given = given, horizon = horizon, within = within, q = p)
  of <- function(cause) predicted(object, newdata, type, c(options, list(cause = cause)), level)
  if (type != "cif" || !is.null(cause)) return(of(if (!is.null(cause)) as.character(cause)))
  if (!is.null(level)) return(by_cause(object, function(fit) of(fit$cause)))
  simplify2array(sapply(names(object$causes), of, simplify = FALSE), except = NULL)
}
