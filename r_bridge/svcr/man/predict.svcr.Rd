\name{predict.svcr}
\alias{predict.svcr}
\alias{plot.svcr}
\alias{survfit.svcr}
\title{Predictions and plots from a support vector censored regression}
\description{
  \code{predict} gives one result for each row, with \code{NA} where a covariate is missing.
  \code{plot} draws a curve for each row of \code{newdata} or, without it, the observed
  values against the predicted medians; a triangle points the way that a censored value lies.
}
\usage{
\method{predict}{svcr}(object, newdata = NULL,
        type = c("time", "link", "quantile", "survival", "rmst", "response", "lp",
                 "linear", "uquantile", "terms", "hazard", "cumulative_hazard", "risk", "mean",
                 "count"),
        p = c(0.1, 0.9), times = NULL, given = NULL, horizon = NULL,
        level = NULL, start = NULL, id = NULL, se.fit = FALSE, terms = NULL,
        within = NULL, hold = FALSE, ...)
\method{survfit}{svcr}(formula, newdata, conf.int = 0.95, times = NULL,
        start.time = NULL, se.fit = TRUE, conf.type = "logit", ...)
\method{plot}{svcr}(x, newdata = NULL,
        quantity = c("survival", "hazard", "cumulative_hazard"), ...)
}
\arguments{
  \item{object, x, formula}{A fit from \code{\link{svcr}}.}
  \item{newdata}{A data frame; by default the rows that were fitted.}
  \item{type}{\code{"time"} or \code{"response"} is the median, and \code{"link"} or \code{"lp"}
    the linear predictor, on the model's scale. \code{"rmst"} is the restricted mean,
    \code{"uquantile"} a quantile on the model's scale, and \code{"terms"} each term's part of the
    linear predictor about its mean. A \code{"hazard"} is per unit of time. \code{"risk"} is the chance
    of an event \code{within} a stretch of time. The \code{"mean"} may be infinite, and comes with a
    warning if over 5\% of it lies beyond follow-up. The \code{"count"} is the mean number of repeated events.}
  \item{hold}{If covariates changed during follow-up and the fit has no landmarks, a risk or a count needs
    \code{TRUE}. It is then what would happen if they stayed as they are.}
  \item{within}{For \code{"risk"}: how far to look ahead from \code{given}.}
  \item{se.fit}{Whether to return a list of \code{fit} and its standard errors \code{se.fit}; for
    \code{survfit}, whether the curves have any.}
  \item{quantity}{The curve that \code{plot} draws for each row of \code{newdata}.}
  \item{conf.type}{\code{"logit"}, or \code{"none"}.}
  \item{terms}{For \code{"terms"}: which to give.}
  \item{conf.int, start.time}{The curves' level of confidence, or \code{FALSE} for no limits; and a time already survived.}
  \item{p}{The shares that have had the event, for \code{"quantile"}.}
  \item{times}{For \code{"survival"} and the hazards; and for \code{survfit}, by default the times in the data.}
  \item{given}{A time already survived: one for all rows, one for each, or the name of a column of
    \code{newdata}. Other times still count from the origin.}
  \item{start, id}{For \code{"survival"} along a path of covariates: the names of two columns of
    \code{newdata}. A row holds from its \code{start} until the next with the same \code{id}.}
  \item{horizon}{For \code{"rmst"}; by default the longest follow-up.}
  \item{level}{If given, such as 0.95, the result is a data frame with confidence limits.}
  \item{...}{Graphical parameters, for \code{plot}. \code{predict} refuses any.}
}
\value{A vector, or a matrix with a column for each \code{p} or time. As in \code{survreg}, quantiles
  for one row or one \code{p} are a vector. \code{survfit} returns curves like a Cox model's, for
  survival's own \code{plot}, \code{summary} and \code{quantile}. They are steps at their times, so
  for a quantile or a mean with the model's own limits use \code{predict}.}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung)
predict(fit, data.frame(age = 60, sex = 1:2), type = "survival", times = 365)
}
