# Risks, forecasts, reasons, means, draws, held-out validation and pooling.
library(svcr)
near <- function(a, b, tolerance) stopifnot(length(a) == length(b), max(abs(a - b)) < tolerance)
grDevices::pdf(NULL)

model <- Surv(time, status) ~ age + sex
weibull <- aft(model, lung)
reference <- survreg(model, lung)
alive <- subset(lung, status == 1)
lp <- predict(reference, alive, "lp")
left <- function(time) 1 - psurvreg(time, lp, reference$scale)
risk <- 1 - left(alive$time + 90) / left(alive$time)
near(predict(weibull, alive, "risk", within = 90, given = "time"), risk, 1e-6)
limits <- predict(weibull, alive, "risk", within = 90, given = alive$time, level = 0.95)
stopifnot(limits$ci_lower < risk, risk < limits$ci_upper)
near(suppressWarnings(predict(weibull, alive, "mean")), exp(lp) * gamma(1 + reference$scale), 1e-3)
stopifnot(grepl("tail", tryCatch(predict(weibull, alive, "mean", given = 900), warning = conditionMessage)))

made <- svcr_forecast(weibull, alive, within = 90, given = time, by = "sex", weights = ph.ecog + 1)
near(made$table$expected, tapply(risk * (alive$ph.ecog + 1), alive$sex, sum), 1e-4)
stopifnot(made$total$pi_lower < made$total$ci_lower, identical(names(made$table)[1:2], c("sex", "within")))

reasons <- svcr_explain(weibull, alive)
near(reasons[, ], predict(reference, alive, "terms"), 1e-5)
grouped <- svcr(Surv(time, status) ~ rx + frailty(litter), rats)
reasons <- svcr_explain(grouped)
near(rowSums(reasons) + attr(reasons, "constant"), predict(grouped, type = "lp"), 1e-8)
plot(reasons, row = 2)
together <- svcr_forecast(grouped, data.frame(rx = rep(1, 200), litter = 999), 100)$total
apart <- svcr_forecast(grouped, data.frame(rx = rep(1, 200), litter = 1001:1200), 100)$total
stopifnot(together$expected == apart$expected, together$pi_upper > 1.5 * apart$pi_upper)

set.seed(1)
draws <- simulate(weibull, 4000, newdata = alive[1, ])
stopifnot(ks.test(unlist(draws), "pweibull", 1 / reference$scale, exp(lp[1]))$p.value > 0.01)
set.seed(1)
stopifnot(identical(draws, simulate(weibull, 4000, newdata = alive[1, ])))

risks <- svcr(Surv(futime, event) ~ sex, data = subset(transplant, futime > 0))
one <- transplant[1, ]
chance <- predict(risks, one, "risk", within = 100, given = 50, cause = "ltx")
near(chance, predict(risks, one, times = 150, given = 50, cause = "ltx"), 1e-8)
draws <- simulate(risks, 4000, seed = 1, newdata = one, given = 50)
near(mean(unlist(draws$time) <= 150 & unlist(draws$cause) == "ltx"), chance, 0.025)
near(svcr_forecast(risks, one, 100, 50, cause = "ltx")$total$expected, chance, 1e-8)

fit <- svcr(model, lung)
paper <- svcr_weibull(fit, by = "sex")
steps <- summary(survfit(Surv(time, status) ~ 1, lung, subset = sex == 2))$surv
near(paper[["2"]]$heights, log(-log((c(1, head(steps, -1)) + steps) / 2)), 1e-8)
held <- svcr_validate(fit, cv = 5, times = 365)
stopifnot(held$table$estimate[held$table$measure == "brier"] > svcr_validate(fit, times = 365)$table$estimate[4])
plot(held, "decision_curve")

if (requireNamespace("mice", quietly = TRUE)) {
  imputed <- mice::mice(lung[c("time", "status", "sex", "meal.cal")], m = 3, maxit = 1, seed = 1, printFlag = FALSE)
  fits <- with(imputed, svcr(Surv(time, status) ~ sex + meal.cal))
  each <- do.call(rbind, lapply(fits$analyses, function(fit) svcr_marginal(fit, "sex", 365)$contrasts))
  expected <- mice::pool.scalar(each$estimate, each$se^2)
  pooled <- svcr_marginal(fits, "sex", 365)$contrasts
  near(c(pooled$estimate, pooled$se^2), c(expected$qbar, expected$t), 1e-10)
}

# Life tests: a known scale, a scale for each stress, and rounded times.
hot <- subset(imotor, temp > 150)
heat <- Surv(time, status) ~ I(1000 / (temp + 273))
near(coef(aft(heat, hot, scale = 0.4)), coef(survreg(heat, hot, scale = 0.4)), 1e-4)
by_stress <- aft(heat, hot, spread = ~ factor(temp))
stratified <- survreg(update(heat, . ~ . + strata(temp)), hot)
near(coef(by_stress), coef(stratified), 1e-4)
near(predict(by_stress, hot[30, ], "quantile", p = 0.1), predict(stratified, hot[30, ], "quantile", p = 0.1), 0.1)
near(anova(aft(heat, hot), by_stress)$Deviance[2], 2 * (logLik(stratified) - logLik(survreg(heat, hot))), 1e-4)
stopifnot(is.null(by_stress$scale), nrow(summary(by_stress)$table) == 5)
none <- aft(Surv(time, status) ~ 1, data.frame(time = rep(1000, 12), status = FALSE), scale = 0.5)
near(exp(confint(none, level = 0.8)[1]), 1000 * sqrt(12 / log(10)), 0.1)
svcr_weibull(aft(heat, hot), "temp", newdata = data.frame(temp = 130))
stopifnot(par("usr")[2] > log10(30000))
months <- transform(lung, time = round(time / 30))
bounds <- Surv(pmax(time - 0.5, 0), ifelse(status == 2, time + 0.5, NA), type = "interval2") ~ age + sex
nearest <- svcr(model, subset(months, status == 2), rounding = "nearest")
near(coef(nearest), coef(svcr(bounds, subset(months, status == 2))), 1e-4)
