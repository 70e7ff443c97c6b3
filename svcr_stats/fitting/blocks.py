"""The blocks of features that make up f, and the prior of each.

A new kind of term is a function that returns its `Block`, and a `Prior` if its variance is learnt.
`penalised.basis_for` puts the blocks of a model together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from svcr_stats.arrays import Floats, Ints, dense
from svcr_stats.data.table import Chunk
from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.kernels.learned import Indicators, Learned, Surface


@dataclass(frozen=True)
class Prior:
    """How the variances of one kind of block are learnt."""

    name: str
    start: float  # in squared scales of the error
    pooling: float = 0.0  # the degrees of freedom by which each leans on the kind's common variance
    # The common variance leans likewise on the one that makes f as variable as the errors. Few
    # events, or many columns, cannot tell signal from noise alone.
    usual_df: float = 0.0


LINE = Prior("line", 0.1, pooling=4.0, usual_df=2.0)
CURVE = Prior("curve", 0.03, pooling=2.0)
JOINT = Prior("joint", 0.1)
SMOOTH = Prior("smooth", 0.3)


@dataclass(frozen=True, eq=False)
class Block:
    """Features that share one prior variance, or have only the light penalty."""

    name: str
    prior: Prior | None
    shares: Mapping[str, float]  # of each term in it
    columns: tuple[int, ...] = ()  # its features are these of the table's standardised columns,
    surface: Surface | None = None  # or a surface's

    @property
    def size(self) -> int:
        return len(self.surface.mean) if self.surface else len(self.columns)


@dataclass(frozen=True, eq=False)
class Basis:
    """The coefficients are the intercept's, the columns', and then each surface's."""

    blocks: tuple[Block, ...]
    factors: tuple[Indicators, ...] = ()  # which have a column for the reference level too

    def plus(self, *blocks: Block) -> "Basis":
        return replace(self, blocks=(*self.blocks, *blocks))

    @cached_property
    def lines(self) -> int:
        return sum(len(block.columns) for block in self.blocks)

    @cached_property
    def surfaces(self) -> tuple[Surface, ...]:
        return tuple(block.surface for block in self.blocks if block.surface)

    @cached_property
    def owner(self) -> Ints:
        """The block of each coefficient after the intercept."""
        owner = np.repeat(np.arange(len(self.blocks)), [block.size for block in self.blocks])
        owner[[c for block in self.blocks for c in block.columns]] = owner[: self.lines].copy()
        return owner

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

    def places(self, term: str) -> Ints:
        """Of the coefficients that belong to this term alone."""
        return 1 + np.flatnonzero(np.array([b.name == term for b in self.blocks])[self.owner])

    def kernel(self, amplitudes: Floats | None = None) -> Kernel:
        """Whose features are these, each block's times its amplitude."""
        if not self.by_prior:
            return Linear()
        sizes = np.ones(len(self.blocks)) if amplitudes is None else amplitudes
        pairs = zip(self.blocks, sizes, strict=True)
        surfaces = tuple(block.surface.times(size) for block, size in pairs if block.surface)
        return Learned(sizes[self.owner[: self.lines]], surfaces, self.factors)

    def featured(self, chunk: Chunk) -> Chunk:
        lines = dense(chunk.design)
        features = np.hstack([lines[:, :1], self.kernel().features(lines[:, 1:])])
        return replace(chunk, features=features)

    def coef_of_lines(self, coef: Floats) -> Floats:
        """The same f as an intercept gives, with any slopes on the table's columns."""
        whole = np.pad(coef, (0, 1 + len(self.owner) - len(coef)))
        for last, factor in enumerate(self.factors, self.lines - len(self.factors)):
            slopes = whole[1:][list(factor.columns)]
            whole[1:][[*factor.columns, last]] = np.linalg.lstsq(factor.matrix, slopes)[0]
        return whole
