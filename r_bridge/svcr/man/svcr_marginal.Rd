\name{svcr_marginal}
\alias{svcr_marginal}
\alias{plot.svcr_marginal}
\alias{svcr_constancy}
\alias{svcr_validate}
\alias{plot.svcr_validation}
\title{Standardised effects, and validation on other data}
\description{
  \code{svcr_marginal} gives everyone each level of a variable in turn, and averages their survival,
  risk, hazard, restricted mean or cumulative incidence, or gives the quantiles of that survival. Each level gets a curve of its own, so the
  effect may change with time. The limits allow for the variation of the covariates, and
  for weights and clusters. \code{svcr_constancy} tests whether each term's effect is one time ratio
  or one hazard ratio throughout; for \code{aft}, one time ratio. \code{svcr_validate} scores a fit's predictions on other data, or by
  cross-validation.
}
\usage{
svcr_marginal(object, variable, times = NULL, horizon = NULL, levels = NULL,
              reference = NULL, given = NULL, cause = NULL, data = NULL,
              weights = NULL, weight_type = "auto", level = 0.95,
              quantity = "survival", scale = "difference", by = NULL, refit = TRUE,
              p = NULL, state = NULL, istate = NULL, since = NULL)
\method{plot}{svcr_marginal}(x, contrasts = !is.null(x[["interaction"]]) || all(is.na(x$estimates$time)),
  ...)
svcr_constancy(object)
svcr_validate(object, newdata = NULL, times = NULL, cause = NULL,
              weights = NULL, entry = NULL, weight_type = "auto",
              groups = 5, level = 0.95, cv = NULL, seed = 0, thresholds = NULL,
              censoring = "auto", given = NULL)
\method{plot}{svcr_validation}(x, which = c("calibration", "decision_curve"), ...)
}
\arguments{
  \item{object}{A fit from \code{\link{svcr}}. \code{svcr_marginal} also takes the fits to imputed
    data, as a list or from \code{with(imputed, svcr(...))}, and pools them by Rubin's rules.}
  \item{variable}{The name of a covariate.}
  \item{times, horizon}{Of survival or incidence, and of the restricted mean. In
    \code{svcr_validate}, after late entry, times count from each row's entry.}
  \item{p}{Shares of events, for the quantiles of each level's averaged curve: 0.5 for its median.}
  \item{levels, reference}{The values to compare, and the one that the others are set against.}
  \item{quantity}{What to give at \code{times}: \code{"survival"}, \code{"risk"}, \code{"hazard"} or
    \code{"cumulative_hazard"}. The ratio of the last is the one to set beside Cox's hazard ratio.
    Also the \code{"count"} of repeated events, and \code{"subdistribution"}, whose ratio is the one to set
    beside Fine and Gray's. Both ratios are the population's, up to that time.}
  \item{state, istate, since}{As for \code{\link{predict.svcr_risks}}, with one value for all.}
  \item{scale}{Of the contrasts: \code{"difference"} or \code{"ratio"}.}
  \item{by}{Subgroups: the name of a factor in the model, or a label for each row.}
  \item{refit}{If \code{FALSE}, the fit's curves are used as they stand. So they are for a number with
    many values, and for a fit that was loaded or made in Python.}
  \item{x, contrasts, ...}{A result of \code{svcr_marginal}; whether to draw its contrasts, which with
    subgroups is a forest plot; and graphical parameters.}
  \item{given}{Among those who would be alive at this time. \code{svcr_validate} scores those who were at risk then,
    as they then stood.}
  \item{cause}{With competing risks, the one to give or to score. A restricted mean is always the time free of every cause.}
  \item{data, newdata}{The population, or the rows to score. By default, the fitted rows.}
  \item{weights, weight_type, entry}{Those of \code{data} or \code{newdata}.}
  \item{groups}{How many groups of predicted risk the calibration has.}
  \item{cv, seed}{A number of folds, each scored by a model that is fitted afresh to the others; and
    the seed that deals them.}
  \item{thresholds}{The risks at which the decision curve gives the net benefit of acting.}
  \item{censoring}{By default it may depend on the model's covariates. \code{"independent"} weights by
    Kaplan-Meier's curve alone.}
  \item{which}{The plot to draw.}
  \item{level}{Of the confidence limits.}
}
\value{
  \code{svcr_marginal} returns the data frames \code{estimates} and \code{contrasts}, and with
  subgroups the tests of \code{interaction}. Its printout says how well the levels overlap. \code{svcr_constancy} returns a row for each term.
  \code{svcr_validate} returns \code{calibration} and \code{decision_curve}, which \code{plot} draws, and \code{table}: Harrell's
  and Uno's concordance, the AUC, the Brier score beside the null model's, the calibration slope, and
  observed over expected risk.
}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung[1:150, ])
svcr_marginal(fit, "sex", times = 365, horizon = 365)
svcr_marginal(fit, "sex", times = 365, quantity = "cumulative_hazard", scale = "ratio")
svcr_constancy(fit)
svcr_validate(fit, lung[151:228, ], times = 200)
}
