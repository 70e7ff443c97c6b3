"""The one route from a quantity to its confidence limits.

They are the delta method's, symmetric on the scale on which the quantity's range has no ends.
Survival, risk, the cumulative hazard and the quantiles are all read off one `Curve`, whose limits
are symmetric in the v of the errors' `family`. With few events, they are drawn towards those of
`inference.few_events`: a curve's in any model, and every quantity's in a named family.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from svcr_stats.arrays import STEP, Floats
from svcr_stats.data.paths import Paths
from svcr_stats.distributions.cells import cumulative_hazard, first_time
from svcr_stats.distributions.delta import Derivatives, Linearised, delta_method, limits
from svcr_stats.distributions.distribution import Distribution, ErrorDistribution
from svcr_stats.distributions.family import LOGISTIC, hazard_of, link_of
from svcr_stats.inference.few_events import FEW_EVENTS, FEW_FAILURES, stabilised, weight_of_few
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.quantities import OfHazard, Quantile, Quantity
from svcr_stats.samples.sample import Rows

SIDES = np.reshape([-1, 1], (2, 1, 1))


class Limits(NamedTuple):
    estimate: Floats
    se: Floats
    ci_lower: Floats
    ci_upper: Floats


@np.errstate(all="ignore")
def with_limits(
    model: PredictiveModel, quantity: Quantity, rows: Rows, z: float, paths: Paths | None = None
) -> Limits:
    if isinstance(quantity, Quantile):
        return Curve(model, rows, quantity.given).quantiles(quantity.at, z)
    if isinstance(quantity, OfHazard) and quantity.cause is None:
        return Curve(model, rows, quantity.given, paths).at_times(quantity, z)
    found = model.estimate(quantity, rows)
    ends = np.array(limits(found.value, found.se, z, *quantity.range(model.data.log)))
    if not model.causes and (region := model.only.region):
        few = region.extremes(lambda other: quantity([other]), model.only.linearised(rows), z)
        ends = _between(ends, few, weight_of_few(model.data.events / FEW_FAILURES))
    return Limits(found.value, found.se, *ends)


class Curve:
    """Some subjects' cumulative hazard H of any event, from `given` on or along their `paths`.

    A place on it is named by the error e at which ``-errors.logsf(e) = H``. For one kind of event,
    seen from the origin, that is the subject's own standardised error.
    """

    def __init__(
        self, model: PredictiveModel, rows: Rows, given: Floats | None, paths: Paths | None = None
    ) -> None:
        self.model, self.causes, self.paths = model, model.linearised(rows), paths
        self.here = [cause.distribution for cause in self.causes]
        self.start = given if paths is None else paths.begins(given)
        self.is_one = len(self.here) == 1 and paths is None
        self.is_plain = self.is_one and given is None
        self.errors: ErrorDistribution = LOGISTIC if model.causes else self.here[0].errors

    def hazard(self, times: Floats, causes: Sequence[Distribution] = ()) -> Floats:
        """By these distributions in place of the fitted ones, if there are any."""
        ends = times if self.paths is None else self.paths.ends(times)
        each = [cumulative_hazard(d.log_survival, ends, self.start) for d in causes or self.here]
        hazard = np.sum(each, axis=0)
        return np.asarray(hazard if self.paths is None else self.paths.sums @ hazard)

    def error(self, times: Floats, causes: Sequence[Distribution] = ()) -> Floats:
        if self.is_plain:
            return (causes or self.here)[0].error(times)
        return np.asarray(self.errors.ilogsf(-self.hazard(times, causes)))

    def time(self, error: Floats) -> Floats:
        if self.is_plain:
            return self.here[0].response(error)
        if self.is_one and self.start is not None:
            return self.here[0].time_of(-self.errors.logsf(error), self.start)
        return first_time(self.hazard, -self.errors.logsf(error), self.model.data.log)

    def se(self, error: Floats) -> Floats:
        """Of the place that is estimated to be at `error`, in units of the error."""
        if not self.is_plain:
            return self._hazard_se(self.time(error)) / _rate_of(self.errors, error)
        (cause,) = self.causes
        found = delta_method(error, [cause.of_quantiles(error)], [cause], self.model.root)
        return np.asarray(found.se / cause.distribution.scale[:, None])

    def _hazard_se(self, times: Floats) -> Floats:
        ends, derivatives = times if self.paths is None else self.paths.ends(times), []
        for cause in self.causes:
            own = _of_hazard(cause, ends if self.start is None else np.maximum(ends, self.start))
            if self.start is not None:
                own = Derivatives(*map(np.subtract, own, _of_hazard(cause, self.start)))
            derivatives.append(own)
        sums = None if self.paths is None else self.paths.sums
        values = derivatives[0].by_location
        return delta_method(values, derivatives, self.causes, self.model.root, sums).se

    def quantiles(self, q: Floats, z: float) -> Limits:
        error = self.errors.ppf(q) + np.zeros((len(self.here[0].scale), 1))
        times, se = self.time(error), self.se(error)

        def of_quantile(other: Distribution) -> Floats:
            return self.error(other.quantile(q, self.start))

        ends = self._with_few(error + SIDES * z * se, error, z, of_quantile, lambda e: e)
        rate = (self.time(error + STEP) - times) / STEP
        return Limits(times, se * rate, self.time(ends[0]), self.time(ends[1]))

    def at_times(self, quantity: OfHazard, z: float) -> Limits:
        times, errors = quantity.at, self.errors
        hazard = self.hazard(times)
        is_sure = (hazard == 0) | (hazard >= 1e300)
        error = np.where(is_sure, 0, self.error(times))
        se = self.se(error) * _rate_of(errors, error) if self.is_plain else self._hazard_se(times)
        se = np.where(is_sure, 0, se)

        def link(error: Floats) -> Floats:
            return np.clip(link_of(-errors.logsf(error), errors.tail), -700, 1e300)

        margin = z * se * errors.tail / -np.expm1(-errors.tail * hazard)
        ends = link_of(hazard, errors.tail) + SIDES * margin
        ends = self._with_few(ends, error, z, lambda other: self.error(times, [other]), link)
        ends = quantity.of_hazard(np.where(is_sure, hazard, hazard_of(ends, errors.tail)))
        value = quantity.of_hazard(hazard)
        return Limits(
            value, se * np.abs(quantity.slope(hazard)), ends.min(axis=0), ends.max(axis=0)
        )

    def _with_few(
        self,
        ends: Floats,
        error: Floats,
        z: float,
        error_by: Callable[[Distribution], Floats],
        on_scale: Callable[[Floats], Floats],
    ) -> Floats:
        """`error_by` gives the place that another distribution would give for `error`."""
        if not self.model.causes and (region := self.model.only.region):
            few = region.extremes(error_by, self.causes[0], z)
            return _between(
                ends, on_scale(few), weight_of_few(self.model.data.events / FEW_FAILURES)
            )
        if weight := weight_of_few(self.model.events / FEW_EVENTS):
            return _between(ends, on_scale(stabilised(self.se, error, z)), weight)
        return ends


def _between(usual: Floats, few: Floats, weight: float) -> Floats:
    mixed = few if weight == 1 else (1 - weight) * usual + weight * few
    return np.where(np.isnan(usual), np.nan, mixed)


def _rate_of(errors: ErrorDistribution, error: Floats) -> Floats:
    return np.asarray(np.exp(errors.logpdf(error) - errors.logsf(error)))


def _of_hazard(cause: Linearised, times: Floats) -> Derivatives:
    """Of one cause's H at each time. It falls by its hazard as its quantile rises."""
    here = cause.distribution
    is_end = np.isinf(error := here.error(times))
    error = np.where(is_end, 0, error)
    rate, quantiles = -_rate_of(here.errors, error) * ~is_end, cause.of_quantiles(error)
    rate /= here.scale[:, None]
    return Derivatives(rate * quantiles.by_location, rate[..., None] * quantiles.by_others)
