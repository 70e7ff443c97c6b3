"""Seeded slices of the benchmarks, under the same limits, with no allowance for their error."""

import pytest

from benchmarks import (
    answers,
    changing,
    continuity,
    effects,
    figures,
    fleets,
    histories,
    simulation,
    small,
    sweep,
    trials,
)
from svcr_stats import svcr

CELLS = [
    (simulation.slopes_cell, 1000, "study ends, 85%", "unequal", "~ x3", 500),
    (simulation.slopes_cell, 1000, "one visit, by x3", "extreme", "auto", 200),
    (simulation.slopes_cell, 200, "follow-up by x3", "heavy", "auto", 300),
    (simulation.slopes_cell, 200, "four visits", "normal", "auto", 500),
    (simulation.precision_cell, 0.35, "normal", 60),
    (simulation.rare_cell, 0.99, "extreme", 20),
    (simulation.arms_cell, 400, 0.7, 80),
    (simulation.small_cell, 200, 2, 0, 200),
    (simulation.limits_cell, 200, "35% random", "normal", 150),
    (simulation.predictions_cell, "linear", "random", 0.6, 20),
    (simulation.predictions_cell, "rbf", "visits", 0.2, 4),
    (simulation.nonlinear_cell, "visits", 2),
    (simulation.smooths_cell, 200, "right", "normal", 500),
    (simulation.straight_cell, 200, "four visits", 10),
    (trials.size_cell, "veteran", 400),
    (trials.size_cell, "lung, in half years", 400),
    (trials.power_cell, 128, 0.65, "at once", 200),
    (trials.power_cell, 80, 0.85, "at once", 150),
    (small.slope_cell, "censoring by arm", 8, 100),
    (small.lives_cell, "weibull", 20, 20, 40),
    (trials.cure_cell, 600, (0.7, 0.85), 100),
    (trials.life_cell, "lognormal", 0.8, True, 60),
    (trials.rounded_cell, 3, "extreme", "at the end", 300),
    (changing.widths_cell, "delayed", 10),
    (changing.constancy_cell, "time ratio, heavy", 400, "right", 200),
    (changing.constancy_cell, "crossing, plateau", 300, "right", 60),
    (histories.entry_cell, "entry and visits", "extreme", 200),
    (histories.entry_cell, "repeated, frailty", "normal", 200),
    (histories.incidence_cell, "late entry", 150),
    (effects.limits_cell, "lines", 300),
    (effects.validation_cell, 200),
    (fleets.forecast_cell, "bathtub", 0.005, 100),
    (fleets.held_out_cell, "lines", 60),
]


def shown(row):
    return {name: str(value) for name, value in row.items()}


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: "-".join(map(str, cell[1:])))
def test_cell_holds(cell):
    row = cell[0](*cell[1:], jobs=1)
    assert figures.holds(row), shown(row)


@pytest.mark.parametrize("name", ["nwtco", "colon, recurrences", "flchain", "colon, in years"])
def test_curves_follow_kaplan_meier(name):
    row = trials.curves_cell(name)
    assert figures.holds(row), shown(row)


@pytest.mark.parametrize("first", [0, 50])
def test_studies_drawn_at_random(first):
    found = sweep.sweep(first, 50, jobs=1)
    assert found.query("fault != ''").to_dict("records") == []


@pytest.mark.parametrize(
    "seed",
    [401478, 301813, 301182, 301864, 400317],
    ids=["round-off in the cuts", "blurred steps", "few steps", "outliers", "a flat hazard"],
)
def test_an_exposure_that_starts_late_has_its_true_slope(seed):
    assert sweep.judge(seed)["errors off"] < 3.5


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # its updates are not finite
def test_a_study_whose_error_model_is_never_updated_has_a_summary():
    assert sweep.judge(300825).get("error") is None


@pytest.mark.parametrize("seed", [301827, 300639], ids=["one blurred heap", "entry in the tail"])
def test_studies_that_show_no_slope_give_no_test(seed):
    found = sweep.judge(seed)
    assert (found["fault"], found["untested"]) == ("", 3)


def test_answers_of_studies_drawn_at_random():
    found = answers.sweep(0, 12, jobs=1).drop(columns="off")
    assert found.query("fault != ''").to_dict("records") == []


def test_the_sweep_finds_answers_that_are_wrong(monkeypatch):
    def unadjusted(formula, data):
        return svcr(formula.replace(" + x", ""), data)

    monkeypatch.setattr(answers, "svcr", unadjusted)
    monkeypatch.setattr(answers, "ANSWERS", (answers.effects,))
    assert set(answers.sweep(0, 8, jobs=1)["fault"]) - {"", "crash"}


def test_the_sweep_finds_a_fit_that_is_wrong(monkeypatch):
    def off(formula, data, **options):
        return svcr(formula, data.assign(arm=2 * data["arm"], x=2 * data["x"]), **options)

    monkeypatch.setattr(sweep, "svcr", off)
    assert {"slope", "risks"} <= set(sweep.sweep(0, 20, jobs=1)["fault"])


@pytest.mark.parametrize(
    ("name", "steps"), [("lung", 4), ("pbc", 0), ("gbsg", 8), ("colon", 8), ("nwtco", 4)]
)
def test_small_changes_to_real_data(name, steps):
    row = continuity.continuity_cell(name, steps, runs=6)
    assert figures.holds(row), shown(row)


def test_two_real_trials():
    assert trials.p_values(trials.SETS["veteran"]())["ours"] > 0.2
    assert trials.p_values(trials.SETS["cgd"]())["ours"] < 0.002


def test_a_figure_outside_its_limit_fails_however_noisy():
    assert not figures.holds({"slope": figures.near([0.2, 1.6, 0.9], 1, 0.05)})
