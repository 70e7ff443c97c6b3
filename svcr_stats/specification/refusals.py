"""Requests that no fit could answer, refused before any work."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from svcr_stats.arrays import MAX_CELLS, dense, weighted_gram
from svcr_stats.data.time_scale import CENSORED_AT_ZERO
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.groupings import named_groupings
from svcr_stats.specification.options import DEFAULTS, Options
from svcr_stats.specification.study import Study

# One grouping may have any number of levels. The cost of the rest grows with their cube.
MAX_BESIDE_LEVELS = 2000
_KERNELS_OF = {
    "gamma": ("poly", "rbf", "additive", "auto"),
    "degree": ("poly",),
    "coef0": ("poly",),
}


def check_options(sample: Sample, options: Options) -> None:
    if options.transform == "learned" and not options.debias:
        raise ValueError(
            'transform="learned" is part of the error model, which debias=False does without. Use '
            'transform="log" or "identity".'
        )
    if sample.y.entry is not None and not options.debias:
        raise ValueError(
            "debias=False has no form for late entry or pieces of follow-up: the correction for "
            "entry comes from the error model, which it does without. Use the default."
        )
    if options.rounding not in ("auto", "none") and not options.debias:
        raise ValueError("debias=False takes the values as they are. Leave out rounding.")
    if options.criterion == "aae" and sample.y.entry is not None:
        raise ValueError('criterion="aae" is not defined with late entry. Use "loglik".')
    if options.kernel == "precomputed":
        if sample.X.shape[1] != sample.provenance.rows_given:
            raise ValueError(
                'kernel="precomputed" needs a square X, with a column for each training row; got '
                f"{sample.provenance.rows_given:,} rows and {sample.X.shape[1]:,} columns."
            )
        part = np.arange(0, len(sample), len(sample) // 500 + 1)
        corner = sample.X[np.ix_(part, sample.positions[part])]
        if not np.allclose(corner, corner.T, atol=1e-6 * np.abs(corner).max()):
            raise ValueError(
                "A precomputed kernel matrix must be symmetric, with no missing cells."
            )
    for name in ("gamma", "degree"):
        is_tuned = isinstance(getattr(options, name), str | tuple)
        if is_tuned and options.kernel not in _KERNELS_OF[name]:
            raise ValueError(_belongs(name, options))


def check_used(named: Iterable[str], options: Options, *, tuned: bool, folded: bool) -> None:
    """Refuse an option that the caller has just given, if this fit would pass over it."""
    for name in named:
        if not is_given(options, name):
            continue
        if name in _KERNELS_OF and options.kernel not in _KERNELS_OF[name]:
            raise ValueError(_belongs(name, options))
        if (name == "criterion" and not tuned) or (name == "cv" and not folded):
            raise ValueError(
                f'{name} has no use here, since nothing is cross-validated. Give C="cv" too, or '
                "leave it out."
            )


def check_learned(sample: Sample, options: Options) -> None:
    terms, X = sample.design.terms, sample.X
    for term in (term for term in terms if term.is_smooth and options.kernel == "linear"):
        for other in terms:
            pairs = product(term.columns, other.columns if other is not term else ())
            values = ((dense(X[:, [a]]), dense(X[:, [b]])) for a, b in pairs)
            if any(np.array_equal(*pair, equal_nan=True) for pair in values):
                raise ValueError(
                    f"{term.name} and {other.name} share a variable, and an s() term includes each "
                    "variable's own effect. Leave one of them out."
                )
    grouping = next((g.term.name for g in named_groupings(sample.design)), "")
    way_out = (
        f'write the variable in {grouping} as a factor. For a spread by it, give spread="~ ..."'
        if grouping
        else "use a fixed kernel without s()"
    )
    if options.kernel not in ("linear", "auto"):
        raise ValueError(
            f'{grouping} needs kernel="linear" or "auto". With a fixed kernel, {way_out}.'
            if grouping
            else 's() terms bring their own kernels. Leave out kernel, or use "auto".'
        )
    for name in ("debias", "C", *_KERNELS_OF, "cv", "criterion", "solver", "standardize"):
        if is_given(options, name):
            raise ValueError(
                f'{name} has no use with {grouping or "s() terms"} or kernel="auto", whose weights '
                f"come from the marginal likelihood. Leave it out, or {way_out}."
            )


def check_groupings(study: Study) -> None:
    names = [grouping.name for grouping in study.groupings]
    # The levels were read before the log scale left any rows out.
    subjects = study.data.subjects + study.data.provenance.left_out.get(CENSORED_AT_ZERO, 0)
    for grouping in study.groupings:
        if names.count(grouping.name) > 1:
            raise ValueError(f"{grouping.name} is in two terms that adjust for it. Keep one.")
        if len(grouping.levels) >= subjects:
            raise ValueError(
                f"Each level of {grouping.term.name} has one row, so its effect cannot be told "
                "from the error, whose shape is learnt anyway. Leave the term out."
            )
    *others, widest = sorted(len(grouping.levels) for grouping in study.groupings) or [0]
    kept = sum(others) + len(study.columns)
    if widest and (kept > MAX_BESIDE_LEVELS or kept * widest > MAX_CELLS / 4):
        raise ValueError(
            f"Beside a grouping of {widest:,} levels, there are {kept:,} other levels and columns. "
            f"The limit is {min(MAX_BESIDE_LEVELS, MAX_CELLS // 4 // widest):,}. Merge some, or "
            "write one grouping as cluster()."
        )


def is_given(options: Options, name: str) -> bool:
    value = getattr(options, name)
    return value is not None and not (np.isscalar(value) and value == getattr(DEFAULTS, name))


def _belongs(name: str, options: Options) -> str:
    kernel = options.kernel if isinstance(options.kernel, str) else "given"
    return (
        f"The {kernel} kernel has no {name}: it belongs to {', '.join(_KERNELS_OF[name])}. Choose "
        "one of those with kernel, or leave it out."
    )


def check_inspections(sample: Sample) -> None:
    """With one look at each row, only looks that vary apart from the covariates give a scale."""
    y = sample.target
    # A rare cause may have all its events in the first step, and must not stop the others.
    if np.isfinite(y.upper - y.lower).any() or sample.provenance.cause:
        return
    design = Scaling.of(sample.X, sample.weights).design(sample.X)
    looks = y.middle - y.middle.mean()
    coef = np.linalg.lstsq(weighted_gram(design, np.ones(len(looks))), looks @ design)[0]
    unexplained = looks - design @ coef
    confounded = len(y) > design.shape[1] and np.ptp(unexplained) < 1e-7 * np.ptp(looks)
    if confounded or y.upper[np.isfinite(y.upper)].max() <= y.lower[np.isfinite(y.lower)].min():
        why = "no event is seen later than a survivor"
        if confounded:
            why = "the covariates fix the time of inspection"
        raise ValueError(
            f"These data identify no time scale: each row is inspected once, and {why}. For class "
            "labels or tolerance limits, which are not censoring, use debias=False."
        )
