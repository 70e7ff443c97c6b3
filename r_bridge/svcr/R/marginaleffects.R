# marginaleffects and ggeffects, and what they ask through insight.
#
# marginaleffects finds a standard error by moving each coefficient in turn. A prediction here also rests on
# the error model, and on any kernel. So the coefficients are followed by the rest of the fit's errors, as
# independent normals about 1, and a moved fit predicts by its linear approximation.

.onLoad <- function(...) {
  options(marginaleffects_model_classes = union(getOption("marginaleffects_model_classes"), c("svcr", "svcr_risks")))
}

get_data.svcr <- get_data.svcr_risks <- function(x, ...) {
  if (is.null(variables <- first_cause(x)[["variables"]])) refuse("This needs a fit to a data frame in R.")
  variables
}

model_info.svcr <- model_info.svcr_risks <- function(x, ...) {
  utils::modifyList(insight::model_info(survreg(Surv(1:3) ~ 1)), list(family = "svcr", link_function = "identity"))
}

link_inverse.svcr <- link_inverse.svcr_risks <- function(x, ...) {
  if (isTRUE(x[["bent"]])) return(function(lp) refuse("On a bent scale, use margin = \"empirical\", or emmeans."))
  if (isTRUE(x[["log"]])) exp else identity
}

# ggeffects drops any argument whose text is "NULL", as that of a list's empty part is.
as.character.svcr <- as.character.svcr_risks <- function(x, ...) deparse1(first_cause(x)$formula)

find_formula.svcr <- find_formula.svcr_risks <- function(x, ...) {
  structure(list(conditional = first_cause(x)$formula), class = c("insight_formula", "list"))
}

# marginaleffects asks again for each coefficient, so the last few answers are kept.
linearised <- function(object, newdata, type, options) {
  asked <- list(saved = object$saved, new = new_rows(object, newdata)$sent, type = type, options = options)
  found <- Find(function(known) identical(known$asked, asked), state$linearised)
  if (is.null(found)) {
    found <- c(do.call(ask_python, c("linearised", asked)), list(asked = asked))
    state$linearised <- c(list(found), utils::head(state$linearised, 3))
  }
  found
}

# The matrix that takes a change in get_coef's values to those standard normals; and the values themselves.
estimates_of <- function(object) {
  if (identical(state$estimates$saved, object$saved)) return(state$estimates)
  new <- new_rows(object, get_data.svcr(object)[1, , drop = FALSE])$sent
  known <- ask_python("loadings", saved = object$saved, new = new)$slopes
  rest <- qr.Q(qr(t(known)), complete = TRUE)[, seq_len(ncol(known)) > nrow(known), drop = FALSE]
  errors <- setNames(rep(1, ncol(rest)), paste0("(error ", seq_len(ncol(rest)), ")"))
  values <- c(object[["coefficients"]][seq_len(nrow(known))], errors)
  loadings <- rbind(known, t(rest))
  state$estimates <- list(
    saved = object$saved, values = values, vcov = tcrossprod(loadings), to_normals = solve(loadings)
  )
}

get_coef.svcr <- get_coef.svcr_risks <- function(model, ...) estimates_of(model)$values

get_parameters.svcr <- function(x, ...) {
  estimates <- if (is.null(x[["moved_to"]])) coef(x) else x$moved_to[names(coef(x))]
  if (!all(names(coef(x)) %in% names(get_coef.svcr(x))) && !is.null(x[["moved_to"]])) {
    refuse("With s() terms, groups or a coefficient that is not identified, test coefficients by anova or confint.")
  }
  data.frame(Parameter = names(estimates), Estimate = unname(estimates))
}

get_vcov.svcr <- get_vcov.svcr_risks <- function(model, vcov = NULL, ...) {
  if (isFALSE(vcov)) return(NULL)
  if (!is.null(vcov) && !isTRUE(vcov)) refuse("The fit's errors are its own. For clusters, fit with cluster().")
  with(estimates_of(model), `dimnames<-`(vcov, list(names(values), names(values))))
}

set_coef.svcr <- set_coef.svcr_risks <- function(model, coefs, ...) {
  model$moved_to <- coefs
  model$moved <- with(estimates_of(model), drop(to_normals %*% (coefs - values)))
  model
}

get_predict.svcr <- get_predict.svcr_risks <- function(model, newdata = get_data.svcr(model), type = "response", ...) {
  asked <- question(model, type, list(...))
  found <- linearised(model, newdata, asked$type, asked$options)
  estimate <- c(found$value) + if (is.null(model[["moved"]])) 0 else drop(found$loadings %*% model$moved)
  rowid <- if (is.null(newdata[["rowid"]])) seq_len(nrow(newdata)) else newdata[["rowid"]]
  table <- data.frame(rowid, estimate)
  if (length(found$at) > 1) table$group <- rep(as.character(found$at), each = nrow(newdata))
  table
}

# What predict would be asked. With no type it is the median; or given times, survival or a cause's incidence.
question <- function(object, type, dots) {
  options <- dots[intersect(names(dots), c("times", "horizon", "within", "given", "cause", "state", "p"))]
  names(options)[names(options) == "p"] <- "q"
  labels <- intersect(names(options), c("cause", "state"))
  if (!is.null(options$cause) && inherits(object, "svcr_risks")) options$cause <- cause_named(object, options$cause)
  options[labels] <- lapply(options[labels], as.character)
  if (is.null(type) || type %in% c("response", "fixed")) {
    type <- switch(c(labels, "")[1], cause = "cif", state = "states", "survival")
    if (is.null(options$times)) type <- "time"
  }
  list(type = switch(type, lp = , linear = "link", type), options = options)
}

get_predictions.svcr <- get_predictions.svcr_risks <- function(model, data_grid, ci_level = 0.95, type = NULL, ...) {
  asked <- question(model, type, list(...))
  has_limits <- !is.null(ci_level) && !is.na(ci_level)
  limits <- predicted(model, data_grid, asked$type, asked$options, if (has_limits) ci_level else 0.95)
  if (nrow(limits) > nrow(data_grid)) refuse("Give one time. For curves, use autoplot().")
  data_grid$predicted <- limits[[match("se", names(limits)) - 1]]
  data_grid[c("conf.low", "conf.high")] <- if (has_limits) limits[c("ci_lower", "ci_upper")] else NA
  structure(data_grid, std.error = limits$se)
}
