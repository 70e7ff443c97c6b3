# The R objects that are stored beside this file, and what is asked of each.
# They were written by release 0.4.0, with saveRDS(list(fits = fits, answers = lapply(fits, answers))).

make_fits <- function() {
  rows <- survival::veteran[seq(1, 137, 2), ]
  pieces <- survival::heart
  list(
    plain = svcr(Surv(time, status) ~ karno + celltype, rows),
    aft = aft(Surv(time, status) ~ karno, rows),
    risks = svcr(Surv(time, factor(status * trt)) ~ karno, rows),
    changing = svcr(Surv(start, stop, event) ~ transplant + age + cluster(id), pieces)
  )
}

answers <- function(fit) {
  new <- data.frame(karno = c(30, 80), celltype = "adeno", transplant = factor(0:1), age = 0)
  found <- list(coef = coef(fit), vcov = vcov(fit), survival = predict(fit, new, "survival", times = c(30, 200)))
  c(found, list(confint = confint(fit), loglik = c(logLik(fit))))
}
