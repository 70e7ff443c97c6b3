\name{svcr_forecast}
\alias{svcr_forecast}
\alias{svcr_explain}
\alias{plot.svcr_explanation}
\alias{svcr_weibull}
\alias{svcr_mean_count}
\alias{simulate.svcr}
\alias{simulate.svcr_risks}
\title{Forecasts of events, reasons for a prediction, and draws}
\description{
  \code{svcr_forecast} gives the number of events to expect among units that are still at risk.
  \code{svcr_explain} splits each row's linear predictor into a part for each term.
  \code{svcr_weibull} draws the data, the fit and its limits on Weibull paper, and \code{svcr_mean_count}
  the mean number of repeated events over Nelson-Aalen's. \code{simulate} draws
  uncensored times from each row's predicted curve. For each unit's own risk, see
  \code{\link{predict.svcr}}.
}
\usage{
svcr_forecast(object, newdata, within, given = NULL, by = NULL, weights = NULL,
              cause = NULL, level = 0.95, renew = FALSE, istate = NULL, since = NULL,
              hold = FALSE)
svcr_explain(object, newdata = NULL)
\method{plot}{svcr_explanation}(x, row = 1, ...)
svcr_weibull(object, by = NULL, given = NULL, level = 0.95, newdata = NULL, ...)
svcr_mean_count(object, by = NULL, cause = NULL, given = NULL, level = 0.95, ...)
\method{simulate}{svcr}(object, nsim = 1, seed = NULL, newdata = NULL, given = NULL,
         horizon = NULL, istate = NULL, since = NULL, hold = FALSE, ...)
}
\arguments{
  \item{object}{A fit from \code{\link{svcr}} or \code{\link{aft}}.}
  \item{newdata}{A data frame. Where it is optional, the default is the fitted rows. For
    \code{svcr_weibull}, each row adds a line and its limits, such as for the conditions of use.}
  \item{within}{One or more lengths of time to look ahead, or a column of \code{newdata} with each unit's own.}
  \item{given}{Each unit's age: a number, a vector, or a column of \code{newdata}. For
    the plots, one time from which the curves start.}
  \item{by}{Groups: columns of \code{newdata}, or a label for each row. For the plots, the
    name of a covariate, or a label for each fitted row.}
  \item{weights}{How many units each row stands for.}
  \item{cause}{With competing risks, the one that counts. By default any does.}
  \item{renew}{Whether a unit that fails is replaced by a new one, whose failures count too. A fit to
    repeated events counts every event as it is.}
  \item{istate, since, hold}{As for \code{\link{predict.svcr_risks}}.}
  \item{horizon}{Where whole paths are cut off.}
  \item{level}{Of the limits and the prediction interval.}
  \item{x, row}{A result of \code{svcr_explain}, and the number or name of the row to draw.}
  \item{nsim, seed}{How many draws each row gets. Without a seed, \code{set.seed} governs them.}
  \item{...}{Graphical parameters. \code{simulate} refuses any.}
}
\value{
  \code{svcr_forecast} returns the data frames \code{table} and \code{total}. The \code{expected}
  number has the confidence limits \code{ci_lower} and \code{ci_upper}, and the count itself has the
  prediction interval \code{pi_lower} to \code{pi_upper}. \code{extrapolated} is the share of the
  expected events that fall to units whose age or covariates lie outside the data.

  \code{svcr_explain} returns a matrix with a column for each term. A row's sum and the attribute
  \code{constant} add up to the linear predictor.

  \code{simulate} returns a data frame with a column for each draw or, with competing risks, a list
  of two: \code{time} and \code{cause}. With several states or a \code{horizon}, it has a row for each stay.
}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung)
alive <- subset(lung, status == 1)
svcr_forecast(fit, alive, within = 90, given = "time", by = "sex")
plot(svcr_explain(fit, alive), row = 1)
}
