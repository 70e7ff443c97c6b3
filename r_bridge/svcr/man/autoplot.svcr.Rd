\name{autoplot.svcr}
\alias{autoplot.svcr}
\alias{autoplot.svcr_risks}
\alias{autoplot.svcr_marginal}
\alias{autoplot.svcr_forecast}
\alias{autoplot.svcr_validation}
\alias{as.data.frame.svcr}
\alias{tidy.svcr_marginal}
\title{Fits and their answers in other packages}
\description{
  \code{as.data.frame} gives a fit's coefficients, or the table of an effect, a forecast or a
  validation, and broom's \code{tidy} gives that table under its own names. Both take \code{which}
  for another of the result's tables, such as \code{"contrasts"}, \code{"total"} or
  \code{"calibration"}.

  ggplot2's \code{autoplot} draws a fit's slopes or a kernel's importances; with \code{newdata}, each
  row's curves. It draws an effect, or with \code{contrasts = TRUE} its contrasts; a forecast, with its
  prediction limits; and a validation's calibration, or with \code{which = "decision_curve"} its net
  benefit.
}
\section{riskRegression and pec}{
  \code{Score} and \code{pec} take a fit as they take Cox's, and can refit it in their own folds. With
  competing risks, \code{cause} is a cause's name or its place.
}
\section{marginaleffects and ggeffects}{
  A prediction is the median. Given \code{times} it is survival, or with \code{cause} or \code{state} that
  one's chance. marginaleffects also takes the other types of \code{\link{predict.svcr}}. It warns that
  it does not know the argument \code{times}, and passes it on.

  Standard errors allow for the error model and for any kernel. marginaleffects sees those errors as
  further coefficients, named \code{(error 1)} and so on. Its contrasts are the model's own, so a
  treatment has one time ratio throughout; \code{\link{svcr_marginal}} does without that.
}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, lung)
as.data.frame(svcr_marginal(fit, "sex", times = 365), which = "contrasts")
if (requireNamespace("ggplot2")) ggplot2::autoplot(fit, data.frame(age = 60, sex = 1:2))
}
