predict.svcr <- function(object, newdata = NULL,
                         type = c("time", "link", "quantile", "survival", "rmst", "response", "lp",
                                  "linear", "uquantile", "terms", "hazard", "cumulative_hazard", "risk", "mean"),
                         p = c(0.1, 0.9), times = NULL, given = NULL, horizon = NULL,
                         level = NULL, start = NULL, id = NULL, se.fit = FALSE, terms = NULL, within = NULL, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  type <- switch(type, response = "time", lp = , linear = "link", type)
  is_quantile <- type %in% c("quantile", "uquantile")
  options <- list(q = if (is_quantile || !missing(p)) p, times = times, given = given, horizon = horizon, within = within, start = start, id = id)
  if (!all(p > 0 & p < 1)) stop("p must lie strictly between 0 and 1.", call. = FALSE)
  if (!is.null(terms) && type != "terms") stop("terms needs type = \"terms\".", call. = FALSE)
  if (!is.null(level) && (se.fit || type %in% c("link", "uquantile", "terms"))) {
    stop("level is for the types time, quantile, survival, risk, rmst, mean and the hazards, in place of se.fit.", call. = FALSE)
  }
  fit <- predicted(object, newdata, switch(type, uquantile = "quantile", terms = "link", type), options, level)
  if (!is.null(level)) return(fit)
  if (type == "terms") return(term_effects(object, newdata, terms, se.fit))
  if (type == "uquantile" && object$log) fit <- log(fit)
  se <- fit
  if (se.fit && (type %in% c("survival", "rmst", "risk", "mean", hazards) || !is.null(given))) {
    if (type == "survival" && is.null(c(given, start))) options$given <- -Inf
    se[] <- matrix(predicted(object, newdata, sub("^u", "", type), options, 0.95)$se, NROW(fit), byrow = TRUE)
    if (type == "uquantile" && object$log) se <- se / exp(fit)
  } else if (se.fit) {
    found <- ask_python("standard_errors", saved = object$saved, new = new_rows(object, newdata)$sent, q = switch(type, link = NULL, time = 0.5, p))
    se[] <- napredict(if (is.null(newdata)) object$na.action, found) * (if (object$log && type %in% c("time", "quantile")) fit else 1)
  }
  # As survreg does, for one row or one p.
  shaped <- function(x) if (!is_quantile || min(dim(x)) > 1) x else if (ncol(x) == 1) stats::setNames(c(x), rownames(x)) else c(x)
  if (se.fit) list(fit = shaped(fit), se.fit = shaped(se)) else shaped(fit)
}

# How far each term moves the linear predictor from where every column is at its mean.
term_effects <- function(object, newdata, wanted, se.fit) {
  if (is.null(object$terms)) stop("type = \"terms\" needs a fit that was made in R.", call. = FALSE)
  new <- new_rows(object, newdata)
  places <- stats::setNames(seq_along(labels(object$terms)), labels(object$terms))
  if (!is.null(wanted)) places <- places[wanted]
  if (anyNA(places)) stop("terms must be among ", toString(labels(object$terms)), ".", call. = FALSE)
  each <- lapply(places, function(k) {
    x <- matrix(colMeans(object$x, na.rm = TRUE), length(new$rows) + 1, ncol(object$x), byrow = TRUE)
    x[-1, object$assign == k] <- new$sent$x[, object$assign == k]
    found <- ask_python("basis", saved = object$saved, new = for_location(object, x))
    list(fit = found$f[-1] - found$f[1], se.fit = sqrt(rowSums(sweep(found$loadings, 2, found$loadings[1, ])^2) + found$own)[-1])
  })
  both <- lapply(c(fit = "fit", se.fit = "se.fit"), function(part) {
    values <- matrix(as.double(unlist(lapply(each, `[[`, part))), length(new$rows), dimnames = list(new$rows, names(places)))
    napredict(if (is.null(newdata)) object$na.action, values)
  })
  if (se.fit) both else both$fit
}

survfit.svcr <- function(formula, newdata, conf.int = 0.95, times = NULL, start.time = NULL, se.fit = TRUE,
                         conf.type = "logit", ...) {
  refuse_dots(...)
  if (!conf.type %in% c("logit", "none")) stop("conf.type must be \"logit\" or \"none\".", call. = FALSE)
  has_limits <- se.fit && conf.int > 0 && conf.type != "none"
  if (is.logical(conf.int) || !has_limits) conf.int <- 0.95
  call <- match.call()
  call[[1]] <- quote(survfit)
  if (missing(newdata)) {
    if (length(formula$term_names)) stop("Give newdata, with a row for each curve. For the mean curve, see svcr_marginal().", call. = FALSE)
    newdata <- data.frame(row.names = "1", .none = 0)
  }
  rows <- scored_rows(formula, NULL)
  y <- rows$y
  # Left or interval censoring is counted at the middle of its interval, or at its one end.
  if (attr(y, "type") == "left") y <- Surv(y[, 1])
  if (attr(y, "type") == "interval") y <- Surv(ifelse(y[, 3] == 3, (y[, 1] + y[, 2]) / 2, y[, 1]), y[, 3] > 0)
  counts <- survival::survfit(y ~ 1, weights = rows$weights, se.fit = FALSE)
  if (!is.null(times)) counts <- summary(counts, times = sort(times), extend = TRUE)
  kept <- counts$time >= c(start.time, -Inf)[1]
  limits <- predict(formula, newdata, "survival", times = counts$time[kept], given = c(start.time, -Inf)[1], level = conf.int)
  if (is.null(start.time)) { # whose limits allow for few events, but come without a standard error
    limits[c("ci_lower", "ci_upper")] <- predict(formula, newdata, "survival", times = counts$time, level = conf.int)[c("ci_lower", "ci_upper")]
  }
  curves <- lapply(list(surv = limits$survival, std.err = limits$se / limits$survival, lower = limits$ci_lower, upper = limits$ci_upper), function(x) {
    if (nrow(newdata) > 1) matrix(x, sum(kept), dimnames = list(NULL, rownames(newdata))) else x
  })
  structure(c(
    list(n = nrow(y)), lapply(unclass(counts)[c("time", "n.risk", "n.event", "n.censor")], `[`, kept),
    curves["surv"], list(cumhaz = -log(curves$surv)), if (se.fit) list(std.err = curves$std.err, logse = TRUE, std.chaz = curves$std.err),
    if (has_limits) c(curves[c("lower", "upper")], list(conf.type = "logit", conf.int = conf.int)),
    if (!is.null(start.time)) list(start.time = start.time), list(newdata = newdata, call = call)
  ), class = c("survfitcox", "survfit"))
}

# The types of prediction that each option belongs to.
hazards <- c("hazard", "cumulative_hazard")
option_types <- list(
  q = "quantile", times = c("survival", "cif", hazards), horizon = "rmst", within = "risk", cause = c("cif", "risk", hazards), start = "survival", id = "survival",
  given = c("survival", "quantile", "rmst", "cif", "cumulative_hazard", "risk", "mean")
)

predicted <- function(object, newdata, type, options, level) {
  options <- Filter(Negate(is.null), options)
  for (name in names(options)) {
    if (!type %in% option_types[[name]]) stop(sub("^q$", "p", name), " needs type = ", paste0("\"", setdiff(option_types[[name]], if (!inherits(object, "svcr_risks") && name != "cause") "cif"), "\"", collapse = " or "), ".", call. = FALSE)
  }
  if (type %in% option_types$times && is.null(options$times)) options$times <- time_grid(object)[-1]
  if (type == "rmst" && is.null(options$horizon)) options$horizon <- object$follow_up
  if (type == "risk" && is.null(options$within)) stop("type = \"risk\" needs within, the length of time to look ahead.", call. = FALSE)
  per_row <- intersect(names(options), c("given", "horizon", "within"))
  options[per_row] <- lapply(options[per_row], column_or_values, newdata)
  new <- new_rows(object, newdata)
  if (length(path <- unlist(options[c("start", "id")]))) {
    if (!is.character(path) || !all(path %in% names(newdata))) stop("start and id must name columns of newdata.", call. = FALSE)
    if (is.null(new$sent$frame)) new$sent$frame <- pack(as.data.frame(newdata)[path])
    new$rows <- if (is.null(options$id)) "1" else as.character(unique(newdata[[options$id]]))
  }
  # A value for each row of a padded result has one for the rows that were left out, too.
  gone <- if (is.null(newdata)) object$na.action
  for (name in per_row) {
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
    if (length(columns)) for (name in intersect(names(limits), c("q", "time"))) limits[[name]] <- columns
    return(data.frame(row = rep(names(at), each = each), limits, row.names = NULL))
  }
  if (is.matrix(value)) dimnames(value) <- list(new$rows, columns) else names(value) <- new$rows
  napredict(gone, value)
}

column_or_values <- function(values, newdata) {
  if (!is.character(values) || length(values) != 1) return(values)
  if (!values %in% names(newdata)) stop("newdata has no column ", values, ".", call. = FALSE)
  newdata[[values]]
}

# Rows for a request that needs only the linear predictor, for no group in particular.
for_location <- function(object, x) {
  is_group <- colnames(object[["spread"]]$x) %in% names(object[["spread"]][["groups"]])
  list(x = x, offset = numeric(nrow(x)), spread = matrix(-as.double(is_group), nrow(x), length(is_group), byrow = TRUE))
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
  for (name in names(recipe[["groups"]])) x <- cbind(x, level_numbers(name, recipe$groups[[name]], newdata, environment(terms)))
  list(x = x, offset = model.offset(frame), rows = rownames(frame))
}

# From 0. For a frailty, a level that is new, missing or not given is -1.
level_numbers <- function(name, grouping, newdata, scope) {
  is_frailty <- startsWith(name, "frailty(")
  if (is_frailty && !all(all.vars(grouping$call) %in% names(newdata))) return(rep(-1, nrow(newdata)))
  values <- as.character(eval(grouping$call, newdata, scope))
  # A double prints as 1e+05 where an integer prints as 100000.
  spelt_out <- function(x) {
    known <- replace(x, is.na(x), "")
    at <- gregexpr("(?<=^|, )-?[0-9.]+e[+][0-9]+(?=$|, )", known, perl = TRUE)
    regmatches(known, at) <- lapply(regmatches(known, at), function(found) sprintf("%.0f", as.numeric(found)))
    replace(known, is.na(x), NA)
  }
  seen <- unique(values)
  numbers <- match(spelt_out(seen), spelt_out(grouping$levels))[match(values, seen)] - 1
  if (!is_frailty && any(unseen <- is.na(numbers) & !is.na(values))) {
    stop(name, " has a level that the model was not fitted on: ", toString(utils::head(unique(values[unseen]), 4)), ".", call. = FALSE)
  }
  if (is_frailty) replace(numbers, is.na(numbers), -1) else numbers
}

# A plot hands its dots to graphics, which would only warn of these.
refuse_options <- function(...) {
  strays <- intersect(...names(), c("cause", "given", "times", "horizon", "level", "start", "id", "p"))
  if (length(strays)) stop(strays[1], " is not supported by this plot. Use predict().", call. = FALSE)
}

plot.svcr <- function(x, newdata = NULL, quantity = c("survival", "hazard", "cumulative_hazard"), ...) {
  refuse_options(...)
  quantity <- match.arg(quantity)
  if (is.null(newdata) && quantity != "survival") stop("quantity needs newdata, with a row for each curve.", call. = FALSE)
  draw <- function(plotter, defaults) do.call(plotter, utils::modifyList(defaults, list(...)))
  if (!is.null(newdata)) {
    times <- if (quantity == "hazard") time_grid(x)[-1] else time_grid(x)
    curves <- predict(x, newdata, quantity, times = times)
    words <- c(survival = "Survival probability", hazard = "Hazard", cumulative_hazard = "Cumulative hazard")
    style <- list(col = seq_len(nrow(curves)), lty = 1)
    draw(graphics::matplot, c(style, list(
      x = times, y = t(curves), type = "l", ylim = range(0, curves, quantity == "survival", finite = TRUE), xlab = "Time", ylab = words[[quantity]]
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
