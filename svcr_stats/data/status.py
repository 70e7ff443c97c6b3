"""The status of a row: an event or not, or which of several competing causes."""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.columns import Column, level_key, recode, show

MAX_CAUSES = 20
_FATAL = ("dea", "die", "dec", "y", "t")  # how a word for the event may begin


def decode_status(status: Column, time: Column, times: str) -> tuple[Floats, str]:
    """1 for an event, 0 if censored or NaN; and the coding, in words.

    `times` is how Surv's arguments before the status were written.
    """
    name = status.spelling
    if status.is_coded:
        levels = status.data.remove_unused_categories().categories
        if pd.to_numeric(pd.Series(levels), errors="coerce").isna().all():
            fatal = [v for v in levels if str(v).lower().startswith(_FATAL)]
            raise ValueError(
                f"The status {status.name!r} is text, with the values "
                f"{', '.join(map(show, levels[:8]))}. Say which is the event, as in "
                f"Surv({times}, {name} == {show((fatal or levels)[0])})."
                + _competing_hint(times, name, list(levels))
            )
    codes = status.numbers()
    if np.all((codes == 0) | (codes == 1)):
        return codes, status.name if status.kind == "logical" else f"{status.name} = 1"
    # The whole column decides, so a subset that holds only 1s of a 1/2 coding is not misread.
    for counted in (codes, codes[~time.missing]):
        seen = np.sort(pd.unique(counted[~np.isnan(counted)]))
        if set(seen) <= {0, 1}:
            return codes, status.name if status.kind == "logical" else f"{status.name} = 1"
        if set(seen) <= {1, 2}:
            return codes - 1, f"{status.name} = 2"
    if len(seen) > 5 or np.any(seen != np.round(seen)) or np.isinf(seen).any():
        odd = ~np.isin(codes, [0, 1]) & ~status.missing
        raise ValueError(
            f"{status.name!r} is not a status: it has {status.cells(odd)}. "
            f'For two bounds write Surv({times}, {name}, type="interval2"); for a time and a '
            "status, the time comes first."
        )
    raise ValueError(
        f"The status {status.name!r} has the values {', '.join(map(show, seen))}, but must be 0/1, "
        f"False/True or 1/2. Say which is the event, as in Surv({times}, {name} == "
        f"{show(2 if 2 in seen else 1 if 1 in seen else seen[-1])})."
        + _competing_hint(times, name, list(seen))
    )


def _competing_hint(times: str, name: str, levels: list[Any]) -> str:
    if len(levels) < 3:
        return ""
    alive = [v for v in levels if str(v).lower().startswith(("cens", "aliv", "no"))]
    return (
        " If the events compete, name the code for censoring: "
        f"Surv({times}, {name}, censored={show((alive or levels)[0])})."
    )


def decode_causes(status: Column, censored: Any) -> tuple[pd.Categorical, str]:
    """Each row's cause, missing if it is censored or unknown; and the coding, in words."""
    if status.kind == "text":
        status.check_one_spelling()
    values = status.categories()
    levels = list(values.categories)
    named = list(censored) if np.ndim(censored) else [censored]
    keys = {level_key(level) for level in named if isinstance(level, str) or pd.notna(level)}
    seen = list(values.remove_unused_categories().categories)
    if len(keys) < len(named) or not keys or not keys <= set(map(level_key, levels)):
        raise ValueError(
            f"censored={censored!r} is not among the values of {status.name!r}, which are "
            f"{', '.join(map(show, levels[:12]))}. Name one of those. If an empty cell means "
            'censoring, fill it first, as with fillna("alive"). If no row is censored, make the '
            "column a category that has such a level."
        )
    causes = [level for level in seen if level_key(level) not in keys]
    if len(causes) > MAX_CAUSES:
        raise ValueError(
            f"{status.name!r} has {len(causes):,} causes, over the limit of {MAX_CAUSES}: "
            f"{status.cells(~status.missing)}. Merge the rare ones."
        )
    words = f"{status.name}, censored if {' or '.join(map(level_key, named))}"
    return recode(values, levels, causes), words


def find_cause(cause: Any, causes: list[Any], name: str = "cause") -> int:
    """Its position. 1, 1.0 and "1" are one cause."""
    keys = list(map(level_key, causes))
    if np.ndim(cause) or cause is None or level_key(cause) not in keys:
        raise ValueError(f"{name} must be one of {', '.join(map(show, causes))}; got {cause!r}.")
    return keys.index(level_key(cause))
