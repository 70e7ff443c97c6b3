# survreg's residuals, and two of coxph's.

residuals.svcr <- function(object, type = "response", rsigma = TRUE, collapse = FALSE, weighted = FALSE, ...) {
  refuse_dots(...)
  types <- c("response", "deviance", "dfbeta", "dfbetas", "working", "ldcase", "matrix", "martingale", "cox-snell")
  if (length(type) != 1 || is.na(pmatch(type, types))) refuse("type must be one of ", toString(types), ".")
  type <- types[pmatch(type, types)]
  if (!missing(rsigma) && !type %in% types[c(3, 4, 6)]) refuse("rsigma is for dfbeta, dfbetas and ldcase.")
  asked <- function(type) {
    found <- ask_python("residuals", fit = held(with_rows(object)), type = type)
    values <- as.matrix(found$values)[match(used_rows(object), found$positions), , drop = FALSE]
    `rownames<-`(values, object$rows)[, , drop = !is.matrix(found$values)]
  }
  changes <- function() {
    se <- c(sqrt(diag(vcov(object))), if (rsigma) ask_python("scale_se", saved = object$saved))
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
  if (weighted && !is.null(object[["weights"]])) {
    value <- value * if (startsWith(type, "dfbeta")) subjects_of(object) else object$weights
  }
  value <- naresid(object$na.action, value)
  if (missing(collapse)) return(value)
  if (length(collapse) != NROW(value)) refuse("collapse needs a value for each row.")
  drop(rowsum(value, collapse))
}

# How many subjects each row stands for. A dfbeta is one subject's, and holds any sampling weight already.
subjects_of <- function(object) {
  is_one <- is.null(object[["weights"]]) || ask_python("weight_type", saved = object$saved) == "sampling"
  if (is_one) 1 else object$weights
}

# Each row's squared change in the estimates, in the metric of their sandwich.
leverage <- function(changes, subjects) {
  known <- replace(changes, is.na(changes), 0)
  rowSums(changes %*% solve(crossprod(known * sqrt(subjects))) * changes)
}
