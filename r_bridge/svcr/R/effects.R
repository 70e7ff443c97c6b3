# Standardised effects, and validation.

svcr_marginal <- function(object, variable, times = NULL, horizon = NULL, levels = NULL, reference = NULL,
                          given = NULL, cause = NULL, data = NULL, weights = NULL, weight_type = "auto", level = 0.95,
                          quantity = "survival", scale = "difference", by = NULL, refit = TRUE) {
  if (is.null(data) && !is.null(weights)) stop("weights go with data. The fitted rows keep their own.", call. = FALSE)
  fits <- if (inherits(object, "mira")) object$analyses else if (is.object(object)) list(object) else object
  each <- lapply(unname(fits), marginal_request, variable, levels, data, weights, weight_type, by, deparse1(substitute(by)), refit)
  options <- list(times = times, horizon = horizon, given = given, cause = cause, quantity = quantity, scale = scale, alpha = 1 - level, reference = if (!is.null(reference)) as.character(reference))
  parts <- ask_python("marginal", each = each, options = options)
  structure(c(lapply(parts[c("estimates", "contrasts", "interaction")], unpack), parts["text"], scale = scale), class = "svcr_marginal")
}

marginal_request <- function(object, variable, levels, data, weights, weight_type, by, written, refit) {
  table <- if (is.null(data)) object[["variables"]] else as.data.frame(data)
  if (is.null(table)) stop("This fit does not keep its variables. Give data.", call. = FALSE)
  if (!is.null(data) && any(later <- is_later_piece(object, table))) {
    table <- table[!later, , drop = FALSE]
    weights <- weights[!later]
  }
  known <- if (is.null(object[["variables"]])) names(table) else setdiff(names(object$variables), all.vars(cluster_of(object)))
  if (!(length(variable) == 1 && variable %in% known)) stop("variable must be one of ", toString(known), ".", call. = FALSE)
  seen <- (if (is.null(object[["variables"]])) table else object$variables)[[variable]]
  is_short <- function(x) !is.numeric(x) || length(unique(x)) <= 6
  if (is.null(levels)) {
    levels <- sort(unique(seen))
    if (!is_short(seen)) stop(variable, " has no short list of values. Give levels.", call. = FALSE)
  }
  subgroups <- read_subgroups(object, by, written, table, is.null(data), Filter(function(name) is_short(table[[name]]), setdiff(known, variable)))
  # A fit from before version 0.4 would now be fitted differently, so it is used as it stands.
  own <- if (refit && is_short(seen) && !is.null(object[["variables"]]) && !is.null(object[["format"]])) {
    list(fitted = fitted_rows(object), used = object$used, levels = match(as.character(seen), as.character(levels), 0), subgroups = subgroups$fitted)
  }
  settings <- lapply(seq_along(levels), function(k) {
    table[[variable]] <- rep(if (is.factor(seen)) factor(levels[k], union(base::levels(seen), as.character(levels))) else levels[k], nrow(table))
    new_rows(object, table)$sent
  })
  people <- if (is.null(data)) list(fitted = fitted_rows(object), used = object$used) else list(weights = weights, weight_type = weight_type)
  list(
    saved = object$saved, people = people, variable = variable, by = subgroups$people, own = own,
    settings = stats::setNames(settings, as.character(levels))
  )
}

# Each row's subgroup, in the population and among the fitted rows; 0 for none.
read_subgroups <- function(object, by, written, table, is_fitted, factors) {
  fitted <- object[["variables"]]
  if (is.null(by)) {
    return(list(people = list(name = "", labels = "", codes = rep(1, nrow(table))), fitted = rep(1, NROW(fitted))))
  }
  if (is.character(by) && length(by) == 1) {
    if (!by %in% factors) stop("by must name another factor of the model. For any other subgroups, give the labels themselves.", call. = FALSE)
    values <- list(table[[by]], fitted[[by]])
    written <- by
  } else {
    if (!is_fitted) stop("With data, by must name a factor of the model.", call. = FALSE)
    if (length(by) == nrow(table) + length(object$na.action) && length(object$na.action)) by <- by[-object$na.action]
    if (length(by) != nrow(table)) stop("by has ", length(by), " values for ", nrow(table), " rows. With subset, give those of the rows that it keeps.", call. = FALSE)
    values <- list(by, by)
    if (grepl("(", written, fixed = TRUE)) written <- "subgroup"
  }
  labels <- as.character(sort(unique(values[[1]])))
  codes <- lapply(values, function(each) match(as.character(each), labels, 0))
  list(people = list(name = written, labels = labels, codes = codes[[1]]), fitted = codes[[2]])
}

# With subgroups, a forest plot of the contrasts. Without, each level's curve, or the contrast's.
plot.svcr_marginal <- function(x, contrasts = !is.null(x[["interaction"]]), ...) {
  table <- if (contrasts) x$contrasts else x$estimates
  is_ratio <- contrasts && identical(x$scale, "ratio")
  what <- function(rows) {
    reference <- setdiff(x$estimates$level, x$contrasts$level)
    paste(c(gsub("_", " ", rows$quantity[1]), if (length(unique(rows$time)) == 1) c("at", rows$time[1]), if (contrasts) c(if (is_ratio) "over" else "less", "that of", reference)), collapse = " ")
  }
  draw <- function(...) do.call(graphics::plot.default, utils::modifyList(list(type = "n", ...), given))
  given <- list(...)
  reach <- function() {
    ends <- c(table$ci_lower, table$ci_upper, if (contrasts) is_ratio)
    range(ends[is.finite(ends) & (ends > 0 | !is_ratio)])
  }
  labels <- function(columns) do.call(paste, c(lapply(table[intersect(columns, names(table))], function(x) ifelse(is.na(x), "all", as.character(x))), sep = ", "))
  if (contrasts && (!is.null(table$subgroup) || length(unique(table$time)) < 2)) {
    varying <- c("subgroup", "level", Filter(function(name) length(unique(table[[name]])) > 1, c("quantity", "cause", "time")))
    place <- rev(seq_len(nrow(table)))
    old <- graphics::par(mai = replace(graphics::par("mai"), 2, max(graphics::strwidth(labels(varying), "inches")) + 0.4))
    on.exit(graphics::par(old))
    draw(x = reach(), y = c(0.5, nrow(table) + 0.5), log = if (is_ratio) "x" else "", xlab = what(table), ylab = "", yaxt = "n")
    graphics::axis(2, place, labels(varying), las = 1, tick = FALSE)
    graphics::abline(v = as.double(is_ratio), col = "grey60")
    graphics::segments(table$ci_lower, place, table$ci_upper)
    graphics::points(table$estimate, place, pch = 15)
    return(invisible(x))
  }
  table <- table[table$quantity == table$quantity[1], ]
  if (length(unique(table$time)) < 2) stop("Curves need two or more times. For a forest plot, give contrasts = TRUE.", call. = FALSE)
  draw(x = range(table$time), y = reach(), log = if (is_ratio) "y" else "", xlab = "time", ylab = what(table))
  if (contrasts) graphics::abline(h = as.double(is_ratio), col = "grey60")
  curves <- split(table, labels(c("subgroup", "level", "cause")))
  for (k in seq_along(curves)) {
    curve <- curves[[k]][order(curves[[k]]$time), ]
    graphics::matlines(curve$time, curve[c("estimate", "ci_lower", "ci_upper")], col = k, lty = c(k, 3, 3), lwd = c(2, 1, 1))
  }
  graphics::legend("topright", names(curves), col = seq_along(curves), lty = seq_along(curves), lwd = 2, bty = "n")
  invisible(x)
}

svcr_constancy <- function(object) {
  if (!is.null(object[["dist"]]) || !is.null(object[["causes"]][[1]][["dist"]])) stop("svcr_constancy takes a fit from svcr().", call. = FALSE)
  unpack(ask_python("constancy", saved = object$saved, fitted = fitted_rows(object)))
}

svcr_validate <- function(object, newdata = NULL, times = NULL, cause = NULL, weights = NULL, entry = NULL,
                          weight_type = "auto", groups = 5, level = 0.95, cv = NULL, seed = 0, thresholds = NULL,
                          censoring = "auto") {
  weights <- eval(substitute(weights), newdata, parent.frame())
  entry <- eval(if (missing(entry) && !is.null(newdata)) object$call$entry else substitute(entry), newdata, parent.frame())
  if (is.null(newdata) && !is.null(c(weights, entry))) stop("weights and entry go with newdata.", call. = FALSE)
  rows <- if (is.null(newdata)) {
    list(fitted = fitted_rows(object))
  } else if (is.null(object$from_python)) {
    list(data = replace(other_rows(object, newdata, weights, entry), "weight_type", weight_type))
  } else {
    list(frame = pack(as.data.frame(newdata)), weights = weights, weight_type = weight_type, entry = entry)
  }
  options <- list(times = times, cause = cause, alpha = 1 - level, groups = groups, thresholds = thresholds, censoring = censoring)
  if (is.null(cv) && !missing(seed)) stop("seed goes with cv.", call. = FALSE)
  if (!is.null(cv)) {
    if (!is.null(newdata)) stop("cv holds out the fitted rows in turn. Give newdata or cv, not both.", call. = FALSE)
    if (!(is.numeric(cv) && length(cv) == 1)) stop("cv must be a number of folds.", call. = FALSE)
    options[c("cv", "seed")] <- list(cv, seed)
  }
  parts <- ask_python("validation", saved = object$saved, rows = rows, options = options)
  structure(c(lapply(parts[c("table", "calibration", "decision_curve")], unpack), parts["text"]), class = "svcr_validation")
}

plot.svcr_validation <- function(x, which = c("calibration", "decision_curve"), ...) {
  groups <- x[[which <- match.arg(which)]]
  if (is.null(groups)) stop("A plot of risks needs right-censored data.", call. = FALSE)
  if (which == "decision_curve") return(plot_net_benefit(x, ...))
  times <- factor(groups$time)
  reach <- c(0, max(groups$predicted, groups$ci_upper, na.rm = TRUE))
  do.call(graphics::plot.default, utils::modifyList(list(
    x = groups$predicted, y = groups$observed, pch = as.integer(times), xlim = reach, ylim = reach,
    xlab = "Predicted risk", ylab = "Observed risk"
  ), list(...)))
  graphics::segments(groups$predicted, groups$ci_lower, y1 = groups$ci_upper)
  for (k in seq_len(nlevels(times))) graphics::lines(observed ~ predicted, groups[as.integer(times) == k, ], lty = k)
  graphics::abline(0, 1, col = "grey60")
  graphics::legend("topleft", paste("by", levels(times)), pch = seq_len(nlevels(times)), lty = seq_len(nlevels(times)), bty = "n")
  invisible(x)
}

# Whether each row of data is a piece of follow-up that comes after its subject's first.
is_later_piece <- function(object, data) {
  formula <- as.formula(object$formula)
  value <- function(x) if (!is.null(x) && all(all.vars(x) %in% names(data))) eval(x, data, environment(formula))
  left <- if (called(formula[[2]]) == "Surv") match.call(function(time, time2, event, type, ...) NULL, formula[[2]])
  if (is.null(left$time2) || is.null(left$event) || grepl("interval", deparse1(left$type))) return(FALSE)
  subject <- value(cluster_of(list(formula = formula)))
  if (is.null(subject)) return(FALSE)
  ordered <- if (is.null(value(left$time))) seq_along(subject) else order(value(left$time))
  duplicated(subject[ordered], incomparables = NA)[order(ordered)]
}

cluster_of <- function(object) {
  Find(function(call) called(call) == "cluster", variables(terms(object$formula, allowDotAsName = TRUE)))[[2]]
}

# Other data in the fit's own columns, as read_model() sends its rows.
other_rows <- function(object, newdata, weights, entry) {
  if (is.null(object[["sent"]])) stop("This fit cannot read a response in R. Use svcr_validate(), or update() it first.", call. = FALSE)
  new <- new_rows(object, newdata)
  evaluated <- function(x) eval(x, newdata, environment(object$terms))
  y <- response(withCallingHandlers(evaluated(object$formula[[2]]), warning = function(w) stop(conditionMessage(w), ". Correct those rows of newdata.", call. = FALSE)))
  cluster <- cluster_of(object)
  cluster <- if (!is.null(cluster) && all(all.vars(cluster) %in% names(newdata))) evaluated(cluster)
  data <- object$sent
  data[c("x", "offset", "y", "kind", "states", "rows", "weights", "weight_type", "entry", "cluster")] <- list(
    new$sent$x, new$sent$offset, y$values, y$censoring, y$states, new$rows, weights, "auto", entry,
    if (length(unique(cluster)) > 1) match(cluster, stats::na.omit(unique(cluster)))
  )
  if (!is.null(data$spread)) data$spread$x <- new$sent$spread
  data
}
