"""The rates of a repeated event: their level under a frailty, and how far subjects differ."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import least_squares

from svcr_stats.arrays import Floats, Ints
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.states import over_frailty
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.parts import Keyed, Parts, summed_by_key
from svcr_stats.samples.pieces import subjects_of
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.samples.sketch import Sketch

_RATES_SD = 1.0  # of a weak prior on those, in scales and in the log of the scale
Function = Callable[[Sample], Floats]  # f


def predictive(f: Function, errors: ErrorModel, rows: Sample) -> Distribution:
    return errors.predictive(f(rows), rows, rows.log)


def with_rates(parts: Parts[Sample], f: Function, errors: ErrorModel) -> ErrorModel:
    """With the mixture's `of_rates` such that as many events are expected as were seen, both before
    the median event and after it."""
    assert errors.mixture
    mixture, middle = errors.mixture, parts.total(_event_times).quantiles(np.array([0.5])).item()

    def moved(params: Floats) -> ErrorModel:
        of_rates = errors.unit * params[0].item(), params[1].item()
        return replace(errors, mixture=replace(mixture, of_rates=of_rates))

    def misses(params: Floats) -> Floats:
        seen, expected = parts.total(
            partial(_by_half, partial(predictive, f, moved(params)), middle)
        )
        return np.append(
            np.sqrt(seen) * np.log((seen + 0.5) / (expected + 0.5)), params / _RATES_SD
        )

    return moved(least_squares(misses, np.zeros(2), ftol=1e-3).x)


def _event_times(rows: Sample) -> Sketch:
    return Sketch.of(rows.y.upper, rows.weights * (rows.y.upper < np.inf))


def _by_half(fitted: Callable[[Sample], Distribution], middle: float, rows: Sample) -> Floats:
    y, here, is_early = rows.y, fitted(rows), rows.y.upper <= middle
    early = Bounds(
        np.minimum(y.lower, middle),
        np.where(is_early, y.upper, np.inf),
        np.minimum(y.start, middle),
    )
    before, whole = (_exposure(here, each) for each in (early, y))
    sums = [[is_early, (y.upper < np.inf) & ~is_early], [before, whole - before]]
    return np.asarray(np.array(sums) @ rows.weights)


def _exposure(fitted: Distribution, y: Bounds) -> Floats:
    return over_frailty(lambda given: given[0].exposure(y), [fitted], np.ones(1, bool))


def heterogeneity(
    parts: Parts[Sample], fitted: Callable[[Sample], Distribution]
) -> tuple[float, float]:
    """The variance v of a factor on each subject's rate: in a known group, and in a new one.

    A count N with the mean m has the variance ``m + v m^2``, so v is ``sum (N - m)^2 - N`` over
    ``sum m^2``.
    """
    excess, squares = parts.by_key(partial(_counts, fitted), _moments, 5)
    known, new = np.maximum(excess / squares, 0).tolist()
    return known, new


def _counts(fitted: Callable[[Sample], Distribution], rows: Sample) -> Keyed:
    subjects = subjects_of(rows)
    means = [_exposure(fitted(own), rows.y) for own in (rows, as_new_groups(rows))]
    columns = np.column_stack([np.ones(len(rows)), rows.weights, rows.y.upper < np.inf, *means])
    return rows.positions if subjects is None else subjects, columns


def _moments(subjects: Ints, rows: Floats) -> Floats:
    sums = summed_by_key(subjects, rows)[1]
    weights, (events, means) = sums[:, 1] / sums[:, 0], np.hsplit(sums[:, 2:], [1])
    return np.array([weights @ ((events - means) ** 2 - events), weights @ means**2])
