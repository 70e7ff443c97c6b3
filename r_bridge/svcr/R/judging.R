# riskRegression and pec, which judge a model by its predicted risks. They hand on arguments of their own.

# Equal rows can differ in the last digit, by their places in a matrix product. An AUC must see them as ties.
for_ranking <- function(probabilities) signif(unname(probabilities), 12)

predictRisk.svcr <- function(object, newdata, times, ...) 1 - predictSurvProb.svcr(object, newdata, times)

predictSurvProb.svcr <- predictSurvProb.svcr_risks <- function(object, newdata, times, ...) {
  for_ranking(predict(object, newdata, "survival", times = times))
}

# A cause is given by its name or, as those packages count them, by its place.
cause_named <- function(object, cause) {
  causes <- every(object, "cause")
  if (!any(cause %in% causes) && all(cause %in% seq_along(causes))) causes[as.integer(cause)] else cause
}

predictRisk.svcr_risks <- predictEventProb.svcr_risks <- function(object, newdata, times, cause = 1, ...) {
  for_ranking(predict(object, newdata, "cif", cause = cause_named(object, cause), times = times))
}
