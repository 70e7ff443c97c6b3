"""An accelerated failure time model as it is fitted."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats
from svcr_stats.classical.aft import FAMILIES, AFTModel, AFTOptions
from svcr_stats.classical.counted import WITHOUT_FAILURES, count_region, shift_without_failures
from svcr_stats.classical.lifelines_fits import family_estimates
from svcr_stats.classical.likelihood import fit_family
from svcr_stats.classical.region import likelihood_region
from svcr_stats.data.time_scale import on_scale
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.error_model.model import Spread
from svcr_stats.exceptions import warn
from svcr_stats.hypotheses.constancy import constancy_tests
from svcr_stats.hypotheses.wald import wald_pvalue, wald_statistic
from svcr_stats.inference.clusters import effective_clusters, withheld
from svcr_stats.inference.coefficients import MIN_EVENTS_FOR_TESTS, too_few_events
from svcr_stats.inference.doubts import doubts_of_rounding, unit_sd_of
from svcr_stats.inference.few_events import FEW_FAILURES, CountRegion, LikelihoodRegion
from svcr_stats.inference.repeats import heterogeneity
from svcr_stats.inference.sandwich import meat
from svcr_stats.models.svcr import fit_svcr
from svcr_stats.models.transition import Transition
from svcr_stats.samples.description import data_notes
from svcr_stats.samples.info import data_info
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.rounding import find_rounding
from svcr_stats.samples.sample import Sample, check_classical
from svcr_stats.samples.table import NO_COLUMNS, Table
from svcr_stats.specification.error_forms import spread_terms
from svcr_stats.specification.identification import (
    NO_MAXIMUM,
    Identification,
    check_not_wide,
    identify,
    independent_columns,
    unknown_scales,
)
from svcr_stats.specification.options import Options
from svcr_stats.threads import cached_property


class FittedAFT(AFTModel):
    """By maximum likelihood; or with lifelines' estimates, of which ours are the start."""

    chooser: Callable[[Sample], Transition] | None = None  # of the family, if the data chose it

    def __init__(self, sample: Sample, by_lifelines: bool = False, **options: Any) -> None:
        self.options, self.design = AFTOptions(**options), sample.design
        is_known = bool(self.options.known_scale)
        self.rows = on_scale(sample, FAMILIES[self.family][1], knows_spread=is_known)
        check_classical(self.rows, "The AFT model", takes_spread=True)
        if self.design.columns or not is_known:
            check_not_wide(self.rows)
        ties = find_rounding(InMemory([self.rows]), self.rows, self.rounding)
        self.ties, self.steps, self.data = ties.words, ties.steps, data_info(self.rows)
        self.doubts = doubts_of_rounding(ties, self.data.log)
        self.unit_sd = unit_sd_of(ties, self.data.log)
        self._read = ties.read(self.rows) if ties.words else self.rows
        self._is_plain = not self.data.clusters and self.rows.weights_are_counts

        terms = spread_terms(self.design, sample.provenance, self.options.spread)
        table = Table.of(self._read, ErrorForms(spread=terms).columns)
        self.spread = Spread.of(table.layout, NO_COLUMNS, np.empty(0))
        notes = self._maximise(table, by_lifelines) if self.data.events else self._bound(table)
        self.notes = (*notes, *data_notes(self.data, ties=self.ties))
        fitted = self.distribution(self._read)
        self.llf = float(self._read.weights @ fitted.log_likelihood(self._read.y))
        self.aic = 2 * self._size - 2 * self.llf

    def _maximise(self, table: Table, by_lifelines: bool) -> list[str]:
        """Set the estimates and their covariance; and give the notes on them."""
        sample, errors, layout = self._read, FAMILIES[self.family][0], table.layout
        scale, names = self.options.known_scale, self.design.columns
        known = identify(table, names, free_scale=not scale)
        if clusters := self.data.clusters:
            known = withheld(known, effective_clusters(table, clusters), names)
        self.identification, scaling = known, layout.spread_moments.scaling()
        X, Z = known.scaling(sample.X), scaling(sample.covariates(layout.spread_columns))
        used, in_spread = independent_columns(X), independent_columns(Z)
        everywhere = Spread.of(layout, in_spread, np.zeros(len(in_spread)))
        if unknown_scales(table.chunks, everywhere):
            raise ValueError(
                "A level of the spread has no failures, which leaves its scale unknown. Leave its "
                "rows out of this fit, merge it with another, or make the spread a line."
            )
        given = sample.target, X[:, used], sample.counts, errors
        found = fit_family(*given, scale, Z[:, in_spread])
        covariance = found.covariance if self._is_plain else meat(found.influence, sample)
        params = family_estimates(*given, found.params) if by_lifelines else found.params
        # Aliased columns stay at zero with no variance.
        size, count = X.shape[1] + 2, len(in_spread)
        place = np.eye(size)[:, [0, *(used + 1), -1]]
        place = block_diag(place, np.diag(1 / scaling.scale[in_spread]))
        self.estimates, self.joint = (place @ params)[:size], place @ covariance @ place.T
        spread = Spread.of(layout, in_spread, params[len(params) - count :])
        self.spread = replace(spread, low=np.full(count, -np.inf), high=np.full(count, np.inf))
        self._influence, self._size = found.influence @ place.T, len(params) - bool(scale)
        has_maximum = NO_MAXIMUM not in known.notes
        self.converged = found.converged and has_maximum
        if has_maximum and not self.converged:
            warn(f"The {self.family} model did not converge. Use fewer terms, or another one.")
        why = "" if self._is_counted else too_few_events(table.events)
        if why or not has_maximum:
            self.joint[:] = np.nan
        notes = [f"No standard errors or p-values: {why}."] * bool(why)
        return [*notes, *known.notes, *self._test_of_spread(found.gain)]

    def _bound(self, table: Table) -> list[str]:
        """The same, where there are no failures."""
        none, scale = np.empty((1, 0)), self.options.known_scale or 1.0
        self.identification = Identification(table.layout.scaling, none, (), none)
        self.estimates = np.array([table.last, np.log(scale)])
        self.estimates[0] += shift_without_failures(self.distribution(self._read), self._read)
        self.joint = np.diag([scale**2 / WITHOUT_FAILURES, 0]) * (1 if self._is_plain else np.nan)
        self._influence, self._size = np.zeros((len(self._read), 2)), 1
        self.converged = True
        return [
            "With no failures there is only a lower limit on life, which is the figure to report. "
            "The estimate is that limit at 50% confidence."
        ]

    def _test_of_spread(self, gain: float) -> list[str]:
        if not ((df := len(self.spread.coef)) and self.has_limits):
            return []
        wald = wald_statistic(self.spread.coef, self.joint[-df:, -df:])[0]
        kind, statistic = ("likelihood ratio", 2 * gain) if self._is_plain else ("Wald", wald)
        p = wald_pvalue(statistic, df, self.df)
        return [f"Test of one scale for all: {kind} {statistic:.2f} on {df} df, p = {p:.3g}."]

    @property
    def _is_counted(self) -> bool:
        """Whether the limits come from the count of failures. For a Weibull of known shape it
        holds all that right-censored times tell; otherwise it serves where too few fail."""
        is_all = FAMILIES[self.family][0] == "extreme" and not any(self.data.by_kind[2:])
        most = 2 * FEW_FAILURES if is_all and not self.ties else MIN_EVENTS_FOR_TESTS
        is_simple = self._is_plain and self.options.known_scale and not self.design.columns
        return bool(is_simple and self.data.events < most)

    @cached_property
    def region(self) -> LikelihoodRegion | CountRegion | None:
        """None with many events or a spread, and where the likelihood is not to be trusted."""
        sample = self._read
        if self._is_counted:
            return count_region(self.distribution(sample), sample, self.data.events)
        is_trusted = self._is_plain and self.converged and self.has_limits
        has_few = 2 * sample.X.shape[1] <= self.data.events < 2 * FEW_FAILURES
        if not (is_trusted and has_few) or len(self.spread.coef):
            return None
        residuals = self.distribution(sample).residuals(sample.y)
        X = self.identification.scaling(sample.X)
        errors, se = FAMILIES[self.family][0], np.sqrt(self.joint[-1, -1])
        return likelihood_region(residuals, X, sample.counts, errors, se)

    @cached_property
    def heterogeneity(self) -> tuple[float, float]:
        is_asked = self.data.repeats
        return heterogeneity(InMemory([self._read]), self.distribution) if is_asked else (0.0, 0.0)

    @property
    def as_fitted(self) -> Sample:
        return self._read

    def influence(self) -> Floats:
        return self._influence

    def constancy(self) -> pd.DataFrame:
        """With the errors' shape learnt, so that a wrong family does not pass for a change."""
        transform = FAMILIES[self.family][1]
        options = Options(transform=transform, spread="constant", rounding=self.rounding)
        return constancy_tests(fit_svcr(self.sample.as_read, options, ()).fit, as_hazards=(False,))

    def refitted(self, sample: Sample, **options: Any) -> "FittedAFT":
        own = asdict(self.options)
        for name in options.keys() - own.keys():
            raise TypeError(f"aft has no option {name!r} to change. It has {', '.join(own)}.")
        return FittedAFT(sample, **own | options)

    def learnt_again(self, sample: Sample) -> Transition:
        return (self.chooser or self.refitted)(sample)
