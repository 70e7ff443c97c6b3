import json

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from tests.format_4.make import FITS, FOLDER, answers


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name):
    fit, expected = load(FOLDER / f"{name}.svcr"), json.loads((FOLDER / f"{name}.json").read_text())
    assert_allclose(answers(fit), expected, rtol=1e-6, atol=1e-8)


def test_r_objects_give_their_stored_answers(r):
    code = """source(file.path(folder, "fits.R")); old <- readRDS(file.path(folder, "fits.rds"))
    stopifnot(all.equal(lapply(old$fits, answers), old$answers, tolerance = 1e-8))
    for (fit in old$fits) summary(fit)
    c(anova(old$fits$plain)$Df[3], nrow(svcr_constancy(old$fits$aft)))"""
    assert r(code, folder=str(FOLDER)).tolist() == [3, 1]


def test_an_r_object_that_would_now_be_fitted_differently(r):
    """The slope of a covariate that changes has moved since."""
    r('old <- readRDS(file.path(folder, "fits.rds"))$fits$changing; NULL', folder=str(FOLDER))
    assert "as they stand" in r('svcr_marginal(old, "transplant", times = 100)$text').item()
    assert "update()" in r("tryCatch(svcr_constancy(old), error = conditionMessage)").item()
    assert len(r("pieces <- heart; svcr_constancy(update(old))")) == 2
