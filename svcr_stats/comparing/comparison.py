"""Several models, scored on the same held-out folds."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.classical.cox import CoxModel
from svcr_stats.classical.lifelines_fits import one_at_a_time
from svcr_stats.comparing.registry import Entry, read_models
from svcr_stats.comparing.scoring import Judge, attempt, causes_of
from svcr_stats.data.arguments import check_whole
from svcr_stats.data.status import find_cause
from svcr_stats.data.time_scale import limited_at_zero, on_scale
from svcr_stats.fitting.folds import Fold, make_folds
from svcr_stats.formula.reader import read_formula
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.progress import run_tasks
from svcr_stats.results.kinds import AFTResults, LifelinesResults
from svcr_stats.results.results import Results
from svcr_stats.samples.description import data_lines
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.pieces import join_alike
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.options import Options
from svcr_stats.tables.shown import ShownAsSummary, Summary
from svcr_stats.threads import cached_property

METRICS = {
    "loglik": "log-lik",
    "aae": "AAE",
    "rank_score": "RankScore",
    "concordance": "Harrell C",
    "uno": "Uno C",
    "ibs": "IBS",
}


def compare(
    formula: Any,
    data: Any = None,
    models: Any = None,
    cv: Any = 5,
    *,
    cause: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    **reading: Any,
) -> "Comparison":
    """Score models on the same held-out folds, with any tuning inside them.

    Parameters
    ----------
    formula, data
        As for `svcr`.
    models : list or dict, optional
        By default SVCR, the paper's SVCR, three AFT models, Cox where the censoring allows, and a
        baseline without covariates. lifelines fits the AFT models and Cox's. A dict gives each
        model a label. A model is

        - a name: ``"svcr"``, ``"svcr_paper"``, a kernel such as ``"rbf"``, an AFT family such as
          ``"weibull"``, ``"cox"``, ``"baseline"``, or one of the `baselines`;
        - a formula, for `svcr`;
        - a dict of options, for `svcr` unless it has a ``"model"``, and perhaps with a
          ``"formula"`` of its own;
        - a lifelines regression fitter, which is copied. As a dict's ``"model"``, it gets the
          other options in its ``fit``;
        - a function of ``(formula, data)``, such as ``baselines.ccsvm``.
    cv : int or list
        The number of folds, which are stratified by kind of censoring; or splits, as for `svcr`.
    cause : optional
        With competing risks, the one to score. By default all count, each by its events.
    seed, n_jobs
        For the folds, and for joblib.
    **reading
        `weights`, `weight_type`, `subset`, `entry`, `missing` and `functions`, as for `svcr`.
    """
    check_whole("seed", seed, 0)
    for name in reading.keys() & {field.name for field in fields(Options)}:
        raise TypeError(
            f"{name} is an option of one model. Give it in models, as in "
            f"models=[{{{name!r}: {reading[name]!r}}}, 'cox']."
        )
    with one_at_a_time():
        entries, samples, folds, judge, info = _set_up(
            formula, data, models, cv, cause, seed, reading
        )
    tasks = [(entries[name], samples[name], f, judge) for name in entries for f in (*folds, None)]
    outcomes = iter(run_tasks(attempt, tasks, n_jobs=n_jobs, label="Comparing"))

    scores, fits, errors = [], {}, {}
    for name in entries:
        *by_fold, whole = attempts = [next(outcomes) for _ in range(len(folds) + 1)]
        errors[name] = next((each for each in attempts if isinstance(each, str)), "")
        scores += [{}] * len(folds) if errors[name] else by_fold
        if not isinstance(whole, str):
            fits[name] = whole
    with one_at_a_time():
        index = pd.MultiIndex.from_product([entries, range(len(folds))], names=["model", "fold"])
        table = pd.DataFrame(scores, index, list(METRICS), float)
    rivals = [name for name, model in entries.items() if model.by_lifelines]
    return Comparison(table, fits, errors, info, judge, rivals)


def _set_up(
    formula: Any, data: Any, models: Any, cv: Any, cause: Any, seed: int, reading: dict[str, Any]
) -> tuple[dict[str, Entry], dict[str, Sample], list[Fold], Judge, DataInfo]:
    """The models; each one's view of the rows that all share; and how those are to be scored."""
    sample = read_formula(formula, data, **reading)
    if sample.provenance.states or sample.provenance.landmarks:
        raise ValueError(
            "compare takes one event or competing risks, with no landmarks. To score such a fit, "
            "use its validate(cv=5)."
        )
    entries = read_models(models, sample)
    scored = on_scale(sample, "identity" if limited_at_zero(sample).any() else "auto")
    samples = {
        name: model.view(
            read_formula(model.formula or formula, data, spread=model.spread, **reading)
            if model.formula or model.spread
            else sample
        )
        for name, model in entries.items()
    }
    shared = reduce(np.intersect1d, (each.positions for each in (scored, *samples.values())))
    if lost := len(scored) - len(shared):
        left_out = {**scored.provenance.left_out, "another model's missing values": lost}
        scored = replace(scored, provenance=replace(scored.provenance, left_out=left_out))

    def aligned(each: Sample) -> Sample:
        return each.take(np.searchsorted(each.positions, shared))

    sample, scored, data_read = aligned(sample), aligned(scored), data_info(aligned(scored))
    samples = {name: aligned(each) for name, each in samples.items()}
    for name, own in samples.items():
        ends = [[each.y.lower, each.y.upper, each.y.start] for each in (own, sample)]
        if not np.array_equal(ends[0], ends[1]):
            raise ValueError(f"The model {name!r} must have the same response as the others.")
    if sample.y.entry is not None:
        sample, scored, *joined = join_alike([sample, scored, *samples.values()])
        samples = dict(zip(samples, joined, strict=True))
    folds = make_folds(sample, cv, seed, for_tuning=False)
    causes = list(causes_of(sample))
    if cause is not None and not sample.has_competing_causes:
        raise ValueError("cause needs competing risks: Surv(time, cause, censored=...).")
    judged = causes if cause is None else [causes[find_cause(cause, causes)]]
    return entries, samples, folds, Judge.of(sample, scored, folds, judged), data_read


def _by_cause(model: Any) -> dict[Any, Any]:
    """A user's own function may return anything."""
    return model if isinstance(model, dict) else getattr(model, "causes", {}) or {None: model}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ShownAsSummary):
    """The result of `compare`.

    Attributes
    ----------
    folds : DataFrame
        Each model's scores on each fold.
    fits : dict
        Each model fitted to all the rows. With competing risks, Cox's is a dict by cause.
    """

    folds: pd.DataFrame
    fits: dict[str, Any]
    _errors: dict[str, str]
    data: DataInfo
    _judge: Judge
    _by_lifelines: list[str]

    @cached_property
    @one_at_a_time()
    def table(self) -> pd.DataFrame:
        """A row per model, with its mean held-out scores, its ``aic``, and any ``error``.

        Higher is better for ``loglik`` (per subject), ``rank_score``, ``concordance`` and ``uno``;
        lower for ``aae``, ``ibs`` and ``aic``. NaN marks a score that is not defined.
        """
        with_aic, fits = AFTResults | LifelinesResults, map(self.fits.get, self._errors)
        aic = [fit.aic if isinstance(fit, with_aic) else np.nan for fit in fits]
        table = self.folds.groupby("model", sort=False).mean()
        return table.assign(aic=aic, error=pd.Series(self._errors))

    @one_at_a_time()
    def differences(self, reference: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Each model's scores less those of `reference`, by default the first that was fitted.

        Returns
        -------
        DataFrame
            A row per metric and model: ``difference``, its ``se``, and limits ``lower`` and
            ``upper``. Folds share training rows, so the standard error has the correction of Nadeau
            and Bengio (2003).
        """
        reference = reference or self.reference
        if reference not in self._errors:
            raise ValueError(f"reference must be one of {', '.join(self._errors)}.")
        changes = self.folds.sub(self.folds.loc[reference], level="fold")
        groups = changes.groupby("model", sort=False)
        k = len(self.folds.loc[reference])
        se = groups.std().unstack() * np.sqrt(1 / k + 1 / max(k - 1, 1))
        frame = pd.DataFrame({"difference": groups.mean().unstack(), "se": se})
        frame = frame.drop(reference, level="model")
        margin = critical_value(alpha, max(k - 1, 1)) * frame["se"]
        frame = frame.assign(lower=frame["difference"] - margin, upper=frame["difference"] + margin)
        return frame.dropna(subset="difference").rename_axis(["metric", "model"])

    @property
    def reference(self) -> str:
        """The first model that did not fail."""
        return min(self._errors, key=lambda name: bool(self._errors[name]))

    @property
    @one_at_a_time()
    def coefficients(self) -> pd.DataFrame:
        """A column for each model that has coefficients. Cox's are log hazard ratios."""
        columns = {}
        for name, fit in self.fits.items():
            causes = _by_cause(fit)
            if all(hasattr(each, "params") for each in causes.values()):
                parts = (
                    each.params if cause is None else each.params.add_prefix(f"{cause}: ")
                    for cause, each in causes.items()
                )
                columns[name] = pd.concat(parts)
        terms = dict.fromkeys(term for params in columns.values() for term in params.index)
        return pd.DataFrame(columns, list(terms))

    @one_at_a_time()
    def summary(self) -> Summary:
        """The scores, their differences and the coefficients, as tables."""
        from svcr_stats.tables.display import Grid, TextSummary, number

        table = self.table.drop(columns="error").dropna(axis=1, how="all")
        lines = [line for line in data_lines(self.data) if line[0] != "Scale:"]
        count = len(self.folds) // len(table)
        lines.append(["Held out:", f"{count} folds" if count > 1 else "one split"])
        if self._by_lifelines:
            lines.append([f"By lifelines {version('lifelines')}:", ", ".join(self._by_lifelines)])
        scores = table.rename(columns=METRICS | {"aic": "AIC"})
        grids = [Grid(lines), Grid.of(scores, lambda _, value: number(value, 3))]
        if all(self._errors.values()):
            failures = self._notes()[: len(self._errors)]
            return TextSummary("Comparison on Held-Out Rows", grids[:1], failures)

        differences = self.differences()
        cells = {
            key: f"{row.difference:+.3f}" + f" ({row.se:.3f})" * bool(pd.notna(row.se))
            for key, row in differences.iterrows()
        }
        shown = [m for m in ("loglik", "aae", "rank_score", "ibs") if m in table]
        others = [name for name in table.index if name != self.reference and not self._errors[name]]
        rows = [[name, *(cells.get((metric, name), "") for metric in shown)] for name in others]
        grids.append(Grid(rows, [f"less {self.reference} (se)", *(METRICS[m] for m in shown)]))
        grids.append(Grid.of(self.coefficients, lambda _, value: number(value)))
        return TextSummary("Comparison on Held-Out Rows", grids, self._notes())

    def _notes(self) -> list[str]:
        notes = [f"{name} failed. {error}" for name, error in self._errors.items() if error]
        notes.append(
            "Higher is better for log-lik (per subject), RankScore and C; lower for the others."
        )
        if self.folds["aae"].notna().any():
            notes.append(
                f"AAE keeps predictions inside the data's range, up to {self.data.follow_up:,.6g}. "
                "AAE is the training loss of the paper's SVCR, and rewards its bias."
            )
        if self._judge.times is not None:
            first, last = self._judge.times[[0, -1]]
            uno = ", where Uno's C ends."
            if last != self._judge.last:
                uno = f" after each row's entry. Uno's C ends at {self._judge.last:,.4g}."
            notes.append(f"IBS is the Brier score from {first:,.4g} to {last:,.4g}{uno}")
        if None not in self._judge.judged:
            notes.append(
                f"Scored on the causes {', '.join(map(str, self._judge.judged))}: log-lik is their "
                "sum, and the others their mean by events. C is for a cause's hazard, and IBS for "
                "its cumulative incidence."
            )
        fits = [each for fit in self.fits.values() for each in _by_cause(fit).values()]
        own = [fit.predictive_model.only for fit in fits if isinstance(fit, Results)]
        if named := {g.term: g.name for t in own for g in t.groups if g.column is not None}:
            notes.append(
                f"A model that cannot take {' or '.join(named)} has it as a factor if the events "
                "are enough, and otherwise goes without. The held-out rows are of known "
                f"groups, unless cluster({next(iter(named.values()))}) keeps each group together."
            )
        if any(isinstance(each, CoxModel) for each in own):
            notes.append(
                "Cox's model has no density, so no log-lik. Its coefficients are log hazard "
                "ratios, of the opposite sign to the others."
            )
        return notes
