"""Accelerated failure time models, as a `Transition`: as a file keeps it, and as it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import STEP, Floats
from svcr_stats.classical.lifelines_fits import family_estimates
from svcr_stats.classical.likelihood import ERRORS, fit_family
from svcr_stats.classical.region import likelihood_region
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import Linearised
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.exceptions import warn
from svcr_stats.hypotheses.constancy import constancy_tests
from svcr_stats.inference.clusters import effective_clusters, withheld
from svcr_stats.inference.coefficients import too_few_events
from svcr_stats.inference.few_events import FEW_FAILURES, LikelihoodRegion
from svcr_stats.inference.records import Covariance
from svcr_stats.inference.sandwich import meat
from svcr_stats.kernels.attribution import term_parts
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear
from svcr_stats.models.svcr import fit_svcr
from svcr_stats.models.transition import Transition
from svcr_stats.samples.description import data_notes
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.rounding import find_rounding
from svcr_stats.samples.sample import Design, Rows, Sample, check_classical, coefficient_names
from svcr_stats.samples.table import Table
from svcr_stats.specification.identification import (
    NO_MAXIMUM,
    Identification,
    check_not_wide,
    identify,
    independent_columns,
)
from svcr_stats.specification.options import Options
from svcr_stats.threads import cached_property

# The error distribution, and the scale of the response.
FAMILIES = {
    "weibull": ("extreme", "log"),
    "lognormal": ("normal", "log"),
    "loglogistic": ("logistic", "log"),
    "exponential": ("extreme", "log"),
    "normal": ("normal", "identity"),
    "logistic": ("logistic", "identity"),
}


@dataclass(eq=False, repr=False, kw_only=True)
class AFTModel(Transition):
    design: Design
    data: DataInfo
    family: str
    identification: Identification
    estimates: Floats  # the intercept, the slopes of standardised columns, and the log scale
    joint: Floats
    llf: float
    aic: float
    converged: bool
    notes: tuple[str, ...]
    tuning: pd.DataFrame | None
    region: LikelihoodRegion | None
    rounding: str  # as for `ErrorInfo`

    @property
    def scale(self) -> float:
        return float(np.exp(self.estimates[-1]))

    @cached_property
    def parameters(self) -> float:
        return self.aic / 2 + self.llf

    @cached_property
    def reads_rounding(self) -> bool:
        return bool(self.rounding)

    @cached_property
    def df(self) -> float:
        return self.data.df

    @cached_property
    def covariance(self) -> Covariance:
        unscale = self.identification.scaling.to_coefficients()
        matrix = unscale @ self.joint[:-1, :-1] @ unscale.T
        unknown = self.identification.unknown_coefficients
        matrix[unknown] = matrix[:, unknown] = np.nan
        return Covariance(matrix, self.notes)

    @property
    def params(self) -> pd.Series:
        values = self.identification.scaling.to_coefficients() @ self.estimates[:-1]
        return pd.Series(values, coefficient_names(self.design))

    def log_scales(self) -> pd.DataFrame:
        table = [[self.estimates[-1], np.sqrt(self.joint[-1, -1])]]
        return pd.DataFrame(table, ["scale"], ["estimate", "se"])

    def scale_table(self, alpha: float) -> pd.DataFrame:
        table = super().scale_table(alpha)
        if self.family in ("weibull", "loglogistic"):
            table.loc["shape"] = 1 / table.to_numpy()[0, [0, 2, 1]]
        return table

    def reported(self) -> Floats:
        return np.asarray(block_diag(self.identification.scaling.to_coefficients(), 1))

    def function(self, X: Floats) -> Floats:
        return np.asarray(self.estimates[0] + self.identification.scaling(X) @ self.estimates[1:-1])

    def term_parts(self, X: Floats) -> tuple[Floats, float]:
        slopes, intercept = self.estimates[1:-1], self.estimates[0]
        f = KernelExpansion(self.identification.scaling, Linear(), None, slopes, intercept)
        return term_parts(f, self.design, X)

    def distribution(self, rows: Rows) -> Distribution:
        scale, errors = np.full(len(rows), self.scale), ERRORS[FAMILIES[self.family][0]]
        return Distribution(self.location(rows), scale, errors, self.data.log)

    def linearised(self, rows: Rows) -> Linearised:
        here = self.distribution(rows)
        return Linearised(
            distribution=here,
            design=np.column_stack([np.ones(len(rows)), self.identification.scaling(rows.X)]),
            moved=[replace(here, scale=here.scale * np.exp(STEP))],
            quantile_gradient=lambda error: self.scale * error[..., None],
            factors=rows.X[:, :0],
            own=np.zeros(len(rows)),
            unknown=self.identification.unknown(rows.X),
        )

    def without_rows(self) -> "AFTModel":
        return AFTModel(**{field.name: getattr(self, field.name) for field in fields(AFTModel)})


class FittedAFT(AFTModel):
    """By maximum likelihood; or with lifelines' estimates, of which ours are the start."""

    chooser: Callable[[Sample], Transition] | None = None  # of the family, if the data chose it

    def __init__(
        self, sample: Sample, dist: str, rounding: str, by_lifelines: bool = False
    ) -> None:
        name = str(dist).lower().replace("-", "").replace("_", "").replace("gaussian", "normal")
        check_choice("dist", name, list(FAMILIES))
        check_choice("rounding", rounding, ["auto", "none"])
        self.family, self.design = name, sample.design
        self.rows = on_scale(sample, FAMILIES[name][1])
        check_classical(self.rows, "The AFT model")
        check_not_wide(self.rows)
        ties = find_rounding(InMemory([self.rows]), self.rows) if rounding == "auto" else None
        self.rounding, self.data = ties.words if ties else "", data_info(self.rows)
        self._read = ties.read(self.rows) if ties and ties.words else self.rows

        table, is_fixed = Table.of(self._read), name == "exponential"
        known = identify(table, self.design.columns, free_scale=not is_fixed)
        if clusters := self.data.clusters:
            known = withheld(known, effective_clusters(table, clusters), self.design.columns)
        self.identification, has_maximum = known, NO_MAXIMUM not in known.notes
        self.converged = self._maximise(is_fixed, by_lifelines) and has_maximum
        if has_maximum and not self.converged:
            warn(f"The {name} model did not converge. Use fewer terms, or another distribution.")
        why = too_few_events(table.events)
        self.notes = (
            *([f"No standard errors or p-values: {why}."] if why else ()),
            *known.notes,
            *data_notes(self.data, is_rounded=self.reads_rounding),
        )
        if why or not has_maximum:
            self.joint[:] = np.nan

    def _maximise(self, is_fixed: bool, by_lifelines: bool) -> bool:
        """Set the estimates and all that follows from them; and say if the search converged."""
        sample, errors = self._read, FAMILIES[self.family][0]
        scaled = self.identification.scaling(sample.X)
        used = independent_columns(scaled)
        given = sample.target, scaled[:, used], sample.counts, errors
        found = fit_family(*given, is_fixed)
        is_robust = sample.clusters is not None or not sample.weights_are_counts
        covariance = meat(found.influence, sample) if is_robust else found.covariance
        # Aliased columns stay at zero with no variance.
        place = np.eye(scaled.shape[1] + 2)[:, [0, *(used + 1), -1]]
        params = family_estimates(*given, found.params) if by_lifelines else found.params
        self.estimates, self.joint = place @ params, place @ covariance @ place.T
        self._influence = found.influence @ place.T
        self.llf = float(sample.weights @ self.distribution(sample).log_likelihood(sample.y))
        self.aic = 2 * (len(used) + 2 - is_fixed) - 2 * self.llf
        return found.converged

    @cached_property
    def region(self) -> LikelihoodRegion | None:
        """None with many events, and where the likelihood cannot be taken at its word."""
        sample = self._read
        is_plain = sample.clusters is None and sample.weights_are_counts and self.converged
        has_few = 2 * sample.X.shape[1] <= self.data.events < 2 * FEW_FAILURES
        if not (is_plain and has_few and self.has_limits):
            return None
        residuals = self.distribution(sample).residuals(sample.y)
        X = self.identification.scaling(sample.X)
        errors, se = FAMILIES[self.family][0], np.sqrt(self.joint[-1, -1])
        return likelihood_region(residuals, X, sample.counts, errors, se)

    @property
    def as_fitted(self) -> Sample:
        return self._read

    def influence(self) -> Floats:
        return self._influence

    def constancy(self) -> pd.DataFrame:
        """With the errors' shape learnt, so that a wrong family does not pass for a change."""
        options = Options(transform=FAMILIES[self.family][1], spread="constant")
        return constancy_tests(fit_svcr(self.sample.as_read, options, ()).fit, as_hazards=(False,))

    def refitted(self, sample: Sample, **options: Any) -> "FittedAFT":
        own = {"dist": self.family, "rounding": "auto" if self.reads_rounding else "none"}
        for name in options.keys() - own.keys():
            raise TypeError(f"aft has no option {name!r} to change. It has dist and rounding.")
        dist, rounding = (own | options).values()
        return FittedAFT(sample, dist, rounding)

    def learnt_again(self, sample: Sample) -> Transition:
        return (self.chooser or self.refitted)(sample)
