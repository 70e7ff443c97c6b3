# The entry points.

svcr <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "drop", ...,
                 spread = "auto") {
  call <- match.call()
  spread <- spread_formula(spread, parent.frame())
  read <- read_model(call, parent.frame(), contrasts, missing, if (is.language(spread)) spread)
  parts <- ask_python("fit", data = read$data, options = named_options(..., spread = spread))
  used <- read$used
  parts$bounds <- parts$bounds[used, , drop = FALSE]
  parts$residuals <- parts$residuals[used]
  new_svcr(c(parts, read$kept, list(call = call)))
}

svcr_compare <- function(formula, data, weights, subset, na.action, contrasts = NULL,
                         missing = "drop", models = NULL, ...) {
  read <- read_model(match.call(), parent.frame(), contrasts, missing)
  if (is.character(models) && !is.null(names(models))) models <- as.list(models)
  if (is.list(models) && is.null(names(models))) stop("Give each of the models a name.", call. = FALSE)
  parts <- ask_python("compare", data = read$data, options = named_options(models = models, ...))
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

spread_formula <- function(spread, caller) {
  if (is.character(spread) && length(spread) == 1 && grepl("^ *~", spread)) spread <- as.formula(spread, caller)
  if (is.language(spread) && !(inherits(spread, "formula") && length(spread) == 2)) {
    stop("spread must be a formula with no left side, such as ~ sex.", call. = FALSE)
  }
  spread
}

new_svcr <- function(parts) {
  if (!is.null(parts$names)) names(parts$coefficients) <- parts$names
  if (!is.null(parts$var)) dimnames(parts$var) <- list(parts$names, parts$names)
  if (!is.null(parts$rows)) names(parts$residuals) <- parts$rows
  tables <- c("tuning", "importance", "scale")
  parts[tables] <- lapply(parts[tables], unpack)
  structure(parts[names(parts) != "names"], class = "svcr")
}

from_python <- function(parts) new_svcr(c(parts, list(from_python = TRUE)))
