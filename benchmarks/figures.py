"""Figures with limits, and the Markdown tables that the studies print them in."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats


@dataclass(frozen=True)
class Figure:
    """A mean over runs, and the limits that it should lie between."""

    values: Any
    low: float = -np.inf
    high: float = np.inf
    percent: bool = False

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def error(self) -> float:
        return float(stats.sem(np.asarray(self.values, dtype=float)))

    @property
    def holds(self) -> bool:
        return self.low <= self.mean <= self.high

    def __str__(self) -> str:
        factor, digits = (100, 1) if self.percent else (1, 3)
        text = f"{self.mean * factor:.{digits}f}"
        text += f" ({self.error * factor:.{digits}f})" if np.size(self.values) > 1 else ""
        return text if self.holds else f"**{text}**"


Row = dict[str, Any]


def near(values: Any, truth: float, margin: float) -> Figure:
    return Figure(values, truth - margin, truth + margin)


def covers(values: Any) -> Figure:
    return Figure(values, 0.92, 0.98, percent=True)


def repeat(run: Callable[..., Row], runs: int, *args: Any, jobs: int = -1) -> pd.DataFrame:
    return pd.DataFrame(Parallel(jobs)(delayed(run)(seed, *args) for seed in range(runs)))


def holds(row: Row) -> bool:
    return all(cell.holds for cell in row.values() if isinstance(cell, Figure))


def main(about: str, studies: Mapping[str, Callable[[int], Iterator[Row]]], runs: int) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(studies)}; all by default")
    parser.add_argument("--runs", type=int, default=runs, help="a cell; slow studies use fewer")
    arguments = parser.parse_args()
    for name in arguments.studies or studies:
        print(f"\n## {name}\n")
        for k, row in enumerate(studies[name](arguments.runs)):
            if k == 0:
                print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
