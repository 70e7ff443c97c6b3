"""The left side of a formula."""

from functools import reduce
from typing import Any

import numpy as np

from svcr_stats.arrays import Bools
from svcr_stats.data.columns import Column, plain_text, quoted
from svcr_stats.data.responses import Interval, Surv, holds_cells
from svcr_stats.formula.evaluate import Evaluator, call_checked
from svcr_stats.formula.functions import CONSTANTS
from svcr_stats.formula.syntax import Node

_MOSTLY_MISSING = 0.2  # a status is seldom unknown this often, and a remark is often blank


def read_response(left: Node, evaluator: Evaluator, rows: Bools) -> Interval:
    """Rows outside `rows` are blanked, so that what they hold cannot raise an error."""
    frame = evaluator.frame
    is_column = left.kind == "name" and left.value in frame
    if is_column and holds_cells(cells := frame.series(left.value)):
        evaluator.columns_used[plain_text(left.value)] = None
        return Surv.from_cells(cells.where(rows, None))
    if not left.is_call("Surv", "Interval"):
        if left.kind == "sum" and len(left.args) > 1 and set(left.value) == {"+"}:
            raise ValueError(
                f"The left side {left.label} is ambiguous. Write Surv(time, status) for a censored "
                f"time, or I({left.label}) for the sum."
            )
        return Interval(evaluator.column(left, rows).only(rows))
    names = ["time", "time2", "event", "type"] if left.value == "Surv" else ["lower", "upper"]
    given = dict(left.keywords)
    censored = given.pop("censored", None) if left.value == "Surv" else None
    given |= dict(zip((name for name in names if name not in given), left.args, strict=False))
    if len(given) + (censored is not None) < len(left.children):
        raise ValueError(f"{left.label} has too many arguments. It takes {', '.join(names)}.")
    arguments: dict[str, Any] = {}
    unknown, lost = np.zeros(len(frame), bool), {}
    kind = evaluator.value(given["type"]) if "type" in given else None
    for name, node in given.items():
        if name == "type":
            arguments[name] = kind if isinstance(kind, str) else node.label
            continue
        column = evaluator.column(node, rows)
        is_second = name == "time2" and "event" not in given and kind in (None, "right", "left")
        is_status = name == "event" or is_second
        # NaN is an open end, unless it is not known which value the bound should take.
        undecided = column.missing & reduce(np.logical_or, evaluator.context.undecided, unknown)
        unknown |= undecided
        lost[name] = column.missing if is_status else undecided
        arguments[name] = column if is_status and kind != "interval" else column.only(rows)
    measured = [~v.missing for k, v in arguments.items() if k != "type"]
    for name, missing in lost.items():
        _check_no_lost_blanks(given[name], evaluator, rows & np.any(measured, axis=0), missing)
    if unknown.any() and (left.value == "Interval" or kind == "interval2"):
        arguments |= {name: arguments[name].only(~unknown) for name in lost}
    if censored is not None:
        arguments["censored"] = _label(censored, evaluator)
    return call_checked(Surv if left.value == "Surv" else Interval, left, **arguments)


def _label(node: Node, evaluator: Evaluator) -> Any:
    is_bare = node.kind == "name" and node.value not in CONSTANTS
    if is_bare or isinstance(value := evaluator.value(node), Column):
        raise ValueError(f'censored must be a value of the status, such as "{node.label}" or 0.')
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_no_lost_blanks(node: Node, evaluator: Evaluator, rows: Bools, lost: Bools) -> None:
    """pandas reads a blank remark as missing, and the rows without one would vanish."""
    for name in node.names if (rows & lost).any() else ():
        if name not in evaluator.frame or not (column := evaluator.frame.column(name)).is_coded:
            continue
        gaps = rows & lost & column.with_blanks().missing
        codes = column.with_blanks().data[rows].dropna().unique()
        has_symbol = any(not str(code)[:1].isalnum() and code != "" for code in codes)
        is_flag = len(codes) == 1 or has_symbol
        if gaps.any() and (is_flag or gaps.sum() > _MOSTLY_MISSING * rows.sum()):
            raise ValueError(
                f"{name!r} is missing in {gaps.sum():,} of {rows.sum():,} rows, the first being "
                f"{column.index[gaps][:4].tolist()}, so {node.label} would leave them out. If an "
                'empty cell means no remark, use fillna("") on the column. If it means unknown, '
                f'say subset="!is.na({quoted(name)})".'
            )
