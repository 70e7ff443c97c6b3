# The usual accessors of a fitted model.

# show() passes useS4, which means nothing for an S3 object.
print.svcr <- function(x, digits = getOption("digits"), useS4 = FALSE, ...) {
  refuse_dots(...)
  cat(if (is.null(x[["dist"]])) "Support vector censored" else "Accelerated failure time", "regression\n")
  cat(if (is.character(x$formula)) x$formula else deparse1(x$formula), "\n\n")
  if (is.null(x$coefficients)) {
    if (!is.null(x$importance)) print(x$importance, digits = digits)
  } else {
    print(coef(x), digits = digits)
  }
  g <- x$glance
  if (!is.null(x[["smooths"]])) print(x$smooths, digits = digits)
  if (!is.null(x[["variance_components"]])) print(x$variance_components, digits = digits)
  kind <- if (!is.null(g$dist)) g$dist else if (is.na(g$C)) "learned kernel" else sprintf("%s kernel, C = %.4g", g$kernel, g$C)
  cat(sprintf("\nn = %g, events = %g, %s\n", g$nobs, g$events, kind))
  if (isTRUE(x[["bent"]])) cat("The scale is bent: the linear predictor is not the log of the median. For that, use predict().\n")
  if (isTRUE(x[["quantile"]] != 0.5)) {
    cat(sprintf("Coefficients are for the %.0f%% quantile, as follow-up does not reach every median. For medians, use predict().\n", 100 * x$quantile))
  }
  if (!g$converged) cat("The fit did not converge.\n")
  invisible(x)
}

summary.svcr <- function(object, ...) {
  refuse_dots(...)
  structure(c(summary_tables(object), text = summary_text(object)), class = "summary.svcr")
}

summary_tables <- function(object) {
  tested <- function(value, se) cbind(Value = value, `Std. Error` = se, z = value / se, p = 2 * pt(-abs(value / se), object$df))
  coefficients <- if (!is.null(object$coefficients)) tested(coef(object), standard_errors(object))
  # A fit from before version 0.4 has only Wald's.
  if (!is.null(object[["p_values"]])) coefficients[, "p"] <- object$p_values
  scales <- log_scales(object)
  list(
    coefficients = coefficients, table = rbind(coefficients, tested(scales$value, scales$se)),
    importance = object$importance, scale = object[["scale"]], smooths = object[["smooths"]]
  )
}

# The rows of the scale table, whose limits are symmetric in their logs.
log_scales <- function(object) {
  logs <- log(as.matrix(if (is.null(object[["scale_table"]])) matrix(1, 0, 3) else object$scale_table))
  list(
    value = stats::setNames(logs[, 1], sprintf("Log(%s)", rownames(logs))),
    se = (logs[, 3] - logs[, 1]) / qt(0.975, object$df)
  )
}

summary_text <- function(object) if (is.null(object[["text"]])) ask_python("summary", saved = object$saved) else object$text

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
    stop(
      "A fit with the ", object$glance$kernel, " kernel has no coefficients. See its importance.",
      call. = FALSE
    )
  }
  object$coefficients
}

vcov.svcr <- function(object, complete = TRUE, ...) {
  refuse_dots(...)
  if (is.null(object$var)) outer(coef(object), coef(object)) * NA else object$var
}

standard_errors <- function(object) {
  if (is.null(object$var)) coef(object) * NA else sqrt(diag(object$var))
}

confint.svcr <- function(object, parm, level = 0.95, ...) {
  refuse_dots(...)
  if (!(length(level) == 1 && level > 0 && level < 1)) stop("level must lie between 0 and 1.", call. = FALSE)
  tails <- c(1 - level, 1 + level) / 2
  terms <- names(coef(object))
  limits <- ask_python("limits", saved = object$saved, alpha = 1 - level)
  dimnames(limits) <- list(terms, paste(format(100 * tails, trim = TRUE, digits = 3), "%"))
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

ranef.svcr <- function(object, ...) {
  refuse_dots(...)
  if (is.null(object[["random_effects"]])) stop("The fit has no groups. Add frailty(g) or strata(g) to its formula.", call. = FALSE)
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
  if (is.null(with_rows(object)[["origin"]]) && (!is.null(object$from_python) || !is.null(object$call$weights))) {
    stop("A fit from version 0.1 does not keep its weights. Call update() on it first.", call. = FALSE)
  }
  naresid(object$na.action, object[["weights"]])
}

model.matrix.svcr <- function(object, ...) {
  refuse_dots(...)
  x <- cbind(`(Intercept)` = 1, with_rows(object)$x)
  if (ncol(x) == length(object$coefficients)) colnames(x) <- names(object$coefficients)
  structure(`rownames<-`(x, object$rows), assign = if (!is.null(object$terms)) c(0L, object$assign), contrasts = object$contrasts)
}

with_rows <- function(object) {
  if (!inherits(object, c("svcr", "svcr_risks"))) stop("This needs one fit from svcr() or aft().", call. = FALSE)
  if (is.null(object$rows)) stop("A loaded model holds no training rows. Pass it new data.", call. = FALSE)
  object
}

update.svcr <- function(object, formula., ...) {
  if (is.null(object$from_python)) {
    if (!is.null(object[["cause"]])) {
      whole <- match.call()
      whole$object <- structure(object[c("call", "formula", "terms")], class = "svcr_risks")
      whole[[1]] <- quote(stats::update)
      return(eval(whole, parent.frame())$causes[[object$cause]])
    }
    call <- match.call()
    call[[1]] <- quote(stats::update.default)
    call$object <- object
    return(eval(call, parent.frame()))
  }
  if (!missing(formula.) || is.null(object$refit)) {
    stop("This fit was made in Python. For a new formula or data, call svcr().", call. = FALSE)
  }
  if (is.list(list(...)[["cv"]])) stop("A fit made in Python takes cv only as a number here.", call. = FALSE)
  from_python(ask_python(
    "refit",
    saved = object$saved, inputs = object$refit, rows = object$rows, options = named_options(...)
  ))
}
