# The terms that are not plain columns: s(), cluster(), strata() and frailties.

called <- function(expression) {
  name <- if (is.call(expression)) expression[[1]] else ""
  if (is.call(name)) sub(".*::", "", deparse1(name)) else as.character(name)[1]
}
variables <- function(terms) as.list(attr(terms, "variables"))[-1]
spelt <- function(terms) vapply(variables(terms), deparse1, "", backtick = TRUE)

frailties <- c("frailty", "frailty.gaussian", "frailty.gamma", "frailty.t", "|")
is_frailty <- function(call) called(call) %in% frailties

# A kernel term's columns. The fit makes its features.
smooth_term <- function(...) {
  columns <- list(...)
  is_plain <- all(vapply(columns, is.numeric, NA)) && is.null(names(columns)) && length(unique(lengths(columns))) == 1
  if (!is_plain || length(columns) > 3) {
    stop("s() takes one to three numeric columns, and no options: its smoothness is learnt.", call. = FALSE)
  }
  do.call(cbind, columns)
}

# The labels of cluster(), strata() and frailties; the cluster's place among the variables; and for
# each grouping the call that makes its factor. survival's own strata() pads its levels differently
# from one batch of rows to another.
special_terms <- function(terms) {
  calls <- vapply(variables(terms), called, "")
  at <- which(calls %in% c("cluster", "strata", frailties))
  if (!length(at)) return(list())
  within <- colSums(attr(terms, "factors")[at, , drop = FALSE]) > 0
  by <- unlist(lapply(variables(terms)[calls == "strata"], function(call) as.list(call)[-1]))
  if (sum(calls == "cluster") > 1 || any(attr(terms, "order")[within] > 1) || any(nzchar(names(by)))) {
    refuse("Add one cluster(x), and any strata(x) or frailty(x), as terms of their own with no options.")
  }
  shared <- unlist(lapply(Filter(is_frailty, variables(terms)), frailty_groupings), recursive = FALSE)
  named <- function(kind, by) {
    crossed <- as.call(c(quote(interaction), by, drop = TRUE, sep = ", ", lex.order = TRUE))
    setNames(list(crossed), deparse1(as.call(c(as.name(kind), by))))
  }
  groups <- c(if (length(by)) named("strata", by), unlist(lapply(shared, named, kind = "frailty")))
  list(labels = labels(terms)[within], cluster = which(calls == "cluster"), groups = groups[!duplicated(names(groups))])
}

# The variables that each of its groupings crosses. As in lme4, a:b crosses and a/b nests.
frailty_groupings <- function(call) {
  arguments <- as.list(call)[-1]
  is_bar <- called(call) == "|"
  cannot <- function(...) refuse("Cannot use ", deparse1(call), ". ", ...)
  if (is_bar && !identical(arguments[[1]], 1)) {
    cannot("Only the intercept can vary by group: write (1 | g). For a logical column, write I(a | b).")
  }
  if (!is_bar && !(called(call) %in% frailties[1:2] && all(arguments[-1] %in% c("gaussian", "gauss")))) {
    cannot("A frailty here is normal on the model's scale, and its variance is learnt. Write frailty(g) alone.")
  }
  crossings <- function(by) {
    if (!called(by) %in% c(":", "/")) return(list(list(by)))
    outer <- crossings(by[[2]])
    c(if (called(by) == "/") outer, lapply(crossings(by[[3]]), function(inner) c(outer[[length(outer)]], inner)))
  }
  crossings(arguments[[1 + is_bar]])
}

without_frailties <- function(side) {
  if (is_frailty(side)) return(1)
  if (called(side) %in% c("+", "-", "(")) side[-1] <- lapply(as.list(side)[-1], without_frailties)
  side
}

spread_labels <- function(spread) {
  if (is.null(spread)) return(NULL)
  if (any(vapply(variables(terms(spread)), called, "") %in% c("offset", "cluster", "strata", "frailty"))) {
    refuse("spread can hold only covariates. offset(), cluster(), strata() and frailty() belong in the formula.")
  }
  labels(terms(spread))
}

cluster_of <- function(formula) {
  Find(function(call) called(call) == "cluster", variables(terms(formula, allowDotAsName = TRUE)))[[2]]
}
