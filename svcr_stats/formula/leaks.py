"""A term that is made from the outcome, and so would predict it from itself."""

from collections.abc import Iterable

from svcr_stats.formula.functions import CONSTANTS
from svcr_stats.formula.syntax import Node


def check_no_leak(left: Node, terms: Iterable[Node], entry: Iterable[str] = ()) -> None:
    """Refuse terms that use every column of the response's time, or of its status.

    What is known at the start may be used: the columns of `entry` or of a piece's start, a date of
    origin that is subtracted, and a size that the response is divided by.
    """
    if not left.is_call("Surv", "Interval"):
        return
    named = dict(left.keywords)
    slots = [slot for slot in ("time", "time2", "event") if slot not in named]
    named |= dict(zip(slots, left.args, strict=False))
    is_interval = "type" in named and "interval" in named["type"].text
    if named.keys() >= {"time", "time2", "event"} and not is_interval:
        entry = [*entry, *named.pop("time").names]
    arguments = [node for slot, node in named.items() if slot not in ("type", "censored")]
    used = {name: term for term in terms for name in term.names}
    for argument in arguments:
        own = set(_own_columns(argument)) - set(entry)
        own -= set() if argument.kind == "name" else set(CONSTANTS)
        if own and own <= used.keys():
            raise ValueError(
                f"The term {used[min(own)].label} is made from {min(own)!r}, which is part of the "
                "response and is not known at the start, so the fit would explain the outcome by "
                "itself. Leave it out. For a covariate that changes with time, cut follow-up into "
                "pieces and use each piece's start."
            )


def _own_columns(node: Node) -> list[str]:
    parts = node.children
    if node.kind == "sum":
        parts = [part for sign, part in zip(node.value, parts, strict=True) if sign == "+"] or parts
    elif node.kind == "operator" and node.value == "/" and parts[0].names:
        parts = parts[:1]
    return [node.value] if node.kind == "name" else [n for p in parts for n in _own_columns(p)]
