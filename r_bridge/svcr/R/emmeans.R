# emmeans. It pools imputations and averages over nuisance terms by rewriting X, bhat and V, so the
# estimates must be in bhat.

recover_data.svcr <- function(object, data = NULL, ...) {
  if (is.null(object$terms)) return("emmeans needs a fit that was made in R.")
  if (is.null(data)) data <- object[["variables"]]
  # emmeans takes a call on the left for a transformation. With no left side, some versions read the right.
  call <- object$call
  call$formula <- object$formula
  call$formula[[2]] <- quote(.response)
  terms <- delete.response(object$terms)
  emmeans::recover_data(call, terms, object$na.action, data = data, pwts = object[["weights"]], ...)
}

emm_basis.svcr <- function(object, trms, xlev, grid, vcov. = NULL, misc, options, ...) {
  if ("times" %in% ...names()) refuse("emmeans gives no survival at `times`. Use svcr_marginal or marginaleffects.")
  x <- new_columns(object, grid)$x
  df <- object$df
  is_linear <- length(object$coefficients) == ncol(x) + 1
  V <- if (is_linear) chosen_vcov(object, vcov., ...)
  if (is_linear && (!anyNA(V) || all(is.na(V)))) {
    basis <- list(X = cbind(`(Intercept)` = 1, x), bhat = unname(coef(object)), V = V, nbasis = matrix(NA))
    covariates <- rbind(0, diag(ncol(x)))
    level <- c(1, numeric(ncol(x)))
    if (is.null(vcov.)) df <- tests_of(object)$df
  } else if (!is.null(vcov.) || length(dynGet("nuisance", NULL))) {
    refuse("nuisance and vcov. need a linear fit, with no s() term and every coefficient identified.")
  } else {
    keys <- apply(x, 1, paste, collapse = " ")
    covariates <- x[!duplicated(keys), , drop = FALSE]
    basis <- basis_of_rows(object, covariates, match(keys, unique(keys)))
    level <- rep(1, nrow(covariates))
  }
  misc <- if (object$log) list(tran = "log", inv.lbl = "response") else list()
  if (isTRUE(object[["bent"]])) misc <- c(misc, unbending(object, covariates, level))
  least_df <- function(k, dfargs) min(rep_len(dfargs$df, length(k))[k != 0], max(dfargs$df))
  c(basis, list(dffun = least_df, dfargs = list(df = df), misc = misc))
}

# The arguments for a vcov. function come mixed with emmeans's own, which the methods that it calls must let by.
chosen_vcov <- function(object, vcov., ...) {
  if (is.null(vcov.)) return(vcov(object))
  state$takes_any_dots <- TRUE
  on.exit(state$takes_any_dots <- FALSE)
  given <- list(...)
  takes <- if (is.function(vcov.)) names(formals(vcov.))
  if (!"..." %in% takes) given <- given[names(given) %in% takes]
  do.call(emmeans::.my.vcov, c(list(object, vcov.), given), quote = TRUE)
}

# Each distinct row's linear predictor as a coefficient of its own, so that any kernel will do.
basis_of_rows <- function(object, x, at) {
  found <- ask_python("basis", saved = object$saved, new = for_location(object, x))
  known <- !is.na(found$own)
  unit <- diag(length(known))
  list(
    X = unit[at, , drop = FALSE], bhat = replace(found$f, !known, NA),
    V = (tcrossprod(found$loadings) + diag(found$own, length(known)))[known, known, drop = FALSE],
    nbasis = if (all(known)) matrix(NA) else unit[, !known, drop = FALSE]
  )
}

# On a bent scale a mean is taken back to the log of its median, with that one's standard error. A
# contrast stays a log time ratio. `covariates` and `level` are what a unit of each coefficient stands for.
unbending <- function(object, covariates, level) {
  force(covariates)
  force(level)
  without_hooks <- function(grid) {
    grid@misc[c("estHook", "vcovHook")] <- NULL
    grid
  }
  offset_of <- function(grid) c(grid@grid[[".offset."]], numeric(n <- nrow(grid@linfct)))[seq_len(n)]
  is_mean <- function(grid) abs(drop(grid@linfct %*% level) - 1) < 1e-8
  widening <- function(grid) {
    if (!any(means <- is_mean(grid))) return(rep(1, nrow(grid@linfct)))
    new <- for_location(object, grid@linfct %*% covariates)
    new$offset <- offset_of(grid)
    median <- unpack(ask_python("predict", saved = object$saved, new = new, type = "time", level = 0.95)$limits)
    se <- median$se / if (object$log) median$median else 1
    ifelse(means, se / drop(ask_python("link_se", saved = object$saved, new = new)), 1)
  }
  list(
    initMesg = "The time scale is bent: means are of medians, and contrasts are time ratios, not ratios of medians",
    vcovHook = function(grid, ...) vcov(without_hooks(grid)) * tcrossprod(widening(grid)),
    estHook = function(grid, ...) {
      plain <- summary(without_hooks(grid), infer = FALSE, type = "link", by = NULL)
      estimate <- plain[[attr(plain, "estName")]]
      offset <- offset_of(grid)
      means <- which(is_mean(grid) & !is.na(estimate))
      estimate[means] <- offset[means] + ask_python("unbend", saved = object$saved, f = (estimate - offset)[means])
      cbind(estimate, plain$SE * widening(grid), plain$df)
    }
  )
}
