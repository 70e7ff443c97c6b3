"""Polynomials and splines with R's columns. Each keeps its training state for new data."""

from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.columns import Column
from svcr_stats.formula.values import Basis, Context, as_floats, whole_number

MAX_DF = 200


def smooth(context: Context, x: Any, z: Any = None, w: Any = None, **options: Any) -> Basis:
    """The columns of a kernel term. The fit makes its features."""
    given = [value for value in (x, z, w) if value is not None]
    if options or not all(isinstance(v, Column) and not v.is_coded for v in given):
        raise ValueError(
            f"{context.label} takes one to three numeric columns and no options. Its smoothness is "
            "learnt, and a factor belongs in a term of its own."
        )
    return Basis(np.column_stack([value.numbers() for value in given]))


def poly(context: Context, x: Any, degree: Any = 1.0, *, raw: Any = False) -> Basis:
    values = context.column(x).numbers()
    degree = whole_number(degree, f"The degree in {context.label}", 1, 20)
    if context.flag(raw, "raw"):
        return Basis(values[:, None] ** np.arange(1, degree + 1))

    def learn() -> list[list[float]]:
        seen, counts = context.observed(values)
        if len(np.unique(seen)) <= degree:
            raise ValueError(f"{context.label} needs more distinct values than its degree.")
        previous, current = np.zeros(len(seen)), np.full(len(seen), counts.sum() ** -0.5)
        steps = [[0.0, float(current[0])]]
        for _ in range(degree):
            centre = counts @ (seen * current**2)
            following = (seen - centre) * current - steps[-1][1] * previous
            norm = np.sqrt(counts @ following**2)
            previous, current = current, following / norm
            steps.append([float(centre), float(norm)])
        return steps

    # The three-term recurrence of the orthonormal polynomials.
    (_, last), *steps = context.remember(learn)
    columns = [np.zeros(len(values)), np.full(len(values), last)]
    for centre, norm in steps:
        columns.append(((values - centre) * columns[-1] - last * columns[-2]) / norm)
        last = norm
    return Basis(np.column_stack(columns[2:]))


def bs(
    context: Context,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3.0,
    intercept: Any = False,
    Boundary_knots: Any = None,
    *,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Basis:
    values = context.column(x).numbers()
    degree = whole_number(degree, f"The degree in {context.label}", 1, 10)
    full = context.flag(intercept, "intercept")
    full |= context.flag(include_intercept, "include_intercept")
    if Boundary_knots is not None and (lower_bound, upper_bound) != (None, None):
        raise ValueError(f"In {context.label}, give Boundary.knots or the two bounds, not both.")
    ends = [lower_bound, upper_bound] if Boundary_knots is None else Boundary_knots
    breaks = context.remember(lambda: _breaks(context, values, df, degree + full, knots, ends))
    return Basis(_b_splines(breaks, degree)(values)[:, 1 - full :])


def ns(
    context: Context,
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    Boundary_knots: Any = None,
) -> Basis:
    values, full = context.column(x).numbers(), context.flag(intercept, "intercept")
    ends = [None, None] if Boundary_knots is None else Boundary_knots
    breaks = context.remember(lambda: _breaks(context, values, df, 1 + full, knots, ends))
    splines = _b_splines(breaks, 3)
    inside = np.clip(values, breaks[0], breaks[-1])
    with np.errstate(invalid="ignore"):  # an infinite value in new data
        basis = splines(inside) + (values - inside)[:, None] * splines(inside, nu=1)
    # Keep the combinations that are straight at both ends.
    bends = splines([breaks[0], breaks[-1]], nu=2)[:, 1 - full :]
    return Basis(basis[:, 1 - full :] @ np.linalg.qr(bends.T, mode="complete")[0][:, 2:])


def _b_splines(breaks: list[float], degree: int) -> Any:
    from scipy.interpolate import BSpline

    knots = np.pad(breaks, degree, mode="edge")
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _breaks(
    context: Context, values: Floats, df: Any, fixed: int, knots: Any, ends: Any
) -> list[float]:
    """The boundary and inner knots, in order. `fixed` columns come without an inner knot."""
    if not isinstance(ends, list) or len(ends) != 2:
        raise ValueError(f"{context.label} needs two boundary knots.")
    if np.isinf(values).any():
        raise ValueError(f"{context.label} has infinite values. Recode them, or leave them out.")
    extremes = context.quantiles(values, [0, 1])
    ends = [extreme if end is None else end for end, extreme in zip(ends, extremes, strict=True)]
    low, high = as_floats(ends, f"The boundary knots of {context.label}")
    if knots is not None:
        inner = sorted(as_floats(knots, f"The knots of {context.label}"))
    else:
        size = fixed if df is None else whole_number(df, f"df in {context.label}", fixed, MAX_DF)
        within = np.where((low <= values) & (values <= high), values, np.nan)
        inner = context.quantiles(within, np.linspace(0, 1, size - fixed + 2)[1:-1])
    are_inside = all(-np.inf < low < k < high < np.inf for k in [*inner, (low + high) / 2])
    if len(inner) > MAX_DF or not are_inside:
        raise ValueError(
            f"{context.label} needs at most {MAX_DF} knots, strictly between {low:g} and {high:g}; "
            f"got {inner[:6]}. Use a smaller df, or give knots."
        )
    return [low, *inner, high]
