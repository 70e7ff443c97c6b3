import json

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from svcr_stats.classical.likelihood import ERRORS
from tests.format_4.make import FITS, FOLDER, answers


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name, monkeypatch):
    # The limits on a Weibull's survival were then symmetric in its log odds.
    monkeypatch.setitem(ERRORS, "extreme", ERRORS["extreme"]._replace(tail=1.0))
    fit, expected = load(FOLDER / f"{name}.svcr"), json.loads((FOLDER / f"{name}.json").read_text())
    assert_allclose(answers(fit), expected, rtol=1e-6, atol=1e-8)


def test_r_objects_give_their_stored_answers(r):
    code = """source(file.path(folder, "fits.R")); old <- readRDS(file.path(folder, "fits.rds"))
    stopifnot(all.equal(lapply(old$fits, answers), old$answers, tolerance = 1e-8))
    for (fit in old$fits) summary(fit)
    nrow(svcr_constancy(old$fits$aft))"""
    assert r(code, folder=str(FOLDER)).item() == 1


def test_an_r_object_that_would_now_be_fitted_differently(r):
    """What needs the fit itself comes from the new one, with a warning."""
    r('old <- readRDS(file.path(folder, "fits.rds"))$fits$changing; NULL', folder=str(FOLDER))
    assert "update()" in r("tryCatch(svcr_constancy(old), warning = conditionMessage)").item()
    code = """pieces <- heart
    asked <- function(f) list(svcr_constancy(f), svcr_marginal(f, "transplant", 100), anova(f))
    isTRUE(all.equal(suppressWarnings(asked(old)), asked(update(old))))"""
    assert r(code).item()
