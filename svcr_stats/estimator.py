"""SVCR as a scikit-learn estimator. Importing this module imports scikit-learn."""

from dataclasses import replace
from traceback import walk_stack
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from svcr_stats import metrics
from svcr_stats.arrays import Floats, dense
from svcr_stats.data.frames import Frame
from svcr_stats.data.matrix import read_arrays
from svcr_stats.data.responses import Interval, paired_response
from svcr_stats.formula.design import FormulaDesign, check_dense_size
from svcr_stats.formula.reader import READING, read_formula
from svcr_stats.model import fit_rows
from svcr_stats.results.kinds import results_of
from svcr_stats.specification.options import DEFAULTS, Options

_FORMULA = "`(y)` ~ ."
_MOST_TIMES = 1000  # steps in a curve


class SVCRegressor(RegressorMixin, BaseEstimator):
    """SVCR for `Pipeline` and `GridSearchCV`, with the options and defaults of `svcr`.

    `y` is a `Surv`, an `Interval`, numbers, n x 2 bounds, or scikit-survival's structured array.
    `X` may be sparse, or a frame with categories or text. As elsewhere in scikit-learn, rows pair
    by position, whatever their labels. A missing value in X is an error, unless ``kernel="auto"``
    learns from it or ``missing="mean"`` fills it.
    And so that one grid can span several kernels, an option that the kernel lacks is passed over.

    Attributes
    ----------
    results_ : SVCRResults
        For the summary, curves and intervals.
    coef_, intercept_
        Of a linear fit.
    unique_times_
        At which the survival and cumulative hazard functions step.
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
        missing: str = "auto",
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
        given = self._read(X, reset=True)
        X = (
            given
            if not self._design
            else pd.DataFrame(self._design.rows(given).X, columns=self._design.columns)
        )
        if not isinstance(y, Interval) and not np.asarray(y).dtype.names:
            y = np.asarray(y)
            if y.ndim != 2 or y.shape[1] != 2:
                y = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        y = _by_position(y, len(X))
        if y.causes is not None:
            raise ValueError('SVCRegressor takes one kind of event. Pass y.of_cause("...").')
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        options, design = self._options, self._design
        # With its terms listed, a constant column keeps its place in `coef_`.
        terms = {name if isinstance(name, str) else f"x{j + 1}": [j] for j, name in enumerate(X)}
        sample = read_arrays(
            y,
            X,
            weights=weights,
            weight_type=self.weight_type,
            terms={term.name: list(term.columns) for term in design.terms} if design else terms,
            levels={term.name: term.levels for term in design.terms} if design else None,
            missing=self._missing,
            is_open=options.learns_kernel,
        )
        if design:  # so that the results read frames as they come
            design = replace(design, fills_missing=sample.provenance.fills_missing)
            provenance = replace(sample.provenance, formula=_FORMULA)
            table = Frame(given).copy_of(design.variables)
            sample = replace(sample, design=design, provenance=provenance, table=table)
        self.results_ = fit_rows(sample, options, ())
        ends = np.append(y.lower, y.upper)
        times = np.unique(ends[np.isfinite(ends)])
        self.unique_times_ = times[
            np.unique(np.linspace(0, len(times) - 1, _MOST_TIMES).astype(int))
        ]
        return self

    def predict(self, X: Any) -> Floats:
        """The median, in the units of y: larger means longer.

        scikit-survival's scorers take a prediction for a risk, so they get minus the rows' order.
        """
        check_is_fitted(self)
        rows = self._read(X, reset=False)
        if any(
            frame.f_globals.get("__name__") == "sksurv.metrics" for frame, _ in walk_stack(None)
        ):
            return -np.asarray(self.results_.decision_function(rows))
        return np.asarray(self.results_.predict(rows))

    def predict_survival_function(self, X: Any, return_array: bool = False) -> Any:
        """As scikit-survival's: its ``StepFunction`` for each row, which needs that package; or
        an array with a column for each of `unique_times_`."""
        check_is_fitted(self)
        values = self.results_.predict_survival(self._read(X, reset=False), self.unique_times_)
        return self._functions(values, return_array)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> Any:
        """Likewise."""
        check_is_fitted(self)
        rows = self._read(X, reset=False)
        values = self.results_.predict_cumulative_hazard(rows, self.unique_times_)
        return self._functions(values, return_array)

    def _functions(self, values: pd.DataFrame, return_array: bool) -> Any:
        if return_array:
            return values.to_numpy()
        from sksurv.functions import StepFunction

        times, domain = self.unique_times_, (min(self.unique_times_[0], 0), None)
        return np.array([StepFunction(times, row, domain=domain) for row in values.to_numpy()])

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

    @property
    def _options(self) -> Options:
        return DEFAULTS.updated(**{k: v for k, v in self.get_params().items() if k not in READING})

    @property
    def _missing(self) -> str:
        keeps = self.missing != "auto" or (self.kernel == "auto" and self._options.learns_kernel)
        return self.missing if keeps else "raise"

    def _read(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Categories are coded as a formula codes them."""
        if reset:
            self._design = self._design_of(X)
        finite = True if self._missing == "raise" else "allow-nan"
        checks = {"dtype": float, "ensure_all_finite": finite, "ensure_min_samples": 1 + reset}
        if self._design:
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = pd.DataFrame(X).set_axis(list(self._design.variables), axis=1)
            check_array(self._design.rows(frame).X, **checks)
            return frame.reset_index(drop=True)
        X = validate_data(self, X, reset=reset, accept_sparse="csr", **checks)
        check_dense_size(X.shape[0], X.shape[1], "As this fit needs every column in full")
        return pd.DataFrame(dense(X), columns=getattr(self, "feature_names_in_", None), copy=False)

    def _design_of(self, X: Any) -> FormulaDesign | None:
        if not isinstance(X, pd.DataFrame) or all(map(is_numeric_dtype, X.dtypes)):
            return None
        rows, is_open = X.rename(columns=str).assign(**{"(y)": 0.0}), self._options.learns_kernel
        return cast(
            FormulaDesign, read_formula(_FORMULA, rows, missing="mean", is_open=is_open).design
        )

    def __getstate__(self) -> dict[str, Any]:
        """With the model as a file keeps it, and so without its rows."""
        state = dict(super().__getstate__())
        if "results_" in state:
            state["results_"] = results_of(self.results_.predictive_model.without_rows())
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = self._missing != "raise"
        tags.input_tags.sparse = True
        return tags


def _by_position(y: Any, n: int) -> Interval:
    """scikit-learn permutes y alone, and its labels would undo that."""
    response = paired_response(y, n, None)  # a copy
    response.labels = None
    return response
