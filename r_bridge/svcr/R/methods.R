# The usual accessors of a fitted model, and broom's.

print.svcr <- function(x, ...) {
  cat("Support vector censored regression\n")
  cat(if (is.character(x$formula)) x$formula else deparse1(x$formula), "\n\n")
  if (is.null(x$coefficients)) {
    if (!is.null(x$importance)) print(x$importance, ...)
  } else {
    print(coef(x), ...)
  }
  g <- x$glance
  cat(sprintf("\nn = %g, events = %g, %s kernel, C = %.4g\n", g$nobs, g$events, g$kernel, g$C))
  if (!g$converged) cat("The fit did not converge.\n")
  invisible(x)
}

summary.svcr <- function(object, ...) {
  table <- NULL
  if (!is.null(object$coefficients)) {
    se <- standard_errors(object)
    z <- coef(object) / se
    table <- cbind(Value = coef(object), `Std. Error` = se, z = z, p = 2 * pt(-abs(z), object$df))
  }
  structure(
    list(coefficients = table, importance = object$importance, scale = object[["scale"]], text = object$text),
    class = "summary.svcr"
  )
}

print.summary.svcr <- function(x, ...) {
  writeLines(x$text)
  invisible(x)
}

print.svcr_comparison <- print.summary.svcr

coef.svcr <- function(object, ...) {
  if (is.null(object$coefficients)) {
    stop(
      "A fit with the ", object$glance$kernel, " kernel has no coefficients. See its importance.",
      call. = FALSE
    )
  }
  object$coefficients
}

vcov.svcr <- function(object, ...) {
  if (is.null(object$var)) outer(coef(object), coef(object)) * NA else object$var
}

standard_errors <- function(object) {
  if (is.null(object$var)) coef(object) * NA else sqrt(diag(object$var))
}

confint.svcr <- function(object, parm, level = 0.95, ...) {
  tails <- c(1 - level, 1 + level) / 2
  limits <- coef(object) + outer(standard_errors(object), qt(tails, object$df))
  colnames(limits) <- paste(format(100 * tails, trim = TRUE, digits = 3), "%")
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

nobs.svcr <- function(object, ...) object$glance$nobs

fitted.svcr <- function(object, ...) predict(object)

residuals.svcr <- function(object, ...) naresid(object$na.action, with_rows(object)$residuals)

with_rows <- function(object) {
  if (is.null(object$rows)) stop("A loaded model holds no training rows. Pass it new data.", call. = FALSE)
  object
}

update.svcr <- function(object, formula., ...) {
  if (is.null(object$from_python)) {
    call <- match.call()
    call[[1]] <- quote(stats::update.default)
    call$object <- object
    return(eval(call, parent.frame()))
  }
  if (!missing(formula.) || is.null(object$refit)) {
    stop("This fit was made in Python. For a new formula or data, call svcr().", call. = FALSE)
  }
  from_python(ask_python(
    "refit",
    saved = object$saved, inputs = object$refit, rows = object$rows, options = named_options(...)
  ))
}

tidy.svcr <- function(x, conf.int = FALSE, conf.level = 0.95, exponentiate = FALSE, ...) {
  if (is.null(x$coefficients) && !is.null(x$importance)) {
    return(data.frame(
      term = rownames(x$importance), importance = x$importance$importance, std.error = x$importance$se
    ))
  }
  table <- data.frame(names(coef(x)), summary(x)$coefficients, confint(x, level = conf.level), row.names = NULL)
  names(table) <- c("term", "estimate", "std.error", "statistic", "p.value", "conf.low", "conf.high")
  if (exponentiate) table[c(2, 6, 7)] <- exp(table[c(2, 6, 7)])
  if (conf.int) table else table[1:5]
}

glance.svcr <- function(x, ...) as.data.frame(x$glance)

augment.svcr <- function(x, data = NULL, newdata = NULL, ...) {
  if (!is.null(newdata)) {
    newdata$.fitted <- unname(predict(x, newdata))
    return(newdata)
  }
  rows <- with_rows(x)$rows
  if (is.null(data) && is.null(x$from_python)) data <- eval(x$call$data, environment(x$terms))
  if (is.null(data)) {
    data <- as.data.frame(x$x)
  } else if (is.null(x$from_python) && all(rows %in% rownames(data))) {
    data <- data[match(rows, rownames(data)), , drop = FALSE]
  } else if (nrow(data) != length(rows)) {
    stop("data must hold the rows that were fitted.", call. = FALSE)
  }
  x$na.action <- NULL
  data$.fitted <- unname(fitted(x))
  data$.resid <- unname(x$residuals)
  data
}
