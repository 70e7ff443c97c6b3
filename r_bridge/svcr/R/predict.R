predict.svcr <- function(object, newdata = NULL,
                         type = c("time", "link", "quantile", "survival", "rmst", "response", "lp"),
                         p = c(0.1, 0.9), times = NULL, given = NULL, horizon = NULL,
                         level = NULL, start = NULL, id = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  type <- switch(type, response = "time", lp = "link", type)
  options <- list(q = if (type == "quantile" || !missing(p)) p, times = times, given = given, horizon = horizon, start = start, id = id)
  if (!is.null(level) && type == "link") stop("level is not for the type link.", call. = FALSE)
  predicted(object, newdata, type, options, level)
}

# The types of prediction that each option belongs to.
option_types <- list(
  q = "quantile", times = c("survival", "cif"), horizon = "rmst", cause = "cif", start = "survival", id = "survival",
  given = c("survival", "quantile", "rmst", "cif")
)

predicted <- function(object, newdata, type, options, level) {
  options <- Filter(Negate(is.null), options)
  for (name in names(options)) {
    if (!type %in% option_types[[name]]) stop(sub("^q$", "p", name), " needs type = \"", option_types[[name]][1], "\".", call. = FALSE)
  }
  if (type %in% option_types$times && is.null(options$times)) options$times <- time_grid(object)[-1]
  if (type == "rmst" && is.null(options$horizon)) options$horizon <- object$follow_up
  new <- new_rows(object, newdata)
  if (length(path <- unlist(options[c("start", "id")]))) {
    if (!is.character(path) || !all(path %in% names(newdata))) stop("start and id must name columns of newdata.", call. = FALSE)
    if (is.null(new$sent$frame)) new$sent$frame <- pack(as.data.frame(newdata)[path])
    new$rows <- if (is.null(options$id)) "1" else as.character(unique(newdata[[options$id]]))
  }
  # A value for each row of a padded result has one for the rows that were left out, too.
  gone <- if (is.null(newdata)) object$na.action
  for (name in intersect(names(options), c("given", "horizon"))) {
    if (length(gone) && length(options[[name]]) == length(new$rows) + length(gone)) options[[name]] <- options[[name]][-gone]
  }
  value <- ask_python(
    "predict",
    saved = object$saved, new = new$sent,
    options = c(options, list(type = type, alpha = if (!is.null(level)) 1 - level))
  )
  columns <- c(options$q, options$times)
  if (!is.null(level)) {
    limits <- unpack(value)
    each <- nrow(limits) / length(new$rows)
    at <- napredict(gone, stats::setNames(seq_along(new$rows), new$rows))
    limits <- limits[rep(at - 1, each = each) * each + seq_len(each), , drop = FALSE]
    for (name in intersect(names(limits), c("q", "time"))) limits[[name]] <- columns
    return(data.frame(row = rep(names(at), each = each), limits, row.names = NULL))
  }
  if (is.matrix(value)) dimnames(value) <- list(new$rows, columns) else names(value) <- new$rows
  napredict(gone, value)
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
