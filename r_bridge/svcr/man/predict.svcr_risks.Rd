\name{predict.svcr_risks}
\alias{predict.svcr_risks}
\alias{plot.svcr_risks}
\title{Competing risks and several states}
\description{
  If the status is a factor whose first level is censoring, \code{\link{svcr}} fits each cause with
  the others as censoring. The component \code{causes} holds those fits, whose coefficients describe
  each cause's hazard. \code{predict} combines them into cumulative incidence. \code{plot} draws that
  for each row of \code{newdata} or, without it, for the fitted rows over Aalen-Johansen's steps.
  There are also \code{print}, \code{summary}, \code{coef}, \code{nobs}, \code{update}, \code{tidy}
  and \code{glance}. \code{vcov}, \code{confint} and \code{residuals} give a list by cause.
  \code{tidy} has the cause in the columns \code{cause} and, for \code{mice::pool}, \code{y.level}.
  \code{df.residual} is the least of the causes'. \code{anova} tests all the causes together.

  If rows go on after an event, as for a multi-state \code{coxph} with \code{cluster(id)} in place of
  \code{id}, \code{causes} has a fit for each transition, such as \code{"recur to death"}. \code{predict}
  then gives the chance of each of the \code{states}, and \code{plot} stacks those of the fitted subjects under Aalen-Johansen's
  steps. A \code{cause} means any arrival in that state, and survival is free of any further event.
}
\usage{
\method{predict}{svcr_risks}(object, newdata = NULL,
        type = c("cif", "survival", "rmst", "hazard", "cumulative_hazard", "risk", "mean",
                 "time", "quantile", "states", "time_in_state", "count", "subdistribution"),
        cause = NULL, times = NULL, given = NULL, horizon = NULL,
        level = NULL, within = NULL, p = NULL, state = NULL, istate = NULL,
        since = NULL, hold = FALSE, ...)
\method{plot}{svcr_risks}(x, newdata = NULL, cause = names(x$causes), given = NULL, ...)
}
\arguments{
  \item{object, x}{A fit of competing risks.}
  \item{type}{The cumulative incidence; or survival, or the restricted mean, free of every cause;
    or a hazard; or the risk within a length of time; or the mean, the median or the quantiles
    \code{p} of the time to any event; or the chance of a state, or the time in it up to \code{horizon}; or the
    mean count of events; or the cumulative subdistribution hazard.}
  \item{state}{By default, each.}
  \item{istate, since}{The state that the subject is in at \code{given}, and when it came there. Each may name
    a column. By default it is in the first state, and has just arrived in any other.}
  \item{cause}{By default, all: each one's incidence, or the sum of their hazards or risks.}
  \item{newdata, times, given, horizon, level, within, p, hold}{As for \code{\link{predict.svcr}}.}
  \item{...}{Graphical parameters, for \code{plot}. \code{predict} refuses any.}
}
\value{
  A matrix of rows by times, or for all causes an array of rows by times by causes or states. With
  \code{level}, a data frame.
}
\examples{
risks <- svcr(Surv(futime, event) ~ age + sex, data = transplant)
predict(risks, data.frame(age = 50, sex = "f"), times = 365, level = 0.95)
}
