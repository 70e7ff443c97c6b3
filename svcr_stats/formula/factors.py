"""The formula functions that make or recode categories."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts

from svcr_stats.arrays import Floats
from svcr_stats.data.columns import Column, level_key, recode, show
from svcr_stats.formula.values import (
    Coded,
    Context,
    Contrast,
    as_floats,
    as_list,
    relabel,
    whole_number,
)

_CODINGS: dict[str, Any] = {
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "poly": contrasts.PolyContrasts,
    "diff": contrasts.DiffContrasts,
    "SAS": contrasts.SASContrasts,
}
CONTRASTS = {
    spelling: Contrast(name)
    for name in ("treatment", *_CODINGS)
    for spelling in (name, name.capitalize(), f"contr.{name}")
}


def as_factor(context: Context, x: Any) -> Column:
    """Unlike `factor`, this keeps a category's unused levels, which count in its positions."""
    column = context.column(x)
    return replace(context.make("category", column.categories()), blank=column.blank)


def factor(
    context: Context, x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = None
) -> Column:
    column = as_factor(context, x)
    values, is_ordered = column.data.remove_unused_categories(), column.data.ordered
    if levels is not None:
        listed = relabel(context, [], as_list(levels)).data.categories
        values = column.with_blanks().data
        values = recode(values, values.categories, list(listed))
        column = replace(column, blank=None)
    if labels is not None:
        known = context.levels_of(lambda: replace(column, data=values))
        if len(as_list(labels)) != len(known):
            raise ValueError(f"{context.label} needs one label for each of {len(known)} levels.")
        codes = known_codes(replace(column, data=values), known)
        values = relabel(context, codes, as_list(labels)).data
    is_ordered = is_ordered if ordered is None else context.flag(ordered, "ordered")
    return replace(column, data=values.set_ordered(is_ordered))


def ordered(context: Context, x: Any, levels: Any = None, labels: Any = None) -> Column:
    return factor(context, x, levels, labels, ordered=True)


def as_ordered(context: Context, x: Any) -> Column:
    column = as_factor(context, x)
    return column if column.data.ordered else ordered(context, x)


def strata(context: Context, x: Any, *others: Any) -> Column:
    """A level for each combination of values that occurs."""
    parts = [context.column(part).categories() for part in (x, *others)]
    if not others:
        return context.make("category", parts[0])
    seen, codes = np.unique([part.codes for part in parts], axis=1, return_inverse=True)
    labels = [
        ", ".join(level_key(part.categories[k]) for part, k in zip(parts, cell, strict=True))
        if cell.min() >= 0
        else ""
        for cell in seen.T
    ]
    return relabel(context, np.where(np.any(seen < 0, axis=0)[codes], -1, codes), labels)


def relevel(context: Context, x: Any, ref: Any) -> Column:
    """As in R, a number for `ref` is the level's position, from 1."""
    values = context.column(x).categories()
    levels = list(values.categories)

    def learn() -> Any:
        if isinstance(ref, float):
            return levels[whole_number(ref, f"ref in {context.label}", 1, len(levels)) - 1]
        return _find_level(context, levels, ref)

    first = context.remember(learn)
    others = [level for level in levels if level_key(level) != level_key(first)]
    return context.make("category", recode(values, levels, [first, *others]))


def with_contrasts(
    context: Context, x: Any, contrast: Any = None, *, levels: Any = None, base: Any = None
) -> Coded:
    column = as_factor(context, x) if levels is None else factor(context, x, levels)
    if not context.training:  # the design has kept the contrasts
        return Coded(column, Contrast())
    known, contrast = list(column.data.categories), Contrast() if contrast is None else contrast
    if isinstance(contrast, _ByPosition):
        if contrast.levels != len(known) or base is not None:
            raise ValueError(
                f"In {context.label}, contr.treatment takes the number of levels, {len(known)}, "
                "and then the position of the base."
            )
        contrast, base = Contrast(), contrast.base
    if not isinstance(contrast, Contrast):
        raise ValueError(f"{context.label} needs contrasts such as Treatment, Sum or Helmert.")
    if base is not None:
        if contrast != Contrast():
            raise ValueError(f"base in {context.label} goes only with plain treatment contrasts.")
        position = whole_number(base, f"base in {context.label}", 1, len(known))
        contrast = Contrast(reference=known[position - 1])
    elif contrast.reference is not None:
        contrast = Contrast(reference=_find_level(context, known, contrast.reference))
    return Coded(column, contrast)


def treatment(context: Context, reference: Any = None, *, base: Any = None) -> Contrast:
    """As in statsmodels, the reference is a level's name."""
    if context.training and reference is not None and base is not None:
        raise ValueError(f"{context.label} takes reference or base, not both.")
    return Contrast(reference=base if reference is None else reference)


class _ByPosition(NamedTuple):
    levels: Any
    base: Any


def contr_treatment(
    context: Context, n: Any = None, base: Any = None, *, reference: Any = None
) -> Contrast | _ByPosition:
    """R's takes the number of levels and a position. Without that number, it is `treatment`."""
    if isinstance(n, float) and reference is None:
        return _ByPosition(n, 1.0 if base is None else base)
    return treatment(context, n if reference is None else reference, base=base)


def cut(
    context: Context,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
) -> Column:
    values = context.column(x).numbers()

    def learn() -> list[float]:
        if isinstance(breaks, list):
            return sorted(as_floats(breaks, f"The breaks of {context.label}"))
        low, high = context.quantiles(values, [0, 1])
        edges = np.linspace(low, high, whole_number(breaks, context.label, 2, 1000) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
        return list(edges.tolist())

    edges = context.remember(learn)
    if len(edges) < 2 or len(set(edges)) < len(edges):
        raise ValueError(f"{context.label} needs two or more breaks, all different.")
    right = context.flag(right, "right")
    codes = np.searchsorted(edges, values, "left" if right else "right") - 1
    if context.flag(include_lowest, "include.lowest"):
        codes[values == edges[0]], codes[values == edges[-1]] = 0, len(edges) - 2
    codes = np.where(codes < len(edges) - 1, codes, -1)
    if labels is False:
        return context.make("number", np.where(codes < 0, np.nan, codes + 1.0))
    if context.training:  # with as many digits as keep the breaks apart
        apart = (d for d in range(6, 18) if len({f"{e:.{d}g}" for e in edges}) == len(edges))
        context.state[context.key + "digits"] = next(apart)
    ends = [f"{edge:.{context.state.get(context.key + 'digits', 6)}g}" for edge in edges]
    shape = "({},{}]" if right else "[{},{})"
    names = [shape.format(*pair) for pair in pairwise(ends)] if labels is None else as_list(labels)
    if len(names) != len(edges) - 1:
        raise ValueError(f"{context.label} needs one label for each of {len(edges) - 1} intervals.")
    return relabel(context, codes, names)


def known_codes(column: Column, levels: list[Any], new: int | None = None) -> Any:
    """Each row's position in `levels`, or -1 if it is missing. Any other level is `new`."""
    values = column.categories()
    codes = recode(values, values.categories, levels).codes
    if np.any(unseen := (codes < 0) & ~column.missing):
        if new is not None:
            return np.where(unseen, new, codes.astype(np.intp))
        raise ValueError(
            f"{column.name!r} has a level that the model was not fitted on: "
            f"{column.cells(unseen)}. Its levels {'begin' if len(levels) > 12 else 'are'} "
            f"{', '.join(map(show, levels[:12]))}. Recode those rows, or mark them as missing."
        )
    return codes


def contrast_matrix(contrast: Contrast, levels: list[Any]) -> tuple[Floats, list[str]]:
    """A row per level, and the columns' labels."""
    if len(levels) == 1:
        return np.ones((1, 1)), [str(levels[0])]
    if contrast.name == "treatment":
        base = levels.index(contrast.reference) if contrast.reference in levels else 0
        others = [at for at in range(len(levels)) if at != base]
        return np.eye(len(levels))[:, others], [f"T.{levels[at]}" for at in others]
    table: pd.DataFrame = _CODINGS[contrast.name]().get_coding_matrix([str(v) for v in levels])
    prefix = {"poly": "", "SAS": "T."}.get(contrast.name, f"{contrast.name[0].upper()}.")
    return table.to_numpy(float), [f"{prefix}{label}" for label in table.columns]


def _find_level(context: Context, levels: list[Any], wanted: Any) -> Any:
    for level in levels:
        if isinstance(wanted, str | float | bool) and level_key(level) == level_key(wanted):
            return level
    raise ValueError(
        f"The reference in {context.label} is not a level. The levels are "
        f"{', '.join(map(show, levels[:12]))}."
    )
