"""Evaluation of an expression on a table. Only columns, constants and listed functions exist."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.columns import Column, plain_text
from svcr_stats.data.dtypes import read_column
from svcr_stats.data.frames import Frame
from svcr_stats.data.pairing import match_rows
from svcr_stats.formula.factors import CONTRASTS
from svcr_stats.formula.functions import CONSTANTS, FUNCTIONS, UNSUPPORTED
from svcr_stats.formula.syntax import Node
from svcr_stats.formula.values import Basis, Coded, Context, apply_operator

Functions = Mapping[str, Callable[..., Any]]
_signature = cache(inspect.signature)


class Evaluator:
    """Learns its state from `frame`, unless it is handed the `state` that training left."""

    def __init__(
        self,
        frame: Frame,
        functions: Functions,
        state: dict[str, Any] | None = None,
        counts: Floats | None = None,
    ) -> None:
        self.frame, self.functions = frame, functions
        counts = np.ones(len(frame)) if counts is None else counts
        training = state is None
        state = {} if state is None else state
        self.context = Context(frame.index, counts, state, training, whole=frame.whole)
        self.columns_used: dict[str, None] = {}
        self.functions_used: dict[str, None] = {}

    def variable(self, node: Node, rows: Bools) -> Column | Basis | Coded:
        """A term's variable, which must be defined on those of `rows` where its inputs are."""
        self.context.undefined.clear()
        self.context.undecided.clear()
        value = self.value(node)
        if isinstance(value, Coded):
            return value
        if node.kind == "name" and isinstance(value, Column) and value.name == node.label:
            return value
        if not isinstance(value, Basis):
            value = self._at(node).column(value)
        if self.context.undefined:
            missing = np.isnan(value.data).any(1) if isinstance(value, Basis) else value.missing
            wrong = rows & missing & reduce(np.logical_or, self.context.undefined)
            if wrong.any():
                raise ValueError(
                    f"{node.label} is undefined in {wrong.sum():,} rows, the first being "
                    f"{self.frame.index[wrong][:4].tolist()}: the log or root of a negative "
                    "number, or 0/0. Correct those rows, or change the term."
                )
        if isinstance(value, Basis):
            return value
        return replace(value, name=node.label, is_computed=node.kind != "name")

    def column(self, node: Node, rows: Bools) -> Column:
        return self._at(node).column(self.variable(node, rows))

    def value(self, node: Node) -> Any:
        if node.kind == "constant":
            return node.value
        if node.kind == "name":
            return self._lookup(node)
        if node.kind == "call":
            return self._call(node)
        values = [self.value(arg) for arg in node.args]
        if node.kind == "operator":
            return apply_operator(self._at(node), node.value, *values)
        total = values[0]
        if node.value[0] == "-":
            total = apply_operator(self._at(node), "-", 0.0, total)
        for sign, value in zip(node.value[1:], values[1:], strict=True):
            total = apply_operator(self._at(node), sign, total, value)
        return total

    def _at(self, node: Node) -> Context:
        return replace(self.context, key=node.key, label=node.label)

    def _lookup(self, node: Node) -> Any:
        name = node.value
        # A column called T or pi wins, and goes on winning, or losing, in new data.
        if name in CONSTANTS and self._at(node).remember(lambda: name not in self.frame):
            return CONSTANTS[name]
        self.columns_used[plain_text(name)] = None
        return self.frame.column(name)

    def _call(self, node: Node) -> Any:
        name = node.value
        if name in self.functions:
            return self._call_users(node)
        if name in UNSUPPORTED:
            raise ValueError(f"Cannot use {node.label}. {UNSUPPORTED[name]}")
        function = FUNCTIONS.get(name.replace("numpy.", "np."))
        if function is None:
            near = get_close_matches(name[:50], [*FUNCTIONS, *self.functions, "Surv", "Interval"])
            raise ValueError(
                f"{name}() is not a function that a formula can use. "
                + (f"Did you mean {' or '.join(near)}? " if near else "")
                + f"To supply your own, pass functions={{{name!r}: ...}}."
            )

        def read(arg: Node) -> Any:
            is_contrast = name == "C" and arg is not node.children[0] and arg.value in CONTRASTS
            return CONTRASTS[arg.value] if is_contrast and not arg.children else self.value(arg)

        args = [read(arg) for arg in node.args]
        keywords = {key.replace(".", "_"): read(arg) for key, arg in node.keywords}
        return call_checked(function, node, self._at(node), *args, **keywords)

    def _call_users(self, node: Node) -> Any:
        self.functions_used[node.value] = None
        missing = np.zeros(len(self.frame), bool)

        def plain(arg: Node) -> Any:
            value = self.value(arg)
            if isinstance(value, Column):
                np.logical_or(missing, value.missing, out=missing)
                cells = value.data.astype(object) if value.is_coded else value.data
                return pd.Series(cells, copy=True)
            return int(value) if isinstance(value, float) and value.is_integer() else value

        args, keywords = map(plain, node.args), {key: plain(arg) for key, arg in node.keywords}
        result = self.functions[node.value](*args, **keywords)
        if np.ndim(result) not in (1, 2) or len(result) != len(missing):
            raise ValueError(
                f"{node.label} must return a value, or a row of numbers, for each row."
            )
        if isinstance(result, pd.Series | pd.DataFrame):  # its arguments were numbered from 0
            numbered = pd.RangeIndex(len(missing))
            what = f"{node.label} and its arguments"
            result = result.iloc[match_rows(numbered, result.index, what, is_column=True)]
        if np.ndim(result) == 2:
            return Basis(np.where(missing[:, None], np.nan, np.asarray(result, dtype=float)))
        column = read_column(result, node.label).only(~missing)
        return replace(column, name=node.label, index=self.frame.index, labels=None)


def call_checked(function: Callable[..., Any], node: Node, /, *args: Any, **keywords: Any) -> Any:
    """Call `function`, turning a mismatch of arguments into a message about the formula."""
    signature = _signature(function)
    # As in R, arguments without names fill the places that the named ones leave.
    places = [n for n, p in signature.parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    free = [name for name in places if name not in keywords]
    if keywords and "context" not in keywords and len(args) <= len(free):
        args, keywords = (), dict(zip(free, args, strict=False)) | keywords
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        names = ", ".join(name for name in signature.parameters if name != "context")
        raise ValueError(f"Cannot read {node.label}: {error}. It takes {names}.") from None
    return function(*args, **keywords)
