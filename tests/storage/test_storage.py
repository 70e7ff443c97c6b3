import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from svcr_stats import SVCR, Surv, aft, datasets, load, plots, svcr
from svcr_stats.storage.schema import RECORDS
from tests.truths import LUNG

FORMULA = "Surv(time, cens) ~ tgrade * horTh + ns(age, 3) + scale(pnodes) + offset(tsize / 100)"


@pytest.fixture(scope="module")
def gbsg():
    return datasets.load_gbsg2()[:250]


def limits(fit, new):
    return fit.get_prediction(new, times=[300, 900]).summary_frame()


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "additive", "clinical"])
def test_a_saved_model_opens_whole(gbsg, kernel, tmp_path):
    gamma = None if kernel in ("linear", "clinical") else 0.1
    fit = svcr(
        FORMULA, gbsg, kernel=kernel, C=None if kernel == "linear" else [0.3, 1], gamma=gamma
    )
    fit.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    loaded.save(tmp_path / "model")
    for copy in (loaded, load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(limits(copy, gbsg), limits(fit, gbsg))
    assert os.listdir(tmp_path) == ["model"]
    with pytest.raises(ValueError, match="holds no training rows"):
        loaded.predict()


def test_in_a_new_process(gbsg, tmp_path):
    fit = svcr(FORMULA, gbsg, kernel="rbf", C=1)
    fit.save(tmp_path / "model")
    code = (
        "from svcr_stats import *; print(load('model').predict(datasets.load_gbsg2()[:9]).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert_allclose(json.loads(printed), fit.predict(gbsg[:9]), rtol=1e-12)


def test_a_linear_model_keeps_no_rows(tmp_path):
    sizes = []
    for n in (1000, 30_000):  # both have the most knots
        svcr("Surv(time, status) ~ x1 + x2", datasets.simulate(n)).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 300


def test_arrays_and_afts(lung, tmp_path):
    fit = SVCR(Surv(lung.time, lung.status), lung[["age", "sex"]]).fit()
    fit.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(lung).equals(fit.predict(lung))
    classical = aft(LUNG, lung)
    assert pickle.loads(pickle.dumps(classical)).predict(lung).equals(classical.predict(lung))


def test_code_is_never_saved(lung, tmp_path):
    fit = svcr("Surv(time, status) ~ f(age)", lung, functions={"f": np.cbrt})
    fit.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"calls f.*functions="):
        load(tmp_path / "model")
    assert (
        load(tmp_path / "model", functions={"f": np.cbrt}).predict(lung).equals(fit.predict(lung))
    )
    with pytest.raises(TypeError, match="Pickle"):
        fit.fit(kernel=lambda a, b: a @ b.T, C=1).save(tmp_path / "model")


def rewritten(source, target, old, new):
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(target, "w") as after:
        assert old in before.read("model.json")
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return target


def test_damaged_and_newer_files(lung, tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    svcr("Surv(time, status) ~ log(age)", lung).save(good)
    content = good.read_bytes()
    flipped = content[:200] + bytes([content[200] ^ 255]) + content[201:]
    for damaged in (b"", content[: len(content) // 2], flipped, pickle.dumps([1])):
        bad.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            load(bad)
    with pytest.raises(ValueError, match=r"format version 6.*Upgrade"):
        load(rewritten(good, bad, b'"version": 5', b'"version": 6'))
    with pytest.raises(ValueError, match="not a function"):
        load(rewritten(good, bad, b"log(age)", b"eval(age)")).predict(lung)


def test_a_failed_save_leaves_the_old_file(lung, tmp_path, monkeypatch):
    def full(*args, **options):
        raise OSError(28, "no space left")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        svcr(LUNG, lung).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_next_save_clears_what_a_kill_left(lung, tmp_path):
    script = f"""
import os
from svcr_stats import datasets, svcr
os.fsync = lambda _: os._exit(9)
svcr({LUNG!r}, datasets.load_lung()).save("model")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    svcr(LUNG, lung).save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_saves_to_one_name_at_once(lung, tmp_path):
    fit = svcr(LUNG, lung)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fit.save, [tmp_path / "model"] * 40))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert_allclose(load(tmp_path / "model").params, fit.params)


@pytest.mark.parametrize("name", RECORDS)
def test_the_schema_lists_every_field(name):
    layout = RECORDS[name]
    kept = set(inspect.signature(layout.cls).parameters) - {"dropped_levels"}  # used up in saving
    kept -= {"competing_risks": {"rows"}, "graph": {"even_cells"}}.get(name, set())
    assert set(layout.attributes.values()) == kept


def test_model_json_is_valid_json(lung, tmp_path):
    svcr(LUNG, lung, C="cv").save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert json.loads(archive.read("model.json"), parse_constant=pytest.fail)["version"] == 5


def test_saving_keeps_the_mode_and_names_the_users_path(lung, tmp_path):
    fit, path = svcr(LUNG, lung), tmp_path / "model"
    path.touch(0o600)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match=r"absent/model'$"):
        fit.save(tmp_path / "absent" / "model")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_file_holds_no_text_of_the_data_but_factor_levels(lung, kernel, tmp_path):
    def marked(name, kinds=228):
        return [f"MARKER{name}{k % kinds}" for k in range(228)]

    born = pd.date_range("1931-01-01", periods=228).strftime("%Y-%m-%d")
    data = lung.assign(
        **{name: marked(name) for name in ("unused", "id")},
        **{name: marked(name, 3) for name in ("arm", "site", "ward", "layer")},
        note=pd.Series(marked("note")).mask(lung.index % 2 == 0),
        outcome=np.where(lung.status, "dead", marked("outcome")),
        dob=born,
    ).set_axis(marked("index"))
    formula = (
        'Surv(time, outcome == "dead") ~ age + arm + is.na(note) + as.Date(dob) + I(site != "x")'
        " + cluster(id)"
    )
    fit = svcr(formula, data, kernel=kernel, subset='ward != "y"', spread='~ I(layer == "z")')
    fit.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"")
    assert set(re.findall(rb"MARKER\w+", content)) == {b"MARKERarm%d" % k for k in range(3)}
    assert b"1931-" not in content
    loaded = load(tmp_path / "model")
    assert loaded.predict(data).equals(fit.predict(data))
    assert plots.partial_effects(fit, "age").lines
    with pytest.raises(ValueError, match=r"no typical value of .*dob.*Give at"):
        plots.partial_effects(loaded, "age")
