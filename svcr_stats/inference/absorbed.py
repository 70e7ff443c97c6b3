"""The sandwich of a fit with groupings, whose levels are absorbed into the other features.

Given the other coefficients b, the levels' effects are ``constant - means @ b``. So each row's
features are taken less its levels' `means`, and each level's prior counts as one more row.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.table import Chunk
from svcr_stats.fitting.penalised import Penalised
from svcr_stats.inference.sandwich import Equation, Priors, Sandwich
from svcr_stats.qp.elimination import Schur

_MOST_LEVERAGE = 0.9  # a row that holds its level almost alone has no residual left to magnify


@dataclass(frozen=True, eq=False)
class Absorbed:
    factorisation: Schur  # of the levels alone, after one dummy
    means: Floats  # a row a level
    ridge: Floats
    in_clusters: Bools  # the levels whose variation the clusters show, so that no prior need
    dispersion: float
    size: float  # of what is left out with a subject, as a count

    @classmethod
    def of(cls, fit: Penalised) -> "Absorbed":
        gram, smoothing = fit.gram, fit.smoothing
        assert smoothing
        ridge = smoothing.ridge[len(gram.dense) :]
        factorisation = gram.of_levels().factor(np.append(1, ridge))
        means = factorisation.solve(np.pad(gram.crossed, ((1, 0), (0, 0))))[1:]
        nested = {census.grouping: census.is_within_clusters for census in fit.censuses}
        in_clusters = np.concatenate(
            [np.full(b.size, nested[b.grouping]) for b in fit.basis.levels if b.grouping]
        )
        return cls(
            factorisation, means, ridge, in_clusters, smoothing.dispersion, smoothing.design_effect
        )

    def design(self, chunk: Chunk) -> Floats:
        return np.asarray(chunk.features.dense - chunk.features.indicators @ self.means)

    def scored(self, chunk: Chunk, equation: Equation) -> Equation:
        """A residual is too small by its levels' leverage. Clusters that hold whole levels need no
        such correction, since their scores are those of the profile loss."""
        features = chunk.features
        if self.in_clusters.any():
            apart = features.indicators @ (self.means * ~self.in_clusters[:, None])
            return replace(equation, scored=features.dense - apart)
        alone = replace(features, dense=np.zeros((len(chunk), 1)))
        size = self.size * (1 if chunk.source.weights_are_counts else chunk.counts)
        leverage = size * equation.curvature * self.factorisation.leverage(alone, 0)
        shrinkage = np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))
        return replace(equation, scored=equation.design / shrinkage[:, None])

    def _prior(self, levels: Bools) -> Floats:
        return np.asarray(self.means.T * (self.ridge * levels) @ self.means)

    @cached_property
    def priors(self) -> Priors:
        bread = self._prior(np.ones(len(self.ridge), bool))
        return Priors(bread, self.dispersion * self._prior(~self.in_clusters), self.dispersion)

    def for_few_groups(self, sandwich: Sandwich, fit: Penalised) -> Sandwich:
        """With standard errors widened as Student's t asks, as far as they rest on a frailty.

        By Satterthwaite, the degrees of freedom are the variance's own over the square of the
        share that it has in the coefficient's variance.
        """
        size, edf = self.means.shape[1], fit.rounds.last.factorisation.edf
        inverse, variance = sandwich.inverse_bread, sandwich.covariance.diagonal()[:size]
        inverse_df = np.full(size, 1e-9)
        for block in fit.basis.levels:
            if block.grouping and block.grouping.kind == "frailty":
                at, own = fit.basis.at(block), fit.information(block)
                levels = np.isin(np.arange(len(self.ridge)), at - size) & ~self.in_clusters
                share = self.dispersion * np.sum(inverse @ self._prior(levels) * inverse, axis=1)
                kept = own / (own + self.ridge[at - size])
                df = edf[at].sum() * (kept @ kept) / kept.sum()
                inverse_df += (share / np.maximum(variance, 1e-300)) ** 2 / max(df, 1e-300)
        factors = np.ones(len(sandwich.covariance))
        factors[:size] = stdtrit(1 / np.minimum(inverse_df, 1), 0.975) / stdtrit(1e9, 0.975)
        return replace(sandwich, covariance=sandwich.covariance * np.outer(factors, factors))
