"""The coefficient table: estimates, their covariance and degrees of freedom, and their tests.

NaN stands wherever no valid test exists, and the summary says why.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.hypotheses.contrasts import read_hypotheses
from svcr_stats.hypotheses.profile import Profile
from svcr_stats.hypotheses.small_studies import SavedTests
from svcr_stats.hypotheses.wald import critical_value, wald_pvalue, wald_statistic
from svcr_stats.inference.clusters import df_of_width
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.sample import ordinary_columns
from svcr_stats.threads import cached_property

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

Test = tuple[float, float, float]  # chi-squared, its p-value and its degrees of freedom
Places = Mapping[Transition, slice]  # of each one's coefficients
_TEST_COLUMNS = ["statistic", "pvalue", "df_constraint"]
_NO_SCORES = SavedTests({}, {}, {}, None)


class WaldTests(pd.DataFrame):
    """A DataFrame that is also its own ``table``, where statsmodels' users look for it."""

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self)


@dataclass(frozen=True, eq=False)
class CoefficientTable:
    """With competing risks, coefficients and terms go by (cause, name)."""

    params: pd.Series
    covariance: Floats | None  # None if no coefficient has a standard error
    df: float  # of Student's t: one less than any clusters
    own_df: Floats  # of each coefficient, which is less if it rests on few of them
    # For each coefficient, that of the log of a factor which leaves a bent scale's unit unsure.
    unit_sd: Floats
    is_slope: Bools
    terms: Callable[[], Mapping[Any, Ints | Test]]  # each one's coefficients, or a test of its own
    scores: SavedTests = _NO_SCORES  # those tests that are not Wald's
    # For combinations of coefficients that are not identified: their covariance, and which lack it.
    estimable: Callable[[Floats], tuple[Floats, Bools]] | None = None

    @property
    def names(self) -> list[str]:
        return [": ".join(map(str, n)) if isinstance(n, tuple) else n for n in self.params.index]

    @property
    def se(self) -> Floats:
        if self.covariance is None:
            return np.full(len(self.params), np.nan)
        return np.asarray(np.sqrt(self.covariance.diagonal()))

    @property
    def matrix(self) -> Floats:
        size = len(self.params)
        return np.full((size, size), np.nan) if self.covariance is None else self.covariance

    @cached_property
    def _widening(self) -> Floats:
        """The factor on each standard error with which `df` gives the 95% limits of `own_df`.

        Joint tests have it in their covariance, as do the score tests.
        """
        ratio = special.stdtrit(self.own_df, 0.975) / special.stdtrit(self.df, 0.975)
        return np.nan_to_num(ratio, nan=1)

    @property
    def pvalues(self) -> Floats:
        with np.errstate(all="ignore"):
            z = np.abs(self.params.to_numpy() / self.se)
        for name, score in self.scores.z.items():
            at = self.params.index.get_loc(name)
            z[at] = score * self._widening[at]
        return np.asarray(2 * special.stdtr(self.own_df, -z))

    def limits(self, alpha: float) -> Floats:
        values, z = self.params.to_numpy(), critical_value(alpha, self.own_df)
        ends = values[:, None] + np.outer(z * self.se, [-1, 1])
        for name, profile in self.scores.profiles.items():
            at = self.params.index.get_loc(name)
            ends[at] = profile.limits(z[at] / self._widening[at])
        return _of_product(values, ends, z * self.unit_sd)

    def frame(self, alpha: float, ratio: str) -> pd.DataFrame:
        """With their exponentials too, if those have a name as a `ratio`."""
        limits, letter = self.limits(alpha), "t" if np.isfinite(self.df) else "z"
        values, se = self.params.to_numpy(), self.se
        names = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}"]
        names += [f"{1 - alpha / 2:g}]", *([ratio, "[low", "high]"] if ratio else ())]
        with np.errstate(all="ignore"):
            ratios = np.exp(np.column_stack([values, limits]))
            ratios[~self.is_slope] = np.nan
            table = np.column_stack([values, se, values / se, self.pvalues, limits, ratios])
        return pd.DataFrame(table[:, : len(names)], self.params.index, names)

    def term_tests(self) -> pd.DataFrame:
        terms, scores = self.terms(), self.scores.of_terms
        rows = [
            at if isinstance(at, tuple) else self.test(at, scores.get(name))
            for name, at in terms.items()
        ]
        return WaldTests(rows, self.term_index(terms), _TEST_COLUMNS)

    def term_index(self, names: Iterable[Any]) -> pd.Index:
        index = pd.Index(list(names))
        return index.set_names(self.params.index.names[: index.nlevels])

    def test(self, at: Ints, score: float | None = None) -> Test:
        """That these coefficients are all zero: Wald's, unless there is a `score` statistic."""
        if score is None and (not np.all(self.se[at] > 0) or len(at) > self.df):
            return np.nan, np.nan, len(at)
        values = self.params.to_numpy()[at] / self._widening[at]
        statistic = wald_statistic(values, self.matrix[at][:, at])[0] if score is None else score
        if len(at) == 1:
            statistic *= self._widening[at].item() ** 2
        df = self.own_df[at].item() if len(at) == 1 else self.df
        return statistic, wald_pvalue(statistic, len(at), df), len(at)

    def _combinations(self, hypotheses: Any) -> "_Combinations":
        matrix, values = read_hypotheses(hypotheses, self.names)
        if not matrix.any(axis=1).all():
            raise ValueError("Each hypothesis must involve a coefficient.")
        known = np.nan_to_num(self.matrix)
        plain, wide = (R @ known @ R.T for R in (matrix, matrix * self._widening))
        withheld = matrix[:, np.isnan(self.se)].any(axis=1)
        if withheld.any() and self.estimable:
            wide, withheld = self.estimable(matrix)
            plain = wide
        wide[withheld] = wide[:, withheld] = np.nan
        sd = np.sqrt(np.where(withheld, np.nan, plain.diagonal()))
        df = df_of_width(wide.diagonal(), plain.diagonal(), self.df)
        unit_sd = np.max(self.unit_sd * (matrix != 0), axis=1) * ~matrix[:, ~self.is_slope].any(1)
        return _Combinations(matrix, values, matrix @ self.params.to_numpy(), sd, df, wide, unit_sd)

    def t_test(self, hypotheses: Any) -> "ContrastResults":
        from statsmodels.stats.contrast import ContrastResults

        _, values, effect, sd, df, _, unit_sd = self._combinations(hypotheses)
        # Doubt about a bent scale's unit moves a slope by a share of its hypothesised value.
        z = (effect - values) / np.hypot(sd, unit_sd * values)
        if np.isfinite(self.df):
            result = ContrastResults(effect=effect, t=z, sd=sd, df_denom=df.min())
        else:
            result = ContrastResults(effect=effect, statistic=z, sd=sd, distribution="norm")
        result.pvalue = np.squeeze(2 * special.stdtr(df, -np.abs(z)))
        result.conf_int = partial(_limits, effect, sd, unit_sd, df)
        return result

    def wald_test(self, hypotheses: Any, *, scalar: bool, as_f: bool) -> "ContrastResults":
        """Chi-squared or, with clusters, Hotelling's F."""
        from statsmodels.stats.contrast import ContrastResults

        matrix, values, effect, sd, own_df, variance, unit_sd = self._combinations(hypotheses)
        variance, most = (sd[:, None] ** 2, own_df[0]) if len(sd) == 1 else (variance, self.df)
        variance = variance + np.outer(unit_sd * values, unit_sd * values)
        statistic, df = wald_statistic(effect - values, variance)
        if df < len(values) and np.linalg.matrix_rank(np.column_stack([matrix, values])) > df:
            raise ValueError("These hypotheses contradict each other.")
        shaped = np.float64(statistic) if scalar else np.array([[statistic]])
        if np.isinf(most) and not as_f:
            return ContrastResults(
                chi2=shaped, statistic=shaped, df_denom=df, distribution="chi2", distargs=(df,)
            )
        F = shaped * (1 - (df - 1) / most) / df
        result = ContrastResults(F=F, df_denom=most - df + 1, df_num=df)
        result.pvalue = wald_pvalue(statistic, df, most)  # scipy's F has none at infinity
        return result


class _Combinations(NamedTuple):
    matrix: Floats
    values: Floats  # under the hypotheses
    effect: Floats
    sd: Floats
    df: Floats
    widened: Floats  # their covariance, for a joint test
    unit_sd: Floats


def coefficient_table(model: PredictiveModel) -> CoefficientTable:
    transitions, params = model.transitions, model.by_cause(lambda each: each.params)
    df, sizes = model.data.df, [len(each.params) for each in transitions]
    is_slope = np.concatenate([np.arange(size) > 0 for size in sizes])
    own_df = [
        np.fmin(t.covariance.df, np.full(n, df)) for t, n in zip(transitions, sizes, strict=True)
    ]
    ends = np.cumsum([0, *sizes]).tolist()
    places = dict(zip(transitions, map(slice, ends, ends[1:]), strict=True))
    return CoefficientTable(
        params=params,
        covariance=_of_causes(model, places) if model.causes else transitions[0].covariance.matrix,
        df=df,
        own_df=np.concatenate(own_df),
        unit_sd=np.repeat([each.covariance.unit_sd for each in transitions], sizes) * is_slope,
        is_slope=is_slope,
        terms=partial(_all_terms, model, places),
        scores=_ScoresOfCauses(model) if model.causes else transitions[0].score_tests or _NO_SCORES,
        estimable=partial(_estimable, model, places),
    )


def _joined(model: PredictiveModel, parts: list[Mapping[str, Any]]) -> dict[Any, Any]:
    if not model.causes:
        return dict(parts[0])
    pairs = zip(model.causes, parts, strict=True)
    return {(cause, name): value for cause, part in pairs for name, value in part.items()}


class _ScoresOfCauses(SavedTests):
    def __init__(self, model: PredictiveModel) -> None:
        self.model = model
        self.each = [transition.score_tests or _NO_SCORES for transition in model.transitions]

    @cached_property
    def z(self) -> Mapping[Any, float]:
        return _joined(self.model, [tests.z for tests in self.each])

    @cached_property
    def profiles(self) -> Mapping[Any, Profile]:
        return _joined(self.model, [tests.profiles for tests in self.each])

    @cached_property
    def of_terms(self) -> Mapping[Any, float]:
        return _joined(self.model, [tests.of_terms for tests in self.each])


def _all_terms(model: PredictiveModel, places: Places) -> dict[Any, Ints | Test]:
    return _joined(model, [_terms(each, own.start) for each, own in places.items()])


def _terms(transition: Transition, first: int) -> dict[str, Ints | Test]:
    """An s() term has Wood's test, and a shrunken factor that of its variance."""
    places = first + np.cumsum(ordinary_columns(transition.design), dtype=np.intp)
    terms: dict[str, Ints | Test] = {}
    for term in transition.design.terms:
        if not term.is_smooth:
            terms[term.name] = places[list(term.columns)]
        elif transition.smooths is None:
            terms[term.name] = np.nan, np.nan, np.nan
        else:
            terms[term.name] = tuple(transition.smooths.loc[term.name, _TEST_COLUMNS])
    for group in transition.groups:
        if group.kind == "factor":
            terms[group.term] = group.component.statistic, group.component.pvalue, 1
    return terms


def _loadings(model: PredictiveModel, places: Places) -> Floats:
    """Of the coefficients, on the estimates of the model's `joint`."""
    widths = {each: block.stop - block.start for each, block in model.blocks.items()}
    parts = (
        each.reported()[: own.stop - own.start]
        if each in widths and each.identification
        else np.zeros((own.stop - own.start, widths.get(each, 0)))
        for each, own in places.items()
    )
    return np.asarray(block_diag(*parts))


def _of_causes(model: PredictiveModel, places: Places) -> Floats | None:
    own = [each.covariance.matrix for each in model.transitions]
    if all(matrix is None for matrix in own) or model.joint is None:
        return None
    loadings = _loadings(model, places)
    covariance = loadings @ model.joint @ loadings.T
    for block, matrix in zip(places.values(), own, strict=True):
        covariance[block, block] = np.nan if matrix is None else matrix
    unknown = np.isnan(covariance.diagonal())
    covariance[unknown] = covariance[:, unknown] = np.nan
    return np.asarray(covariance)


def _estimable(model: PredictiveModel, places: Places, matrix: Floats) -> tuple[Floats, Bools]:
    """Coefficients that are not identified may have a combination that is."""
    loadings, withheld = matrix @ _loadings(model, places), np.zeros(len(matrix), bool)
    for each, own in places.items():
        if (block := model.blocks.get(each)) is None or each.identification is None:
            withheld |= matrix[:, own].any(axis=1)
            continue
        unknown = each.identification.null_space
        along = np.linalg.norm(loadings[:, block][:, : len(unknown)] @ unknown, axis=1)
        withheld |= along >= 1e-4 * np.linalg.norm(loadings, axis=1)
    return loadings @ (model.joint if model.blocks else np.eye(0)) @ loadings.T, withheld


def _limits(values: Floats, se: Floats, unit_sd: Floats, df: Floats, alpha: float = 0.05) -> Floats:
    z = critical_value(alpha, df)
    return _of_product(values, values[:, None] + np.outer(z * se, [-1, 1]), z * unit_sd)


def _of_product(values: Floats, limits: Floats, margin: Floats) -> Floats:
    """The limits of a product, where the other factor's log has this `margin`.

    The two margins add in squares on the log scale. A limit on the far side of 0 stays.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(limits.T / values)
        wider = values * np.exp(np.sign(logs) * np.hypot(logs, margin))
    return np.where(np.isfinite(logs) & (margin > 0), wider, limits.T).T
