"""Formula text to a tree, with R's precedence. Nothing is ever handed to Python's `eval`."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from svcr_stats.threads import cached_property

MAX_LENGTH = 100_000  # characters
MAX_DEPTH = 50

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?![\w.]))
    |(?P<name>(?:[^\W\d]|\.)(?:[\w.\u0300-\u036f]|::)*)
    |(?P<quoted>`[^`]+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|[-+*/^:~<>=!&|%,()\[\]{}])
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {"**": "^", "&&": "&", "and": "&", "||": "|", "or": "|", "not": "!", "in": "%in%"}
_BINDING = {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6, "//": 6, ":": 8, "^": 10}
_BINDING |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 4)
_BINDING |= dict.fromkeys(("%in%", "%%", "%/%"), 7)
_PREFIX_BINDING = {"!": 3, "-": 9, "+": 9, "~": 9}


@dataclass(frozen=True)
class Node:
    """A ``name``, a ``constant``, a ``call``, an ``operator`` or a ``sum`` of signed parts."""

    kind: str
    value: Any  # the name, the constant, the function or operator, or the parts' signs
    text: str  # as typed
    args: tuple["Node", ...] = ()
    keywords: tuple[tuple[str, "Node"], ...] = ()
    depth: int = 0

    @property
    def children(self) -> list["Node"]:
        return [*self.args, *(node for _, node in self.keywords)]

    @property
    def names(self) -> list[str]:
        """Every column or constant that it mentions."""
        own = [self.value] if self.kind == "name" else []
        return own + [name for child in self.children for name in child.names]

    @cached_property
    def key(self) -> str:
        """The same for two spellings that differ only in spaces or backticks."""
        parts = [arg.key for arg in self.args] + [f"{k}={v.key}" for k, v in self.keywords]
        return f"{self.kind[:2]}{self.value!r}({','.join(parts)})"

    @property
    def label(self) -> str:
        return str(self.value) if self.kind == "name" else " ".join(self.text.split())

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions


def parse_formula(text: Any) -> tuple[Node, Node]:
    if not isinstance(text, str):
        raise TypeError(
            'The formula must be a string such as "Surv(time, status) ~ age + sex"; got '
            f"{type(text).__name__}. For arrays, use SVCR(y, X).fit()."
        )
    return _parsed_formula(text)


@lru_cache(64)  # a bootstrap or a simulation fits one formula many times
def _parsed_formula(text: str) -> tuple[Node, Node]:
    parser = _Parser(text)
    if parser.next in ("~", "end"):
        parser.fail('a response, as in "Surv(time, status) ~ age"')
    left = parser.expression(0, 0)
    parser.expect("~")
    right = parser.expression(0, 0)
    parser.expect("end")
    return left, right


def parse_one_sided(text: str) -> Node:
    """The right side of a formula such as ``"~ sex + age"``."""
    return parse_expression(text.strip().removeprefix("~"))


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.expression(0, 0)
    parser.expect("end")
    return node


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(
                f"The formula has {len(text):,} characters, over the limit of {MAX_LENGTH:,}. "
                "Write . for all the columns."
            )
        self.text, self.at = text, 0
        self.tokens = [match for match in _TOKEN.finditer(text) if match.lastgroup != "space"]

    @property
    def next(self) -> str:
        """The next symbol, or the next token's kind."""
        if self.at >= len(self.tokens):
            return "end"
        token = self.tokens[self.at]
        if token.lastgroup == "symbol" or token[0] in _SPELLINGS:
            return _SPELLINGS.get(token[0], token[0])
        return str(token.lastgroup)

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1][0]

    def expect(self, symbol: str) -> None:
        if self.next != symbol:
            self.fail("an operator or the end" if symbol == "end" else repr(symbol))
        self.at += 1

    def fail(self, wanted: str) -> NoReturn:
        start = len(self.text) if self.next == "end" else self.tokens[self.at].start()
        found = "the end" if self.next == "end" else repr(self.text[start : start + 20])
        raise ValueError(
            f"Cannot read the formula: after {self.text[max(start - 30, 0) : start]!r} it needs "
            f"{wanted}, but has {found}. Put a name with spaces or symbols in `backticks`."
        )

    def node(self, start: int, kind: str, value: Any, *args: Node, keywords: Any = ()) -> Node:
        text = self.text[self.tokens[start].start() : self.tokens[self.at - 1].end()]
        depth = 1 + max((n.depth for n in (*args, *dict(keywords).values())), default=0)
        _check_depth(depth)
        return Node(kind, value, text, args, tuple(keywords), depth)

    def expression(self, binding: int, depth: int) -> Node:
        _check_depth(depth)
        start, left, compared = self.at, self.operand(depth), None
        while _BINDING.get(self.next, 0) > binding:
            symbol = self.next
            if symbol in ("+", "-"):
                signs, parts = "+", [left]
                while self.next in ("+", "-"):
                    signs += self.take()
                    parts.append(self.expression(_BINDING["+"], depth + 1))
                left = self.node(start, "sum", signs, *parts)
                continue
            self.take()
            right = self.expression(_BINDING[symbol] - (symbol == "^"), depth + 1)
            if _BINDING[symbol] == _BINDING["<"] and compared is not None:
                # As in Python and in mathematics, a < b < c means a < b and b < c.
                link = self.node(start, "operator", symbol, compared, right)
                left = self.node(start, "operator", "&", left, link)
            else:
                left = self.node(start, "operator", symbol, left, right)
            compared = right if _BINDING[symbol] == _BINDING["<"] else None
        return left

    def operand(self, depth: int) -> Node:
        start, kind = self.at, self.next
        if kind not in (*_PREFIX_BINDING, "(", "{", "[", "number", "string", "name", "quoted"):
            self.fail("a column, a number or a call")
        token = self.take()
        if kind in _PREFIX_BINDING:
            inner = self.expression(_PREFIX_BINDING[kind], depth + 1)
            if kind in ("+", "-"):
                return self.node(start, "sum", kind, inner)
            return self.node(start, "operator", "!", inner)
        if kind == "number":
            return self.node(start, "constant", float(token.rstrip("L")))
        if kind == "string":
            return self.node(start, "constant", re.sub(r"\\(.)", r"\1", token[1:-1]))
        if kind == "quoted":
            return self.node(start, "name", token[1:-1])
        if kind == "name" and self.next != "(":
            return self.node(start, "name", token)
        if kind == "name":
            self.take()
        args, keywords = self.arguments({"[": "]", "{": "}"}.get(kind, ")"), depth)
        if kind == "(" and len(args) == 1 and not keywords:
            return self.node(start, "sum", "+", args[0])
        function = {"(": "c", "[": "c", "{": "I"}.get(kind) or token.rpartition("::")[2]
        if function == "Q" and len(args) == 1 and args[0].kind == "constant":
            return self.node(start, "name", str(args[0].value))
        return self.node(start, "call", function, *args, keywords=keywords.items())

    def arguments(self, closer: str, depth: int) -> tuple[list[Node], dict[str, Node]]:
        args, keywords = [], {}
        while self.next != closer:
            following = self.tokens[self.at + 1][0] if self.at + 1 < len(self.tokens) else ""
            if self.next == "name" and following == "=":
                if self.tokens[self.at][0] in keywords:
                    self.fail("each argument only once")
                name, _ = self.take(), self.take()
                keywords[name] = self.expression(0, depth + 1)
            else:
                args.append(self.expression(0, depth + 1))
            if self.next != ",":
                break
            self.take()
        self.expect(closer)
        return args, keywords


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(
            f"The formula is nested more than {MAX_DEPTH} deep. Compute the term as a column."
        )
