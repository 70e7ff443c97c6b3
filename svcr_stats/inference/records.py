"""Plain records of a fit: all that its summary prints, and no row of its data."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.rounding import Rounding


@dataclass(frozen=True)
class FitInfo:
    data: DataInfo
    kernel: str
    gamma: float
    degree: int
    coef0: float
    C: float
    how_chosen: str
    criterion: str
    epsilon: float
    debias: bool
    rounding: str  # the option
    standardize: bool
    solver: str
    errors_held_out: bool  # whether the error model comes from held-out rows
    support_vectors: int
    objective: float
    duality_gap: float
    trouble: str


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of the coefficients, with NaN where no test is valid, and the reasons."""

    matrix: Floats | None
    notes: tuple[str, ...]
    # Of the log of a factor that all the slopes share. It widens limits, but cannot change a sign.
    unit_sd: float = 0.0
    df: Floats | float = np.inf  # of each, if that is less than the clusters give


@dataclass(frozen=True)
class ErrorInfo:
    description: str  # which error model was used, and why
    rounding: str  # how heavily tied values were read; empty if they were taken as exact
    spike: str  # a time with more events than a curve can follow; empty if there is none
    unknown: tuple[int, ...]  # rows of the scale table that no event bears on
    quantile: float  # the share of the events at which the coefficients are time ratios
    steps: tuple[float, float]  # as for `Rounding`


def rounding_words(rounding: Rounding | None) -> tuple[str, str]:
    """`ErrorInfo`'s `rounding` and `spike`."""
    if rounding is None:
        return "", ""
    spike = rounding.spike
    return rounding.words, f"{spike[1]:,.0f} events at {spike[0]:,.6g}" if spike else ""


@dataclass(frozen=True)
class Diagnostics:
    """In-sample figures."""

    loglik: float  # of the predicted distributions
    parameters: float  # their effective number; NaN for a fixed kernel
    expected_events: float
    aae: float
    rank_score: float
    extrapolated: float  # the share of medians beyond the follow-up
    extrapolated_below: float  # and below the least bound
    held_out: bool  # false if a kernel fit's error model had to come from its own residuals
