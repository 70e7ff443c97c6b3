"""Tests and limits of coefficients, in statsmodels' vocabulary."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats, Ints
from svcr_stats.hypotheses.contrasts import read_hypotheses
from svcr_stats.hypotheses.small_studies import ScoreTests
from svcr_stats.hypotheses.wald import wald_pvalue, wald_statistic
from svcr_stats.inference.group_effects import GroupEffects
from svcr_stats.inference.records import SavedTests
from svcr_stats.predictions.prediction import critical_value
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Design, coefficient_names, coefficient_terms, ordinary_columns
from svcr_stats.threads import cached_property

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults


class WaldTests(pd.DataFrame):
    """A DataFrame that is also its own ``table``, where statsmodels' users look for it."""

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self)


@dataclass(frozen=True)
class ModelNames:
    """What statsmodels' tools, such as ``summary_col``, read from a result's ``model``."""

    formula: str
    endog_names: str
    exog_names: list[str]


class Coefficients(ABC):
    """NaN stands wherever no valid test exists, and the summary says why.

    With clusters, the reference is Student's t on one less than their number.
    """

    design: Design
    data: DataInfo
    _joint: Any  # the covariance of the estimates, or None
    _reported: Any  # the matrix that takes those to `params`, and then to the log scales
    _known: Any  # their `Identification`, or None
    _parameters: Any  # their effective number
    llf: Any

    @property
    @abstractmethod
    def params(self) -> pd.Series:
        """The coefficients, "Intercept" first. On log time they are log time ratios."""

    @abstractmethod
    def _covariance(self) -> Floats | None: ...

    @cached_property
    def _names(self) -> pd.Index:
        if getattr(self, "kernel", "linear") != "linear":
            return self.params.index  # which says why there are none
        return _index(*coefficient_names(self.design)).view()

    @property
    def nobs(self) -> int:
        """The number of rows fitted or, with whole-number weights, their sum."""
        return int(self.data.subjects)

    @property
    def model(self) -> ModelNames:
        """The ``formula``, and the names ``endog_names`` and ``exog_names``."""
        provenance = self.data.provenance
        names = list(coefficient_names(self.design))
        return ModelNames(provenance.formula, provenance.response, names)

    @property
    def df_model(self) -> float:
        """The number of slopes, plus the effective df of any ``s()`` terms; NaN for a kernel."""
        if getattr(self, "kernel", "linear") != "linear":
            return np.nan
        curves = 0.0 if self._smooths is None else self._smooths["edf"].sum()
        return float(len(self._names) - 1 + curves)

    @property
    def df_resid(self) -> float:
        """`nobs` less `df_model` and the intercept. No test uses it."""
        return self.nobs - self.df_model - 1

    @property
    def bic(self) -> float:
        """``log(nobs) * parameters - 2 * llf``, with the parameters that `aic` counts."""
        return float(np.log(self.nobs) * self._parameters - 2 * self.llf)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of `params`."""
        names, covariance = self._names, self._covariance()
        return pd.DataFrame(np.nan if covariance is None else covariance.copy(), names, names)

    @property
    def bse(self) -> pd.Series:
        """Standard errors."""
        names, covariance = self._names, self._covariance()
        return pd.Series(
            np.nan if covariance is None else np.sqrt(covariance.diagonal()), names, copy=False
        )

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse.to_numpy()

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for a coefficient of zero. An SVCR slope's is from the score test."""
        wald, scores = self.tvalues, self._score_tests.z if self._score_tests else {}
        z = np.abs([scores.get(name, own) for name, own in wald.items()])
        return pd.Series(2 * special.stdtr(self._df, -z), wald.index, copy=False)

    @property
    def _score_tests(self) -> ScoreTests | SavedTests | None:
        return None

    @property
    def _df(self) -> float:
        return self.data.clusters - 1 if self.data.clusters else np.inf

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence limits, in columns 0 and 1: the values that the test of `pvalues` keeps.

        One is infinite where the data set no bound, as for a level with no events.
        """
        params, z = self.params, critical_value(alpha, self._df)
        ends = params.to_numpy()[:, None] + np.outer(self.bse, [-z, z])
        for name, profile in self._score_tests.profiles.items() if self._score_tests else ():
            ends[params.index.get_loc(name)] = profile.limits(z)
        stretch = self._stretch_sd * (np.arange(len(params)) > 0)
        return pd.DataFrame(_stretched(params.to_numpy(), ends, z * stretch), params.index)

    @property
    def _stretch_sd(self) -> float:
        return 0.0

    def wald_test_terms(self) -> pd.DataFrame:
        """For each term, a joint test that all its coefficients are zero, given the other terms.

        The name is statsmodels'. An SVCR fit's tests are from the score, as its `pvalues` are.

        Returns
        -------
        DataFrame
            A row per term: the chi-squared ``statistic``, its ``pvalue`` and ``df_constraint``.
            A shrunken factor has the test of its variance.
        """
        place, columns = (
            np.cumsum(ordinary_columns(self.design).astype(np.intp)),
            ["statistic", "pvalue", "df_constraint"],
        )
        scores = self._score_tests.of_terms if self._score_tests else {}
        shrunk = {
            each.term: (each.component.statistic, each.component.pvalue, 1)
            for each in self._groups
            if each.kind == "factor"
        }
        rows = [
            tuple(self._smooths.loc[term.name, columns])
            if term.is_smooth and self._smooths is not None
            else self._tested(scores[term.name], len(term.columns))
            if term.name in scores
            else shrunk.get(term.name) or self._wald(place[list(term.columns)])
            for term in self.design.terms
        ]
        return WaldTests(rows, [term.name for term in self.design.terms], columns)

    def _combinations(self, hypotheses: Any) -> tuple[Floats, Floats, Floats]:
        """Their estimates, their values under the hypotheses, and their covariance."""
        params, covariance = self.params, self.cov_params().to_numpy()
        matrix, values = read_hypotheses(hypotheses, list(params.index))
        if not matrix.any(axis=1).all():
            raise ValueError("Each hypothesis must involve a coefficient.")
        variance = matrix @ np.nan_to_num(covariance) @ matrix.T
        withheld = matrix[:, np.isnan(covariance.diagonal())].any(axis=1)
        if withheld.any() and self._known and self._joint is not None:
            # Coefficients that are not identified may have a combination that is.
            loadings, unknown = matrix @ self._reported[: len(params)], self._known.null_space
            variance = loadings @ self._joint @ loadings.T
            along = np.linalg.norm(loadings[:, : len(unknown)] @ unknown, axis=1)
            withheld = along >= 1e-4 * np.linalg.norm(loadings, axis=1)
        variance[withheld] = variance[:, withheld] = np.nan
        # Doubt about a bent scale's unit moves a slope by a share of its hypothesised value.
        stretch = self._stretch_sd * values * (matrix[:, 0] == 0)
        return matrix @ params.to_numpy(), values, variance + np.outer(stretch, stretch)

    def t_test(self, r_matrix: Any) -> "ContrastResults":
        """Estimate and test each of some combinations of the coefficients.

        Parameters
        ----------
        r_matrix : str, list of str, array_like or tuple
            Such as ``"sex + sex:age"`` or ``"a = b, c = 1"``, with the names of `params`; a matrix
            R with a row for each hypothesis ``R params = 0``; or ``(R, q)``.

        Returns
        -------
        statsmodels' ContrastResults
            With ``effect``, ``sd``, ``pvalue``, ``conf_int()`` and ``summary_frame()``.
        """
        from statsmodels.stats.contrast import ContrastResults

        effect, values, variance = self._combinations(r_matrix)
        sd = np.sqrt(variance.diagonal())
        z = (effect - values) / sd
        if self.data.clusters:
            result = ContrastResults(effect=effect, t=z, sd=sd, df_denom=self._df)
        else:
            result = ContrastResults(effect=effect, statistic=z, sd=sd, distribution="norm")
        if self._stretch_sd:
            matrix = read_hypotheses(r_matrix, list(self._names))[0]
            stretch = self._stretch_sd * (matrix[:, 0] == 0)
            result.sd = np.sqrt(sd**2 - (stretch * values) ** 2)
            result.conf_int = partial(_limits, effect, result.sd, stretch, self._df)
        return result

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> "ContrastResults":
        """Test several hypotheses at once, written as for `t_test`.

        The result has the ``statistic`` and its ``pvalue``: chi-squared or, with clusters,
        Hotelling's F. With ``scalar=False`` the statistic is a 1 x 1 array, as statsmodels' can be.
        """
        from statsmodels.stats.contrast import ContrastResults

        effect, values, variance = self._combinations(r_matrix)
        statistic, df = wald_statistic(effect - values, variance)
        if (
            df < len(values)
            and np.linalg.matrix_rank(np.column_stack(read_hypotheses(r_matrix, list(self._names))))
            > df
        ):
            raise ValueError("These hypotheses contradict each other.")
        shaped = np.float64(statistic) if scalar else np.array([[statistic]])
        if not self.data.clusters:
            return ContrastResults(
                chi2=shaped, statistic=shaped, df_denom=df, distribution="chi2", distargs=(df,)
            )
        left = self._df - df + 1
        return ContrastResults(F=shaped * left / (df * self._df), df_denom=left, df_num=df)

    def f_test(self, r_matrix: Any) -> "ContrastResults":
        """`wald_test` as an F statistic. Without clusters its denominator has infinite df."""
        from statsmodels.stats.contrast import ContrastResults

        wald = self.wald_test(r_matrix)
        if self.data.clusters:
            return wald
        df = wald.df_denom
        result = ContrastResults(F=wald.statistic / df, df_denom=np.inf, df_num=df)
        result.pvalue = wald.pvalue  # scipy's F has none at infinity
        return result

    @property
    def _smooths(self) -> pd.DataFrame | None:
        return None

    @property
    def _groups(self) -> tuple[GroupEffects, ...]:
        return ()

    def _wald(self, at: Ints) -> tuple[float, float, int]:
        """The statistic, p-value and degrees of freedom for these coefficients all being zero."""
        covariance, df = self._covariance(), len(at)
        if covariance is None or not np.all(covariance[at, at] > 0) or df > self._df:
            return np.nan, np.nan, df
        statistic = wald_statistic(self.params.to_numpy()[at], covariance[np.ix_(at, at)])[0]
        return self._tested(statistic, df)

    def _tested(self, statistic: float, df: int) -> tuple[float, float, int]:
        return statistic, wald_pvalue(statistic, df, self._df), df

    def _test_of_slopes(self) -> tuple[float, float, int] | None:
        """Of every slope that has a test, if any has, but for those of groupings."""
        if self._score_tests and self._score_tests.of_all_terms:
            return self._tested(*self._score_tests.of_all_terms)
        if (covariance := self._covariance()) is None:
            return None
        apart = {each.term for each in self._groups}
        tested = np.array([term.name not in apart for term in coefficient_terms(self.design)], bool)
        tested &= covariance.diagonal()[1:] > 0
        return self._wald(np.flatnonzero(tested) + 1) if tested.any() else None

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The summary's coefficients as numbers, with time ratios on the log scale."""
        limits, letter = self.conf_int(alpha).to_numpy(), "t" if self.data.clusters else "z"
        params, se = self.params, self.bse.to_numpy()
        with np.errstate(all="ignore"):
            columns = [params, se, params.to_numpy() / se, self.pvalues, limits]
            ratios = np.exp(np.column_stack([params, limits]))
        names = [
            "coef",
            "std err",
            letter,
            f"P>|{letter}|",
            f"[{alpha / 2:g}",
            f"{1 - alpha / 2:g}]",
        ]
        if self.data.log:
            ratios[0] = np.nan
            columns.append(ratios)
            names += ["time ratio" if self.data.provenance.is_time else "ratio", "[low", "high]"]
        return pd.DataFrame(np.column_stack(columns), params.index, names)


def _limits(values: Floats, se: Floats, stretch: Floats, df: float, alpha: float = 0.05) -> Floats:
    """Wald's, and `_stretched` by a factor whose log has the standard error `stretch`."""
    z = critical_value(alpha, df)
    return _stretched(values, values[:, None] + np.outer(se, [-z, z]), z * stretch)


def _stretched(values: Floats, limits: Floats, margin: Floats) -> Floats:
    """The limits of a product, where the other factor's log has this `margin`.

    The two margins add in squares on the log scale. A limit on the far side of 0 stays.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(limits.T / values)
        wider = values * np.exp(np.sign(logs) * np.hypot(logs, margin))
    return np.where(np.isfinite(logs) & (margin > 0), wider, limits.T).T


@lru_cache(8)
def _index(*names: str) -> pd.Index:
    """A bootstrap asks for the same one at every fit."""
    return pd.Index(names)
