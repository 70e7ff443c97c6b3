"""The fitted model that users hold."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from svcr_stats import storage
from svcr_stats.arrays import Floats, Ints
from svcr_stats.coefficients import Coefficients
from svcr_stats.distribution import Distribution
from svcr_stats.formula.evaluate import Functions
from svcr_stats.inference import Inference
from svcr_stats.kernels import Linear
from svcr_stats.prediction import Predictor
from svcr_stats.sample import Rows, Sample

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


class SVCRResults(Predictor, Coefficients):
    """A fitted SVCR model, as `svcr`, `SVCR.fit` and `load` return it.

    Attributes
    ----------
    converged : bool
        Whether the duality gap is under 1e-6 and the correction for censoring has settled.
    duality_gap : float
        How far the objective can be from its optimum, as a share of it.
    objective : float
        The QP's primal objective, on the scaled data if they were standardised.
    data : DataFacts
        Counts of the rows by kind of censoring, and of those left out.
    kernel : str
    C : float
        As used, whether given or tuned.
    gamma : float
        Likewise; NaN for a kernel without one.
    criterion : str
    solver : {"features", "dense", "smo", "lowrank"}
        Which ran. All but the last are exact.
    """

    def __init__(
        self, fit: Inference | storage.Stored, refit: Callable[..., "SVCRResults"] | None = None
    ) -> None:
        self._fit, self._refit = fit, refit
        facts = fit.facts
        self.design, self.data = fit.design, facts.data
        self._law_is_held_out = not facts.direct
        self.converged, self.duality_gap = not facts.trouble, facts.duality_gap
        self.objective, self.solver = facts.objective, facts.solver
        self.kernel, self.C, self.gamma = facts.kernel, facts.C, facts.gamma
        self.criterion = facts.criterion

    def fit(self, **options: Any) -> "SVCRResults":
        """Fit again with these options changed. With none, this fit itself."""
        if not options:
            return self
        if self._refit is None:
            raise ValueError(_NO_DATA)
        return self._refit(**options)

    @property
    def _live(self) -> Inference:
        if not isinstance(self._fit, Inference):
            raise _NoData(_NO_DATA)
        return self._fit

    @property
    def sample(self) -> Sample:
        """The fitted rows, as bounds ``y``, design matrix ``X``, ``weights`` and ``index``."""
        return self._live.sample

    @property
    def params(self) -> pd.Series:
        """The coefficients of a linear fit, "Intercept" first. On log time, log time ratios."""
        function = self._fit.function
        if not isinstance(function.kernel, Linear):
            raise AttributeError(
                f"A fit with the {self.kernel} kernel has no coefficients. See its importance, or "
                "plots.partial_effects."
            )
        slopes = function.coef / function.scaling.scale + 0.0
        intercept = function.intercept - slopes @ function.scaling.centre
        return pd.Series([intercept, *slopes], ["Intercept", *self.design.columns])

    def _covariance(self) -> Floats | None:
        return self._fit.tests.covariance

    @property
    def tuning(self) -> pd.DataFrame | None:
        """Each candidate's cross-validated ``score`` and its ``se``; None if nothing was tuned."""
        return None if self._fit.tuning is None else self._fit.tuning.copy()

    @property
    def importance(self) -> pd.DataFrame | None:
        """For a kernel fit, the fall in held-out log-likelihood when each term is permuted."""
        return None if self._fit.importance is None else self._fit.importance.copy()

    @property
    def expected_events(self) -> float:
        """The events that the model expects in the fitted rows, to set against those observed."""
        return self._fit.checks.expected_events

    @property
    def fittedvalues(self) -> pd.Series:
        """`predict` on the fitted rows."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """On the model's scale, the signed distance from f to a row's interval; 0 inside it."""
        y, scores = self.sample.target, self._live.machine.trained.scores
        return pd.Series(np.clip(scores, y.lower, y.upper) - scores, self.sample.index)

    @property
    def support(self) -> Ints:
        """The support vectors' positions in the data that were given."""
        return self.sample.positions[self._live.support]

    @property
    def dual_coef(self) -> pd.Series:
        """The support vectors' multipliers. Each is at most C times its weight; they sum to 0."""
        trained, rows = self._live.machine.trained, self._live.support
        return pd.Series(trained.dual[rows] * self.C / trained.cost, self.sample.index[rows])

    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        scores = self.decision_function(new).rename("median")
        with np.errstate(over="ignore"):
            return np.exp(scores) if self.data.log else scores

    def _function(self, X: Floats) -> Floats:
        return self._fit.function(X)

    def _distribution(self, rows: Rows) -> Distribution:
        errors = self._fit.errors
        return Distribution(self._location(rows), errors.scale(rows.X), errors.law, self.data.log)

    def _quantile_se(self, rows: Rows, error: Floats) -> Floats:
        if self._fit.uncertainty is None:
            return np.full(error.shape, np.nan)
        return self._fit.uncertainty.quantile_se(rows.X, self._fit.errors, error)

    @property
    def notes(self) -> list[str]:
        """The summary's footnotes on what is not identified, what is withheld, and why."""
        from svcr_stats.summary import fit_notes

        fit, linear = self._fit, self.kernel == "linear"
        more = fit_notes(
            fit.facts,
            fit.checks,
            coefficients=linear * (len(self.design.columns) + 1),
            has_importance=fit.importance is not None,
        )
        return [*fit.tests.notes, *more]

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The fit as tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.summary import summarise

        fit = self._fit
        table = self.coef_table(alpha) if self.kernel == "linear" else None
        return summarise(fit.facts, fit.checks, table, fit.importance, self.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `load`."""
        storage.write(self._fit, path)

    def __repr__(self) -> str:
        what = self.data.record.formula or f"{len(self.design.columns)} columns"
        return (
            f"<SVCRResults: {what}; {self.kernel} kernel, C = {self.C:.4g}, {self.nobs:,} subjects>"
        )

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


_NO_DATA = "A loaded model holds no training rows. Pass it new data, or fit again with svcr()."


class _NoData(ValueError, AttributeError):
    """Also an AttributeError, so that tools that list an object's attributes pass over it."""


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> SVCRResults:
    """Open a model written by `SVCRResults.save`.

    Parameters
    ----------
    functions : dict, optional
        Any functions of your own that the formula calls, since code is never saved.
    """
    return SVCRResults(storage.read(path, functions or {}))
