"""A slice of `benchmarks.simulation`, under the same limits."""

import pytest

from benchmarks import simulation

CELLS = [
    (simulation.slopes_cell, 1000, "study ends, 85%", "unequal", 60),
    (simulation.slopes_cell, 1000, "one visit, by x3", "extreme", 60),
    (simulation.slopes_cell, 200, "follow-up by x3", "heavy", 200),
    (simulation.slopes_cell, 200, "four visits", "normal", 200),
    (simulation.rare_cell, 0.99, "extreme", 15),
    (simulation.arms_cell, 400, 0.7, 80),
    (simulation.limits_cell, 200, "35% random", "normal", 100),
    (simulation.predictions_cell, "linear", "random", 0.6, 20),
    (simulation.predictions_cell, "rbf", "visits", 0.2, 4),
    (simulation.nonlinear_cell, "visits", 2),
]


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: "-".join(map(str, cell[1:])))
def test_cell_holds(cell):
    row = cell[0](*cell[1:], jobs=1)
    assert simulation.holds(row), {name: str(value) for name, value in row.items()}
    assert not str(row.get("auto picks a nonlinear kernel", "2")).startswith(("0", "1"))


def test_a_figure_outside_its_limit_fails():
    assert not simulation.holds({"slope": simulation.near([0.8, 0.81, 0.79], 1, 0.05)})
