# Tables of effects, forecasts and validations, as they stand and under broom's names; and ggplot2's plots.

.data <- NULL # which ggplot2 supplies

part_of <- function(x, which) {
  if (is.null(x[[which]])) refuse("This result has no table of ", which, ".")
  x[[which]]
}

as.data.frame.svcr <- as.data.frame.svcr_risks <- function(x, row.names = NULL, optional = FALSE, ...) {
  table_of <- if (inherits(x, "svcr")) tidy.svcr else tidy.svcr_risks
  table_of(x, conf.int = !is.null(first_cause(x)[["coefficients"]]))
}

as.data.frame.svcr_marginal <- function(x, row.names = NULL, optional = FALSE, ...,
                                        which = c("estimates", "contrasts", "interaction")) {
  part_of(x, match.arg(which))
}

as.data.frame.svcr_forecast <- function(x, row.names = NULL, optional = FALSE, ..., which = c("table", "total")) {
  part_of(x, match.arg(which))
}

as.data.frame.svcr_validation <- function(x, row.names = NULL, optional = FALSE, ...,
                                          which = c("table", "calibration", "decision_curve")) {
  part_of(x, match.arg(which))
}

tidy.svcr_marginal <- tidy.svcr_forecast <- tidy.svcr_validation <- function(x, which = NULL, ..., conf.int = TRUE) {
  refuse_dots(...)
  table <- as.data.frame(x, which = which)
  theirs <- c(
    se = "std.error", ci_lower = "conf.low", ci_upper = "conf.high", p = "p.value", expected = "estimate",
    pi_lower = "pred.low", pi_upper = "pred.high"
  )
  names(table) <- ifelse(names(table) %in% names(theirs), theirs[names(table)], names(table))
  table[conf.int | !names(table) %in% c("conf.low", "conf.high")]
}

# The table's columns x and y as curves with their bands, one for each mix of the columns `by`.
gg_curves <- function(table, x, y, by, words) {
  table$curve <- if (any(by %in% names(table))) factor(labels <- row_labels(table, by), unique(labels)) else ""
  band <- ggplot2::aes(ymin = .data$ci_lower, ymax = .data$ci_upper)
  ggplot2::ggplot(table, ggplot2::aes(.data[[x]], .data[[y]], colour = .data$curve, fill = .data$curve)) +
    ggplot2::geom_ribbon(band, alpha = 0.15, colour = NA, na.rm = TRUE) +
    ggplot2::geom_line() +
    ggplot2::labs(x = words[1], y = words[2], colour = NULL, fill = NULL) +
    ggplot2::theme(legend.position = if (length(unique(table$curve)) > 1) "right" else "none")
}

gg_forest <- function(labels, estimate, low, high, words, null = NULL) {
  table <- data.frame(label = factor(labels, rev(unique(labels))), estimate, low, high)
  ggplot2::ggplot(table, ggplot2::aes(.data$estimate, .data$label, xmin = .data$low, xmax = .data$high)) +
    (if (length(null)) ggplot2::geom_vline(xintercept = null, colour = "grey60")) +
    ggplot2::geom_pointrange(na.rm = TRUE) +
    (if (identical(null, 1)) ggplot2::scale_x_log10()) +
    ggplot2::labs(x = words, y = NULL)
}

autoplot.svcr <- autoplot.svcr_risks <- function(object, newdata = NULL, level = 0.95, ...) {
  refuse_dots(...)
  first <- first_cause(object)
  if (is.null(newdata)) return(gg_terms(object, level))
  times <- seq(c(first[["origin"]], 0)[1], c(object[["follow_up"]], first$follow_up)[1], length.out = 101)
  table <- if (inherits(object, "svcr")) {
    predict(object, newdata, "survival", times = times, level = level)
  } else {
    predict(object, newdata, times = times, level = level)
  }
  value <- names(table)[match("se", names(table)) - 1]
  plot <- gg_curves(table, "time", value, "row", c("Time", capitalised(value)))
  if (inherits(object, "svcr")) plot else plot + ggplot2::facet_wrap(names(table)[1])
}

# The slopes, or a kernel's importances.
gg_terms <- function(object, level) {
  table_of <- if (inherits(object, "svcr")) tidy.svcr else tidy.svcr_risks
  if (is.null(first_cause(object)[["coefficients"]])) {
    table <- table_of(object)
    table <- table[order(-table$importance), ]
    margin <- qnorm((1 + level) / 2) * table$std.error
    words <- "Fall in held-out log-likelihood when permuted"
    value <- table$importance
    return(gg_forest(row_labels(table, c("cause", "term")), value, value - margin, value + margin, words, 0))
  }
  is_log <- first_cause(object)$log
  table <- table_of(object, conf.level = level, exponentiate = is_log)
  table <- table[table$term != "(Intercept)", ]
  words <- if (is_log) "Time ratio" else "Coefficient"
  labels <- row_labels(table, c("cause", "term"))
  gg_forest(labels, table$estimate, table$conf.low, table$conf.high, words, as.double(is_log))
}

capitalised <- function(name) sub("^(.)", "\\U\\1", gsub("_", " ", name), perl = TRUE)

autoplot.svcr_marginal <- function(object, contrasts = FALSE, ...) {
  refuse_dots(...)
  table <- if (contrasts) object$contrasts else object$estimates
  table <- table[table$quantity == table$quantity[1], ] # chances and times cannot share an axis
  quantity <- sub("rmst", "restricted mean", table$quantity[1])
  words <- capitalised(paste(c(quantity, if (contrasts) object$scale), collapse = " "))
  by <- c("subgroup", "level", "cause", "state")
  name <- object[["variable"]]
  if (length(unique(table$time)) > 1) {
    return(gg_curves(table, "time", "estimate", by, c("Time", words)) + ggplot2::labs(colour = name, fill = name))
  }
  if (!is.na(table$time[1])) words <- paste(words, "at time", format(table$time[1], big.mark = ","))
  null <- if (contrasts) as.double(identical(object$scale, "ratio"))
  gg_forest(row_labels(table, c(by, "q")), table$estimate, table$ci_lower, table$ci_upper, words, null) +
    ggplot2::labs(y = name)
}

autoplot.svcr_forecast <- function(object, ...) {
  refuse_dots(...)
  table <- object$table
  by <- setdiff(names(table), names(object$total))
  table[c("ci_lower", "ci_upper")] <- table[c("pi_lower", "pi_upper")]
  words <- "Events, with prediction limits"
  if (length(unique(table[["within"]])) > 1) return(gg_curves(table, "within", "expected", by, c("Within", words)))
  gg_forest(if (length(by)) row_labels(table, by) else "all", table$expected, table$ci_lower, table$ci_upper, words)
}

autoplot.svcr_validation <- function(object, which = c("calibration", "decision_curve"), ...) {
  refuse_dots(...)
  table <- part_of(object, which <- match.arg(which))
  table$by <- paste("by", table$time)
  if (which == "calibration") {
    plot <- gg_curves(table, "predicted", "observed", "by", c("Predicted risk", "Observed risk"))
    return(plot + ggplot2::geom_point() + ggplot2::geom_abline(colour = "grey60"))
  }
  words <- c("Risk at which one would act", "Net benefit (dashed: act on all)")
  gg_curves(table, "threshold", "net_benefit", "by", words) +
    ggplot2::geom_line(ggplot2::aes(y = .data$treat_all), linetype = 2) +
    ggplot2::coord_cartesian(ylim = c(-0.15, 1) * max(table[c("net_benefit", "treat_all")], 1e-6))
}
