"""A learned kernel's weights, from the marginal likelihood, and its error model, from no folds.

Each block of features has a prior variance. One Newton step on the loss is followed by one of
MacKay's updates of the variances. The same factorisation gives each row's f without that row,
which takes the place of a held-out prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.sample import Sample, Term
from svcr_stats.data.scaling import Scaling
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.fitting.blocks import (
    MOST_CURVES,
    Block,
    additive_blocks,
    every_level,
    joint_block,
    joint_shares,
)
from svcr_stats.fitting.laplace import Laplace, deletion_force
from svcr_stats.fitting.loss import AveragedLoss
from svcr_stats.fitting.newton import step_length
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.working import WorkingModel
from svcr_stats.kernels.learned import Learned, with_indicators

# Prior variances to start from, in squared scales of the error. A fixed line's never changes, and
# is about the light penalty's.
START = {"line": 0.1, "curve": 0.03, "joint": 0.1, "smooth": 0.3, "fixed": 1e4}
LEAST_VARIANCE = 1e-6  # in the same unit: an effect of a thousandth of the scale is none
# A block's variance leans on its kind's as if it had this many more degrees of freedom.
_POOLING = {"line": 4.0, "curve": 2.0}
# The lines' common variance leans likewise on the one that makes f as variable as the errors. Few
# events, or many columns, cannot tell signal from noise alone.
_USUAL_DF = 2.0
_STEPS = 12  # of Newton and MacKay, between updates of the error model
_MAX_ROUNDS = 12
_SETTLED = 0.01  # a step's squared length in standard errors, per degree of freedom


@dataclass(frozen=True, eq=False)
class Learning:
    kernel: Learned  # whose features have the prior variance `dispersion`
    dispersion: float
    working: WorkingModel
    left_out: Floats  # each row's f, fitted without that row
    blocks: list[Block]
    table: pd.DataFrame  # a row a block
    edf: Floats  # of each term, with its share of the joint surface


def learn(
    sample: Sample, options: Options, working: WorkingModel, forms: ErrorForms, *, fixed: bool
) -> Learning:
    """`fixed` leaves ordinary terms unpenalised beside s() terms.

    What f has yet to learn would pass for a spread, and those rows would then count for less. So
    `forms` adds terms to the spread only at the end, and for ``"auto"`` never.
    """
    rows, auto = Scaling.of(sample.X, sample.weights)(sample.X), options.kernel == "auto"
    terms, factors = every_level(sample, rows) if auto else (sample.design.terms, ())
    rows = with_indicators(rows, factors)
    state = _State(sample, terms, rows, working, options.epsilon)
    state.add(
        additive_blocks(terms, rows, sample.weights, auto=auto, fixed=fixed, seed=options.seed)
    )
    shares = np.zeros(len(terms))
    if auto and 1 < len(shares) <= MOST_CURVES:
        state.settle(rounds=1)
        shares = joint_shares(terms, rows, state.effects())
        if np.count_nonzero(shares) > 1:
            state.add([joint_block(terms, rows, sample.weights, shares, options.seed)])
    settled = state.settle(_MAX_ROUNDS)
    if forms.candidates and not auto:
        state.working, state.rounds = replace(state.working, forms=forms), 0
        settled = state.settle(_MAX_ROUNDS)

    blocks, amplitude = state.blocks, np.sqrt(state.variance / state.dispersion)
    surfaces = (b.surface.times(a) for b, a in zip(blocks, amplitude, strict=True) if b.surface)
    kernel = Learned(amplitude[state.owner[: rows.shape[1]]], tuple(surfaces), factors)
    names = [*(term.name for term in terms), "(all together)"]
    table = pd.DataFrame(
        {
            "kernel": ["line" if b.kind == "fixed" else b.kind for b in blocks],
            "term": [names[b.term] for b in blocks],
            "variance": state.variance,
            "edf": state.edf,
        }
    )
    joint, *own = np.bincount([b.term + 1 for b in blocks], state.edf)
    working = replace(state.working, guess=state.f, settled=settled)
    return Learning(
        kernel, state.dispersion, working, state.left_out, blocks, table, own + joint * shares
    )


class _State:
    def __init__(
        self,
        sample: Sample,
        terms: Sequence[Term],
        rows: Floats,
        working: WorkingModel,
        epsilon: float,
    ) -> None:
        self.terms = terms
        self.sample, self.rows, self.working, self.epsilon = sample, rows, working, epsilon
        self.f = self.left_out = working.guess
        self.blocks: list[Block] = []
        self.variance: Floats = np.empty(0)
        self.edf: Floats = np.empty(0)
        self.coef: Floats = np.empty(0)
        self.rounds = 0
        self._read_errors()

    def _read_errors(self) -> None:
        """The loss, and its dispersion as a quasi-likelihood: psi's variance over its slope."""
        self.loss = AveragedLoss(self.sample, self.working.errors, self.epsilon)
        psi, curvature = self.loss.derivatives(self.left_out)
        counts, self.design_effect = (
            self.sample.counts,
            self.working.chosen.fit.estimator.design_effect,
        )
        self.scale = float((counts @ psi**2 + 1e-12) / (counts @ curvature + 1e-12))
        self.dispersion = self.scale * self.design_effect * self.sample.weights.sum() / counts.sum()

    def add(self, blocks: list[Block]) -> None:
        self.blocks += blocks
        starts = [START[block.kind] * self.scale**2 for block in blocks]
        self.variance = np.append(self.variance, starts)
        terms, surfaces = self.terms, [b.surface for b in self.blocks if b.surface]
        lines = np.empty(self.rows.shape[1], np.intp)
        for k, term in enumerate(terms):
            lines[list(term.columns)] = k
        sizes = [len(surface.mean) for surface in surfaces]
        self.owner: Ints = np.append(
            lines, np.repeat(np.arange(len(terms), len(self.blocks)), sizes)
        )
        self.features: Floats = np.empty(0)  # so that the old and the new are never held together
        self.features = Learned(np.ones(len(lines)), tuple(surfaces)).features(self.rows)
        self.coef = np.pad(self.coef, (0, len(self.owner) - len(self.coef)))
        if not len(self.edf):  # many lines start with the variance that ten would have in all
            lean = np.array([block.kind == "line" for block in blocks])
            self.variance[lean] *= min(1, 10 / len(lines))

    def settle(self, rounds: int) -> bool:
        """Alternate with the error model until neither moves."""
        for _ in range(rounds):
            for _ in range(_STEPS):
                laplace, still = self._step()
                if still:
                    break
            psi, curvature = (d / self.dispersion for d in self.loss.derivatives(self.f))
            # One subject is left out or, with clusters, as many as share their evidence.
            size = self.design_effect * self.sample.weights / self.sample.subjects
            variance = laplace.row_variance()
            self.left_out = self.f - variance * deletion_force(
                variance, size * psi, size * curvature
            )
            self.working, moved = self.working.updated(
                self.sample, self.left_out, self.epsilon, self.rounds
            )
            self.rounds += 1
            self._read_errors()
            if still and self.working.is_settled(self.sample, moved):
                return True
        return self.working.is_settled(self.sample, moved)

    def _step(self) -> tuple[Laplace, bool]:
        weights, prior = self.sample.weights / self.dispersion, self.variance[self.owner]
        psi, curvature = self.loss.derivatives(self.f)
        curvature = weights * self.loss.floored(self.f, psi, curvature)
        laplace = Laplace(self.features, curvature, prior)
        coef, f = laplace.solve(curvature * self.f + weights * psi)
        d_coef, d_f = coef - self.coef, f - self.f

        def slope(length: float) -> float:
            force = weights * self.loss.derivatives(self.f + length * d_f)[0]
            return float((self.coef + length * d_coef) / prior @ d_coef - force @ d_f)

        # The first guess need not be a function of these features, so its step is taken whole.
        length = step_length(slope, slope(1)) if len(self.edf) else 1.0
        self.coef, self.f = self.coef + length * d_coef, self.f + length * d_f
        self.edf = np.bincount(self.owner, laplace.edf)
        before, self.variance = self.variance, self._mackay(np.bincount(self.owner, coef**2))
        moved = curvature @ d_f**2 + self.edf @ np.log(self.variance / before) ** 2
        return laplace, bool(moved < _SETTLED * (1 + self.edf.sum()))

    def _mackay(self, squares: Floats) -> Floats:
        """``variance <- (|coef|^2 + pooling * common) / (edf + pooling)``, within each kind.

        At the fixed point `common` is the kind's harmonic mean and ``sum |coef|^2 / variance = sum
        edf``. Scaling it by the ratio of those sums gets there much sooner.
        """
        variance, kinds = self.variance.copy(), np.array([block.kind for block in self.blocks])
        for kind in set(kinds) - {"fixed"}:
            at = kinds == kind
            old, edf, pooling = self.variance[at], self.edf[at], _POOLING.get(kind, 0.0)
            ratio = np.sum(squares[at] / old) / max(edf.sum(), 1e-12)
            common = ratio / np.mean(1 / old)
            if kind == "line":
                usual = self.scale**2 / self.rows.shape[1]
                common = (edf.sum() * common + _USUAL_DF * usual) / (edf.sum() + _USUAL_DF)
            variance[at] = (squares[at] + pooling * common) / np.maximum(edf + pooling, 1e-12)
        return np.maximum(variance, LEAST_VARIANCE * self.scale**2)

    def effects(self) -> Floats:
        """The standard deviation of each term's part of f."""
        terms = np.array([block.term for block in self.blocks])[self.owner]
        shares, order = (
            self.sample.weights / self.sample.weights.sum(),
            np.argsort(terms, kind="stable"),
        )
        groups = np.split(order, np.cumsum(np.bincount(terms))[:-1])
        return np.sqrt([shares @ (self.features[:, at] @ self.coef[at]) ** 2 for at in groups])
