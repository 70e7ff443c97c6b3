# From a fit to a decision: how many will fail, why a row is ranked where it is, and draws.

svcr_forecast <- function(object, newdata, within, given = NULL, by = NULL, weights = NULL, cause = NULL, level = 0.95) {
  newdata <- as.data.frame(newdata, check.names = FALSE)
  named <- function(x) column_or_values(eval(x, newdata, caller), newdata)
  caller <- parent.frame()
  is_own <- if (is.name(substitute(within)) && deparse1(substitute(within)) %in% names(newdata)) TRUE else is.character(within)
  labels <- eval(substitute(by), newdata, caller)
  if (is.character(labels) && (length(labels) == 1 || all(labels %in% names(newdata)))) {
    labels <- sapply(labels, column_or_values, newdata, simplify = FALSE)
  } else if (!is.null(labels) && !is.list(labels)) {
    labels <- stats::setNames(list(labels), deparse1(substitute(by)))
  }
  if (any(lengths(labels) != nrow(newdata))) stop("by must name columns of newdata, or have a label for each row.", call. = FALSE)
  # Units of one group share its frailty, whether or not the fit has seen that group.
  groups <- c(object[["causes"]], list(object))[[1]][["spread"]][["groups"]]
  groups <- Filter(function(each) all(all.vars(each$call) %in% names(newdata)), groups[startsWith(as.character(names(groups)), "frailty(")])
  sharing <- lapply(groups, function(each) pmax(as.integer(eval(each$call, newdata, environment(object$terms))), 0, na.rm = TRUE))
  parts <- ask_python(
    "forecast",
    saved = object$saved, new = new_rows(object, newdata)$sent,
    units = list(rows = pack(attr(newdata, "row.names")), by = pack(labels), weights = named(substitute(weights)), sharing = sharing),
    options = list(within = if (is_own) as.matrix(named(substitute(within))) else within, given = named(substitute(given)), cause = cause, alpha = 1 - level)
  )
  structure(c(lapply(parts[c("table", "total")], unpack), parts["text"]), class = "svcr_forecast")
}

svcr_explain <- function(object, newdata = NULL) {
  if (inherits(object, "svcr_risks")) return(lapply(object$causes, svcr_explain, newdata))
  new <- new_rows(object, newdata)
  found <- ask_python("explain", saved = object$saved, new = new$sent)
  parts <- matrix(found$parts, length(new$rows), dimnames = list(new$rows, found$terms))
  offset <- new$sent$offset
  if (!"offset" %in% found$terms && any(offset != 0, na.rm = TRUE)) parts <- cbind(parts, offset)
  parts <- napredict(if (is.null(newdata)) object$na.action, parts)
  structure(parts, constant = found$constant, log = object$log, class = c("svcr_explanation", "matrix", "array"))
}

print.svcr_explanation <- function(x, digits = 3, ...) {
  refuse_dots(...)
  print(x[, , drop = FALSE], digits = digits)
  cat("Add", format(attr(x, "constant"), digits = digits + 2), "to a row's sum for its linear predictor.\n")
  invisible(x)
}

plot.svcr_explanation <- function(x, row = 1, ...) {
  parts <- stats::setNames(c(x[row, ]), colnames(x))
  if (length(row) != 1 || anyNA(parts)) stop("row must be one row that has every covariate.", call. = FALSE)
  parts <- c(`all together` = sum(parts), parts[order(abs(parts))])
  is_log <- attr(x, "log")
  ends <- if (is_log) exp(parts) else parts
  old <- graphics::par(mai = replace(graphics::par("mai"), 2, max(graphics::strwidth(names(parts), "inches")) + 0.4))
  on.exit(graphics::par(old))
  do.call(graphics::plot.default, utils::modifyList(list(
    x = range(ends, is_log), y = c(0.5, length(ends) + 0.5), type = "n", log = if (is_log) "x" else "", yaxt = "n", ylab = "",
    xlab = paste(if (is_log) "Time ratio" else "Difference", "against the average fitted row")
  ), list(...)))
  place <- seq_along(ends)
  graphics::rect(as.double(is_log), place - 0.3, ends, place + 0.3, col = c("grey30", ifelse(parts[-1] < 0, "#D55E00", "#0072B2")), border = NA)
  graphics::mtext(format(ends, digits = 2), 4, 0.2, at = place, las = 1, cex = 0.8)
  graphics::axis(2, place, names(parts), las = 1, tick = FALSE)
  graphics::abline(v = as.double(is_log), col = "grey60")
  invisible(x)
}

simulate.svcr <- simulate.svcr_risks <- function(object, nsim = 1, seed = NULL, newdata = NULL, given = NULL, ...) {
  refuse_dots(...)
  new <- new_rows(object, newdata)
  if (is.null(seed)) seed <- sample.int(.Machine$integer.max, 1) # so that set.seed() governs it
  options <- list(size = nsim, seed = seed, given = column_or_values(given, newdata))
  draws <- lapply(ask_python("simulate", saved = object$saved, new = new$sent, options = options), function(x) {
    x <- matrix(x, length(new$rows), dimnames = list(new$rows, paste0("sim_", seq_len(nsim))))
    as.data.frame(napredict(if (is.null(newdata)) object$na.action, x))
  })
  if (is.null(draws$cause)) return(structure(draws$time, seed = seed))
  draws$cause[] <- lapply(draws$cause, factor, seq_along(object$causes), names(object$causes))
  structure(draws, seed = seed)
}

svcr_weibull <- function(object, by = NULL, given = NULL, level = 0.95, ...) {
  if (inherits(object, "svcr_risks")) stop("This plot is of one cause. Pass its fit, such as fit$causes[[1]].", call. = FALSE)
  table <- if (is.null(object[["variables"]])) data.frame(.row = with_rows(object)$rows) else object$variables
  groups <- read_subgroups(object, by, deparse1(substitute(by)), table, TRUE, names(table))$people
  if (length(groups$labels) > 8) stop("by has ", length(groups$labels), " values, and a plot takes 8 groups.", call. = FALSE)
  papers <- ask_python(
    "weibull",
    saved = object$saved, fitted = fitted_rows(object), used = c(0, object[["used"]])[-1], codes = groups$codes,
    options = list(given = given, alpha = 1 - level)
  )
  names(papers) <- groups$labels[as.integer(names(papers))]
  reach <- range(unlist(lapply(papers, function(paper) c(paper$heights, paper$curve[1, 100])))) + c(-0.7, 0.7)
  first <- papers[[1]]$first
  do.call(graphics::plot.default, utils::modifyList(list(
    x = range(unlist(lapply(papers, `[[`, "grid"))), y = pmin(reach, 2.2), type = "n", log = "x", yaxt = "n", xlab = "Time",
    ylab = paste(c("Percentage failed", if (first > 0) c("of those alive at", signif(first, 4))), collapse = " ")
  ), list(...)))
  shares <- c(10^(-7:-3), 0.003, 0.01, 0.03, 0.1, 0.3, 0.632, 0.9, 0.99)
  graphics::axis(2, log(-log1p(-shares)), format(100 * shares, scientific = FALSE, drop0trailing = TRUE, trim = TRUE), las = 1)
  for (k in seq_along(papers)) {
    graphics::points(papers[[k]]$times, papers[[k]]$heights, col = k, pch = k, cex = 0.6)
    graphics::matlines(papers[[k]]$grid, t(papers[[k]]$curve), col = k, lty = c(1, 3, 3), lwd = c(2, 1, 1))
  }
  if (!is.null(by)) graphics::legend("topleft", names(papers), col = seq_along(papers), pch = seq_along(papers), lty = 1, title = groups$name, bty = "n")
  invisible(papers)
}

plot_net_benefit <- function(x, ...) {
  curves <- split(x$decision_curve, x$decision_curve$time)
  top <- max(x$decision_curve[c("net_benefit", "treat_all")], 1e-6)
  do.call(graphics::plot.default, utils::modifyList(list(
    x = range(x$decision_curve$threshold), y = c(-0.15, 1) * top, type = "n", xlab = "Risk at which one would act", ylab = "Net benefit"
  ), list(...)))
  graphics::abline(h = 0, col = "grey60")
  for (k in seq_along(curves)) graphics::matlines(curves[[k]]$threshold, curves[[k]][c("net_benefit", "treat_all")], col = k, lty = 1:2, lwd = 2:1)
  labels <- outer(c("model, by", "everyone, by"), names(curves), paste)
  graphics::legend("topright", labels, col = col(labels), lty = 1:2, lwd = 2:1, title = "Act on", bty = "n")
  invisible(x)
}
