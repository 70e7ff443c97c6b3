"""What every fit can say of a whole population: effects, forecasts, and how well it predicts."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from svcr_stats.data.frames import is_series
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.populations import FittedCodes, level_codes, read_subgroups, set_to_levels
from svcr_stats.effects.standardising import standardise
from svcr_stats.formula.outcomes import read_others
from svcr_stats.predictions.forecasting import Forecast, forecast, read_units
from svcr_stats.predictions.lazy import in_rows
from svcr_stats.results.curves import per_subject
from svcr_stats.results.lives import Lives
from svcr_stats.samples.pieces import first_pieces
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.validation.held_out import HeldOut
from svcr_stats.validation.scores import Validation, validate


class Analyses(Lives):
    @abstractmethod
    def _learnt_again(self, sample: Sample) -> Any:
        """A fit to other rows, with every choice made afresh."""

    def forecast(
        self,
        new: Any,
        within: Any,
        given: Any = None,
        *,
        by: Any = None,
        weights: Any = None,
        cause: Any = None,
        alpha: float = 0.05,
    ) -> Forecast:
        """How many of the units in `new` will have the event, with limits.

        Parameters
        ----------
        new : DataFrame
            The units that are still at risk. Each can fail once, and is not replaced.
        within : float, list, str or Series
            One or more lengths of time to look ahead. A column's name or a Series gives each unit
            its own, such as what is left of a warranty.
        given, cause : optional
            As for `predict_risk`: each unit's age, and the cause that counts.
        by : str, list of str or array_like, optional
            Columns of `new`, or a label for each row, for a forecast in each group.
        weights : str or array_like, optional
            How many units each row stands for.
        """
        units = read_units(self, new, by, weights)
        if isinstance(within, str) or is_series(within):
            self._check_units(within=within)
            within = per_subject(in_rows(self, new, within), units.rows, "within")
        return forecast(self, units, within, in_rows(self, new, given), cause, alpha)

    def marginal(
        self,
        variable: str,
        *,
        times: ArrayLike | None = None,
        horizon: ArrayLike | None = None,
        levels: Any = None,
        quantity: str = "survival",
        by: Any = None,
        refit: bool = True,
        given: float | None = None,
        cause: Any = None,
        data: Any = None,
        weights: Any = None,
        weight_type: str = "auto",
        alpha: float = 0.05,
    ) -> MarginalEffects:
        """Give everyone each level of `variable` in turn, and average the predictions.

        Each level gets a curve of its own, fitted to its rows, so the effect may change with time.

        Parameters
        ----------
        times, horizon : array_like
            Where to give survival, with any incidence, and the restricted mean. One is needed.
        levels : list, optional
            The values to compare. A factor, or a number with up to six values, has its own.
        quantity : {"survival", "risk", "hazard", "cumulative_hazard"}
            What to give at `times`. A hazard is the population's, among those still at risk.
        by : str or array_like, optional
            Subgroups: a factor of the model, or a label for each row that the fit was given.
        refit : bool
            If False, the fit's curves are used as they stand. So they are for a fit without its
            rows, and for a variable that has no short list of levels.
        given : float, optional
            Among those who would be alive at this time: a row counts by its chance of that.
        cause : optional
            With competing risks, the one to give at `times`. A restricted mean is always the time
            free of every cause.
        data, weights, weight_type : optional
            The population, and its weights as for `svcr`. By default it is the fitted rows, with
            their weights and clusters. A subject in pieces counts once, by its first.
        """
        if data is None and (weights is not None or weight_type != "auto"):
            raise ValueError(
                "weights and weight_type go with data. The fitted rows keep their own."
            )
        if data is None:
            people = first_pieces(self.sample)
        else:
            people = read_others(
                self.design,
                self.data.provenance,
                data,
                outcomes=False,
                weights=weights,
                weight_type=weight_type,
            )
        settings = set_to_levels(self, people, variable, levels)
        subgroups, of_fitted = read_subgroups(self, people, variable, by, is_fitted=data is None)
        if refit and hasattr(self, "sample") and self.design.variables[variable].levels:
            codes = level_codes(self.sample, variable, list(settings))
            subgroups = replace(subgroups, fitted=FittedCodes(codes, of_fitted))
        asked = {"times": times, "horizon": horizon, "given": given, "cause": cause}
        return standardise(
            self, people, variable, settings, subgroups, **asked, quantity=quantity, alpha=alpha
        )

    def validate(
        self,
        data: Any = None,
        times: ArrayLike | None = None,
        *,
        cv: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        cause: Any = None,
        y: Any = None,
        weights: Any = None,
        weight_type: str = "auto",
        entry: Any = None,
        censoring: str = "auto",
        alpha: float = 0.05,
    ) -> Validation:
        """Score the predictions on other data or by cross-validation, with confidence limits.

        Parameters
        ----------
        data : DataFrame, optional
            With the covariates and the response, and any cluster. Without it or `cv` the fitted
            rows are scored, which flatters the model; any frailty then takes each for a new
            group's.
        times : array_like, optional
            By default the median time of the events. After late entry they count from the entry.
        cv : int, splitter or list, optional
            Folds, as for `svcr`. Each is scored by a model that is fitted to the others, with its
            kernel, penalty, scale and spread chosen again.
        seed, n_jobs : int, optional
            For the folds, and joblib's number of workers for them.
        cause : optional
            With competing risks, the one to score.
        y : Surv or Interval, optional
            The outcomes, if they are not in `data` under the formula's names.
        weights, weight_type, entry : optional
            As for `svcr`. The fit's own are not carried over.
        censoring : {"auto", "independent"}
            By default it is modelled on the covariates, as far as the data show that it depends on
            them. ``"independent"`` weighs every row by one Kaplan-Meier curve.
        """
        score = partial(validate, times=times, cause=cause, alpha=alpha, censoring=censoring)
        if cv is None and (seed or n_jobs is not None):
            raise ValueError("seed and n_jobs go with cv.")
        if cv is not None and data is not None:
            raise ValueError("cv holds out the fitted rows in turn. Give data or cv, not both.")
        if data is None:
            if any(given is not None for given in (y, weights, entry)):
                raise ValueError("y, weights and entry go with data.")
            if cv is not None:
                return score(HeldOut.by_folds(self, cv, seed, n_jobs))
            return score(HeldOut.of(self, as_new_groups(self.sample.as_read)))
        if self.data.late and not self.data.provenance.in_pieces and entry is None and y is None:
            raise ValueError('The model had late entry. Give entry too, or entry="0" for none.')
        reading = {"y": y, "weights": weights, "weight_type": weight_type, "entry": entry}
        rows = read_others(self.design, self.data.provenance, data, outcomes=True, **reading)
        codes = self.data.provenance.event_code, rows.provenance.event_code
        if codes[0].endswith("= 2") and codes[1].endswith("= 1") and rows.y.exact.all():
            raise ValueError(
                f"The model's event was {codes[0]}, and here every status is 1, which meant "
                "censored. If these are all events, give them as y."
            )
        if rows.provenance.unit != self.data.provenance.unit and not self.data.provenance.unit:
            raise ValueError("The response is a duration, but the model's was plain numbers.")
        return score(HeldOut.of(self, rows))
