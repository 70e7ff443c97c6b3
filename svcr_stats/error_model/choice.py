"""The choice among error models: the simplest, unless the data decisively demand another."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dgesv

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.estimation import EVENTS_FOR_A_SHAPE, ErrorFit, Estimator
from svcr_stats.error_model.likelihood import attainable
from svcr_stats.qp.cholesky import cholesky_solver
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
# What a tail is called, between these values: on a bent scale, and on a straight one.
_NAMED_TAILS = (0.25, 0.75, 1.5)
_NAMES = (
    ("proportional hazards", "like Weibull's"),
    ("between proportional hazards and odds", "between Weibull's and the log-logistic"),
    ("proportional odds", "like the log-logistic"),
    ("effects that fade with time", "with a longer tail than the log-logistic"),
)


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


def choose_errors(estimator: Estimator, forms: ErrorForms) -> Chosen:
    """The best of `forms` by penalised likelihood."""
    best = _with_spread(estimator, forms, bool(forms.bend), -np.inf)
    why = "as asked" if forms.bend else ""
    unit_factor = forms.unit_factor
    if forms.bend is None:
        straight, bent = best, _with_spread(estimator, forms, True, best.merit - STRAIGHT_GAIN)
        gain = bent.merit - straight.merit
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
    return Chosen(fit, form, _describe(forms, best, why), best.scores)


@dataclass(frozen=True, eq=False)
class _Rival:
    fit: ErrorFit
    added: tuple[Term, ...] = ()  # to the spread
    gain: float = 0.0  # from those
    merit: float = 0.0  # the penalised log-likelihood, less their price
    scores: dict[str, float] = field(default_factory=dict)


def _with_spread(estimator: Estimator, forms: ErrorForms, bent: bool, to_beat: float) -> _Rival:
    given = sum(len(term.columns) for term in forms.spread)
    sizes = [len(term.columns) for term in forms.candidates]
    scored = given + np.arange(sum(sizes))
    fit = estimator.fit(
        bent=bent,
        pivot=forms.pivot,
        spread=np.arange(given),
        scored=scored,
        spread_ridge=forms.spread_ridge,
        to_beat=to_beat,
    )
    plain = _Rival(fit, merit=fit.value)
    if not sizes or (to_beat > -np.inf and attainable(fit.point) < to_beat):
        return plain
    places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    names = (term.name for term in forms.candidates)
    plain = replace(plain, scores=dict(zip(names, _spread_scores(fit, places), strict=True)))
    bar = SPREAD_GAIN * (1 if estimator.events >= EVENTS_FOR_A_SHAPE else 2)
    prices = bar + SPREAD_RAMP[0] + np.array(sizes) * np.log(estimator.events) / 2
    # The slopes can fit some rows closely at the others' cost, which passes for a spread.
    prices /= 1 - min(estimator.columns_an_event, 0.5)
    picked = _by_score_tests(fit, places, prices)
    if picked and estimator.table.has_clusters:
        excess = fit.overdispersion(scored)
        prices *= [excess[at].mean() for at in places]
        picked = _by_score_tests(fit, places, prices)
    if not picked:
        return plain
    terms = sorted(picked)
    wider = fit.refit(columns := given + np.concatenate([places[k] for k in terms]))
    gain, price = wider.value - fit.value, prices[terms].sum()
    if gain <= price or not wider.converged:
        return plain
    merit, width = wider.value - price, np.ptp(SPREAD_RAMP)
    # About a median that no one reached, the slopes would tell more of the spread than of the data.
    if estimator.free and (pivot := wider.reached_pivot()):
        wider = fit.refit(columns, pivot)
        if not wider.converged:
            return plain
    # A ridge of 1 / s - 1 times a term's information leaves it the share s of its coefficients.
    shares = [min(picked[k].surplus, gain - price, width) / width for k in terms]
    if min(shares) < 1:
        ridges = (picked[k].information * (1 / s - 1) for k, s in zip(terms, shares, strict=True))
        wider = wider.shrunk(block_diag(np.zeros((given, given)), *ridges))
    return _Rival(wider, tuple(forms.candidates[k] for k in terms), gain, merit, plain.scores)


def _spread_scores(fit: ErrorFit, places: list[Ints]) -> list[float]:
    """The score statistic of each set of the columns that were scored, with none of the others."""
    known = len(fit.point.params)
    score, information = _given(fit.point.gradient, fit.point.information, np.arange(known))
    return [_statistic(score, information, known + at) for at in places]


def scores_given_the_others(
    fit: ErrorFit, places: list[Ints], overdispersion: Floats | float
) -> tuple[float, Floats]:
    """The score statistic of all the scored columns; and what each set adds to the rest."""
    known = len(fit.point.params)
    score, information = _given(fit.point.gradient, fit.point.information, np.arange(known))
    covariance = np.linalg.pinv(information[known:, known:], hermitian=True)
    step = covariance @ (score := score[known:] / np.sqrt(overdispersion))
    return float(score @ step), np.array([_statistic(step, covariance, at) for at in places])


def _given(score: Floats, information: Floats, fitted: Ints) -> tuple[Floats, Floats]:
    """The efficient score and its information, once the parameters `fitted` are estimated."""
    carried = cholesky_solver(information[fitted][:, fitted])(information[fitted]).T
    return score - carried @ score[fitted], information - carried @ information[fitted]


def _statistic(score: Floats, information: Floats, at: Ints) -> float:
    return float(score[at] @ dgesv(information[at][:, at], score[at])[2])


class _Entry(NamedTuple):
    surplus: float  # of a term's expected gain over its price
    information: Floats  # of its coefficients, given all that entered before it


def _by_score_tests(fit: ErrorFit, places: list[Ints], prices: Floats) -> dict[int, _Entry]:
    """Forward selection on the likelihood's quadratic approximation, which needs no refit.

    A term's expected gain is ``U' I^-1 U / 2``, with its score U and information I
    given all that is in.
    """
    point, known = fit.point, len(fit.point.params)
    score, information, entering = point.gradient, point.information, np.arange(known)
    picked: dict[int, _Entry] = {}
    while len(picked) < len(places):
        score, information = _given(score, information, entering)
        surplus = np.full(len(places), -np.inf)
        for k in set(range(len(places))) - set(picked):
            surplus[k] = _statistic(score, information, known + places[k]) / 2 - prices[k]
        if surplus.max() <= 0:
            break
        entering = known + places[best := int(surplus.argmax())]
        picked[best] = _Entry(surplus[best], information[entering][:, entering])
    return picked


def _describe(forms: ErrorForms, best: _Rival, why: str) -> str:
    tail = best.fit.model.spline(best.fit.params).tail
    ratios, family = _NAMES[int(np.searchsorted(_NAMED_TAILS, tail))]
    shape = f"one flexible shape, {family} (tail {tail:.2f})"
    if best.fit.model.bent:
        shape = f"{ratios} (tail {tail:.2f}) on a bent scale, {why}"
    names = ", ".join(term.name for term in forms.spread + best.added)
    if best.added:
        return f"{shape}; spread by {names}, which gains {best.gain:.1f} in log-likelihood"
    if names:
        return f"{shape}; spread by {names}, as asked"
    if not best.fit.model.bent and forms.bend is None:
        return f"{shape}; one spread; no other is clearly better"
    return f"{shape}; one spread"
