"""What the summary of each kind of fit says. `display` decides how it looks."""

from collections.abc import Sequence

import numpy as np

from svcr_stats.classical.aft import AFTModel
from svcr_stats.classical.lifelines_models import LifelinesModel
from svcr_stats.models.coefficients import coefficient_table
from svcr_stats.models.pooled import PooledTable
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import SVCRModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.description import ONE_CAUSE, ONE_CURVE, data_lines, data_notes
from svcr_stats.samples.since import WithSince
from svcr_stats.specification.identification import listing
from svcr_stats.tables.display import Grid, TextSummary, coefficient_grid, estimate_grid, number
from svcr_stats.tables.svcr_summary import summarise_svcr

_SAME_QUANTILE = 0.1  # a spread moves a time ratio little over this much of the curve
# Notes that a transition's own rows would give, and that are said once of all the rows.
_OF_ALL_ROWS = ("No one was observed", "Standard errors allow", "Each row is taken")


def summarise(models: Sequence[PredictiveModel], alpha: float) -> TextSummary:
    if len(models) > 1:
        return _of_pooled(models, alpha)
    model = models[0]
    return (
        _of_causes(model, alpha)
        if model.causes or model.graph.is_timed
        else _of_one(model.only, alpha)
    )


def _of_one(fitted: Transition, alpha: float) -> TextSummary:
    if isinstance(fitted, LifelinesModel):
        lines = [*data_lines(fitted.data), ["Fitter:", type(fitted.fitter).__name__]]
        notes = ["Its own tables are in fitter.summary. Its predictions have no limits here."]
        return TextSummary("Fitted by lifelines", [Grid(lines)], notes)
    table = coefficient_table(PredictiveModel.of(fitted)) if hasattr(fitted, "params") else None
    if isinstance(fitted, SVCRModel):
        return summarise_svcr(fitted, table, alpha)
    assert isinstance(fitted, AFTModel)
    assert table
    chosen = "" if fitted.tuning is None else " (lowest cross-validated AAE)"
    chosen += f", with the scale given as {fitted.scale:.4g}" * bool(fitted.options.scale)
    lines = [
        *data_lines(fitted.data),
        *([["Ties:", fitted.ties]] if fitted.ties else []),
        ["Distribution:", fitted.family + chosen],
        ["Log-likelihood:", f"{fitted.llf:.3f}"],
        ["AIC:", f"{fitted.aic:.3f}"],
        ["Converged:", "yes" if fitted.converged else "NO"],
    ]
    grids = [Grid(lines), coefficient_grid(table.frame(alpha, fitted.data.ratio_name), fitted.data)]
    if not fitted.options.known_scale:
        grids.append(Grid.of(fitted.scale_table(alpha), lambda _, value: number(value)))
    return TextSummary("Accelerated Failure Time Regression", grids, fitted.notes)


def _of_causes(model: PredictiveModel, alpha: float) -> TextSummary:
    """What the causes share, once; then the rest of each one's summary."""
    graph, shared = model.graph, data_lines(model.data)
    causes = dict(zip(model.causes or [""], model.transitions, strict=True))
    has_groups = any(each.groups for each in model.transitions)
    notes = data_notes(model.data, has_groups, learns_gaps=model.data.provenance.fills_by_default)
    grids, labels = (
        [_transitions(model), Grid(shared)] if graph.is_history else [Grid(shared)],
        {label for label, _ in shared},
    )
    for k, (cause, fitted) in enumerate(causes.items()):
        head, *rest = (summary := _of_one(fitted, alpha)).grids
        own = [line for line in head.rows if line[0] not in labels and line[0] != "Late entry:"]
        lines = [["Transition:" if graph.is_history else "Cause:", str(cause)]] * bool(model.causes)
        if graph.is_history and graph.sources[k] in graph.outcomes:
            start = f"arrival in {graph.states[graph.sources[k]]}" if graph.resets[k] else "origin"
            lines.append(["Clock:", f"time since the {start}"])
        grids += [Grid([*lines, *own]), *rest]
        said = (
            ONE_CAUSE,
            *["Constant, so"] * (ONE_CURVE in summary.notes),
            *_OF_ALL_ROWS * graph.is_timed,
        )
        named = f"{cause}: " * bool(model.causes)
        notes += [named + n for n in summary.notes if not (n in notes or n.startswith(said))]
    if model.data.provenance.landmarks:
        notes.append("A time ratio is of the time that remains after a landmark.")
    if not model.causes:
        return TextSummary(summary.title, grids, notes)
    if unsure := [cause for cause, fitted in causes.items() if not fitted.has_limits]:
        notes.append(
            f"There are no confidence limits for the incidence of: {listing(unsure)}. Nor are "
            "there any for a figure that rests mostly on it."
        )
    kind, call = ("transition", "predict_states") if graph.is_history else ("cause", "predict_cif")
    notes.append(
        f"Coefficients describe each {kind}'s hazard: a positive one delays it among those still "
        f"at risk. For the chance of each outcome, use {call}."
    )
    if graph.is_history and any(isinstance(t.design, WithSince) for t in model.transitions):
        notes.append("since is the time of arrival in the state that a transition leaves.")
    title = "Several States" if graph.is_history else "Competing Risks"
    return TextSummary(f"{summary.title}: {title}", grids, notes)


def _transitions(model: PredictiveModel) -> Grid:
    """How many went from each state to each other, and how many were censored there."""
    graph, counts = model.graph, np.zeros((len(model.graph.states),) * 2)
    counts[graph.sources, graph.targets] = [
        t.data.subjects - t.data.by_kind[1] for t in model.transitions
    ]
    reached, names = np.sort(graph.outcomes), list(map(str, graph.states))
    counts = np.column_stack([counts[:, reached], graph.censored])
    rows = [
        [name, *(f"{n:,.0f}" for n in row)]
        for name, row in zip(names, counts, strict=True)
        if row.any()
    ]
    return Grid(rows, ["from", *(f"to {names[k]}" for k in reached), "censored"])


def _of_pooled(models: Sequence[PredictiveModel], alpha: float) -> TextSummary:
    data, count = models[0].data, len(models)
    lines = [["Formula:", data.provenance.formula or "none"], ["Imputations:", f"{count}"]]
    if not all(hasattr(each, "params") for model in models for each in model.transitions):
        notes = ["A kernel fit has no coefficients. Its predictions and marginal are pooled."]
        return TextSummary("Pooled Estimates", [Grid(lines)], notes)
    table = PooledTable.of(models)
    grid = estimate_grid(table.frame(alpha, "").set_axis(table.names), "", alpha)
    rows = [
        [*row, number(df, 1), "" if np.isnan(fmi) else f"{fmi:.0%}"]
        for row, df, fmi in zip(grid.rows, table.own_df, table.fmi, strict=True)
    ]
    notes = ["On log time, the slopes are log time ratios."] * data.log
    if (most := np.fmax.reduce(table.fmi)) > count / 100:  # White, Royston and Wood's rule of 2011
        notes.append(f"For stable limits, make about {100 * most:.0f} imputations.")
    shares = np.array([[each.quantile for each in model.transitions] for model in models])
    if np.ptp(shares, axis=0).max() > _SAME_QUANTILE:
        notes.append(
            "The copies give their time ratios at different quantiles. For one, give spread "
            'a formula or "constant".'
        )
    grids = [Grid(lines), Grid(rows, [*(grid.header or ()), "df", "missing"])]
    return TextSummary("Pooled Estimates", grids, notes)
