"""The choice among error models: the simplest, unless the data decisively demand another."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.candidates import Candidates
from svcr_stats.error_model.estimation import EVENTS_FOR_A_SHAPE, ErrorFit, Estimator
from svcr_stats.error_model.likelihood import attainable
from svcr_stats.error_model.model import Spread
from svcr_stats.error_model.reach import reached_error
from svcr_stats.error_model.words import bent_words, plain_words
from svcr_stats.samples.sample import Term

# The gain in log-likelihood that bends the scale. Errors of one shape seldom reach it, and a
# higher bar gives worse contrasts on real data.
BEND_GAIN = 3.0
# Curves have levelled off as the bent scale's last slope falls through these shares of its mean. No
# shift of log time changes a plateau's height, so there it is the straight scale that must gain.
PLATEAU_SLOPES, STRAIGHT_GAIN = (0.3, 0.4), 4.0
# A bent scale's unit is a convention, which moves no prediction and no test. Until the bend has won
# by this much, and by this much more for each standard error between the two models' slopes, the
# unit is drawn towards the one that gives the straight scale's slopes. A plateau has no such guide.
CLEAR_MARGIN, MARGIN_AN_ERROR = 4.0, 2.0
# A term enters the spread for this gain on top of Schwarz's penalty, half the log of the events for
# each column. The bar is high, since a wrong spread makes slopes speak of unobserved medians.
# It is doubled where events are too few to learn a shape, as a wrong shape can pass for one.
SPREAD_GAIN = 3.0
# Its coefficients grow from 0 to their full size between these distances from that bar.
SPREAD_RAMP = (-2.0, 2.0)


@dataclass(frozen=True, eq=False)
class ErrorForms:
    """The error models that may be chosen. A term's columns are among `Rows.covariates`."""

    bend: bool | None = False  # None if the data decide
    spread: tuple[Term, ...] = ()
    candidates: tuple[Term, ...] = ()  # terms that the data may add to the spread
    unit_factor: float = 1.0  # the factor on a bent scale's unit
    spread_ridge: Floats | None = None  # which holds back the terms that barely entered the spread
    pivot: float = 0.0  # as for `Likelihood`

    @property
    def columns(self) -> Ints:
        return np.array([c for t in (*self.spread, *self.candidates) for c in t.columns], np.intp)


@dataclass(frozen=True, eq=False)
class Chosen:
    fit: ErrorFit
    form: ErrorForms  # which leaves nothing to choose
    description: str  # what was used and why, for the summary
    spread_scores: dict[str, float]  # chi-squared for each candidate's spread, where there is none
    # What the candidates' spread may be beyond the fit's: a root of that error's mean square.
    unseen: Spread | None

    @property
    def quantile(self) -> float:
        """At which the coefficients are time ratios. With one spread they are so at every one that
        follow-up reaches, and this is the nearest of those to the median."""
        errors, is_plain = self.fit.errors, self.fit.estimator.free and not self.form.spread
        table = self.fit.estimator.table.thinned or self.fit.estimator.table
        error = reached_error(table, errors, self.fit.coef) if is_plain else errors.pivot
        return float(np.exp(errors.distribution.logcdf(np.array(error)))) if error else 0.5


def choose_errors(estimator: Estimator, forms: ErrorForms) -> Chosen:
    """The best of `forms` by penalised likelihood."""
    first = _begun(estimator, forms, bent=bool(forms.bend))
    second = _begun(estimator, forms, bent=True, is_challenger=True) if forms.bend is None else None
    best = _with_spread(first, forms, -np.inf)
    why = "as asked" if forms.bend else ""
    unit_factor = forms.unit_factor
    if second:
        straight, bent = best, _with_spread(second, forms, best.merit - STRAIGHT_GAIN)
        # Where the errors are tiny the slopes' prior bites, and a bend must not win by evading it.
        paid = [each.fit.model.slopes_penalty(each.fit.params) for each in (straight, bent)]
        gain = bent.merit - straight.merit - max(paid[0] - paid[1], 0)
        is_rising = np.interp(bent.fit.last_slope, PLATEAU_SLOPES, (0, 1))
        bar = is_rising * BEND_GAIN - (1 - is_rising) * STRAIGHT_GAIN
        if gain > bar:
            best = bent
            why = f"which gains {gain:.1f} in log-likelihood"
            why = why if is_rising > 0.5 else "as the curves level off"
            ratio, errors_apart = bent.fit.slope_ratio(straight.fit)
            doubt = max(1 - (gain - bar) / (CLEAR_MARGIN + MARGIN_AN_ERROR * errors_apart), 0)
            unit_factor = ratio ** (doubt * is_rising)
    model = best.fit.model
    form = ErrorForms(model.bent, forms.spread + best.added, unit_factor=unit_factor)
    form = replace(form, spread_ridge=model.spread_ridge, pivot=model.pivot)
    fit = best.fit.polished().rescaled(unit_factor)
    return Chosen(fit, form, _describe(forms, best, fit, why), best.scores, best.unseen)


@dataclass(frozen=True, eq=False)
class _Rival:
    fit: ErrorFit
    added: tuple[Term, ...] = ()  # to the spread
    gain: float = 0.0  # from those
    merit: float = 0.0  # the penalised log-likelihood, less their price
    scores: dict[str, float] = field(default_factory=dict)
    unseen: Spread | None = None


def _places(forms: ErrorForms) -> list[Ints]:
    """Among the columns of spread: of those that are given, and of the candidates."""
    given = sum(len(term.columns) for term in forms.spread)
    return np.split(np.arange(len(forms.columns)), [given])


def _begun(estimator: Estimator, forms: ErrorForms, **form: Any) -> Callable[[float], ErrorFit]:
    given, scored = _places(forms)
    return estimator.begin(
        pivot=forms.pivot, spread=given, scored=scored, spread_ridge=forms.spread_ridge, **form
    )


def _with_spread(finish: Callable[[float], ErrorFit], forms: ErrorForms, to_beat: float) -> _Rival:
    (given, scored), fit = _places(forms), finish(to_beat)
    estimator = fit.estimator
    plain = _Rival(fit, merit=fit.value)
    if not len(scored) or (to_beat > -np.inf and attainable(fit.point) < to_beat):
        return plain
    candidates = Candidates.of(fit, forms.candidates, scored)
    plain = replace(plain, scores=candidates.statistics, unseen=candidates.unseen())
    bar = SPREAD_GAIN * (1 if estimator.events >= EVENTS_FOR_A_SHAPE else 2) + SPREAD_RAMP[0]
    # The slopes can fit some rows closely at the others' cost, which passes for a spread.
    factors = np.full(len(scored), 1 / (1 - min(estimator.columns_an_event, 0.5)))

    def price(at: Ints) -> float:
        return float((bar + len(at) * np.log(estimator.events) / 2) * factors[at].mean())

    if (entries := candidates.selected(price)) and estimator.table.has_clusters:
        factors *= fit.overdispersion(scored)
        entries = candidates.selected(price)
    if not entries:
        return plain
    terms = sorted(k for entry in entries for k in entry.terms)
    wider = fit.refit(scored[at := candidates.columns(terms)])
    gain, cost = wider.value - fit.value, sum(entry.price for entry in entries)
    if gain <= cost or not wider.converged:
        return plain
    merit, width = wider.value - cost, np.ptp(SPREAD_RAMP)
    # About a median that no one reached, the slopes would tell more of the spread than of the data.
    if estimator.free and (pivot := wider.reached_pivot()):
        wider = fit.refit(scored[at], pivot)
        if not wider.converged:
            return plain
    shares = [min(entry.surplus, gain - cost, width) / width for entry in entries]
    ridge = candidates.ridge(entries, shares)[np.ix_(at, at)]
    if min(shares) < 1:
        wider = wider.shrunk(block_diag(np.zeros((len(given),) * 2), ridge))
    added = tuple(forms.candidates[k] for k in terms)
    return _Rival(wider, added, gain, merit, plain.scores, candidates.unseen(at, ridge))


def _describe(forms: ErrorForms, best: _Rival, fit: ErrorFit, why: str) -> str:
    g = fit.model.spline(fit.params)
    shape = f"{bent_words(g)} on a bent scale, {why}" if fit.model.bent else plain_words(g)
    names = ", ".join(term.name for term in forms.spread + best.added)
    if best.added:
        return f"{shape}; spread by {names}, which gains {best.gain:.1f} in log-likelihood"
    if names:
        return f"{shape}; spread by {names}, as asked"
    if not best.fit.model.bent and forms.bend is None:
        return f"{shape}; one spread; no other is clearly better"
    return f"{shape}; one spread"
