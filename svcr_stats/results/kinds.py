"""The kinds of fit. Each has every method of `Results`, and the attributes that are its own."""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints
from svcr_stats.classical.aft import AFTModel
from svcr_stats.classical.lifelines_models import LifelinesModel
from svcr_stats.exceptions import NO_ROWS, Unavailable
from svcr_stats.models.pooled import PooledTable
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import FittedSVCR, SVCRModel
from svcr_stats.results.results import Results


class SVCRResults(Results):
    """A fitted SVCR model, as `svcr`, `SVCR.fit` and `load` return it.

    Attributes
    ----------
    converged : bool
        Whether the duality gap is under 1e-6 and Newton's rounds and the error model have settled.
    duality_gap : float
        How far the objective can be from its optimum, as a share of it.
    objective : float
        The last QP's primal objective, on the scaled data if they were standardised.
    kernel : str
    C : float
        As used, whether given or tuned; NaN for a learned kernel.
    gamma : float
        Likewise; NaN for a kernel without one.
    criterion : str
    solver : {"sums", "features", "dense", "cg", "smo", "lowrank"}
        Which ran. The first needs only sums over the rows. All but the last are exact.
    """

    def __init__(self, model: PredictiveModel, frame: Any = None) -> None:
        super().__init__(model, frame=frame)
        assert isinstance(model.only, SVCRModel)
        self._svcr, info = model.only, model.only.info
        self.duality_gap, self.objective = info.duality_gap, info.objective
        self.kernel, self.C, self.gamma = info.kernel, info.C, info.gamma
        self.criterion, self.solver = info.criterion, info.solver

    @property
    def _fitted(self) -> FittedSVCR:
        if not isinstance(self._svcr, FittedSVCR):
            raise Unavailable(NO_ROWS)
        return self._svcr

    @property
    def quantile(self) -> float:
        """The share of events at which the coefficients are time ratios, and rows are ranked.

        It is 0.5 if follow-up reaches the median, or if the spread was named.
        """
        return self._svcr.quantile

    @property
    def expected_events(self) -> float:
        """The events that the model expects in the fitted rows, to set against those observed."""
        return self._svcr.diagnostics.expected_events

    @property
    def support(self) -> Ints:
        """The support vectors' positions in the data that were given."""
        return self._fitted.as_fitted.positions[self._fitted.support]

    @property
    def dual_coef(self) -> pd.Series:
        """The support vectors' multipliers. Each is C times its weight and psi; they sum to 0."""
        fit, rows = self._fitted.fit, self._fitted.support
        return pd.Series(fit.dual[rows] / fit.unit, fit.study.sample.index[rows])

    def __repr__(self) -> str:
        what = self.data.provenance.formula or f"{len(self.design.columns)} columns"
        units = "rows" if self.data.provenance.in_pieces else "subjects"
        penalty = "" if np.isnan(self.C) else f", C = {self.C:.4g}"
        return f"<SVCRResults: {what}; {self.kernel} kernel{penalty}, {self.nobs:,} {units}>"


class AFTResults(Results):
    """A fitted AFT model. Its coefficients are on the same scale as SVCR's.

    Attributes
    ----------
    dist : str
    scale : float
        Of the errors, as in ``survreg``. A Weibull's shape is its reciprocal.
    converged : bool
        False too if the likelihood has no maximum.
    """

    def __init__(self, model: PredictiveModel, frame: Any = None) -> None:
        super().__init__(model, frame=frame)
        assert isinstance(model.only, AFTModel)
        self.dist, self.scale = model.only.family, model.only.scale

    def __repr__(self) -> str:
        return f"<AFTResults: {self.data.provenance.formula}; {self.dist}, {self.nobs:,} subjects>"


class LifelinesResults(Results):
    """A model that one of lifelines' fitters made in `compare`. Its predictions have no limits.

    Attributes
    ----------
    fitter
        The fitted copy. Its columns are the formula's, standardised unless that would change the
        model or the meaning of an ``initial_point``.
    unit : float
        The time that a parametric `fitter` counts as 1.
    """

    def __init__(self, model: PredictiveModel, frame: Any = None) -> None:
        super().__init__(model, frame=frame)
        assert isinstance(model.only, LifelinesModel)
        self.fitter, self.unit = model.only.fitter, model.only.unit

    def __repr__(self) -> str:
        return f"<LifelinesResults: {self.data.provenance.formula}; {type(self.fitter).__name__}>"


class CompetingResults(Results):
    """A fit for each of several competing `causes`, as `svcr` and `aft` return it."""

    def __init__(self, model: PredictiveModel, frame: Any = None) -> None:
        super().__init__(model, frame=frame)
        self.causes = {cause: self._own_fit(k) for k, cause in enumerate(model.causes)}

    def _own_fit(self, transition: int) -> Any:
        return results_of(PredictiveModel.of(self.predictive_model.transitions[transition]))

    def __repr__(self) -> str:
        causes = ", ".join(map(str, self.causes))
        return f"<CompetingResults: {self.data.provenance.formula}; causes {causes}>"


class MultiStateResults(CompetingResults):
    """A fit for each of the `transitions` between some states, as `svcr` and `aft` return it.

    `causes` has the same fits, under names such as ``"relapse to death"``.

    Attributes
    ----------
    states : tuple
    """

    def __init__(self, model: PredictiveModel, frame: Any = None) -> None:
        super().__init__(model, frame=frame)
        self.states = model.graph.states

    def __repr__(self) -> str:
        return f"<MultiStateResults: {self.data.provenance.formula}; {', '.join(self.causes)}>"


class PooledResults(Results):
    """The result of `pool` for fits. Its tests are Wald's, on Student's t.

    `params` is the mean of the estimates, and `bse` the root of ``within + (1 + 1 / m) between``
    for m imputations. A prediction is the mean of the imputations', and for a quantile of a time
    their geometric mean.

    Attributes
    ----------
    imputations : int
    """

    def __init__(self, *models: PredictiveModel, frame: Any = None) -> None:
        super().__init__(*models, frame=frame)
        self.imputations = len(models)
        self.causes = {cause: self._own_fit(k) for k, cause in enumerate(models[0].causes)}

    @property
    def fmi(self) -> pd.Series:
        """The fraction of each coefficient's information that is missing."""
        assert isinstance(self.coefficient_table, PooledTable)
        return self._by_coefficient(self.coefficient_table.fmi)


def results_of(model: PredictiveModel) -> Any:
    if model.causes:
        return MultiStateResults(model) if model.graph.is_history else CompetingResults(model)
    if isinstance(model.only, LifelinesModel):
        return LifelinesResults(model)
    return AFTResults(model) if isinstance(model.only, AFTModel) else SVCRResults(model)
