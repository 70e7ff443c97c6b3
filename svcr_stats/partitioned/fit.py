"""From a formula and a Dask frame to a fitted model, which holds no rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.data.info import DataInfo
from svcr_stats.data.parts import Parts
from svcr_stats.data.sample import Design, Sample
from svcr_stats.data.table import Chunk, Table
from svcr_stats.error_model.choice import choose_by
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.exceptions import warn_of_convergence
from svcr_stats.fitting.adequacy import inadequacy
from svcr_stats.fitting.error_forms import read_forms
from svcr_stats.fitting.fit import LIGHT_C, has_few_columns
from svcr_stats.fitting.lines import fit_lines, light_ridge
from svcr_stats.fitting.options import DEFAULTS, Options
from svcr_stats.fitting.refusals import check_learned
from svcr_stats.formula.reader import Asked, read_cluster
from svcr_stats.formula.syntax import parse_formula
from svcr_stats.inference.coefficients import (
    MIN_EVENTS_FOR_TESTS,
    covariance_of,
    for_clusters,
    slopes_of,
)
from svcr_stats.inference.identification import identify, unknown_scales
from svcr_stats.inference.records import Diagnostics, ErrorInfo, FitInfo, rounding_words
from svcr_stats.inference.sandwich import Equation, averaged_equation
from svcr_stats.inference.smooths import smooth_tests
from svcr_stats.inference.uncertainty import Uncertainty
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear
from svcr_stats.partitioned.passes import Partitions
from svcr_stats.partitioned.scale import Scaled, on_scale
from svcr_stats.partitioned.smooths import Smooths
from svcr_stats.partitioned.survey import columns_named, survey
from svcr_stats.progress import progress_bar
from svcr_stats.results.fitted import SVCRResults
from svcr_stats.storage.schema import Stored

_SUPPORTED = ("epsilon", "transform", "spread", "seed")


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
                return on_scale(samples, replace(example, provenance=guessed), options.transform)

            scaled, subject = read(partitions), read_cluster(parse_formula(asked.formula)[1])
            if subject and len(scaled.rounding.inner_entries):  # whose cuts must see both sides
                by_subject = used.shuffle([name for name in used if name in subject.names])
                scaled = read(Partitions.of(by_subject, bar.update))
        except ValueError as error:
            error.add_note("A Dask frame is read in parts, so more rows may be at fault.")
            raise
        stored = _fit(scaled, example, options)
    if stored.info.trouble:
        warn_of_convergence(f"The fit did not converge: {stored.info.trouble}. Try fewer terms.")
    return SVCRResults(stored, used.map_partitions(found.rows_used, meta=used._meta))


def _check_supported(frame: Any, asked: Asked, options: Options, named: Iterable[str]) -> None:
    if not hasattr(frame, "columns"):
        raise TypeError(f"The data must be a Dask DataFrame; got {type(frame).__name__}.")
    for name in named:
        value = getattr(options, name)
        if name not in _SUPPORTED and not (
            np.ndim(value) == 0 and value == getattr(DEFAULTS, name)
        ):
            raise ValueError(
                f"{name}={value!r} is not supported on a Dask frame, which takes linear and s() "
                f"terms, and the options {', '.join(_SUPPORTED)}. For the others, choose rows that "
                "fit in memory and call .compute() on them."
            )
    for name in ("weights", "subset", "entry"):
        if not isinstance(getattr(asked, name), str | None):
            raise TypeError(f"With a Dask frame, {name} must be a column's name or an expression.")


def _fit(scaled: Scaled, example: Sample, options: Options) -> Stored:
    design, data, p = example.design, scaled.data, example.X.shape[1]
    forms = read_forms(design, data.provenance, options)
    plain = table = Table.of(scaled.samples, spread=forms.columns)
    if table.events < MIN_EVENTS_FOR_TESTS or not has_few_columns(table.events, p):
        raise ValueError(
            f"{table.events:,.0f} events are too few for {p:,} columns without cross-validation, "
            "which is not supported on a Dask frame. Use fewer terms."
        )
    smooths, learn = None, None
    if any(term.is_smooth for term in design.terms):
        check_learned(example, options)
        smooths = Smooths.of(plain, example, options.seed)
        table = Table.of(scaled.samples, smooths.features, forms.columns)
    chosen = choose_by(Estimator(table), forms)
    fit, errors = chosen.fit, chosen.fit.errors
    if smooths and smooths.kernel.surfaces:
        learn = partial(smooths.ridge, fit.estimator.design_effect)
    C, unit = LIGHT_C * table.layout.count_of_weight, table.centre_and_spread[1]
    lines = fit_lines(fit, light_ridge(fit, C * unit), options.epsilon, learn)
    identification = identify(plain, design, free_scale=True)
    equation = partial(_equation, lines.coef, errors, options.epsilon)
    slopes = slopes_of(identification, fit, equation, lines.ridge, lines.coef, bool(smooths))
    if slopes.sandwich and slopes.sandwich.df == 0:
        raise ValueError("There is only one cluster. Leave out the cluster term.")
    slopes = for_clusters(slopes, plain, design)
    sandwich, identification = slopes.sandwich, slopes.identification
    assert sandwich is not None
    data = replace(data, clusters=int(sandwich.df) + 1 if table.has_clusters else 0)
    edf = 1 - sandwich.inverse_bread.diagonal() * lines.ridge
    kernel = smooths.kernel if smooths else Linear()
    scaling, surfaces = plain.layout.scaling, getattr(kernel, "surfaces", ())
    expansion = KernelExpansion(scaling, kernel, None, lines.coef[1:], lines.coef[0])
    trouble = "" if fit.converged else "the error model did not settle"
    simpler = Estimator(plain) if smooths else fit.estimator
    trouble = trouble or inadequacy(lambda sample: expansion(sample.X), errors, simpler)
    info = FitInfo(
        data=data,
        kernel="linear",
        gamma=np.nan,
        degree=0,
        coef0=float(options.coef0),
        C=np.nan if smooths else C,
        how_chosen="by marginal likelihood" if smooths else "a light penalty",
        criterion=options.criterion,
        epsilon=float(options.epsilon),
        debias=True,
        standardize=True,
        solver="features",
        errors_held_out=False,
        support_vectors=data.rows,
        objective=lines.objective * LIGHT_C / unit,
        duality_gap=lines.gap,
        trouble=trouble if lines.settled else "Newton's rounds did not settle",
    )
    return Stored(
        design=design,
        info=info,
        expansion=expansion,
        errors=errors,
        error_info=ErrorInfo(
            chosen.description,
            *rounding_words(scaled.rounding),
            unknown_scales(table.chunks, errors.spread),
        ),
        uncertainty=Uncertainty(
            sandwich.covariance, scaling, identification, surfaces, None, sandwich.df
        ),
        covariance=covariance_of(slopes, design, "", fit.stretch_sd),
        diagnostics=_diagnose(scaled.samples, expansion, errors, data, edf.sum() + fit.edf),
        tuning=None,
        importance=None,
        smooths=smooths
        and smooth_tests(design.terms, smooths.blocks, _by_term(design, smooths, edf), slopes),
    )


def _equation(coef: Floats, errors: ErrorModel, epsilon: float, chunk: Chunk) -> Equation:
    return averaged_equation(chunk, chunk.design, chunk.design @ coef, errors, epsilon)


def _by_term(design: Design, smooths: Smooths, edf: Floats) -> Floats:
    curves = np.array([block.term for block in smooths.blocks if block.surface], np.intp)
    own = np.bincount(curves[smooths.owner], edf[1 + len(design.columns) :], len(design.terms))
    return np.asarray(own + [edf[1:][list(term.columns)].sum() for term in design.terms])


def _diagnose(
    samples: Parts[Sample],
    f: KernelExpansion,
    errors: ErrorModel,
    data: DataInfo,
    parameters: float,
) -> Diagnostics:
    """Without the concordance, which would need all the rows in order."""

    def sums(whole: Sample) -> Floats:
        total = np.zeros(5)
        for cut in row_blocks(len(whole), 100_000):
            rows, y, weights = whole.part(cut), whole.y.take(cut), whole.weights[cut]
            fitted = errors.predictive(f(rows.X), rows, whole.log)
            first, last = fitted.error(np.array([[data.earliest, data.follow_up]])).T
            values = [
                np.ones(len(y)),
                fitted.log_likelihood(y),
                fitted.exposure(y),
                last < 0,
                first > 0,
            ]
            total += np.array(values) @ weights
        return total

    weight, loglik, events, beyond, below = samples.total(sums).tolist()
    return Diagnostics(
        loglik, parameters, events, np.nan, np.nan, beyond / weight, below / weight, True
    )
