"""What is left of each unit's life: its risk from its own age, its mean, and draws of it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.data.arguments import (
    check_choice,
    check_whole,
)
from svcr_stats.distributions.means import mean_and_tails
from svcr_stats.exceptions import ExtrapolationWarning, warn
from svcr_stats.predictions.lazy import in_rows, lazily
from svcr_stats.predictions.prediction import UNSEEN_SHARE, Estimates, Means, Risks
from svcr_stats.predictions.quantities import HAZARDS, Quantity
from svcr_stats.results.curves import BLOCK, NODES, Curves, per_subject
from svcr_stats.samples.sample import Rows


class Lives(Curves):
    def _risk(self, rows: Rows, within: Floats, given: Any, cause: Any) -> Quantity:
        """`within` has a row for all subjects or a row each."""
        if np.any(within < 0) or np.isinf(within).any():
            raise ValueError("within must be a finite length of time, 0 or more.")
        if cause is None and (own := self.data.provenance.cause):
            raise ValueError(f"A risk needs every cause. Ask the whole fit, with cause={own!r}.")
        name = "risk" if cause is None else "incidence"
        quantity = self._quantity(name, rows, within, given, self._cause(cause))
        start = self.data.origin if quantity.given is None else quantity.given
        return self._alive_at_first(replace(quantity, at=start + within))

    def _alive_at_first(self, risk: Quantity) -> Quantity:
        """A model may let a time be negative, but a unit is alive when it is new."""
        if self.data.log or self.data.is_measurement:
            return risk
        ages = np.zeros((1, 1)) if risk.given is None else risk.given
        return replace(risk, given=np.maximum(ages, 0))

    def _risk_of_rows(self, rows: Rows, within: Any, given: Any, cause: Any) -> Quantity:
        self._check_units(within=within)
        return self._risk(rows, per_subject(within, rows, "within"), given, cause)

    @lazily
    def predict_risk(
        self, new: Any = None, within: Any = None, given: Any = None, *, cause: Any = None
    ) -> pd.Series:
        """Each row's chance of an event in the next stretch of time, from its own age.

        For limits, give `get_prediction` the same arguments.

        Parameters
        ----------
        within : float, str or array_like
            The length of the stretch.
        given : float, str or array_like, optional
            The time already survived; by default none. Either may name a column of `new`.
        cause : optional
            With competing risks, the one that counts. By default any does.
        """
        if within is None:
            raise TypeError("predict_risk needs within, the length of time to look ahead.")
        quantity = self._risk_of_rows(rows := self._rows(new), within, given, cause)
        return pd.Series(self._values(quantity, rows)[:, 0], rows.index, name="risk")

    def _mean(self, rows: Rows, given: Any) -> tuple[Quantity, Floats, Floats]:
        """With its values, and the share of each that lies outside the data.

        That is a share of the life that remains or, for a response that is no time, of the range
        of the data.
        """
        quantity, data = self._quantity("mean", rows, np.full((1, 1), np.inf), given), self.data
        seen = max(data.origin, data.first_entry), data.follow_up
        values, tails = np.empty((2, len(rows), 1))
        for cut in row_blocks(len(rows), BLOCK // NODES):
            causes, since = self._distributions(rows.part(cut)), quantity.take(cut).given
            values[cut], tails[cut] = mean_and_tails(causes, since, seen)
        whole = values - (0 if quantity.given is None else np.maximum(quantity.given, 0))
        whole = whole if data.log else tails + data.follow_up - data.origin
        with np.errstate(invalid="ignore", divide="ignore"):
            return quantity, values, np.minimum(np.where(np.isinf(values), 1, tails / whole), 1)

    def _named_quantity(
        self, name: str, rows: Rows, times: Any, within: Any, given: Any, cause: Any = None
    ) -> Estimates:
        """For `get_prediction`."""
        check_choice("quantity", name, [*HAZARDS, "risk", "mean"])
        if (name == "risk") != (within is not None) or (name == "risk" and times is not None):
            raise ValueError('within goes with quantity="risk", in place of times.')
        if name == "risk":
            risk = self._risk_of_rows(rows, within, given, cause)
            if cause is not None:
                return self._with_limits(risk, rows)
            hazards = self._with_limits(replace(risk, name="cumulative_hazard"), rows)
            return Risks(**vars(hazards))
        if name != "mean":
            return self._with_limits(self._hazard(name, rows, times, given, cause), rows)
        if times is not None or cause is not None:
            raise ValueError('quantity="mean" takes neither times nor a cause.')
        quantity, _, unseen = self._mean(rows, given)
        horizon = np.fmax([[self.follow_up]], -np.inf if quantity.given is None else quantity.given)
        restricted = self._with_limits(replace(quantity, name="rmst", at=horizon), rows)
        return Means(
            **vars(self._with_limits(quantity, rows)), unseen=unseen, restricted=restricted
        )

    @lazily
    def predict_mean(self, new: Any = None, given: Any = None) -> pd.Series:
        """The mean ``E[T | T > given]``. Less `given`, it is the mean life that remains.

        It is infinite where the fitted tail is too heavy to have one. An `ExtrapolationWarning`
        says if over 5% of any mean lies outside the data; `predict_rmst` needs no such tail. For
        limits and each row's mark, give `get_prediction` ``quantity="mean"``.
        """
        rows = self._rows(new)
        _, values, unseen = self._mean(rows, given)
        if count := np.sum(unseen > UNSEEN_SHARE):
            warn(
                f"For {count:,} of {len(rows):,} rows, the mean rests on a tail that the data do "
                f"not show: up to {np.nanmax(unseen):.0%} of it lies outside them. They end at "
                f"{self.follow_up:,.6g}, and a mean restricted to that horizon needs no such tail.",
                ExtrapolationWarning,
            )
        return pd.Series(values[:, 0], rows.index, name="mean")

    def simulate(
        self, new: Any = None, size: int = 1, seed: Any = None, given: Any = None
    ) -> pd.DataFrame:
        """Responses drawn from each row's predicted curve: a row per subject, a column per draw.

        The draws are independent, uncensored, and take the fit as true. With competing risks the
        table has two blocks, ``["time"]`` and ``["cause"]``.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            Without one, each call gives new draws.
        given : float, str or array_like, optional
            The time already survived, which every draw then exceeds.
        """
        check_whole("size", size, 1)
        rows, rng = self._rows(new), np.random.default_rng(seed)
        asked = self._quantity(
            "quantile", rows, np.broadcast_to(0.5, (1, size)), in_rows(self, new, given)
        )
        times, first = np.empty((len(rows), size)), np.empty((len(rows), size), np.int16)
        for cut in row_blocks(len(rows), BLOCK // size + 1):
            causes, since = self._distributions(rows.part(cut)), asked.take(cut).given
            # The first of independent times has the hazards of all the causes.
            each = np.array([d.quantile(rng.random(times[cut].shape), since) for d in causes])
            times[cut], first[cut] = each.min(axis=0), each.argmin(axis=0)
        table = pd.DataFrame(times, rows.index, pd.RangeIndex(size, name="draw"), copy=False)
        if not hasattr(self, "causes"):
            return table
        names = pd.DataFrame(np.array(list(self.causes))[first], table.index, table.columns)
        return pd.concat({"time": table, "cause": names.where(~np.isnan(times))}, axis=1)
