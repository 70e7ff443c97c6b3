"""A fit that R holds: its saved file and its rows, from which the rest is worked out on demand.

A quick fit's file leaves out its tests and diagnostics. They come from the fit itself while Python
still has it, and otherwise from fitting its rows again.
"""

import hashlib
from collections import OrderedDict
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from r_bridge import wire
from r_bridge.migrations import read_inputs
from r_bridge.refit import aft_options, refit_inputs, rows_of_inputs
from r_bridge.requests import plain, read_sample
from r_bridge.tables import Packed
from svcr_stats import Results, aft, svcr
from svcr_stats.data.time_scale import on_scale
from svcr_stats.exceptions import warn
from svcr_stats.inference.diagnostics import diagnose_rows, undiagnosed
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import FittedSVCR, SVCRModel
from svcr_stats.models.transition import Transition
from svcr_stats.results.kinds import results_of
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.since import in_columns_of
from svcr_stats.storage import archive
from svcr_stats.threads import cached_property

_MOST_CELLS, _CELLS_A_FIT = 5_000_000, 50_000  # of the designs that are kept, beside the last two
_SAME_F = 1e-4  # the most that a fit which is made again may differ, on the model's scale
_DIFFERENT = "This version fits these rows differently."

_recent: OrderedDict[str, Results] = OrderedDict()


def holds(key: list[str]) -> bool:
    return key[0] in _recent


def remember(fit: Results, content: bytes) -> str:
    """Under a key that its `content` decides."""
    _recent[key := hashlib.sha1(content).hexdigest()] = fit
    _recent.move_to_end(key)
    while (
        len(_recent) > 2
        and sum(f.sample.X.size + _CELLS_A_FIT for f in _recent.values()) > _MOST_CELLS
    ):
        _recent.popitem(last=False)
    return key


def file_of(model: PredictiveModel) -> bytes:
    """For R to keep beside the rows."""
    transitions = list(map(_without_tests, model.transitions))
    return archive.packed(model.with_parts(transitions, None))


def _without_tests(fitted: Transition) -> Transition:
    """Only lines with a light penalty are so quick to fit that their tests are most of the work."""
    if not isinstance(fitted, FittedSVCR) or not fitted.fit.has_light_penalty or fitted.groups:
        return fitted
    if fitted.sample.since is not None:  # whose rows only a fit can lay out again
        return fitted
    later = {"score_tests": None, "inconstant": (), "misfit": None}
    return fitted.without_rows(diagnostics=undiagnosed(fitted.fit), **later)


@lru_cache(4)
def open_fit(saved: bytes) -> Results:
    return results_of(archive.read(saved, "The fit", lambda name: None))


class Held:
    """`fitted` has the rows as Python was first given them, unless it still `holds` the `key`."""

    def __init__(self, saved: bytes, key: list[str] | None, fitted: Packed | None) -> None:
        self.file, self.fitted = saved, fitted
        self.kept = _recent.get(key[0]) if key else None

    @property
    def saved(self) -> Results:
        return open_fit(self.file)

    @cached_property
    def rows(self) -> Sample:
        """On the model's scale."""
        if self.kept:
            return self.kept.sample
        if not self.fitted:
            return self.saved.sample  # which says why there are none
        if "data" in self.fitted:
            sample = read_sample(self.fitted["data"])
        else:
            sample = rows_of_inputs(
                self.saved, read_inputs(self.fitted["refit"], self.fitted["rows"])
            )
        if sample.provenance.states or sample.provenance.landmarks:
            if not self.saved.predictive_model.graph.is_timed:  # one of its transitions
                return self.live.sample
        elif (cause := self.saved.data.provenance.cause) and sample.has_competing_causes:
            sample = next(s for s in sample.by_cause().values() if s.provenance.cause == cause)
        return on_scale(sample, "log" if self.saved.data.log else "identity")

    @property
    def places(self) -> np.ndarray:
        """Of those rows, among the ones that R gave or was given."""
        is_from_python = self.fitted is not None and "refit" in self.fitted
        return np.arange(len(self.rows)) if is_from_python else self.rows.positions

    @cached_property
    def _refit(self) -> tuple[Results, bool]:
        """The fit made again from its rows, and whether this version gives the same."""
        assert self.fitted
        content = self.file + wire.encode(self.fitted)
        if (key := hashlib.sha1(content).hexdigest()) in _recent:
            return _recent[key], True
        fit, saved = _fit_again(self.saved, self.fitted), self.saved.predictive_model
        pairs = zip(fit.predictive_model.transitions, saved.transitions, strict=True)
        gaps = (
            a.location(a.sample) - b.location(in_columns_of(b.design, a.sample)) for a, b in pairs
        )
        if is_same := all(np.allclose(gap, 0, atol=_SAME_F) for gap in gaps):
            remember(fit, content)
        return fit, is_same

    @property
    def live(self) -> Results:
        """For what no file can give."""
        if self.kept or not self.fitted:
            return self.kept or self.saved
        if not self._refit[1]:
            warn(f"{_DIFFERENT} This result is the new fit's, which update() gives.", UserWarning)
        return self._refit[0]

    @cached_property
    def with_rows(self) -> PredictiveModel:
        """For what needs the rows, but no more of the fit than its file."""
        if self.kept or self.saved.predictive_model.graph.is_timed:
            return self.live.predictive_model
        return _with_rows(self.saved.predictive_model, self.rows)

    @cached_property
    def whole(self) -> Results:
        """With its tests and diagnostics."""
        if self.kept:
            return self.kept
        if not any(map(_lacks_tests, self.saved.predictive_model.transitions)):
            return self.saved
        if self.fitted and self._refit[1]:
            return self._refit[0]
        model = self.with_rows
        transitions = list(map(_completed, model.transitions))
        return results_of(model.with_parts(transitions, None))

    def for_tests(self) -> PredictiveModel:
        """With its rows and its likelihood; a score test needs the fit itself."""
        whole = self.whole.predictive_model
        if any(each.score_tests and each.score_tests.z for each in whole.transitions):
            return self.live.predictive_model
        return whole if whole.rows is not None else _with_rows(whole, self.rows)


def _with_rows(model: PredictiveModel, rows: Sample) -> PredictiveModel:
    transitions = list(map(copy, model.transitions))
    parts = rows.by_cause().values() if model.causes else [rows]
    for transition, part in zip(transitions, parts, strict=True):
        transition.rows = part
    return model.with_parts(transitions, rows)


def _fit_again(saved: Results, fitted: Packed) -> Results:
    if "refit" in fitted:
        fit = refit_inputs(saved, fitted["refit"], fitted["rows"], {})
    elif saved.predictive_model.transitions[0].family:
        fit = aft(read_sample(fitted["data"]), **aft_options(saved))
    else:
        fit = svcr(read_sample(fitted["data"]), **plain(fitted["options"]))
    name = saved.data.provenance.transition or saved.data.provenance.cause
    return {str(cause): own for cause, own in fit.causes.items()}.get(name, fit)


def _lacks_tests(model: Transition) -> bool:
    return isinstance(model, SVCRModel) and np.isnan(model.diagnostics.expected_events)


def _completed(model: Transition) -> Transition:
    """As far as the saved model and its rows allow."""
    if not (isinstance(model, SVCRModel) and _lacks_tests(model)):
        return model
    diagnostics = diagnose_rows(
        model.sample, model.expansion, model.errors, model.data, model.diagnostics, model.rounding
    )
    notes = *model.covariance.notes, f"{_DIFFERENT} So all tests are Wald's, until update()."
    return model.without_rows(
        diagnostics=diagnostics, covariance=replace(model.covariance, notes=notes)
    )
