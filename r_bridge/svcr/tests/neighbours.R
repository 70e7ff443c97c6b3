# Other packages' results, against those worked out from coef and vcov.
library(svcr)

same <- function(a, b, tolerance = 1e-6) stopifnot(isTRUE(all.equal(c(unname(as.matrix(a))), c(unname(as.matrix(b))), tolerance = tolerance)))
fails <- function(code, words) stopifnot(grepl(words, tryCatch({ code; "" }, error = conditionMessage)))
has <- function(...) all(vapply(c(...), requireNamespace, NA, quietly = TRUE))
# Estimates and standard errors of the combinations in the rows of L.
by_hand <- function(L, b, V) cbind(L %*% b, sqrt(rowSums(L %*% V * L)))
shown <- function(grid, ...) with(list(s = summary(grid, ...)), cbind(s[[attr(s, "estName")]], s$SE))

patients <- transform(subset(lung, !is.na(inst) & !is.na(ph.ecog)), sex = factor(sex), ecog = factor(pmin(ph.ecog, 2)))
fit <- svcr(Surv(time, status) ~ age + sex + ecog, patients)
clustered <- update(fit, cluster = inst)
b <- coef(fit)
V <- vcov(fit)
means <- cbind(1, mean(patients$age), 0:1, 1 / 3, 1 / 3)

# Arguments that change nothing are taken, and others are not.
same(coef(update(fit, y = TRUE, x = TRUE, model = FALSE, robust = TRUE)), b)
same(fit$y, Surv(patients$time, patients$status))
fails(update(fit, robust = FALSE), "robust")
fails(logLik(fit, REML = TRUE), "REML")
for (bare in list(survfit(fit, patients[1, ], conf.int = FALSE), survfit(fit, patients[1, ], se.fit = FALSE))) {
  same(bare$surv, survfit(fit, patients[1, ])$surv)
  stopifnot(is.null(bare$lower), length(summary(bare, times = 365)$surv) == 1)
}

# Nothing reads the errors as Weibull's.
stopifnot(is.null(fit$scale), is.null(summary(fit)$scale), !length(exp(-b / fit$scale)))

# Concordance is within strata.
layered <- svcr(Surv(time, status) ~ age + ph.ecog + strata(sex), patients)
lp <- round(predict(layered, type = "lp"), 10)
same(coef(concordance(layered)), coef(concordance(Surv(time, status) ~ lp + strata(sex), patients)))
fails(concordance(svcr(Surv(start, stop, event) ~ age + cluster(id), heart), timewt = "S"), "timewt")

# aft is survreg.
for (dist in c("weibull", "lognormal", "loglogistic", "exponential", "gaussian", "logistic")) {
  ours <- aft(Surv(time, status) ~ age + sex, patients, dist = dist)
  theirs <- survreg(Surv(time, status) ~ age + sex, patients, dist = dist)
  same(summary(ours)$table, summary(theirs)$table, 1e-4)
  same(c(AIC(ours), ours$scale), c(AIC(theirs), theirs$scale))
  same(anova(ours)$Deviance, anova(theirs)$Deviance, 1e-4)
  for (part in 1:2) same(predict(ours, type = "quantile", se.fit = TRUE)[[part]], predict(theirs, type = "quantile", se.fit = TRUE)[[part]], 1e-4)
  if (has("sandwich")) same(sandwich::sandwich(ours), update(theirs, robust = TRUE)$var[1:3, 1:3], 1e-4)
}
stopifnot(identical(names(aft(Surv(futime, event) ~ age, transplant)$causes), levels(transplant$event)[-1]))

if (has("generics")) {
  same(generics::glance(fit)[c("logLik", "AIC", "BIC")], c(logLik(fit), AIC(fit), BIC(fit)))
  expected <- by_hand(model.matrix(fit), b, V)
  same(generics::augment(fit, type.predict = "lp")[c(".fitted", ".se.fit")], expected)
  same(generics::augment(fit, newdata = patients[1:3, ], type.predict = "lp")$.se.fit, expected[1:3, 2])
}

if (has("emmeans")) {
  same(shown(emmeans::emmeans(fit, "sex")), by_hand(means, b, V))
  same(shown(emmeans::emmeans(fit, "sex", nuisance = "ecog")), by_hand(means, b, V))
  same(shown(emmeans::emmeans(fit, "sex", vcov. = vcov(clustered))), by_hand(means, b, vcov(clustered)))
  same(shown(emmeans::emmeans(fit, "sex", vcov. = function(x, ...) 4 * vcov(x))), by_hand(means, b, 4 * V))
  by_factors <- svcr(Surv(time, status) ~ sex + ecog, patients)
  standardised <- sapply(levels(patients$sex), function(level) mean(predict(by_factors, transform(patients, sex = level))))
  same(shown(emmeans::emmeans(by_factors, "sex", counterfactuals = "sex"))[, 1], standardised)

  curved <- svcr(Surv(time, status) ~ s(age) + sex + ecog, patients)
  same(shown(pairs(emmeans::emmeans(curved, "sex"))), c(-coef(curved)["sex2"], sqrt(vcov(curved)["sex2", "sex2"])))
  fails(emmeans::emmeans(curved, "sex", nuisance = "ecog"), "linear fit")
  fails(emmeans::emmeans(curved, "sex", vcov. = V), "linear fit")

  bent <- svcr(Surv(ptime, pstat) ~ sex + age + offset(age / 100), mgus2, transform = "learned")
  grid <- emmeans::emmeans(bent, "sex")
  medians <- predict(bent, data.frame(sex = c("F", "M"), age = mean(mgus2$age)), se.fit = TRUE)
  same(shown(grid, type = "response"), cbind(medians$fit, medians$se.fit), 1e-5)
  same(shown(emmeans::regrid(grid)), cbind(medians$fit, medians$se.fit), 1e-5)
  same(shown(pairs(grid)), by_hand(rbind(c(0, -1, 0)), coef(bent), vcov(bent)))
  stopifnot(any(grepl("scale is bent", capture.output(print(bent)))))
}

if (has("mice", "emmeans")) {
  imputed <- mice::mice(patients[c("time", "status", "sex", "wt.loss", "meal.cal")], m = 3, printFlag = FALSE, seed = 1)
  rubin <- function(fits) {
    each <- sapply(fits$analyses, coef)
    list(b = rowMeans(each), V = Reduce(`+`, lapply(fits$analyses, vcov)) / 3 + (1 + 1 / 3) * var(t(each)))
  }
  fits <- with(imputed, svcr(Surv(time, status) ~ sex + meal.cal))
  pooled <- rubin(fits)
  same(summary(mice::pool(fits))[c("estimate", "std.error")], by_hand(diag(3), pooled$b, pooled$V))
  same(shown(emmeans::emmeans(fits, "sex", at = list(meal.cal = 500))), by_hand(cbind(1, 0:1, 500), pooled$b, pooled$V))
  fits <- with(imputed, svcr(Surv(time, status) ~ sex + s(meal.cal)))
  pooled <- rubin(fits)
  same(shown(pairs(emmeans::emmeans(fits, "sex", at = list(meal.cal = 500)))), by_hand(rbind(c(0, -1)), pooled$b, pooled$V))
}

if (has("sandwich")) {
  same(sandwich::sandwich(fit), V)
  same(sandwich::vcovHC(fit, type = "HC1"), V * 226 / 221)
  same(sandwich::vcovCL(clustered, cluster = ~inst), vcov(clustered))
  fails(sandwich::vcovHC(fit, type = "HC3"), "HC0")
  # The scores are each row's own: they differ from dfbeta only by the allowances for few rows.
  same(sandwich::estfun(fit) %*% V, residuals(fit, "dfbeta", rsigma = FALSE), 0.05)
  weighted <- update(fit, weights = age / 61)
  same(sandwich::sandwich(weighted), vcov(weighted))
}

if (has("parameters")) {
  for (model in list(fit, clustered)) {
    found <- parameters::model_parameters(model, ci = 0.9)
    se <- sqrt(diag(vcov(model)))
    same(found[c("Coefficient", "SE", "CI_low", "p")], cbind(coef(model), se, confint(model, level = 0.9)[, 1], summary(model)$coefficients[, "p"]))
    stopifnot(any(grepl("90% CI", capture.output(print(found)))))
  }
  same(parameters::model_parameters(fit, exponentiate = TRUE)$Coefficient, exp(b))
}

if (has("survey")) {
  same(survey::regTermTest(fit, ~ecog, df = Inf)$chisq, b[4:5] %*% solve(V[4:5, 4:5], b[4:5]))
  same(survey::regTermTest(clustered, ~sex, df = df.residual(clustered))$p, 2 * pt(-abs(summary(clustered)$coefficients["sex2", "z"]), clustered$df))
}
