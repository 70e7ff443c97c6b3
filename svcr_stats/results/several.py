"""What is asked of several fits together: `pool` and `anova`."""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.pooled import pooled_effects
from svcr_stats.results.kinds import PooledResults
from svcr_stats.results.results import Results
from svcr_stats.validation.nested import in_turn, nested_table


def pool(fits: Any) -> PooledResults | MarginalEffects:
    """Combine the analyses of imputed data sets by Rubin's rules, as R's ``mice::pool`` does.

    Parameters
    ----------
    fits : list
        Two or more fits of one formula, from `svcr` or `aft`. Or the results of the same call of
        ``marginal`` on each.

    Returns
    -------
    PooledResults
        Or, for standardised effects, a `MarginalEffects`.
    """
    each: list[Any] = list(fits) if np.iterable(fits) else [fits]
    is_one_kind = len(set(map(type, each))) == 1
    if len(each) < 2 or not is_one_kind or not isinstance(each[0], Results | MarginalEffects):
        raise ValueError(
            "pool needs a list of two or more fits of one kind, or of results of marginal."
        )
    models = [one.predictive_model for one in each if isinstance(one, Results)]
    forms = {(one.data.provenance.formula, one.data.log) for one in each}
    if len(forms) > 1 or len({(m.causes, m.transitions[0].family) for m in models}) > 1:
        raise ValueError(
            "These differ in their formula or their scale. Fit one model to each copy."
        )
    if len(sizes := {one.data.rows for one in each}) > 1:
        raise ValueError(
            f"These were fitted to {min(sizes):,} to {max(sizes):,} rows. Imputed copies all have "
            "the same, so fill every missing value, and choose no rows by an imputed one."
        )
    if not models:
        return pooled_effects(each)
    for model in models:
        if (own := model.design.columns) != (names := models[0].design.columns):
            raise ValueError(
                f"The fits differ in their coefficients: {sorted(set(names) ^ set(own))[:4]}. "
                "Give each copy the same levels of every factor, in the same order."
            )
    if len({tuple(model.graph.resets) for model in models}) > 1:
        raise ValueError(
            'The fits differ in their clocks. Give each the same, as clock="origin" or "reset".'
        )
    return PooledResults(*models)


def anova(*fits: Results) -> pd.DataFrame:
    """Test nested fits, each against the one before it; or one fit's terms, added in turn.

    It is the larger fit's score test of whatever the smaller leaves out, or Wald's for an ``s()``
    term. So it allows for clusters and weights, and can set ``s(x)`` or ``ns(x, 3)`` against ``x``.
    For `aft` fits it is the likelihood ratio or, with clusters or sampling weights, Wald's. The
    fits must have the same rows. With competing risks, it tests all the causes together.

    Returns
    -------
    DataFrame
        A row per fit: its effective ``parameters``, ``loglik`` and ``aic``; and from the second on
        the chi-squared ``statistic``, its ``df`` and its ``pvalue``.
    """
    if not fits or not all(isinstance(fit, Results) for fit in fits):
        raise TypeError("anova takes fits from svcr() or aft().")
    steps = [fit.predictive_model for fit in fits]
    names = [model.data.provenance.formula.partition("~")[2].strip() for model in steps]
    if len(steps) == 1:
        names, steps = ["NULL", *(term.name for term in steps[0].design.terms)], in_turn(steps[0])
    return nested_table(steps).set_axis(names)
