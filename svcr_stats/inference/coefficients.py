"""The covariance of a linear fit's coefficients, and which of them can be tested."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from svcr_stats.arrays import STEP, Bools, Floats
from svcr_stats.fitting.fits import Equations, Fit
from svcr_stats.inference import clusters
from svcr_stats.inference.absorbed import Absorbed
from svcr_stats.inference.doubts import unit_sd_of
from svcr_stats.inference.level_errors import Joint, joint_with_levels
from svcr_stats.inference.records import Covariance
from svcr_stats.inference.sandwich import (
    Equation,
    LevelTerms,
    Sandwich,
    averaged_equation,
    stacked_sandwich,
)
from svcr_stats.kernels.functions import Linear
from svcr_stats.penalised.changing import WithinSets
from svcr_stats.penalised.loss import paper_derivatives
from svcr_stats.samples.parts import gathered
from svcr_stats.samples.sample import ordinary_columns
from svcr_stats.samples.table import Chunk
from svcr_stats.specification.identification import Identification, identify, listing

MIN_EVENTS_FOR_TESTS = 5  # with fewer, simulated 95% limits are not near 95%
# A penalty that supplies more of a coefficient's precision than this, or moves it by more standard
# errors than that, would cost its limits over a point of coverage.
_MAX_PENALTY_SHARE, _MAX_BIAS = 0.05, 0.25
# A spike with more of the events than this holds the median. The errors' density closes on it, and
# every slope goes to 0 with no standard error to speak of.
_MOSTLY_AT_ONE_TIME = 0.5
_NOTABLE = 0.02  # a share of the limits' width, under which they look like the usual ones


@dataclass(frozen=True, eq=False)
class Slopes:
    """A linear fit's inference, on the features of its table. `joint` is for all of X."""

    identification: Identification
    sandwich: Sandwich | None  # None where no limit would hold
    shrunk: Bools  # the identified coefficients that the penalty moves too far for a test
    joint: Joint | None = None
    on_few_clusters: Bools | None = None  # too few for a test


def why_no_limits(fit: Fit) -> str:
    if fit.biased:
        return (
            "on censored data the paper's estimator is biased, and a covariate with no effect can "
            "look significant. Use debias=True for tests"
        )
    if fit.errors_ran_away:
        return "the error model did not settle"
    spike, data = fit.study.rounding and fit.study.rounding.spike, fit.study.data
    if spike and spike[1] > _MOSTLY_AT_ONE_TIME * (data.subjects - max(data.by_kind[1:3])):
        return (
            f"most events are at {spike[0]:,.6g}, which shows no time ratio. If they came earlier "
            'and were recorded then, give their bounds with type="interval2"'
        )
    wide = sum(len(g.levels) for g in fit.study.groupings if g.kind == "wide factor")
    if data.late and fit.equations and fit.telling_events < len(fit.study.columns) + wide:
        return (
            "the rows enter so late in their curves that the hazard hardly depends on the "
            "covariates, which leaves less than an event's worth a coefficient. Use fewer terms"
        )
    return too_few_events(fit.study.events)


def too_few_events(events: float) -> str:
    return "" if events >= MIN_EVENTS_FOR_TESTS else f"they need {MIN_EVENTS_FOR_TESTS} events"


def equation_at(
    fit: Fit, design: Callable[[Chunk], Any], f: Callable[[Chunk], Floats]
) -> Callable[[Chunk], Equation]:
    """For the chunks of the error model's table."""
    errors, epsilon = fit.loss_errors, fit.options.epsilon
    if fit.options.debias:
        return lambda c: averaged_equation(c, design(c), f(c), errors, epsilon)
    table = fit.chosen.fit.estimator.table
    whole = gathered(table.chunks, lambda c: (c.rows, np.column_stack([f(c), design(c)])))
    (sample,), rows = table.samples.total(lambda sample: [sample]), whole[:, 1:]
    psi, slope = paper_derivatives(sample, rows, whole[:, 0], errors, epsilon)
    still = np.zeros((len(psi), len(errors.parameters)))
    return lambda c: Equation(*(part[c.rows] for part in (rows, psi, slope, slope, still)))


def equation_of(fit: Fit) -> Callable[[Chunk], Equation]:
    if not (fit.blocks and fit.study.groupings):
        return equation_at(fit, attrgetter("features"), fit.f)
    absorbed = Absorbed.of(fit.blocks)
    equation = equation_at(fit, absorbed.design, fit.f)
    return lambda chunk: absorbed.scored(chunk, equation(chunk))


def infer_slopes(fit: Fit, equations: Equations) -> Slopes:
    names = [fit.study.design.columns[c] for c in fit.study.columns.tolist()]
    p, _ = len(names), fit.table.grams  # which then share the sandwich's pass
    identified = partial(identify, fit.table, names, free_scale=not fit.biased)
    if why_no_limits(fit):
        return Slopes(identified(), None, np.zeros(0, bool))
    blocks = fit.blocks if fit.study.groupings else None
    absorbed = Absorbed.of(blocks) if blocks else None
    sandwich = sandwich_of(fit, equations, absorbed.terms if absorbed else None)
    if sandwich.df == 0:
        raise ValueError("There is only one cluster. Leave out the cluster term.")
    identification = identified(by_score=fit.options.debias)
    shrunk = _shrunk(sandwich, identification, equations.coef[1 : p + 1])
    if fit.blocks and (within := fit.blocks.within):
        sandwich = _within_sets(sandwich, within, fit, equations.coef)
    sandwich = absorbed.for_few_groups(sandwich, blocks) if absorbed and blocks else sandwich
    known, too_few = identification, np.zeros(p + 1, bool)
    if fit.table.has_clusters:
        effective = clusters.effective_clusters(fit.table, sandwich.df + 1)
        sandwich = sandwich.widened(*clusters.widening(effective, sandwich.df + 1))
        known = clusters.withheld(known, effective, names)
        too_few = effective < clusters.LEAST_CLUSTERS
    joint = Joint(sandwich.covariance, sandwich.carry, known, {})
    if blocks:
        joint = joint_with_levels(fit, sandwich, known)
    return Slopes(known, sandwich, shrunk, joint, too_few)


def _within_sets(sandwich: Sandwich, within: WithinSets, fit: Fit, coef: Floats) -> Sandwich:
    """Such a slope is a log hazard ratio over the rise of the errors' log hazard. So the error
    model adds only the doubt in that rise, and no more than it adds in all to the loss's slope."""
    estimator, errors, size = fit.chosen.fit.estimator, fit.loss_errors, len(sandwich.ridge)
    ends = estimator.event_errors(np.array([0.1, 0.9]))
    rise, *moved = (
        np.diff(each.distribution.logpdf(ends) - each.distribution.logsf(ends)).item()
        for each in (errors, *errors.neighbours)
    )
    gradient, slopes = (np.array(moved) - rise) / STEP / max(rise, 1e-9), coef[within.places]
    of_rise = slopes**2 * (gradient @ sandwich.covariance[size:, size:] @ gradient)
    sd = np.sign(slopes) * np.sqrt(np.minimum(of_rise, sandwich.from_errors[within.places]))
    return sandwich.with_covariance(within.places, within.covariance + np.outer(sd, sd))


def sandwich_of(
    fit: Fit, equations: Equations, levels: LevelTerms | None, *, as_independent: bool = False
) -> Sandwich:
    ridge = equations.ridge[: len(levels.bread)] if levels else equations.ridge
    surfaces = len(ridge) - len(fit.study.columns) - 1
    errors, equation = fit.chosen.fit, equation_of(fit)
    return stacked_sandwich(
        errors, equation, ridge, surfaces=surfaces, levels=levels, as_independent=as_independent
    )


def _shrunk(sandwich: Sandwich, identification: Identification, slopes: Floats) -> Bools:
    """The penalty's bias is ``B^-1 ridge beta``, and its part of B^-1 is ``B^-1 ridge B^-1``."""
    unscale, size = identification.scaling.to_coefficients(), len(slopes) + 1
    inverse, ridge = unscale @ sandwich.inverse_bread[:size, :size], sandwich.ridge[:size]
    unknown = identification.unknown_coefficients
    share = inverse**2 @ ridge / np.maximum(np.sum(inverse * unscale, axis=1), 1e-300)
    bias = inverse @ (ridge * np.append(0, slopes) * ~unknown)
    variance = np.sum(unscale @ sandwich.covariance[:size, :size] * unscale, axis=1)
    return ((share > _MAX_PENALTY_SHARE) | (bias**2 > _MAX_BIAS**2 * variance)) & ~unknown


def coefficient_covariance(fit: Fit, slopes: Slopes | None) -> Covariance:
    """`slopes` is None for a fit with a kernel, or with many columns."""
    names, expansion = np.array(fit.study.design.columns, object), fit.solved.expansion
    if slopes is None:
        is_constant = np.isinf(expansion.scaling.scale)
        is_constant[[each.column for each in expansion.levels]] = False
        constant = names[is_constant]
        notes = [f"Constant, so not identified: {listing(constant)}."] if len(constant) else []
        if fit.tuning.spec.name == "linear" or isinstance(expansion.kernel, Linear):
            notes.append(
                "No standard errors or p-values: there are too many columns for the events."
            )
        return Covariance(None, tuple(notes))
    unit_sd = fit.working.chosen.fit.unit_sd if fit.working else 0.0
    notes = list(slopes.identification.notes)
    if (joint := slopes.joint) is None or slopes.sandwich is None:
        return Covariance(None, (*notes, f"No standard errors or p-values: {why_no_limits(fit)}."))
    # An s() term is centred, so the intercept is for its columns at their means.
    scaling, ordinary = joint.identification.scaling, ordinary_columns(fit.study.design)
    size = len(ordinary) + 1
    wide, for_df = joint.of_coefficients(size), np.ones(size)
    places = np.append(0, fit.study.columns + 1)
    for_df[places] = slopes.sandwich.for_df[: len(places)]
    unscaled = replace(scaling, centre=scaling.centre * ordinary).covariance
    matrix, df = unscaled(wide), np.full(size, np.inf)
    if np.any(for_df > 1):
        wide, matrix = matrix, unscaled(wide / np.outer(for_df, for_df))
        df = clusters.df_of_width(wide.diagonal(), matrix.diagonal(), slopes.sandwich.df)
    is_shrunk, withheld = np.zeros((2, size), bool)
    is_shrunk[places] = slopes.shrunk
    if is_shrunk.any():
        shrunk = listing(np.append("Intercept", names)[is_shrunk])
        notes.append(
            f"No standard error or p-value for {shrunk}: the penalty shrinks the estimate too much "
            "for a valid test. Use a larger C."
        )
    for counted in fit.blocks.group_counts if fit.blocks else ():
        if len(at := fit.study.columns[counted.confounded]):
            withheld[at + 1] = True
            notes.append(
                f"Constant within each level of {counted.grouping.term.name}, so not identified "
                f"apart from it: {listing(names[at])}. For a test, write "
                f"frailty({counted.grouping.name})."
            )
    if fit.blocks and (within := fit.blocks.within):
        notes.append(
            "Compared among those at risk together, and tested by Wald's test, as it changes "
            f"during follow-up: {listing(names[fit.study.columns[within.places - 1]])}."
        )
    withheld |= is_shrunk | joint.identification.unknown_coefficients
    matrix[withheld] = matrix[:, withheld] = np.nan
    kept = np.append(True, ordinary)
    if len(on_few := names[((for_df > 1 + _NOTABLE) & kept & ~withheld)[1:]]):
        notes.append(
            "Few clusters or groups bear on these, so their tests use t on fewer degrees of "
            f"freedom, which are in df: {listing(on_few)}."
        )
    if unit_sd > _NOTABLE and kept.sum() > 1:
        notes.append(
            "Many events are known only to lie before the first bound, which leaves the size of "
            "the ratios unsure. Their limits are wider for that; the tests are not affected."
        )
    unit_sd = np.hypot(unit_sd, unit_sd_of(fit.study.rounding, fit.study.data.log))
    return Covariance(matrix[kept][:, kept], tuple(notes), unit_sd, df[kept])
