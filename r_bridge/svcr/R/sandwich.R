# The sandwich package's two parts. A row's score is whatever the bread turns into its dfbeta, so
# it carries the error model's uncertainty too.

bread.svcr <- function(x, ...) {
  refuse_dots(...)
  if (anyNA(vcov(x))) refuse("sandwich needs a standard error for every coefficient.")
  length(with_rows(x)$rows) * vcov(x)
}

estfun.svcr <- function(x, ...) {
  refuse_dots(...)
  unwhiten <- solve(chol(bread.svcr(x) / length(x$rows)), tol = 0)
  x$na.action <- NULL
  changes <- residuals(x, "dfbeta", rsigma = FALSE) %*% unwhiten
  changes[is.na(changes)] <- 0
  subjects <- subjects_of(x)
  cluster <- c(x[["sent"]]$cluster[x$used], if (is.list(x$refit)) x$refit$clusters)
  if (is.null(x[["dist"]])) changes <- changes %*% allowances(changes, subjects, cluster)
  `dimnames<-`(subjects * changes %*% t(unwhiten), list(x$rows, names(coef(x))))
}

# vcov is a sandwich already, with allowances for few rows and few clusters. This factor carries them
# into the scores: it is the inverse root of their own sandwich, in units in which vcov is 1.
allowances <- function(changes, subjects, cluster) {
  totals <- if (is.null(cluster)) sqrt(subjects) * changes else rowsum(subjects * changes, cluster)
  own <- eigen(crossprod(totals) * if (is.null(cluster)) 1 else nrow(totals) / (nrow(totals) - 1), symmetric = TRUE)
  own$vectors %*% (t(own$vectors) / sqrt(replace(own$values, own$values < 1e-8, 1)))
}

# The default method would take the scores for multiples of the model matrix's rows.
vcovHC.svcr <- function(x, type = c("HC0", "HC1"), ...) {
  refuse_dots(...)
  sandwich::sandwich(x, adjust = match.arg(type) == "HC1")
}
