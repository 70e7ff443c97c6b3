# riskRegression, pec, marginaleffects, ggeffects and ggplot2, against what is worked out from predict.
library(svcr)

same <- function(a, b, tolerance = 1e-6) stopifnot(isTRUE(all.equal(as.vector(unlist(a)), as.vector(unlist(b)), tolerance = tolerance)))
has <- function(...) all(vapply(c(...), requireNamespace, NA, quietly = TRUE))

patients <- transform(subset(lung, !is.na(ph.ecog) & !is.na(inst)), sex = factor(sex), status = status - 1)
fit <- svcr(Surv(time, status) ~ age + sex + ph.ecog, patients)
learned <- update(fit, kernel = "auto")
liver <- transform(pbc[1:312, ], event = factor(status, 0:2, c("alive", "transplant", "death")))
risks <- svcr(Surv(time, event) ~ age + log(bili), liver)
times <- c(180, 365)

if (has("riskRegression", "pec")) {
  Hist <- prodlim::Hist
  score <- function(models, formula, data, ...) {
    found <- riskRegression::Score(models, formula, data, null.model = FALSE, contrasts = FALSE, se.fit = FALSE, progress.bar = NULL, ...)
    cbind(found$AUC$score$AUC, found$Brier$score$Brier)
  }
  survival <- signif(predict(learned, patients, "survival", times = times), 12)
  stopifnot(nrow(unique(riskRegression::predictRisk(learned, patients, times))) == nrow(unique(patients[c("age", "sex", "ph.ecog")])))
  same(score(list(learned), Hist(time, status) ~ 1, patients, times = times),
       score(list(1 - survival), Hist(time, status) ~ 1, patients, times = times))
  incidence <- signif(predict(risks, liver, cause = "death", times = 5 * times), 12)
  same(score(list(risks), Hist(time, status) ~ 1, liver, times = 5 * times, cause = 2),
       score(list(incidence), Hist(time, status) ~ 1, liver, times = 5 * times, cause = 2))
  held_out <- score(list(fit), Hist(time, status) ~ 1, patients, times = 365, split.method = "bootcv", B = 3, seed = 1)
  stopifnot(held_out[1] > 0.5, held_out[1] != score(list(fit), Hist(time, status) ~ 1, patients, times = 365)[1])

  error <- function(model, data, times, ...) {
    pec::pec(list(model), Hist(time, status) ~ 1, data, times = times, exact = FALSE, start = NULL, reference = FALSE, verbose = FALSE, ...)$AppErr
  }
  same(error(learned, patients, times), error(survival, patients, times))
  same(error(risks, liver, 5 * times, cause = 2), error(incidence, liver, 5 * times, cause = 2))
}

if (has("marginaleffects")) {
  new <- patients[1:3, ]
  shown <- function(found) as.data.frame(found)[c("estimate", "std.error")]
  for (model in list(fit, learned, aft(fit$formula, patients), update(fit, . ~ s(age) + sex + frailty(inst)))) {
    same(shown(marginaleffects::predictions(model, new)), predict(model, new, se.fit = TRUE), 1e-3)
    same(shown(marginaleffects::predictions(model, new, type = "survival", times = times)),
         predict(model, new, "survival", times = times, se.fit = TRUE), 1e-3)
  }
  same(shown(marginaleffects::predictions(risks, liver[1:3, ], cause = "death", times = 1000)),
       predict(risks, liver[1:3, ], cause = "death", times = 1000, level = 0.95)[c("incidence", "se")], 1e-3)
  at <- function(level) mean(predict(fit, transform(patients, sex = factor(level, 1:2)), "survival", times = 365))
  same(marginaleffects::avg_comparisons(fit, variables = "sex", type = "survival", times = 365)$estimate, at(2) - at(1))
  same(shown(marginaleffects::avg_slopes(fit, variables = "age", type = "lp")), c(coef(fit)[2], sqrt(vcov(fit)[2, 2])), 1e-3)
  same(shown(marginaleffects::hypotheses(fit, "sex2 = 0")), c(coef(fit)[3], sqrt(vcov(fit)[3, 3])), 1e-3)
}

if (has("ggeffects")) {
  new <- data.frame(age = c(50, 70), sex = factor(1, 1:2), ph.ecog = 1)
  shown <- function(model, ...) {
    found <- ggeffects::predict_response(model, "age [50, 70]", condition = c(ph.ecog = 1), ...)
    as.data.frame(found)[c("predicted", "conf.low", "conf.high")]
  }
  same(shown(learned), predict(learned, new, level = 0.95)[c("median", "ci_lower", "ci_upper")])
  same(shown(fit, times = 365), predict(fit, new, "survival", times = 365, level = 0.95)[c("survival", "ci_lower", "ci_upper")])
  same(shown(fit, type = "cumulative_hazard", times = 365)$predicted, predict(fit, new, "cumulative_hazard", times = 365))
  if (has("emmeans")) {
    by_sex <- ggeffects::predict_response(fit, "sex", margin = "marginalmeans")$predicted
    same(by_sex, predict(fit, data.frame(age = mean(patients$age), sex = factor(1:2), ph.ecog = mean(patients$ph.ecog))), 0.01)
  }
  if (has("marginaleffects")) {
    same(suppressWarnings(ggeffects::predict_response(fit, "sex", margin = "empirical", times = 365))$predicted, c(at(1), at(2)))
  }
  found <- ggeffects::ggpredict(risks, "age [50]", condition = c(bili = 2), times = 1000, cause = "death")
  same(found$predicted, predict(risks, data.frame(age = 50, bili = 2), cause = "death", times = 1000))
}

if (has("ggplot2", "generics")) {
  effect <- svcr_marginal(fit, "sex", times = times)
  forecast <- svcr_forecast(fit, patients, c(30, 90), by = sex)
  validation <- svcr_validate(fit, times = 365)
  same(as.data.frame(fit)[c("conf.low", "conf.high")], confint(fit))
  same(generics::tidy(effect, which = "contrasts")$p.value, effect$contrasts$p)
  same(generics::tidy(forecast, which = "total")$estimate, colSums(1 - predict(fit, patients, "survival", times = c(30, 90))), 1e-4)
  same(generics::tidy(validation)$conf.low, as.data.frame(validation)$ci_lower)
  drawn <- function(object, ..., column = "y") ggplot2::layer_data(ggplot2::autoplot(object, ...), 2)[[column]]
  same(drawn(fit, column = "x"), coef(fit)[-1] / log(10))
  same(drawn(learned, column = "x"), sort(learned$importance$importance, TRUE))
  same(drawn(fit, patients[1, ])[101], predict(fit, patients[1, ], "survival", times = fit$follow_up))
  stopifnot(length(drawn(risks, liver[1:2, ])) == 4 * 101, length(drawn(risks)) == 4)
  same(drawn(effect), effect$estimates$estimate)
  named <- ggplot2::autoplot(svcr_marginal(fit, "sex", horizon = 1000))$labels
  stopifnot(named$x == "Restricted mean at time 1,000", named$y == "sex")
  same(sort(drawn(forecast)), sort(forecast$table$expected))
  same(drawn(validation), validation$calibration$observed)
  same(drawn(validation, "decision_curve"), validation$decision_curve$net_benefit)
}
