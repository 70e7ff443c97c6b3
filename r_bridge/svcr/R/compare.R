# Likelihoods, tests of nested fits, and concordance.

logLik.svcr <- function(object, ...) {
  refuse_dots(...)
  if (is.null(object[["likelihood"]])) stop("This fit is from an older version. Call update() on it first.", call. = FALSE)
  structure(object$likelihood$value, df = object$likelihood$df, nobs = nobs(object), class = "logLik")
}

extractAIC.svcr <- function(fit, scale = 0, k = 2, trace = 0, ...) {
  refuse_dots(...)
  if (scale != 0) stop("scale has no use here.", call. = FALSE)
  c(attr(logLik(fit), "df"), AIC(fit, k = k))
}

# The default methods would take twice the change in log-likelihood for chi-squared.
drop1.svcr <- function(object, scope, test = c("none", "Chisq"), ...) {
  tested <- match.arg(test) == "Chisq"
  table <- NextMethod(test = "none")
  # Groups' effects take up some of what a term leaves, which is no change in the term's own count.
  if (!is.null(object[["random_effects"]])) {
    columns <- tabulate(object$assign)[match(rownames(table), object$term_names)]
    table$Df <- ifelse(startsWith(rownames(table), "s(") | is.na(columns), table$Df, columns)
  }
  if (tested) table[c(if (is.null(object[["dist"]]) && !is.null(object[["p_values"]])) "Score" else "Wald", "Pr(>Chi)")] <- rbind(NA, object$term_tests[match(rownames(table)[-1], object$term_names), , drop = FALSE])
  table
}

add1.svcr <- function(object, scope, test = "none", ...) {
  if (test != "none") stop("test is not supported here. Give both fits to anova().", call. = FALSE)
  NextMethod()
}

anova.svcr <- function(object, ..., test = c("Chisq", "none")) {
  test <- match.arg(test)
  fits <- list(object, ...)
  strays <- !vapply(fits, inherits, NA, "svcr")
  if (any(strays)) stop("anova takes svcr fits; ", c(names(fits)[strays], "another argument")[1], " is not one.", call. = FALSE)
  found <- unpack(ask_python("anova", fits = unname(lapply(fits, function(fit) list(saved = fit$saved, fitted = fitted_rows(fit))))))
  table <- data.frame(
    Df = found$df, Deviance = found$statistic, `Resid. Df` = nobs(object) - found$parameters,
    `-2*LL` = -2 * found$loglik, `Pr(>Chi)` = found$pvalue, check.names = FALSE
  )
  shown <- if (test == "none") -5 else 1:5
  if (length(fits) == 1) {
    heading <- c("Terms added sequentially (first to last)", if (is.null(object[["dist"]])) "Deviance is the score test's chi-squared for the term, in the fit that ends with it.\n")
    return(structure(table[shown], row.names = c("NULL", object$term_names), heading = heading, class = c("anova", "data.frame")))
  }
  terms <- lapply(fits, function(fit) c(fit[["term_names"]], names(fit[["spread"]][["groups"]])))
  change <- function(before, after) paste(c(sprintf("-%s", setdiff(before, after)), sprintf("+%s", setdiff(after, before))), collapse = "")
  data.frame(
    Terms = vapply(terms, function(x) if (length(x)) paste(x, collapse = " + ") else "1", ""), table[3:4],
    Test = c("", unlist(Map(change, terms[-length(terms)], terms[-1]))), table[shown][-(3:4)], check.names = FALSE
  )
}

concordance.svcr <- function(object, ..., newdata, cluster, ymin = NULL, ymax = NULL, timewt = "n", influence = 0,
                             ranks = FALSE) {
  call <- match.call()
  fits <- list(object, ...)
  if (!all(vapply(fits, inherits, NA, "svcr"))) stop("concordance takes svcr fits, and no argument ", toString(names(fits)[-1]), ".", call. = FALSE)
  if (missing(newdata)) newdata <- NULL
  rows <- lapply(fits, scored_rows, newdata)
  if (length(unique(lapply(rows, `[[`, "y"))) > 1) stop("The fits must have the same rows and response.", call. = FALSE)
  check_timewt(timewt, rows[[1]])
  is_joint <- length(fits) > 1
  if (is_joint && (ranks || influence > 1)) stop("ranks and influence > 1 are for one fit at a time.", call. = FALSE)
  if (missing(cluster)) cluster <- rows[[1]]$cluster
  each <- lapply(rows, function(own) {
    do.call(survival::concordancefit, Filter(Negate(is.null), list(
      y = own$y, x = own$score, strata = own$strata, weights = own$weights, cluster = cluster, ymin = ymin, ymax = ymax,
      timewt = timewt, influence = if (is_joint) 1 else influence, ranks = ranks
    )))
  })
  result <- each[[1]]
  if (is_joint) {
    names(each) <- as.character(call)[1 + seq_along(fits)]
    dfbeta <- unname(sapply(each, `[[`, "dfbeta"))
    result <- c(list(
      concordance = vapply(each, `[[`, 0, "concordance"), count = t(sapply(each, function(x) colSums(rbind(x$count)))),
      n = result$n, var = crossprod(dfbeta), cvar = unname(sapply(each, `[[`, "cvar"))
    ), if (influence) list(dfbeta = dfbeta))
  }
  class(result) <- "concordance"
  result$call <- call
  result
}

# Before 3.6-5, survival crashes R when it counts those at risk among (start, stop] rows, as every
# weight but "n" needs: its C code is handed the two sort orders swapped. For "I" it makes such rows
# of more than ten strata too.
check_timewt <- function(timewt, rows) {
  in_pieces <- attr(rows$y, "type") == "counting"
  is_mended <- utils::packageVersion("survival") >= "3.6-5"
  if (timewt == "I" && !is_mended && (in_pieces || length(unique(rows$strata)) > 10)) {
    stop(
      "With late entry, pieces of follow-up or more than ten strata, timewt = \"I\" crashes this version of ",
      "survival. Use \"n\", or update survival to 3.6-5 or later.",
      call. = FALSE
    )
  }
  if (in_pieces && !timewt %in% c("n", "I")) {
    stop("With late entry or pieces of follow-up, timewt must be \"n\"", if (is_mended) " or \"I\"", ".", call. = FALSE)
  }
}

# The response as a Surv, with the linear predictor, weights and clusters of the same rows.
scored_rows <- function(object, newdata) {
  if (is.null(newdata) && is.null(object[["sent"]])) {
    bounds <- with_rows(object)$bounds
    y <- Surv(bounds[, 1], bounds[, 2], type = "interval2")
    if (all(y[, 3] %in% 0:1)) y <- Surv(y[, 1], y[, 3])
    if (!is.null(entry <- if (is.list(object$refit)) object$refit$entry)) y <- Surv(pmax(entry, 0), y[, 1], y[, 2])
    clusters <- if (is.list(object$refit)) object$refit$clusters
    return(list(y = y, score = round(linear_predictor(object), 10), weights = object[["weights"]], cluster = clusters, strata = strata_of(object[["spread"]])))
  }
  data <- if (is.null(newdata)) object$sent else other_rows(object, newdata, NULL, eval(object$call$entry, newdata))
  kept <- stats::complete.cases(data$x, data$y, data$spread$x)
  values <- data$y[kept, , drop = FALSE]
  if (!is.null(data$states)) values[, ncol(values)] <- data$states[values[, ncol(values)] + 1] == object$cause
  kind <- sub("^m", "", data$kind)
  y <- if (kind == "bounds") Surv(values[, 1], values[, ncol(values)], type = "interval2") else unpack(list(type = "Surv", values = values, censoring = kind))
  if (kind == "bounds" && all(y[, 3] %in% 0:1)) y <- Surv(y[, 1], y[, 3])
  if (!is.null(data$entry) && ncol(y) == 2) y <- Surv(data$entry[kept], y[, 1], y[, 2])
  offset <- if (is.null(data$offset)) numeric(sum(kept)) else data$offset[kept]
  new <- list(x = data$x[kept, , drop = FALSE], offset = offset, spread = cbind(data$x[, 0], data$spread$x)[kept, , drop = FALSE])
  score <- ask_python("predict", saved = object$saved, new = new, options = list(type = "link", alpha = NULL))
  list(y = y, score = round(score, 10), weights = data$weights[kept], cluster = data$cluster[kept], strata = strata_of(data$spread)[kept])
}

# Each row's stratum, from the columns that have no coefficient; NULL if there are no strata.
strata_of <- function(spread) {
  own <- startsWith(as.character(spread$columns), "strata(")
  if (any(own)) as.integer(interaction(as.data.frame(spread$x[, own, drop = FALSE]), drop = TRUE))
}

linear_predictor <- function(object) {
  object$na.action <- NULL
  predict(object, type = "link")
}
