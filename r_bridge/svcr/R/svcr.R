# The entry points, and the object that they return.

svcr <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "auto", ...,
                 spread = "auto", weight_type = "auto", cluster, entry, istate, landmarks = NULL, clock = "auto") {
  if ("id" %in% ...names()) refuse("Name the subject with cluster = id, or cluster(id) in the formula.")
  spread <- spread_formula(spread, parent.frame())
  # survreg's switches for what a fit keeps. This keeps it all.
  options <- named_options(..., spread = spread)
  options[c("model", "x", "y", if (isTRUE(options[["robust"]])) "robust")] <- NULL
  history <- list(landmarks = landmarks, clock = clock)
  fit_model("svcr", match.call(), parent.frame(), options, contrasts, missing, weight_type, spread, history)
}

aft <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "auto", dist = "weibull",
                weight_type = "auto", cluster, entry, model = TRUE, x = TRUE, y = TRUE, rounding = "auto",
                scale = 0, spread = "constant", istate, landmarks = NULL, clock = "auto") {
  spread <- spread_formula(spread, parent.frame())
  options <- named_options(dist = dist, rounding = rounding, spread = spread)
  if (!isTRUE(scale == 0)) options$scale <- scale
  history <- list(landmarks = landmarks, clock = clock)
  fit_model("aft", match.call(), parent.frame(), options, contrasts, missing, weight_type, spread, history)
}

fit_model <- function(request, call, caller, options, contrasts, missing, weight_type, spread, history) {
  for (name in c("entry", "istate")) if (is.character(call[[name]])) call[[name]] <- str2lang(call[[name]])
  read <- read_model(call, caller, contrasts, missing, weight_type, spread, learns_kernel(options))
  read$data$history <- c(read$data$history, history)
  options <- with_splits(options, read)
  with_data <- function(parts) {
    own <- if (length(read$kept$na.action)) parts$by_row[read$kept$used, , drop = FALSE] else parts$by_row
    parts$by_row <- NULL
    by_row <- if (length(own)) list(bounds = own[, 1:2], residuals = own[, 3], linear.predictors = own[, 4])
    new_svcr(c(parts, by_row, read$kept, list(call = call, sent = read$data, options = options)), with_data)
  }
  with_data(ask_python(request, data = read$data, options = options))
}

learns_kernel <- function(options) {
  searches <- any(c("C", "gamma", "cv", "criterion") %in% names(options))
  identical(options[["kernel"]], "auto") && !searches && !isFALSE(options[["debias"]])
}

new_svcr <- function(parts, each_cause) {
  if (!is.null(parts[["causes"]])) {
    parts$causes <- Map(function(fit, cause) `$<-`(each_cause(fit), "cause", cause), parts$causes, names(parts$causes))
    return(structure(parts, class = "svcr_risks"))
  }
  if (!is.null(parts$names)) names(parts$coefficients) <- parts$names
  if (!is.null(parts[["var"]])) dimnames(parts$var) <- list(parts$names, parts$names)
  if (!is.null(parts$rows)) names(parts$residuals) <- parts$rows
  # Without these NULLs, fit$scale would match scale_table, and fit$var another part.
  parts[setdiff(c("scale", "var"), names(parts))] <- list(NULL)
  structure(c(parts[!names(parts) %in% c("names", "tables")], lapply(parts$tables, unpack)), class = "svcr")
}

from_python <- function(parts) new_svcr(c(parts, list(from_python = TRUE)), from_python)

# A fit as Python needs it for tests and diagnostics: with its rows, unless Python still has it.
held <- function(object) {
  fitted <- if (!is.null(object[["key"]]) && ask_python("holds", key = object$key)) {
    NULL
  } else if (!is.null(object[["sent"]])) {
    list(data = object$sent, options = object$options)
  } else if (!is.null(object[["refit"]])) {
    list(refit = object$refit, rows = object$rows)
  }
  list(saved = object$saved, key = object[["key"]], fitted = fitted)
}

with_rows <- function(object) {
  if (!inherits(object, c("svcr", "svcr_risks"))) refuse("This needs one fit from svcr() or aft().")
  if (is.null(object$rows)) refuse("A loaded model holds no training rows. Pass it new data.")
  object
}

# The place of each of the object's rows among those that Python was given.
used_rows <- function(object) if (is.null(object[["used"]])) seq_along(object$rows) else object$used

svcr_compare <- function(formula, data, weights, subset, na.action, contrasts = NULL,
                         missing = "auto", models = NULL, ..., weight_type = "auto", cluster, entry) {
  call <- match.call()
  caller <- parent.frame()
  if (is.character(call$entry)) call$entry <- str2lang(call$entry)
  read <- read_model(call, caller, contrasts, missing, weight_type)
  if (is.character(models) && is.null(names(models))) names(models) <- models
  if (is.list(models) && is.null(names(models))) refuse("Give each of the models a name.")
  # R reads the rows again for a model with a formula of its own.
  prepare <- function(model) {
    if (is.language(model) || (is.character(model) && grepl("~", model[1]))) model <- list(formula = model)
    if (!is.list(model)) return(model)
    model[["spread"]] <- spread_formula(model[["spread"]], caller)
    if (!is.null(model[["formula"]]) || is.language(model[["spread"]])) {
      if (!is.null(model[["formula"]])) call$formula <- update(read$kept$formula, as.formula(model[["formula"]]))
      model$formula <- read_model(call, caller, contrasts, missing, weight_type, model[["spread"]])$data
    }
    with_splits(model, read)
  }
  options <- named_options(models = if (length(models)) lapply(models, prepare), ...)
  with_text(ask_python("compare", data = read$data, options = with_splits(options, read)), "svcr_comparison")
}

# A result that is some tables, and the text that prints them.
with_text <- function(parts, class, ...) {
  structure(c(lapply(parts[names(parts) != "text"], unpack), parts["text"], ...), class = class)
}

Interval <- function(lower, upper = lower) {
  bounds <- cbind(lower = replace(lower, is.na(lower), -Inf), upper = replace(upper, is.na(upper), Inf))
  bounds[bounds[, 1] == -Inf & bounds[, 2] == Inf, ] <- NA
  bounds
}
