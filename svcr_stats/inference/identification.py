"""What the data cannot tell about a linear model's coefficients, and why."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.errors.model import Spread
from svcr_stats.qp.features import weighted_gram


@dataclass(frozen=True, eq=False)
class Identification:
    """Directions of (intercept, standardised slopes) along which the loss never rises."""

    scaling: Scaling
    null_space: Floats  # a column per direction
    notes: tuple[str, ...]

    def unknown(self, X: Floats) -> Bools:
        """The rows at which f is not identified."""
        design = np.column_stack([np.ones(len(X)), self.scaling(X)])
        return np.asarray(np.linalg.norm(design @ self.null_space, axis=1) > 1e-4)

    @property
    def unknown_coefficients(self) -> Bools:
        """The intercept's, then each column's."""
        slopes = (np.linalg.norm(self.null_space[1:], axis=1) > 1e-4) | np.isinf(self.scaling.scale)
        return np.append(self.unknown(np.zeros((1, len(slopes)))), slopes)


def identify(sample: Sample, *, free_scale: bool) -> Identification:
    scaling = Scaling.of(sample.X, sample.weights)
    design = np.column_stack([np.ones(len(sample)), scaling(sample.X)])
    names, constant = np.array(sample.design.columns, dtype=object), np.isinf(scaling.scale)
    notes = []
    if constant.any():
        notes.append(f"Constant, so not identified: {listing(names[constant])}.")
    aliased = null_space(design, np.ones(len(sample), bool))
    collinear = (np.linalg.norm(aliased[1:], axis=1) > 1e-4) & ~constant
    if collinear.any():
        notes.append(f"Collinear, so not identified apart: {listing(names[collinear])}.")
    separated = _separated(design, sample.y, aliased.shape[1])
    unknown = null_space(design, ~separated) if separated.any() else aliased
    if separated.any():
        notes.append(_separation_note(sample, separated))
    if free_scale and fits_exactly(sample):
        unknown = np.eye(design.shape[1])
        notes.append(
            "Not identified: a line satisfies every row's bounds, so the data show no error and "
            "the likelihood has no maximum. No coefficient has a p-value."
        )
    return Identification(scaling, unknown, tuple(notes))


def fits_exactly(sample: Sample) -> bool:
    """Whether some linear f lies within every row's bounds. A few rows usually rule that out."""
    from scipy.optimize import linprog

    y, p = sample.target, sample.X.shape[1]
    centre, spread = y.centre_and_spread(sample.weights)
    scaling, order = Scaling.of(sample.X, sample.weights), np.argsort(~y.exact, kind="stable")
    for rows in (order[: 2 * p + 5], order[:: len(y) // (20 * p + 200) + 1], order):
        design = np.column_stack([np.ones(len(rows)), scaling(sample.X[rows])])
        lower, upper = (np.array([y.lower[rows], y.upper[rows]]) - centre) / spread
        exact = lower == upper
        fitted = design[exact] @ np.linalg.lstsq(design[exact], lower[exact])[0]
        if np.any(np.abs(fitted - lower[exact]) > 1e-7):
            return False
        A, b = np.vstack([design, -design]), np.concatenate([upper, -lower])
        if linprog(0 * A[0], A[np.isfinite(b)], b[np.isfinite(b)], bounds=(None, None)).status:
            return False
    return True


def unknown_scales(sample: Sample, spread: Spread) -> tuple[int, ...]:
    """Of the reference row's scale and the spread's coefficients, those that rest on no event."""
    above, below = np.isfinite(sample.y.upper), np.isfinite(sample.y.lower)
    reach = np.where(spread.high > spread.low, spread.high - spread.low, 1)
    design = np.column_stack([np.ones(len(sample)), spread.centred(sample) / reach])
    wanted = np.eye(design.shape[1])
    wanted[0, 1:] = spread.reference / reach
    free = np.hstack([null_space(design, above), null_space(design, below)])
    return tuple(np.flatnonzero(np.linalg.norm(wanted @ free, axis=1) > 1e-4).tolist())


def check_not_wide(sample: Sample) -> None:
    """For a model without a penalty."""
    columns, subjects = sample.X.shape[1], sample.counts.sum()
    if columns + 2 > subjects:
        raise ValueError(
            f"Without a penalty, {columns:,} columns cannot be fitted to {subjects:,.0f} subjects. "
            "Use fewer terms, or svcr()."
        )


def independent_columns(scaled: Floats) -> Ints:
    """Of centred columns, as many as are linearly independent."""
    if not scaled.any():
        return np.arange(0)
    gram = scaled.T @ scaled
    _, order, rank, _ = dpstrf(gram, tol=1e-11 * gram.max())
    return np.asarray(np.sort(order[:rank] - 1))


def null_space(design: Floats, rows: Bools) -> Floats:
    values, vectors = np.linalg.eigh(weighted_gram(design, rows * 1.0))
    return np.asarray(vectors[:, values <= 1e-12 * max(values[-1], 1)])


def listing(names: object) -> str:
    items = [str(name) for name in np.atleast_1d(np.asarray(names, dtype=object))]
    return ", ".join(items[:8]) + (f" and {len(items) - 8:,} more" if len(items) > 8 else "")


def _separated(design: Floats, y: Bounds, aliased: int) -> Bools:
    """Rows bounded on one side whose f can move away from the bound for ever, at no cost."""
    one_sided = np.isinf(y.upper - y.lower)
    free = null_space(design, ~one_sided)
    separated = np.zeros(len(y), bool)
    if free.shape[1] == aliased:
        return separated
    if len(y) > 4000:
        part = slice(None, None, len(y) // 2000)
        spans = null_space(design[part], np.ones(len(design[part]), bool)).shape[1] == aliased
        if spans and not _separated(design[part], y.take(part), aliased).any():
            return separated
    from scipy.optimize import linprog

    away = np.where(y.upper == np.inf, 1, -1)[one_sided, None] * (design[one_sided] @ free)
    distinct, which = np.unique(away.round(9), axis=0, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    while not found.all():
        rest = distinct[~found]
        direction = linprog(-rest.sum(axis=0), -rest, np.zeros(len(rest)), bounds=(-1, 1)).x
        moved = rest @ direction > 1e-5 if direction is not None else np.zeros(len(rest), bool)
        if not moved.any():
            break
        found[~found] = moved
    separated[one_sided] = found[which]
    return separated


def _separation_note(sample: Sample, separated: Bools) -> str:
    levels = [
        f"{name} = {level}"
        for name, values in sample.factors.items()
        for code, level in enumerate(values.categories)
        if np.any(values.codes == code) and separated[values.codes == code].all()
    ]
    where = listing(levels) if levels else f"a group of {separated.sum():,} rows"
    lack = "no events" if np.all(sample.y.upper[separated] == np.inf) else "bounds on one side only"
    return (
        f"Not identified, having {lack}: {where}. Coefficients that depend on it have no p-value, "
        "and their size means nothing."
    )
