# Standardised effects, the test of constancy, and validation.

svcr_marginal <- function(object, variable, times = NULL, horizon = NULL, levels = NULL, reference = NULL,
                          given = NULL, cause = NULL, data = NULL, weights = NULL, weight_type = "auto", level = 0.95,
                          quantity = "survival", scale = "difference", by = NULL, refit = TRUE, p = NULL,
                          state = NULL, istate = NULL, since = NULL) {
  if (is.null(data) && !is.null(weights)) refuse("weights go with data. The fitted rows keep their own.")
  fits <- if (inherits(object, "mira")) object$analyses else if (is.object(object)) list(object) else object
  written <- deparse1(substitute(by))
  each <- lapply(unname(fits), marginal_request, variable, levels, data, weights, weight_type, by, written, refit)
  options <- list(
    times = times, horizon = horizon, q = p, given = given, cause = cause, quantity = quantity, scale = scale,
    state = state, istate = istate, since = since, alpha = 1 - level,
    reference = if (!is.null(reference)) as.character(reference)
  )
  with_text(ask_python("marginal", each = each, options = options), "svcr_marginal", scale = scale,
            variable = variable)
}

# R makes the columns at each level, since it read the formula.
marginal_request <- function(object, variable, levels, data, weights, weight_type, by, written, refit) {
  own <- object[["variables"]]
  table <- if (is.null(data)) own else as.data.frame(data)
  if (is.null(table)) refuse("This fit does not keep its variables. Give data.")
  is_first <- if (is.null(data)) TRUE else !is_later_piece(as.formula(object$formula), table)
  table <- table[is_first, , drop = FALSE]
  known <- if (is.null(own)) names(table) else setdiff(names(own), all.vars(cluster_of(object$formula)))
  if (!(length(variable) == 1 && variable %in% known)) refuse("variable must be one of ", toString(known), ".")
  seen <- (if (is.null(own)) table else own)[[variable]]
  if (is.null(levels) && !is_short(seen)) refuse(variable, " has no short list of values. Give levels.")
  if (is.null(levels)) levels <- sort(unique(seen))
  factors <- Filter(function(name) is_short(table[[name]]), setdiff(known, variable))
  subgroups <- read_subgroups(object, by, written, table, is.null(data), factors)
  labels <- as.character(levels)
  if (is.factor(seen)) levels <- factor(levels, union(base::levels(seen), labels))
  at_level <- function(k) new_rows(object, `[[<-`(table, variable, value = rep(levels[k], nrow(table))))$sent
  has_own_curves <- refit && is_short(seen) && !is.null(own)
  list(
    fit = held(object), used = object[["used"]], variable = variable, by = subgroups$people,
    weights = if (!is.null(data)) list(values = weights[is_first], type = weight_type),
    own = if (has_own_curves) list(levels = match(as.character(seen), labels, 0), subgroups = subgroups$fitted),
    settings = lapply(setNames(seq_along(levels), labels), at_level)
  )
}

is_short <- function(x) !is.numeric(x) || length(unique(x)) <= 6

# Each row's subgroup, in the population and among the fitted rows; 0 for none.
read_subgroups <- function(object, by, written, table, is_fitted, factors) {
  fitted <- object[["variables"]]
  values <- list(rep("", nrow(table)), rep("", NROW(fitted)))
  if (is.character(by) && length(by) == 1) {
    if (!by %in% factors) refuse("by must name another factor of the model. For other subgroups, give their labels.")
    values <- list(table[[by]], fitted[[by]])
    written <- by
  } else if (!is.null(by)) {
    if (!is_fitted) refuse("With data, by must name a factor of the model.")
    if (length(by) == nrow(table) + length(object$na.action)) by <- by[used_rows(object)]
    if (length(by) != nrow(table)) {
      refuse("by has ", length(by), " values for ", nrow(table), " rows. With subset, give those that it keeps.")
    }
    values <- list(by, by)
    if (grepl("(", written, fixed = TRUE)) written <- "subgroup"
  }
  labels <- as.character(sort(unique(values[[1]])))
  codes <- lapply(values, function(each) match(as.character(each), labels, 0))
  list(people = list(name = if (is.null(by)) "" else written, labels = labels, codes = codes[[1]]), fitted = codes[[2]])
}

# Whether each row of data is a piece of follow-up that comes after its subject's first.
is_later_piece <- function(formula, data) {
  value <- function(x) if (!is.null(x) && all(all.vars(x) %in% names(data))) eval(x, data, environment(formula))
  left <- if (called(formula[[2]]) == "Surv") match.call(function(time, time2, event, type, ...) NULL, formula[[2]])
  if (is.null(left$time2) || is.null(left$event) || grepl("interval", deparse1(left$type))) return(FALSE)
  if (is.null(subject <- value(cluster_of(formula)))) return(FALSE)
  ordered <- if (is.null(value(left$time))) seq_along(subject) else order(value(left$time))
  duplicated(subject[ordered], incomparables = NA)[order(ordered)]
}

svcr_constancy <- function(object) unpack(ask_python("constancy", fit = held(with_rows(object))))

svcr_validate <- function(object, newdata = NULL, times = NULL, cause = NULL, weights = NULL, entry = NULL,
                          weight_type = "auto", groups = 5, level = 0.95, cv = NULL, seed = 0, thresholds = NULL,
                          censoring = "auto", given = NULL) {
  weights <- eval(substitute(weights), newdata, parent.frame())
  entry <- if (missing(entry) && !is.null(newdata)) object$call$entry else substitute(entry)
  entry <- eval(entry, newdata, parent.frame())
  if (!is.null(cv) && !(is.numeric(cv) && length(cv) == 1)) refuse("cv must be a number of folds.")
  new <- if (!is.null(newdata) && is.null(object$from_python)) other_rows(object, newdata, weights, entry, weight_type)
  if (!is.null(newdata) && is.null(new)) new <- list(frame = pack(as.data.frame(newdata)))
  reading <- list(weights = weights, weight_type = weight_type, entry = entry)
  options <- list(
    times = times, cause = cause, alpha = 1 - level, groups = groups, thresholds = thresholds, censoring = censoring,
    cv = cv, seed = seed, given = given
  )
  found <- ask_python("validation", fit = held(object), new = new, reading = reading, options = options)
  with_text(found, "svcr_validation")
}
