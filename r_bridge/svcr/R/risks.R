# Competing risks and several states: a fit for each cause or transition, and what they add up to.

print.svcr_risks <- function(x, ...) {
  if (!is.null(x[["sent"]])) cat("Censoring: ", x$sent$states[1], "\n\n", sep = "")
  for (cause in names(x$causes)) {
    cat(if (is.null(x[["states"]])) "Cause: " else "Transition: ", cause, "\n", sep = "")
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

# A transition out of a later state has one more, for the time of arrival.
coef.svcr_risks <- function(object, ...) {
  each <- lapply(object$causes, coef, ...)
  rows <- unique(unlist(lapply(each, names)))
  do.call(cbind, lapply(each, function(own) setNames(own[rows], rows)))
}

nobs.svcr_risks <- function(object, ...) {
  if (is.null(object[["states"]])) nobs(object$causes[[1]], ...) else length(object$rows)
}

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
                                        "time", "quantile", "states", "time_in_state", "count", "subdistribution"),
                               cause = NULL, times = NULL, given = NULL, horizon = NULL, level = NULL, within = NULL,
                               p = NULL, state = NULL, istate = NULL, since = NULL, hold = FALSE, ...) {
  refuse_dots(...)
  is_of_states <- !is.null(state) || (!is.null(object[["states"]]) && is.null(cause))
  type <- if (missing(type) && is_of_states) c("states", "time_in_state")[2 - is.null(horizon)] else match.arg(type)
  if (!is.null(p) && type != "quantile") refuse("p needs type = \"quantile\".")
  options <- list(times = times, given = given, horizon = horizon, within = within, q = p, hold = if (hold) TRUE)
  options <- c(options, starting(object, newdata, istate, since))
  options[c("cause", "state")] <- lapply(list(cause, state), function(x) if (!is.null(x)) as.character(x))
  part <- switch(type, cif = "cause", states = , time_in_state = "state", "")
  if (!nzchar(part) || !is.null(options[[part]])) return(predicted(object, newdata, type, options, level))
  each <- sapply(every(object, part), simplify = FALSE, function(name) {
    predicted(object, newdata, type, `[[<-`(options, part, name), level)
  })
  if (is.null(level)) return(simplify2array(each, except = NULL))
  do.call(rbind, unname(Map(function(name, table) cbind(setNames(data.frame(name), part), table), names(each), each)))
}

every <- function(object, part) {
  if (is.null(object[["states"]])) return(c(if (part == "state") "entry", names(object$causes)))
  if (part == "state") object$states else object$outcomes
}
