import json

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from tests.format_4.make import FITS, FOLDER, answers


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name):
    fit, expected = load(FOLDER / f"{name}.svcr"), json.loads((FOLDER / f"{name}.json").read_text())
    assert_allclose(answers(fit), expected, rtol=1e-6, atol=1e-8)
