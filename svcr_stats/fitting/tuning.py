"""The choice of C, the kernel's parameters and the kernel, by cross-validation.

Every candidate is fitted under one error model, and so minimises the same loss. The grids start
small, around values that suit the data's scale, and grow wherever the best lies on an edge.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.fitting.crossfit import CrossFit, FoldFit, Folding, fit_path
from svcr_stats.fitting.folds import Fold, make_folds, merged
from svcr_stats.fitting.space import scaling_for
from svcr_stats.kernels import functions as kernels
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.progress import run_tasks
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.options import Options

MAX_ROWS_OF_A_KIND = 1500  # that a kernel is tuned on
_AUTO = ("linear", "additive", "rbf")  # simplest first
_GAMMA_STEP = 4.0
_MAX_STAGES = 6
_ROUGH = 1e-3  # a duality gap that is small enough to rank candidates by
_PERFECT = 0.01  # a mean log-likelihood this near 0 gives each interval a chance of 99%
_SEARCH_AGAIN = 0.1  # if the winner's own error model moves psi by this share


@dataclass(frozen=True)
class KernelSpec:
    """A kernel and its parameters; NaN or 0 for those that it does not have."""

    name: str
    gamma: float = np.nan
    degree: int = 0

    def build(self, sample: Sample, options: Options) -> kernels.Kernel:
        terms = sample.design.terms
        if callable(options.kernel) and terms:
            return kernels.Custom(options.kernel)
        if self.name == "linear" or not terms:
            return kernels.Linear()
        return {
            "poly": kernels.Polynomial(self.degree, self.gamma, float(options.coef0)),
            "rbf": kernels.Rbf(self.gamma),
            "additive": kernels.Additive(self.gamma, terms),
            "clinical": kernels.Clinical(terms),
            "precomputed": kernels.Precomputed(),
        }[self.name]


@dataclass(frozen=True, eq=False)
class Choice:
    spec: KernelSpec
    C: float
    folds: int
    table: pd.DataFrame
    crossfit: CrossFit  # the chosen candidate's fits on the folds


def needs_tuning(options: Options) -> bool:
    """Whether the options themselves ask for a search, whatever the data."""
    asked = [options.C, options.gamma, options.degree]
    return options.kernel == "auto" or any(isinstance(value, str | tuple) for value in asked)


def kernel_specs(sample: Sample, options: Options, *, tuned: bool) -> list[KernelSpec]:
    name = "custom" if callable(options.kernel) else options.kernel
    found = []
    for family in _AUTO if name == "auto" else [name]:
        gammas: list[float] = [np.nan]
        if family in ("poly", "rbf", "additive") and isinstance(options.gamma, str | None):
            usual = _usual_gamma(sample, options, family)
            tunes_C = tuned and isinstance(options.C, str | tuple | None)
            searched = options.gamma == "cv" or tunes_C
            gammas = [usual / _GAMMA_STEP**2, usual / _GAMMA_STEP, usual] if searched else [usual]
        elif family in ("poly", "rbf", "additive"):
            gammas = np.array(options.gamma, float, ndmin=1).tolist()
        degrees = np.atleast_1d(options.degree).tolist() if family == "poly" else [0]
        found += [KernelSpec(family, gamma, degree) for gamma, degree in product(gammas, degrees)]
    return found


def _usual_gamma(sample: Sample, options: Options, family: str) -> float:
    scale = Scaling.of(sample.X, sample.weights).scale
    variances = scale[np.isfinite(scale)] ** (0 if options.standardize else 2)
    if not len(variances):
        return 1.0
    return float(1 / (2 * variances.mean() if family == "additive" else variances.sum()))


def tune(sample: Sample, options: Options, working: WorkingModel | None) -> Choice:
    folds = merged(sample, make_folds(sample, options.cv, options.seed))
    if options.kernel != "linear":
        folds = [_thinned(sample, fold) for fold in folds]
    folding = Folding(sample, folds, options, _ROUGH)
    candidates = kernel_specs(sample, options, tuned=True)
    if working is not None:
        pilot = candidates[len(candidates) * 3 // 4]
        kernel, costs = pilot.build(sample, options), _first_costs(folding, pilot)
        working = folding.settle(kernel, costs[len(costs) * 3 // 4], working).working
    for _ in range(2):
        search = _Search(folding, working)
        search.run(candidates)
        spec, C = search.choose()
        if working is None:
            break
        working = folding.updated(replace(working, updates=0), search.results[spec][C].f)
        if working.moved < _SEARCH_AGAIN:
            break
    best = search.results[spec][C]
    crossfit = CrossFit(folding, best.fits, best.f, working)
    return Choice(spec, C, len(folds), search.table(spec, C), crossfit)


def _thinned(sample: Sample, fold: Fold) -> Fold:
    """At most `MAX_ROWS_OF_A_KIND` rows of each kind of censoring, spread over their bounds.

    A kind that is thinned more than the events are is weighted up to match them.
    """
    y = sample.y
    steps = np.ceil(np.bincount(y.kind, minlength=4) / MAX_ROWS_OF_A_KIND).astype(int)
    events = min(max(steps[[0, 2, 3]]), max(steps[[0, 1, 3]]))
    steps = np.ceil(steps / events).astype(int).clip(1) * events

    def thin(rows: Ints, weights: Floats) -> tuple[Ints, Floats]:
        order, kinds = np.argsort(y.middle[rows], kind="stable"), y.kind[rows]
        parts = [order[kinds[order] == kind][step // 2 :: step] for kind, step in enumerate(steps)]
        kept = np.sort(np.concatenate(parts))
        return rows[kept], weights[kept] * (steps // events)[kinds[kept]]

    return Fold(*thin(fold.train, fold.train_weights), *thin(fold.test, fold.test_weights))


def _first_costs(folding: Folding, spec: KernelSpec) -> list[float]:
    """Half-decades about the C at which the prior variance of f is of the response's size."""
    options, sample = folding.options, folding.held_out
    if not isinstance(options.C, str | None):
        return list(np.atleast_1d(options.C).astype(float).tolist())
    sample = sample.take(np.arange(0, len(sample), len(sample) // 4500 + 1))
    kernel = spec.build(sample, options)
    rows = scaling_for(sample, kernel, options)(sample.X)
    points, share = kernel.as_points(rows, sample.positions), sample.weights / sample.weights.sum()
    variance = share @ (kernel.own_values(rows, points) - kernel.matvec(rows, points, share))
    unit = 1.0 if options.standardize else sample.target.centre_and_spread(share)[1]
    variance = variance if variance > 1e-12 else 1
    usual = unit * sample.counts.sum() / sample.weights.sum() / variance
    return [_half_decade(round(2 * np.log10(usual)) + k) for k in range(-4, 1)]


def _half_decade(k: int) -> float:
    return float(f"{3 if k % 2 else 1}e{k // 2}")


@dataclass(frozen=True, eq=False)
class _Result:
    fits: list[FoldFit]
    f: Floats
    merit: Floats  # for each fold; higher is better


class _Search:
    def __init__(self, folding: Folding, working: WorkingModel | None) -> None:
        self.folding, self.working, self.options = folding, working, folding.options
        self.results: dict[KernelSpec, dict[float, _Result]] = {}

    def run(self, candidates: list[KernelSpec]) -> None:
        plan = {spec: _first_costs(self.folding, spec) for spec in candidates}
        for _ in range(_MAX_STAGES):
            self._fit(plan)
            plan = dict(filter(None, map(self._extension, self._best_of_each_kernel())))
            if not plan:
                break

    def _fit(self, plan: dict[KernelSpec, list[float]]) -> None:
        tasks = []
        for spec, costs in plan.items():
            done = self.results.setdefault(spec, {})
            nearest = min(done, key=lambda C: abs(np.log(C / costs[0])), default=None)
            warm = None if nearest is None else done[nearest].fits
            kernel = spec.build(self.folding.sample, self.options)
            tasks += self.folding.tasks(kernel, costs, self.working, warm)
        paths = iter(run_tasks(fit_path, tasks, n_jobs=self.options.n_jobs, label="Tuning"))
        for spec, costs in plan.items():
            by_fold = [next(paths) for _ in self.folding.folds]
            for C, fits in zip(costs, zip(*by_fold, strict=True), strict=True):
                f = np.concatenate([fit.held_out for fit in fits])
                self.results[spec][C] = _Result(list(fits), f, self._merit(f))

    def _merit(self, f: Floats) -> Floats:
        sample, criterion = self.folding.held_out, self.options.criterion
        ends = np.cumsum([len(fold.test) for fold in self.folding.folds])
        parts = np.split(np.arange(len(sample)), ends[:-1])
        bend = self.working.errors.bend if self.working else None
        if criterion == "loglik":
            # About f itself, so that neither a bias nor too much shrinkage goes unpunished.
            fit = Estimator.centred_on(sample, f, bend).fit().polished()
            errors = replace(fit.errors, bend=bend)
            values = errors.predictive(f, sample, sample.log).log_likelihood(sample.y)
            return np.array([np.average(values[p], weights=sample.weights[p]) for p in parts])
        location = (bend.inverse(f) if bend else f) + sample.offset
        predicted = np.exp(np.minimum(location, 700)) if sample.log else location
        score, sign = (metrics.aae, -1) if criterion == "aae" else (metrics.rank_score, 1)
        merit = [score(sample.y.take(p), predicted[p], weights=sample.weights[p]) for p in parts]
        return np.asarray(sign * np.nan_to_num(merit, nan=0.5))

    def _value(self, candidate: tuple[KernelSpec, float]) -> float:
        # Rounded, so that the order of the rows cannot break a tie.
        value = float(f"{self.results[candidate[0]][candidate[1]].merit.mean():.7g}")
        # Fits that make every interval all but certain differ by noise alone, and tie.
        is_perfect = self.working and self.options.criterion == "loglik" and -_PERFECT < value <= 0
        return 0.0 if is_perfect and not self.folding.held_out.y.exact.any() else value

    def _best_of_each_kernel(self) -> list[tuple[KernelSpec, float]]:
        tried = [(spec, C) for spec, done in self.results.items() for C in sorted(done)]
        names = dict.fromkeys(spec.name for spec in self.results)
        return [max((c for c in tried if c[0].name == name), key=self._value) for name in names]

    def _extension(self, best: tuple[KernelSpec, float]) -> tuple[KernelSpec, list[float]] | None:
        """What to try next, if the best candidate lies on an edge of its grid."""
        spec, C = best
        costs = sorted(self.results[spec])
        if isinstance(self.options.C, str | None) and C in (costs[0], costs[-1]):
            direction, neighbour = (1, costs[-2]) if costs[-1] == C else (-1, costs[1])
            if self._value(best) - self._value((spec, neighbour)) > 1e-4 * abs(self._value(best)):
                k = round(2 * np.log10(C))
                return spec, [_half_decade(k + direction * step) for step in (1, 2)]
        gammas = [other.gamma for other in self.results if other.name == spec.name]
        open_ended = isinstance(self.options.gamma, str | None) and 1 < len(set(gammas)) < 6
        if open_ended and spec.gamma == max(gammas):
            wider = replace(spec, gamma=spec.gamma * _GAMMA_STEP)
            return wider, costs[-5:] if spec.name != "poly" else _first_costs(self.folding, wider)
        return None

    def choose(self) -> tuple[KernelSpec, float]:
        """The best candidate; but a simpler kernel yields only to a gain of one standard error."""
        chosen, *rivals = self._best_of_each_kernel()
        for rival in rivals:
            gain = self.results[rival[0]][rival[1]].merit - self.results[chosen[0]][chosen[1]].merit
            if gain.mean() > np.nan_to_num(pd.Series(gain).sem()):
                chosen = rival
        return chosen

    def table(self, chosen: KernelSpec, chosen_C: float) -> pd.DataFrame:
        sign = -1 if self.options.criterion == "aae" else 1
        rows = [
            {
                "kernel": spec.name,
                "degree": spec.degree or np.nan,
                "gamma": spec.gamma,
                "C": C,
                "score": sign * result.merit.mean(),
                "se": pd.Series(result.merit).sem(),
                "chosen": spec is chosen and chosen_C == C,
            }
            for spec, done in self.results.items()
            for C, result in sorted(done.items())
        ]
        return pd.DataFrame(rows)
