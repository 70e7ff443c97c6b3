"""The options of a fit, checked once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice, check_whole, is_whole
from svcr_stats.data.time_scale import TRANSFORMS
from svcr_stats.formula.reader import READING
from svcr_stats.samples.rounding import ROUNDINGS
from svcr_stats.specification.splits import read_splits

KERNELS = ("linear", "poly", "rbf", "additive", "clinical", "precomputed", "auto")
SOLVERS = ("auto", "features", "dense", "smo", "lowrank")
CRITERIA = ("loglik", "aae", "rank_score")

Tunable = float | Sequence[float] | str | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `svcr_stats.svcr` for what each means."""

    kernel: str | Callable[[Floats, Floats], Floats] = "linear"
    degree: int | Sequence[int] = 2
    gamma: Tunable = None
    coef0: float = 1.0
    C: Tunable = None
    epsilon: float = 0.0
    debias: bool = True
    transform: str = "auto"
    spread: str = "auto"
    rounding: str = "auto"
    standardize: bool = True
    solver: str = "auto"
    cv: Any = 5
    criterion: str = "loglik"
    seed: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.kernel, str) and self.kernel == "polynomial":
            object.__setattr__(self, "kernel", "poly")
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        check_choice("solver", self.solver, SOLVERS)
        check_choice("rounding", self.rounding, ROUNDINGS)
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("transform", self.transform, TRANSFORMS)
        spread = self.spread.strip() if isinstance(self.spread, str) else ""
        if spread not in ("auto", "constant") and not spread.startswith("~"):
            raise ValueError(
                'spread must be "auto", "constant" or a formula such as "~ sex"; got '
                f"{self.spread!r}."
            )
        object.__setattr__(self, "spread", spread)
        for name in ("debias", "standardize"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False; got {getattr(self, name)!r}.")
        for name in ("C", "gamma"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and value == "cv"):
                wanted = 'a positive number, a list of them to choose from, "cv" or None'
                self._check_each(
                    name, lambda v: isinstance(v, Real) and 0 < float(v) < np.inf, wanted
                )
        wanted = "a whole number from 1 to 10"
        self._check_each("degree", lambda v: is_whole(v, 1) and v <= 10, wanted)
        for name in ("epsilon", "coef0"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a number, zero or more; got {value!r}.")
        object.__setattr__(self, "cv", read_splits(self.cv))
        check_whole("seed", self.seed, 0)

    @property
    def solves_by_sums(self) -> bool:
        """Whether lines can be fitted without a dual solver."""
        return bool(self.debias and self.standardize and self.solver == "auto")

    @property
    def searches(self) -> bool:
        """Whether any option of cross-validation is given."""
        has_splits = not (isinstance(self.cv, int) and self.cv == DEFAULTS.cv)
        return has_splits or (self.C, self.gamma, self.criterion) != (None, None, "loglik")

    @property
    def learns_kernel(self) -> bool:
        """With the paper's loss or a search, ``"auto"`` only picks among the fixed kernels."""
        return self.kernel == "auto" and self.debias and not self.searches

    def _check_each(self, name: str, valid: Callable[[Any], Any], wanted: str) -> None:
        value = getattr(self, name)
        values = list(value) if np.ndim(value) == 1 else [value]
        if not values or not all(map(valid, values)):
            raise ValueError(f"{name} must be {wanted}; got {value!r}.")
        if np.ndim(value):
            object.__setattr__(self, name, tuple(sorted(set(values))))

    def updated(self, **changes: Any) -> "Options":
        if not changes:
            return self
        current = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in changes.keys() - current.keys():
            if name in READING:
                raise TypeError(f"{name} belongs with the data: give it to svcr() or to SVCR.")
            if name == "dist":
                raise TypeError("dist has no use here: the errors' shape is learnt. Leave it out.")
            if name in ("cluster", "strata", "frailty", "offset"):
                raise TypeError(f"{name} goes in the formula, as in ~ x + {name}(column).")
            near = " or ".join(get_close_matches(name, current))
            hint = f"Did you mean {near}?" if near else f"Options: {', '.join(current)}."
            raise TypeError(f"{name!r} is not an option of the fit. {hint}")
        return Options(**current | changes)


DEFAULTS = Options()
