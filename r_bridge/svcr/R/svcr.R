# R reads the formula, and Python is handed plain arrays.

svcr <- function(formula, data, weights, subset, na.action, contrasts = NULL, missing = "drop", ...) {
  call <- match.call()
  read <- read_model(call, parent.frame(), contrasts, missing)
  parts <- ask_python("fit", data = read$data, options = named_options(...))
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
  options
}

new_svcr <- function(parts) {
  if (!is.null(parts$names)) names(parts$coefficients) <- parts$names
  if (!is.null(parts$var)) dimnames(parts$var) <- list(parts$names, parts$names)
  if (!is.null(parts$rows)) names(parts$residuals) <- parts$rows
  parts[c("tuning", "importance")] <- lapply(parts[c("tuning", "importance")], unpack)
  structure(parts[names(parts) != "names"], class = "svcr")
}

from_python <- function(parts) new_svcr(c(parts, list(from_python = TRUE)))

read_model <- function(call, caller, contrasts, missing) {
  arguments <- c("formula", "data", "weights", "subset", "na.action")
  framing <- call[c(1, match(arguments, names(call), 0))]
  framing[[1]] <- quote(stats::model.frame)
  framing$formula <- as.formula(eval(call$formula, caller), env = caller)
  framing$drop.unused.levels <- TRUE
  if (missing != "drop" && is.null(framing$na.action)) framing$na.action <- quote(stats::na.pass)
  frame <- withCallingHandlers(eval(framing, caller), warning = refuse_lost_rows)

  terms <- attr(frame, "terms")
  calls <- vapply(as.list(attr(terms, "variables"))[-1], called, "")
  if (!attr(terms, "response")) stop("The formula needs a response.", call. = FALSE)
  if (!attr(terms, "intercept")) stop("The intercept cannot be removed. Leave out the '- 1'.", call. = FALSE)
  unsupported <- calls == "strata" | vapply(frame[seq_along(calls)], inherits, NA, "coxph.penalty")
  if (any(unsupported)) {
    stop(
      names(frame)[which(unsupported)[1]], " is not supported: this model has one law of errors and ",
      "one penalty. Use a plain covariate, ns() or cluster().",
      call. = FALSE
    )
  }
  cluster <- NULL
  if (any(calls == "cluster")) {
    at <- which(calls == "cluster")
    crossed <- attr(terms, "factors")[at[1], ] > 0
    if (length(at) > 1 || any(attr(terms, "order")[crossed] > 1)) {
      stop("Add one cluster(x), as a term of its own.", call. = FALSE)
    }
    cluster <- as.integer(factor(frame[[at]]))
    terms <- without_variable(terms, at, crossed)
  }
  x <- model.matrix(terms, frame, contrasts)
  assign <- attr(x, "assign")[-1]
  kept <- list(
    terms = terms, formula = formula(attr(frame, "terms")), xlevels = .getXlevels(terms, frame),
    contrasts = attr(x, "contrasts"), na.action = attr(frame, "na.action"), rows = rownames(frame),
    x = x[, -1, drop = FALSE], offset = model.offset(frame)
  )

  # Rows that R left out go back in as missing, so that the summary counts them.
  used <- setdiff(seq_len(nrow(frame) + length(kept$na.action)), kept$na.action)
  at <- match(seq_len(nrow(frame) + length(kept$na.action)), used)
  y <- response(model.response(frame))
  left <- kept$formula[[2]]
  data <- list(
    y = y$values[at, , drop = FALSE], kind = y$censoring,
    response = deparse1(if (called(left) %in% c("Surv", "Interval")) left[[2]] else left),
    x = kept$x[at, , drop = FALSE], columns = as.character(colnames(kept$x)),
    rows = replace(kept$rows[at], is.na(at), as.character(names(kept$na.action))),
    terms = split(seq_along(assign), factor(assign, unique(assign), labels(terms)[unique(assign)])),
    weights = model.weights(frame)[at], offset = kept$offset[at], cluster = cluster[at],
    missing = missing, formula = deparse1(kept$formula)
  )
  list(data = data, kept = kept, used = used)
}

called <- function(expression) if (is.call(expression)) sub(".*::", "", deparse1(expression[[1]])) else ""

# drop.terms() would lose the offsets, and the state of a spline.
without_variable <- function(terms, at, crossed) {
  offsets <- vapply(as.list(attr(terms, "variables"))[1 + attr(terms, "offset")], deparse1, "")
  fewer <- terms(reformulate(c("1", labels(terms)[!crossed], offsets), terms[[2]], env = environment(terms)))
  spelt <- function(x) vapply(as.list(attr(x, "variables"))[-1], deparse1, "")
  kept <- match(spelt(fewer), spelt(terms))
  structure(fewer, predvars = attr(terms, "predvars")[c(1, 1 + kept)], dataClasses = attr(terms, "dataClasses")[kept])
}

# Surv() turns a status of 0/1/2 into missing values with only a warning, and the rows would vanish.
refuse_lost_rows <- function(w) {
  if (called(conditionCall(w)) == "Surv") {
    stop(
      deparse1(conditionCall(w)), ": ", conditionMessage(w), ". Correct those rows, or say which ",
      "status is the event, as in Surv(time, status == 2).",
      call. = FALSE
    )
  }
}

response <- function(y) {
  if (inherits(y, "Surv")) return(pack_surv(y))
  if (!is.numeric(y) || !(NCOL(y) == 1 || identical(colnames(y), c("lower", "upper")))) {
    stop("The response must be Surv(...), Interval(lower, upper) or a number.", call. = FALSE)
  }
  list(values = matrix(as.double(y), NROW(y)), censoring = "bounds")
}
