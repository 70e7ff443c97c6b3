# The usual accessors of a fitted model. Tests and diagnostics are worked out when they are asked for.

# show() passes useS4, which means nothing for an S3 object.
print.svcr <- function(x, digits = getOption("digits"), useS4 = FALSE, ...) {
  refuse_dots(...)
  cat(if (is.null(x[["dist"]])) "Support vector censored" else "Accelerated failure time", "regression\n")
  cat(if (is.character(x$formula)) x$formula else deparse1(x$formula), "\n\n")
  first <- if (is.null(x$coefficients)) "importance" else "coefficients"
  for (table in x[c(first, "smooths", "variance_components")]) if (!is.null(table)) print(table, digits = digits)
  g <- x$glance
  kind <- c(g$dist, if (anyNA(g$C)) "learned kernel", sprintf("%s kernel, C = %.4g", g$kernel, g$C))[1]
  cat(sprintf("\nn = %g, events = %g, %s\n", g$nobs, g$events, kind))
  writeLines(as.character(c(
    if (isTRUE(x[["bent"]])) "The scale is bent: the linear predictor is not the log of the median.",
    if (other <- isTRUE(x[["quantile"]] != 0.5)) {
      sprintf("Slopes are for the %.0f%% quantile, as follow-up does not reach every median.", 100 * x$quantile)
    },
    if (other || isTRUE(x[["bent"]])) "For medians, use predict().",
    if (!g$converged) "The fit did not converge."
  )))
  invisible(x)
}

summary.svcr <- function(object, ...) {
  refuse_dots(...)
  fit <- held(object)
  tests <- tests_of(object, fit)
  structure(list(
    coefficients = tests$coefficients, table = rbind(tests$coefficients, tests$scales), importance = object$importance,
    scale = object[["scale"]], smooths = object[["smooths"]], text = ask_python("summary", fit = fit)
  ), class = "summary.svcr")
}

# survreg's tables of the coefficients and the logs of the scales; each coefficient's df; and the terms' tests.
tests_of <- function(object, fit = held(object)) {
  found <- ask_python("tests", fit = fit)
  named <- function(x, rows) if (length(x)) `dimnames<-`(x, list(rows, c("Value", "Std. Error", "z", "p")))
  found$coefficients <- named(found$coefficients, names(object$coefficients))
  replace(found, "scales", list(named(found$scales, found$scale_names)))
}

print.summary.svcr <- function(x, useS4 = FALSE, ...) {
  refuse_dots(...)
  writeLines(x$text)
  invisible(x)
}

print.svcr_comparison <- print.svcr_forecast <- print.svcr_marginal <- print.svcr_validation <- print.summary.svcr

# No coefficient is ever NA, so the set is the same whether or not it is to be complete.
coef.svcr <- function(object, complete = TRUE, ...) {
  refuse_dots(...)
  if (is.null(object$coefficients)) {
    refuse("A fit with the ", object$glance$kernel, " kernel has no coefficients. See its importance.")
  }
  object$coefficients
}

vcov.svcr <- function(object, complete = TRUE, ...) {
  refuse_dots(...)
  if (is.null(object[["var"]])) outer(coef(object), coef(object)) * NA else object$var
}

confint.svcr <- function(object, parm, level = 0.95, ...) {
  refuse_dots(...)
  if (!(length(level) == 1 && level > 0 && level < 1)) refuse("level must lie between 0 and 1.")
  shares <- format(50 * c(1 - level, 1 + level), trim = TRUE, scientific = FALSE, digits = 3)
  names <- list(names(coef(object)), paste(shares, "%"))
  limits <- `dimnames<-`(ask_python("limits", fit = held(object), alpha = 1 - level), names)
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

ranef.svcr <- function(object, ...) {
  refuse_dots(...)
  if (is.null(object[["random_effects"]])) refuse("The fit has no groups. Add frailty(g) or strata(g) to its formula.")
  object$random_effects
}

nobs.svcr <- function(object, use.fallback = FALSE, ...) {
  refuse_dots(...)
  object$glance$nobs
}

fitted.svcr <- function(object, ...) {
  refuse_dots(...)
  predict(object)
}

weights.svcr <- function(object, ...) {
  refuse_dots(...)
  if (is.null(object[["weights"]]) && nzchar(ask_python("weight_type", saved = object$saved))) {
    refuse("This fit does not keep its weights. Call update() on it first.")
  }
  naresid(object$na.action, with_rows(object)[["weights"]])
}

model.matrix.svcr <- function(object, ...) {
  refuse_dots(...)
  x <- `rownames<-`(cbind(`(Intercept)` = 1, with_rows(object)$x), object$rows)
  if (ncol(x) == length(object$coefficients)) colnames(x) <- names(object$coefficients)
  structure(x, assign = if (!is.null(object$terms)) c(0L, object$assign), contrasts = object$contrasts)
}

update.svcr <- function(object, formula., ...) {
  if (!is.null(object$from_python)) {
    if (!missing(formula.) || is.null(object$refit)) {
      refuse("This fit was made in Python. For a new formula or data, call svcr().")
    }
    if (is.list(list(...)[["cv"]])) refuse("A fit made in Python takes cv only as a number here.")
    changes <- named_options(...)
    parts <- ask_python("refit", saved = object$saved, inputs = object$refit, rows = object$rows, options = changes)
    return(from_python(parts))
  }
  call <- `[[<-`(match.call(), 1, quote(stats::update.default))
  call$object <- object
  whole <- eval(call, parent.frame())
  if (is.null(object[["cause"]]) || is.call(whole)) whole else whole$causes[[object$cause]]
}
