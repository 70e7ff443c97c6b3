"""Which of a fit's tests come from the score, and those tests.

Wald's test and the score's agree where a coefficient rests on many events. So the score's weight
falls from 1 to 0 as they double from a least number, and a large study pays nothing for it.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.fitting.fits import Equations, Fit
from svcr_stats.hypotheses.local_equation import LocalEquation
from svcr_stats.hypotheses.profile import Profile, trace
from svcr_stats.hypotheses.score import Restricted, ScoreTest
from svcr_stats.hypotheses.wald import wald_statistic
from svcr_stats.inference.absorbed import Absorbed
from svcr_stats.inference.coefficients import Slopes, sandwich_of
from svcr_stats.inference.few_events import FEW_EVENTS, weight_of_few
from svcr_stats.inference.sandwich import FEW_OWN_EVENTS, Sandwich
from svcr_stats.threads import cached_property

_FEW_EVENTS_A_COLUMN = 2.5  # at twice which, simulated Wald's tests hold
_FARTHEST = 40.0  # scales of the error across a column's range, which no effect is


@dataclass(eq=False, repr=False)
class SavedTests:
    """The tests that are not Wald's, by the name of a coefficient or a term."""

    z: Mapping[Any, float]
    profiles: Mapping[Any, Profile]
    of_terms: Mapping[Any, float]
    of_all_terms: tuple[float, int] | None

    def without_rows(self) -> "SavedTests":
        return SavedTests(self.z, self.profiles, self.of_terms, self.of_all_terms)

    def of_hypothesis(self, hypothesis: Floats) -> float | None:
        """None, as any other test needs the rows."""
        return None


class ScoreTests(SavedTests):
    """Coefficients are by their places on the fit's table, where the intercept's is 0."""

    def __init__(self, fit: Fit, equations: Equations, slopes: Slopes, sandwich: Sandwich) -> None:
        self.fit, self.equations, self.sandwich = fit, equations, sandwich
        self.names = ["Intercept", *(fit.study.design.columns[c] for c in fit.study.columns)]
        self.size, known = len(self.names), slopes.identification
        assert slopes.on_few_clusters is not None
        has_no_test = known.aliased.unknown_coefficients | slopes.shrunk | slopes.on_few_clusters
        for counted in fit.blocks.group_counts if fit.blocks else ():
            has_no_test[1:][counted.confounded] = True
        self.is_testable, self.null_space = ~has_no_test, known.null_space
        self.is_separated = known.unknown_coefficients & self.is_testable
        lines = (term for term in fit.study.lines if not term.is_smooth)
        self.terms = {term.name: np.add(term.columns, 1) for term in lines}

    @cached_property
    def _event_ratios(self) -> Floats:
        """Of each coefficient: what it rests on, as a multiple of the least number."""
        sandwich, events, cut = self.sandwich, self.fit.study.events, slice(self.size)
        square = self.equations.coef[cut] ** 2 + sandwich.covariance.diagonal()[cut]
        # Where the scale is ill known, as with age for time, many events count for few.
        for_the_scale = square / np.maximum(sandwich.from_errors[cut], 1e-300)
        ratio = np.minimum(for_the_scale / FEW_EVENTS, sandwich.own_events[cut] / FEW_OWN_EVENTS)
        overall = events / max(FEW_EVENTS, _FEW_EVENTS_A_COLUMN * (self.size - 1))
        return np.minimum(ratio, overall) * ~self.is_separated

    def _weight(self, places: Ints | Bools) -> float:
        """The loss's score is no test of a slope that comes from within the risk sets."""
        within = self.fit.blocks and self.fit.blocks.within
        if within and np.isin(np.arange(self.size)[places], within.places).any():
            return 0.0
        return weight_of_few(statistics.median(self._event_ratios[places].tolist()))

    @cached_property
    def _local_equation(self) -> LocalEquation:
        return LocalEquation(self.fit, self.equations)

    @cached_property
    def _independent(self) -> Floats:
        """The sandwich's covariance if the rows were independent, and their weights counts."""
        fit, table = self.fit, self.fit.table
        if fit.blocks and fit.study.groupings:
            levels = Absorbed.of(fit.blocks).independent_terms
            return sandwich_of(fit, self.equations, levels, as_independent=True).covariance
        if table.weights_are_counts and not table.has_clusters:
            return self.sandwich.covariance
        return sandwich_of(fit, self.equations, None, as_independent=True).covariance

    def _tests(self, hypotheses: Sequence[Floats]) -> list["Test"]:
        """Each is a matrix on the table's columns, with the intercept's first."""
        if not hypotheses:
            return []
        fit, size = self.fit, len(self.equations.coef)
        errors, smoothing = fit.chosen.fit, fit.blocks and fit.blocks.smoothing
        scale = smoothing.scale if smoothing and errors.estimator.table.has_repeats else None
        covariance = errors.covariance / errors.estimator.design_effect
        padded = [np.pad(R, ((0, 0), (0, size - self.size))) for R in hypotheses]
        pairs = zip(self._local_equation.for_each(padded), padded, strict=True)
        tests = (ScoreTest(rows, R, covariance, fit.study.events, scale) for rows, R in pairs)
        return [self._blended(test) for test in tests]

    def _blended(self, score: ScoreTest) -> "Test":
        R = score.hypothesis[:, : self.size]
        involved, estimate = _involved(R), R @ self.equations.coef[: self.size]
        if self._is_open(R):  # so that its rows show nothing of what they share
            widening = self.sandwich.widening[: self.size][involved].max()
            design_effect = self.fit.chosen.fit.estimator.design_effect * widening**2
            return Test(score, estimate, None, 1.0, design_effect)
        robust = R @ self.sandwich.covariance[: self.size, : self.size] @ R.T
        independent = R @ self._independent[: self.size, : self.size] @ R.T
        design_effect = np.trace(np.linalg.solve(independent, robust)) / len(R)
        return Test(score, estimate, robust, self._weight(involved), design_effect)

    def _is_open(self, hypothesis: Floats) -> bool:
        """Whether it sets rows with no events against others, so that Wald has no test."""
        along = np.linalg.norm(hypothesis @ self.null_space, axis=1)
        return bool(np.any(along > 1e-4 * np.linalg.norm(hypothesis, axis=1)))

    def _is_wanted(self, hypothesis: Floats) -> bool:
        involved = _involved(hypothesis)
        if not involved.any() or not self.is_testable[involved].all():
            return False
        has_df = len(hypothesis) <= self.sandwich.df
        return has_df and (self._is_open(hypothesis) or self._weight(involved) > 0)

    @cached_property
    def _of_coefficients(self) -> dict[int, "Test"]:
        each, has_few = np.eye(self.size)[:, None], self._event_ratios < 2
        slopes = (k for at in self.terms.values() for k in at)
        places = [k for k in slopes if has_few[k] and self._is_wanted(each[k])]
        return dict(zip(places, self._tests([each[k] for k in places]), strict=True))

    @cached_property
    def z(self) -> Mapping[Any, float]:
        """The size of z for each coefficient whose test is not Wald's."""
        return {self.names[k]: np.sqrt(t.statistic()) for k, t in self._of_coefficients.items()}

    @cached_property
    def profiles(self) -> Mapping[Any, Profile]:
        layout, unit, profiles = self.fit.table.layout, self.fit.loss_errors.unit, {}
        for k, test in self._of_coefficients.items():
            estimate, scale = test.estimate.item(), layout.scaling.scale[k - 1]
            per_range = unit * scale / (layout.moments.high - layout.moments.low)[k - 1]
            wald = test.wald
            se = 2 * per_range if wald is None else min(np.sqrt(wald.item()), per_range * 5)
            open_side = np.sign(estimate) * (wald is None)
            farthest = abs(estimate) + _FARTHEST * max(per_range, se)
            found = trace(partial(_z, test), estimate, se, farthest, open_side)
            profiles[self.names[k]] = Profile(found.values / scale, found.z)
        return profiles

    @cached_property
    def of_terms(self) -> Mapping[Any, float]:
        """Chi-squared for each term whose test is not Wald's."""
        each, known = np.eye(self.size), self._of_coefficients
        tests = {name: known.get(at[0]) for name, at in self.terms.items() if len(at) == 1}
        wider = {n: each[at] for n, at in self.terms.items() if len(at) > 1}
        wider = {name: R for name, R in wider.items() if self._is_wanted(R)}
        tests |= zip(wider, self._tests(list(wider.values())), strict=True)
        return {name: test.statistic() for name, test in tests.items() if test}

    @cached_property
    def of_all_terms(self) -> tuple[float, int] | None:
        """Chi-squared for all the slopes that have a test, and their number; None for Wald's."""
        places = np.array([k for at in self.terms.values() for k in at if self.is_testable[k]])
        if not len(places) or not self._weight(places):
            return None
        statistic = self._statistic(np.eye(self.size)[places])
        return None if statistic is None else (statistic, len(places))

    def of_hypothesis(self, hypothesis: Floats) -> float | None:
        """Chi-squared for ``hypothesis @ estimates = 0``; None where Wald's test is to be used.

        The estimates are those of `Uncertainty`.
        """
        places = np.append(0, self.fit.study.columns + 1)
        if np.delete(_involved(hypothesis), places).any():  # a curve, or a grouping's levels
            return None
        return self._statistic(hypothesis[:, places])

    def _statistic(self, hypothesis: Floats) -> float | None:
        return self._tests([hypothesis])[0].statistic() if self._is_wanted(hypothesis) else None


class Test:
    """The score test of one hypothesis, blended with Wald's on the scale of z."""

    def __init__(
        self,
        score: ScoreTest,
        estimate: Floats,
        wald: Floats | None,
        weight: float,
        design_effect: float,
    ) -> None:
        """`wald` is the estimate's covariance, if it has one, and `weight` is the score's."""
        self.score, self.estimate, self.wald = score, estimate, wald
        self.weight, self.design_effect = weight, design_effect
        self._tried: dict[float, Restricted] = {}

    def statistic(self, value: float = 0.0) -> float:
        """Chi-squared for every row of the hypothesis having this value."""
        change = value - self.estimate
        if value not in self._tried:
            nearest = min(self._tried, key=lambda other: abs(other - value), default=None)
            is_nearer = nearest is not None and abs(nearest - value) < np.abs(change).max()
            start = self._tried[nearest].step if nearest is not None and is_nearer else None
            start = start if value else None
            self._tried[value] = self.score.at(change, start, is_rough=value != 0)
        z = self.weight * np.sqrt(self._tried[value].statistic / self.design_effect)
        if self.wald is not None and self.weight < 1:
            z += (1 - self.weight) * np.sqrt(wald_statistic(change, self.wald)[0])
        return float(z**2)


def _z(test: Test, value: float) -> float:
    return float(np.sqrt(test.statistic(value)))


def _involved(hypothesis: Floats) -> Bools:
    return np.asarray(np.abs(hypothesis).max(axis=0) > 1e-8 * np.abs(hypothesis).max())
