library(svcr)
library(splines)

same <- function(a, b, tolerance = 1e-7) {
  stopifnot(isTRUE(all.equal(unname(a), unname(b), tolerance = tolerance)))
}
fails <- function(expression, words) {
  message <- tryCatch({ expression; "no error" }, error = conditionMessage)
  if (!grepl(words, message, fixed = TRUE)) stop("expected '", words, "', got: ", message)
}

# With no censoring and no covariates, the paper's fit is the sample median.
same(coef(svcr(y ~ 1, data.frame(y = c(1, 2, 7, 9, 30)), debias = FALSE)), 7)

fit <- svcr(Surv(time, status) ~ age + sex, data = lung)
new <- data.frame(age = c(60, NA, 70), sex = c(1, 2, 2))
stopifnot(identical(names(coef(fit)), c("(Intercept)", "age", "sex")), nobs(fit) == 228)
same(predict(fit, new, "link"), drop(cbind(1, as.matrix(new)) %*% coef(fit)))
same(predict(fit, new), predict(fit, new, "quantile", p = 0.5))
same(predict(fit, new[1, ], "survival", times = predict(fit, new[1, ]))[1, 1], 0.5)
same(predict(fit, data.frame(age = NA, sex = 1)), NA_real_)
same(confint(fit, "sex")[1, ], coef(fit)[3] + qnorm(c(0.025, 0.975)) * sqrt(vcov(fit)[3, 3]), 0.02)
stopifnot(abs(confint(fit, "age", 1 - summary(fit)$table["age", "p"])[2]) < 1e-8)
same(residuals(fit)[lung$status == 2], log(lung$time / fitted(fit))[lung$status == 2])
limits <- predict(fit, new[-2, ], "quantile", p = c(0.1, 0.5), level = 0.9)
stopifnot(nrow(limits) == 4, limits$ci_lower < limits$quantile, limits$quantile < limits$ci_upper)

# R's own reading of the model: subset, weights, na.action, contrasts, splines and offsets.
same(coef(update(fit, subset = age > 60)), coef(svcr(Surv(time, status) ~ age + sex, lung[lung$age > 60, ])))
same(coef(update(fit, weights = sex)), coef(update(fit, data = lung[rep(1:228, lung$sex), ])), 1e-5)
padded <- update(fit, . ~ . + wt.loss, na.action = na.exclude)
same(is.na(fitted(padded)), is.na(lung$wt.loss))
stopifnot(grepl("14 for missing values", summary(padded)$text), length(residuals(padded)) == 228)
stopifnot(nobs(update(fit, . ~ . + wt.loss, missing = "mean")) == 228)
summed <- svcr(Surv(time, status) ~ celltype, veteran, contrasts = list(celltype = "contr.sum"))
stopifnot(identical(names(coef(summed))[2], "celltype1"))
curved <- svcr(Surv(time, status) ~ ns(age, 3) + cluster(inst) + offset(log(sex)), lung)
same(predict(curved, lung[1:3, c("age", "sex")]), fitted(curved)[1:3])
stopifnot(curved$df == 17, length(coef(curved)) == 4)
bounded <- data.frame(a = c(NA, -2, 0, 1, 3), b = c(-3, -1, 0, 2, NA))
same(coef(svcr(Interval(a, b) ~ 1, bounded, debias = FALSE)), 0)

# A spread by a formula, whose variables need not be in the model.
layered <- svcr(Surv(time, status) ~ age, lung, spread = ~ factor(sex))
stopifnot(identical(rownames(layered$scale_table), c("scale", "factor(sex)2")), length(coef(layered)) == 2)
same(predict(layered, lung[7, ], "quantile"), predict(layered, type = "quantile")[7, ])
stopifnot(nobs(update(fit, spread = "~ ns(wt.loss, 2)")) == 214)

kernel <- update(fit, kernel = "rbf", C = c(0.3, 1))
stopifnot(nrow(kernel$tuning) > 1, identical(rownames(kernel$importance), c("age", "sex")))
fails(coef(kernel), "no coefficients")

fails(update(fit, C = -1), "C must be a positive number")
fails(update(fit, kernal = "rbf"), "kernel")
fails(svcr(Surv(time, status) ~ age, pbc), "status == 2")
fails(update(fit, . ~ . + pspline(age)), "pspline(age) is not supported")
fails(update(fit, . ~ . + age:strata(sex)), "terms of their own")
fails(update(fit, spread = time ~ sex), "no left side")
fails(update(fit, . ~ . - 1), "intercept")
fails(predict(summed, data.frame(celltype = "other")), "new level")

odd <- stats::setNames(lung[c("time", "status", "age")], c("time", "status", "a\"); stop('run') #%s"))
stopifnot(grepl("stop('run') #%s", summary(svcr(Surv(time, status) ~ ., odd))$text, fixed = TRUE))

compared <- svcr_compare(Surv(time, status) ~ age + sex, lung, models = c("svcr", "weibull", "cox"))
same(compared$coefficients$weibull, coef(survreg(Surv(time, status) ~ age + sex, lung)), 1e-5)
stopifnot(identical(compared$table$model, c("svcr", "weibull", "cox")))

if (requireNamespace("generics", quietly = TRUE)) {
  same(generics::tidy(fit, conf.int = TRUE, exponentiate = TRUE)$conf.low, exp(confint(fit)[, 1]))
  same(generics::tidy(kernel)$importance, kernel$importance$importance)
  stopifnot(generics::glance(fit)$events == 165, nrow(generics::augment(padded)) == 214)
  same(generics::augment(fit, newdata = new)$.fitted, predict(fit, new))
  same(generics::augment(fit, type.predict = "lp")$.fitted, predict(fit, type = "lp"))
  same(generics::augment(padded, data = lung)$.fitted, fitted(padded))
  same(generics::augment(fit, data = lung[228:1, ])$.resid, rev(residuals(fit)))
  fails(generics::tidy(kernel, conf.int = TRUE), "conf.int")
  stopifnot("conf.low" %in% names(generics::tidy(fit, conf.level = 0.9)))
  # The fitted rows come from the fit, not from whatever now has the data's name.
  model <- Surv(time, status) ~ age
  d <- lung[228:1, ]
  each <- lapply(split(lung, lung$sex), function(d) svcr(model, d))
  same(generics::augment(each[[2]])$age, lung$age[lung$sex == 2])
}

# Kernel terms beside coefficients.
smooth <- svcr(Surv(time, status) ~ sex + s(age) + s(wt.loss, ph.karno), lung)
stopifnot(identical(names(coef(smooth)), c("(Intercept)", "sex")), summary(smooth)$smooths$edf > 0.9)
stopifnot(identical(rownames(smooth$smooths), c("s(age)", "s(wt.loss, ph.karno)")), !anyNA(confint(smooth)))
same(predict(smooth, lung[2:4, ]), fitted(smooth)[1:3])
same(coef(update(smooth, . ~ . - s(age))), coef(svcr(Surv(time, status) ~ sex + s(wt.loss, ph.karno), lung)))
fails(update(fit, . ~ s(age, k = 5)), "no options")
fails(update(fit, . ~ sex:s(age)), "term of its own")
stopifnot("edf" %in% names(update(fit, kernel = "auto")$importance))

flagged <- transform(lung, flag = ifelse(time < 100, "<", ifelse(time > 500, "ok", NA)))
fails(svcr(Surv(pmax(time, 100), flag != "<", type = "left") ~ age, flagged), "flag is missing in 155 rows")
fails(update(fit, missing = "raise", na.action = na.omit), "not both")
same(model.matrix(fit), model.matrix(~ age + sex, lung))

# Arguments are honoured or refused, by name.
fails(residuals(fit, type = "score"), "type must be")
fails(predict(fit, p = 0.1), "p needs type = \"quantile\"")
fails(predict(fit, times = 365), "times needs type = \"survival\"")
fails(predict(fit, new, "quantile", horizon = 365), "horizon needs")
fails(predict(fit, new, interval = "confidence"), "interval is not supported here. This method takes object, newdata")
fails(update(fit, gamma = 2), "has no gamma")
stopifnot(is.null(weights(fit)), identical(unname(weights(update(fit, weights = sex))), lung$sex))
same(vcov(update(fit, weights = 100 * sex, weight_type = "sampling")), vcov(update(fit, weights = sex / 3)), 1e-5)

# na.exclude pads every result.
limits <- predict(padded, type = "survival", times = c(100, 300), level = 0.95)
stopifnot(nrow(limits) == 456, identical(limits$time, rep(c(100, 300), 228)))
same(limits$survival, c(t(predict(padded, lung, "survival", times = c(100, 300)))))
same(predict(padded, level = 0.9)$median, fitted(padded))
same(predict(padded, type = "rmst", horizon = lung$time), predict(padded, lung, "rmst", horizon = lung$time))

# Splits are R's row numbers or masks, whatever the subset leaves out.
early <- seq_len(228) <= 150
by_number <- update(fit, C = c(0.1, 1), cv = list(list(1:150, -(1:150))), subset = age > 50)
by_mask <- update(fit, C = c(0.1, 1), cv = list(list(early[lung$age > 50], !early[lung$age > 50])), data = lung[lung$age > 50, ])
same(by_number$tuning$score, by_mask$tuning$score)
fails(update(fit, C = "cv", cv = list(list(0:150, 151:228))), "row numbers")
models <- list(a = "svcr", b = . ~ . + ns(ph.karno, 2), c = list(formula = Surv(time, status) ~ sex, model = "cox"), d = list(spread = ~wt.loss))
compared <- svcr_compare(Surv(time, status) ~ age + sex, lung, models = models, cv = list(list(early, !early)))
stopifnot(compared$table$error == "", "ns(ph.karno, 2)2" %in% rownames(compared$coefficients))

# Identifiers that a double cannot hold.
long <- transform(lung, id = 1e17 + seq_len(228) %/% 2)
fails(svcr(Surv(time, status) ~ age + cluster(id), long), "cluster(id) has numbers too long")
fails(svcr(Surv(time, status) ~ factor(id), long), "factor(id) has numbers too long")
stopifnot(svcr(Surv(time, status) ~ age + cluster(id), transform(lung, id = 2e15 + seq_len(228) %/% 2))$df == 114)
long$id <- structure(seq_len(228) * 5e-324, class = "integer64")
fails(svcr(Surv(time, status) ~ id, long), "id is an integer64")

grDevices::pdf(NULL)
plot(fit)
stopifnot(graphics::par("xlog"))
plot(kernel, new[-2, ], main = "Two patients")
invisible(grDevices::dev.off())
stopifnot(any(grepl("events = 165", utils::capture.output(print(fit, useS4 = FALSE)))))

# Late entry and pieces of follow-up.
patients <- transform(lung, id = seq_len(228))
cut <- survSplit(Surv(time, status) ~ ., patients, cut = c(30, 200.5, 400))
pieces <- svcr(Surv(tstart, time, status) ~ age + sex, cut, cluster = id)
same(vcov(pieces), vcov(svcr(Surv(time, status) ~ age + sex + cluster(id), patients)))
stopifnot(grepl("228 subjects, with 165 events", summary(pieces)$text), length(residuals(pieces)) == nrow(cut))
aged <- svcr(Surv(age, age + futime / 365.25, death) ~ sex, flchain, subset = futime > 0)
same(coef(aged), coef(svcr(Surv(age + futime / 365.25, death) ~ sex, flchain, subset = futime > 0, entry = age)))
fails(update(aged, subset = NULL), "stop is not after start in 3 rows, the first being 31")
fails(update(pieces, data = cut[c(1, 1:99), ]), "overlap in time")
stopifnot(length(coef(svcr(Surv(stop, event) ~ ., heart[c("start", "stop", "event", "age")], entry = start))) == 2)
fails(update(aged, debias = FALSE), "no form for late entry")
path <- data.frame(id = "a", from = c(0, 100), age = 60, sex = 1:2)
along <- predict(pieces, path, "survival", times = 300, start = "from", id = "id")
same(along[1, 1], predict(pieces, path[1, ], "survival", times = 100)[1] * predict(pieces, path[2, ], "survival", times = 300, given = 100)[1])
same(predict(pieces, path, "survival", times = 300, start = "from", level = 0.9)$survival, along[1, 1])

# Competing risks.
risks <- svcr(Surv(time, factor(status, 0:2, c("alive", "graft", "death"))) ~ age + log(bili), pbc)
same(coef(risks)[, "death"], coef(svcr(Surv(time, status == 2) ~ age + log(bili), pbc)))
same(coef(update(risks$causes$death, . ~ age)), coef(update(risks, . ~ age))[, "death"])
incidence <- predict(risks, pbc[1:3, ], times = c(500, 2000))
same(rowSums(incidence, dims = 2), 1 - predict(risks, pbc[1:3, ], "survival", times = c(500, 2000)))
same(subset(predict(risks, pbc[1, ], times = 500, level = 0.95), cause == "graft")$incidence, incidence[1, 1, "graft"])
stopifnot(grepl("censored if alive", summary(risks)$text), identical(dim(predict(risks, pbc[1, ], times = 9)), c(1L, 1L, 2L)))
fails(predict(risks, pbc[1, ], cause = "other"), "cause must be one of")
stopifnot(svcr_compare(formula(risks), pbc, models = c("svcr", "cox"), cause = "death")$table$ibs < 0.2)
grDevices::pdf(NULL)
plot(risks, cause = "death", given = 100)
plot(risks, pbc[1:2, ])
invisible(grDevices::dev.off())

# Standard errors, term by term, from the covariance by hand.
x <- cbind(1, as.matrix(new))
same(predict(fit, new, "lp", se.fit = TRUE)$se.fit, sqrt(diag(x %*% vcov(fit) %*% t(x))), 1e-5)
same(predict(fit, new, se.fit = TRUE)$se.fit, predict(fit, new) * predict(fit, new, "lp", se.fit = TRUE)$se.fit, 1e-5)
quantiles <- predict(fit, new[1, ], "uquantile", p = 0.2, se.fit = TRUE)
same(exp(quantiles$fit + qnorm(0.975) * quantiles$se.fit), predict(fit, new[1, ], "quantile", p = 0.2, level = 0.95)$ci_upper, 0.02)
effects <- predict(fit, new[1, ], "terms", se.fit = TRUE)
same(c(effects$fit[, "age"], effects$se.fit[, "age"]), c(coef(fit)[2], -sqrt(vcov(fit)[2, 2])) * (60 - mean(lung$age)), 1e-5)
same(is.na(predict(padded, type = "rmst", se.fit = TRUE)$se.fit), is.na(lung$wt.loss))
same(crossprod(residuals(fit, "dfbeta", rsigma = FALSE)), vcov(fit), 0.03)
if (requireNamespace("generics", quietly = TRUE)) {
  same(sum(residuals(padded, "martingale"), na.rm = TRUE), with(generics::glance(padded), events - expected.events))
}
same(sum(residuals(fit, "matrix")[, "g"]), c(logLik(fit)))
same(anova(update(fit, . ~ age), fit)$Deviance[2], qchisq(summary(fit)$table["sex", "p"], 1, lower.tail = FALSE))
same(anova(fit)["sex", "Pr(>Chi)"], summary(fit)$table["sex", "p"])
same(drop1(fit, test = "Chisq")["age", "Pr(>Chi)"], summary(fit)$table["age", "p"])
fails(anova(fit, padded), "same rows")
same(concordance(fit)$concordance, concordance(Surv(time, status) ~ predict(fit), lung)$concordance)
same(concordance(pieces)$var, concordance(fit)$var, 1e-4)
same(summary(survfit(fit, new[-2, ], times = 365))$surv, t(predict(fit, new[-2, ], "survival", times = 365)))
same(AIC(risks), sum(sapply(risks$causes, AIC)))
stopifnot(nrow(residuals(risks$causes$graft, "dfbeta")) == 418, concordance(risks$causes$death)$concordance > 0.8)

# Standardised effects and validation.
effect <- svcr_marginal(padded, "sex", times = 365, horizon = 365, refit = FALSE)
same(effect$estimates$estimate[3], mean(predict(padded, transform(lung, sex = 2), "survival", times = 365), na.rm = TRUE))
same(effect$contrasts, svcr_marginal(padded, "sex", times = 365, refit = FALSE, horizon = 365, data = lung)$contrasts)
same(svcr_marginal(pieces, "sex", times = 365)$estimates$estimate, svcr_marginal(fit, "sex", times = 365)$estimates$estimate)
stopifnot(nrow(svcr_marginal(risks, "age", 2000, levels = c(40, 60), cause = "death")$contrasts) == 1)
fails(svcr_marginal(fit, "age", 365), "Give levels")
checked <- svcr_validate(fit, lung[101:228, ], times = 200)
theirs <- concordance(fit, newdata = lung[101:228, ])
same(unlist(checked$table[1, c("estimate", "se")]), c(theirs$concordance, sqrt(theirs$var)))
same(svcr_validate(risks, pbc, 2000, "death")$table, svcr_validate(risks, times = 2000, cause = "death")$table)
grDevices::pdf(NULL)
plot(checked)
invisible(grDevices::dev.off())
if (requireNamespace("emmeans", quietly = TRUE)) {
  same(summary(pairs(emmeans::emmeans(fit, "sex")))$SE, sqrt(vcov(fit)[3, 3]), 1e-5)
  same(summary(pairs(emmeans::emmeans(smooth, "sex")))$estimate, -coef(smooth)[2])
  same(summary(emmeans::emmeans(fit, "sex", at = list(age = 60)), type = "response")$response, predict(fit, data.frame(age = 60, sex = 1:2)))
  stopifnot(summary(emmeans::emmeans(layered, "age"))$SE > 0, ncol(predict(layered, type = "terms")) == 1)
  stopifnot(summary(emmeans::emmeans(kernel, "sex"))$SE > 0, nrow(summary(emmeans::emmeans(pieces, "sex"))) == 2)
}

# A small trial's tests are the score's, in every table.
leukaemia <- svcr(Surv(time, cens) ~ treat, data = MASS::gehan)
p <- summary(leukaemia)$table["treatcontrol", "p"]
stopifnot(p < 0.0005, 2 * pnorm(-abs(summary(leukaemia)$table["treatcontrol", "z"])) > 0.0005)
same(anova(update(leukaemia, . ~ 1), leukaemia)[2, "Pr(>Chi)"], p)
same(drop1(leukaemia, test = "Chisq")["treat", "Pr(>Chi)"], p)
stopifnot(abs(confint(leukaemia, level = 1 - p)["treatcontrol", 2]) < 1e-6)
