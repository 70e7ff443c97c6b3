# The entry points.

svcr <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "drop", ...,
                 spread = "auto", weight_type = "auto", cluster, entry) {
  if ("id" %in% ...names()) stop("Name the subject with cluster = id, or cluster(id) in the formula.", call. = FALSE)
  spread <- spread_formula(spread, parent.frame())
  # survreg's switches for what a fit keeps. This keeps it all.
  options <- named_options(..., spread = spread)
  options[c("model", "x", "y", if (isTRUE(options[["robust"]])) "robust")] <- NULL
  fit_model("svcr", match.call(), parent.frame(), options, contrasts, missing, weight_type, spread)
}

aft <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "drop", dist = "weibull",
                weight_type = "auto", cluster, entry, model = TRUE, x = TRUE, y = TRUE, rounding = "auto") {
  fit_model("aft", match.call(), parent.frame(), list(dist = dist, rounding = rounding), contrasts, missing, weight_type)
}

fit_model <- function(request, call, caller, options, contrasts, missing, weight_type, spread = NULL) {
  if (is.character(call$entry)) call$entry <- str2lang(call$entry)
  read <- read_model(call, caller, contrasts, missing, weight_type, spread)
  options <- with_splits(options, read)
  parts <- ask_python(request, data = read$data, options = options)
  with_data <- function(parts) {
    if (is.null(parts[["causes"]])) {
      parts$bounds <- parts$bounds[read$used, , drop = FALSE]
      parts$residuals <- parts$residuals[read$used]
      parts$linear.predictors <- parts$linear.predictors[read$used]
    }
    new_svcr(c(parts, read$kept, list(call = call, sent = read$data, options = options)), with_data)
  }
  with_data(parts)
}

svcr_compare <- function(formula, data, weights, subset, na.action, contrasts = NULL,
                         missing = "drop", models = NULL, ..., weight_type = "auto", cluster, entry) {
  call <- match.call()
  caller <- parent.frame()
  read <- read_model(call, caller, contrasts, missing, weight_type)
  if (is.character(models) && is.null(names(models))) names(models) <- models
  if (is.list(models) && is.null(names(models))) stop("Give each of the models a name.", call. = FALSE)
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
  parts <- ask_python("compare", data = read$data, options = with_splits(options, read))
  tables <- lapply(parts[c("table", "differences", "coefficients")], unpack)
  structure(c(tables, parts["text"]), class = "svcr_comparison")
}

Interval <- function(lower, upper = lower) {
  bounds <- cbind(lower = replace(lower, is.na(lower), -Inf), upper = replace(upper, is.na(upper), Inf))
  bounds[bounds[, 1] == -Inf & bounds[, 2] == Inf, ] <- NA
  bounds
}

named_options <- function(...) {
  options <- list(...)
  if (length(options) && (is.null(names(options)) || !all(nzchar(names(options))))) {
    stop("Give each option by name, as in kernel = \"rbf\".", call. = FALSE)
  }
  as_text <- function(x) if (is.list(x)) lapply(x, as_text) else if (is.language(x)) deparse1(x) else x
  as_text(options)
}

# Splits index the rows of data as R does. Python is sent masks over the rows that it has.
with_splits <- function(options, read) {
  if (!is.list(options[["cv"]])) return(options)
  rows <- read$all_rows
  as_mask <- function(side) {
    valid <- if (is.logical(side)) length(side) == length(rows) else is.numeric(side) && all(abs(side) %in% seq_along(rows))
    if (!valid) stop("Each side of a split in cv must be row numbers, or TRUE or FALSE for each row.", call. = FALSE)
    read$data$rows %in% rows[side]
  }
  if (!all(vapply(options$cv, function(split) is.list(split) && length(split) == 2, NA))) {
    stop("cv must be a number of folds, or a list of splits, each list(train, test).", call. = FALSE)
  }
  options$cv <- list(splits = lapply(unname(options$cv), function(split) lapply(unname(split), as_mask)))
  options
}

# Arguments that other packages hand to any model's methods, with the values that change nothing.
inert <- list(
  na.rm = c(TRUE, FALSE), verbose = c(TRUE, FALSE), parametric = TRUE, REML = FALSE, effects = c("fixed", "all"),
  component = c("conditional", "all"), se_fit = TRUE, na.action = "na.pass"
)

# Every method that has no use for its dots calls this, so that no argument is passed over.
refuse_dots <- function(...) {
  is_inert <- function(name, value) {
    if (identical(value, stats::na.pass)) value <- "na.pass"
    is.atomic(value) && length(value) == 1 && value %in% inert[[name]]
  }
  given <- as.list(substitute(list(...)))[-1]
  for (k in rev(which(names(given) %in% names(inert)))) if (is_inert(names(given)[k], ...elt(k))) given[k] <- NULL
  if (!length(given) || isTRUE(state$takes_any_dots)) return(invisible())
  name <- if (is.null(names(given)) || !nzchar(names(given)[1])) deparse1(given[[1]]) else names(given)[1]
  known <- setdiff(names(formals(sys.function(-1))), "...")
  stop("The argument ", name, " is not supported here. This method takes ", toString(known), ".", call. = FALSE)
}

spread_formula <- function(spread, caller) {
  if (is.character(spread) && length(spread) == 1 && grepl("^ *~", spread)) spread <- as.formula(spread, caller)
  if (is.language(spread) && !(inherits(spread, "formula") && length(spread) == 2)) {
    stop("spread must be a formula with no left side, such as ~ sex.", call. = FALSE)
  }
  spread
}

new_svcr <- function(parts, each_cause) {
  if (!is.null(parts[["causes"]])) {
    parts$causes <- Map(function(fit, cause) `$<-`(each_cause(fit), "cause", cause), parts$causes, names(parts$causes))
    return(structure(parts, class = "svcr_risks"))
  }
  if (!is.null(parts$names)) names(parts$coefficients) <- parts$names
  if (!is.null(parts$var)) dimnames(parts$var) <- list(parts$names, parts$names)
  if (!is.null(parts$rows)) names(parts$residuals) <- parts$rows
  tables <- c("tuning", "importance", "scale_table", "smooths", "random_effects", "variance_components")
  parts[tables] <- lapply(parts[tables], unpack)
  # The errors have no named family, so survreg's scale would be misread as a Weibull's. Without this
  # NULL, fit$scale would match scale_table.
  if (is.null(parts[["dist"]])) parts["scale"] <- list(NULL)
  parts$df.residual <- if (is.finite(parts$df)) parts$df else parts$glance$nobs - parts$likelihood$df
  structure(parts[names(parts) != "names"], class = "svcr")
}

from_python <- function(parts) new_svcr(c(parts, list(from_python = TRUE)), from_python)
