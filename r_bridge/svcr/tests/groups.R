# Strata, frailties and shrunken factors.
library(svcr)

same <- function(a, b, tolerance = 1e-8) stopifnot(isTRUE(all.equal(c(unname(as.matrix(a))), c(unname(as.matrix(b))), tolerance = tolerance)))
fails <- function(code, words) stopifnot(grepl(words, tryCatch({ code; "" }, error = conditionMessage), fixed = TRUE))

eyes <- svcr(Surv(futime, status) ~ trt + risk + frailty(id), retinopathy)
same(coef(eyes), coef(svcr(Surv(futime, status) ~ trt + (1 | id) + risk, retinopathy)))
cox <- coxph(Surv(futime, status) ~ trt + risk + frailty(id, "gaussian"), retinopathy)
stopifnot(cor(eyes$random_effects$id$estimate, cox$frail) < -0.95, eyes$variance_components["id", "pvalue"] < 0.001)
stopifnot(identical(rownames(eyes$random_effects$id), as.character(unique(retinopathy$id))))
if (requireNamespace("nlme", quietly = TRUE)) stopifnot(identical(nlme::ranef(eyes), eyes$random_effects))

# A known group has its effect. One that is new, missing or not given has none.
known <- retinopathy[3, ]
fixed <- sum(coef(eyes) * c(1, known$trt, known$risk))
same(predict(eyes, known, "lp"), fixed + eyes$random_effects$id[as.character(known$id), "estimate"])
same(predict(eyes, known, "survival", times = 30), predict(eyes, type = "survival", times = 30)[3, ])
for (new in list(transform(known, id = -1), transform(known, id = NA), known[c("trt", "risk")])) same(predict(eyes, new, "lp"), fixed)
stopifnot(all(is.finite(survfit(eyes, known[c("trt", "risk")], times = 30)$lower)))
stopifnot(abs(svcr_marginal(eyes, "trt", times = 40)$contrasts$estimate - 0.22) < 0.04)
stopifnot(is.finite(svcr_validate(eyes, retinopathy[c("futime", "status", "trt", "risk")])$table$estimate[1]))
stopifnot(anova(update(eyes, . ~ . - frailty(id)), eyes)[2, "Pr(>Chi)"] == eyes$variance_components$pvalue)
stopifnot(nrow(anova(eyes)) == 3, length(residuals(eyes)) == 394, ncol(predict(eyes, type = "terms")) == 2)
same(predict(unserialize(serialize(eyes, NULL)), known), predict(eyes, known))
stopifnot(identical(drop1(eyes, ~ trt + risk)$Df, c(NA, 1, 1)), "frailty(id)" %in% names(eyes$model))
long <- update(eyes, data = transform(retinopathy, id = as.integer(id + 99995)))
same(predict(long, transform(known, id = 1e5)), predict(eyes, transform(known, id = 5)))

# Strata are adjusted for, as in coxph, and several cross.
women <- transform(rotterdam, band = cut(nodes, c(-1, 0, 3, 9, Inf)))
layered <- svcr(Surv(rtime, recur) ~ hormon + strata(band), women)
z <- -summary(coxph(Surv(rtime, recur) ~ hormon + strata(band), women))$coefficients[, "z"]
stopifnot(z > 3, abs(summary(layered)$coefficients["hormon", "z"] - z) < 1)
crossed <- update(layered, . ~ . + strata(age > 60) + (1 | year), spread = ~ meno)
stopifnot(identical(crossed$variance_components$levels, c(8L, 16L)), nrow(crossed$scale_table) == 2)
same(predict(crossed, women[7, ], "quantile"), predict(crossed, type = "quantile")[7, ])
same(coef(concordance(crossed)), coef(concordance(crossed, newdata = women)))
fails(predict(layered, transform(women[1, ], band = "other")), "not fitted on")
stopifnot(!anyNA(svcr_compare(Surv(rtime, recur) ~ hormon + strata(band), women[c(TRUE, FALSE, FALSE), ], models = c("svcr", "weibull"))$table$concordance))

nested <- svcr(Surv(tstart, tstop, status) ~ treat + (1 | center / id) + cluster(id), cgd)
stopifnot(identical(names(nested$random_effects), c("center", "center:id")))

litters <- svcr(Surv(time, status) ~ rx + factor(litter), rats)
stopifnot(length(coef(litters)) == 101, nrow(litters$random_effects$litter) == 100, sqrt(vcov(litters)["rx", "rx"]) < 0.2)

fails(update(eyes, . ~ trt + (risk | id)), "Only the intercept")
fails(update(eyes, . ~ trt + frailty(id, dist = "gamma")), "normal on the model's scale")
fails(update(eyes, kernel = "rbf"), "frailty(id) needs")
