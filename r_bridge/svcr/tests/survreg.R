# One script, run with survreg and then with svcr, must give objects of the same shapes.
library(svcr)

patients <- transform(na.omit(lung[c("time", "status", "age", "sex", "ph.ecog", "inst")]), sex = factor(sex, 1:2, c("m", "f")))

script <- function() {
  new <- data.frame(age = c(50, 60, 70), sex = factor(c("m", "f", "f"), c("m", "f")), ph.ecog = 1)
  small <- survreg(Surv(time, status) ~ age, data = patients)
  fit <- survreg(Surv(time, status) ~ age + sex + ph.ecog, data = patients)
  robust <- survreg(Surv(time, status) ~ age + sex, data = patients, cluster = inst)
  out <- list(
    coef = coef(fit),
    confint = confint(fit),
    table = summary(fit)$table,
    robust = summary(robust)$table[, 1:2],
    sequential = anova(fit),
    nested = anova(small, fit),
    aic = AIC(fit),
    aics = AIC(small, fit),
    bic = BIC(fit),
    loglik = logLik(fit),
    dropped = drop1(fit),
    x = model.matrix(fit),
    frame = model.frame(fit),
    concordance = concordance(fit)[c("concordance", "count", "n", "var")],
    concordances = coef(concordance(small, fit)),
    elsewhere = coef(concordance(fit, newdata = patients[1:100, ], timewt = "n/G2")),
    fitted = unname(fitted(fit)),
    linear.predictors = unname(fit$linear.predictors),
    by_centre = residuals(fit, type = "dfbeta", collapse = patients$inst),
    median = predict(fit, new, type = "quantile", p = 0.5),
    curve = predict(fit, new[1, ], type = "quantile", p = 1:98 / 100, se.fit = TRUE),
    updated = coef(update(fit, . ~ . - age))
  )
  for (type in c("response", "deviance", "dfbeta", "dfbetas", "working", "ldcase", "matrix")) {
    out[[paste("residuals", type)]] <- suppressWarnings(residuals(fit, type = type))
  }
  for (type in c("response", "link", "lp", "linear", "terms", "quantile", "uquantile")) {
    out[[paste("predict", type)]] <- predict(fit, new, type = type, se.fit = TRUE)
  }
  if (requireNamespace("emmeans", quietly = TRUE)) {
    means <- emmeans::emmeans(fit, "sex", data = patients)
    out$emmeans <- unname(as.matrix(as.data.frame(summary(means, type = "response"))[-1]))
    out$ratio <- summary(pairs(means), type = "response")$ratio
  }
  # survreg has no survfit method, so the shapes to match are those that a Cox model gives.
  curves <- survfit(if (inherits(fit, "survreg")) coxph(formula(fit), patients, model = TRUE) else fit, newdata = new)
  c(out, list(
    survfit = unclass(curves)[c("n", "time", "n.risk", "n.event", "surv", "cumhaz", "std.err", "lower", "upper")],
    yearly = summary(curves, times = c(365, 730))$surv, medians = quantile(curves, 0.5)$quantile, one = curves[2]$surv
  ))
}

shape <- function(x) {
  if (is.list(x) && !is.data.frame(x)) return(lapply(x, shape))
  list(is.numeric(x), oldClass(x), dim(x), length(x), if (is.data.frame(x)) dimnames(x) else c(names(x), rownames(x)))
}

run <- function(name) eval(do.call(substitute, list(body(script), list(survreg = as.name(name)))), new.env(parent = environment(script)))
theirs <- run("survreg")
ours <- run("svcr")
unlike <- character()
for (name in names(theirs)) {
  if (startsWith(name, "predict") && grepl("quantile", name)) ours[[name]] <- lapply(ours[[name]], unname)
  verdict <- all.equal(shape(ours[[name]]), shape(theirs[[name]]))
  if (!isTRUE(verdict)) unlike[name] <- toString(verdict)
}
if (length(unlike)) stop(paste(names(unlike), unlike, collapse = "\n"))
# The models differ, so their figures are only alike.
stopifnot(
  identical(ours$x, theirs$x), abs(ours$aic - theirs$aic) < 10, abs(ours$concordance$concordance - theirs$concordance$concordance) < 0.02,
  cor(ours$`residuals deviance`, theirs$`residuals deviance`, use = "complete.obs") > 0.97,
  abs(ours$yearly - theirs$yearly) < 0.1, abs(log(ours$median / theirs$median)) < 0.2
)
