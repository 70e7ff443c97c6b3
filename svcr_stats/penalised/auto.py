"""The blocks of ``kernel="auto"``, and the order in which they are found.

It starts from a line for each term and a flag for its missing values. Curves and pairs come in by
what they would gain, beside one joint kernel. So do finer features for each of those,
 and a pair that has faded goes again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints, dense, indicators, row_blocks
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.formula.opening import MOST_DUMMIES
from svcr_stats.kernels.learned import with_indicators
from svcr_stats.kernels.open_scaling import LevelValues, OpenScaling
from svcr_stats.kernels.products import Axis, Cosines, Levels, Product, cells_of
from svcr_stats.kernels.surfaces import Surface
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.blocks import (
    CURVE,
    FINER,
    JOINT,
    LEVELS,
    LINE,
    MISSING,
    PAIR,
    Basis,
    Block,
)
from svcr_stats.penalised.learner import Learner
from svcr_stats.penalised.screening import Screen
from svcr_stats.penalised.tabulated import Lookups, Tabulated
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.sample import Sample, Term
from svcr_stats.samples.scaling import Moments
from svcr_stats.samples.table import NO_COLUMNS, Chunk, Table
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study, has_few_columns

# So many rows place the knots, and give a large table's curvature; or so many for each feature, if
# that is more. A round then takes a fifth off the error, whatever the size of the table.
_SAMPLED_ROWS, _SAMPLED_A_FEATURE = 8192, 8
_TABULATED_ROWS = 3000  # from which looking features up is quicker than writing them out
_GATHERED_ROWS = 250_000  # of a Dask frame; what so many cannot show gains little in prediction
_LARGE_CHUNK_ROWS = 32_768  # beside which the cost of tabulating a pair is small
# The highest frequency of a first curve and of a first pair, in half waves across a variable; and
# the factor on it for each finer block.
_CURVE_FREQUENCY, _PAIR_FREQUENCY, _FINER = 9.0, 4.5, 2.5
_SCREENED_FREQUENCY = 3.0
# The prior odds of a curve are the square of this over the count of numbers, so that fewer come in
# by chance the more there are. With no more numbers than this, each is given one.
_EXPECTED_CURVES = 30
_MOST_PAIRED = 200  # variables, by the size of their own effects; the cost grows with their square
_SCREENS, _REFINEMENTS = 2, 3
_FEATURES_A_SCREEN, _MOST_FEATURES = 400, 1500  # whose cube a factorisation costs
# A pair or a finer block must outweigh prior odds of one in all the candidates by a factor of 100,
# which Jeffreys calls decisive, since its variance is then learnt from the evidence that chose it.
# And each of its features, which slow every round, must gain something: in all, and for each row.
_DECISIVE, _GAIN_A_FEATURE, _GAIN_A_ROW = np.log(100), 0.1, 1e-6
_FADED = 0.5  # the degrees of freedom under which a pair or a finer block goes again
_ROUGH_ROUNDS = 3  # while blocks are still to come


@dataclass(frozen=True, eq=False)
class _Variable:
    term: str
    number: int  # of the term
    axis: Axis
    place: int  # among a chunk's `cells`
    is_bent: bool  # whether an s() term asks for its curve


def learn_kernel(
    study: Study,
    table: Table,
    moments: Moments,
    groups: Sequence[Block],
    forms: ErrorForms,
    options: Options,
) -> Learner:
    """`table` has no columns, and `moments` are those of X."""
    share = min(_SAMPLED_ROWS / (rows := table.rows_by_kind.sum()), 1)
    some = table.samples.total(partial(_some_rows, share, options.seed))
    X, weights = (np.concatenate(each) for each in zip(*some, strict=True))
    scaling = OpenScaling.of_terms(study.lines, moments, X, weights)
    support = surfaces.Support(scaling(X), weights, options.seed)
    terms, factors = surfaces.every_level(study.lines, X, support)
    support = replace(support, rows=with_indicators(support.rows, factors))
    lines = [Block(term.name, LINE, {term.name: 1}, term.columns) for term in terms]
    flags = _flags(terms, scaling)
    basis = Basis((*lines, *flags, *_numbered(terms, table), *groups), factors, scaling)
    axes = partial(_variables, {factor.columns for factor in factors}, flags, support)
    laid_out = partial(_Features, basis, rows > _TABULATED_ROWS and not groups)
    searched = table if study.in_memory or groups else _gathered(table, options.seed)
    most = max(int(study.events), _MOST_PAIRED)  # of more terms than events, few can show a bend
    features = laid_out(searched, variables := axes(terms) if len(terms) <= most else [])

    has_few = has_few_columns(study.events, len(study.columns) + len(flags))
    pilot = (features.table.thinned or features.table).located(partial(_lines, has_few))
    working = WorkingModel.pilot(pilot, forms, uses_columns=True)
    coef = np.zeros(1 + len(basis.owner))
    found = pilot.layout.scaling.to_coefficients() @ working.chosen.fit.coef
    coef[: len(found)] = found
    learner = Learner(features, basis, working, coef, options.epsilon, 0.0)
    if len(terms) > most:
        learner.rounds(_ROUGH_ROUNDS)
        chosen = set(np.argsort(-_effects(learner, support)[: len(terms)])[:most])
        variables = axes([term for k, term in enumerate(terms) if k in chosen or term.is_smooth])
        learner.with_features = laid_out(searched, variables)
        learner.use(basis)
    _find_blocks(learner, variables, support, study)
    if searched is not table:
        learner.with_features = laid_out(table, variables)
        learner.use(learner.basis)
    learner.settle()
    return learner


def _find_blocks(
    learner: Learner, variables: list[_Variable], support: surfaces.Support, study: Study
) -> None:
    places = {variable.axis: variable.place for variable in variables}
    learner.use(learner.basis.plus(*_curves(learner, variables, places, study)))
    edf = _roughly(learner)
    lines, effects = (
        [block for block in learner.basis.blocks if block.columns],
        _effects(learner, support),
    )
    filled = replace(support, rows=np.nan_to_num(support.rows))
    joint = surfaces.joint_block(lines, effects, filled, may_choose=study.has_few_columns)
    by_term = {line.name: effect for line, effect in zip(lines[::-1], effects[::-1], strict=True)}
    paired = sorted(variables, key=lambda v: -by_term[v.term])[:_MOST_PAIRED]
    newest, tried = list(learner.basis.blocks), set[tuple[_Variable, _Variable]]()
    for step in range(_REFINEMENTS):
        pairs = (
            _pairs(_screen(learner), paired, tried) if step < _SCREENS and len(paired) > 1 else []
        )
        newest = _within_budget(learner.basis, pairs + _finer(learner, newest, places))
        newest += [joint] if joint and not step else []
        if not newest:
            break
        learner.use(_without_faded(learner, edf).plus(*newest))
        edf, paired = _roughly(learner), paired if pairs else []
    learner.working = replace(learner.working, updates=0)


def _roughly(learner: Learner) -> Floats:
    """A few rounds, and the error model on a few rows. It returns each coefficient's edf."""
    factorisation = learner.rounds(_ROUGH_ROUNDS).last.factorisation
    learner.update_errors(learner.featured.thinned or learner.featured, factorisation)
    return factorisation.edf


def _screen(learner: Learner) -> Screen:
    scale, dispersion = learner.smoothing.scale, learner.smoothing.dispersion
    return Screen(learner.featured, learner.coef, learner.loss, scale, dispersion)


def _gains(learner: Learner, blocks: list[Block], places: dict[Axis, int]) -> Floats:
    products = Basis(tuple(blocks)).products
    return _screen(learner).each(products, _axes(products, places)) if blocks else np.empty(0)


def _axes(products: Sequence[Product], places: dict[Axis, int]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(places[axis] for axis in product.axes) for product in products)


def _curves(
    learner: Learner, variables: list[_Variable], places: dict[Axis, int], study: Study
) -> list[Block]:
    numbers = [v for v in variables if v.axis.frequencies.max() > 1]
    curves = [
        Block(v.term, CURVE, {v.term: 1}, product=Product.of((v.axis,), 0, _CURVE_FREQUENCY))
        for v in numbers
    ]
    possible = sum(not term.categorical for term in study.terms)
    if (bar := 2 * np.log(max(possible, 1) / _EXPECTED_CURVES)) <= 0:  # no gain is under 0
        return curves
    learner.rounds(_ROUGH_ROUNDS)
    found = zip(numbers, curves, _gains(learner, curves, places), strict=True)
    return [curve for variable, curve, gain in found if gain > bar or variable.is_bent]


def _pairs(screen: Screen, variables: list[_Variable], tried: set[Any]) -> list[Block]:
    """Those that clear the bar, the best for their size first."""
    variables = sorted(variables, key=lambda v: v.place)
    curves = [Product.of((v.axis,), 0, _SCREENED_FREQUENCY) for v in variables]
    gains = np.triu(screen.pairs(curves, [v.place for v in variables]), 1)
    lengths = [len(curve) for curve in curves]
    sizes = np.outer(lengths, lengths)
    gains -= _bar(len(variables) * (len(variables) - 1) / 2, sizes, screen.table)
    blocks, room = list[Block](), _FEATURES_A_SCREEN
    for at in np.argsort(-gains / np.sqrt(sizes), axis=None)[: np.count_nonzero(gains > 0)]:
        a, b = (variables[k] for k in np.unravel_index(at, gains.shape))
        if room > 0 and a.term != b.term and (a, b) not in tried:
            tried.add((a, b))
            product = Product.of((a.axis, b.axis), 0, _PAIR_FREQUENCY)
            name = ":".join(v.term for v in sorted((a, b), key=lambda v: v.number))
            blocks.append(Block(name, PAIR, {name: 1}, product=product, pair=(a.term, b.term)))
            room -= len(product)
    return blocks


def _finer(learner: Learner, blocks: list[Block], places: dict[Axis, int]) -> list[Block]:
    """The next frequencies of those of these that gain by them, the best for their size first."""
    finer = [
        replace(block, prior=FINER, product=product)
        for block in blocks
        if (own := block.product)
        and (product := Product.of(own.axes, own.highest, own.highest * _FINER))
    ]
    sizes = np.array([block.size for block in finer])
    gains = _gains(learner, finer, places) - _bar(max(len(finer), 1), sizes, learner.featured)
    return [finer[k] for k in np.argsort(-gains / np.sqrt(sizes)) if gains[k] > 0]


def _bar(candidates: float, sizes: Ints, table: Table) -> Floats:
    cost = (_GAIN_A_FEATURE + _GAIN_A_ROW * table.count) * sizes
    return np.asarray(np.log(candidates) + _DECISIVE + cost)


def _within_budget(basis: Basis, blocks: list[Block]) -> list[Block]:
    room, taken = _MOST_FEATURES - sum(map(len, basis.products)), []
    for block in blocks:
        if block.size <= room:
            room -= block.size
            taken.append(block)
    return taken


def _without_faded(learner: Learner, edf: Floats) -> Basis:
    """In a small table a joint kernel that has faded may yet be there, so it stays."""
    basis, may_go = learner.basis, (PAIR, FINER, *[JOINT] * bool(learner.featured.thinned))
    pairs = zip(basis.blocks, basis.by_block(edf), strict=True)
    kept = (block for block, own in pairs if own > _FADED or block.prior not in may_go)
    return replace(basis, blocks=tuple(kept))


def _effects(learner: Learner, support: surfaces.Support) -> Floats:
    """For each block of lines, the standard deviation of its part in f, with its term's curves."""
    basis, size = learner.basis, learner.basis.smooth_size
    lines = [block for block in basis.blocks if block.columns]
    first = {line.name: k for k, line in reversed(list(enumerate(lines)))}
    owners = np.array([first.get(block.name, -1) for block in basis.blocks])
    owners[[k for k, block in enumerate(basis.blocks) if block.columns]] = np.arange(len(lines))
    features = replace(basis, factors=()).kernel().features(support.rows) * learner.coef[1:size]
    parts = features @ indicators(owners[basis.owner[: size - 1]], len(lines))
    return np.asarray(np.sqrt(np.average(parts**2, 0, support.weights)))


def _gathered(table: Table, seed: int) -> Table:
    """A Dask frame's blocks are found on some of its rows, in memory, which spares many passes."""
    share = _GATHERED_ROWS / table.rows_by_kind.sum()
    samples = table.samples.total(partial(_share_of, share, seed))
    return Table.of(InMemory(samples), table.layout.spread_columns, NO_COLUMNS)


def _share_of(share: float, seed: int, sample: Sample) -> list[Sample]:
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(sample)) < share)
    return [sample.take(rows)] if len(rows) else []


def _some_rows(share: float, seed: int, sample: Sample) -> list[tuple[Floats, Floats]]:
    """At random; and one at each end of each column, so that every level has a row."""
    X, weights = dense(sample.X), sample.weights
    if share == 1 or not len(X):
        return [(X, weights)]
    chances = 1.0 * (np.random.default_rng(seed).random(len(X)) < share) / share
    for column in X.T:
        ends = [np.argmax(column == end.reduce(column)) for end in (np.fmin, np.fmax)]
        chances[ends] = np.maximum(chances[ends], 1)
    rows = np.flatnonzero(chances)
    return [(X[rows], weights[rows] * chances[rows])]


def _flags(terms: Sequence[Term], scaling: OpenScaling) -> list[Block]:
    names = {column: term.name for term in terms for column in term.columns}
    return [
        Block(names[column], MISSING, {names[column]: 1}, (place,))
        for place, column in enumerate(scaling.flagged, len(scaling.scale))
    ]


def _numbered(terms: Sequence[Term], table: Table) -> list[Block]:
    wide = [term for term in terms if term.levels]
    empty = [LevelValues(term.columns[0], np.zeros(len(term.levels) + 2)) for term in wide]
    counts = table.samples.total(partial(_level_counts, empty)) if wide else ()
    return [
        Block(term.name, LEVELS, {term.name: 1}, numbered=replace(each, values=own / own.sum()))
        for term, each, own in zip(wide, empty, counts, strict=True)
    ]


def _level_counts(factors: list[LevelValues], sample: Sample) -> tuple[Floats, ...]:
    return tuple(np.bincount(f.codes(sample.X), sample.weights, len(f.values)) for f in factors)


def _variables(
    factors: set[tuple[int, ...]],
    flags: list[Block],
    support: surfaces.Support,
    terms: Sequence[Term],
) -> list[_Variable]:
    """Each number, factor and flag that varies."""
    rows, weights, found = support.rows, support.weights, list[_Variable]()

    numbers = {term.name: k for k, term in enumerate(terms)}

    def add(name: str, axis: Axis | None, is_bent: bool = False) -> None:
        if axis:
            found.append(_Variable(name, numbers[name], axis, len(found), is_bent))

    for term in terms:
        if term.is_smooth or (len(term.columns) == 1 and not term.is_since):
            for column in term.columns:
                add(term.name, Cosines.of(rows[:, column], weights, column), term.is_smooth)
        elif term.columns[:-1] in factors and len(term.columns) <= MOST_DUMMIES:
            add(term.name, Levels.of(rows, weights, term.columns))
    for flag in (flag for flag in flags if flag.name in numbers):
        add(flag.name, Cosines.of(rows[:, flag.columns[0]], weights, flag.columns[0]))
    return found


def _lines(has_few: bool, chunk: Chunk) -> Floats:
    """Many would overfit the error model, so it then has one median for all rows."""
    return np.asarray(chunk.design[:, : None if has_few else 0], float)


class _Features:
    """The table with the features of a basis. Lines and cells are made once, as a chunk's `design`
    and `cells`; and a large table's joint kernel is too."""

    def __init__(
        self, basis: Basis, is_large: bool, table: Table, variables: list[_Variable]
    ) -> None:
        self.is_tabulated = is_large or bool(basis.numbered)
        self.places = {variable.axis: variable.place for variable in variables}
        if self.is_tabulated:
            table = replace(table, layout=replace(table.layout, chunk_rows=_LARGE_CHUNK_ROWS))
        self.table = table.map(partial(_with_lines, basis, list(self.places)))
        self.with_surfaces: dict[tuple[Surface, ...], Table] = {}

    def __call__(self, basis: Basis) -> Table:
        if not self.is_tabulated:
            return self.table.map(basis.featured)
        if basis.surfaces not in self.with_surfaces:
            self.with_surfaces.clear()
            self.with_surfaces[basis.surfaces] = self.table.map(
                partial(_with_dense, basis.surfaces)
            )
        axes = _axes(basis.products, self.places)
        rows = max(_SAMPLED_ROWS, _SAMPLED_A_FEATURE * basis.smooth_size)
        lookups = Lookups(
            basis.products, axes, basis.numbered, rows / self.table.rows_by_kind.sum()
        )
        featured = self.with_surfaces[basis.surfaces].map(partial(_tabulated, lookups))
        return replace(featured, samples_curvature=True)


def _with_lines(basis: Basis, axes: list[Axis], chunk: Chunk) -> Chunk:
    assert basis.scaling
    lines = np.empty((len(chunk), basis.lines), np.float32, "F")
    cells = np.empty((len(axes), len(chunk)), np.uint8)
    for cut in row_blocks(len(chunk), 8192):
        X = dense(chunk.source.X).T.take(chunk.rows[cut], axis=1).T
        rows = with_indicators(basis.scaling(X), basis.factors)
        for place, axis in enumerate(axes):
            cells[place, cut] = cells_of(axis, rows)
        lines[cut] = rows
        lines[cut][np.isnan(rows)] = 0
    return replace(chunk, design=lines, cells=cells)


def _with_dense(joint: tuple[Surface, ...], chunk: Chunk) -> Chunk:
    cuts = row_blocks(len(chunk))
    values = (np.vstack([surface(chunk.design[cut]) for cut in cuts]) for surface in joint)
    return replace(chunk, features=(chunk.design, *values))


def _tabulated(lookups: Lookups, chunk: Chunk) -> Chunk:
    return replace(
        chunk, features=Tabulated(chunk.features, chunk.cells, lookups.codes(chunk), lookups)
    )
