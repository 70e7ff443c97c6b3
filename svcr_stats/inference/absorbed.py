"""The sandwich of a fit with groupings, whose levels are absorbed into the other features.

Given the other coefficients b, the levels' effects are ``constant - means @ b``. So each row's
features are taken less its levels' `means`, and each level's prior counts as one more row.

That is right if the rows of a group are independent, given its effect. The scores of whole groups
need no such assumption, and where groups are small they are nearly as many. So they take over.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from svcr_stats.arrays import Bools, Floats
from svcr_stats.inference.sandwich import Equation, LevelTerms, Sandwich
from svcr_stats.penalised.fit import Penalised
from svcr_stats.qp.elimination import Schur
from svcr_stats.samples.table import Chunk
from svcr_stats.threads import cached_property

_MOST_LEVERAGE = 0.9  # a row that holds its level almost alone has no residual left to magnify
# Subjects, up to which whole groups' scores are all; then their share falls as 1 / size.
_SMALL_GROUP = 4.0


@dataclass(frozen=True, eq=False)
class Absorbed:
    factorisation: Schur  # of the levels alone, after one dummy
    means: Floats  # a row a level
    ridge: Floats
    in_clusters: Bools  # the levels whose variation the clusters show, so that no prior need
    dispersion: float
    size: float  # of what is left out with a subject, as a count
    groups: int  # the levels with rows, of the grouping that has most
    by_group: float

    @classmethod
    def of(cls, fit: Penalised) -> "Absorbed":
        gram, smoothing = fit.gram, fit.smoothing
        assert smoothing
        ridge = smoothing.ridge[len(gram.dense) :]
        factorisation = gram.of_levels().factor(np.append(1, ridge))
        means = factorisation.solve(np.pad(gram.crossed, ((1, 0), (0, 0))))[1:]
        counted = {each.grouping: each for each in fit.group_counts}
        levels = [counted[block.grouping] for block in fit.basis.levels if block.grouping]
        in_clusters = np.concatenate([np.full(len(c.counts), c.is_within_clusters) for c in levels])
        counts = levels[-1].counts
        groups = int(np.count_nonzero(counts))
        by_group = min(_SMALL_GROUP * counts.sum() / (counts @ counts), 1)
        by_group = 0 if fit.featured.has_clusters else by_group
        dispersion, size = smoothing.dispersion, smoothing.design_effect
        return cls(factorisation, means, ridge, in_clusters, dispersion, size, groups, by_group)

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

    def group_scores(self, chunk: Chunk, psi: Floats, t: Floats) -> Floats:
        """Those of the profile loss, in which the group's own levels are not absorbed."""
        features = chunk.features
        own = features.indicators[:, -features.eliminated :]
        design = self.design(chunk) + own @ self.means[-features.eliminated :]
        return np.asarray(own.T @ (np.hstack([design * psi[:, None], t]) * chunk.counts[:, None]))

    @property
    def independent_terms(self) -> LevelTerms:
        """As if the levels' priors explained all that their rows share."""
        prior = self._prior(np.ones(len(self.ridge)))
        return LevelTerms(prior, self.dispersion * prior, self.dispersion, 0.0, self.group_scores)

    def _prior(self, shares: Floats) -> Floats:
        return np.asarray(self.means.T * (self.ridge * shares) @ self.means)

    @cached_property
    def _unseen(self) -> Floats:
        """The share of each level's variation that no score shows, so that its prior must."""
        shares = 1.0 - self.in_clusters
        shares[-self.factorisation.gram.eliminated :] *= 1 - self.by_group
        return shares

    @property
    def terms(self) -> LevelTerms:
        bread = self._prior(np.ones(len(self.ridge)))
        meat = self.dispersion * self._prior(self._unseen)
        return LevelTerms(bread, meat, self.dispersion, self.by_group, self.group_scores)

    def for_few_groups(self, sandwich: Sandwich, fit: Penalised) -> Sandwich:
        """With standard errors widened as Student's t asks, as far as they rest on groups.

        By Satterthwaite, each part of a variance adds its squared share, over its own degrees of
        freedom, to the inverse of the whole's. The parts are the groups' scores, and each frailty.
        """
        size, edf = self.means.shape[1], fit.rounds.last.factorisation.edf
        inverse, variance = sandwich.inverse_bread, sandwich.covariance.diagonal()[:size]
        inverse_df = np.full(size, 1e-9 + self.by_group**2 / max(self.groups - 1, 1))
        for block in fit.basis.levels:
            if block.grouping and block.grouping.kind == "frailty":
                at, own = fit.basis.at(block), fit.information(block)
                levels = np.isin(np.arange(len(self.ridge)), at - size) * self._unseen
                share = self.dispersion * np.sum(inverse @ self._prior(levels) * inverse, axis=1)
                kept = own / (own + self.ridge[at - size])
                df = edf[at].sum() * (kept @ kept) / kept.sum()
                inverse_df += (share / np.maximum(variance, 1e-300)) ** 2 / max(df, 1e-300)
        return sandwich.widened(stdtrit(1 / np.minimum(inverse_df, 1), 0.975) / stdtrit(1e9, 0.975))
