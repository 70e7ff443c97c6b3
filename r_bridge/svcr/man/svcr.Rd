\name{svcr}
\alias{svcr}
\alias{aft}
\alias{svcr_compare}
\alias{Interval}
\title{Support vector regression on a censored response}
\description{
  \code{svcr} fits the model. For a \code{Surv} response its coefficients are log time
  ratios. \code{aft} fits a named family, as \code{survreg} does, with late entry and competing
  risks too. \code{svcr_compare} scores \code{svcr} against lifelines' fits of those and of Cox's model, on
  the same held-out folds. \code{Interval} makes a response from bounds on any scale.
}
\usage{
svcr(formula, data, weights, subset, na.action, contrasts = NULL,
     missing = "auto", ..., spread = "auto", weight_type = "auto",
     cluster, entry, istate, landmarks = NULL, clock = "auto")
aft(formula, data, weights, subset, na.action, contrasts = NULL,
    missing = "auto", dist = "weibull", weight_type = "auto", cluster, entry,
    model = TRUE, x = TRUE, y = TRUE, rounding = "auto", scale = 0,
    spread = "constant", istate, landmarks = NULL, clock = "auto")
svcr_compare(formula, data, weights, subset, na.action, contrasts = NULL,
             missing = "auto", models = NULL, ..., weight_type = "auto",
             cluster, entry)
Interval(lower, upper = lower)
}
\arguments{
  \item{formula}{The response is \code{Surv(...)} of any type, \code{Interval(...)}, or a number.
    \code{Surv(start, stop, event)} is for late entry and pieces of follow-up, with \code{cluster(id)}
    for the subject. A status that is a factor, whose first level is censoring, means competing risks,
    or several states if rows go on after an event: see \code{\link{predict.svcr_risks}}.
    \code{offset} and \code{cluster} terms are allowed. As in \code{coxph}, \code{strata(g)} adjusts
    for its levels, each with a baseline of its own. \code{frailty(g)} or \code{(1 | g)} gives each a normal
    effect. Both fill the components \code{random_effects} and \code{variance_components}.
    \code{s(x)} and \code{s(x, z)} are kernel terms, whose tests are in the component \code{smooths}.}
  \item{dist}{\code{"weibull"}, \code{"lognormal"}, \code{"loglogistic"}, \code{"exponential"},
    \code{"gaussian"} or \code{"logistic"}.}
  \item{rounding}{How the times were rounded: \code{"up"}, \code{"down"} or \code{"nearest"}. By default,
    heavily tied ones are read as intervals. \code{"none"} takes them as exact, as \code{survreg} does.
    \code{svcr} takes it too.}
  \item{scale}{As for \code{survreg}: a known scale, or 0 to estimate it. Without covariates, the limits
    then hold with few failures or none.}
  \item{model, x, y}{Taken for the sake of scripts for \code{survreg}, by \code{svcr} too. A fit always keeps all three.}
  \item{istate}{With several states, the one that each row starts in, if the subjects do not all start alike.}
  \item{clock}{Out of a later state, whether time counts from the \code{"origin"}, or is \code{"reset"} on
    arrival. By default each transition takes the likelier, and the time of arrival is a covariate.}
  \item{landmarks}{Times from which to predict with markers that change. Each subject at risk at each is a
    row, with its markers as they then stood.}
  \item{cluster}{The same as a \code{cluster} term.}
  \item{entry}{When each row came under observation, for any kind of censoring. Like
    \code{weights}, it is looked for in \code{data}.}
  \item{spread}{What the errors' spread depends on: \code{"constant"}, a formula such as
    \code{~ sex + age}, or \code{"auto"} for those terms that the data decisively demand. For \code{aft},
    \code{~ factor(g)} is \code{survreg}'s \code{strata(g)}, and the scales are in \code{scale_table}.}
  \item{data, weights, subset, na.action, contrasts}{As for \code{\link[stats]{lm}}.}
  \item{weight_type}{\code{"frequency"} if the weights count subjects, or \code{"sampling"}.
    \code{"auto"} takes whole numbers for frequencies.}
  \item{missing}{By default \code{kernel = "auto"} keeps incomplete rows and learns what their gaps
    mean, and other models follow \code{na.action}, as \code{"drop"} does. \code{"mean"} fills
    missing cells of the model matrix with training means, and \code{"raise"} refuses them.}
  \item{models}{Names such as \code{c("svcr", "rbf", "weibull", "cox")}, or a named list. Its
    items are names, formulas (as for \code{update}), or lists of options.}
  \item{lower, upper}{Bounds, equal for an exact value and \code{NA} at an open end.}
  \item{...}{For \code{svcr}, the options of the Python function: \code{kernel}, \code{C},
    \code{gamma}, \code{degree}, \code{coef0}, \code{epsilon}, \code{debias}, \code{transform},
    \code{standardize}, \code{solver}, \code{cv}, \code{criterion}, \code{seed} and
    \code{n_jobs}. For \code{svcr_compare}: \code{cv}, \code{cause}, \code{seed} and \code{n_jobs}.
    \code{cv} is a number of folds, or a list of splits, each \code{list(train, test)} as row numbers
    of \code{data} or logical vectors.}
}
\value{
  \code{svcr} and \code{aft} return an object with methods for \code{print}, \code{summary}, \code{coef},
  \code{vcov}, \code{confint}, \code{nobs}, \code{fitted}, \code{residuals}, \code{weights}, \code{model.matrix}, \code{update},
  \code{plot} and \code{\link[=predict.svcr]{predict}}, and for broom's \code{tidy}, \code{glance}
  and \code{augment}. Its components \code{tuning} and \code{importance} are data frames or
  \code{NULL}, and \code{scale_table} has the errors' scale and the ratios
  of the spread, with limits. Only \code{aft} has a \code{scale} for \code{psurvreg}. For the methods that a \code{survreg} script calls, see
  \code{\link{anova.svcr}}.
  It holds its model and its rows, so \code{saveRDS} keeps it whole. Tests and diagnostics are worked
  out when they are asked for. With competing risks it
  returns an \code{\link[=predict.svcr_risks]{svcr_risks}}.

  \code{svcr_compare} returns the data frames \code{table}, \code{differences} and
  \code{coefficients}. \code{Interval} returns a two-column matrix.
}
\references{
  Shivaswamy, Chu and Jansche (2007). A support vector approach to censored targets.
}
\examples{
fit <- svcr(Surv(time, status) ~ age + sex, data = lung)
summary(fit)
}
