"""Accelerated failure time models, as a `Transition` that needs no rows."""

from dataclasses import dataclass, fields, replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import STEP, Floats
from svcr_stats.classical.likelihood import ERRORS
from svcr_stats.data.arguments import check_choice
from svcr_stats.distributions.delta import Linearised
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import Spread
from svcr_stats.hypotheses.profile import Profile
from svcr_stats.hypotheses.small_studies import SavedTests
from svcr_stats.inference.doubts import Doubt
from svcr_stats.inference.few_events import CountRegion, LikelihoodRegion
from svcr_stats.inference.records import Covariance
from svcr_stats.kernels.attribution import term_parts
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear
from svcr_stats.models.transition import Transition
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.rounding import ROUNDINGS
from svcr_stats.samples.sample import Design, Rows, coefficient_names
from svcr_stats.specification.identification import (
    Identification,
)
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


@dataclass(frozen=True)
class AFTOptions:
    """See `svcr_stats.aft` for what each means."""

    dist: str = "weibull"
    scale: float | None = None
    spread: str = "constant"
    rounding: str = "auto"

    def __post_init__(self) -> None:
        name = str(self.dist).lower().replace("-", "").replace("_", "")
        object.__setattr__(self, "dist", name.replace("gaussian", "normal"))
        check_choice("dist", self.dist, list(FAMILIES))
        check_choice("rounding", self.rounding, ROUNDINGS)
        spread = self.spread.strip() if isinstance(self.spread, str) else ""
        if spread != "constant" and not spread.startswith("~"):
            raise ValueError(
                f'spread must be "constant" or a formula such as "~ x"; got {self.spread!r}.'
            )
        object.__setattr__(self, "spread", spread)
        is_number = isinstance(self.scale, Real) and not isinstance(self.scale, bool)
        if not (self.scale is None or (is_number and 0 < self.scale < np.inf)):
            raise ValueError(f"scale must be a positive number, or left out; got {self.scale!r}.")
        if self.dist == "exponential" and self.scale not in (None, 1):
            raise ValueError('The exponential has a scale of 1. For another, use dist="weibull".')
        if self.known_scale and spread != "constant":
            raise ValueError("A known scale is the same for every row, so it has no spread.")

    @property
    def known_scale(self) -> float | None:
        return 1.0 if self.dist == "exponential" else self.scale


@dataclass(eq=False, repr=False, kw_only=True)
class AFTModel(Transition):
    design: Design
    data: DataInfo
    options: AFTOptions
    identification: Identification
    estimates: Floats  # the intercept, the slopes of standardised columns, and the log scale
    spread: Spread  # whose coefficients follow those in `joint`, and hold beyond the data too
    joint: Floats
    llf: float
    aic: float
    converged: bool
    notes: tuple[str, ...]
    tuning: pd.DataFrame | None
    region: LikelihoodRegion | CountRegion | None
    ties: str  # how they were read; empty if as exact
    steps: tuple[float, float]
    doubts: tuple[Doubt, ...]
    heterogeneity: tuple[float, float]
    unit_sd: float  # as for `Covariance`

    @cached_property
    def family(self) -> str:
        return self.options.dist

    @cached_property
    def rounding(self) -> str:
        return self.options.rounding

    @property
    def scale(self) -> float:
        """Of the reference row."""
        return float(np.exp(self.estimates[-1] + self.spread.reference @ self.spread.coef))

    @cached_property
    def parameters(self) -> float:
        return self.aic / 2 + self.llf

    @cached_property
    def df(self) -> float:
        return self.data.df

    @cached_property
    def covariance(self) -> Covariance:
        unscale = self.reported()[: len(self.estimates) - 1]
        matrix, unknown = unscale @ self.joint @ unscale.T, self.identification.unknown_coefficients
        matrix[unknown] = matrix[:, unknown] = np.nan
        return Covariance(matrix, self.notes, self.unit_sd)

    @cached_property
    def score_tests(self) -> SavedTests | None:
        """Only for the limits that come from a count."""
        if not (self.options.known_scale and isinstance(region := self.region, CountRegion)):
            return None
        values, z = self.estimates[0] + region.shifts, region.z
        profile = Profile(values, z) if z[-1] > 0 else Profile(*np.c_[[values, z], [np.inf] * 2])
        return SavedTests({}, {"Intercept": profile}, {}, None)

    @property
    def params(self) -> pd.Series:
        values = self.identification.scaling.to_coefficients() @ self.estimates[:-1]
        return pd.Series(values, coefficient_names(self.design))

    def log_scales(self) -> pd.DataFrame:
        gradient = self.reported()[len(self.estimates) - 1 :]
        table = {"estimate": np.append(np.log(self.scale), self.spread.coef)}
        table["se"] = np.sqrt(np.sum(gradient @ self.joint * gradient, axis=1))
        return pd.DataFrame(table, self.spread.row_names(self.design))

    def scale_table(self, alpha: float) -> pd.DataFrame:
        table = super().scale_table(alpha)
        if self.family in ("weibull", "loglogistic"):
            table.loc["shape"] = 1 / table.to_numpy()[0, [0, 2, 1]]
        return table

    def reported(self) -> Floats:
        scales = np.eye(1 + len(self.spread.coef))
        scales[0, 1:] = self.spread.reference
        return np.asarray(block_diag(self.identification.scaling.to_coefficients(), scales))

    def function(self, X: Floats) -> Floats:
        return np.asarray(self.estimates[0] + self.identification.scaling(X) @ self.estimates[1:-1])

    def term_parts(self, X: Floats) -> tuple[dict[str, Floats], float]:
        slopes, intercept = self.estimates[1:-1], self.estimates[0]
        f = KernelExpansion(self.identification.scaling, Linear(), None, slopes, intercept)
        return term_parts(f, self.design, X)

    def distribution(self, rows: Rows) -> Distribution:
        scale = np.exp(self.estimates[-1] + self.spread.centred(rows) @ self.spread.coef)
        errors = ERRORS[FAMILIES[self.family][0]]
        return Distribution(self.location(rows), scale, errors, self.data.log)

    def linearised(self, rows: Rows) -> Linearised:
        here = self.distribution(rows)
        by_scale = np.column_stack([np.ones(len(rows)), self.spread.centred(rows)])
        return Linearised(
            distribution=here,
            design=np.column_stack([np.ones(len(rows)), self.identification.scaling(rows.X)]),
            moved=[replace(here, scale=here.scale * np.exp(STEP * each)) for each in by_scale.T],
            quantile_gradient=lambda e: (here.scale[:, None] * e)[..., None] * by_scale[:, None],
            factors=rows.X[:, :0],
            own=np.zeros(len(rows)),
            unknown=self.identification.unknown(rows.X),
        )

    def without_rows(self) -> "AFTModel":
        return AFTModel(**{field.name: getattr(self, field.name) for field in fields(AFTModel)})
