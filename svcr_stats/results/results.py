"""What every kind of fit offers. Each method hands the fit's two records to one function."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.distributions.distribution import Distribution
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.pooled import pooled_effects
from svcr_stats.effects.standardising import marginal
from svcr_stats.exceptions import Unavailable
from svcr_stats.inference.group_effects import components_table, effects_table
from svcr_stats.models.coefficients import CoefficientTable, coefficient_table
from svcr_stats.models.pooled import PooledTable, pooled_constancy, pooled_mean
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.predictions import prediction, quantities
from svcr_stats.predictions.explaining import explain, scores
from svcr_stats.predictions.forecasting import Forecast, forecast_of
from svcr_stats.predictions.prediction import Prediction, Request
from svcr_stats.predictions.requests import choose
from svcr_stats.predictions.simulating import first_events, paths
from svcr_stats.results.lazy import lazily
from svcr_stats.samples.sample import Sample, coefficient_names, rows_of
from svcr_stats.storage import archive
from svcr_stats.tables.shown import ShownAsSummary, Summary
from svcr_stats.threads import cached_property
from svcr_stats.validation import residuals
from svcr_stats.validation.held_out import hold_out
from svcr_stats.validation.scores import Validation, validate

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults


@dataclass(frozen=True)
class ModelNames:
    """What statsmodels' tools, such as ``summary_col``, read from a result's ``model``."""

    formula: str
    endog_names: str
    exog_names: list[str]


class Results(ShownAsSummary):
    """A fitted model. Every kind has these methods, and one that cannot answer says why.

    `new` is a data frame with the model's covariates, or None for the rows that were fitted. Every
    prediction is on its index, with NaN where a covariate is missing. Times are in the response's
    units and count from the origin, even with `given`. That is one time, one for each row, or the
    name of a column of `new`.

    With competing risks, a prediction is of the first event of any cause, unless it takes a
    `cause`. Coefficients, terms and residuals come under the name of each cause. With several
    states it is of the next event, unless it takes a `state`, or a `cause`, which then means any
    arrival in that state.

    A prediction with several states starts at `given` in the state `istate`, which the subject came
    into at the time `since`. Each is one value, one for each row, or the name of a column. By
    default a subject is in the first state, and has just arrived in any other.

    Attributes
    ----------
    data : DataInfo
        Counts of the rows by kind of censoring, and of those left out.
    converged : bool
    causes : dict
        With competing risks, each cause's own fit, with the other causes as censoring; otherwise
        empty. Its coefficients describe that cause's hazard. Its curves are not risks, since they
        ignore the other causes.
    """

    def __init__(self, *models: PredictiveModel, frame: Any = None) -> None:
        """A pooled fit has a model for each imputation. `frame` is a Dask frame of fitted rows."""
        self._models, self._frame = models, frame
        self.design = models[0].design if models[0].causes else models[0].only.design
        self.data = models[0].data
        self.converged = all(each.converged for model in models for each in model.transitions)
        self.causes: dict[Any, Any] = {}

    # The two records.

    @property
    def predictive_model(self) -> PredictiveModel:
        """The transitions, from which every prediction is made."""
        if len(self._models) > 1:
            raise Unavailable(
                "A pooled fit has a model and rows for each imputation, and this has no rule by "
                "which to pool it. Ask each of the fits."
            )
        return self._models[0]

    @cached_property
    def coefficient_table(self) -> CoefficientTable:
        """The estimates, their covariance and degrees of freedom, and their tests."""
        models = self._models
        return PooledTable.of(models) if len(models) > 1 else coefficient_table(models[0])

    @cached_property
    def transitions(self) -> dict[tuple[Any, Any], Any]:
        """Each transition's own fit, by the state that it leaves and the one that it leads to.

        The first state is "entry", unless `istate` named it.
        """
        graph = self._models[0].graph
        ends = zip(graph.sources, graph.targets, strict=True)
        return {
            (graph.states[a], graph.states[b]): self._own_fit(k) for k, (a, b) in enumerate(ends)
        }

    def _own_fit(self, transition: int) -> Any:
        """For a fit that has only the one."""
        return type(self)(
            *(PredictiveModel.of(model.transitions[transition]) for model in self._models)
        )

    def _by_cause(
        self, part: Callable[[Transition], Any], inner: str = "term", axis: int = 0
    ) -> Any:
        return self.predictive_model.by_cause(part, inner, axis)

    def _requests(self, kind: type[quantities.Quantity], new: Any, **asked: Any) -> list[Request]:
        return [Request.read(model, kind, new, **asked) for model in self._models]

    # The data and the likelihood.

    @property
    def sample(self) -> Sample:
        """The fitted rows, as bounds ``y``, design matrix ``X``, ``weights`` and ``index``."""
        return self.predictive_model.sample

    @property
    def nobs(self) -> int:
        """The number of rows fitted or, with whole-number weights, their sum."""
        return int(self.data.subjects)

    @property
    def follow_up(self) -> float:
        """The largest finite bound in the fitted data."""
        return self.data.follow_up

    @property
    def model(self) -> ModelNames:
        """The ``formula``, and the names ``endog_names`` and ``exog_names``."""
        provenance = self.data.provenance
        return ModelNames(provenance.formula, provenance.response, coefficient_names(self.design))

    @property
    def llf(self) -> float:
        """The log-likelihood of the predicted distributions, in the response's own units.

        SVCR's compares with an `aft`'s, unless tied times were read as intervals. It minimises its
        own loss, so this lies a little under the error model's maximum.
        """
        return float(sum(each.llf for each in self.predictive_model.transitions))

    @property
    def aic(self) -> float:
        """From `llf` and the effective number of parameters; NaN for a fixed kernel."""
        return 2 * self.predictive_model.parameters - 2 * self.llf

    @property
    def bic(self) -> float:
        """``log(nobs) * parameters - 2 * llf``, with the parameters that `aic` counts."""
        return float(np.log(self.nobs) * self.predictive_model.parameters - 2 * self.llf)

    @property
    def df_model(self) -> float:
        """The number of slopes, plus the effective df of any ``s()`` terms; NaN for a kernel."""
        return float(pooled_mean([sum(t.slopes for t in m.transitions) for m in self._models]))

    @property
    def df_resid(self) -> float:
        """`nobs` less `df_model` and the intercept. No test uses it."""
        return self.nobs - self.df_model - len(self._models[0].transitions)

    # Coefficients.

    @property
    def params(self) -> pd.Series:
        """The coefficients of a linear fit, "Intercept" first. On log time, log time ratios."""
        return pooled_mean([model.by_cause(lambda each: each.params) for model in self._models])

    def _by_coefficient(self, values: Any) -> pd.Series:
        return pd.Series(values, self.coefficient_table.params.index, copy=False)

    @property
    def bse(self) -> pd.Series:
        """Standard errors. They are NaN wherever no valid test exists, and `notes` says why."""
        return self._by_coefficient(self.coefficient_table.se)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.coefficient_table.se

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for a coefficient of zero. An SVCR slope's is from the score test."""
        return self._by_coefficient(self.coefficient_table.pvalues)

    @property
    def df(self) -> pd.Series:
        """Each coefficient's degrees of freedom for Student's t, which are infinite as a rule.

        They are fewer with few clusters or groups, and Barnard and Rubin's for a pooled fit.
        """
        return self._by_coefficient(self.coefficient_table.own_df.copy())

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of `params`."""
        names = self.coefficient_table.params.index
        return pd.DataFrame(self.coefficient_table.matrix, names, names, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence limits, in columns 0 and 1: the values that the test of `pvalues` keeps.

        One is infinite where the data set no bound, as for a level with no events.
        """
        names = self.coefficient_table.params.index
        return pd.DataFrame(self.coefficient_table.limits(alpha), names, copy=False)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The summary's coefficients as numbers, with time ratios on the log scale."""
        return self.coefficient_table.frame(alpha, self.data.ratio_name)

    def wald_test_terms(self) -> pd.DataFrame:
        """For each term, a joint test that all its coefficients are zero, given the other terms.

        The name is statsmodels'. An SVCR fit's tests are from the score, as its `pvalues` are.

        Returns
        -------
        DataFrame
            A row per term: the chi-squared ``statistic``, its ``pvalue`` and ``df_constraint``.
            A shrunken factor has the test of its variance. A pooled fit has F tests, with their
            ``df_denom``: D1 of Li, Raghunathan and Rubin (1991), or for an ``s()`` term their D2.
        """
        return self.coefficient_table.term_tests()

    def t_test(self, r_matrix: Any) -> "ContrastResults":
        """Estimate and test each of some combinations of the coefficients.

        Parameters
        ----------
        r_matrix : str, list of str, array_like or tuple
            Such as ``"sex + sex:age"`` or ``"a = b, c = 1"``, with the names of `params`; a matrix
            R with a row for each hypothesis ``R params = 0``; or ``(R, q)``. With competing risks
            a name has its cause in front, as in ``"relapse: age = death: age"``.

        Returns
        -------
        statsmodels' ContrastResults
            With ``effect``, ``sd``, ``pvalue``, ``conf_int()`` and ``summary_frame()``.
        """
        return self.coefficient_table.t_test(r_matrix)

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> "ContrastResults":
        """Test several hypotheses at once, written as for `t_test`.

        The result has the ``statistic`` and its ``pvalue``: chi-squared or, with clusters,
        Hotelling's F. With ``scalar=False`` the statistic is a 1 x 1 array, as statsmodels' can be.
        """
        return self.coefficient_table.wald_test(r_matrix, scalar=scalar, as_f=False)

    def f_test(self, r_matrix: Any) -> "ContrastResults":
        """`wald_test` as an F statistic. Without clusters its denominator has infinite df."""
        return self.coefficient_table.wald_test(r_matrix, scalar=True, as_f=True)

    def test_constancy(self) -> pd.DataFrame:
        """For each term, a test that its effect is the same for early and late events.

        For `svcr`, an effect is constant if it is one time ratio or one hazard ratio, whichever
        fits better. For `aft` it must be one time ratio, whatever the shape of the errors.

        Returns
        -------
        DataFrame
            A row per term: the chi-squared ``statistic``, its ``df`` and ``p``. A cause that has no
            tests is left out.
        """
        return pooled_constancy([model.constancy() for model in self._models])

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The errors' scale, and the factor by which each column of the spread multiplies it.

        SVCR's is that of the logistic distribution with the same quartiles, so it compares with a
        log-logistic `aft`. It is for the reference levels, and the means of numeric columns. A
        Weibull or log-logistic `aft` has its ``shape`` too.

        Returns
        -------
        DataFrame
            The row ``scale`` and a row per column, with the ``estimate`` and its confidence limits.
        """
        return self._by_cause(lambda each: each.scale_table(alpha))

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each frailty, ``strata()`` and shrunken factor, a table with a row for each level.

        The ``estimate`` is on the model's scale, so for `Surv` it is a log time ratio against the
        average level. It has an ``se`` and the 95% limits ``ci_lower`` and ``ci_upper``. Strata
        with enough events also have their ``spread``, as a multiple of the common one.
        """

        def of(name: str) -> pd.DataFrame:
            return self._by_cause(
                lambda t: next((effects_table(g) for g in t.groups if g.name == name), None), name
            )

        return {g.name: of(g.name) for t in self.predictive_model.transitions for g in t.groups}

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each of those groupings: the ``sd`` of its levels' effects, its 95% limits
        ``ci_lower`` and ``ci_upper``, and the ``statistic`` and ``pvalue`` against an sd of 0."""
        return self._by_cause(lambda each: components_table(each.groups), "grouping")

    @property
    def tuning(self) -> pd.DataFrame | None:
        """Each candidate's cross-validated ``score`` and its ``se``; None if nothing was tuned.

        For a learned kernel, each of its parts' prior ``variance`` and ``edf``. For
        `baselines.best_aft`, each family's AAE.
        """
        return self._by_cause(lambda t: None if t.tuning is None else t.tuning.copy(), "candidate")

    @property
    def importance(self) -> pd.DataFrame | None:
        """For a kernel fit, the fall in held-out log-likelihood when each term is permuted.

        For ``kernel="auto"`` and ``s()`` terms it has each term's effective degrees of freedom too.
        """
        return self._by_cause(lambda t: None if t.importance is None else t.importance.copy())

    # Predictions.

    @lazily
    def decision_function(self, new: Any = None) -> pd.Series:
        """``f(x)`` plus any offset, on the model's scale: for `Surv`, on log time."""
        return pooled_mean([scores(model, new) for model in self._models])

    @lazily
    def explain(self, new: Any = None) -> pd.DataFrame:
        """Each term's part in each row's `decision_function`, against the average fitted row.

        A row sums to that function, less the constant in ``attrs["constant"]``. For `Surv`, a part
        is the log of a time ratio, so a negative one shortens life. Terms that act together, as
        they can in a kernel, share their joint effect by Shapley's rule.

        Returns
        -------
        DataFrame
            A column for each term, frailty and ``strata()``, and for any ``offset``.
        """
        return explain(self._models, new)

    def distribution(self, new: Any = None) -> Distribution:
        """Each subject's location and scale, and the error distribution."""
        rows = self.predictive_model.read(new)
        return replace(
            self.predictive_model.only.distribution(rows_of(rows, self.design)), labels=rows.index
        )

    @lazily
    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        return prediction.series(self._requests(quantities.Median, new), "median")

    @property
    def fittedvalues(self) -> pd.Series:
        """`predict` on the fitted rows."""
        return self.predict()

    @lazily
    def predict_quantile(
        self,
        new: Any = None,
        q: ArrayLike = 0.5,
        given: ArrayLike | None = None,
        *,
        istate: Any = None,
        since: Any = None,
    ) -> pd.DataFrame:
        """The time by which a share `q` has had the event: a row per subject, a column per `q`.

        With `given`, it is a share of those who outlived that time. The result still counts from
        the origin, so less `given` it is the life that remains.
        """
        asked = {"q": q, "given": given, "istate": istate, "since": since}
        return prediction.table(self._requests(quantities.Quantile, new, **asked))

    @lazily
    def predict_survival(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: ArrayLike | None = None,
        *,
        start: str | None = None,
        id: str | None = None,
        istate: Any = None,
        since: Any = None,
    ) -> pd.DataFrame:
        """The probability of no event by each time: a row per subject, a column per time.

        Parameters
        ----------
        times : array_like, optional
            By default, 100 times up to the longest follow-up: from 0 or, for a response that is no
            time, from its least bound.
        given : float or array_like, optional
            The time already survived, one for all or one a subject. Up to it the probability is 1.
        start, id : str, optional
            Columns of `new`, for covariates that change. A row's values hold from its `start` until
            the next row's with the same `id`, and the last row's for ever. Survival is given the
            first start. Without `id`, all rows are one subject's.
        """
        asked = {"times": times, "given": given, "start": start, "id": id}
        asked |= {"istate": istate, "since": since}
        return prediction.table(self._requests(quantities.Survival, new, **asked))

    @lazily
    def predict_cif(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        cause: Any = None,
        given: ArrayLike | None = None,
        *,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> pd.DataFrame:
        """The chance of having failed from `cause`: a row per subject, a column per time.

        With competing risks and no `cause`, there is a column per cause and time. `times` and
        `given` are as for `predict_survival`, with which the causes' incidences sum to 1.
        """
        asked = {"times": times, "given": given, "cause": cause}
        asked |= {"istate": istate, "since": since, "hold": hold}
        return prediction.side_by_side(self._requests(quantities.Incidence, new, **asked))

    @lazily
    def predict_states(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: Any = None,
        *,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> pd.DataFrame:
        """The chance of being in each state: a row per subject, a column per (state, time).

        `hold` is as for `predict_risk`. For limits, and the time spent in a state, give
        `get_prediction` the `state`.
        """
        asked = {"times": times, "given": given, "istate": istate, "since": since, "hold": hold}
        return prediction.side_by_side(self._requests(quantities.InState, new, **asked))

    @lazily
    def predict_count(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: Any = None,
        *,
        cause: Any = None,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> pd.DataFrame:
        """The mean number of events from the origin, or from `given`, to each time.

        Where events are of several kinds, `cause` names the one to count. One that ends follow-up,
        such as death, stops the count. `hold` is as for `predict_risk`.
        """
        asked = {"times": times, "given": given, "cause": cause}
        asked |= {"istate": istate, "since": since, "hold": hold}
        return prediction.table(self._requests(quantities.Count, new, **asked))

    @lazily
    def predict_hazard(
        self, new: Any = None, times: ArrayLike | None = None, *, cause: Any = None
    ) -> pd.DataFrame:
        """The rate of events among those still at risk, per unit of time: a row per subject, a
        column per time. With competing risks it is that of `cause`, or else of all together."""
        return prediction.table(self._requests(quantities.Hazard, new, times=times, cause=cause))

    @lazily
    def predict_cumulative_hazard(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: ArrayLike | None = None,
        *,
        cause: Any = None,
    ) -> pd.DataFrame:
        """The integral of `predict_hazard` from the origin, or from `given`, to each time."""
        asked = {"times": times, "given": given, "cause": cause}
        return prediction.table(self._requests(quantities.CumulativeHazard, new, **asked))

    @lazily
    def predict_risk(
        self,
        new: Any = None,
        within: Any = None,
        given: Any = None,
        *,
        cause: Any = None,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> pd.Series:
        """Each row's chance of an event in the time ahead, from its own age.

        Parameters
        ----------
        within : float, str or array_like
            How far to look ahead.
        given : float, str or array_like, optional
            The time already survived; by default none. Either may name a column of `new`.
        cause : optional
            With competing risks, the one that counts. By default any does.
        hold : bool
            If covariates changed during follow-up and the fit has no `landmarks`, this must be
            True. The result is then what would happen if they stayed as they are.
        """
        asked = {"within": within, "given": given, "cause": cause}
        asked |= {"istate": istate, "since": since, "hold": hold}
        return prediction.series(self._requests(quantities.Risk, new, **asked), "risk")

    @lazily
    def predict_rmst(
        self, new: Any = None, horizon: ArrayLike | None = None, given: ArrayLike | None = None
    ) -> pd.Series:
        """The restricted mean ``E[min(T, horizon) | T > given]``; by default, over the follow-up.

        Less `given`, it is the life that remains up to the horizon.
        """
        asked = {"horizon": horizon, "given": given}
        return prediction.series(self._requests(quantities.RestrictedMean, new, **asked), "rmst")

    @lazily
    def predict_mean(self, new: Any = None, given: Any = None) -> pd.Series:
        """The mean ``E[T | T > given]``. Less `given`, it is the mean life that remains.

        It is infinite where the fitted tail is too heavy to have one. An `ExtrapolationWarning`
        says if over 5% of any mean lies outside the data; `predict_rmst` needs no such tail. For
        limits and each row's mark, give `get_prediction` ``quantity="mean"``.
        """
        return prediction.means(self._requests(quantities.Mean, new, given=given))

    @lazily
    def get_prediction(
        self,
        new: Any = None,
        *,
        q: ArrayLike | None = None,
        times: ArrayLike | None = None,
        horizon: ArrayLike | None = None,
        within: Any = None,
        given: ArrayLike | None = None,
        cause: Any = None,
        start: str | None = None,
        id: str | None = None,
        quantity: str | None = None,
        state: Any = None,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> Prediction:
        """Any prediction with its uncertainty. The arguments are those of the methods above.

        It is the quantiles `q`; the survival at `times` or, with a `cause`, its incidence; the mean
        restricted to `horizon`; or the risk `within` a time. With none of those it is the median
        or, for competing risks, the survival curve. With a `state`, it is the chance of being there
        at `times`, or the time spent there up to `horizon`. `quantity` names any other:
        ``"hazard"``, ``"cumulative_hazard"``, ``"count"`` or ``"subdistribution"`` at `times`, or
        ``"mean"``.
        """
        at = {"q": q, "times": times, "horizon": horizon, "within": within}
        kind = choose(self._models[0], quantity, cause, state, at)
        at |= {"given": given, "cause": cause, "start": start, "id": id, "state": state}
        return Prediction(self._requests(kind, new, istate=istate, since=since, hold=hold, **at))

    def simulate(
        self,
        new: Any = None,
        size: int = 1,
        seed: Any = None,
        given: Any = None,
        *,
        horizon: Any = None,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
    ) -> pd.DataFrame:
        """Responses drawn from each row's predicted curve: a row per subject, a column per draw.

        The draws are independent, uncensored, and take the fit as true. With competing risks the
        table has two blocks, ``["time"]`` and ``["cause"]``.

        With several states or a `horizon`, whole paths are drawn. The table then has a row for each
        stay, on its subject's index: the ``draw``, ``start``, ``stop``, ``istate`` and ``event``,
        which is missing at the horizon.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            Without one, each call gives new draws.
        given : float, str or array_like, optional
            The time already survived, which every draw then exceeds.
        horizon : float, str or array_like, optional
            Where paths are cut off; by default, at the end of follow-up.
        """
        asked = {"given": given, "istate": istate, "since": since, "hold": hold}
        if horizon is None and not self._models[0].graph.is_history:
            return first_events(self._requests(quantities.Quantile, new, **asked), size, seed)
        return paths(
            self._requests(quantities.TimeInState, new, horizon=horizon, **asked), size, seed
        )

    # Populations.

    def forecast(
        self,
        new: Any,
        within: Any,
        given: Any = None,
        *,
        by: Any = None,
        weights: Any = None,
        cause: Any = None,
        renew: bool = False,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
        alpha: float = 0.05,
    ) -> Forecast:
        """How many events the units in `new` will have, with limits.

        Parameters
        ----------
        new : DataFrame
            The units that are still at risk. Each can fail once, unless the fit is to repeated
            events or several states, in which case every event counts.
        within : float, list, str or Series
            One or more lengths of time to look ahead. A column's name or a Series gives each unit
            its own, such as what is left of a warranty.
        given, cause, hold : optional
            As for `predict_risk`: each unit's age, and the cause that counts.
        renew : bool
            Whether a unit that fails, of any cause, is replaced at once by a new one like it, whose
            failures count too.
        by : str, list of str or array_like, optional
            Columns of `new`, or a label for each row, for a forecast in each group.
        weights : str or array_like, optional
            How many units each row stands for.
        """
        asked = {"given": given, "cause": cause, "istate": istate, "since": since, "alpha": alpha}
        model = self.predictive_model
        return forecast_of(model, new, within, by, weights, renew=renew, hold=hold, **asked)

    def marginal(
        self,
        variable: str,
        *,
        times: ArrayLike | None = None,
        horizon: ArrayLike | None = None,
        q: ArrayLike | None = None,
        levels: Any = None,
        quantity: str = "survival",
        by: Any = None,
        refit: bool = True,
        given: float | None = None,
        cause: Any = None,
        state: Any = None,
        istate: Any = None,
        since: float | None = None,
        data: Any = None,
        weights: Any = None,
        weight_type: str = "auto",
        alpha: float = 0.05,
    ) -> MarginalEffects:
        """Give everyone each level of `variable` in turn, and average the predictions.

        Each level gets a curve of its own, fitted to its rows, so the effect may change with time.

        Parameters
        ----------
        times, horizon, q : array_like
            Where to give survival, with any incidence; the restricted mean; and the quantiles of
            the averaged curve, such as its median at 0.5. One is needed.
        levels : list, optional
            The values to compare. A factor, or a number with up to six values, has its own.
        quantity : {"survival", "risk", "hazard", "cumulative_hazard", "count", "subdistribution"}
            What to give at `times`. A hazard is the population's, among those still at risk. The
            last is a cause's cumulative subdistribution hazard, whose ratio goes beside Fine and
            Gray's.
        by : str or array_like, optional
            Subgroups: a factor of the model, or a label for each row that the fit was given.
        refit : bool
            If False, the fit's curves are used as they stand. So they are for a fit without its
            rows, and for a variable that has no short list of levels.
        given : float, optional
            Among those who would be alive at this time: a row counts by its chance of that.
        cause : optional
            With competing risks, the one to give at `times`. A restricted mean or a quantile is
            always of the time free of every cause.
        state, istate, since : optional
            The state whose chance is wanted at `times`, and the time in it up to `horizon`; with
            several states, by default each. Everyone starts in `istate` at `given`, and counts
            alike.
        data, weights, weight_type : optional
            The population, and its weights as for `svcr`. By default it is the fitted rows, with
            their weights and clusters. A subject in pieces counts once, by its first.
        """
        asked = {"times": times, "horizon": horizon, "q": q, "given": given, "cause": cause}
        asked |= {
            "quantity": quantity,
            "alpha": alpha,
            "state": state,
            "istate": istate,
            "since": since,
        }
        whom = levels, by, refit, data, weights, weight_type
        return pooled_effects([marginal(model, variable, *whom, asked) for model in self._models])

    # Checks.

    def validate(
        self,
        data: Any = None,
        times: ArrayLike | None = None,
        *,
        cv: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        cause: Any = None,
        given: float | None = None,
        y: Any = None,
        weights: Any = None,
        weight_type: str = "auto",
        entry: Any = None,
        censoring: str = "auto",
        alpha: float = 0.05,
    ) -> Validation:
        """Score the predictions on other data or by cross-validation, with confidence limits.

        Parameters
        ----------
        data : DataFrame, optional
            With the covariates and the response, and any cluster. Without it or `cv` the fitted
            rows are scored, which flatters the model; any frailty then takes each for a new
            group's.
        times : array_like, optional
            By default the median time of the events. After late entry they count from the entry.
        cv : int, splitter or list, optional
            Folds, as for `svcr`. Each is scored by a model that is fitted to the others, with its
            kernel, penalty, scale and spread chosen again.
        seed, n_jobs : int, optional
            For the folds, and joblib's number of workers for them.
        cause : optional
            With competing risks, the one to score; with several states, the one to be reached.
        given : float, optional
            Score those at risk at this time, from their covariates and states as they then stood.
            `times` count from the origin. With `landmarks`, it is by default the first.
        y : Surv or Interval, optional
            The outcomes, if they are not in `data` under the formula's names.
        weights, weight_type, entry : optional
            As for `svcr`. The fit's own are not carried over.
        censoring : {"auto", "independent"}
            By default it is modelled on the covariates, as far as the data show that it depends on
            them. ``"independent"`` weighs every row by one Kaplan-Meier curve.
        """
        reading = {"y": y, "weights": weights, "weight_type": weight_type, "entry": entry}
        held = hold_out(self.predictive_model, data, cv, seed, n_jobs, reading, cause, given)
        return validate(held, times, alpha, censoring)

    @property
    def resid(self) -> pd.Series:
        """On the model's scale, the signed distance from f to a row's interval; 0 inside it."""
        return self._by_cause(lambda t: pd.Series(t.distances(t.sample), t.sample.index), axis=1)

    def residuals(self, type: str = "martingale") -> pd.Series | pd.DataFrame:
        """A value for each fitted row, under any kind of censoring.

        Parameters
        ----------
        type : str
            - ``"cox-snell"``: the cumulative hazard from entry to exit, averaged over any interval.
            - ``"martingale"``: the event less that. It is positive for one who failed early.
            - ``"deviance"``: the martingale residual made more symmetric, with the same sign.
            - ``"response"``: `resid`, which is positive for one who lived long.
            - ``"dfbeta"``: a column per coefficient, for about how much the row raises it. With
              frequency weights it is one subject's. Sum it over a subject's pieces.
            - ``"dfbetas"``: the same in standard errors.
        """
        return self._by_cause(lambda each: residuals.residuals(each, each.sample, type), axis=1)

    def influence(self) -> pd.DataFrame:
        """For each fitted row, Cook's distance ``cooks_d`` and then its ``"dfbetas"``."""
        return self._by_cause(residuals.influence, axis=1)

    # The fit as a whole.

    def fit(self, **options: Any) -> "Results":
        """Fit again with these options changed. With none, this fit itself."""
        if not options:
            return self
        return type(self)(self.predictive_model.refitted(self.sample.as_read, **options))

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit as tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.summary import summarise  # which imports statsmodels

        return summarise(self._models, alpha)

    @property
    def notes(self) -> list[str]:
        """The summary's footnotes on what is not identified, what is withheld, and why."""
        return list(self.summary().notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `load`."""
        archive.write(self.predictive_model, path)
