"""Fits to a Dask frame, against the same rows in memory."""

import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import r_bridge
from benchmarks import histories
from svcr_stats import aft, compare, datasets, load, svcr
from svcr_stats.partitioned import passes
from svcr_stats.penalised import surfaces

RIGHT = "Surv(time, status) ~ "


@pytest.fixture(scope="module")
def table():
    """Sorted by outcome, so that a partition has one status, few levels and a narrow range."""
    rng, frame = np.random.default_rng(0), datasets.simulate(6000, errors="unequal")
    return frame.assign(
        status=frame.status + 1,
        lost=frame.status == 0,
        band=pd.qcut(frame.true_median, 4, labels=list("dcba")).astype(str),
        code=pd.Categorical(np.digitize(frame.x1, [-1, 0, 1]) * 10),
        centre=[f"c{k}" for k in rng.integers(60, size=6000)],
        copies=rng.integers(1, 4, 6000) * 1.0,
        share=np.where(frame.time < frame.time.median(), 1, 1.5),
        gappy=frame.x3.mask(frame.time < 0.1),
    ).sort_values(["status", "time"])


def assert_same(formula, frame, within=0.02, partitions=5, **options):
    whole = svcr(formula, frame, **options)
    parts = svcr(formula, dd.from_pandas(frame.reset_index(drop=True), partitions), **options)
    assert list(parts.params.index) == list(whole.params.index)
    known = whole.bse.notna()
    assert_allclose(((parts.params - whole.params) / whole.bse)[known], 0, atol=within)
    assert_allclose(parts.bse, whole.bse, rtol=within)
    assert parts.expected_events == pytest.approx(whole.expected_events, rel=0.003)
    assert (parts.nobs, parts.data.clusters, parts.data.late) == (
        whole.nobs,
        whole.data.clusters,
        whole.data.late,
    )
    assert parts.data.provenance == whole.data.provenance
    return whole, parts


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (RIGHT + "x1 + x2 + x3", {}),
        (RIGHT + "relevel(band, 'c') * x2 + code", {"transform": "learned"}),
        (RIGHT + "ns(x1, 3) + scale(x2) + cut(x3, 3) + I(x1 > median(x1))", {"spread": "constant"}),
        (
            RIGHT + "poly(scale(x1), 2) + strata(band) + offset(x2 / 9)",
            {"subset": "x3 > quantile(x3, 0.1)"},
        ),
        (RIGHT + "x1 + gappy + cluster(centre)", {"weights": "copies"}),
        (RIGHT + "x1 + gappy", {"weights": "share", "missing": "mean", "epsilon": 0.2}),
        ("Surv(ceiling(pmin(time, 6)), status) ~ x1 + x2", {}),
        (
            "Surv(ifelse(time < 0.01, 0, time), status) ~ x1",
            {"entry": "ifelse(time > 1 & x3 > 0, 1, 0)"},
        ),
        (RIGHT + "x1 + ifelse(lost & x3 > 2, 'never', 'b')", {}),
    ],
)
def test_a_sorted_frame_gives_the_same_fit(table, formula, options):
    whole, parts = assert_same(formula, table, **options)
    assert parts.notes[:1] == whole.notes[:1] or "extrapolated" in whole.notes[0]


def test_visits_and_pieces():
    visits = datasets.simulate(3000, censoring="visits").sort_values("upper")
    assert_same('Surv(lower, upper, type="interval2") ~ x1 + x2', visits)
    pieces = histories.repeated(np.random.default_rng(0), "normal").sort_values("stop")
    assert_same(histories.PIECES + " + cluster(id)", pieces)
    with pytest.raises(ValueError, match="same 'id' overlap in time"):
        svcr(
            histories.PIECES + " + cluster(id)",
            dd.from_pandas(pd.concat([pieces, pieces[:1]], ignore_index=True), 3),
        )


@pytest.mark.parametrize("term", ["late", "factor(late)", "site"])
def test_text_that_is_missing_in_a_whole_partition(table, term):
    known = np.arange(len(table)) % 4000 >= 1500
    sites = [f"s{k % 70}" for k in range(len(table))]
    frame = table.assign(late=table.band.where(known), site=np.where(known, sites, None))
    assert_same(RIGHT + "x2 + " + term, frame)


def test_categories_from_a_file_do_not_depend_on_its_order(table, tmp_path):
    table.sort_values("band", ascending=False).to_csv(path := tmp_path / "rows.csv")
    types = {"band": "category", "share": float, "gappy": float}
    frames = pd.read_csv(path, dtype=types), dd.read_csv(path, blocksize=150_000, dtype=types)
    whole, parts = (svcr(RIGHT + "C(band, Poly)", frame).params for frame in frames)
    assert_allclose(parts, whole, atol=1e-3)
    own = pd.Categorical(table.band, list("cadb"))
    assert_same(RIGHT + "band", table.assign(band=own))


def test_the_fitted_values_are_of_the_rows_in_use(table):
    whole, parts = assert_same(RIGHT + "x1 + gappy", table, subset="x2 > 0")
    assert_allclose(parts.predict().compute(), whole.predict(), rtol=0.01)


@pytest.mark.parametrize(
    ("name", "formula", "stand_ins"),
    [
        ("rotterdam", "Surv(dtime, death) ~ size + hormon + s(age) + s(nodes, pgr)", 10**5),
        ("lung", "Surv(time, status) ~ sex + s(age, wt.loss)", 10**5),
        ("nwtco", "Surv(edrel, rel) ~ histol + s(age)", 10**5),
        ("flchain", "Surv(futime, death) ~ sex + s(age)", 3000),
    ],
)
def test_smooth_terms_are_the_same_as_in_memory(name, formula, stand_ins, monkeypatch):
    monkeypatch.setattr(surfaces, "_STAND_INS", stand_ins)
    frame = r_bridge.load_dataset(name)
    whole, parts = (svcr(formula, d) for d in (frame, dd.from_pandas(frame, 4)))
    assert_allclose((parts.params - whole.params) / whole.bse, 0, atol=0.1)
    assert_allclose(parts.bse, whole.bse, rtol=0.02)
    ours, theirs = (
        fit.get_prediction(frame[::9], times=[200, 600]).summary_frame().dropna()
        for fit in (parts, whole)
    )
    se = (theirs.ci_upper - theirs.ci_lower) / 3.92
    for column in ("survival", "ci_lower"):
        assert_allclose((ours[column] - theirs[column]) / se, 0, atol=0.1)
    assert_allclose(
        parts.wald_test_terms()["statistic"], whole.wald_test_terms()["statistic"], 0.05
    )


def test_predictions_are_lazy_and_a_model_holds_no_rows(table, tmp_path):
    table.reset_index(drop=True).to_parquet(tmp_path / "rows", partition_cols=["status"])
    frame = dd.read_parquet(tmp_path / "rows")
    fit = svcr(RIGHT + "ns(x1, 2) + band", frame)
    fit.save(tmp_path / "fit")
    saved, rows = load(tmp_path / "fit"), frame.compute()
    assert "6,000" in str(saved.summary())
    for ask in (
        lambda f, new: f.predict(new),
        lambda f, new: f.predict_survival(new, [1, 2], given=0.5),
        lambda f, new: f.get_prediction(new, q=[0.1, 0.5]).summary_frame(),
        lambda f, new: f.get_prediction(new, horizon=2).summary_frame(),
    ):
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
            lazy = ask(fit, None)
        assert_allclose(lazy.compute().astype(float), ask(saved, rows).astype(float), rtol=1e-6)
    kernel = svcr(RIGHT + "x1", table[::20], kernel="rbf", C=1)
    assert_allclose(kernel.predict(frame).compute(), kernel.predict(rows))


def test_a_linear_fit_reads_each_partition_at_most_eleven_times():
    rng, reads = np.random.default_rng(0), []
    rows = pd.DataFrame(rng.normal(size=(60_000, 3))).add_prefix("x")
    times = np.exp([rows["x0"] + rng.normal(size=len(rows)), rng.normal(size=len(rows))])
    rows = rows.assign(time=times.min(axis=0), status=times[0] < times[1])

    def read(k):
        reads.append(k)
        return rows[k::3]

    fit = svcr("Surv(time, status) ~ .", dd.from_map(read, range(3), meta=rows[:0]))
    assert 0 < reads.count(1) <= 11
    whole = svcr("Surv(time, status) ~ .", rows)
    assert_allclose((fit.params - whole.params) / whole.bse, 0, atol=0.01)
    assert_allclose(fit.bse, whole.bse, rtol=1e-3)


def test_only_small_sums_travel(table, monkeypatch):
    sizes, right = [], passes._visit

    def measured(*args):
        sizes.append(len(pickle.dumps((found := right(*args))[0])))
        return found

    monkeypatch.setattr(passes, "_visit", measured)
    many = pd.concat([table] * 20, ignore_index=True)
    svcr(RIGHT + "x1 + x2 + band", dd.from_pandas(many, 2))
    assert max(sizes) < 300_000 < len(many) * 8 / 2


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_worker_is_restarted_midway(table, tmp_path, monkeypatch):
    many = pd.concat([table] * 5, ignore_index=True)
    dd.from_pandas(many, 6).to_parquet(tmp_path)
    formula, right, count = (
        RIGHT + "x1 + s(x2) + band + cluster(centre)",
        passes.Partitions._pass,
        [],
    )
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        steady, before = svcr(formula, dd.read_parquet(tmp_path)), set(client.run(_pid).values())
        worker = next(iter(client.nthreads()))
        restart = threading.Thread(target=client.restart_workers, args=([worker],))

        def counted(self, *kept):
            count.append(1)
            if len(count) == 7:  # with the thinned rows on the workers, and a pass about to run
                restart.start()
            return right(self, *kept)

        monkeypatch.setattr(passes.Partitions, "_pass", counted)
        shaken = svcr(formula, dd.read_parquet(tmp_path))
        restart.join()
        assert len(set(client.run(_pid).values()) - before) == 1
    assert_allclose([shaken.params, shaken.bse], [steady.params, steady.bse], rtol=1e-9)
    assert_allclose((steady.params - svcr(formula, many).params) / steady.bse, 0, atol=0.1)


def _pid():
    import os

    return os.getpid()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: svcr(RIGHT + "x1", d, kernel="rbf"), "kernel='rbf' is not supported"),
        (lambda d: svcr(RIGHT + "x1", d, debias=False), "debias=False is not"),
        (lambda d: svcr(RIGHT + "x1", d, C="cv"), "C='cv' is not"),
        (lambda d: svcr(RIGHT + "x1", d, weights=d.copies), "weights must be a column's name"),
        (lambda d: svcr("Surv(time, code, censored=0) ~ x2", d), "Competing risks"),
        (lambda d: svcr("Surv(time, code) ~ x2", d), "must be 0/1"),
        (lambda d: svcr(RIGHT + "x11", d), "no column 'x11'. Did you mean x1"),
        (lambda d: svcr(RIGHT + "gappy", d, missing="raise"), r"(?s)\[0, [1-9].*more rows may be"),
        (lambda d: svcr(RIGHT + "x1", d, subset="time < 0"), "No rows are left"),
        (lambda d: svcr(RIGHT + "x1", d, subset="status == 1"), "no events"),
        (lambda d: aft(RIGHT + "x1", d), "A Dask frame is for svcr"),
        (lambda d: compare(RIGHT + "x1", d), "A Dask frame is for svcr"),
        (lambda d: svcr(RIGHT + "x1", d).residuals(), "fitted to a Dask frame"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(table, call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(dd.from_pandas(table.reset_index(drop=True), 3))
