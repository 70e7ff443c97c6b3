"""The terms that a spread may depend on, judged by their scores, which needs no refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.error_model.model import Spread
from svcr_stats.qp.cholesky import cholesky_factor, cholesky_solver
from svcr_stats.samples.sample import Term
from svcr_stats.samples.table import NO_COLUMNS


class Entry(NamedTuple):
    terms: list[int]  # one, with those of its margins that were not yet in
    price: float
    surplus: float  # of their expected gain over that


@dataclass(frozen=True, eq=False)
class Candidates:
    """Their columns' efficient score U and its information I, once the fit's own are estimated."""

    fit: ErrorFit
    terms: Sequence[Term]
    scored: Ints  # their columns among the table's, one term after another
    places: list[Ints]  # of each term among those
    score: Floats
    information: Floats

    @classmethod
    def of(cls, fit: ErrorFit, terms: Sequence[Term], scored: Ints) -> "Candidates":
        known, ends = len(fit.point.params), np.cumsum([len(t.columns) for t in terms]).tolist()
        score, information = _given(fit.point.gradient, fit.point.information, slice(known))
        places = list(map(np.arange, [0, *ends], ends))
        return cls(fit, terms, scored, places, score[known:], information[known:, known:])

    def columns(self, terms: Sequence[int]) -> Ints:
        return np.concatenate([self.places[k] for k in terms])

    @property
    def statistics(self) -> dict[str, float]:
        """Each term's chi-squared, with none of the others."""
        pairs = zip(self.terms, self.places, strict=True)
        return {term.name: _statistic(self.score, self.information, at) for term, at in pairs}

    def given_the_others(self, overdispersion: Floats | float) -> tuple[float, Floats]:
        """The chi-squared of all the terms; and what each adds to the rest."""
        covariance = np.linalg.pinv(self.information, hermitian=True)
        step = covariance @ (score := self.score / np.sqrt(overdispersion))
        parts = [_statistic(step, covariance, at) for at in self.places]
        return float(score @ step), np.array(parts)

    def selected(self, price: Callable[[Ints], float]) -> list[Entry]:
        """By forward selection, where the expected gain is ``U' I^-1 U / 2``, given all that is in.

        An interaction enters only with its margins, so that their coding does not matter.
        """
        score, information, entries = self.score, self.information, list[Entry]()
        left = {k: term.variables for k, term in enumerate(self.terms)}
        while left:
            offers = []
            for own in left.values():
                at = self.columns(terms := [k for k, other in left.items() if other <= own])
                gain = _statistic(score, information, at) / 2
                offers.append(Entry(terms, cost := price(at), gain - cost))
            if (best := max(offers, key=lambda entry: entry.surplus)).surplus <= 0:
                break
            entries.append(best)
            score, information = _given(score, information, self.columns(best.terms))
            left = {k: own for k, own in left.items() if k not in best.terms}
        return entries

    def ridge(self, entries: Sequence[Entry], shares: Sequence[float]) -> Floats:
        """That leaves each entry the share s of what it adds to those before it.

        With ``I = L L'`` in the order of entry, that is ``L diag(1 / s - 1) L'``.
        """
        each = [self.columns(entry.terms) for entry in entries]
        block, ridge = np.ix_(*[np.concatenate(each)] * 2), np.zeros(self.information.shape)
        lower = np.tril(cholesky_factor(self.information[block]))
        ridge[block] = lower * (1 / np.repeat(shares, list(map(len, each))) - 1) @ lower.T
        return ridge

    def unseen(self, used: Ints = NO_COLUMNS, ridge: Floats | float = 0.0) -> Spread:
        """The error of a spread by the columns `used` alone. It is the others' doubt, and the
        distance from the estimate with every column and no `ridge`."""
        values, vectors = np.linalg.eigh(self.information)
        root = vectors / np.sqrt(np.maximum(values, 1e-9))
        distance = root @ (self.score @ root)
        if len(used):
            own = self.information[np.ix_(used, used)] + ridge
            distance[used] -= np.linalg.solve(own, self.score[used])
            root[used] = 0
        coef = np.column_stack([distance, root])
        return Spread.of(self.fit.estimator.table.layout, self.scored, coef)


def _given(score: Floats, information: Floats, fitted: Ints | slice) -> tuple[Floats, Floats]:
    """The efficient score and its information, once the parameters `fitted` are estimated."""
    carried = cholesky_solver(information[fitted][:, fitted].copy())(information[fitted]).T
    return score - carried @ score[fitted], information - carried @ information[fitted]


def _statistic(score: Floats, information: Floats, at: Ints) -> float:
    return float(score[at] @ dgesv(information[at][:, at], score[at])[2])
