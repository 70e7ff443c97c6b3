# Several states, repeated events and landmarks, against survival's own estimates.
library(svcr)

near <- function(a, b, by) stopifnot(max(abs(a - b)) < by)
fails <- function(call, words) stopifnot(grepl(words, tryCatch(call, error = conditionMessage)))

first <- colon[colon$etype == 1, ]
last <- colon[colon$etype == 2, ]
first$time <- first$time - 0.5 * (first$status == 1 & first$time == last$time)
d <- tmerge(last[c("id", "rx", "nodes")], last, id = id, death = event(time, status))
d <- tmerge(d, first, id = id, recur = event(time, status))
d$event <- factor(ifelse(d$recur == 1, 1, 2 * d$death), 0:2, c("none", "recur", "death"))

fit <- svcr(Surv(tstart, tstop, event) ~ rx, d, cluster = id)
arms <- data.frame(rx = levels(d$rx))
chances <- predict(fit, arms, times = c(700, 1826))
observed <- summary(survfit(Surv(tstart, tstop, event) ~ rx, d, id = id), times = 1826)
stopifnot(identical(dimnames(chances)[[3]], c("entry", "recur", "death")), nobs(fit) == nrow(d))
near(chances[, 2, ], observed$pstate, 0.04)
near(apply(chances, 1:2, sum), 1, 1e-9)
stopifnot(identical(colnames(coef(fit)), c("entry to recur", "entry to death", "recur to death")))
stopifnot(grepl("to recur", summary(fit)$text), nrow(vcov(fit)[[3]]) == 4)

later <- predict(fit, cbind(arms, at = c(100, 300, 400)), times = 900, given = 400, istate = "recur", since = "at",
                 state = "death", level = 0.95)
stopifnot(later$ci_lower < later$probability, later$probability < later$ci_upper, later$probability > 0.4)
near(rowSums(predict(fit, arms, horizon = 1000)), 1000, 1e-6)
near(predict(fit, arms, "cif", cause = "death", times = 1826), chances[, 2, "death"], 1e-3)
effect <- svcr_marginal(fit, "rx", times = 1826, horizon = 1826, state = "death")
near(effect$estimates$estimate[c(1, 3, 5)], observed$pstate[, 3], 0.02)
paths <- simulate(fit, 2000, 1, arms[1, , drop = FALSE], horizon = 1826)
near(sum(paths$event %in% "death") / 2000, chances[1, 2, "death"], 0.04)
scores <- svcr_validate(fit, d, times = 1826, cause = "death", given = 365)$table
near(scores$estimate[scores$measure == "observed_over_expected"], 1, 0.06)
ill <- d[d$tstart > 0, ]
stopifnot(svcr_forecast(fit, ill, 100, given = tstart, cause = "death", istate = "recur", since = tstart)$total$expected > 20)
grDevices::pdf(NULL)
plot(fit)

# A row that lacks a covariate still moves its subject on.
d$nodes[d$recur == 1 & d$id < 100] <- NA
gaps <- svcr(Surv(tstart, tstop, event) ~ nodes + cluster(id), d)
stopifnot(gaps$causes[["recur to death"]]$glance$events == sum(d$death & d$tstart > 0 & !is.na(d$nodes)))
d$from <- ifelse(d$tstart > 0, "recur", "well")
stopifnot(svcr(Surv(tstart, tstop, event) ~ rx + cluster(id), d, istate = from)$states[1] == "well")
d$from[d$id == 3] <- "well"
fails(svcr(Surv(tstart, tstop, event) ~ rx + cluster(id), d, istate = from), "3.*where the row before leads")

# With no fit in Python's memory, the object alone serves.
forgotten <- fit
forgotten$key <- forgotten$causes[[3]]$key <- "gone"
near(svcr_marginal(forgotten, "rx", times = 1826, state = "death")$estimates$estimate,
     effect$estimates$estimate[c(1, 3, 5)], 2e-3)
stopifnot(identical(residuals(forgotten$causes[[3]]), residuals(fit$causes[[3]])))
near(confint(forgotten$causes[[3]]), confint(fit$causes[[3]]), 1e-9)

infections <- svcr(Surv(tstart, tstop, status) ~ treat + cluster(id), cgd)
counts <- sapply(split(cgd, cgd$treat), \(d) summary(survfit(Surv(tstart, tstop, status) ~ 1, d), times = 300)$cumhaz)
near(c(predict(infections, data.frame(treat = levels(cgd$treat)), "count", times = 300)), counts, 0.05)
stopifnot(length(svcr_mean_count(infections, "treat")) == 2)
fans <- svcr(Surv(time) ~ 1, data.frame(time = qexp(ppoints(500))))
near(svcr_forecast(fans, data.frame(age = rep(1, 100)), 3, age, renew = TRUE)$total$expected, 300, 10)

p <- tmerge(pbc[1:312, c("id", "age")], pbc[1:312, ], id = id, death = event(time, status == 2))
p <- tmerge(p, pbcseq, id = id, bili = tdc(day, bili))
now <- data.frame(age = 50, bili = c(1, 5), day = 730)
updated <- svcr(Surv(tstart, tstop, death) ~ age + log(bili) + cluster(id), p)
fails(predict(updated, now, "risk", within = 1826, given = "day"), "landmarks")
marks <- update(updated, landmarks = 365 * 0:4)
risks <- lapply(list(marks, updated), predict, now, "risk", within = 1826, given = "day", hold = TRUE)
stopifnot(risks[[1]] > risks[[2]], length(coef(marks)) == 4, nrow(confint(marks)) == 4)
print(marks)
print(summary(marks))
near(svcr_validate(marks, times = 730 + 1826, given = 730)$table$estimate[8], 1, 0.15)
