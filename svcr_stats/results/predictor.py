"""The predictions of a fit with one kind of event, which SVCR and the AFT models share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats, Ints, check_size
from svcr_stats.data.arguments import read_probabilities
from svcr_stats.distributions.delta import delta_method
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.inference.few_events import ErrorLimits
from svcr_stats.inference.misfit import Misfit
from svcr_stats.predictions.lazy import lazily
from svcr_stats.predictions.prediction import Estimates, Prediction
from svcr_stats.results.analyses import Analyses
from svcr_stats.samples.sample import Rows, Sample, where_known
from svcr_stats.validation import residuals


class Predictor(Analyses):
    """A fitted model that gives each subject a distribution of the response."""

    _errors_are_held_out = False  # if so, it already holds the error in estimating the median

    @property
    def _reads_rounding(self) -> bool:
        return False

    @property
    def _misfit(self) -> Misfit | None:
        """None for a model that is to be taken at its word."""
        return None

    @property
    def _as_fitted(self) -> Sample:
        """`sample`, with any pieces that the model joined and any values it read as intervals."""
        return self.sample

    def _for_own_curves(self, others: Ints) -> tuple[Sample, Ints] | None:
        """The rows that show a level's curve, and the stratum of each; None if none can.
        The levels do not differ in the columns `others`."""
        return self._as_fitted, np.zeros(len(self._as_fitted), np.intp)

    @property
    @abstractmethod
    def _influence(self) -> Floats | None:
        """Of a subject in each row of `_as_fitted`, on the estimates of `_joint`."""

    @abstractmethod
    def _function(self, X: Floats) -> Floats: ...

    @abstractmethod
    def _distribution(self, rows: Rows) -> Distribution: ...

    @property
    @abstractmethod
    def _weight_of_few(self) -> float:
        """Of `_limits_with_few` events, against the delta method's."""

    @abstractmethod
    def _limits_with_few(self, rows: Rows) -> ErrorLimits: ...

    def _error_se(self, rows: Rows) -> Callable[[Floats], Floats]:
        """For (n, k) errors, the standard errors of the quantiles there, in each row's scale."""
        (cause,) = self._linearised(rows)

        def se(error: Floats) -> Floats:
            found = delta_method(error, [cause.of_quantiles(error)], [cause], self._root)
            return np.asarray(found.se / cause.distribution.scale[:, None])

        return se

    def _distributions(self, rows: Rows) -> list[Distribution]:
        return [self._distribution(rows)]

    def _group_effects(self, rows: Rows) -> dict[str, Floats]:
        """By the name of each grouping's term."""
        return {}

    def _location(self, rows: Rows) -> Floats:
        f = self._function(rows.X) + sum(self._group_effects(rows).values())
        return where_known(f + rows.offset, rows, self.data.provenance)

    @lazily
    def decision_function(self, new: Any = None) -> pd.Series:
        """``f(x)`` plus any offset, on the model's scale: for `Surv`, on log time."""
        rows = self._rows(new)
        return pd.Series(self._location(rows), rows.index, name="score")

    @abstractmethod
    def _term_parts(self, X: Floats) -> tuple[Floats, float]:
        """A column for each term of the design, and what must be added to their sum to give f."""

    @lazily
    def explain(self, new: Any = None) -> pd.DataFrame:
        """Each term's part in each row's `decision_function`, against the average fitted row.

        A row sums to that function, less the constant in ``attrs["constant"]``. For `Surv`, a part
        is the log of a time ratio, so a negative one shortens life. Terms that act together, as
        they can in a kernel, share their joint effect by Shapley's rule.

        Returns
        -------
        DataFrame
            A column for each term, frailty and ``strata()``, and for any ``offset``.
        """
        rows = self._rows(new)
        check_size(len(rows), len(self.design.terms))
        parts, constant = self._term_parts(rows.X)
        table = pd.DataFrame(parts, rows.index, [t.name for t in self.design.terms], copy=False)
        for name, effects in self._group_effects(rows).items():
            table[name] = effects
        if getattr(self.design, "offsets", ()) or getattr(self.design, "has_offset", False):
            table["offset"] = rows.offset
        table.iloc[np.isnan(where_known(rows.offset, rows, self.data.provenance))] = np.nan
        table.attrs["constant"] = constant
        return table

    def distribution(self, new: Any = None) -> Distribution:
        """Each subject's location and scale, and the error distribution."""
        rows = self._rows(new)
        return replace(self._distribution(rows), labels=rows.index)

    @lazily
    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        return self.predict_quantile(new, 0.5).iloc[:, 0].rename("median")

    @lazily
    def predict_quantile(
        self, new: Any = None, q: ArrayLike = 0.5, given: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The time by which a share `q` has had the event: a row per subject, a column per `q`.

        With `given`, it is a share of those who outlived that time. The result still counts from
        the origin, so less `given` it is the life that remains.
        """
        rows, shares = self._rows(new), read_probabilities(q, "q")
        values = self._values(self._quantity("quantile", rows, shares[None], given), rows)
        return pd.DataFrame(values, rows.index, pd.Index(shares, name="q"), copy=False)

    @property
    def resid(self) -> pd.Series:
        """On the model's scale, the signed distance from f to a row's interval; 0 inside it."""
        return self.residuals("response")

    def residuals(self, type: str = "martingale") -> pd.Series | pd.DataFrame:
        """A value for each fitted row, under any kind of censoring.

        Parameters
        ----------
        type : str
            - ``"cox-snell"``: the cumulative hazard from entry to exit, averaged over any interval.
            - ``"martingale"``: the event less that. It is positive for one who failed early.
            - ``"deviance"``: the martingale residual made more symmetric, with the same sign.
            - ``"response"``: `resid`, which is positive for one who lived long.
            - ``"dfbeta"``: a column per coefficient, for about how much the row raises it. With
              frequency weights it is one subject's. Sum it over a subject's pieces.
            - ``"dfbetas"``: the same in standard errors.
        """
        return residuals.residuals(self, self.sample, type)

    def influence(self) -> pd.DataFrame:
        """For each fitted row, Cook's distance ``cooks_d`` and then its ``"dfbetas"``."""
        return residuals.influence(self)

    @lazily
    def get_prediction(
        self,
        new: Any = None,
        *,
        q: ArrayLike | None = None,
        times: ArrayLike | None = None,
        horizon: ArrayLike | None = None,
        given: ArrayLike | None = None,
        start: str | None = None,
        id: str | None = None,
        quantity: str | None = None,
        within: Any = None,
    ) -> Prediction | Estimates:
        """With their uncertainty: the median, the quantiles `q`, the survival at `times`, or the
        mean restricted to `horizon`. A `quantity` of ``"hazard"`` or ``"cumulative_hazard"`` gives
        that at `times`, and ``"mean"`` gives the whole mean. With `within`, it is the risk of
        `predict_risk`. The other arguments are those of `predict_survival`.
        """
        if sum(asked is not None for asked in (q, times, horizon)) > 1:
            raise ValueError(
                "Give q for quantiles, times for survival probabilities or horizon for the "
                "restricted mean, but not both or all."
            )
        if quantity is not None or within is not None:
            if any(asked is not None for asked in (q, horizon, start, id)):
                raise ValueError("quantity and within do not go with q, horizon, start or id.")
            return self._named_quantity(quantity or "risk", self._rows(new), times, within, given)
        if start is not None or id is not None:
            if times is None:
                raise ValueError("start and id are for survival along a path. Give times too.")
            return self._along_paths(new, times, given, start, id, sure=False)
        rows = self._rows(new)
        if horizon is not None:
            return self._with_limits(self._restricted_mean(rows, horizon, given), rows)
        shares = read_probabilities(0.5 if q is None else q, "q")
        name, at = ("quantile", shares) if times is None else ("survival", self._times(times))
        if given is not None:
            return self._with_limits(self._quantity(name, rows, at[None], given), rows)
        check_size(len(rows), np.size(at))
        return Prediction(
            rows=rows,
            distribution_of=self._distribution,
            error_se=self._error_se,
            limits_with_few=self._limits_with_few,
            weight_of_few=self._weight_of_few,
            errors_are_held_out=self._errors_are_held_out,
            data=self.data,
            df=self._prediction_df,
            q=None if q is None else at,
            times=None if times is None else at,
        )
