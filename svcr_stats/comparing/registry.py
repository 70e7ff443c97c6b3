"""The models that `compare` knows by name, and how it reads the user's choice of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats import baselines
from svcr_stats.classical.aft import FAMILIES
from svcr_stats.classical.aft_fit import FittedAFT
from svcr_stats.classical.cox import CoxModel
from svcr_stats.classical.fitters import check_fitter, fit_fitter, is_from_lifelines
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.matrix import MatrixDesign, usual_range
from svcr_stats.formula.reader import read_formula
from svcr_stats.model import svcr
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.parametric import aft
from svcr_stats.results.kinds import results_of
from svcr_stats.samples.sample import Sample, Term
from svcr_stats.specification.groupings import MOST_PLAIN_LEVELS, named_groupings
from svcr_stats.specification.study import has_few_columns


def _as_results(
    fit_one: Callable[..., Transition], formula: Any, data: Any = None, **options: Any
) -> Any:
    return results_of(PredictiveModel.of(fit_one(read_formula(formula, data), **options)))


cox = partial(_as_results, CoxModel)
_LIFELINES_FAMILIES = [name for name in FAMILIES if name != "exponential"]  # which it lacks
_KERNELS = ("poly", "rbf", "additive", "clinical", "auto")
NAMED: dict[str, Callable[..., Any]] = {
    "svcr": svcr,
    "svcr_paper": partial(svcr, debias=False),
    **{name: partial(svcr, kernel=name) for name in _KERNELS},
    **{
        name: partial(_as_results, FittedAFT, dist=name, rounding="none", by_lifelines=True)
        for name in _LIFELINES_FAMILIES
    },
    "exponential": partial(aft, dist="exponential", rounding="none"),
    "cox": cox,
    "baseline": svcr,
    **{name: getattr(baselines, name) for name in ("svr", "ccsvm", "gppl", "best_aft")},
}

_WITH_GROUPS = {
    "kernel",
    "epsilon",
    "transform",
    "spread",
    "rounding",
    "seed",
    "n_jobs",
}  # svcr's options


@dataclass(frozen=True)
class Entry:
    fit: Callable[..., Any]  # of (formula, data)
    formula: str | Sample | None = None  # if not the comparison's own
    intercept_only: bool = False
    spread: str = ""  # a formula for it needs its columns read
    straight: bool = False  # takes the columns of an s() term as lines, and has one spread
    by_lifelines: bool = False
    takes_groups: bool = True  # if not, it gets strata and frailties as factors

    def view(self, sample: Sample) -> Sample:
        if not (self.takes_groups or self.intercept_only):
            sample = _groups_as_factors(sample)
        design, is_smooth = sample.design, any(term.is_smooth for term in sample.design.terms)
        no_columns = sample.X[:, :0]
        if self.straight and (is_smooth or (design.auxiliary and not self.spread)):
            terms = tuple(
                replace(t, name=t.name.removeprefix("s"), function="") if t.is_smooth else t
                for t in design.terms
            )
            plain = MatrixDesign(design.columns, terms, False, False, usual_range(sample.X).T)
            return replace(sample, auxiliary=no_columns, design=plain)
        if not self.intercept_only:
            return sample
        empty = MatrixDesign((), (), named=False, has_offset=False, ranges=np.empty((0, 3)))
        response = sample.provenance.formula.partition("~")[0]
        sample = replace(sample, provenance=replace(sample.provenance, formula=f"{response}~ 1"))
        return replace(sample, X=no_columns, auxiliary=no_columns, factors={}, design=empty)


def _groups_as_factors(sample: Sample) -> Sample:
    """Each grouping as dummies, from the narrowest on while the events allow; the rest go."""
    design, groupings = sample.design, named_groupings(sample.design)
    if not groupings:
        return sample
    X, names, terms = sample.X, list(design.columns), list(design.terms)
    events = sample.y.events(sample.counts)
    for each in sorted(groupings, key=lambda grouping: len(grouping.levels)):
        width = len(names) + len(each.levels) - 1
        if len(each.levels) <= MOST_PLAIN_LEVELS and has_few_columns(events, width):
            X = np.hstack([X, each.codes(sample)[:, None] == np.arange(1, len(each.levels))])
            terms.append(Term(each.name, tuple(range(len(names), width)), categorical=True))
            names += [f"{each.name}[T.{level}]" for level in each.levels[1:]]
    assert design.auxiliary
    spread = tuple(t for t in design.auxiliary.terms if not t.levels)
    apart = sample.auxiliary[:, : -len(groupings)]
    columns = design.auxiliary.columns[: apart.shape[1]]
    own = MatrixDesign(columns, spread, False, False, usual_range(apart).T) if spread else None
    plain = MatrixDesign(tuple(names), tuple(terms), False, False, usual_range(X).T, own)
    return replace(sample, X=X, auxiliary=apart, design=plain)


def read_models(models: Any, sample: Sample) -> dict[str, Entry]:
    if models is None:
        models = _defaults(sample)
    if isinstance(models, str) or callable(models) or is_from_lifelines(models):
        models = [models]
    if not isinstance(models, Mapping):
        labels = [_label(model) for model in models]
        if len(set(labels)) < len(labels):
            raise ValueError("Two models have the same name. Give a dict with a name for each.")
        models = dict(zip(labels, models, strict=True))
    if not models:
        raise ValueError("models is empty. Leave it out for the default choice.")
    return {str(name): _entry(model) for name, model in models.items()}


def _defaults(sample: Sample) -> list[str]:
    y, time = sample.y, sample.provenance.is_time
    positive = np.all(y.upper > 0) and np.all((y.lower >= 0) | (y.lower == -np.inf))
    names = ["svcr", "svcr_paper"] if y.entry is None else ["svcr"]
    names += ["weibull", "lognormal", "loglogistic"] if time or positive else []
    names += [] if time else ["normal", "logistic"]
    names += ["cox"] if np.all(y.kind <= 1) and not sample.offset.any() else []
    return [*names, "baseline"]


def _label(model: Any) -> str:
    if isinstance(model, Mapping):
        return ", ".join(
            f"{key}={_label(value) if is_from_lifelines(value) else value}"
            for key, value in model.items()
        )
    if is_from_lifelines(model):
        return type(check_fitter(model)).__name__.removesuffix("Fitter")
    return str(getattr(getattr(model, "func", model), "__name__", model))


def _entry(model: Any) -> Entry:
    if isinstance(model, str) and "~" in model:
        model = {"formula": model}
    options = dict(model) if isinstance(model, Mapping) else {"model": model}
    fit, formula = options.pop("model", "svcr"), options.pop("formula", None)
    if is_from_lifelines(fit):
        fit = partial(_as_results, partial(fit_fitter, check_fitter(fit)), **options)
        return Entry(fit, formula, straight=True, by_lifelines=True, takes_groups=False)
    if callable(fit):
        return Entry(partial(fit, **options), formula)
    check_choice("A model", fit, list(NAMED))
    return Entry(
        partial(NAMED[fit], **options),
        formula,
        fit == "baseline",
        str(options.get("spread", "")).strip(),
        fit in (*FAMILIES, "cox", "svcr_paper"),
        fit in (*_LIFELINES_FAMILIES, "cox"),
        fit in ("svcr", "auto")
        and set(options) <= _WITH_GROUPS
        and options.get("kernel", "auto") in ("linear", "auto"),
    )
