# Likelihoods, tests of nested fits, and concordance.

logLik.svcr <- function(object, ...) {
  refuse_dots(...)
  found <- ask_python("likelihood", fit = held(object))
  structure(found$value, df = found$df, nobs = nobs(object), class = "logLik")
}

extractAIC.svcr <- function(fit, scale = 0, k = 2, trace = 0, ...) {
  refuse_dots(...)
  if (scale != 0) refuse("scale has no use here.")
  c(attr(logLik(fit), "df"), AIC(fit, k = k))
}

# The default methods would take twice the change in log-likelihood for chi-squared.
drop1.svcr <- function(object, scope, test = c("none", "Chisq"), ...) {
  is_tested <- match.arg(test) == "Chisq"
  table <- NextMethod(test = "none")
  at <- match(rownames(table), object$term_names)
  # Groups' effects take up some of what a term leaves, which is no change in the term's own count.
  if (!is.null(object[["random_effects"]])) {
    table$Df <- ifelse(startsWith(rownames(table), "s(") | is.na(at), table$Df, tabulate(object$assign)[at])
  }
  statistic <- if (is.null(object[["dist"]])) "Score" else "Wald"
  if (is_tested) table[c(statistic, "Pr(>Chi)")] <- tests_of(object)$terms[at, ]
  table
}

add1.svcr <- function(object, scope, test = "none", ...) {
  if (test != "none") refuse("test is not supported here. Give both fits to anova().")
  NextMethod()
}

anova.svcr <- anova.svcr_risks <- function(object, ..., test = c("Chisq", "none")) {
  shown <- if (match.arg(test) == "none") -5 else 1:5
  fits <- list(object, ...)
  strays <- !vapply(fits, inherits, NA, class(object))
  if (any(strays)) refuse("anova takes svcr fits; ", c(names(fits)[strays], "another argument")[1], " is not one.")
  found <- unpack(ask_python("anova", fits = unname(lapply(fits, held))))
  table <- data.frame(
    Df = found$df, Deviance = found$statistic, `Resid. Df` = nobs(object) - found$parameters,
    `-2*LL` = -2 * found$loglik, `Pr(>Chi)` = found$pvalue, check.names = FALSE
  )
  fits <- lapply(fits, first_cause)
  if (length(fits) == 1) {
    how <- "Deviance is the score test's chi-squared for the term, in the fit that ends with it.\n"
    heading <- c("Terms added sequentially (first to last)", if (is.null(fits[[1]][["dist"]])) how)
    rownames(table) <- c("NULL", fits[[1]]$term_names)
    return(structure(table[shown], heading = heading, class = c("anova", "data.frame")))
  }
  terms <- lapply(fits, function(fit) c(fit[["term_names"]], names(fit[["spread"]][["groups"]])))
  change <- function(a, b) paste(c(sprintf("-%s", setdiff(a, b)), sprintf("+%s", setdiff(b, a))), collapse = "")
  data.frame(
    Terms = vapply(terms, function(x) if (length(x)) paste(x, collapse = " + ") else "1", ""), table[3:4],
    Test = c("", unlist(Map(change, terms[-length(terms)], terms[-1]))), table[shown][-(3:4)], check.names = FALSE
  )
}

concordance.svcr <- function(object, ..., newdata, cluster, ymin = NULL, ymax = NULL, timewt = "n", influence = 0,
                             ranks = FALSE) {
  call <- match.call()
  fits <- list(object, ...)
  if (!all(vapply(fits, inherits, NA, "svcr"))) {
    refuse("concordance takes svcr fits, and no argument ", toString(names(fits)[-1]), ".")
  }
  rows <- lapply(fits, scored_rows, if (!missing(newdata)) newdata)
  if (length(unique(lapply(rows, `[[`, "y"))) > 1) refuse("The fits must have the same rows and response.")
  check_timewt(timewt, rows[[1]])
  is_joint <- length(fits) > 1
  if (is_joint && (ranks || influence > 1)) refuse("ranks and influence > 1 are for one fit at a time.")
  options <- list(
    cluster = if (missing(cluster)) rows[[1]]$cluster else cluster, ymin = ymin, ymax = ymax, timewt = timewt,
    influence = if (is_joint) 1 else influence, ranks = ranks
  )
  each <- lapply(rows, function(own) {
    do.call(survival::concordancefit, Filter(Negate(is.null), c(own[c("y", "x", "strata", "weights")], options)))
  })
  result <- if (is_joint) joined(setNames(each, as.character(call)[1 + seq_along(fits)]), influence) else each[[1]]
  structure(replace(result, "call", list(call)), class = "concordance")
}

joined <- function(each, influence) {
  dfbeta <- unname(sapply(each, `[[`, "dfbeta"))
  c(list(
    concordance = vapply(each, `[[`, 0, "concordance"), count = t(sapply(each, function(x) colSums(rbind(x$count)))),
    n = each[[1]]$n, var = crossprod(dfbeta), cvar = unname(sapply(each, `[[`, "cvar"))
  ), if (influence) list(dfbeta = dfbeta))
}

# Before 3.6-5, survival crashes R when it counts those at risk among (start, stop] rows, as every
# weight but "n" needs: its C code is handed the two sort orders swapped. For "I" it makes such rows
# of more than ten strata too.
check_timewt <- function(timewt, rows) {
  in_pieces <- attr(rows$y, "type") == "counting"
  is_mended <- utils::packageVersion("survival") >= "3.6-5"
  if (timewt == "I" && !is_mended && (in_pieces || length(unique(rows$strata)) > 10)) {
    refuse(
      "With late entry, pieces of follow-up or more than ten strata, timewt = \"I\" crashes this version of ",
      "survival. Use \"n\", or update survival to 3.6-5 or later."
    )
  }
  if (in_pieces && !timewt %in% c("n", "I")) {
    refuse("With late entry or pieces of follow-up, timewt must be \"n\"", if (is_mended) " or \"I\"", ".")
  }
}

# The response y as a Surv, with the linear predictor x, the weights, clusters and strata of the same rows.
scored_rows <- function(object, newdata) {
  data <- if (!is.null(newdata)) other_rows(object, newdata, NULL, eval(object$call$entry, newdata))
  found <- ask_python("scored", fit = held(object), data = data)
  replace(found, "y", list(unpack(found$y)))
}
