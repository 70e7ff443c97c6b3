# Checks of the arguments that are R's own. Python checks the rest.

refuse <- function(...) stop(..., call. = FALSE)

named_options <- function(...) {
  options <- list(...)
  if (sum(nzchar(names(options))) < length(options)) refuse("Give each option by name, as in kernel = \"rbf\".")
  as_text <- function(x) if (is.list(x)) lapply(x, as_text) else if (is.language(x)) deparse1(x) else x
  as_text(options)
}

# Splits index the rows of data as R does. Python is sent masks over the rows that it has.
with_splits <- function(options, read) {
  if (!is.list(options[["cv"]])) return(options)
  rows <- read$all_rows()
  as_mask <- function(side) {
    is_mask <- is.logical(side) && length(side) == length(rows)
    if (!(is_mask || (is.numeric(side) && all(abs(side) %in% seq_along(rows))))) {
      refuse("Each side of a split in cv must be row numbers, or TRUE or FALSE for each row.")
    }
    read$data$rows %in% rows[side]
  }
  if (!all(vapply(options$cv, function(split) is.list(split) && length(split) == 2, NA))) {
    refuse("cv must be a number of folds, or a list of splits, each list(train, test).")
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
    if (identical(value, na.pass)) value <- "na.pass"
    is.atomic(value) && length(value) == 1 && value %in% inert[[name]]
  }
  given <- as.list(substitute(list(...)))[-1]
  for (k in rev(which(names(given) %in% names(inert)))) if (is_inert(names(given)[k], ...elt(k))) given[k] <- NULL
  if (!length(given) || isTRUE(state$takes_any_dots)) return(invisible())
  name <- if (is.null(names(given)) || !nzchar(names(given)[1])) deparse1(given[[1]]) else names(given)[1]
  known <- setdiff(names(formals(sys.function(-1))), "...")
  refuse("The argument ", name, " is not supported here. This method takes ", toString(known), ".")
}

spread_formula <- function(spread, caller) {
  if (is.character(spread) && length(spread) == 1 && grepl("^ *~", spread)) spread <- as.formula(spread, caller)
  if (is.language(spread) && !(inherits(spread, "formula") && length(spread) == 2)) {
    refuse("spread must be a formula with no left side, such as ~ sex.")
  }
  spread
}

column_or_values <- function(values, newdata) {
  if (!is.character(values) || length(values) != 1) return(values)
  if (!values %in% names(newdata)) refuse("newdata has no column ", values, ".")
  newdata[[values]]
}
