"""The blocks of features that make up f, and the prior of each.

A new kind of term is a function that returns its `Block`, and a `Prior` if its variance is learnt.
`fit.basis_for` puts the blocks of a model together, and `auto` those of the learned kernel.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Bools, Floats, Ints, dense, indicators
from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.kernels.learned import Indicators, Learned
from svcr_stats.kernels.open_scaling import LevelValues, OpenScaling
from svcr_stats.kernels.products import Product
from svcr_stats.kernels.surfaces import Surface
from svcr_stats.qp.elimination import WithLevels
from svcr_stats.samples.table import Chunk
from svcr_stats.specification.groupings import Grouping
from svcr_stats.threads import cached_property


@dataclass(frozen=True)
class Prior:
    """How the variances of one kind of block are learnt."""

    name: str
    start: float  # in squared scales of the error
    pooling: float = 0.0  # the degrees of freedom by which each leans on the kind's common variance
    # The common variance leans likewise on the one that makes f as variable as the errors. Few
    # events, or many columns, cannot tell signal from noise alone.
    usual_df: float = 0.0
    is_fixed: bool = False  # at `start`


LINE = Prior("line", 0.1, pooling=4.0, usual_df=2.0)
CURVE = Prior("curve", 0.03, pooling=2.0)
MISSING = Prior("missing", 0.03, pooling=2.0)
LEVELS = Prior("levels", 0.1, pooling=2.0, usual_df=2.0)
PAIR = Prior("pair", 0.03)
FINER = Prior("finer", 0.003)
JOINT = Prior("joint", 0.1)
SMOOTH = Prior("smooth", 0.3)
FRAILTY = Prior("frailty", 0.5)
# Levels that are there to be adjusted for are never pooled altogether.
STRATA = Prior("strata", 1.0, pooling=2.0, usual_df=2.0)
FACTOR = replace(STRATA, name="factor")
# Ten scales either way: it only keeps an effect finite where no event bears on it.
VAGUE = Prior("fixed", 100.0, is_fixed=True)


@dataclass(frozen=True, eq=False)
class Block:
    """Features that share one prior variance, or have only the light penalty."""

    name: str
    prior: Prior | None
    shares: Mapping[str, float]  # of each term in it
    columns: tuple[int, ...] = ()  # its features are these of the table's standardised columns,
    surface: Surface | None = None  # or a surface's,
    product: Product | None = None  # or a product's,
    numbered: LevelValues | None = (
        None  # or an indicator for each of these levels, less this share,
    )
    grouping: Grouping | None = None  # or an indicator for each level of this,
    by_level: Floats | None = None  # or these values at its levels
    pair: tuple[str, ...] = ()  # the two terms, if it is of a pair

    @property
    def terms(self) -> tuple[str, ...]:
        return self.pair or (self.name,)

    @property
    def mean_square(self) -> float:
        """Of a feature, roughly; 0 for a block that has its own way with an unknown value."""
        return 1 / len(self.product) if self.product else float(self.prior is LINE)

    @property
    def is_levels(self) -> bool:
        return self.grouping is not None and self.by_level is None

    @property
    def size(self) -> int:
        if self.grouping:
            return len(self.grouping.levels) if self.by_level is None else self.by_level.shape[1]
        return len(
            self.numbered.values if self.numbered else self.surface or self.product or self.columns
        )

    @property
    def rank(self) -> int:
        """Its place in the order of the coefficients. The most levels come last."""
        kinds = self.columns, self.surface, self.product, self.numbered, self.grouping
        return [bool(kind) for kind in kinds].index(True) + self.size * self.is_levels


@dataclass(frozen=True, eq=False)
class Basis:
    """The coefficients are the intercept's, and then the blocks' in the order of their ranks."""

    blocks: tuple[Block, ...]
    factors: tuple[Indicators, ...] = ()  # which have a column for the reference level too
    scaling: OpenScaling | None = None  # of the rows, if they are not read as the table has them

    def plus(self, *blocks: Block) -> "Basis":
        return replace(self, blocks=(*self.blocks, *blocks))

    @cached_property
    def lines(self) -> int:
        return sum(len(block.columns) for block in self.blocks)

    @cached_property
    def surfaces(self) -> tuple[Surface, ...]:
        return tuple(block.surface for block in self.blocks if block.surface)

    @cached_property
    def products(self) -> tuple[Product, ...]:
        return tuple(block.product for block in self.blocks if block.product)

    @cached_property
    def numbered(self) -> tuple[LevelValues, ...]:
        return tuple(block.numbered for block in self.blocks if block.numbered)

    @cached_property
    def owner(self) -> Ints:
        """The block of each coefficient after the intercept."""
        order = np.argsort([block.rank for block in self.blocks], kind="stable")
        owner = np.repeat(order, [self.blocks[k].size for k in order] or 0)
        owner[[c for block in self.blocks for c in block.columns]] = owner[: self.lines].copy()
        return owner

    @cached_property
    def levels(self) -> list[Block]:
        """The blocks of indicators, in their order."""
        return sorted((block for block in self.blocks if block.is_levels), key=lambda b: b.rank)

    @property
    def smooth_size(self) -> int:
        """How many coefficients the kernel has, with the intercept."""
        return 1 + self.lines + sum(map(len, self.surfaces)) + sum(map(len, self.products))

    def at(self, block: Block) -> Ints:
        return 1 + np.flatnonzero(self.owner == self.blocks.index(block))

    def by_numbered(self, values: Floats) -> list[tuple[LevelValues, Floats]]:
        """Each of the `numbered`, with its part of some values for each coefficient."""
        return [(b.numbered, values[self.at(b)]) for b in self.blocks if b.numbered]

    def by_block(self, values: Floats) -> Floats:
        """The sums of values for each coefficient."""
        return np.bincount(self.owner, values[1:], len(self.blocks))

    @cached_property
    def by_prior(self) -> dict[Prior, Ints]:
        priors = np.array([block.prior for block in self.blocks], object)
        return {p: np.flatnonzero(priors == p) for p in dict.fromkeys(priors) if p}

    @property
    def penalises_lines(self) -> bool:
        return LINE in self.by_prior

    def is_in(self, other: "Basis") -> Bools:
        """Whether each coefficient is also one of the other's."""
        shared = set(other.blocks)
        return np.append(True, np.array([block in shared for block in self.blocks])[self.owner])

    def places(self, term: str) -> Ints:
        """Of the coefficients that belong to this term alone."""
        return 1 + np.flatnonzero(np.array([b.name == term for b in self.blocks])[self.owner])

    def kernel(self, amplitudes: Floats | None = None) -> Kernel:
        """Whose features are these, each block's times its amplitude."""
        if not (self.surfaces or self.penalises_lines):
            return Linear()
        sizes = np.ones(len(self.blocks)) if amplitudes is None else amplitudes
        pairs = list(zip(self.blocks, sizes, strict=True))
        surfaces = tuple(block.surface.times(size) for block, size in pairs if block.surface)
        products = tuple(block.product.times(size) for block, size in pairs if block.product)
        return Learned(sizes[self.owner[: self.lines]], surfaces, self.factors, products)

    def featured(self, chunk: Chunk) -> Chunk:
        source, rows = chunk.source, chunk.rows
        scaled = self.scaling(source.X[rows]) if self.scaling else dense(chunk.design)[:, 1:]
        columns = [np.ones((len(rows), 1)), self.kernel().features(scaled)]
        groupings = [block.grouping for block in self.levels if block.grouping]
        by_level = {g: indicators(g.codes(source, rows), len(g.levels)) for g in groupings}
        for block in self.blocks:
            if block.grouping and not block.is_levels:
                columns.append(by_level[block.grouping] @ block.by_level)
        if not by_level:
            return replace(chunk, features=np.hstack(columns))
        levels = sparse.hstack(list(by_level.values()), "csr")
        return replace(chunk, features=WithLevels(np.hstack(columns), levels, self.levels[-1].size))
