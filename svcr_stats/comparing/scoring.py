"""The scores of one model on one fold."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.arrays import Floats
from svcr_stats.baselines.ranker import NoTimeError
from svcr_stats.classical.lifelines_fits import one_at_a_time
from svcr_stats.comparing.registry import Entry
from svcr_stats.distributions.cells import LogSurvival, incidence, time_cells
from svcr_stats.fitting.folds import Fold
from svcr_stats.metrics.nonparametric import at_risk
from svcr_stats.metrics.scores import brier_scores
from svcr_stats.models.histories import parts_by_cause
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.results.kinds import AFTResults, CompetingResults, SVCRResults
from svcr_stats.results.results import Results
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.pieces import since_entry, whole_follow_up
from svcr_stats.samples.rounding import Rounding, find_rounding
from svcr_stats.samples.sample import Sample

_STEPS_A_CELL = 3


def causes_of(sample: Sample) -> dict[Any, Sample]:
    return sample.by_cause() if sample.has_competing_causes else {None: sample}


@dataclass(frozen=True, eq=False)
class Judge:
    scored: dict[Any, Sample]  # by cause, as a likelihood must have them: on log time
    rounding: dict[Any, Rounding]  # and with heavy ties as intervals
    judged: list[Any]  # the causes that count
    data: DataInfo
    times: Floats | None  # of the Brier score; after late entry, counted from it
    last: float  # of Uno's concordance

    @classmethod
    def of(cls, sample: Sample, scored: Sample, folds: list[Fold], judged: list[Any]) -> "Judge":
        """`scored` holds the same rows as `sample`, on the scale of the likelihood."""
        parts = causes_of(scored)
        rounding = {c: find_rounding(InMemory([part]), part) for c, part in parts.items()}
        times = whole = _horizons(sample.y, sample.weights, folds)
        if sample.y.entry is not None:
            subjects, ends = whole_follow_up(sample), np.tile([[0], [np.inf]], len(sample))
            since = since_entry(subjects.y)[0]
            at = pd.Index(sample.positions).get_indexer(subjects.positions)
            ends[:, at] = since.lower, since.upper
            is_time = sample.provenance.is_time
            times = _horizons(Bounds(*ends), sample.weights, folds) if is_time else None
        last = np.nan if whole is None else whole[-1]
        return cls(parts, rounding, judged, data_info(sample), times, last)

    @property
    def _is_late(self) -> bool:
        return any(part.y.entry is not None for part in self.scored.values())

    def score(self, fits: dict[Any, Any], test: Sample, fold: Fold) -> dict[str, float]:
        """The causes' log-likelihoods add up. Their other scores are averaged by their events."""
        parts = causes_of(test)
        each = [self._of_cause(fits, cause, parts[cause], fold) for cause in self.judged]
        events = np.array([test.weights @ np.isfinite(parts[c].y.upper) for c in self.judged])
        scores = {}
        for name in each[0]:
            values = np.array([scores[name] for scores in each])
            known = (events + (len(each) == 1)) * ~np.isnan(values)
            mean = values[known > 0] @ known[known > 0] / known.sum() if known.any() else np.nan
            scores[name] = values.sum() if name == "loglik" else mean
        return scores

    def _of_cause(
        self, fits: dict[Any, Any], cause: Any, test: Sample, fold: Fold
    ) -> dict[str, float]:
        fit, y, weights = fits[cause], test.y, test.weights
        order = np.asarray(getattr(fit, "decision_function", fit.predict)(test))
        scores = {"rank_score": metrics.rank_score(y, order, weights=weights)}
        is_ours = isinstance(fit, Results)
        if fit.predictive_model.only.has_density if is_ours else hasattr(fit, "distribution"):
            scored = self.scored[cause]
            rows = replace(test, y=scored.y.take(fold.test), provenance=scored.provenance)
            read = self.rounding[cause].read(replace(rows, log=scored.log))
            logs = fit.distribution(read).log_likelihood(read.y)
            scores["loglik"] = read.weights @ logs / weights.sum() * _rows_a_subject(test)
        if not np.isnan(self.last):
            scores["concordance"] = metrics.concordance(y, order, weights=weights)
            scores["uno"] = metrics.uno_concordance(y, order, horizon=self.last, weights=weights)
        with suppress(NoTimeError):
            capped = np.clip(np.asarray(fit.predict(test)), self.data.earliest, self.data.follow_up)
            if not self._is_late and cause is None:
                scores["aae"] = metrics.aae(y, capped, weights=weights)
            if self.times is not None and hasattr(fit, "predict_survival"):
                scores["ibs"] = self._brier(fits, cause, test, self.times)
        return scores

    def _brier(self, fits: dict[Any, Any], cause: Any, test: Sample, times: Floats) -> float:
        """A row that enters late is scored on the time since, given that it lived to enter.

        A subject in pieces is scored once, from its first.
        """
        test = whole_follow_up(test)
        y, start = since_entry(test.any_cause) if self._is_late else (test.any_cause, None)
        if cause is None and start is None:
            risk = 1 - np.asarray(fits[cause].predict_survival(test, times))
        else:
            edges = time_cells(self.data.origin, self.data.earliest, self.data.follow_up)
            curves = [_log_survival(fit, test, edges) for fit in fits.values()]
            at = times[None] if start is None else start + times
            risk = incidence(curves, list(fits).index(cause), at, start, edges)
        scores = brier_scores(y, test.y.exact, test.weights, risk, times)
        return float(np.trapezoid(scores, times) / np.ptp(times))


def _log_survival(model: Any, test: Sample, edges: Floats) -> LogSurvival:
    """From any model's curves on one grid, so that each row can have times of its own."""
    places = np.arange(_STEPS_A_CELL * (len(edges) - 2) + 1) / _STEPS_A_CELL
    grid = np.interp(places, np.arange(len(edges) - 1), edges[1:])
    logs = np.log(np.maximum(np.asarray(model.predict_survival(test, grid)), 1e-300))

    def at(times: Floats) -> Floats:
        each = np.broadcast_to(times, (len(logs), times.shape[1]))
        rows = zip(each, logs, strict=True)
        return np.array([np.interp(own, grid, row, left=0) for own, row in rows])

    return at


def _rows_a_subject(sample: Sample) -> float:
    has_subjects = sample.provenance.in_pieces and sample.clusters is not None
    return len(sample) / (sample.df + 1) if has_subjects else 1.0


def _horizons(y: Bounds, weights: Floats, folds: list[Fold]) -> Floats | None:
    """Times between the 5th and 95th percentiles of the events, at which every fold has rows."""
    if np.any(y.kind > 1):
        return None

    def watched(times: Floats) -> Floats:
        seen = [at_risk(y.take(f.test), f.test_weights, times, just_after=True) for f in folds]
        return np.asarray(np.all(seen, axis=0))

    usable = y.exact & watched(y.lower)
    if not usable.any():
        return None
    events = y.lower[usable]
    first, last = np.quantile(events, [0.05, 0.95], weights=weights[usable], method="inverted_cdf")
    times = np.linspace(first, last, 50)
    return times[watched(times)] if first < last else None


def attempt(model: Entry, sample: Sample, fold: Fold | None, judge: Judge) -> Any:
    """A fold's scores, or without one the fit to all rows, or else why there is none."""
    with one_at_a_time() if model.by_lifelines else nullcontext():
        return _attempt(model, sample, fold, judge)


def _attempt(model: Entry, sample: Sample, fold: Fold | None, judge: Judge) -> Any:
    try:
        train, test = fold.split(sample) if fold else (sample, sample)
        formula = sample.provenance.formula
        parts = parts_by_cause(train) if train.has_competing_causes else {None: train}
        fits = {cause: model.fit(formula, part) for cause, part in parts.items()}
        if fold:
            return judge.score(fits, test, fold)
        can_be_joined = all(isinstance(fit, SVCRResults | AFTResults) for fit in fits.values())
        if None in fits or not can_be_joined:
            return fits.get(None, fits)
        causes = {cause: fit.predictive_model.only for cause, fit in fits.items()}
        return CompetingResults(PredictiveModel.of_causes(causes, sample))
    except Exception as error:  # one model's failure must not cost the others their results
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
