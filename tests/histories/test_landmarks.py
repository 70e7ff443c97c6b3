"""Prediction from markers that change."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from benchmarks import figures, states
from svcr_stats import load, svcr

FORMULA = f"Surv(tstart, tstop, dead) ~ {states.MARKERS} + cluster(id)"
visits = cache(states.visits)


def test_held_out_risks_are_calibrated_and_rank_as_coxs():
    for row in states.landmarks(0):
        assert figures.holds(row)
        assert row["the same, held still"].mean > 1.5


def test_it_is_the_fit_to_rows_stacked_by_hand(tmp_path):
    data, parts = visits(), []
    for start in (0, 1, 3):
        now = data[(data["tstart"] <= start) & (data["tstop"] > start)]
        parts.append(now.assign(left=now["futime"] / 365.25 - start, start=start))
    stacked, new = pd.concat(parts), parts[1][:3]
    right = f"{states.MARKERS} + log(start + 1) + cluster(id)"
    by_hand = svcr(f"Surv(left, status == 2) ~ {right}", stacked, spread="constant")
    fit = svcr(FORMULA, data, landmarks=[0, 1, 3], spread="constant")
    assert_allclose(fit.params, by_hand.params, rtol=1e-4)
    assert_allclose(fit.predict_risk(new, 4, "start"), by_hand.predict_risk(new, 4), rtol=1e-4)
    assert_allclose(
        fit.predict_hazard(new, 2), by_hand.predict_hazard(new.assign(start=0), 2), rtol=1e-4
    )
    for ours, theirs in [
        ({"q": 0.3}, {"q": 0.3}),
        ({"quantity": "mean"},) * 2,
        ({"horizon": 5}, {"horizon": 4}),
    ]:
        found = fit.get_prediction(new, given=1, **ours).summary_frame()
        expected = by_hand.get_prediction(new, **theirs).summary_frame()
        assert_allclose(found["remaining_upper"], expected["ci_upper"], rtol=1e-3)
        assert_allclose(found["se"], expected["se"], rtol=1e-3)
    fit.save(tmp_path / "model")
    assert_frame_equal(*(f.forecast(new, 4, 1).total for f in (fit, load(tmp_path / "model"))))


def test_markers_are_not_held_still_in_silence():
    data = visits()
    for fit in (svcr(FORMULA, data), svcr(FORMULA, dd.from_pandas(data, 2))):
        for ask in (fit.predict_risk, fit.forecast):
            with pytest.raises(
                ValueError, match=r"follow-up: log\(bili\), albumin.*landmarks=.*hold"
            ):
                ask(data[:3], 5)
        assert_allclose(
            fit.predict_risk(data[:3], 5, hold=True), 1 - fit.predict_survival(data[:3], 5)[5]
        )
    assert (
        svcr("Surv(tstart, tstop, dead) ~ age + cluster(id)", data).predict_risk(data[:1], 5).item()
        > 0
    )


def test_competing_risks_from_a_landmark():
    data = visits()
    cause = np.where(data.duplicated("id", keep="last"), 0, data["status"])
    left = "Surv(tstart, tstop, cause, censored=0)"
    fit = svcr(
        f"{left} ~ log(bili) + age + cluster(id)", data.assign(cause=cause), landmarks=range(5)
    )
    table = fit.validate(times=7, given=2, cause=2).table
    assert table.loc["observed_over_expected", "estimate"] == pytest.approx(1, abs=0.1)
    assert_allclose(fit.predict_states(data[:2], 7, 2).sum(axis=1), 1)
    with pytest.raises(ValueError, match="No one is at risk at the landmark 40"):
        svcr(FORMULA, data, landmarks=[0, 40])


def test_a_visit_that_lacks_a_marker_keeps_the_last_and_its_outcome():
    data = visits()
    filled = data.assign(chol=data.groupby("id")["chol"].ffill())
    formula = "Surv(tstart, tstop, dead) ~ log(chol) + age + cluster(id)"
    fits = [svcr(formula, rows, landmarks=[0, 2]) for rows in (data, filled)]
    assert_allclose(*(fit.params for fit in fits))
