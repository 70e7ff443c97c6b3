"""What the two ranking baselines share: features, the choice of C, and their results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.arrays import Floats
from svcr_stats.exceptions import warn
from svcr_stats.fitting.folds import make_folds
from svcr_stats.fitting.space import scaling_for
from svcr_stats.fitting.tuning import kernel_specs
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.metrics.pairs import Pairs
from svcr_stats.progress import run_tasks
from svcr_stats.samples.description import data_lines, data_notes
from svcr_stats.samples.info import data_info
from svcr_stats.samples.sample import Sample, check_classical, rows_of, where_known
from svcr_stats.specification.options import Options
from svcr_stats.specification.refusals import check_used
from svcr_stats.specification.solver_choice import has_small_map
from svcr_stats.tables.shown import ShownAsSummary, Summary

MAX_KERNEL_ROWS = 1000
_NOT_FOR_AN_ORDER = {"rounding", "epsilon", "debias", "transform", "spread", "solver", "criterion"}

# (features, pairs, weights, each C in turn, tolerance) -> (w, whether it converged) for each C
Solver = Callable[[Floats, Pairs, Floats, Sequence[float], float], Iterator[tuple[Floats, bool]]]
Functions = Iterator[tuple[KernelExpansion, bool]]  # the same, with each w as a function


class NoTimeError(TypeError):
    """A ranking model was asked for a time."""


@dataclass(frozen=True, eq=False, repr=False)
class RankerResults(ShownAsSummary):
    """A fitted ranking. `decision_function` orders subjects; there is no time to predict.

    Attributes
    ----------
    C : float
        The weight of a pair's loss against ``|w|^2 / 2``.
    converged : bool
    tuning : DataFrame or None
        Each candidate's cross-validated RankScore.
    """

    name: str
    sample: Sample
    kernel: str
    expansion: KernelExpansion
    C: float
    converged: bool
    tuning: pd.DataFrame | None
    criterion = "rank_score"

    def decision_function(self, new: Any = None) -> pd.Series:
        """A score without units, on the index of `new`: larger means longer."""
        rows = self.sample if new is None else rows_of(new, self.sample.design)
        values = where_known(self.expansion(rows.X), rows, self.sample.provenance)
        return pd.Series(values, rows.index, name="score")

    @property
    def params(self) -> pd.Series:
        """The slopes of a linear score. Only their ratios have a meaning."""
        if not isinstance(self.expansion.kernel, Linear):
            raise AttributeError(f"A ranking with the {self.kernel} kernel has no coefficients.")
        slopes = self.expansion.coef / self.expansion.scaling.scale
        return pd.Series(slopes, list(self.sample.design.columns))

    def predict(self, *args: Any, **keywords: Any) -> NoReturn:
        """Always an error: a ranking gives no time."""
        raise NoTimeError(
            f"{self.name} gives an order, not a time. Use decision_function() for its scores, or "
            "svcr() for times."
        )

    predict_quantile = predict_survival = predict_rmst = get_prediction = predict

    def summary(self) -> Summary:
        from svcr_stats.tables.display import Grid, TextSummary, coefficient_grid

        data, sample = data_info(self.sample), self.sample
        score = metrics.rank_score(sample.y, self.decision_function(), weights=sample.weights)
        lines = [
            *(line for line in data_lines(data) if line[0] != "Scale:"),
            ["Kernel:", self.kernel],
            ["C:", f"{self.C:.4g} ({'given' if self.tuning is None else 'by cross-validation'})"],
            ["Converged:", "yes" if self.converged else "NO"],
            ["In-sample:", f"RankScore {score:.3f}"],
        ]
        grids = [Grid(lines)]
        if self.kernel == "linear":
            grids.append(coefficient_grid(self.params.to_frame("coef"), data))
        notes = [*data_notes(data), "The score gives an order, not a time."]
        return TextSummary(self.name, grids, notes)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.sample.provenance.formula}; {self.kernel} kernel>"


def fit_ranker(
    name: str, solver: Solver, sample: Sample, keywords: dict[str, Any]
) -> RankerResults:
    for option in keywords.keys() & _NOT_FOR_AN_ORDER:
        raise TypeError(f"{name} has no option {option!r}: it works on the order alone.")
    check_classical(sample, name)
    if sample.y.entry is not None:
        raise ValueError(f"{name} has no form for late entry or pieces of follow-up. Use svcr().")
    options = Options().updated(**keywords)
    is_tuned = not isinstance(options.C, Real)
    check_used(keywords, options, tuned=is_tuned, folded=is_tuned)
    candidates = kernel_specs(sample, options, tuned=False)
    if len(candidates) > 1 or sample.offset.any() or not sample.X.shape[1]:
        raise ValueError(f"{name} needs covariates, no offset, and one kernel, gamma and degree.")
    kernel = candidates[0].build(sample, options)
    if not has_small_map(kernel, sample.X.shape) and len(sample) > MAX_KERNEL_ROWS:
        raise ValueError(
            f"{name} with this kernel works on every pair, and takes at most {MAX_KERNEL_ROWS:,} "
            f"rows; got {len(sample):,}. Use the linear kernel, a subset, or svcr()."
        )
    pairs = Pairs(sample.y).total(sample.weights, sample.weights)
    if not pairs:
        raise ValueError("No two rows are comparable, so there is no order to learn. Use svcr().")
    path = partial(_path, solver, kernel, options)
    table, C = None, options.C
    if isinstance(C, str | Sequence | None):
        costs = [10.0**k / pairs for k in range(7)] if isinstance(C, str | None) else list(C)
        folds = make_folds(sample, options.cv, options.seed)
        tasks = [(partial(path, costs=costs, tol=1e-3), *fold.split(sample)) for fold in folds]
        scores = pd.DataFrame(run_tasks(_held_out, tasks, n_jobs=options.n_jobs, label="Tuning"))
        table = pd.DataFrame({"C": costs, "score": scores.mean().fillna(0.5), "se": scores.sem()})
        table["chosen"] = table.index == table["score"].idxmax()
        C = costs[table["score"].idxmax()]
    function, converged = next(path(sample, [float(C)], tol=1e-6))
    if not converged:
        warn(f"{name} did not converge. Try a smaller C.")
    return RankerResults(name, sample, candidates[0].name, function, float(C), converged, table)


def _held_out(path: Callable[..., Functions], train: Sample, test: Sample) -> list[float]:
    return [metrics.rank_score(test.y, f(test.X), weights=test.weights) for f, _ in path(train)]


def _path(
    solver: Solver, kernel: Kernel, options: Options, sample: Sample, costs: list[float], tol: float
) -> Functions:
    scaling = scaling_for(sample, kernel, options)
    rows, points = scaling(sample.X), None
    if has_small_map(kernel, sample.X.shape):
        features = kernel.features(rows)
    else:
        points = kernel.as_points(rows, sample.positions)
        values, vectors = np.linalg.eigh(kernel(rows, points))
        kept = values > 1e-12 * values[-1]
        features, back = (vectors[:, kept] * values[kept] ** power for power in (0.5, -0.5))
    for w, converged in solver(features, Pairs(sample.y), sample.weights, costs, tol):
        if points is None:
            yield KernelExpansion(scaling, kernel, None, w, 0.0), converged
        elif isinstance(kernel, Linear):
            yield KernelExpansion(scaling, kernel, None, back @ w @ points, 0.0), converged
        else:
            yield KernelExpansion(scaling, kernel, points, back @ w, 0.0), converged


def pair_curvature(features: Floats, i: Any, j: Any, weights: Floats) -> Floats:
    """The sum over pairs of ``weight * d d'``, with ``d = features[j] - features[i]``."""
    n = len(features)
    links = np.bincount(i * n + j, weights, n * n).reshape(n, n)
    crossed = features.T @ (links @ features)
    own = (features.T * (links.sum(axis=0) + links.sum(axis=1))) @ features
    return np.asarray(own - crossed - crossed.T)


def pair_sum(features: Floats, i: Any, j: Any, psi: Floats) -> Floats:
    """The sum over pairs of ``psi * d``."""
    n = len(features)
    return np.asarray((np.bincount(j, psi, n) - np.bincount(i, psi, n)) @ features)
