# survreg's residuals, and two of coxph's.

residuals.svcr <- function(object, type = "response", rsigma = TRUE, collapse = FALSE, weighted = FALSE, ...) {
  refuse_dots(...)
  types <- c("response", "deviance", "dfbeta", "dfbetas", "working", "ldcase", "matrix", "martingale", "cox-snell")
  if (length(type) != 1 || is.na(pmatch(type, types))) stop("type must be one of ", toString(types), ".", call. = FALSE)
  type <- types[pmatch(type, types)]
  if (!missing(rsigma) && !type %in% c("dfbeta", "dfbetas", "ldcase")) stop("rsigma is for dfbeta, dfbetas and ldcase.", call. = FALSE)
  asked <- function(type) {
    found <- ask_python("residuals", saved = object$saved, fitted = fitted_rows(object), type = type)
    at <- match(if (is.null(object[["used"]])) seq_along(object$rows) else object$used, found$positions)
    if (is.matrix(found$values)) `rownames<-`(found$values[at, , drop = FALSE], object$rows) else stats::setNames(found$values[at], object$rows)
  }
  changes <- function() {
    se <- c(standard_errors(object), if (rsigma) log_scales(object)$se)
    list(values = asked("dfbeta")[, seq_along(se), drop = FALSE], se = se)
  }
  value <- switch(type,
    response = with_rows(object)$residuals,
    deviance = -asked(type), # survreg's sign: positive for a long life
    matrix = `colnames<-`(asked(type), c("g", "dg", "ddg", "ds", "dds", "dsg")),
    working = with(list(m = asked("matrix")), -m[, 2] / m[, 3]),
    dfbeta = changes()$values,
    dfbetas = with(changes(), sweep(values, 2, se, "/")),
    ldcase = with(changes(), leverage(values[, !is.na(se), drop = FALSE], subjects_of(object))),
    asked(type)
  )
  if (weighted && !is.null(object[["weights"]])) value <- value * if (startsWith(type, "dfbeta")) subjects_of(object) else object$weights
  value <- naresid(object$na.action, value)
  if (missing(collapse)) return(value)
  if (length(collapse) != NROW(value)) stop("collapse needs a value for each row.", call. = FALSE)
  drop(rowsum(value, collapse))
}

# How many subjects each row stands for. A dfbeta is one subject's, and holds any sampling weight already.
subjects_of <- function(object) {
  if (is.null(object[["weights"]]) || ask_python("weight_type", saved = object$saved) == "sampling") 1 else object$weights
}

# Each row's squared change in the estimates, in the metric of their sandwich.
leverage <- function(changes, subjects) {
  known <- replace(changes, is.na(changes), 0)
  rowSums(changes %*% solve(crossprod(known * sqrt(subjects))) * changes)
}
