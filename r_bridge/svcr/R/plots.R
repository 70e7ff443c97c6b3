# Plots in base graphics. Each hands its dots to the call that sets up the axes.

# The settings in dots are the user's, and take the place of these defaults.
canvas <- function(defaults, ..., plotter = plot.default) {
  strays <- intersect(...names(), c("cause", "given", "times", "horizon", "level", "start", "id", "p"))
  if (length(strays)) refuse(strays[1], " is not supported by this plot. Use predict().")
  do.call(plotter, style <- utils::modifyList(defaults, list(...)))
  style
}

# Room on the left for these labels. It returns the old settings.
room_for <- function(labels) par(mai = replace(par("mai"), 2, max(strwidth(labels, "inches")) + 0.4))

plot.svcr <- function(x, newdata = NULL, quantity = c("survival", "hazard", "cumulative_hazard"), ...) {
  quantity <- match.arg(quantity)
  if (is.null(newdata) && quantity != "survival") refuse("quantity needs newdata, with a row for each curve.")
  if (is.null(newdata)) return(plot_observed(x, ...))
  times <- seq(c(x[["origin"]], 0)[1], x$follow_up, length.out = 101)[(1 + (quantity == "hazard")):101]
  curves <- predict(x, newdata, quantity, times = times)
  words <- c(survival = "Survival probability", hazard = "Hazard", cumulative_hazard = "Cumulative hazard")
  style <- canvas(list(
    x = times, y = t(curves), type = "l", col = seq_len(nrow(curves)), lty = 1, xlab = "Time", ylab = words[[quantity]],
    ylim = range(0, curves, quantity == "survival", finite = TRUE)
  ), ..., plotter = matplot)
  legend("topright", rownames(curves), col = style$col, lty = style$lty, bty = "n")
  invisible(x)
}

plot_observed <- function(x, ...) {
  median <- predict(`$<-`(x, "na.action", NULL))
  lower <- x$bounds[, 1]
  upper <- x$bounds[, 2]
  canvas(list(
    x = median, y = ifelse(is.finite(lower), lower, upper), log = if (x$log) "xy" else "",
    ylim = range(x$bounds, finite = TRUE), xlab = "Predicted median", ylab = "Observed",
    pch = ifelse(lower == upper, 16, ifelse(upper == Inf, 2, ifelse(lower == -Inf, 6, NA)))
  ), ...)
  between <- which(is.finite(upper - lower))
  segments(median[between], lower[between], y1 = upper[between], col = "grey50")
  abline(0, 1, lty = 2)
  invisible(x)
}

plot.svcr_risks <- function(x, newdata = NULL, cause = names(x$causes), given = NULL, ...) {
  if (!is.null(x[["states"]])) {
    if (!is.null(newdata) || !missing(cause)) refuse("This plot is of the fitted subjects. For others, use predict().")
    return(stacked_states(x, given, ...))
  }
  labels <- as.character(cause)
  if (anyNA(at <- match(labels, names(x$causes)))) refuse("cause must be among ", toString(names(x$causes)), ".")
  times <- seq(c(given, x$first_entry)[1], x$follow_up, length.out = 101)
  if (is.null(newdata)) {
    seen <- ask_python("incidence", fit = held(x), times = times, given = given)
    curves <- seen$model[, at]
  } else {
    incidence <- predict(x, newdata, times = times, given = times[1])[, , at, drop = FALSE]
    curves <- matrix(aperm(incidence, c(2, 1, 3)), length(times))
    labels <- outer(rownames(incidence), labels, paste, sep = ": ")
  }
  style <- canvas(list(
    x = times, y = curves, type = "l", col = seq_along(labels), lty = seq_along(labels), lwd = 2,
    xlab = "Time", ylab = "Cumulative incidence"
  ), ..., plotter = matplot)
  if (is.null(newdata)) matlines(seen$times, seen$observed[, at], type = "s", col = style$col, lty = 1)
  legend("topleft", labels, col = style$col, lty = style$lty, lwd = style$lwd, bty = "n")
  invisible(x)
}

# With subgroups, a forest plot of the contrasts. Without, each level's curve, or the contrast's.
plot.svcr_marginal <- function(x, contrasts = !is.null(x[["interaction"]]) || all(is.na(x$estimates$time)), ...) {
  table <- if (contrasts) x$contrasts else x$estimates
  null <- if (contrasts) as.double(identical(x$scale, "ratio"))
  is_forest <- contrasts && (!is.null(table$subgroup) || length(unique(na.omit(table$time))) < 2)
  # Chances and times cannot share an axis, unless they are ratios.
  kind <- if (is_forest) table$quantity %in% c("rmst", "quantile", "mean") & !null else table$quantity
  table <- table[kind == kind[1], ]
  against <- if (contrasts) c(if (null) "over" else "less", "that of", setdiff(x$estimates$level, x$contrasts$level))
  at <- if (length(unique(table$time)) == 1 && !anyNA(table$time)) c("at", table$time[1])
  ends <- c(table$ci_lower, table$ci_upper, null)
  axis <- list(
    range = range(ends[is.finite(ends) & (ends > 0 | !identical(null, 1))]), null = null, log = identical(null, 1),
    words = paste(c(gsub("_", " ", table$quantity[1]), at, against), collapse = " ")
  )
  (if (is_forest) plot_forest else plot_levels)(table, axis, ...)
  invisible(x)
}

row_labels <- function(table, columns) {
  words <- lapply(table[intersect(columns, names(table))], function(x) ifelse(is.na(x), "all", as.character(x)))
  do.call(paste, c(words, sep = ", "))
}

plot_forest <- function(table, axis, ...) {
  varying <- Filter(function(name) length(unique(table[[name]])) > 1, c("quantity", "cause", "time", "q"))
  labels <- row_labels(table, c("subgroup", "level", varying))
  place <- rev(seq_along(labels))
  old <- room_for(labels)
  on.exit(par(old))
  canvas(list(
    x = table$estimate, y = place, pch = 15, xlim = axis$range, ylim = range(place) + c(-0.5, 0.5),
    log = if (axis$log) "x" else "", xlab = axis$words, ylab = "", yaxt = "n"
  ), ...)
  graphics::axis(2, place, labels, las = 1, tick = FALSE)
  abline(v = axis$null, col = "grey60")
  segments(table$ci_lower, place, table$ci_upper)
}

plot_levels <- function(table, axis, ...) {
  if (length(unique(table$time)) < 2) refuse("Curves need two or more times. For a forest plot, give contrasts = TRUE.")
  canvas(list(
    x = range(table$time), y = axis$range, type = "n", log = if (axis$log) "y" else "", xlab = "time", ylab = axis$words
  ), ...)
  abline(h = axis$null, col = "grey60")
  table <- table[order(table$time), ]
  labels <- row_labels(table, c("subgroup", "level", "cause"))
  curves <- split(table[c("time", "estimate", "ci_lower", "ci_upper")], labels)
  for (k in seq_along(curves)) matlines(curves[[k]]$time, curves[[k]][-1], col = k, lty = c(k, 3, 3), lwd = c(2, 1, 1))
  corner <- if (curves[[1]]$estimate[1] > utils::tail(curves[[1]]$estimate, 1)) "topright" else "topleft"
  legend(corner, names(curves), col = seq_along(curves), lty = seq_along(curves), lwd = 2, bty = "n")
}

plot.svcr_validation <- function(x, which = c("calibration", "decision_curve"), ...) {
  if (is.null(table <- x[[which <- match.arg(which)]])) refuse("A plot of risks needs right-censored data.")
  (if (which == "calibration") plot_calibration else plot_net_benefit)(table, split(table, table$time), ...)
  invisible(x)
}

plot_calibration <- function(table, by_time, ...) {
  ends <- c(0, max(table$predicted, table$ci_upper, na.rm = TRUE))
  canvas(list(
    x = table$predicted, y = table$observed, pch = as.integer(factor(table$time)), xlim = ends, ylim = ends,
    xlab = "Predicted risk", ylab = "Observed risk"
  ), ...)
  segments(table$predicted, table$ci_lower, y1 = table$ci_upper)
  for (k in seq_along(by_time)) lines(observed ~ predicted, by_time[[k]], lty = k)
  abline(0, 1, col = "grey60")
  legend("topleft", paste("by", names(by_time)), pch = seq_along(by_time), lty = seq_along(by_time), bty = "n")
}

plot_net_benefit <- function(table, by_time, ...) {
  shown <- c("net_benefit", "treat_all")
  canvas(list(
    x = range(table$threshold), y = c(-0.15, 1) * max(table[shown], 1e-6), type = "n",
    xlab = "Risk at which one would act", ylab = "Net benefit"
  ), ...)
  abline(h = 0, col = "grey60")
  for (k in seq_along(by_time)) matlines(by_time[[k]]$threshold, by_time[[k]][shown], col = k, lty = 1:2, lwd = 2:1)
  labels <- outer(c("model, by", "everyone, by"), names(by_time), paste)
  legend("topright", labels, col = col(labels), lty = 1:2, lwd = 2:1, title = "Act on", bty = "n")
}

plot.svcr_explanation <- function(x, row = 1, ...) {
  parts <- setNames(c(x[row, ]), colnames(x))
  if (length(row) != 1 || anyNA(parts)) refuse("row must be one row that has every covariate.")
  parts <- c(`all together` = sum(parts), parts[order(abs(parts))])
  null <- as.double(attr(x, "log"))
  ends <- if (null) exp(parts) else parts
  place <- seq_along(ends)
  old <- room_for(names(parts))
  on.exit(par(old))
  canvas(list(
    x = range(ends, null), y = range(place) + c(-0.5, 0.5), type = "n", log = if (null) "x" else "", yaxt = "n",
    xlab = paste(if (null) "Time ratio" else "Difference", "against the average fitted row"), ylab = ""
  ), ...)
  colours <- c("grey30", ifelse(parts[-1] < 0, "#D55E00", "#0072B2"))
  rect(null, place - 0.3, ends, place + 0.3, col = colours, border = NA)
  mtext(format(ends, digits = 2), 4, 0.2, at = place, las = 1, cex = 0.8)
  axis(2, place, names(parts), las = 1, tick = FALSE)
  abline(v = null, col = "grey60")
  invisible(x)
}

plotted_groups <- function(object, by, written) {
  table <- if (is.null(object[["variables"]])) data.frame(.row = with_rows(object)$rows) else object$variables
  groups <- read_subgroups(object, by, written, table, TRUE, names(table))$people
  if (length(groups$labels) > 8) refuse("by has ", length(groups$labels), " values, and a plot takes 8 groups.")
  groups
}

svcr_weibull <- function(object, by = NULL, given = NULL, level = 0.95, newdata = NULL, ...) {
  if (inherits(object, "svcr_risks")) refuse("This plot is of one cause. Pass its fit, such as fit$causes[[1]].")
  groups <- plotted_groups(object, by, deparse1(substitute(by)))
  options <- list(given = given, alpha = 1 - level)
  papers <- ask_python("weibull", fit = held(object), used = used_rows(object), codes = groups$codes, options = options)
  names(papers) <- groups$labels[as.integer(names(papers))]
  heights <- range(unlist(lapply(papers, function(paper) c(paper$heights, paper$curve[1, 100])))) + c(-0.7, 0.7)
  newdata <- as.data.frame(newdata, check.names = FALSE)
  unseen <- lapply(seq_len(nrow(newdata)), function(k) {
    at <- seq(heights[1], min(heights[2], 2.2), length.out = 60)
    found <- predict(object, newdata[k, , drop = FALSE], "quantile", p = -expm1(-exp(at)), given = given, level = level)
    if (anyNA(found$quantile)) refuse("Row ", k, " of newdata lacks a covariate.")
    label <- toString(paste0(names(newdata), ": ", lapply(newdata[k, , drop = FALSE], format, digits = 4)))
    list(heights = at, grid = as.matrix(found[c("quantile", "ci_lower", "ci_upper")]), label = label)
  })
  among <- if (papers[[1]]$first > 0) paste(" of those alive at", signif(papers[[1]]$first, 4))
  canvas(list(
    x = range(unlist(lapply(c(papers, unseen), `[[`, "grid")), finite = TRUE), y = pmin(heights, 2.2), type = "n",
    log = "x", yaxt = "n", xlab = "Time", ylab = paste0("Percentage failed", among)
  ), ...)
  shares <- c(10^(-7:-3), 0.003, 0.01, 0.03, 0.1, 0.3, 0.632, 0.9, 0.99)
  axis(2, log(-log1p(-shares)), format(100 * shares, scientific = FALSE, drop0trailing = TRUE, trim = TRUE), las = 1)
  for (k in each <- seq_along(papers)) {
    points(papers[[k]]$times, papers[[k]]$heights, col = k, pch = k, cex = 0.6)
    matlines(papers[[k]]$grid, t(papers[[k]]$curve), col = k, lty = c(1, 3, 3), lwd = c(2, 1, 1))
  }
  colours <- length(papers) + seq_along(unseen)
  Map(\(own, col) matlines(own$grid, own$heights, col = col, lty = c(2, 3, 3), lwd = c(2, 1, 1)), unseen, colours)
  if (length(unseen)) legend("bottomright", sapply(unseen, `[[`, "label"), col = colours, lty = 2, lwd = 2, bty = "n")
  if (!is.null(by)) legend("topleft", names(papers), col = each, pch = each, lty = 1, title = groups$name, bty = "n")
  invisible(papers)
}
