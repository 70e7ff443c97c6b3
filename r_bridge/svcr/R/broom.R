# broom's tables, which mice pools too, and that of the parameters package.

tidy.svcr <- function(x, conf.int = !missing(conf.level), conf.level = 0.95, exponentiate = FALSE, ...) {
  refuse_dots(...)
  if (is.null(x$coefficients) && !is.null(x$importance)) {
    if (conf.int || exponentiate) refuse("conf.int and exponentiate are for coefficients, which a kernel fit lacks.")
    return(data.frame(
      term = rownames(x$importance), importance = x$importance$importance, std.error = x$importance$se,
      x$importance[intersect("edf", names(x$importance))], row.names = NULL
    ))
  }
  table <- data.frame(names(coef(x)), tests_of(x)$coefficients, confint(x, level = conf.level), row.names = NULL)
  names(table) <- c("term", "estimate", "std.error", "statistic", "p.value", "conf.low", "conf.high")
  if (exponentiate) table[c(2, 6, 7)] <- exp(table[c(2, 6, 7)])
  if (conf.int) table else table[1:5]
}

model_parameters.svcr <- function(model, ci = 0.95, exponentiate = FALSE, digits = 2, ...) {
  refuse_dots(...)
  coef(model) # which says why, if there are none
  found <- tidy.svcr(model, conf.level = ci, exponentiate = exponentiate)
  table <- with(found, data.frame(
    Parameter = term, Coefficient = estimate, SE = std.error * if (exponentiate) estimate else 1,
    CI = ci, CI_low = conf.low, CI_high = conf.high, z = statistic, df_error = tests_of(model)$df, p = p.value
  ))
  if (is.finite(model$df)) names(table)[7] <- "t"
  structure(
    table, class = c("parameters_model", "see_parameters_model", "data.frame"), ci = ci, exponentiate = exponentiate,
    digits = digits, model_class = class(model),
    coefficient_name = if (exponentiate && model$log) "Time Ratio" else "Coefficient"
  )
}

glance.svcr <- function(x, ...) {
  refuse_dots(...)
  events <- ask_python("likelihood", fit = held(x))$expected_events
  parts <- append(x$glance[names(x$glance) != "expected.events"], c(expected.events = events), 2)
  data.frame(parts, logLik = c(logLik(x)), AIC = AIC(x), BIC = BIC(x), df.residual = c(x[["df.residual"]], NA)[1])
}

augment.svcr <- function(x, data = NULL, newdata = NULL, type.predict = "response", type.residuals = "response",
                         ...) {
  refuse_dots(...)
  if (!type.predict %in% c("time", "response", "link", "lp", "rmst")) {
    refuse("type.predict must give one value a row: response, lp or rmst.")
  }
  if (!type.residuals %in% c("response", "deviance", "working", "martingale", "cox-snell", "ldcase")) {
    refuse("type.residuals must give one value a row, such as response or deviance.")
  }
  if (!is.null(newdata)) {
    if (!is.null(data)) refuse("Give data or newdata, not both.")
    newdata[c(".fitted", ".se.fit")] <- lapply(predict(x, newdata, type.predict, se.fit = TRUE), unname)
    return(newdata)
  }
  rows <- with_rows(x)$rows
  pads <- !is.null(data) && inherits(x$na.action, "exclude")
  if (is.null(data)) {
    data <- x[["model"]]
    if (is.null(data)) data <- data.frame(x$x, row.names = make.unique(rows), check.names = FALSE)
    at <- seq_along(rows)
  } else {
    at <- paired_rows(rows, data)
    kept <- pads | !is.na(at)
    data <- data[kept, , drop = FALSE]
    at <- at[kept]
  }
  x$na.action <- NULL
  data[c(".fitted", ".se.fit")] <- lapply(predict(x, NULL, type.predict, se.fit = TRUE), function(all) unname(all)[at])
  data$.resid <- unname(residuals(x, type.residuals))[at]
  data
}

# For each row of data, its place among the fitted rows, by name.
paired_rows <- function(rows, data) {
  if (anyDuplicated(rows) || !all(rows %in% rownames(data))) {
    refuse("data must hold the rows that were fitted, under the same row names. For others, use newdata.")
  }
  match(rownames(data), rows)
}
