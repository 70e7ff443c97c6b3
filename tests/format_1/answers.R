# What is asked of each stored R object.

# The columns that every release has given.
without_se <- function(limits) limits[names(limits) != "se"]

figures <- function(text) unique(regmatches(text, gregexpr("-?[0-9]+([,.][0-9]+)*(e[-+][0-9]+)?", text))[[1]])

answers <- function(fit) {
  new <- survival::veteran[c(1, 20, 60, 137), ]
  found <- list(
    median = predict(fit, new), link = predict(fit, new, "link"),
    quantiles = predict(fit, new, "quantile"), survival = predict(fit, new, "survival", times = c(30, 200)),
    rmst = predict(fit, new, "rmst"), limits = without_se(predict(fit, new, level = 0.95)),
    survival_limits = without_se(predict(fit, new, "survival", times = c(30, 200), level = 0.9)),
    fitted = fitted(fit), residuals = residuals(fit), nobs = nobs(fit),
    summary = figures(summary(fit)$text), importance = summary(fit)$importance
  )
  if (is.null(fit$coefficients)) return(found)
  c(found, list(coef = coef(fit), vcov = vcov(fit), confint = confint(fit), table = summary(fit)$coefficients))
}
