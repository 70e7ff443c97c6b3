"""How far clusters of rows repeat one another's evidence."""

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.likelihood import Likelihood
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.samples.parts import Keyed, summed_by_key


def design_effects(model: Likelihood, params: Floats, directions: Floats) -> Floats:
    """How many times over clustered rows would count their evidence; at least 1.

    It is the variance of the score along each direction, by cluster over by subject.
    """
    scores = model.row_scores(params, directions)

    def parts(terms: LikelihoodTerms) -> Keyed:
        own, chunk = scores(terms), terms.chunk
        return summed_by_key(chunk.clusters, chunk.counts[:, None] * np.hstack([own, own**2]))

    def squares(clusters: Ints, rows: Floats) -> tuple[Floats, Floats]:
        totals, own = np.hsplit(summed_by_key(clusters, rows)[1], 2)
        return np.sum(totals**2, axis=0), own.sum(axis=0)

    by_cluster, by_subject = model.terms.by_key(parts, squares, 2 * len(directions))
    return np.asarray(np.maximum(by_cluster / np.maximum(by_subject, 1e-300), 1))
