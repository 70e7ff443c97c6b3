"""Other packages' survival models, as models for `compare`. Each is tuned on three inner folds."""

import warnings
from itertools import product
from typing import Any

import numpy as np

from svcr_stats import metrics
from svcr_stats.fitting.folds import make_folds
from svcr_stats.samples.scaling import Scaling


def inner_folds(sample: Any) -> list[tuple[Any, Any]]:
    return [fold.split(sample) for fold in make_folds(sample, 3, 0)]


def structured(sample: Any) -> Any:
    from sksurv.util import Surv

    return Surv.from_arrays(sample.y.exact, sample.y.lower)


def held_out_partial_likelihood(train: Any, test: Any, risks: Any) -> Any:
    """Breslow's, of all rows less that of the training rows, for each column of `risks`."""

    def partial(time: Any, died: Any, eta: Any) -> Any:
        order = np.argsort(-time)
        at_risk = np.logaddexp.accumulate(eta[order], axis=0)
        last = np.searchsorted(-time[order], -time, "right") - 1
        return (eta - at_risk[last])[died].sum(axis=0)

    time, died = (np.append(getattr(train.y, a), getattr(test.y, a)) for a in ("lower", "exact"))
    n = len(train)
    return partial(time, died, risks) - partial(time[:n], died[:n], risks[:n])


class Curves:
    """A model with `risk` and `curves`, which are steps at `times`."""

    times: Any

    def decision_function(self, rows: Any) -> Any:
        return -self.risk(rows)

    def predict_survival(self, rows: Any, times: Any) -> Any:
        curves = np.column_stack([np.ones(len(rows.X)), self.curves(rows)])
        return curves[:, np.searchsorted(self.times, times, "right")].clip(0, 1)

    def predict(self, rows: Any) -> Any:
        return np.append(self.times, np.inf)[np.sum(self.curves(rows) > 0.5, axis=1)]


class Hazards(Curves):
    """Proportional hazards, with Breslow's baseline."""

    def set_baseline(self, sample: Any) -> None:
        self.times, at = np.unique(sample.y.lower, return_inverse=True)
        at_risk = np.cumsum(np.bincount(at, np.exp(self.risk(sample)))[::-1])[::-1]
        self.hazard = np.cumsum(np.bincount(at, sample.y.exact) / at_risk)

    def curves(self, rows: Any) -> Any:
        return np.exp(-np.outer(np.exp(self.risk(rows).clip(max=300)), self.hazard))


class ElasticNet(Hazards):
    """scikit-survival's Coxnet, over its path of penalties and three mixtures."""

    def __init__(self, formula: str, sample: Any) -> None:
        self.scaling, best = Scaling.of(sample.X, sample.weights), -np.inf
        for ratio in (0.02, 0.5, 1.0):
            whole, score = self._path(sample, ratio, None), 0
            for train, test in inner_folds(sample):
                coef = self._path(train, ratio, whole.alphas_).coef_
                coef = np.pad(coef, [(0, 0), (0, len(whole.alphas_) - coef.shape[1])], "edge")
                risks = self.scaling(np.vstack([train.X, test.X])) @ coef
                score = score + held_out_partial_likelihood(train, test, risks)
            if score.max() > best:
                best, self.coef = score.max(), whole.coef_[:, score.argmax()]
        self.set_baseline(sample)

    def _path(self, sample: Any, ratio: float, alphas: Any) -> Any:
        from sksurv.linear_model import CoxnetSurvivalAnalysis

        least = 0.1 if sample.X.shape[1] > len(sample) else 0.003
        options = {"l1_ratio": ratio, "n_alphas": 25, "alpha_min_ratio": least, "tol": 1e-5}
        model = CoxnetSurvivalAnalysis(alphas=alphas, **options)
        try:
            with warnings.catch_warnings(action="ignore"):
                return model.fit(self.scaling(sample.X), structured(sample))
        except ArithmeticError:  # it overflows at the lightest penalties, so the path ends sooner
            if alphas is None:
                heaviest = model.set_params(n_alphas=2, alpha_min_ratio=0.9)
                top = heaviest.fit(self.scaling(sample.X), structured(sample)).alphas_[0]
                alphas = np.geomspace(top, top * least, 25)
            return self._path(sample, ratio, alphas[:-3])

    def risk(self, rows: Any) -> Any:
        return self.scaling(rows.X) @ self.coef


def boost(sample: Any, grid: list[dict[str, Any]], matrix: Any, loss: Any) -> Any:
    """XGBoost with the options of `grid`, and the rounds, that have the least held-out `loss`."""
    import xgboost

    rounds, scored = (10, 25, 50, 100, 200, 400), []
    shared = {"eta": 0.05, "subsample": 0.7, "min_child_weight": 3, "nthread": 1, "seed": 0}
    for options in grid:
        total = np.zeros(len(rounds))
        for train, test in inner_folds(sample):
            model = xgboost.train(shared | options, matrix(train), rounds[-1])
            both = xgboost.DMatrix(np.vstack([train.X, test.X]), nthread=1)
            margins = [
                model.predict(both, output_margin=True, iteration_range=(0, k)) for k in rounds
            ]
            total += loss(train, test, np.column_stack(margins).astype(float))
        scored += [(value, options, k) for value, k in zip(total, rounds, strict=True)]
    _, options, k = min(scored, key=lambda candidate: candidate[0])
    model = xgboost.train(shared | options, matrix(sample), k)
    return lambda X: model.predict(xgboost.DMatrix(X, nthread=1), output_margin=True).astype(float)


class BoostedCox(Hazards):
    """XGBoost's ``survival:cox``, over three depths and the number of rounds."""

    def __init__(self, formula: str, sample: Any) -> None:
        import xgboost

        def matrix(rows: Any) -> Any:
            return xgboost.DMatrix(
                rows.X, np.where(rows.y.exact, 1, -1) * (rows.y.lower + 1), nthread=1
            )

        grid = [{"objective": "survival:cox", "max_depth": depth} for depth in (1, 2, 4)]
        self.margin = boost(sample, grid, matrix, lambda *a: -held_out_partial_likelihood(*a))
        self.set_baseline(sample)

    def risk(self, rows: Any) -> Any:
        return self.margin(rows.X)


def squared_distance(y: Any, predicted: Any) -> Any:
    """From each column of `predicted` to the rows' intervals, on average."""
    return np.mean(
        (predicted - np.clip(predicted, y.lower[:, None], y.upper[:, None])) ** 2, axis=0
    )


def boosted_aft(sample: Any) -> Any:
    """XGBoost's ``survival:aft`` for bounds on any scale, over depths, scales and rounds."""
    import xgboost

    centre, spread = sample.y.centre_and_spread(sample.weights)

    def matrix(rows: Any) -> Any:
        lower, upper = (np.exp((end - centre) / spread) for end in (rows.y.lower, rows.y.upper))
        return xgboost.DMatrix(rows.X, label_lower_bound=lower, label_upper_bound=upper, nthread=1)

    def loss(train: Any, test: Any, margins: Any) -> Any:
        return squared_distance(test.y, centre + spread * margins[len(train) :])

    grid = [
        {
            "objective": "survival:aft",
            "max_depth": d,
            "aft_loss_distribution_scale": s,
            "base_score": 1,
        }
        for d, s in product((1, 2, 4, 6), (0.1, 0.3, 1.0))
    ]
    margin = boost(sample, grid, matrix, loss)
    return lambda X: centre + spread * margin(X)


class Forest(Curves):
    """scikit-survival's random survival forest of 100 trees, over the size of a leaf."""

    def __init__(self, formula: str, sample: Any, leaves: tuple[int, ...] = (5, 15, 40)) -> None:
        def score(leaf: int) -> float:
            return sum(
                metrics.concordance(test.y, -self._grow(train, leaf, 30, True).predict(test.X))
                for train, test in inner_folds(sample)
            )

        self.model = self._grow(sample, max(leaves, key=score) if leaves[1:] else leaves[0], 100)
        self.times = self.model.unique_times_

    @staticmethod
    def _grow(sample: Any, leaf: int, trees: int, risks_only: bool = False) -> Any:
        from sksurv.ensemble import RandomSurvivalForest

        model = RandomSurvivalForest(
            trees, min_samples_leaf=leaf, low_memory=risks_only, random_state=0
        )
        return model.fit(sample.X, structured(sample))

    def risk(self, rows: Any) -> Any:
        return self.model.predict(rows.X)

    def curves(self, rows: Any) -> Any:
        return self.model.predict_survival_function(rows.X, return_array=True)
