"""A statsmodels `Summary` in which the user's names stay text, in every format."""

import csv
import html
import io
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from svcr_stats.samples.info import DataInfo

MAX_COEFFICIENTS = 200
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in _one_line(text))


def csv_text(text: str) -> str:
    """With a leading apostrophe where a spreadsheet would otherwise run it as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if runs else text


def number(value: float, digits: int = 4) -> str:
    """Fixed decimals where they show enough, an exponent elsewhere, and nothing for NaN."""
    if math.isnan(value):
        return ""
    if value != 0 and not 10.0 ** (1 - digits) <= abs(value) < 1e6:
        return f"{value:.2e}"
    return f"{value:.{digits if abs(value) < 1000 else 1}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else "" if np.isnan(p) else f"{p:.3f}"


@dataclass(frozen=True)
class Grid:
    """Cells of text. Without a header, it is a list of labels and values."""

    rows: list[list[str]]
    header: list[str] | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, write: Callable[[str, float], str]) -> "Grid":
        """Without any column that is wholly NaN."""
        values = frame.to_numpy(float)[:MAX_COEFFICIENTS]
        shown = ~np.isnan(values).all(axis=0)
        columns = frame.columns[shown].tolist()
        rows = zip(frame.index.tolist(), values[:, shown].tolist(), strict=False)
        return cls([[str(name), *map(write, columns, row)] for name, row in rows], ["", *columns])

    @property
    def lines(self) -> list[list[str]]:
        return [self.header, *self.rows] if self.header else self.rows

    @property
    def sides(self) -> str:
        return "l" + ("r" if self.header else "l") * (len(self.lines[0]) - 1)

    def text(self, width: int) -> list[str]:
        sizes = [max(map(len, column)) for column in zip(*self.lines, strict=True)]
        if not self.header:
            indent = " " * (sizes[0] + 2)
            wrap = partial(textwrap.wrap, width=width, subsequent_indent=indent)
            each = (wrap(text, initial_indent=name.ljust(len(indent))) for name, text in self.rows)
            return [line for lines in each for line in lines]
        gap = " " * min(max((width - sum(sizes)) // (len(sizes) - 1), 2), 4)
        head, *body = (
            gap.join([_one_line(name).ljust(sizes[0]), *map(str.rjust, cells, sizes[1:])]).rstrip()
            for name, *cells in self.lines
        )
        return [head, "-" * max(width, len(head)), *body]

    def html(self, caption: str) -> str:
        def row(cells: list[str], tag: str) -> str:
            tags = ["th"] + [tag] * len(cells)
            parts = (
                f'<{t} style="text-align:{"left" if side == "l" else "right"};padding:0.1em 0.6em">'
                f"{html.escape(cell)}</{t}>"
                for cell, side, t in zip(cells, self.sides, tags, strict=False)
            )
            return f"<tr>{''.join(parts)}</tr>"

        title = f"<caption>{html.escape(caption)}</caption>" if caption else ""
        head = f"<thead>{row(self.header, 'th')}</thead>" if self.header else ""
        body = "\n".join(row(cells, "td") for cells in self.rows)
        return f'<table class="simpletable">{title}{head}<tbody>\n{body}\n</tbody></table>'

    def latex(self) -> str:
        lines = [" & ".join(map(latex_text, line)) + r" \\" for line in self.lines]
        if self.header:
            lines.insert(1, r"\hline")
        sides = self.sides if self.header else r"lp{0.7\linewidth}"
        begin = rf"\begin{{tabular}}{{{sides}}}"
        return "\n".join([begin, r"\hline", *lines, r"\hline", r"\end{tabular}"])


def coefficient_grid(table: pd.DataFrame, data: DataInfo) -> Grid:
    def write(column: str, value: float) -> str:
        if column.startswith("P>"):
            return p_value(value)
        if column in ("z", "t"):
            return "" if np.isnan(value) else f"{value:.2f}"
        return number(value, 3 if "ratio" in column or column in ("[low", "high]") else 4)

    names = {"time ratio": "ratio"} if data.is_measurement else {}
    return Grid.of(table.rename(columns=names), write)


def estimate_grid(table: pd.DataFrame, heading: str, alpha: float) -> Grid:
    """Of the columns estimate, se, ci_lower and ci_upper, and any p."""
    names = {"estimate": "estimate", "se": "std err", "ci_lower": f"[{alpha / 2:g}"}
    names |= {"ci_upper": f"{1 - alpha / 2:g}]"} | ({"p": "p"} if "p" in table else {})

    columns = [
        [p_value(v) if name == "p" else number(v, 4 if abs(v) < 10 else 2) for v in table[name]]
        for name in names
    ]
    rows = zip(map(str, table.index), *columns, strict=True)
    return Grid([list(row) for row in rows], [heading, *names.values()])


class _Table(SimpleTable):
    """An entry of `Summary.tables`. statsmodels' own output would not escape the cells."""

    def __init__(self, grid: Grid) -> None:
        header = grid.header and grid.header[1:]
        super().__init__([r[1:] for r in grid.rows], header, [r[0] for r in grid.rows])
        self.grid = grid

    def as_html(self) -> str:
        return self.grid.html("")

    def as_latex_tabular(self, center: bool = True) -> str:
        table = self.grid.latex()
        return f"\\begin{{center}}\n{table}\n\\end{{center}}" if center else table

    def as_csv(self) -> str:
        return _csv(self.grid.lines)


class TextSummary(Summary):
    """It shows `tables` and `extra_txt`, with whatever the caller has added to them."""

    def __init__(self, title: str, grids: Sequence[Grid], notes: Sequence[str]) -> None:
        super().__init__()
        self.title = title
        self.tables = [_Table(grid) for grid in grids if grid.rows]
        self.extra_txt = "\n".join(map(_one_line, notes)) or None

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add lines below the notes."""
        self.extra_txt = "\n".join([*self.notes, *([etext] if isinstance(etext, str) else etext)])

    @property
    def notes(self) -> list[str]:
        return self.extra_txt.split("\n") if self.extra_txt else []

    @property
    def grids(self) -> list[Grid]:
        def plain(table: SimpleTable) -> Grid:
            header, *rows = ([str(cell).strip() for cell in row] for row in table.data)
            return Grid(rows, header)

        return [t.grid if isinstance(t, _Table) else plain(t) for t in self.tables]

    def as_text(self) -> str:
        width = max(78, *(len(line) for grid in self.grids for line in grid.text(78)))
        lines = [self.title.center(width).rstrip(), "=" * width]
        for grid in self.grids:
            lines += [*grid.text(width), "=" * width]
        for note in self.notes:
            lines += textwrap.wrap(note, width, subsequent_indent="  ")
        return "\n".join(lines)

    def as_html(self) -> str:
        tables = (grid.html("" if k else self.title) for k, grid in enumerate(self.grids))
        return "\n".join([*tables, *(f"<p>{html.escape(note)}</p>" for note in self.notes)])

    def as_latex(self) -> str:
        tables = "\n\n\\medskip\n".join(grid.latex() for grid in self.grids)
        title = rf"\textbf{{{latex_text(self.title)}}}"
        body = f"\\begin{{center}}\n{title}\n\n{tables}\n\\end{{center}}"
        return "\n\n".join([body, *map(latex_text, self.notes)])

    def as_csv(self) -> str:
        lines = [line for grid in self.grids for line in grid.lines]
        return _csv([[self.title], *lines, *([note] for note in self.notes)])


def _csv(lines: list[list[str]]) -> str:
    """The writer quotes a cell that holds any character of its line ending, so that has both."""
    rows = []
    for line in lines:
        csv.writer(buffer := io.StringIO(), lineterminator="\r\n").writerow(map(csv_text, line))
        rows.append(buffer.getvalue()[:-2] + "\n")
    return "".join(rows)
