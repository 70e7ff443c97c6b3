"""One kind of event: each subject's distribution of its time, and how that moves with the
estimates. `svcr`, `aft` and lifelines' fitters each supply one, and every answer is built on it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.distributions.delta import Linearised, fixed
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.exceptions import NO_ROWS, Unavailable
from svcr_stats.hypotheses.small_studies import SavedTests
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.inference.doubts import Doubt
from svcr_stats.inference.few_events import CountRegion, LikelihoodRegion
from svcr_stats.inference.group_effects import GroupEffects
from svcr_stats.inference.misfit import Misfit
from svcr_stats.inference.records import Covariance
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Design, Rows, Sample, where_known
from svcr_stats.specification.identification import Identification


class Transition(ABC):
    """The defaults are for a model that has no groups, no confidence limits and no rows."""

    design: Design
    data: DataInfo
    family: str = ""  # of the errors, if it was named and not learnt
    has_density: bool = True
    converged: bool = True
    llf: float = np.nan
    parameters: float = np.nan  # their effective number
    quantile: float = 0.5  # the share of events at which the coefficients are time ratios
    rounding: str = "none"  # the option by which its ties were read
    steps: tuple[float, float] = (0.0, 0.0)  # as for `Rounding`
    groups: tuple[GroupEffects, ...] = ()
    tuning: pd.DataFrame | None = None
    importance: pd.DataFrame | None = None
    smooths: pd.DataFrame | None = None  # the tests of s() terms

    # What limits come from.
    joint: Floats | None = None  # the covariance of the estimates that `linearised` moves
    df: float = np.inf  # of Student's t
    events: float = np.inf  # on which a learnt error model rests
    doubts: tuple[Doubt, ...] = ()
    region: LikelihoodRegion | CountRegion | None = None  # of a named family with few events
    errors_are_held_out: bool = False  # if so, they already hold the error in estimating f
    misfit: Misfit | None = None  # None for a model that is to be taken at its word

    heterogeneity: tuple[float, float] = (0.0, 0.0)  # as from `inference.repeats`

    # What the coefficient table comes from.
    covariance: Covariance = Covariance(None, ())
    score_tests: SavedTests | None = None
    identification: Identification | None = None

    rows: Sample | None = None  # that were fitted, as they were observed

    @abstractmethod
    def function(self, X: Floats) -> Floats:
        """f, on the model's scale."""

    @abstractmethod
    def distribution(self, rows: Rows) -> Distribution: ...

    @property
    @abstractmethod
    def params(self) -> pd.Series: ...

    @property
    def slopes(self) -> float:
        """Their number, with the effective df of any s() terms; NaN for a kernel."""
        curves = 0.0 if self.smooths is None else self.smooths["edf"].sum()
        return len(self.params) - 1 + curves if hasattr(self, "params") else np.nan

    def linearised(self, rows: Rows) -> Linearised:
        return fixed(self.distribution(rows))

    def with_doubts(self, rows: Rows) -> Linearised:
        found = self.linearised(rows)
        each = ((replace(found.distribution, nudge=d.shift), d.loadings(rows)) for d in self.doubts)
        return replace(found, doubts=tuple(each))

    def group_effects(self, rows: Rows) -> dict[str, Floats]:
        """By the name of each grouping's term."""
        named = ((group, group.column) for group in self.groups if group.column is not None)
        return {g.term: np.append(g.effects, 0)[rows.levels(column)] for g, column in named}

    def location(self, rows: Rows) -> Floats:
        f = self.function(rows.X) + sum(self.group_effects(rows).values())
        return where_known(f + rows.offset, rows, self.data.provenance)

    def median(self, rows: Rows) -> Floats:
        return self.distribution(rows).quantile(np.array([[0.5]]))[:, 0]

    def distances(self, rows: Sample) -> Floats:
        """On the model's scale, from each row's median to its interval; 0 inside it."""
        distribution = self.distribution(rows)
        errors = distribution.residuals(rows.y)
        return np.asarray(np.clip(0, errors.lower, errors.upper) * distribution.scale)

    @property
    def has_limits(self) -> bool:
        return self.joint is not None and not np.isnan(self.joint).any()

    def term_parts(self, X: Floats) -> tuple[dict[str, Floats], float]:
        """Each term's and each pair's, and what must be added to their sum to give f."""
        raise self._lacks("parts for its terms")

    def log_scales(self) -> pd.DataFrame:
        """The ``estimate`` and ``se`` of the log of the scale, and of any factors on it."""
        raise self._lacks("scale")

    def scale_table(self, alpha: float) -> pd.DataFrame:
        logs, z = self.log_scales(), critical_value(alpha, self.data.df)
        estimate, se = logs.to_numpy().T
        with np.errstate(over="ignore"):
            values = np.exp(np.column_stack([estimate, estimate - z * se, estimate + z * se]))
        columns = ["estimate", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        return pd.DataFrame(values, logs.index, columns)

    def reported(self) -> Floats:
        """The matrix that takes the estimates of `joint` to `params`, and then to `log_scales`."""
        raise self._lacks("standard errors")

    def without_rows(self) -> "Transition":
        """What a file keeps."""
        raise self._lacks("form that can be saved")

    def _lacks(self, what: str) -> Unavailable:
        return Unavailable(f"A model that lifelines fitted has no {what} here. Ask its fitter.")

    # All that follows needs the rows.

    @property
    def sample(self) -> Sample:
        if self.rows is None:
            raise Unavailable(NO_ROWS)
        return self.rows

    @property
    def as_fitted(self) -> Sample:
        """`sample`, with any pieces that the model joined and any values it read as intervals."""
        return self.sample

    def influence(self) -> Floats | None:
        """Of a subject in each row of `as_fitted`, on the estimates of `joint`."""
        return None

    def for_own_curves(self, others: Ints) -> tuple[Sample, Ints] | None:
        """The rows that show a level's curve, and the stratum of each; None if none can.

        The levels do not differ in the columns `others`."""
        return self.as_fitted, np.zeros(len(self.as_fitted), np.intp)

    def constancy(self) -> pd.DataFrame:
        raise Unavailable(NO_ROWS)

    def learns_kernel(self, **options: Any) -> bool:
        """Whether it would, if it were fitted again with these options."""
        return False

    def refitted(self, sample: Sample, **options: Any) -> "Transition":
        """The same kind of model on these rows, with these options changed."""
        raise Unavailable(NO_ROWS)

    def learnt_again(self, sample: Sample) -> "Transition":
        """On some of its own rows, with every choice made afresh."""
        return self.refitted(sample)
