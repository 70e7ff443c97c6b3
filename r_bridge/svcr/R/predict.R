predict.svcr <- function(object, newdata = NULL,
                         type = c("time", "link", "quantile", "survival", "rmst", "response", "lp"),
                         p = c(0.1, 0.9), times = NULL, given = NULL, horizon = NULL,
                         level = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  type <- switch(type, response = "time", lp = "link", type)
  needs <- c(p = "quantile", times = "survival", given = "survival", horizon = "rmst")
  unused <- needs[c(!missing(p), !is.null(times), !is.null(given), !is.null(horizon)) & needs != type]
  if (length(unused)) stop(names(unused)[1], " needs type = \"", unused[1], "\".", call. = FALSE)
  if (type == "survival" && is.null(times)) times <- time_grid(object)[-1]
  if (!is.null(level) && (type %in% c("link", "rmst") || !is.null(given))) {
    stop("level is for the types time, quantile and survival, without given.", call. = FALSE)
  }
  options <- switch(type,
    quantile = list(q = p),
    survival = c(list(times = times), if (!is.null(given)) list(given = given)),
    rmst = list(horizon = horizon)
  )
  new <- new_rows(object, newdata)
  # A value for each row of a padded result has one for the rows that were left out, too.
  for (name in intersect(names(options), c("given", "horizon"))) {
    gone <- if (is.null(newdata)) object$na.action
    if (length(gone) && length(options[[name]]) == length(new$rows) + length(gone)) options[[name]] <- options[[name]][-gone]
  }
  value <- ask_python(
    "predict",
    saved = object$saved, new = new$sent,
    options = c(options, list(type = type, alpha = if (!is.null(level)) 1 - level))
  )
  if (!is.null(level)) {
    limits <- unpack(value)
    each <- nrow(limits) / length(new$rows)
    at <- stats::setNames(seq_along(new$rows), new$rows)
    if (is.null(newdata)) at <- napredict(object$na.action, at)
    limits <- limits[rep(at - 1, each = each) * each + seq_len(each), , drop = FALSE]
    for (name in intersect(names(limits), c("q", "time"))) limits[[name]] <- options[[1]]
    return(data.frame(row = rep(names(at), each = each), limits, row.names = NULL))
  }
  if (is.matrix(value)) dimnames(value) <- list(new$rows, options[[1]]) else names(value) <- new$rows
  if (is.null(newdata)) napredict(object$na.action, value) else value
}

time_grid <- function(object) seq(c(object[["origin"]], 0)[1], object$follow_up, length.out = 101)

new_rows <- function(object, newdata) {
  arrays <- function(x, offset, spread, rows) {
    offset <- if (is.null(offset)) numeric(nrow(x)) else offset
    list(sent = list(x = x, offset = offset, spread = if (is.null(spread)) x[, 0, drop = FALSE] else spread), rows = rows)
  }
  spread <- object[["spread"]]
  if (is.null(newdata)) return(arrays(object$x, object$offset, spread$x, with_rows(object)$rows))
  newdata <- as.data.frame(newdata, check.names = FALSE)
  if (!is.null(object$from_python)) {
    return(list(sent = list(frame = pack(newdata)), rows = rownames(newdata)))
  }
  own <- new_columns(object, newdata)
  arrays(own$x, own$offset, if (!is.null(spread)) new_columns(spread, newdata)$x, own$rows)
}

new_columns <- function(recipe, newdata) {
  terms <- delete.response(recipe$terms)
  frame <- model.frame(terms, newdata, na.action = na.pass, xlev = recipe$xlevels)
  for (name in names(frame)) {
    if (is.logical(frame[[name]]) && all(is.na(frame[[name]])) && attr(terms, "dataClasses")[name] == "numeric") {
      frame[[name]] <- NA_real_
    }
  }
  refuse_inexact(frame, NULL)
  .checkMFClasses(attr(terms, "dataClasses"), frame)
  x <- model.matrix(terms, frame, recipe$contrasts)[, -1, drop = FALSE]
  if (any(is.infinite(x))) stop("newdata gives an infinite covariate. Correct those rows.", call. = FALSE)
  list(x = x, offset = model.offset(frame), rows = rownames(frame))
}

plot.svcr <- function(x, newdata = NULL, ...) {
  draw <- function(plotter, defaults) do.call(plotter, utils::modifyList(defaults, list(...)))
  if (!is.null(newdata)) {
    times <- time_grid(x)
    curves <- predict(x, newdata, "survival", times = times)
    style <- list(col = seq_len(nrow(curves)), lty = 1)
    draw(graphics::matplot, c(style, list(
      x = times, y = t(curves), type = "l", ylim = c(0, 1), xlab = "Time", ylab = "Survival probability"
    )))
    style <- utils::modifyList(style, list(...))
    graphics::legend("topright", rownames(curves), col = style$col, lty = style$lty, bty = "n")
    return(invisible(x))
  }
  x$na.action <- NULL
  predicted <- predict(x)
  lower <- x$bounds[, 1]
  upper <- x$bounds[, 2]
  seen <- ifelse(is.finite(lower), lower, upper)
  draw(graphics::plot.default, list(
    x = predicted, y = seen, log = if (x$log) "xy" else "",
    ylim = range(x$bounds, finite = TRUE), xlab = "Predicted median", ylab = "Observed",
    pch = ifelse(lower == upper, 16, ifelse(upper == Inf, 2, ifelse(lower == -Inf, 6, NA)))
  ))
  between <- which(is.finite(upper - lower))
  graphics::segments(predicted[between], lower[between], y1 = upper[between], col = "grey50")
  graphics::abline(0, 1, lty = 2)
  invisible(x)
}
