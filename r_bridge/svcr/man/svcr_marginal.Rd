\name{svcr_marginal}
\alias{svcr_marginal}
\alias{svcr_validate}
\title{Standardised effects, and validation on other data}
\description{
  \code{svcr_marginal} gives everyone each level of a variable in turn, and averages their survival,
  restricted mean or cumulative incidence. Its limits allow for the variation of the covariates, and
  for weights and clusters. \code{svcr_validate} scores a fit's predictions on other data.
}
\usage{
svcr_marginal(object, variable, times = NULL, horizon = NULL, levels = NULL,
              reference = NULL, given = NULL, cause = NULL, data = NULL,
              weights = NULL, weight_type = "auto", level = 0.95)
svcr_validate(object, newdata = NULL, times = NULL, cause = NULL,
              weights = NULL, entry = NULL, weight_type = "auto",
              groups = 5, level = 0.95)
}
\arguments{
  \item{object}{A fit from \code{\link{svcr}}.}
  \item{variable}{The name of a covariate.}
  \item{times, horizon}{Of survival or incidence, and of the restricted mean. In
    \code{svcr_validate}, after late entry, times count from each row's entry.}
  \item{levels, reference}{The values to compare, and the one that the others are set against.}
  \item{given}{Among those who would be alive at this time.}
  \item{cause}{With competing risks, the one to give or to score.}
  \item{data, newdata}{The population, or the rows to score. By default, the fitted rows.}
  \item{weights, weight_type, entry}{Those of \code{data} or \code{newdata}.}
  \item{groups}{How many groups of predicted risk the calibration has.}
  \item{level}{Of the confidence limits.}
}
\value{
  \code{svcr_marginal} returns the data frames \code{estimates} and \code{contrasts}.
  \code{svcr_validate} returns \code{calibration}, which \code{plot} draws, and \code{table}: Harrell's
  and Uno's concordance, the AUC, the Brier score beside the null model's, the calibration slope, and
  observed over expected risk.
}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung[1:150, ])
svcr_marginal(fit, "sex", times = 365, horizon = 365)
svcr_validate(fit, lung[151:228, ], times = 200)
}
