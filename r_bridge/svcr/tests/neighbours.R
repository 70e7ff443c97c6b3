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

# Each weight of time gives the count over all pairs, or an error that names only weights that do.
by_pairs <- function(start, stop, event, score, timewt, stratum = 0 * stop) {
  counts <- sapply(which(event), function(i) {
    at_risk <- stratum == stratum[i] & start < stop[i] & stop >= stop[i]
    others <- score[at_risk & !(event & stop == stop[i])]
    c(sum(others > score[i]) + sum(others == score[i]) / 2, length(others)) / if (timewt == "I") sum(at_risk) else 1
  })
  sum(counts[1, ]) / sum(counts[2, ])
}
for (case in list(
  list(fit = svcr(Surv(start, stop, event) ~ age + cluster(id), heart), rows = with(heart, list(start, stop, event == 1)), refused = "S"),
  list(fit = svcr(Surv(time, status) ~ age, patients, entry = time / 3), rows = with(patients, list(time / 3, time, status == 2)), refused = "n/G2"),
  list(fit = svcr(Surv(time, status) ~ age + strata(inst), patients), rows = with(patients, list(0, time, status == 2, stratum = inst)))
)) {
  score <- round(predict(case$fit, type = "lp"), 10)
  works <- function(timewt) same(coef(concordance(case$fit, timewt = timewt)), do.call(by_pairs, c(case$rows, list(score, timewt))))
  works("n")
  if (packageVersion("survival") >= "3.6-5") works("I") else fails(concordance(case$fit, timewt = "I"), 'Use "n"')
  for (timewt in case$refused) {
    advice <- tryCatch(concordance(case$fit, timewt = timewt), error = conditionMessage)
    stopifnot(grepl('timewt must be "n"', advice))
    if (grepl('"I"', advice)) works("I")
  }
}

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

  # A function of a covariate is no transformation of the response.
  logged <- Surv(time, status) ~ log(age) + sex
  medians <- emmeans::emmeans(aft(logged, patients), "sex", at = list(age = 60), type = "response")
  same(shown(medians)[, 1], predict(survreg(logged, patients), data.frame(age = 60, sex = c("1", "2"))), 1e-4)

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

  # Competing risks are pooled a cause at a time, on Barnard and Rubin's degrees of freedom.
  imputed <- mice::mice(pbc[c("time", "status", "age", "copper")], m = 3, printFlag = FALSE, seed = 1)
  fits <- with(imputed, aft(Surv(time, factor(status)) ~ age + copper))
  causes <- mice::pool(fits)$pooled$y.level
  stopifnot(length(causes) == 6, identical(generics::tidy(fits$analyses[[1]])$cause, as.character(causes)))
  for (cause in 1:2) {
    theirs <- with(imputed, survreg(Surv(time, status == cause) ~ age + copper))
    each <- sapply(theirs$analyses, coef)
    between <- (1 + 1 / 3) * apply(each, 1, var)
    total <- rowMeans(sapply(theirs$analyses, function(fit) diag(vcov(fit))[1:3])) + between
    share <- pmax(between / total, 1e-4)
    df <- 1 / (share^2 / 2 + (414 + 3) / ((414 + 1) * 414 * (1 - share)))
    own <- summary(mice::pool(fits))[causes == cause, ]
    same(own[c("estimate", "std.error")] / cbind(rowMeans(each), sqrt(total)), rep(1, 6), 1e-3)
    same(own$df, df, 1e-3)
  }
  found <- mice::pool(with(imputed, svcr(Surv(time, factor(status)) ~ age + copper + cluster(seq_along(age) %% 20))))$pooled
  stopifnot(found$dfcom > 5, found$dfcom <= 19) # the fewest that any slope has, of twenty clusters'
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

  # Sampling weights have no scale, even if their mean is 1 or they are whole.
  patients$w <- rep(c(1, 9), 113)
  for (fitter in c(svcr, aft)) {
    answers <- lapply(c(1, 1 / 5, 1 / 7), function(unit) {
      model <- fitter(Surv(time, status) ~ age + sex, patients, weights = w * unit, weight_type = "sampling")
      same(sandwich::sandwich(model), vcov(model))
      list(sandwich::vcovCL(model, cluster = patients$inst), residuals(model, "ldcase"), residuals(model, "dfbeta", weighted = TRUE))
    })
    for (other in answers[-1]) Map(same, other, answers[[1]], 1e-4)
  }
  theirs <- survreg(Surv(time, status) ~ age + sex, patients, weights = w)
  same(answers[[2]][[3]], residuals(theirs, "dfbeta", weighted = TRUE), 0.02)
  # Frequency weights are repeated rows.
  counted <- aft(Surv(time, status) ~ age + sex, patients, weights = w, rounding = "none")
  same(residuals(counted, "dfbeta", weighted = TRUE), residuals(theirs, "dfbeta", weighted = TRUE), 1e-4)
}

if (has("emmeans", "sandwich")) {
  ours <- aft(Surv(time, status) ~ age + sex + ecog, patients)
  theirs <- survreg(Surv(time, status) ~ age + sex + ecog, patients)
  expected <- by_hand(means, coef(theirs), sandwich::vcovCL(theirs, cluster = patients$inst, cadjust = FALSE)[1:5, 1:5])
  same(shown(emmeans::emmeans(ours, "sex", vcov. = sandwich::vcovCL, cluster = patients$inst, cadjust = FALSE))[, 2], expected[, 2], 1e-4)
  # emmeans's own arguments come along, and do no harm.
  expected <- by_hand(means, b, sandwich::vcovCL(fit, cluster = patients$inst))
  same(shown(emmeans::emmeans(fit, "sex", vcov. = sandwich::vcovCL, cluster = ~inst, level = 0.9, adjust = "sidak")), expected)
  same(shown(emmeans::emmeans(fit, "sex", vcov. = function(x, by_what) sandwich::vcovCL(x, by_what), by_what = ~inst, level = 0.9)), expected)
  same(shown(emmeans::emmeans(fit, "sex", vcov. = vcov, level = 0.9)), by_hand(means, b, V))
  fails(vcov(fit, level = 0.9), "level")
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
  same(survey::regTermTest(clustered, ~sex, df = df.residual(clustered))$p, 2 * pt(-abs(summary(clustered)$coefficients["sex2", "z"]), df.residual(clustered)))
}
