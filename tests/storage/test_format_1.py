"""Models saved by the first release give the answers that were stored beside them."""

import json
import os
import pickle
import re
import sys
from collections import Counter

import pytest
from numpy.testing import assert_allclose

from r_bridge.migrations import read_inputs
from svcr_stats import datasets, load, svcr
from tests.format_1.answers import FOLDER, FUNCTIONS, answers, assert_as_stored, limits, new_rows
from tests.shell import run

NAMES = sorted(path.stem for path in (FOLDER / "python").glob("*.svcr"))
R_CHECK = """
source(file.path(folder, "answers.R"))
for (route in c("reticulate", "rpy2")) {
  fits <- readRDS(file.path(folder, "r", paste0(route, ".rds")))
  stored <- readRDS(file.path(folder, "r", paste0(route, "-answers.rds")))
  found <- lapply(fits, answers)
  for (name in names(fits)) {  # the layout is today's, with every figure of the stored summary
    stopifnot(figures(stored[[name]]$summary) %in% found[[name]]$summary)
    limits <- c("limits", "survival_limits")  # which follow today's method
    stopifnot(all.equal(found[[name]][limits], stored[[name]][limits], tolerance = 1e-4))
    found[[name]][c("summary", limits)] <- stored[[name]][c("summary", limits)]
  }
  verdict <- all.equal(found, stored, tolerance = 1e-8)
  if (!isTRUE(verdict)) stop(route, ": ", toString(verdict))
}
length(fits)
"""


def figures(text):
    return Counter(re.findall(r"-?\d+(?:[,.]\d+)*(?:e[-+]\d+)?", text))


def test_no_fixture_is_lost():
    assert len(NAMES) == 48


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_stored_answers(name, saved_again, tmp_path):
    stored = json.loads((FOLDER / "python" / f"{name}.json").read_text())
    fit = load(FOLDER / "python" / f"{name}.svcr", functions=FUNCTIONS)
    if saved_again:
        fit.save(tmp_path / "model")
        fit = load(tmp_path / "model", functions=FUNCTIONS)
    found = answers(fit, new_rows(name))
    assert found.keys() == stored["answers"].keys()
    for question, expected in stored["answers"].items():
        assert_as_stored(fit, question, found[question], expected)
    # The layout is today's, with every figure and table row of the stored summary.
    assert not figures(stored["summary"]) - figures(str(fit.summary()))
    for row in "".join(re.findall(r"^-+$(.*?)^=", stored["summary"], re.S | re.M)).splitlines():
        assert " ".join(row.split()) in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("name", ["linear", "rbf", "arrays"])
def test_stored_limits(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    fit = load(FOLDER / f"{name}.svcr")
    found = limits(fit.get_prediction(datasets.load_gbsg2()[:3], times=[300, 900]))
    assert_as_stored(fit, "limits", found, expected["limits"])
    assert fit.nobs == expected["nobs"]
    assert f"{expected['expected_events']:.1f} expected" in str(fit.summary())


def test_rds_files_in_embedded_r(r):
    assert r(R_CHECK, folder=str(FOLDER)).item() == 7


def test_rds_files_in_rscript(tmp_path):
    run(sys.executable, "-m", "r_bridge", "-l", tmp_path, cwd=tmp_path)
    (tmp_path / "check.R").write_text(f"library(svcr); folder <- commandArgs(TRUE)\n{R_CHECK}")
    assert run("Rscript", "check.R", FOLDER, cwd=tmp_path, R_LIBS=str(tmp_path)).split()[-1] == "7"


def test_a_stored_fit_from_python_can_be_updated(r):
    r("fits <- readRDS(file.path(folder, 'r', 'rpy2.rds')); NULL", folder=str(FOLDER))
    veteran, formula = r("veteran"), "Surv(time, status) ~ celltype + np.log(karno)"
    fit = svcr(formula + " + cluster(age)", veteran, weights="trt", epsilon=0.1, C=500)
    assert_allclose(r("confint(update(fits$python, C = 500))"), fit.conf_int(), rtol=1e-8)
    kernel = svcr(formula, veteran, kernel="rbf", C=[0.3, 1], cv=3, seed=4, debias=False, gamma=1)
    assert_allclose(r("update(fits$python_rbf, gamma = 1)$tuning$score"), kernel.tuning["score"])


def test_a_pickle_in_a_stored_fit_is_never_run(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(KeyError):
        read_inputs(pickle.dumps(Planted()), [])
    assert not (tmp_path / "ran").exists()
