"""The search for curves, pairs and finer blocks, each by what it would gain."""

from dataclasses import replace

import numpy as np

from svcr_stats.arrays import Floats, Ints, indicators
from svcr_stats.kernels.products import Product
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.auto.features import Features, Variable
from svcr_stats.penalised.auto.screening import Screen
from svcr_stats.penalised.blocks import (
    CURVE,
    FINER,
    JOINT,
    LINE,
    PAIR,
    Basis,
    Block,
)
from svcr_stats.penalised.learner import Learner
from svcr_stats.specification.study import Study

# The highest frequency of a first curve and of a first pair, in half waves across a variable; and
# the factor on it for each finer block.
_CURVE_FREQUENCY, _PAIR_FREQUENCY, _FINER = 9.0, 4.5, 2.5
_SCREENED_FREQUENCY = 3.0
# The prior odds of a curve are the square of this over the count of numbers, so that fewer come in
# by chance the more there are. With no more numbers than this, each is given one.
_EXPECTED_CURVES = 30
MOST_PAIRED = 200  # variables, by the size of their own effects; the cost grows with their square
_SCREENS, _REFINEMENTS = 2, 3
_FEATURES_A_SCREEN, _MOST_FEATURES = 400, 1500  # whose cube a factorisation costs
# A pair or a finer block must outweigh prior odds of one in all the candidates by a factor of 100,
# which Jeffreys calls decisive, since its variance is then learnt from the evidence that chose it.
# And each of its features, which slow every round, must gain something: in all, and for each row.
_DECISIVE, _GAIN_A_FEATURE, _GAIN_A_ROW = np.log(100), 0.1, 1e-6
_FADED = 0.5  # the degrees of freedom under which a pair or a finer block goes again
ROUGH_ROUNDS = 3  # while blocks are still to come


class Search:
    def __init__(self, learner: Learner, features: Features) -> None:
        self.learner, self.features = learner, features
        self.tried: set[tuple[Variable, Variable]] = set()

    def run(self, study: Study, support: surfaces.Support) -> None:
        """Curves first, since a missing one would pass for pairs. Then the joint kernel and pairs,
        and finer features for whatever came in last."""
        learner, newest = self.learner, self.curves(sum(not t.categorical for t in study.terms))
        learner.use(learner.basis.plus(*newest))
        edf, sizes = self.fit_roughly(), effects(learner, support)
        joint = surfaces.joint_block(sizes, support, may_choose=study.has_few_columns)
        by_term = {block.name: size for block, size in sizes.items() if block.prior is LINE}
        paired = sorted(self.features.variables, key=lambda v: -by_term[v.term.name])[:MOST_PAIRED]
        for step in range(_REFINEMENTS):
            pairs = self.pairs(paired) if step < _SCREENS and len(paired) > 1 else []
            newest = self.within_budget(pairs + self.finer(newest))
            newest += [joint] if joint and not step else []
            if not newest:
                break
            learner.use(self.without_faded(edf).plus(*newest))
            edf, paired = self.fit_roughly(), paired if pairs else []
        learner.working = replace(learner.working, updates=0)

    def fit_roughly(self) -> Floats:
        """A few rounds, and the error model on a few rows. It returns each coefficient's edf."""
        factorisation, table = (
            self.learner.rounds(ROUGH_ROUNDS).last.factorisation,
            self.learner.featured,
        )
        self.learner.update_errors(table.thinned or table, factorisation)
        return factorisation.edf

    @property
    def screen(self) -> Screen:
        learner, smoothing = self.learner, self.learner.smoothing
        return Screen(
            learner.featured, learner.coef, learner.loss, smoothing.scale, smoothing.dispersion
        )

    def gains(self, blocks: list[Block]) -> Floats:
        products = Basis(tuple(blocks)).products
        return self.screen.each(products, self.features.axes(products)) if blocks else np.empty(0)

    def bar(self, candidates: float, sizes: Ints) -> Floats:
        cost = (_GAIN_A_FEATURE + _GAIN_A_ROW * self.learner.featured.count) * sizes
        return np.asarray(np.log(max(candidates, 1)) + _DECISIVE + cost)

    def curves(self, numbers: int) -> list[Block]:
        """An s() term always has its own."""
        variables = [v for v in self.features.variables if v.axis.frequencies.max() > 1]
        curves = [
            Block(
                v.term.name,
                CURVE,
                {v.term.name: 1},
                product=Product.of((v.axis,), 0, _CURVE_FREQUENCY),
            )
            for v in variables
        ]
        if (bar := 2 * np.log(max(numbers, 1) / _EXPECTED_CURVES)) <= 0:  # no gain is under 0
            return curves
        self.learner.rounds(ROUGH_ROUNDS)
        found = zip(variables, curves, self.gains(curves), strict=True)
        return [curve for variable, curve, gain in found if gain > bar or variable.term.is_smooth]

    def pairs(self, variables: list[Variable]) -> list[Block]:
        """Those that clear the bar, the best for their size first."""
        variables = sorted(variables, key=lambda v: self.features.places[v.axis])
        curves = [Product.of((v.axis,), 0, _SCREENED_FREQUENCY) for v in variables]
        gains = np.triu(
            self.screen.pairs(curves, [self.features.places[v.axis] for v in variables]), 1
        )
        lengths = [len(curve) for curve in curves]
        sizes = np.outer(lengths, lengths)
        gains -= self.bar(len(variables) * (len(variables) - 1) / 2, sizes)
        blocks, room = list[Block](), _FEATURES_A_SCREEN
        for at in np.argsort(-gains / np.sqrt(sizes), axis=None)[: np.count_nonzero(gains > 0)]:
            a, b = (variables[k] for k in np.unravel_index(at, gains.shape))
            if room > 0 and a.term != b.term and (a, b) not in self.tried:
                self.tried.add((a, b))
                product = Product.of((a.axis, b.axis), 0, _PAIR_FREQUENCY)
                name = ":".join(pair := (a.term.name, b.term.name))
                blocks.append(Block(name, PAIR, {name: 1}, product=product, pair=pair))
                room -= len(product)
        return blocks

    def finer(self, blocks: list[Block]) -> list[Block]:
        """The next frequencies of those of these that gain by them, likewise."""
        finer = [
            replace(block, prior=FINER, product=product)
            for block in blocks
            if (own := block.product)
            and (product := Product.of(own.axes, own.highest, own.highest * _FINER))
        ]
        sizes = np.array([block.size for block in finer])
        gains = self.gains(finer) - self.bar(len(finer), sizes)
        return [finer[k] for k in np.argsort(-gains / np.sqrt(sizes)) if gains[k] > 0]

    def within_budget(self, blocks: list[Block]) -> list[Block]:
        room, taken = _MOST_FEATURES - sum(map(len, self.learner.basis.products)), []
        for block in blocks:
            if block.size <= room:
                room -= block.size
                taken.append(block)
        return taken

    def without_faded(self, edf: Floats) -> Basis:
        """In a small table a joint kernel that has faded may yet be there, so it stays."""
        basis, is_large = self.learner.basis, bool(self.learner.featured.thinned)
        may_go = (PAIR, FINER, JOINT) if is_large else (PAIR, FINER)
        pairs = zip(basis.blocks, basis.by_block(edf), strict=True)
        kept = (block for block, own in pairs if own > _FADED or block.prior not in may_go)
        return replace(basis, blocks=tuple(kept))


def effects(learner: Learner, support: surfaces.Support) -> dict[Block, float]:
    """For each block of lines, the standard deviation of its part in f, with its term's curves."""
    basis, size = learner.basis, learner.basis.smooth_size
    lines = [block for block in basis.blocks if block.columns]
    first = {line.name: k for k, line in reversed(list(enumerate(lines)))}
    owners = np.array([first.get(block.name, -1) for block in basis.blocks])
    owners[[k for k, block in enumerate(basis.blocks) if block.columns]] = np.arange(len(lines))
    features = replace(basis, factors=()).kernel().features(support.rows) * learner.coef[1:size]
    parts = features @ indicators(owners[basis.owner[: size - 1]], len(lines))
    return dict(zip(lines, np.sqrt(np.average(parts**2, 0, support.weights)), strict=True))
