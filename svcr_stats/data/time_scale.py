"""A sample on the model's scale, checked to have bounds that can support a fit."""

from dataclasses import replace

import numpy as np

from svcr_stats.arrays import Bools
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import Column
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Provenance, Sample

TRANSFORMS = ("auto", "log", "identity", "learned")
CENSORED_AT_ZERO = "censoring at time 0"  # a reason for leaving rows out


def on_scale(sample: Sample, transform: str, *, knows_spread: bool = False) -> Sample:
    """The sample as a model on this scale sees it, checked to bound the fit.

    One that `knows_spread` needs no second time and, without covariates, no event.
    """
    check_choice("transform", transform, TRANSFORMS)
    sample = sample.as_read
    if is_logged(sample.provenance, transform):
        sample = on_log_scale(sample, sample.least_positive)
    y = sample.target
    sides = np.isfinite(y.upper).any(), np.isfinite(y.lower).any()
    has_scale = np.isfinite(y.upper - y.lower).any() or (all(sides) and np.ptp(y.middle) > 0)
    from_above = sides[0] or (knows_spread and not sample.X.shape[1])
    check_bounded(sample.provenance.response, from_above, sides[1], has_scale or knows_spread)
    return sample


def is_logged(provenance: Provenance, transform: str) -> bool:
    return transform == "log" or (transform != "identity" and provenance.is_time)


def check_bounded(name: str, from_above: object, from_below: object, has_scale: object) -> None:
    if not from_above:
        raise ValueError(
            f"There are no events: every value of {name!r} is right-censored, so nothing bounds "
            "the fit from above. Check the status's coding, and the subset. For a limit from a "
            "life test with no failures, give aft a known scale and no covariates but an offset."
        )
    if not from_below:
        raise ValueError(
            f"Every value of {name!r} is left-censored, so nothing bounds the fit from below. "
            "Check the status's coding, and the subset."
        )
    if not has_scale:
        raise ValueError(
            f"Every row of {name!r} was inspected once, at the same value, which identifies no "
            "time scale. Add inspections at other times, or use logistic regression."
        )


def limited_at_zero(sample: Sample) -> Bools:
    return (sample.y.upper == 0) & (sample.y.lower == -np.inf)


def on_log_scale(sample: Sample, least: float) -> Sample:
    """`least` is the least positive bound, at which an event at time 0 is left-censored."""
    lower, upper, provenance = sample.y.lower, sample.y.upper, sample.provenance
    negative = (upper < 0) | ((lower < 0) & (lower > -np.inf))
    if negative.any() or least == np.inf:
        shown = np.where(upper < 0, upper, lower)
        column = Column("number", shown, provenance.response, sample.index)
        raise ValueError(
            f"A model on the log scale needs positive values of {provenance.response!r}; got "
            f'{column.cells(negative if negative.any() else ~negative)}. Use transform="identity".'
        )
    if (limited := limited_at_zero(sample)).any():
        raise ValueError(
            f"{provenance.response!r} is left-censored at 0 in {limited.sum():,} rows, the first "
            f"being {sample.index[limited][:4].tolist()}, and no value on the log scale lies below "
            'that. Use transform="identity" or, for aft, dist="normal".'
        )
    if not (np.any(lower <= 0) or np.any(sample.y.start == 0)):
        return replace(sample, log=True, before_logs=sample)
    at_zero, blank = upper == 0, (lower <= 0) & (upper == np.inf)
    y = Bounds(np.where(lower > 0, lower, -np.inf), np.where(at_zero, least, upper))
    y = y.entering(np.where(sample.y.start > 0, sample.y.start, -np.inf))
    provenance = replace(provenance, events_at_zero=int(at_zero.sum()))
    if blank.any():
        left_out = {**provenance.left_out, CENSORED_AT_ZERO: int(blank.sum())}
        provenance = replace(provenance, left_out=left_out)
    logged = replace(sample, y=y, provenance=provenance, log=True)
    logged = logged.take(np.flatnonzero(~blank)) if blank.any() else logged
    return replace(logged, before_logs=sample)
