"""From a formula and a Dask frame to a fitted model, which holds no rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from svcr_stats.exceptions import warn
from svcr_stats.fitting.block_fit import fit_blocks
from svcr_stats.formula.reader import Asked, read_cluster
from svcr_stats.formula.syntax import parse_formula
from svcr_stats.inference.coefficients import MIN_EVENTS_FOR_TESTS
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import FittedSVCR, SVCRModel
from svcr_stats.partitioned.passes import Partitions
from svcr_stats.partitioned.scale import Scaled, on_scale
from svcr_stats.partitioned.survey import columns_named, survey
from svcr_stats.progress import progress_bar
from svcr_stats.results.kinds import SVCRResults
from svcr_stats.samples.parts import Parts
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.error_forms import read_forms
from svcr_stats.specification.options import Options
from svcr_stats.specification.refusals import check_groupings, check_learned, is_given
from svcr_stats.specification.study import Study

_SUPPORTED = ("epsilon", "transform", "spread", "rounding", "seed")


def fit_frame(frame: Any, asked: Asked, options: Options, named: Iterable[str]) -> SVCRResults:
    _check_supported(frame, asked, options, named)
    used = frame[columns_named(asked, frame._meta)]
    with progress_bar("Fitting", unit=" passes") as bar:
        partitions = Partitions.of(used, bar.update)
        try:
            found, design = survey(partitions, asked)
            example = found.alone().sample(design, may_be_sparse=True)
            is_guessed = asked.weight_type == "auto"
            guessed = replace(example.provenance, weight_type_is_guessed=is_guessed)

            def read(parts: Parts[Any]) -> Scaled:
                samples = parts.split(partial(found.samples, design))
                return on_scale(samples, replace(example, provenance=guessed), options)

            scaled, subject = read(partitions), read_cluster(parse_formula(asked.formula)[1])
            if subject and len(scaled.rounding.inner_entries):  # whose cuts must see both sides
                by_subject = used.shuffle([name for name in used if name in subject.names])
                scaled = read(Partitions.of(by_subject, bar.update))
        except ValueError as error:
            error.add_note("A Dask frame is read in parts, so more rows may be at fault.")
            raise
        stored = _fit(scaled, example, options)
    if stored.info.trouble:
        warn(f"The fit did not converge: {stored.info.trouble}. Try fewer terms.")
    fitted_rows = used.map_partitions(found.rows_used, meta=used._meta)
    return SVCRResults(PredictiveModel.of(stored), fitted_rows)


def _check_supported(frame: Any, asked: Asked, options: Options, named: Iterable[str]) -> None:
    if not hasattr(frame, "columns"):
        raise TypeError(f"The data must be a Dask DataFrame; got {type(frame).__name__}.")
    for name in named:
        value = getattr(options, name)
        if (
            name not in _SUPPORTED
            and is_given(options, name)
            and (name, value) != ("kernel", "auto")
        ):
            raise ValueError(
                f"{name}={value!r} is not supported on a Dask frame, which takes linear and s() "
                f'terms, kernel="auto", '
                f"and the options {', '.join(_SUPPORTED)}. For the others, choose rows that "
                "fit in memory and call .compute() on them."
            )
    if asked.history.istate is not None or asked.history.times or asked.history.clock != "auto":
        raise ValueError("istate, landmarks and clock are not supported on a Dask frame.")
    for name in ("weights", "subset", "entry"):
        if not isinstance(getattr(asked, name), str | None):
            raise TypeError(f"With a Dask frame, {name} must be a column's name or an expression.")


def _fit(scaled: Scaled, example: Sample, options: Options) -> SVCRModel:
    design, data = example.design, scaled.data
    study = Study(scaled.samples, design, data, scaled.events, scaled.rounding)
    study = replace(study, rows_by_kind=scaled.rows_by_kind).with_groupings()
    study = study if options.learns_kernel else study.with_factors_apart()
    if study.events < MIN_EVENTS_FOR_TESTS or not study.has_testable_columns:
        raise ValueError(
            f"{study.events:,.0f} events are too few for {len(design.columns):,} columns without "
            "cross-validation, which is not supported on a Dask frame. Use fewer terms."
        )
    if any(term.is_smooth for term in design.terms):
        check_learned(example, options)
    check_groupings(study)
    _ = study.event_times  # which the misfit will need, and which joins the next pass
    fit = fit_blocks(study, read_forms(study, options), options)
    stored = FittedSVCR(fit).from_shared_passes()
    if fit.table.has_clusters and stored.uncertainty:  # only the sandwich has counted them
        data = replace(data, clusters=int(stored.uncertainty.df) + 1)
    if fit.blocks and fit.blocks.within:
        moving = set(study.columns[fit.blocks.within.places - 1])
        data = replace(data, changing=tuple(t.name for t in study.terms if moving & set(t.columns)))
    return replace(stored, info=replace(stored.info, data=data))
