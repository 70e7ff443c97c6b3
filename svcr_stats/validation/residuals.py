"""Residuals and influence, for any kind of censoring."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.models.coefficients import coefficient_table
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.rounding import read_rounding
from svcr_stats.samples.sample import Sample

TYPES = ("martingale", "deviance", "cox-snell", "response", "dfbeta", "dfbetas")


def residuals(fit: Transition, rows: Sample, type: str) -> pd.Series | pd.DataFrame:
    check_choice("type", type, TYPES)
    if type.startswith("dfbeta"):
        changes = dfbeta(fit).iloc[:, : len(fit.params)]
        return changes if type == "dfbeta" else changes / _se(fit)
    if type == "response":
        return pd.Series(fit.distances(rows), rows.index)
    read = read_rounding(rows, fit.rounding)
    distribution = fit.distribution(read)
    values = exposure = distribution.exposure(read.y)
    if type != "cox-snell":
        values = np.isfinite(read.y.upper) - exposure
    if type == "deviance":
        values = np.sign(values) * np.sqrt(_deviance(distribution, read.y))
    return pd.Series(_by_row(values, read, rows), rows.index, name=type)


def _deviance(distribution: Distribution, y: Bounds) -> Floats:
    """Twice what a row's log-likelihood could gain if its hazard were multiplied by any r.

    With a and b the cumulative hazards at its bounds, the likelihood is ``exp(-r a) - exp(-r b)``.
    That is greatest at ``r = log(b / a) / (b - a)``, which is ``1 / a`` for an exact value.
    """
    entry, a, b = -distribution.log_survival(np.column_stack([y.start, y.lower, y.upper])).T
    a, b = np.maximum(a - entry, 1e-300), np.clip(b - entry, 1e-300, 1e300)
    with np.errstate(all="ignore"):
        best = (np.log(b) - np.log(a)) / (b - a)
        between = (1 - best) * a + np.log(np.expm1(-best * (b - a)) / np.expm1(a - b))
    gain = np.where(b - a < 1e-8 * a, a - 1 - np.log(a), between)
    return np.asarray(2 * np.maximum(np.where(y.upper == np.inf, a, gain), 0))


def _by_row(values: Floats, fitted: Sample, rows: Sample) -> Floats:
    """From the rows that the model fitted, which may be halved or joined, to the user's."""
    at = np.argsort(rows.positions)
    at = at[np.searchsorted(rows.positions, fitted.positions, sorter=at)]
    shares = fitted.weights / rows.weights[at], (at, np.arange(len(at)))
    return np.asarray(coo_array(shares, (len(rows), len(at))).tocsr() @ values)


def dfbeta(fit: Transition) -> pd.DataFrame:
    """How far each row moves the coefficients, and then the logs of the scale table's rows."""
    influence = fit.influence()
    if influence is None or not fit.has_limits:
        raise ValueError(
            "dfbeta needs coefficients that have standard errors, which this fit lacks. Use the "
            "martingale or the deviance residuals."
        )
    fitted, names = fit.as_fitted, [*fit.params.index]
    size = (fitted.counts / fitted.subjects)[:, None]
    changes = _by_row(size * influence @ fit.reported().T, fitted, fit.sample)
    changes[:, : len(names)][:, np.isnan(_se(fit))] = np.nan
    names += [f"log({name})" for name in fit.log_scales().index]
    return pd.DataFrame(changes, fit.sample.index, names)


def _se(fit: Transition) -> Floats:
    return coefficient_table(PredictiveModel.of(fit)).se


def influence(fit: Transition) -> pd.DataFrame:
    changes, table = dfbeta(fit), coefficient_table(PredictiveModel.of(fit))
    at = np.flatnonzero(~np.isnan(table.se))
    scaled = changes.iloc[:, at] / (se := table.se[at])
    correlation = table.matrix[np.ix_(at, at)] / np.outer(se, se)
    distance = np.sum(scaled.to_numpy() @ np.linalg.pinv(correlation) * scaled.to_numpy(), axis=1)
    return pd.concat([pd.Series(distance / len(se), scaled.index, name="cooks_d"), scaled], axis=1)


def likelihood_derivatives(fit: Transition, rows: Sample) -> Floats:
    """Each row's log-likelihood and its derivatives in the location and the log scale.

    The columns are those of survreg's ``"matrix"``: g, dg, ddg, ds, dds and dsg.
    """
    read, step = read_rounding(rows, fit.rounding), 1e-3
    here = fit.distribution(read)

    def at(shift: int, log_scale: int) -> Floats:
        location = here.location + shift * step * here.scale
        scale = here.scale * np.exp(log_scale * step)
        return replace(here, location=location, scale=scale).log_likelihood(read.y)

    g = np.array([[at(shift, log_scale) for log_scale in (-1, 0, 1)] for shift in (-1, 0, 1)])
    stencils = np.array([[-0.5, 0, 0.5], [1 / step, -2 / step, 1 / step], [0, step, 0]])
    first, second, middle = stencils / step
    orders = [(middle, middle, 0), (first, middle, 1), (second, middle, 2)]
    orders += [(middle, first, 0), (middle, second, 0), (first, first, 1)]
    columns = [np.einsum("i,j,ijn->n", a, b, g) / here.scale**power for a, b, power in orders]
    return _by_row(np.column_stack(columns), read, rows)
