"""Competing risks: a fit for each cause, combined into cumulative incidence."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats, check_size
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import Linearised, fixed
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import STEP
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.predictions.lazy import lazily
from svcr_stats.predictions.prediction import Estimates
from svcr_stats.predictions.quantities import Quantity
from svcr_stats.results.analyses import Analyses
from svcr_stats.results.curves import NoData
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.sample import Rows, Sample
from svcr_stats.storage import archive
from svcr_stats.storage.schema import StoredRisks
from svcr_stats.threads import cached_property

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

MIN_EVENTS_FOR_COVARIATES = 5  # fewer barely show a location and a scale


def fit_causes(sample: Sample, fit: Callable[[Sample], Any]) -> "CompetingResults":
    whole = on_scale(sample, "auto")
    causes = {cause: fit(part) for cause, part in parts_by_cause(sample).items()}
    return CompetingResults(causes, data_info(whole), whole)


def parts_by_cause(sample: Sample) -> dict[Any, Sample]:
    """`Sample.by_cause`, with the covariates of a very rare cause all 0, to give it one curve."""
    parts = sample.by_cause()
    for cause, part in parts.items():
        if part.subjects @ part.y.exact < MIN_EVENTS_FOR_COVARIATES:
            parts[cause] = replace(
                part, X=np.zeros(part.X.shape), auxiliary=np.zeros(part.auxiliary.shape)
            )
    return parts


class CompetingResults(Analyses):
    """A fit for each of several competing causes, as `svcr` and `aft` return it.

    Survival and the restricted mean are of being free of every cause.

    Attributes
    ----------
    causes : dict
        Each cause's own fit, with the other causes as censoring. Its coefficients describe that
        cause's hazard. Its curves are not risks, since they ignore the other causes.
    converged : bool
    data : DataInfo
    """

    def __init__(
        self,
        causes: Mapping[Any, Any],
        data: DataInfo,
        sample: Sample | None,
        covariance: Floats | None = None,
    ) -> None:
        self.causes, self.data, self._sample = dict(causes), data, sample
        self._first, self._saved_covariance = next(iter(causes.values())), covariance
        self.design = self._first.design
        self.converged = all(fit.converged for fit in causes.values())

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            raise NoData
        return self._sample

    @property
    def nobs(self) -> int:
        """The number of rows fitted or, with whole-number weights, their sum."""
        return int(self.data.subjects)

    @property
    def llf(self) -> float:
        """The sum of the causes' log-likelihoods; likewise `aic` and `bic`."""
        return float(sum(fit.llf for fit in self.causes.values()))

    @property
    def aic(self) -> float:
        return float(sum(fit.aic for fit in self.causes.values()))

    @property
    def bic(self) -> float:
        return float(sum(fit.bic for fit in self.causes.values()))

    def fit(self, **options: Any) -> "CompetingResults":
        """Fit each cause again with these options changed."""
        causes = {cause: fit.fit(**options) for cause, fit in self.causes.items()}
        return CompetingResults(causes, self.data, self.sample)

    @property
    def _inputs(self) -> tuple[Sample, Any]:
        return self.sample.as_read, self._first._inputs[1]

    def _without_rows(self) -> "CompetingResults":
        causes = {cause: fit._without_rows() for cause, fit in self.causes.items()}
        return CompetingResults(causes, self.data, None, self._joint)

    def _learnt_again(self, sample: Sample) -> "CompetingResults":
        return fit_causes(sample, max(self._fits, key=lambda fit: fit.data.events)._learnt_again)

    @lazily
    def explain(self, new: Any = None) -> pd.DataFrame:
        """As for one cause, with columns by cause and term, and a constant for each cause."""
        rows = self._rows(new)
        parts = {cause: fit.explain(rows) for cause, fit in self.causes.items()}
        table = pd.concat(parts, axis=1, names=["cause", "term"])
        table.attrs["constant"] = {cause: part.attrs["constant"] for cause, part in parts.items()}
        return table

    def _stacked(self, part: Callable[[Any], Any]) -> Any:
        parts = {cause: part(fit) for cause, fit in self.causes.items()}
        return pd.concat(parts, names=["cause", "term"])

    @property
    def params(self) -> pd.Series:
        """The coefficients by cause and term; likewise `bse`, `pvalues` and the two tables."""
        return self._stacked(lambda fit: fit.params)

    @property
    def bse(self) -> pd.Series:
        return self._stacked(lambda fit: fit.bse)

    @property
    def pvalues(self) -> pd.Series:
        return self._stacked(lambda fit: fit.pvalues)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """As for one cause, by cause and level. The causes' frailties are independent."""
        tables = {cause: getattr(fit, "random_effects", {}) for cause, fit in self.causes.items()}
        return {
            name: pd.concat({c: t[name] for c, t in tables.items() if name in t}, names=["cause"])
            for name in dict.fromkeys(name for each in tables.values() for name in each)
        }

    @property
    def variance_components(self) -> pd.DataFrame:
        tables = {cause: fit.variance_components for cause, fit in self.causes.items()}
        return pd.concat(
            {c: table for c, table in tables.items() if len(table)} or tables,
            names=["cause", "grouping"],
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._stacked(lambda fit: fit.conf_int(alpha))

    def test_constancy(self) -> pd.DataFrame:
        """As for one cause, by cause and term. A cause that has no tests is left out."""
        tables = {c: f.test_constancy() for c, f in self.causes.items() if f._root is not None}
        return pd.concat(tables, names=["cause", "term"])

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._stacked(lambda fit: fit.coef_table(alpha))

    @property
    def _limits_df(self) -> float:
        return float(min(fit._limits_df for fit in self.causes.values()))

    @cached_property
    def _joint(self) -> Floats | None:
        """The causes share their subjects, so their influence functions are stacked.

        A penalised fit has none, and is taken to be independent of the others.
        """
        fits = list(self.causes.values())
        fits = [fit for fit in fits if fit._root is not None]
        if self._sample is None or not fits:
            return self._saved_covariance
        ends = np.cumsum([0, *(len(fit._joint) for fit in fits)])
        units = self.data.provenance.rows_given
        totals = np.zeros((units, ends[-1]))
        for fit, start, end in zip(fits, ends, ends[1:], strict=False):
            if (influence := fit._influence) is not None:
                own = unit_totals(influence, fit._as_fitted)
                totals[: len(own), start:end] = own
        joint = totals.T @ totals
        for fit, start, end in zip(fits, ends, ends[1:], strict=False):
            joint[start:end, start:end] = fit._joint
        return joint

    def _distributions(self, rows: Rows) -> list[Distribution]:
        return [fit._distribution(rows) for fit in self.causes.values()]

    def _linearised(self, rows: Rows) -> list[Linearised]:
        return [
            _counted(fit, rows) if fit._root is None else fit._linearised(rows)[0]
            for fit in self.causes.values()
        ]

    def _incidence(self, rows: Rows, times: Any, cause: Any, given: Any) -> Quantity:
        return self._quantity(
            "incidence", rows, self._times(times)[None], given, self._cause(cause)
        )

    @lazily
    def predict_cif(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        cause: Any = None,
        given: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """The chance of having failed from `cause`: a row per subject, a column per time.

        Without `cause`, there is a column per cause and time. `times` and `given` are as for
        `predict_survival`, with which the causes' incidences sum to 1. For limits, see
        `get_prediction`.
        """
        rows = self._rows(new)
        if cause is None:
            every = replace(self._incidence(rows, times, None, given), causes=len(self.causes))
            columns = pd.MultiIndex.from_product(
                [list(self.causes), every.at[0]], names=["cause", "time"]
            )
            check_size(len(rows), len(columns))
            return pd.DataFrame(self._values(every, rows), rows.index, columns, copy=False)
        return self._by_time(self._incidence(rows, times, cause, given), rows)

    @lazily
    def get_prediction(
        self,
        new: Any = None,
        *,
        times: ArrayLike | None = None,
        cause: Any = None,
        horizon: ArrayLike | None = None,
        given: ArrayLike | None = None,
        quantity: str | None = None,
        within: Any = None,
    ) -> Estimates:
        """With their uncertainty: the incidence of `cause` at `times`; without a cause, survival
        there; or the mean restricted to `horizon`. A `quantity` of ``"hazard"`` or
        ``"cumulative_hazard"`` gives that of the cause, or of all together, and ``"mean"`` gives
        the mean time free of every cause. With `within`, it is the risk of `predict_risk`.
        """
        rows = self._rows(new)
        if horizon is not None and (times is not None or cause is not None):
            raise ValueError("horizon is for the time free of every cause. Give it alone.")
        if quantity is not None or within is not None:
            if horizon is not None:
                raise ValueError("quantity and within do not go with horizon.")
            return self._named_quantity(quantity or "risk", rows, times, within, given, cause)
        if horizon is not None:
            return self._with_limits(self._restricted_mean(rows, horizon, given), rows)
        if cause is not None:
            return self._with_limits(self._incidence(rows, times, cause, given), rows)
        survival = self._quantity("survival", rows, self._times(times)[None], given)
        return self._with_limits(survival, rows)

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Every cause's fit as tables. Print it, or use ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.summary import summarise_causes

        parts = {cause: fit.summary(alpha) for cause, fit in self.causes.items()}
        unsure = [cause for cause, fit in self.causes.items() if fit._root is None]
        return summarise_causes(
            self.data, parts, unsure, any(f._groups for f in self.causes.values())
        )

    @property
    def notes(self) -> list[str]:
        """The summary's footnotes."""
        return list(self.summary().notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `load`."""
        archive.write(self._fit, path)

    @property
    def _fit(self) -> StoredRisks:
        fits = tuple(fit._fit for fit in self.causes.values())
        return StoredRisks(tuple(self.causes), fits, self.data, self._joint)

    def __getattr__(self, name: str) -> Any:
        if name == "sample":  # whose own error was one of these
            raise NoData
        if not name.startswith("_") and hasattr(type(self._first), name):
            raise AttributeError(f"{name} belongs to one cause's fit: use causes[...].{name}.")
        raise AttributeError(f"'CompetingResults' object has no attribute {name!r}")

    def __repr__(self) -> str:
        causes = ", ".join(map(str, self.causes))
        return f"<CompetingResults: {self.data.provenance.formula}; causes {causes}>"

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


def _counted(fit: Any, rows: Rows) -> Linearised:
    """For a cause with no limits of its own: its hazard is as unsure as its count of events.

    That is enough for the other causes, whose incidence it lowers only a little.
    """
    here, end = fit._distribution(rows), np.array([[fit.follow_up]])
    shifted = replace(here, location=here.location + STEP * here.scale)
    with np.errstate(all="ignore"):
        rate = np.log(here.log_survival(end) / shifted.log_survival(end)) / STEP
        factors = np.nan_to_num(
            here.scale[:, None] / rate / np.sqrt(fit.data.by_kind[0] or 1), posinf=0
        )
    return replace(fixed(here), factors=factors)
