"""Each term's part in the fitted function."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, pairwise, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, Ints, dense, indicators, row_blocks, times_rows
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear, Precomputed
from svcr_stats.kernels.learned import Learned, with_indicators
from svcr_stats.kernels.open_scaling import OpenScaling
from svcr_stats.kernels.surfaces import Surface
from svcr_stats.samples.sample import Design
from svcr_stats.samples.scaling import Scaling

# Terms are added in this many orders, each forwards and backwards. That gives Shapley's values
# exactly for up to three terms, and for any number that interact only in pairs.
_ORDERS = 3


def term_parts(f: KernelExpansion, design: Design, X: Floats) -> tuple[dict[str, Floats], float]:
    """Each term's part and then each pair's, by name; and the constant that their sum lacks.

    A line or a curve averages 0 over the fitted rows. What the joint kernel or a fixed one does is
    shared among its terms, and measured from the row that has every column at its mean.
    """
    kernel, terms = f.kernel, design.terms
    if isinstance(kernel, Precomputed):
        raise ValueError("A precomputed kernel has no terms to explain it by.")
    names, owners = np.array([term.name for term in terms]), _owners(f, design)
    if isinstance(kernel, Linear):
        kernel = Learned(np.ones(len(owners)), ())
    parts, is_open = np.zeros((X.shape[0], len(terms))), isinstance(f.scaling, OpenScaling)
    average = np.zeros((1, len(owners))) if is_open else f.scaling(f.scaling.mean[None])
    pieces: list[tuple[Callable[[Floats], Floats], Ints]] = []
    constant = f.intercept if is_open else f(f.scaling.mean[None]).item()
    if isinstance(kernel, Learned):
        sizes = np.cumsum([len(kernel.lines), *map(len, kernel.surfaces)])
        of_lines, *of_surfaces, _ = np.split(f.coef, sizes)
        if is_open:
            weights = times_rows(indicators(owners, len(terms)), of_lines * kernel.lines)
            for cut in row_blocks(len(parts)):
                parts[cut] = np.nan_to_num(_read(f, X[cut])) @ weights
        else:
            slopes = _slopes(kernel, of_lines) / f.scaling.scale
            weights = _weights(design.columns, slopes, f.scaling.mean, owners, len(terms))
            parts += _of_lines(f.scaling.mean, weights, X)
            average = with_indicators(average, kernel.factors)
        for surface, coef in zip(kernel.surfaces, of_surfaces, strict=True):
            columns = [warp.column for warp in surface.warps]
            pieces.append((partial(_of_surface, surface, coef), np.unique(owners[columns])))
    else:
        unscaled = Scaling(average[0], np.zeros(len(owners)), np.ones(len(owners)))
        pieces = [(replace(f, scaling=unscaled), np.arange(len(terms)))]
    for function, members in pieces:
        is_curve = len(members) == 1 and isinstance(kernel, Learned)
        constant += function(average).item() * (is_open - is_curve)
        for cut in row_blocks(len(parts)):
            rows = np.nan_to_num(_read(f, X[cut]))
            if is_curve:
                parts[cut, members[0]] += function(rows)
            else:
                in_order = members[np.argsort(names[members])]
                parts[cut, in_order] += _shapley(function, rows, average, owners, in_order.tolist())
    for each in f.levels:
        parts[:, owners[each.column]] += each(X)
    named = dict(zip(names.tolist(), parts.T, strict=True))
    for name, part in product_parts(f, design, X).items():
        named[name] = named.get(name, 0) + part
    return named, constant


def product_parts(f: KernelExpansion, design: Design, X: Floats) -> dict[str, Floats]:
    """Of the learned kernel's curves, by their terms; and of its pairs, as in "a:b"."""
    products = f.kernel.products if isinstance(f.kernel, Learned) else ()
    if not products:
        return {}
    ends = len(f.coef) - np.cumsum([len(each) for each in reversed(products)])[::-1]
    owners, parts = _owners(f, design), dict[str, Floats]()
    for cut in row_blocks(max(X.shape[0], 1)):
        rows = _read(f, X[cut])
        for each, coef in zip(products, np.split(f.coef, ends)[1:], strict=True):
            own = sorted(owners[axis.columns[0]] for axis in each.axes)
            name = ":".join(design.terms[k].name for k in own)
            parts.setdefault(name, np.zeros(X.shape[0]))[cut] += each(rows) @ coef
    return parts


def _read(f: KernelExpansion, X: Floats) -> Floats:
    return with_indicators(f.scaling(X), f.kernel.factors if isinstance(f.kernel, Learned) else ())


def _owners(f: KernelExpansion, design: Design) -> Ints:
    """The term of each column of the rows as they are read."""
    owners = np.zeros(len(design.columns), np.intp)
    for k, term in enumerate(design.terms):
        owners[list(term.columns)] = k
    flagged = f.scaling.flagged if isinstance(f.scaling, OpenScaling) else ()
    factors = f.kernel.factors if isinstance(f.kernel, Learned) else ()
    return np.append(owners, owners[[*flagged, *(factor.columns[0] for factor in factors)]])


def _slopes(kernel: Learned, coef: Floats) -> Floats:
    """On the scaled columns, with any reference level's folded into those of its factor."""
    wide, width = coef * kernel.lines, len(coef) - len(kernel.factors)
    slopes = wide[:width].copy()
    for last, factor in enumerate(kernel.factors, width):
        slopes[list(factor.columns)] = factor.matrix @ wide[[*factor.columns, last]]
    return slopes


def _weights(names: Sequence[str], slopes: Floats, means: Floats, owners: Ints, terms: int) -> Any:
    """Of each centred column in each term's part.

    A product is taken about its factors' means, so that no part depends on where a zero lies:
    ``a x = (a - A) (x - X) + X a + A x`` plus a constant. The first is the interaction's part, and
    the others go to its margins.
    """
    places, cells = {name: k for k, name in enumerate(names)}, []
    for column, name in enumerate(names):
        factors = _factors(name, places)
        subsets = [s for n in range(len(factors)) for s in combinations(factors, n + 1)]
        at = {subset: places.get(":".join(subset), -1) for subset in subsets}
        if -1 in at.values():  # a margin is not in the model
            cells.append((slopes[column], column, owners[column]))
            continue
        for term, inner in product(subsets, subsets):
            if set(inner) <= set(term):
                others = prod(means[places[each]] for each in factors if each not in inner)
                weight = slopes[column] * others * (-1) ** (len(term) - len(inner))
                cells.append((weight, at[inner], owners[at[term]]))
    weights, *where = np.reshape(cells, (-1, 3)).T
    return sparse.csr_array((weights, tuple(np.array(where, np.intp))), (len(names), terms))


def _factors(name: str, columns: Container[str]) -> tuple[str, ...]:
    """The columns whose product has this name, as in "a:x"; or else itself."""
    for at in (k for k, letter in enumerate(name) if letter == ":"):
        if name[:at] in columns and name[at + 1 :] in columns:
            return name[:at], *_factors(name[at + 1 :], columns)
    return (name,)


def _of_lines(means: Floats, weights: Any, X: Floats) -> Floats:
    if isinstance(X, np.ndarray):
        return np.asarray(np.nan_to_num(X - means) @ weights)
    return np.asarray(dense(X @ weights) - means @ weights)


def _of_surface(surface: Surface, coef: Floats, rows: Floats) -> Floats:
    return replace(surface, projection=surface.projection @ coef, mean=surface.mean @ coef)(rows)


def _shapley(
    function: Callable[[Floats], Floats],
    rows: Floats,
    average: Floats,
    owners: Ints,
    terms: list[int],
) -> Floats:
    """What each of the `terms` adds as they take the rows' own values one after another."""

    @cache
    def value(own: frozenset[int]) -> Floats:
        return function(np.where(np.isin(owners, list(own)), rows, average))

    starts = np.unique(np.arange(_ORDERS) * len(terms) // _ORDERS)
    orders = [[*terms[k:], *terms[:k]][::step] for k in starts for step in (1, -1)]
    gains = np.zeros((len(rows), len(terms)))
    for order in orders:
        values = (value(frozenset(order[:k])) for k in range(len(order) + 1))
        for term, (before, after) in zip(order, pairwise(values), strict=True):
            gains[:, terms.index(term)] += after - before
    return gains / len(orders)
