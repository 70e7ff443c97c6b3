"""The fitted model that users hold."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats, Ints, column_ranges
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import Linearised, fixed
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.spline import on_bent_scale
from svcr_stats.exceptions import warn
from svcr_stats.fitting.fit import fit_sample
from svcr_stats.hypotheses.constancy import constancy_tests
from svcr_stats.hypotheses.small_studies import ScoreTests
from svcr_stats.inference.few_events import (
    FEW_EVENTS,
    ErrorLimits,
    Stabilised,
    student_df,
    weight_of_few,
)
from svcr_stats.inference.group_effects import GroupEffects, components_table, effects_table
from svcr_stats.inference.misfit import Misfit
from svcr_stats.inference.records import SavedTests
from svcr_stats.kernels.attribution import term_parts
from svcr_stats.kernels.learned import Learned
from svcr_stats.models.coefficients import Coefficients
from svcr_stats.models.svcr import Inference
from svcr_stats.predictions.lazy import lazily
from svcr_stats.predictions.prediction import critical_value
from svcr_stats.results.competing import fit_causes
from svcr_stats.results.curves import NoData
from svcr_stats.results.predictor import Predictor
from svcr_stats.samples.sample import Rows, Sample, as_new_groups, ordinary_columns
from svcr_stats.specification.identification import Identification
from svcr_stats.specification.options import DEFAULTS, Options
from svcr_stats.storage import archive
from svcr_stats.storage.schema import Stored

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


class SVCRResults(Predictor, Coefficients):
    """A fitted SVCR model, as `svcr`, `SVCR.fit` and `load` return it.

    Attributes
    ----------
    converged : bool
        Whether the duality gap is under 1e-6 and Newton's rounds and the error model have settled.
    duality_gap : float
        How far the objective can be from its optimum, as a share of it.
    objective : float
        The last QP's primal objective, on the scaled data if they were standardised.
    data : DataInfo
        Counts of the rows by kind of censoring, and of those left out.
    kernel : str
    C : float
        As used, whether given or tuned; NaN for a learned kernel.
    gamma : float
        Likewise; NaN for a kernel without one.
    criterion : str
    solver : {"sums", "features", "dense", "cg", "smo", "lowrank"}
        Which ran. The first needs only sums over the rows. All but the last are exact.
    """

    def __init__(self, fit: Inference | Stored, frame: Any = None) -> None:
        self._fit, self._frame = fit, frame
        info = fit.info
        self.design, self.data = fit.design, info.data
        self._errors_are_held_out = info.errors_held_out
        self.converged, self.duality_gap = not info.trouble, info.duality_gap
        self.objective, self.solver = info.objective, info.solver
        self.kernel, self.C, self.gamma = info.kernel, info.C, info.gamma
        self.criterion = info.criterion

    def fit(self, **options: Any) -> "SVCRResults":
        """Fit again with these options changed. With none, this fit itself."""
        if not options:
            return self
        sample, current = self._inputs
        return fit_results(sample, current.updated(**options), options)

    @property
    def _inputs(self) -> tuple[Sample, Options]:
        """The rows as they were read, before any change of scale, and the options."""
        return self.sample.as_read, self._live.fit.options

    @property
    def _live(self) -> Inference:
        if not isinstance(self._fit, Inference):
            raise NoData
        return self._fit

    @property
    def sample(self) -> Sample:
        """The fitted rows, as bounds ``y``, design matrix ``X``, ``weights`` and ``index``."""
        return self._live.fit.study.observed

    @property
    def _as_fitted(self) -> Sample:
        return self._live.fit.study.sample

    def _for_own_curves(self, others: Ints) -> tuple[Sample, Ints] | None:
        rows, blocks = self._as_fitted, self._live.fit.blocks
        if blocks and (subjects := blocks.subjects("strata")):
            between = self._live.fit.study.columns[subjects.confounded]
            if np.isin(between, others).all():  # only the fit compares levels that take turns
                return None
        if blocks and (subjects := blocks.subjects("frailty")):
            rows = as_new_groups(rows.take(np.flatnonzero(subjects.until_first_event(rows))))
        strata = blocks and blocks.finest_strata
        return rows, strata.grouping.codes(rows) if strata else np.zeros(len(rows), np.intp)

    @property
    def params(self) -> pd.Series:
        """The coefficients of a linear fit, "Intercept" first. On log time, log time ratios."""
        if self.kernel != "linear":
            raise AttributeError(
                f"A fit with the {self.kernel} kernel has no coefficients. See its importance, or "
                "plots.partial_effects."
            )
        expansion, ordinary = self._fit.expansion, ordinary_columns(self.design)
        lines = expansion.kernel.lines if isinstance(expansion.kernel, Learned) else 1.0
        slopes = (expansion.coef[: len(ordinary)] * lines / expansion.scaling.scale + 0.0)[ordinary]
        intercept = expansion.intercept - slopes @ expansion.scaling.centre[ordinary]
        return pd.Series(np.append(intercept, slopes), self._names, copy=False)

    @property
    def quantile(self) -> float:
        """The share of events at which the coefficients are time ratios, and rows are ranked.

        It is 0.5, unless the data added a spread and follow-up does not reach the median.
        """
        return self._fit.errors.quantile

    def test_constancy(self) -> pd.DataFrame:
        """For each term, a test that its effect is the same for early and late events.

        An effect is constant if it is one time ratio or one hazard ratio, whichever fits better.

        Returns
        -------
        DataFrame
            A row per term: the chi-squared ``statistic``, its ``df`` and ``p``.
        """
        return constancy_tests(self._live.fit)

    @property
    def _misfit(self) -> Misfit | None:
        return self._fit.misfit

    @property
    def _smooths(self) -> pd.DataFrame | None:
        return self._fit.smooths

    @property
    def _groups(self) -> tuple[GroupEffects, ...]:
        return self._fit.groups

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each frailty, ``strata()`` and shrunken factor, a table with a row for each level.

        The ``estimate`` is on the model's scale, so for `Surv` it is a log time ratio against the
        average level. It has an ``se`` and the 95% limits ``ci_lower`` and ``ci_upper``. Strata
        with enough events also have their ``spread``, as a multiple of the common one.
        """
        return {each.name: effects_table(each) for each in self._groups}

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each of those groupings: the ``sd`` of its levels' effects, its 95% limits
        ``ci_lower`` and ``ci_upper``, and the ``statistic`` and ``pvalue`` against an sd of 0."""
        return components_table(self._groups)

    def _covariance(self) -> Floats | None:
        return self._fit.covariance.matrix

    @property
    def _score_tests(self) -> ScoreTests | SavedTests | None:
        return self._fit.score_tests

    @property
    def _stretch_sd(self) -> float:
        return self._fit.covariance.stretch_sd

    @property
    def _known(self) -> Identification | None:
        return self._fit.uncertainty.identification if self._fit.uncertainty else None

    @property
    def tuning(self) -> pd.DataFrame | None:
        """Each candidate's cross-validated ``score`` and its ``se``; None if nothing was tuned.

        For a learned kernel, each of its parts' prior ``variance`` and ``edf``.
        """
        return None if self._fit.tuning is None else self._fit.tuning.copy()

    @property
    def importance(self) -> pd.DataFrame | None:
        """For a kernel fit, the fall in held-out log-likelihood when each term is permuted.

        For ``kernel="auto"`` and ``s()`` terms it has each term's effective degrees of freedom too.
        """
        return None if self._fit.importance is None else self._fit.importance.copy()

    @property
    def expected_events(self) -> float:
        """The events that the model expects in the fitted rows, to set against those observed."""
        return self._fit.diagnostics.expected_events

    @property
    def llf(self) -> float:
        """The log-likelihood of the predicted distributions, in the response's own units.

        It compares with an `aft`'s, unless tied times were read as intervals. The fit minimises its
        own loss, so this lies a little under the error model's maximum.
        """
        return self._fit.diagnostics.loglik

    @property
    def _parameters(self) -> float:
        return self._fit.diagnostics.parameters

    @property
    def aic(self) -> float:
        """From ``llf`` and the effective number of parameters; NaN for a fixed kernel."""
        return 2 * self._parameters - 2 * self.llf

    def _without_rows(self) -> "SVCRResults":
        return SVCRResults(Stored.of(self._fit))

    def _refitted(self, sample: Sample) -> Any:
        return fit_results(sample, self._inputs[1], ())

    def _learnt_again(self, sample: Sample) -> Any:
        options = self._inputs[1]
        if not isinstance(options.cv, int):  # each split keeps the rows of it that are here
            splits = (
                tuple(np.intersect1d(side, sample.positions) for side in s) for s in options.cv
            )
            options = replace(options, cv=tuple(s for s in splits if len(s[1])) or DEFAULTS.cv)
        return fit_results(sample, options, ())

    @property
    def _reads_rounding(self) -> bool:
        return self._fit.info.debias and bool(self._fit.error_info.rounding)

    @property
    def resid(self) -> pd.Series:
        """On the model's scale, the signed distance from f to a row's interval; 0 inside it."""
        fit = self._live.fit  # so that the paper's estimator need not fit an error model
        y, f = on_bent_scale(self.sample.target, self._fit.bend), fit.observed_f
        f = f + self._fit.shift(self.sample)
        return pd.Series(np.clip(f, y.lower, y.upper) - f, self.sample.index)

    @property
    def _reported(self) -> Floats:
        """The coefficients are for the user's columns, and the scales are logged."""
        uncertainty, ordinary = self._fit.uncertainty, ordinary_columns(self.design)
        assert uncertainty
        assert uncertainty.scaling
        scaling = replace(uncertainty.scaling, centre=uncertainty.scaling.centre * ordinary)
        unscale, scales = (
            scaling.to_coefficients()[np.append(True, ordinary)],
            self._fit.errors.log_scales()[1],
        )
        between = len(uncertainty.covariance) - unscale.shape[1] - scales.shape[1]
        return np.asarray(block_diag(unscale, np.empty((0, between)), scales))

    @property
    def fittedvalues(self) -> pd.Series:
        """`predict` on the fitted rows."""
        return self.predict()

    @property
    def support(self) -> Ints:
        """The support vectors' positions in the data that were given."""
        return self._as_fitted.positions[self._live.support]

    @property
    def dual_coef(self) -> pd.Series:
        """The support vectors' multipliers. Each is C times its weight and psi; they sum to 0."""
        fit, rows = self._live.fit, self._live.support
        return pd.Series(fit.dual[rows] / fit.unit, self._as_fitted.index[rows])

    @lazily
    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        rows = self._rows(new)
        if self._fit.groups:  # what is unknown of a group's effect can move a skewed median
            return super().predict(rows)
        median = self._location(rows) + self._fit.shift(rows)
        if bend := self._fit.bend:
            median = rows.offset + bend.inverse(median - rows.offset)
        with np.errstate(over="ignore"):
            return pd.Series(np.exp(median) if self.data.log else median, rows.index, name="median")

    def _function(self, X: Floats) -> Floats:
        return self._fit.expansion(X)

    def _term_parts(self, X: Floats) -> tuple[Floats, float]:
        return term_parts(self._fit.expansion, self.design, X)

    def _group_effects(self, rows: Rows) -> dict[str, Floats]:
        named = ((g, g.column) for g in self._fit.groups if g.column is not None)
        return {g.term: np.append(g.effects, 0)[rows.levels(column)] for g, column in named}

    def _distribution(self, rows: Rows) -> Distribution:
        return self._fit.errors.predictive(self._location(rows) - rows.offset, rows, self.data.log)

    def _linearised(self, rows: Rows) -> list[Linearised]:
        if (uncertainty := self._fit.uncertainty) is None:
            return [fixed(self._distribution(rows))]
        f = self._location(rows) - rows.offset
        return [uncertainty.linearise(rows, f, self._fit.errors, self.data.log)]

    @property
    def _joint(self) -> Floats | None:
        return self._fit.uncertainty.covariance if self._fit.uncertainty else None

    @property
    def _influence(self) -> Floats | None:
        return self._live.influence

    @property
    def _limits_df(self) -> float:
        return self._fit.uncertainty.df if self._fit.uncertainty else np.inf

    @property
    def _events(self) -> float:
        return self._fit.uncertainty.events if self._fit.uncertainty else np.inf

    @property
    def _prediction_df(self) -> float:
        return student_df(self._limits_df, self._events)

    @property
    def _weight_of_few(self) -> float:
        return weight_of_few(self._events / FEW_EVENTS)

    def _limits_with_few(self, rows: Rows) -> ErrorLimits:
        return Stabilised(self._error_se(rows))

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The errors' scale, and the factor by which each column of the spread multiplies it.

        The scale is that of the logistic distribution with the same quartiles, so it compares with
        a log-logistic `aft`. It is for the reference levels, and the means of numeric columns.

        Returns
        -------
        DataFrame
            The row ``scale`` and a row per column, with the ``estimate`` and its confidence limits.
        """
        errors, design = self._fit.errors, self.design
        logs, gradient = errors.log_scales()
        se = self._fit.uncertainty.errors_se(gradient) if self._fit.uncertainty else np.nan
        margin = critical_value(alpha, self._df) * np.broadcast_to(se, len(logs))
        margin[list(self._fit.error_info.unknown)] = np.nan
        names = [*design.columns, *(design.auxiliary.columns if design.auxiliary else ())]
        with np.errstate(over="ignore"):
            values = np.exp(np.column_stack([logs, logs - margin, logs + margin]))
        return pd.DataFrame(
            values,
            ["scale", *(names[column] for column in errors.spread.columns)],
            ["estimate", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"],
        )

    @property
    def notes(self) -> list[str]:
        """The summary's footnotes on what is not identified, what is withheld, and why."""
        return self._notes(self.scale_table())

    def _notes(self, scales: pd.DataFrame) -> list[str]:
        from svcr_stats.tables.summary import fit_notes

        return [*self._fit.covariance.notes, *fit_notes(self._fit, scales.index)]

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The fit as tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.summary import summarise

        fit, scales = self._fit, self.scale_table(alpha)
        table = self.coef_table(alpha) if self.kernel == "linear" else None
        return summarise(fit, table, scales, self._test_of_slopes(), self._notes(scales))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `load`."""
        archive.write(self._fit, path)

    def __repr__(self) -> str:
        what = self.data.provenance.formula or f"{len(self.design.columns)} columns"
        penalty = "" if np.isnan(self.C) else f", C = {self.C:.4g}"
        return f"<SVCRResults: {what}; {self.kernel} kernel{penalty}, {self.nobs:,} subjects>"

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


def fit_results(sample: Sample, options: Options, named: Iterable[str]) -> SVCRResults | Any:
    """`named` are the options that the caller has just given, each of which must have a use.

    With competing risks, the result is a `CompetingResults`.
    """
    if sample.has_competing_causes:
        return fit_causes(sample, lambda part: fit_results(part, options, named))
    if sample.provenance.cause and sample.X.shape[1] and not np.any(column_ranges(sample.X)):
        # The cause is too rare for covariates, so there is nothing for a kernel or a penalty to do.
        kept = {name: getattr(options, name) for name in ("epsilon", "debias", "transform")}
        options, named = Options(**kept), ()
    fit = fit_sample(on_scale(sample, options.transform), options, named)
    if fit.trouble:
        message = f"The fit did not converge: {fit.trouble}. Try a smaller C, or fewer terms."
        warn(message)
    return SVCRResults(Inference(fit))
