# Effects that change with time, hazards and subgroups.
library(svcr)
near <- function(a, b, tolerance) stopifnot(length(a) == length(b), max(abs(a - b)) < tolerance)
grDevices::pdf(NULL)

deaths <- subset(colon, etype == 2 & rx != "Lev")
deaths$age[1:3] <- NA
fit <- svcr(Surv(time, status) ~ rx + sex + age, data = deaths)
effect <- svcr_marginal(fit, "rx", times = c(500, 2000), by = "sex")
near(effect$estimates$estimate, summary(survfit(Surv(time, status) ~ sex + rx, deaths), c(500, 2000))$surv, 0.025)
stopifnot(effect$interaction$p[2] < 0.1, any(grepl("each level has its own", effect$text)))
near(svcr_marginal(fit, "rx", times = c(500, 2000), by = deaths$sex)$estimates$estimate, effect$estimates$estimate, 1e-8)
plot(effect)

kept <- svcr_marginal(fit, "rx", times = 500, refit = FALSE)$estimates$estimate[1]
near(kept, mean(predict(fit, transform(deaths, rx = "Obs"), "survival", times = 500), na.rm = TRUE), 1e-8)

ratios <- svcr_marginal(fit, "rx", times = c(1000, 2500), quantity = "cumulative_hazard", scale = "ratio")
nelson_aalen <- summary(survfit(Surv(time, status) ~ rx, na.omit(deaths[c("time", "status", "rx", "age")])), 2500)$cumhaz
near(ratios$contrasts$estimate[2], nelson_aalen[2] / nelson_aalen[1], 0.03)
plot(ratios, contrasts = TRUE)

new <- deaths[5:6, ]
cumulative <- predict(fit, new, "cumulative_hazard", times = c(999, 1001))
near(exp(-cumulative), predict(fit, new, "survival", times = c(999, 1001)), 1e-10)
limits <- predict(fit, new, "hazard", times = 1000, level = 0.95)
near(limits$hazard, (cumulative[, 2] - cumulative[, 1]) / 2, 1e-9)
near(predict(fit, new, "hazard", times = 1000, se.fit = TRUE)$se.fit, limits$se, 1e-12)

plot(fit, new, "hazard")
stopifnot(par("usr")[4] > max(limits$hazard), par("usr")[4] < 0.01)

tests <- svcr_constancy(svcr(Surv(rfstime, status) ~ hormon + age + nodes + pgr + grade, data = gbsg))
stopifnot(tests["nodes", "p"] < 0.01, tests["hormon", "p"] > 0.05, identical(names(tests), c("statistic", "df", "p")))

risks <- svcr(Surv(futime, event) ~ sex, data = subset(transplant, futime > 0))
found <- svcr_marginal(risks, "sex", times = 200, cause = "ltx")$estimates$estimate
near(found, summary(survfit(Surv(futime, event) ~ sex, subset(transplant, futime > 0)), 200)$pstate[, 3], 0.012)
stopifnot(predict(risks, transplant[1, ], "hazard", cause = "ltx", times = 50) < predict(risks, transplant[1, ], "hazard", times = 50))
stopifnot(nrow(svcr_constancy(risks)) == 3)
