"""The functions that a formula may call. Each takes the `Context` and then its own arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.data.columns import Column
from svcr_stats.data.dtypes import read_column
from svcr_stats.formula import bases, factors
from svcr_stats.formula.values import Context, as_date, as_floats, as_list, relabel, whole_number

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "True", "T"), True),
    **dict.fromkeys(("FALSE", "False", "F"), False),
    **dict.fromkeys(("NA", "NaN", "NA_real_", "np.nan"), np.nan),
    **dict.fromkeys(("Inf", "np.inf"), np.inf),
    **dict.fromkeys(("pi", "np.pi"), np.pi),
    **dict.fromkeys(("NULL", "None")),
}

_FOR_SMOOTHS = "For a smooth term use s(x), s(x, z) or ns(x, df)."
_FOR_RESPONSES = "Surv() and Interval() must be the formula's whole left side."
UNSUPPORTED = {
    "tt": "Effects that change with time are not supported.",
    **dict.fromkeys(("pspline", "rcs", "cr", "te", "ti"), _FOR_SMOOTHS),
    "ridge": "Every term has a ridge penalty already: set its strength with C.",
    **dict.fromkeys(("Surv", "Interval"), _FOR_RESPONSES),
    **dict.fromkeys(("offset", "cluster"), "offset() and cluster() must be terms of their own."),
}


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, x: context.compute(function, x)


def _parallel(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, x, *others: context.compute(lambda *v: reduce(function, v), x, *others)


def _log(context: Context, x: Any, base: Any = math.e) -> Any:
    """As in R, a power of 2 or of 10 has an exact log to that base."""
    if isinstance(base, float) and base in (2, 10):
        return context.compute(np.log2 if base == 2 else np.log10, x)
    return context.compute(lambda value, of: np.log(value) / np.log(of), x, base)


def _rounding(rule: Callable[[Floats, int], Floats]) -> Callable[..., Any]:
    def rounded(context: Context, x: Any, digits: Any = 0.0) -> Any:
        places = whole_number(digits, f"digits in {context.label}", -15, 15)
        return context.compute(lambda value: rule(value, places), x)

    return rounded


def _round_as_r(value: Floats, places: int) -> Floats:
    """The nearer of the two candidates as they are stored, and the even one at a true tie."""
    size, power = np.abs(value), 10.0**places
    steps = np.floor(size * power)
    down, up = steps / power, np.ceil(size * power) / power
    lower = (size - down < up - size) | ((size - down == up - size) & (steps % 2 == 0))
    return np.where(size * power < 1e15, np.sign(value) * np.where(lower, down, up), value)


def _as_day(context: Context, x: Any) -> Column:
    column = as_date(context, x)
    return replace(column, data=np.floor(column.data))


def _as_numeric(context: Context, x: Any) -> Any:
    """As in R, a category becomes its level's position, from 1."""
    column = context.column(x)
    if not context.remember(lambda: column.kind == "category"):
        return context.make("number", column.numbers())
    codes = factors.known_codes(column, context.levels_of(lambda: column))
    return context.make("number", np.where(column.missing, np.nan, codes + 1))


def _text(change: Callable[[str], str]) -> Callable[..., Any]:
    def convert(context: Context, x: Any) -> Column:
        cells = context.column(x).with_blanks().categories().astype(object)
        values = pd.Series(cells, context.index)
        return read_column(values.map(lambda v: change(str(v)), na_action="ignore"), context.label)

    return convert


def _ifelse(context: Context, test: Any, yes: Any, no: Any) -> Any:
    chosen = context.column(test).numbers()
    context.undecided.append(np.isnan(chosen))
    first, second = context.column(yes).with_blanks(), context.column(no).with_blanks()
    if first.is_coded or second.is_coded:
        a, b = first.categories(), second.categories()
        otherwise = np.where(b.codes < 0, -1, b.codes + len(a.categories))
        codes = np.where(np.isnan(chosen), -1, np.where(chosen != 0, a.codes, otherwise))
        return _text(str)(context, relabel(context, codes, [*a.categories, *b.categories]))
    values = np.where(np.isnan(chosen), np.nan, np.where(chosen != 0, first.data, second.data))
    kinds = {side.kind for side in (first, second) if not side.missing.all()}
    return context.make(kinds.pop() if len(kinds) == 1 else "number", values)


def _moments(context: Context, x: Any, ddof: int, center: Any = True) -> list[float]:
    """The mean, or the `center` if that is a number; and the standard deviation about it."""
    values, counts = context.observed(context.column(x).numbers())
    mean = np.average(values, weights=counts) if center is True else context.numbers(center)
    variance = counts @ (values - mean) ** 2 / max(counts.sum() - ddof, 1)
    return [float(mean), float(np.sqrt(variance))]


def _scaled(ddof: int) -> Callable[..., Any]:
    def scale(context: Context, x: Any, center: Any = True, scale: Any = True) -> Any:
        def learn() -> list[float]:
            shift, spread = _moments(context, x, ddof, center)
            return [shift, float((spread if scale is True else context.numbers(scale)) or 1)]

        if not all(isinstance(option, bool | float) for option in (center, scale)):
            raise ValueError(f"center and scale in {context.label} are TRUE, FALSE or a number.")
        shift, spread = context.remember(learn)
        return context.compute(lambda value: (value - shift) / spread, x)

    return scale


def _summary(compute: Callable[[Context, Any], Any]) -> Callable[..., Any]:
    """One number from the training data. By default, missing values are passed over."""

    def summarise(context: Context, x: Any, *, na_rm: Any = True) -> Any:
        _check_na_rm(context, x, na_rm)
        return context.remember(lambda: compute(context, x))

    return summarise


def _check_na_rm(context: Context, x: Any, na_rm: Any) -> None:
    if context.training and not context.flag(na_rm, "na.rm") and context.column(x).missing.any():
        raise ValueError(f"{context.label} is missing, since some values are. Use na.rm = TRUE.")


def _percentile(share: float) -> Callable[..., Any]:
    return _summary(lambda context, x: context.quantiles(context.column(x).numbers(), share))


def _quantile(context: Context, x: Any, probs: Any = None, *, na_rm: Any = True) -> Any:
    _check_na_rm(context, x, na_rm)
    shares = as_floats([0.0, 0.25, 0.5, 0.75, 1.0] if probs is None else probs, "probs")
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"probs in {context.label} must lie between 0 and 1.")
    values = context.remember(lambda: context.quantiles(context.column(x).numbers(), shares))
    return values[0] if len(values) == 1 else values


_POWERS = ("exp", "expm1", "log1p", "log2", "log10", "sqrt", "square")
_STEPS = ("abs", "sign", "floor", "ceil", "trunc")
_ANGLES = ("sin", "cos", "tan", "tanh")
_MATHS = {name: _elementwise(getattr(np, name)) for name in (*_POWERS, *_STEPS, *_ANGLES)}
_MATHS |= {"log": _log, "round": _rounding(_round_as_r)}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_MATHS,
    **{f"np.{name}": function for name, function in _MATHS.items()},
    "np.round": _rounding(np.round),
    "ceiling": _MATHS["ceil"],
    "plogis": _elementwise(special.expit),
    "qlogis": _elementwise(special.logit),
    "np.power": lambda context, x, power: context.compute(np.power, x, power),
    "np.clip": lambda context, x, low, high: context.compute(np.clip, x, low, high),
    **dict.fromkeys(("pmin", "np.minimum"), _parallel(np.minimum)),
    **dict.fromkeys(("pmax", "np.maximum"), _parallel(np.maximum)),
    "I": lambda context, x: x,
    "c": lambda context, *parts: [item for part in parts for item in as_list(part)],
    **dict.fromkeys(("ifelse", "np.where"), _ifelse),
    **dict.fromkeys(
        ("is.na", "np.isnan"),
        lambda context, x: context.make("logical", context.column(x).missing * 1.0),
    ),
    "as.numeric": _as_numeric,
    "as.integer": lambda context, x: context.compute(np.trunc, _as_numeric(context, x)),
    "as.logical": lambda context, x: context.compute(lambda v: v != 0, x, kind="logical"),
    "as.character": _text(str),
    "as.Date": _as_day,
    "tolower": _text(str.lower),
    "toupper": _text(str.upper),
    **dict.fromkeys(("mean", "np.mean"), _summary(lambda context, x: _moments(context, x, 1)[0])),
    "sd": _summary(lambda context, x: _moments(context, x, 1)[1]),
    "np.std": _summary(lambda context, x: _moments(context, x, 0)[1]),
    **dict.fromkeys(("min", "np.min"), _percentile(0)),
    **dict.fromkeys(("median", "np.median"), _percentile(0.5)),
    **dict.fromkeys(("max", "np.max"), _percentile(1)),
    "quantile": _quantile,
    "scale": _scaled(ddof=1),
    "standardize": _scaled(ddof=0),
    "center": lambda context, x: _scaled(ddof=0)(context, x, True, False),
    "s": bases.smooth,
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    **dict.fromkeys(("factor", "droplevels"), factors.factor),
    "as.factor": factors.as_factor,
    "ordered": factors.ordered,
    "as.ordered": factors.as_ordered,
    "relevel": factors.relevel,
    "cut": factors.cut,
    **dict.fromkeys(("strata", "frailty"), factors.strata),
    "C": factors.with_contrasts,
    "Treatment": factors.treatment,
    "contr.treatment": factors.contr_treatment,
}
