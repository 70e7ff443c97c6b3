"""The right side of a formula, expanded into terms and coded, both by formulaic.

formulaic sees only placeholders, so it never evaluates anything that a user wrote.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import comb

import pandas as pd
from formulaic import Formula
from formulaic.parser import DefaultFormulaParser

from svcr_stats.formula.syntax import Node, parse_expression, parse_one_sided

MAX_COLUMNS = 50_000
MAX_INTERACTIONS = 5_000
MAX_FACTORS_IN_A_TERM = 6

_FRAILTIES = ("frailty", "frailty.gaussian", "frailty.gamma")

_NO_INTERCEPT = (
    "The intercept cannot be removed: the solver's constraint and the error model both rest on it. "
    "Leave out the '- 1' or '0 +'."
)

# For each of a block's variables: its number, and whether it is coded by contrasts.
Coding = tuple[tuple[int, bool], ...]


@dataclass
class RightSide:
    variables: list[Node] = field(default_factory=list)
    terms: list[tuple[int, ...]] = field(default_factory=list)  # numbers in `variables`
    offsets: list[Node] = field(default_factory=list)
    cluster: Node | None = None
    strata: list[Node] = field(default_factory=list)
    frailties: list[tuple[Node, ...]] = field(default_factory=list)  # each crosses its variables
    removed: list[Node] = field(default_factory=list)  # named, but in no term


def expand(right: Node, dot: Sequence[str]) -> RightSide:
    """Expand ``*``, ``:``, ``/``, ``^``, ``%in%``, ``-`` and ``.``, which stands for `dot`."""
    skeleton = _Skeleton(dot)
    text, _ = skeleton.write(right, top=True)
    terms = _terms_of(text)
    used = {old: new for new, old in enumerate(sorted({v for term in terms for v in term}))}
    side = skeleton.side
    side.terms = [tuple(used[v] for v in term) for term in sorted(terms, key=len)]
    side.removed = [node for v, node in enumerate(side.variables) if v not in used]
    side.variables = [side.variables[v] for v in used]
    return side


@lru_cache(64)
def _terms_of(skeleton: str) -> tuple[tuple[int, ...], ...]:
    parser = DefaultFormulaParser(include_intercept=False)
    parsed = parser.get_terms(skeleton).root if skeleton else []
    return tuple(tuple(sorted(int(f.expr[1:]) for f in term.factors)) for term in parsed)


def auxiliary_side(formula: str, dot: Sequence[str], model: RightSide | None = None) -> RightSide:
    """The terms of a formula for the spread; then the `model`'s crossed strata and frailties."""
    side = expand(parse_one_sided(formula), dot) if formula else RightSide()
    if side.offsets or side.cluster or side.strata or side.frailties:
        raise ValueError(
            f"spread={formula!r} can hold only covariates. offset(), cluster(), strata() and "
            "frailty() belong in the model's own formula."
        )
    if model is None:
        return side
    for function, by in [("strata", model.strata), *(("frailty", by) for by in model.frailties)]:
        crossed = ", ".join({node.key: node.text for node in by}.values())
        if by and (call := parse_expression(f"{function}({crossed})")) not in side.variables:
            side.terms.append((len(side.variables),))
            side.variables.append(call)
    return side


def code_terms(terms: list[tuple[int, ...]], categorical: Sequence[bool]) -> list[list[Coding]]:
    """Each term's blocks of columns, coded so that the whole matrix has full rank."""
    crossed = [term for term in terms if len(term) > 1 and any(categorical[v] for v in term)]
    if any(sum(categorical[v] for v in term) > MAX_FACTORS_IN_A_TERM for term in crossed):
        raise ValueError(
            f"A term crosses more than {MAX_FACTORS_IN_A_TERM} factors. Use fewer, or a kernel."
        )
    coded = {term: [tuple((v, categorical[v]) for v in term)] for term in terms}
    involved = {v for term in crossed for v in term}
    if involved:
        asked = [term for term in terms if involved.issuperset(term)]
        toy = {f"v{v}": pd.Categorical([0, 1]) if categorical[v] else [0.0, 1.0] for v in involved}
        names = [":".join(f"v{v}" for v in term) for term in asked]
        matrix = Formula(["1", *names], _ordering="none").get_model_matrix(pd.DataFrame(toy))
        for term, structure in zip(asked, matrix.model_spec.structure[1:], strict=True):
            coded[term] = [
                tuple(sorted((int(f.factor.expr[1:]), f.reduced) for f in scoped.factors))
                for scoped in structure.scoped_terms
            ]
    return [coded[term] for term in terms]


class _Skeleton:
    """Rewrites a tree with placeholders, counting the terms that it can expand to."""

    def __init__(self, dot: Sequence[str]) -> None:
        self.dot, self.side = dot, RightSide()
        self.numbers: dict[str, int] = {}
        self.interactions = self.mentions = 0

    def write(self, node: Node, *, top: bool = False) -> tuple[str, int]:
        if node.kind == "sum":
            return self._sum(node, top)
        if node.is_call(*_FRAILTIES) or (node.kind == "operator" and node.value == "|"):
            if not top:
                raise ValueError(f"Add {node.label} as a term of its own.")
            self.side.frailties += _groupings(node)
            return "", 0
        if node.kind == "operator":
            return self._operator(node)
        if node.kind == "constant":
            if node.value == 1 and top:
                return "", 0
            if node.value == 0:
                raise ValueError(_NO_INTERCEPT)
            raise ValueError(
                f"{node.text} cannot be a term. Put arithmetic inside I(), as in I(age / 10), and "
                "a column's name in `backticks`."
            )
        if node.is_call("offset", "cluster", "strata"):
            return self._special(node, top)
        if node.text == ".":
            names = [self._placeholder(Node("name", name, name)) for name in self.dot]
            return _balanced_sum(names), len(names)
        return self._placeholder(node), 1

    def _placeholder(self, node: Node) -> str:
        self._count(mentions=1)
        number = self.numbers.setdefault(node.key, len(self.numbers))
        if number == len(self.side.variables):
            self.side.variables.append(node)
        return f"v{number}"

    def _special(self, node: Node, top: bool) -> tuple[str, int]:
        if node.value == "strata":
            if not top or not node.args or node.keywords:
                raise ValueError(
                    "Add strata(x) or strata(x, z) as a term of its own, with no options. For a "
                    "slope in each stratum, write z:factor(x) + strata(x)."
                )
            self.side.strata += node.args
            return "", 0
        if not top or len(node.args) != 1 or node.keywords:
            raise ValueError(f"Add {node.value}(x) as a term of its own, with one argument.")
        if node.value == "offset":
            if all(node.args[0].key != other.key for other in self.side.offsets):
                self.side.offsets.append(node.args[0])
        elif self.side.cluster is None:
            self.side.cluster = node.args[0]
        else:
            raise ValueError("A formula can have only one cluster() term.")
        return "", 0

    def _sum(self, node: Node, top: bool) -> tuple[str, int]:
        added: list[str] = []
        count = 0
        for sign, part in zip(node.value, node.args, strict=True):
            if sign == "-" and part.kind == "constant" and part.value == 1:
                raise ValueError(_NO_INTERCEPT)
            text, size = self.write(part, top=top and sign == "+")
            if text and sign == "+":
                added.append(text)
                count += size
            elif text and added:
                added = [f"({_balanced_sum(added)}-{text})"]
        return _balanced_sum(added), count

    def _operator(self, node: Node) -> tuple[str, int]:
        symbol = node.value
        if symbol not in ("*", ":", "/", "%in%", "^"):
            raise ValueError(
                f"{symbol!r} has no meaning between terms. For a computed column write "
                f"I({node.label}); for rows in groups add (1 | g)."
            )
        left, size = self.write(node.args[0])
        if symbol == "^":
            power = node.args[1].value
            if not (isinstance(power, float) and power.is_integer() and power >= 1):
                raise ValueError(f"In {node.label}, ^ crosses terms and needs a whole number.")
            if size == 1 and power > 1:
                raise ValueError(
                    f"{node.label} crosses a term with itself, which changes nothing. For the "
                    f"power write I({node.label})."
                )
            text, count = left, size
            for order in range(2, int(min(power, size)) + 1):
                count += comb(size, order)
                self._count(interactions=comb(size, order), mentions=left.count("v"))
                text = f"({text}:{left})"
            return text, count
        right, other = self.write(node.args[1])
        if not (left and right):
            raise ValueError(f"One side of {node.label} has no terms.")
        self._count(interactions=size * other)
        if symbol == "%in%":
            return f"(({left}%in%{right})-{right})", size
        return f"({left}{symbol}{right})", size * other + (symbol != ":") * (size + other)

    def _count(self, *, interactions: int = 0, mentions: int = 0) -> None:
        self.interactions += interactions
        self.mentions += mentions
        if self.interactions > MAX_INTERACTIONS or self.mentions > MAX_COLUMNS:
            raise ValueError(
                f"The formula expands past the limit of {MAX_INTERACTIONS:,} interactions or "
                f'{MAX_COLUMNS:,} columns. Use fewer terms, or kernel="poly" for all interactions.'
            )


def _groupings(node: Node) -> list[tuple[Node, ...]]:
    """Of ``frailty(g)`` or ``(1 | g)``. As in lme4, ``a:b`` crosses and ``a/b`` nests."""
    if node.kind == "call":
        family = {str(v.value) for k, v in node.keywords if "distribution".startswith(k)}
        has_options = len(family) < len(node.keywords) or family - {"gaussian", "gauss"}
        if node.value == "frailty.gamma" or has_options:
            raise ValueError(
                f"Cannot use {node.label}. A frailty here is normal on the model's scale, and its "
                "variance is learnt. Write frailty(g), with no options."
            )
        if len(node.args) != 1:
            raise ValueError(
                "frailty() takes one grouping. For two, write frailty(a) + frailty(b)."
            )
    elif (node.args[0].kind, node.args[0].value) != ("constant", 1):
        raise ValueError(
            f"Cannot use {node.label}. Only the intercept can vary by group: write (1 | g), in "
            "parentheses. For a logical column, write I(a | b)."
        )

    def crossings(by: Node) -> list[tuple[Node, ...]]:
        if by.kind != "operator" or by.value not in (":", "/"):
            return [(by,)]
        outer, inner = map(crossings, by.args)
        return outer * (by.value == "/") + [outer[-1] + each for each in inner]

    return crossings(node.args[-1])


def _balanced_sum(parts: list[str]) -> str:
    """Halves in parentheses, since formulaic's cost grows with the square of a flat sum."""
    if len(parts) < 2:
        return "".join(parts)
    half = len(parts) // 2
    return f"({_balanced_sum(parts[:half])}+{_balanced_sum(parts[half:])})"
