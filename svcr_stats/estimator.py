"""SVCR as a scikit-learn estimator. Importing this module imports scikit-learn."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from svcr_stats import metrics
from svcr_stats.arrays import Floats
from svcr_stats.data.responses import Interval, paired_response
from svcr_stats.model import SVCR


class SVCRegressor(RegressorMixin, BaseEstimator):
    """SVCR for `Pipeline` and `GridSearchCV`, with the options and defaults of `svcr`.

    `y` is a `Surv`, an `Interval`, numbers, n x 2 bounds, or scikit-survival's structured array.
    As elsewhere in scikit-learn, rows pair by position, whatever their labels, and a
    missing value is an error; ``missing="mean"`` fills those in X.
    And so that one grid can span several kernels, an option that the kernel lacks is passed over.

    Attributes
    ----------
    results_ : SVCRResults
        For the summary, curves and intervals.
    coef_, intercept_
        Of a linear fit.
    """

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        degree: Any = 2,
        gamma: Any = None,
        coef0: float = 1.0,
        C: Any = None,
        epsilon: float = 0.0,
        debias: bool = True,
        transform: str = "auto",
        spread: str = "auto",
        rounding: str = "auto",
        standardize: bool = True,
        missing: str = "raise",
        weight_type: str = "auto",
        solver: str = "auto",
        cv: Any = 5,
        criterion: str = "loglik",
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.C, self.epsilon, self.debias, self.spread = C, epsilon, debias, spread
        self.transform, self.standardize, self.missing = transform, standardize, missing
        self.rounding = rounding
        self.solver, self.cv, self.criterion = solver, cv, criterion
        self.seed, self.n_jobs, self.weight_type = seed, n_jobs, weight_type

    @property
    def transform(self) -> str:
        # scikit-learn takes anything with this attribute for a transformer.
        raise AttributeError(
            'SVCRegressor is no transformer. The option is get_params()["transform"].'
        )

    @transform.setter
    def transform(self, value: str) -> None:
        self.__dict__["transform"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._get_param_names()}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if y is None:
            raise ValueError("SVCRegressor requires y to be passed, but the target y is None.")
        X = self._read(X, reset=True)
        if not isinstance(y, Interval) and not np.asarray(y).dtype.names:
            y = np.asarray(y)
            if y.ndim != 2 or y.shape[1] != 2:
                y = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        y = _by_position(y, len(X))
        if y.causes is not None:
            raise ValueError('SVCRegressor takes one kind of event. Pass y.of_cause("...").')
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        # With its terms listed, a constant column keeps its place in `coef_`.
        terms = {name if isinstance(name, str) else f"x{j + 1}": [j] for j, name in enumerate(X)}
        self.results_ = SVCR(y, X, weights=weights, terms=terms, **self.get_params()).fit()
        return self

    def predict(self, X: Any) -> Floats:
        """The median, in the units of y: larger means longer."""
        check_is_fitted(self)
        return np.asarray(self.results_.predict(self._read(X, reset=False)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """`metrics.concordance`, since R squared has no meaning for a censored response."""
        check_is_fitted(self)
        predicted = np.asarray(self.results_.decision_function(self._read(X, reset=False)))
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return metrics.concordance(_by_position(y, len(predicted)), predicted, weights=weights)

    @property
    def coef_(self) -> Floats:
        return np.asarray(self.results_.params)[1:]

    @property
    def intercept_(self) -> float:
        return float(self.results_.params.iloc[0])

    def _read(self, X: Any, *, reset: bool) -> pd.DataFrame:
        finite = True if self.missing == "raise" else "allow-nan"
        least = 2 if reset else 1
        X = validate_data(
            self, X, reset=reset, dtype=float, ensure_all_finite=finite, ensure_min_samples=least
        )
        return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags


def _by_position(y: Any, n: int) -> Interval:
    """scikit-learn permutes y alone, and its labels would undo that."""
    response = paired_response(y, n, None)  # a copy
    response.labels = None
    return response
