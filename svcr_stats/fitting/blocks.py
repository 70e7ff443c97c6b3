"""The blocks of features that a learned kernel weighs: lines, curves, and one joint surface."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample, Term
from svcr_stats.kernels.learned import Indicators, Surface, Warp

# Length scales are in standard deviations of the warped columns. They are long, so a surface is
# nearly a plane until its variance grows.
_CURVE_LENGTH, _JOINT_LENGTH = 3.0, 2.0
# Landmarks: enough that the penalty, and not their number, limits the fit.
_CURVE_SIZE, _JOINT_SIZE, _SMOOTH_SIZE, _SURFACE_SIZE = 9, 120, 16, 60
MOST_CURVES = 100  # in wider data a column's bend cannot be told from noise
_MOST_JOINT_COLUMNS = 50
_EVEN_SHARE = 0.3  # of the joint weights, so that a column with no effect of its own can interact


@dataclass(frozen=True, eq=False)
class Block:
    """Features that share one prior variance. Those of one `kind` lean on each other's."""

    kind: str  # "line", "curve", "joint"; or, for s(), "smooth" beside lines that are "fixed"
    term: int  # its place among the design's terms; -1 for the joint surface
    surface: Surface | None = None  # None for the term's own columns


def every_level(sample: Sample, rows: Floats) -> tuple[tuple[Term, ...], tuple[Indicators, ...]]:
    """The terms with a column for each factor's reference level too, so that a penalty has none."""
    terms, factors = [], list[Indicators]()
    for term in sample.design.terms:
        is_factor = term.categorical and len(term.columns) > 1
        if is_factor and (factor := Indicators.of(sample.X, rows, sample.weights, term.columns)):
            term = replace(term, columns=(*term.columns, rows.shape[1] + len(factors)))
            factors.append(factor)
        terms.append(term)
    return tuple(terms), tuple(factors)


def additive_blocks(
    terms: Sequence[Term], rows: Floats, weights: Floats, *, auto: bool, fixed: bool, seed: int
) -> list[Block]:
    """A line a term. Then for ``"auto"`` a curve a numeric column, or else one for each s()."""
    varies = np.ptp(rows, axis=0) > 0
    lines = [
        Block("fixed" if not auto and (fixed or term.is_smooth) else "line", k)
        for k, term in enumerate(terms)
    ]
    curves = []
    for k, term in enumerate(terms):
        is_plain = len(term.columns) == 1 and not term.categorical
        if not (term.is_smooth or (auto and is_plain and len(terms) <= MOST_CURVES)):
            continue
        warps = [Warp.of(rows, weights, c).over(_CURVE_LENGTH) for c in term.columns if varies[c]]
        if auto:
            curves += [
                Block("curve", k, Surface.of((warp,), rows, weights, _CURVE_SIZE, seed))
                for warp in warps
                if len(warp.knots) > 2
            ]
        elif sum(len(warp.knots) for warp in warps) > 2:
            size = _SMOOTH_SIZE if len(warps) == 1 else _SURFACE_SIZE
            curves.append(
                Block(
                    "smooth",
                    k,
                    Surface.of(tuple(w.rounded() for w in warps), rows, weights, size, seed),
                )
            )
    return lines + curves


def joint_shares(terms: Sequence[Term], rows: Floats, effects: Floats) -> Floats:
    """Each term's share in the joint surface, from the size of its effect in an additive fit."""
    varies = np.array([np.ptp(rows[:, term.columns], axis=0).any() for term in terms])
    shares = effects / max(effects.sum(), 1e-300) + _EVEN_SHARE * varies / max(varies.sum(), 1)
    order = np.argsort(-shares, kind="stable")
    widths = np.cumsum([len(terms[k].columns) for k in order])
    shares[order[widths > _MOST_JOINT_COLUMNS]] = 0
    return np.asarray(shares / max(shares.sum(), 1e-300))


def joint_block(
    terms: Sequence[Term], rows: Floats, weights: Floats, shares: Floats, seed: int
) -> Block:
    warps = []
    for term, share in zip(terms, shares, strict=True):
        for column in term.columns if share else ():
            length = _JOINT_LENGTH * np.sqrt(len(term.columns) / share)
            warps.append(Warp.of(rows, weights, column).over(length))
    return Block("joint", -1, Surface.of(tuple(warps), rows, weights, _JOINT_SIZE, seed))
