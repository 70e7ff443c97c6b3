"""Accelerated failure time models, with `svcr`'s formulas and prediction methods."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats
from svcr_stats.classical.lifelines_fits import family_estimates
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import Linearised
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import STEP
from svcr_stats.exceptions import warn
from svcr_stats.formula.reader import read_formula
from svcr_stats.inference.clusters import effective_clusters, withheld
from svcr_stats.inference.coefficients import too_few_events
from svcr_stats.inference.few_events import (
    ErrorLimits,
    LikelihoodRatio,
    LikelihoodRegion,
    weight_of_few,
)
from svcr_stats.inference.sandwich import meat
from svcr_stats.kernels.attribution import term_parts
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear
from svcr_stats.models.coefficients import Coefficients
from svcr_stats.predictions.prediction import critical_value
from svcr_stats.results.competing import fit_causes
from svcr_stats.results.curves import NoData
from svcr_stats.results.predictor import Predictor
from svcr_stats.samples.info import data_info
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.rounding import find_rounding
from svcr_stats.samples.sample import Rows, Sample, check_classical, coefficient_names
from svcr_stats.samples.table import Table
from svcr_stats.specification.identification import (
    NO_MAXIMUM,
    Identification,
    check_not_wide,
    identify,
    independent_columns,
)
from svcr_stats.storage import archive
from svcr_stats.storage.schema import StoredAFT
from svcr_stats.threads import cached_property

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

# Up to this many, limits on quantiles and survival are the likelihood ratio's. From twice as many
# they are survreg's, which are then nearly the same.
_FEW_FAILURES = 50
# The error distribution, and the scale of the response.
FAMILIES = {
    "weibull": ("extreme", "log"),
    "lognormal": ("normal", "log"),
    "loglogistic": ("logistic", "log"),
    "exponential": ("extreme", "log"),
    "normal": ("normal", "identity"),
    "logistic": ("logistic", "identity"),
}


def aft(
    formula: Any, data: Any = None, dist: str = "weibull", *, rounding: str = "auto", **reading: Any
) -> "AFTResults | Any":
    """Fit an accelerated failure time model by maximum likelihood, as R's ``survreg`` does.

    Parameters
    ----------
    formula, data
        As for `svcr`, with any kind of censoring.
    dist : {"weibull", "lognormal", "loglogistic", "exponential", "normal", "logistic"}
        The first four model the log of the response, and the last two the response itself.
    rounding : {"auto", "none"}
        By default, heavily tied times are read as the intervals that they were rounded from, as
        `svcr` reads them. ``"none"`` takes them as exact, as ``survreg`` does.
    **reading
        `weights`, `weight_type`, `subset`, `entry`, `missing` and `functions`, as for `svcr`.

    Returns
    -------
    AFTResults
        Or, with competing risks, a `CompetingResults` of them.
    """
    name = str(dist).lower().replace("-", "").replace("_", "").replace("gaussian", "normal")
    check_choice("dist", name, list(FAMILIES))
    check_choice("rounding", rounding, ["auto", "none"])
    sample = read_formula(formula, data, **reading)
    fit = partial(_fit, dist=name, reads_ties=rounding == "auto")
    return fit_causes(sample, fit) if sample.has_competing_causes else fit(sample)


def aft_by_lifelines(formula: Any, data: Any = None, *, dist: str, **reading: Any) -> "AFTResults":
    """With lifelines' estimates. Ours are its start, and give the standard errors."""
    return _fit(read_formula(formula, data, **reading), dist, reads_ties=False, by_lifelines=True)


def _fit(sample: Sample, dist: str, reads_ties: bool, by_lifelines: bool = False) -> "AFTResults":
    from svcr_stats.classical.likelihood import ERRORS, fit_family
    from svcr_stats.tables.summary import data_notes

    (errors, transform), fixed = FAMILIES[dist], dist == "exponential"
    sample = observed = on_scale(sample, transform)
    check_classical(sample, "The AFT model")
    check_not_wide(sample)
    rounding = find_rounding(InMemory([sample]), sample) if reads_ties else None
    sample = rounding.read(sample) if rounding and rounding.words else sample
    data, table = data_info(observed), Table.of(sample)
    identification = identify(table, sample.design.columns, free_scale=not fixed)
    if data.clusters:
        effective = effective_clusters(table, data.clusters)
        identification = withheld(identification, effective, sample.design.columns)
    scaled = identification.scaling(sample.X)
    used = independent_columns(scaled)
    found = fit_family(sample.target, scaled[:, used], sample.counts, errors, fixed)
    if by_lifelines:
        given = sample.target, scaled[:, used], sample.counts, errors, found.params
        found = replace(found, params=family_estimates(*given))
    robust = sample.clusters is not None or not sample.weights_are_counts
    covariance = meat(found.influence, sample) if robust else found.covariance
    # Aliased columns stay at zero with no variance.
    place = np.eye(scaled.shape[1] + 2)[:, [0, *(used + 1), -1]]
    estimates, joint = place @ found.params, place @ covariance @ place.T
    location = estimates[0] + scaled @ estimates[1:-1] + sample.offset
    scale = np.full(len(sample), np.exp(estimates[-1]))
    fitted = Distribution(location, scale, ERRORS[errors], sample.log)
    llf = float(sample.weights @ fitted.log_likelihood(sample.y))
    unbounded = NO_MAXIMUM in identification.notes
    if not (found.converged or unbounded):
        warn(f"The {dist} model did not converge. Use fewer terms, or another distribution.")
    notes = [*identification.notes, *data_notes(data, is_rounded=sample is not observed)]
    if why := too_few_events(table.events):
        notes.insert(0, f"No standard errors or p-values: {why}.")
    if why or unbounded:
        joint[:] = np.nan
    stored = StoredAFT(
        design=sample.design,
        data=data,
        dist=dist,
        identification=identification,
        estimates=estimates,
        covariance=joint,
        llf=llf,
        aic=2 * (len(used) + 2 - fixed) - 2 * llf,
        converged=found.converged and not unbounded,
        notes=tuple(notes),
        tuning=None,
        region=None,
        rounding=rounding.words if rounding else "",
    )
    return AFTResults(stored, (observed, sample), found.influence @ place.T)


class AFTResults(Predictor, Coefficients):
    """A fitted AFT model. Its coefficients are on the same scale as SVCR's.

    Attributes
    ----------
    dist : str
    scale : float
        Of the errors, as in ``survreg``. A Weibull's shape is its reciprocal.
    llf : float
        The log-likelihood, of the response in its own units.
    aic : float
    converged : bool
        False too if the likelihood has no maximum.
    notes : list of str
        What is not identified or is withheld, and why.
    tuning : DataFrame or None
        Each family's cross-validated AAE, if `baselines.best_aft` chose this one.
    """

    _chooser: Callable[[Sample], Any] | None = None  # of the family, if the data chose it

    def __init__(
        self,
        fit: StoredAFT,
        samples: tuple[Sample, Sample] | None = None,
        influence: Floats | None = None,
    ) -> None:
        """`samples` are the rows as they were observed, and with any rounding read."""
        self._stored, self._samples, self._row_influence = fit, samples, influence
        self.design, self.data, self.dist = fit.design, fit.data, fit.dist
        self._identification, self._estimates = fit.identification, fit.estimates
        self.scale, self.llf, self.aic = float(np.exp(fit.estimates[-1])), fit.llf, fit.aic
        self.converged, self.notes, self.tuning = fit.converged, list(fit.notes), fit.tuning

    @property
    def _fit(self) -> StoredAFT:
        return replace(self._stored, tuning=self.tuning, region=self._region)

    @cached_property
    def _region(self) -> LikelihoodRegion | None:
        """None with many events, and where the likelihood cannot be taken at its word."""
        from svcr_stats.classical.region import likelihood_region

        if self._samples is None:
            return self._stored.region
        sample, events = self._as_fitted, self.data.events
        is_plain = sample.clusters is None and sample.weights_are_counts and self.converged
        if not (
            is_plain
            and self._root is not None
            and 2 * sample.X.shape[1] <= events < 2 * _FEW_FAILURES
        ):
            return None
        residuals, errors = self._distribution(sample).residuals(sample.y), FAMILIES[self.dist][0]
        given = self._design(sample)[:, 1:], sample.counts, errors, np.sqrt(self._joint[-1, -1])
        return likelihood_region(residuals, *given)

    @property
    def _weight_of_few(self) -> float:
        return weight_of_few(self.data.events / _FEW_FAILURES) if self._region else 0.0

    def _limits_with_few(self, rows: Rows) -> ErrorLimits:
        assert self._region
        return LikelihoodRatio(self._region, self._design(rows))

    @property
    def _limits_df(self) -> float:
        return self._df

    @property
    def _joint(self) -> Floats:
        return self._stored.covariance

    @property
    def _influence(self) -> Floats | None:
        return self._row_influence

    @property
    def sample(self) -> Sample:
        if self._samples is None:
            raise NoData
        return self._samples[0]

    @property
    def _as_fitted(self) -> Sample:
        return self._samples[1] if self._samples else self.sample

    @property
    def _reads_rounding(self) -> bool:
        return bool(self._stored.rounding)

    @property
    def _parameters(self) -> float:
        return self.aic / 2 + self.llf

    @property
    def _reported(self) -> Floats:
        return np.asarray(block_diag(self._identification.scaling.to_coefficients(), 1))

    def _without_rows(self) -> "AFTResults":
        return AFTResults(self._fit)

    def _refitted(self, sample: Sample) -> Any:
        return _fit(sample, self.dist, self._reads_rounding)

    def _learnt_again(self, sample: Sample) -> Any:
        return (self._chooser or self._refitted)(sample)

    def _term_parts(self, X: Floats) -> tuple[Floats, float]:
        intercept, *slopes = self._estimates[:-1]
        f = KernelExpansion(
            self._identification.scaling, Linear(), None, np.array(slopes), intercept
        )
        return term_parts(f, self.design, X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `load`."""
        archive.write(self._fit, path)

    @property
    def params(self) -> pd.Series:
        """The coefficients, "Intercept" first. On log time, log time ratios."""
        values = self._identification.scaling.to_coefficients() @ self._estimates[:-1]
        return pd.Series(values, coefficient_names(self.design))

    @property
    def _known(self) -> Identification:
        return self._identification

    def _covariance(self) -> Floats:
        unscale = self._identification.scaling.to_coefficients()
        covariance = unscale @ self._joint[:-1, :-1] @ unscale.T
        unknown = self._identification.unknown_coefficients
        covariance[unknown] = covariance[:, unknown] = np.nan
        return np.asarray(covariance)

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The scale and, for the Weibull and log-logistic, the shape, with confidence limits."""
        margin = critical_value(alpha, self._df) * np.sqrt(self._joint[-1, -1])
        rows = {"scale": self.scale * np.exp([0, -margin, margin])}
        if self.dist in ("weibull", "loglogistic"):
            rows["shape"] = 1 / rows["scale"][[0, 2, 1]]
        return pd.DataFrame(rows, ["estimate", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]).T

    def _function(self, X: Floats) -> Floats:
        return np.asarray(
            self._estimates[0] + self._identification.scaling(X) @ self._estimates[1:-1]
        )

    def _distribution(self, rows: Rows) -> Distribution:
        from svcr_stats.classical.likelihood import ERRORS

        errors = ERRORS[FAMILIES[self.dist][0]]
        return Distribution(
            self._location(rows), np.full(len(rows), self.scale), errors, self.data.log
        )

    def _design(self, rows: Rows) -> Floats:
        return np.column_stack([np.ones(len(rows)), self._identification.scaling(rows.X)])

    def _linearised(self, rows: Rows) -> list[Linearised]:
        here, unknown = self._distribution(rows), self._identification.unknown(rows.X)
        wider = replace(here, scale=here.scale * np.exp(STEP))
        none = np.zeros(len(unknown))
        return [
            Linearised(
                here,
                self._design(rows),
                [wider],
                lambda e: self.scale * e[..., None],
                rows.X[:, :0],
                none,
                unknown,
            )
        ]

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The fit as tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.display import Grid, TextSummary, number
        from svcr_stats.tables.summary import coefficient_grid, data_lines

        chosen = "" if self.tuning is None else " (lowest cross-validated AAE)"
        lines = [
            *data_lines(self.data),
            *([["Ties:", self._stored.rounding]] if self._reads_rounding else []),
            ["Distribution:", self.dist + chosen],
            ["Log-likelihood:", f"{self.llf:.3f}"],
            ["AIC:", f"{self.aic:.3f}"],
            ["Converged:", "yes" if self.converged else "NO"],
        ]
        grids = [Grid(lines), coefficient_grid(self.coef_table(alpha), self.data)]
        if self.dist != "exponential":
            grids.append(Grid.of(self.scale_table(alpha), lambda _, value: number(value)))
        return TextSummary("Accelerated Failure Time Regression", grids, self.notes)

    def __repr__(self) -> str:
        return f"<AFTResults: {self.data.provenance.formula}; {self.dist}, {self.nobs:,} subjects>"

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())
