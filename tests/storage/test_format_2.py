import json

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from tests.format_1.answers import answers, patients, tolerance
from tests.format_2.make import FITS, FOLDER


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name):
    fit = load(FOLDER / f"{name}.svcr")
    found = answers(fit, patients()[:6]) | {"scales": fit.scale_table()}
    for question, expected in json.loads((FOLDER / f"{name}.json").read_text()).items():
        assert_allclose(
            found[question], expected, rtol=tolerance(question), atol=1e-14, err_msg=question
        )
