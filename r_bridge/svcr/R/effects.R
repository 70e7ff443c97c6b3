# Standardised effects, and validation.

svcr_marginal <- function(object, variable, times = NULL, horizon = NULL, levels = NULL, reference = NULL,
                          given = NULL, cause = NULL, data = NULL, weights = NULL, weight_type = "auto", level = 0.95) {
  if (is.null(data) && !is.null(weights)) stop("weights go with data. The fitted rows keep their own.", call. = FALSE)
  table <- if (is.null(data)) object[["variables"]] else as.data.frame(data)
  if (is.null(table)) stop("This fit does not keep its variables. Give data.", call. = FALSE)
  if (!is.null(data) && any(later <- is_later_piece(object, table))) {
    table <- table[!later, , drop = FALSE]
    weights <- weights[!later]
  }
  known <- if (is.null(object[["variables"]])) names(table) else setdiff(names(object$variables), all.vars(cluster_of(object)))
  if (!(length(variable) == 1 && variable %in% known)) stop("variable must be one of ", toString(known), ".", call. = FALSE)
  seen <- (if (is.null(object[["variables"]])) table else object$variables)[[variable]]
  if (is.null(levels)) {
    levels <- sort(unique(seen))
    if (is.numeric(seen) && length(levels) > 6) stop(variable, " has no short list of values. Give levels.", call. = FALSE)
  }
  settings <- lapply(seq_along(levels), function(k) {
    table[[variable]] <- rep(if (is.factor(seen)) factor(levels[k], union(base::levels(seen), as.character(levels))) else levels[k], nrow(table))
    new_rows(object, table)$sent
  })
  people <- if (is.null(data)) list(fitted = fitted_rows(object), used = object$used) else list(weights = weights, weight_type = weight_type)
  options <- list(times = times, horizon = horizon, given = given, cause = cause, alpha = 1 - level, reference = if (!is.null(reference)) as.character(reference))
  parts <- ask_python(
    "marginal",
    saved = object$saved, people = people, variable = variable,
    settings = stats::setNames(settings, as.character(levels)), options = options
  )
  structure(c(lapply(parts[c("estimates", "contrasts")], unpack), parts["text"]), class = "svcr_marginal")
}

svcr_validate <- function(object, newdata = NULL, times = NULL, cause = NULL, weights = NULL, entry = NULL,
                          weight_type = "auto", groups = 5, level = 0.95) {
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
  options <- list(times = times, cause = cause, alpha = 1 - level, groups = groups)
  parts <- ask_python("validation", saved = object$saved, rows = rows, options = options)
  structure(c(lapply(parts[c("table", "calibration")], unpack), parts["text"]), class = "svcr_validation")
}

plot.svcr_validation <- function(x, ...) {
  groups <- x$calibration
  if (is.null(groups)) stop("A calibration plot needs right-censored data.", call. = FALSE)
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
