import json

import pytest

from svcr_stats import load
from tests.format_1.answers import answers, assert_as_stored, patients
from tests.format_2.make import FITS, FOLDER


@pytest.mark.parametrize("name", FITS)
def test_stored_answers(name):
    fit = load(FOLDER / f"{name}.svcr")
    found = answers(fit, patients()[:6]) | {"scales": fit.scale_table()}
    for question, expected in json.loads((FOLDER / f"{name}.json").read_text()).items():
        assert_as_stored(fit, question, found[question], expected)
