import json
import zipfile

import pytest
from numpy.testing import assert_allclose

from svcr_stats import load
from tests.format_5.make import FITS, FOLDER, STATES, TABLE, answers


@pytest.mark.parametrize("name", [*FITS, STATES, TABLE])
def test_stored_answers(name, tmp_path):
    fit, expected = load(FOLDER / f"{name}.svcr"), json.loads((FOLDER / f"{name}.json").read_text())
    assert_allclose(answers(fit), expected, rtol=1e-6, atol=1e-8)
    # While the version stays, so does every name in the file.
    fit.save(tmp_path / "again")
    with (
        zipfile.ZipFile(FOLDER / f"{name}.svcr") as old,
        zipfile.ZipFile(tmp_path / "again") as new,
    ):
        assert new.read("model.json") == old.read("model.json")
