import json

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from svcr_stats.classical.likelihood import ERRORS
from tests.format_3.make import FITS, FOLDER, answers


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name, monkeypatch):
    # The limits on a Weibull's survival were then symmetric in its log odds.
    monkeypatch.setitem(ERRORS, "extreme", ERRORS["extreme"]._replace(tail=1.0))
    fit, expected = load(FOLDER / f"{name}.svcr"), json.loads((FOLDER / f"{name}.json").read_text())
    assert_allclose(answers(fit), expected, rtol=1e-6, atol=1e-8)
