\name{anova.svcr}
\alias{anova.svcr}
\alias{logLik.svcr}
\alias{residuals.svcr}
\alias{concordance.svcr}
\title{The methods that a survreg script calls}
\description{
  These give objects of the same shapes as \code{survreg}'s do. So do \code{AIC}, \code{drop1},
  \code{model.matrix}, \code{summary(fit)$table}, \code{\link[=predict.svcr]{predict}} and the emmeans
  package. \code{vcov} covers the coefficients alone.
}
\usage{
\method{logLik}{svcr}(object, ...)
\method{anova}{svcr}(object, ..., test = c("Chisq", "none"))
\method{residuals}{svcr}(object, type = "response", rsigma = TRUE, collapse = FALSE,
          weighted = FALSE, ...)
\method{concordance}{svcr}(object, ..., newdata, cluster, ymin, ymax, timewt = "n",
            influence = 0, ranks = FALSE)
}
\arguments{
  \item{object}{A fit from \code{\link{svcr}}.}
  \item{...}{Further fits, for \code{anova} and \code{concordance}.}
  \item{test}{\code{"none"} leaves out the p-values.}
  \item{type}{\code{"response"} is the distance from the linear predictor to a row's interval, on the
    model's scale. \code{"deviance"} has the same sign, positive for a long life, as in \code{survreg} and unlike Python's;
    \code{"martingale"} has the opposite, as in \code{coxph}. The others are \code{"cox-snell"},
    \code{"dfbeta"}, \code{"dfbetas"}, \code{"ldcase"}, \code{"working"} and \code{"matrix"}.}
  \item{rsigma, collapse, weighted}{As for \code{\link[survival]{residuals.survreg}}, but that
    \code{"dfbeta"} and \code{"dfbetas"} always allow for sampling weights.}
  \item{newdata, cluster, ymin, ymax, timewt, influence, ranks}{As for
    \code{\link[survival]{concordance}}. With late entry or pieces of follow-up, \code{timewt} is \code{"n"}
    or \code{"I"}. There, and with more than ten strata, \code{"I"} needs survival 3.6-5 or later.}
}
\details{
  \code{logLik} is the log-likelihood of the fit's predicted distributions for the response in its own
  units, given survival to any entry. It compares with \code{survreg}'s, unless the summary says that
  tied times were read as intervals. The fit minimises its own loss, so this is a little under the
  error model's maximum. Its degrees of freedom are effective ones, for the coefficients, any
  \code{s()} terms and the error model's spline. A fixed kernel has none, and so no AIC.

  Two fits may choose different error models, so twice the difference of their log-likelihoods is not
  chi-squared. In \code{anova}, the column \code{Deviance} is instead the larger fit's score
  statistic for what the smaller leaves out; with many events, or for a curve, it is Wald's. It allows for clusters and weights. \code{drop1} tests in
  the same way.

  emmeans works on the linear predictor, so its contrasts are log time ratios. Its responses are medians,
  on a bent scale too. \code{mice::pool}, \code{parameters::model_parameters} and
  \code{survey::regTermTest} use \code{coef} and \code{vcov}. \code{vcov} is a sandwich already, and the
  sandwich package's scores carry its allowances for few rows.
}
\value{See the corresponding methods of \code{\link[survival]{survreg}}.}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung)
anova(fit)
concordance(fit)
}
