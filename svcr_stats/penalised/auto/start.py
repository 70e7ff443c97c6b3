"""The learned kernel's fit, from a line for each term and a flag for its missing values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, dense
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.kernels.learned import with_indicators
from svcr_stats.kernels.open_scaling import LevelValues, OpenScaling
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.auto.features import SAMPLED_ROWS, Features, variables_of
from svcr_stats.penalised.auto.search import MOST_PAIRED, ROUGH_ROUNDS, Search, effects
from svcr_stats.penalised.blocks import (
    LEVELS,
    LINE,
    MISSING,
    Basis,
    Block,
)
from svcr_stats.penalised.learner import Learner
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.sample import Sample, Term
from svcr_stats.samples.scaling import Moments
from svcr_stats.samples.table import NO_COLUMNS, Chunk, Table
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study, has_few_columns

_GATHERED_ROWS = 250_000  # of a Dask frame; what so many cannot show gains little in prediction


def learn_kernel(
    study: Study,
    table: Table,
    moments: Moments,
    groups: Sequence[Block],
    forms: ErrorForms,
    options: Options,
) -> Learner:
    """`table` has no columns, and `moments` are those of X."""
    terms, basis, support = _first_blocks(study, table, moments, options.seed)
    basis = basis.plus(*groups)
    searched = table if study.in_memory or groups else _gathered(table, options.seed)
    most = max(int(study.events), MOST_PAIRED)  # of more terms than events, few can show a bend
    features = Features(searched, basis, variables_of(terms * (len(terms) <= most), basis, support))
    learner = _from_a_pilot(features, basis, study, forms, options.epsilon)
    if len(terms) > most:
        learner.rounds(ROUGH_ROUNDS)
        largest = set(np.argsort(list(effects(learner, support).values())[: len(terms)])[-most:])
        terms = [term for k, term in enumerate(terms) if k in largest or term.is_smooth]
        learner.use(
            basis, features := Features(searched, basis, variables_of(terms, basis, support))
        )
    Search(learner, features).run(study, support)
    if searched is not table:
        learner.use(learner.basis, Features(table, basis, features.variables))
    learner.settle()
    return learner


def _first_blocks(
    study: Study, table: Table, moments: Moments, seed: int
) -> tuple[list[Term], Basis, surfaces.Support]:
    """With the terms as the kernel has their columns, and the rows that place its knots."""
    share = min(SAMPLED_ROWS / table.rows_by_kind.sum(), 1)
    some = table.samples.total(partial(_some_rows, share, seed))
    X, weights = (np.concatenate(each) for each in zip(*some, strict=True))
    scaling = OpenScaling.of_terms(study.lines, moments, X, weights)
    support = surfaces.Support(scaling(X), weights, seed)
    terms, factors = surfaces.every_level(study.lines, X, support)
    lines = (Block(term.name, LINE, {term.name: 1}, term.columns) for term in terms)
    basis = Basis((*lines, *_flags(terms, scaling), *_numbered(terms, table)), factors, scaling)
    return terms, basis, replace(support, rows=with_indicators(support.rows, factors))


def _from_a_pilot(
    features: Features, basis: Basis, study: Study, forms: ErrorForms, epsilon: float
) -> Learner:
    has_few = has_few_columns(study.events, basis.lines - len(basis.factors))
    pilot = (features.table.thinned or features.table).located(partial(_lines, has_few))
    working = WorkingModel.pilot(pilot, forms, uses_columns=True)
    coef = pilot.layout.scaling.to_coefficients() @ working.chosen.fit.coef
    return Learner(
        features, basis, working, np.pad(coef, (0, 1 + len(basis.owner) - len(coef))), epsilon, 0.0
    )


def _lines(has_few: bool, chunk: Chunk) -> Floats:
    """Many would overfit the error model, so it then has one median for all rows."""
    return np.asarray(chunk.design[:, : None if has_few else 0], float)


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
