import json
import os
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import r_bridge
from r_bridge import held
from r_bridge.embedded import R_PACKAGE
from svcr_stats import Interval, Surv, aft, datasets, svcr
from svcr_stats.qp import interior
from tests.shell import run
from tests.truths import LUNG

INTERVAL = 'Surv(time, time + 10 * age, type = "interval2") ~ age + sex'
FITS = f"""
fit <- svcr({LUNG}, data = lung)
bounded <- svcr({INTERVAL}, data = lung)
kernel <- svcr({LUNG}, data = lung, kernel = "rbf")
layered <- svcr({LUNG} + strata(sex), data = lung, spread = ~ wt.loss, transform = "learned")
smooth <- svcr({LUNG} + s(wt.loss), data = lung)
numbers <- c(coef(smooth), smooth$smooths$pvalue,
             predict(layered, lung[2:3, ], "survival", times = 200), layered$scale_table[[2]],
             coef(fit), sqrt(diag(vcov(fit))), coef(bounded), sqrt(diag(vcov(bounded))),
             predict(kernel, lung[1:5, ], type = "link"))
"""


def pythons_numbers():
    lung = r_bridge.load_dataset("lung")
    fit, bounded, kernel = svcr(LUNG, lung), svcr(INTERVAL, lung), svcr(LUNG, lung, kernel="rbf")
    layered = svcr(LUNG + " + strata(sex)", lung, spread="~ wt.loss", transform="learned")
    smooth = svcr(LUNG + " + s(wt.loss)", lung)
    return [
        *smooth.params,
        smooth.wald_test_terms()["pvalue"].iloc[-1],
        *layered.predict_survival(lung[1:3], 200)[200],
        *layered.scale_table().iloc[:, 1],
        *fit.params,
        *fit.bse,
        *bounded.params,
        *bounded.bse,
        *kernel.decision_function(lung[:5]),
    ]


def test_every_data_frame_comes_and_goes_unchanged(r, tmp_path):
    names = [n for n in r_bridge.list_datasets()["name"] if r("is.data.frame(get(n))", n=n).item()]
    assert len(names) > 45
    for name in names:
        frame = r_bridge.load_dataset(name)
        # R's own CSV writer is the witness, so that a fault cannot cancel on the way back.
        r("write.csv(get(n), path, row.names = FALSE)", n=name, path=str(tmp_path / "table.csv"))
        written = pd.read_csv(
            tmp_path / "table.csv", keep_default_na=False, na_values="NA", low_memory=False
        )
        assert written.isna().to_numpy().tolist() == frame.isna().to_numpy().tolist(), name
        for column, values in frame.dropna(axis=1, how="all").items():
            ours, theirs = values.dropna(), written[column].dropna()
            if values.dtype.kind in "ifb" or theirs.dtype.kind != "O":
                assert_allclose(ours.astype(object).astype(float), theirs.astype(float), rtol=1e-13)
            else:
                assert ours.astype(str).tolist() == theirs.tolist(), (name, column)
        same = """
        old <- lapply(get(n), function(x) if (is.array(x)) as.vector(x) else x)
        identical(as.list(back)[names(old)], old) && identical(rownames(back), rownames(get(n)))"""
        assert r(same, back=frame).item(), name
    assert r_bridge.load_dataset("pbc").isna().sum().sum() == 1033
    assert list(r_bridge.load_dataset("veteran").celltype.cat.categories) == [
        "squamous",
        "smallcell",
        "adeno",
        "large",
    ]


def test_missing_values_of_every_type(r):
    frame = r("""
    made <- data.frame(
      i = c(1L, NA), l = c(NA, TRUE), s = c("NA", NA), u = c("", "é\\"`"), x = c(Inf, NA),
      f = factor(c(NA, "a"), c("z", "a"), ordered = TRUE), d = as.Date(c("1901-02-03", NA)),
      t = as.POSIXct(c(NA, "2020-06-01 12:30:00"), tz = "Europe/Paris"),
      span = as.difftime(c(1.5, NA), units = "days"), row.names = c("p", "q")
    )
    made$y <- Surv(c(3, NA), c(0, NA))
    made$z <- Surv(c(1, NA), c(2, 4), type = "interval2"); made""")
    assert frame.isna().sum().tolist() == [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0]
    assert (frame.s["p"], frame.u["q"], frame.d["p"]) == ("NA", 'é"`', pd.Timestamp("1901-02-03"))
    assert frame.t["q"] == pd.Timestamp("2020-06-01 10:30", tz="UTC")
    assert [repr(cell) for cell in (frame.y["p"], *frame.z)] == ["3+", "(1, 2]", "4-"]
    assert r("identical(back, made)", back=frame).item()


def test_surv_objects_and_columns(r, lung):
    frame = r("cbind(lung[c('age', 'sex')], y = Surv(lung$time, lung$status))")
    assert_allclose(svcr("y ~ .", frame).params, svcr(LUNG, lung).params)
    y = Interval([1, 2, np.nan, 4], [1, np.nan, 3, 5])
    assert r("identical(y, Surv(c(1, 2, NA, 4), c(1, NA, 3, 5), type = 'interval2'))", y=y).item()
    assert isinstance(r("y"), Surv)
    assert_allclose(r("y"), y)


def test_names_are_values_not_code(r):
    with pytest.raises(ValueError, match="has no data set"):
        r_bridge.load_dataset('lung"); ran <- TRUE; ("')
    with pytest.raises(ValueError, match="is not installed"):
        r_bridge.load_dataset("lung", package="survival; ran <- TRUE")
    name = "=a`); ran <- TRUE #%"
    assert r("names(d)", d=pd.DataFrame({name: [1]})).item() == name
    assert not r("exists('ran')").item()


@pytest.mark.usefixtures("r")  # which starts R on the main thread
def test_calls_from_other_threads():
    code = """
from concurrent.futures import ThreadPoolExecutor
import r_bridge
there_and_back = lambda name: len(r_bridge.from_r(r_bridge.to_r(r_bridge.load_dataset(name))))
print(list(ThreadPoolExecutor(3).map(there_and_back, ["lung", "pbc", "veteran"] * 2)))"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == [228, 418, 137] * 2
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(r_bridge.load_dataset, "iris", "datasets").result()) == 150


def test_starting_r_leaves_the_library_path_for_workers_alone():
    code = "import os, r_bridge; r_bridge.register(); print(os.getenv('LD_LIBRARY_PATH'))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == str(os.getenv("LD_LIBRARY_PATH"))


def test_without_r_one_message_says_what_to_install():
    code = "import r_bridge; print('imported', flush=True); r_bridge.load_dataset('lung')"
    bare = {key: value for key, value in os.environ.items() if key != "R_HOME"} | {"PATH": ""}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert done.stdout.startswith("imported")
    assert 'ImportError: r_bridge needs R on the PATH and the extra "r"' in done.stderr


def test_embedded_r_gives_pythons_numbers(r):
    assert_allclose(r(FITS + "numbers"), pythons_numbers(), atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    "script",
    ["svcr.R", "survreg.R", "neighbours.R", "groups.R", "changing.R", "decisions.R", "judging.R"],
)
def test_the_r_packages_tests_pass_embedded(r, script):
    code = """lines <- sub("^library.svcr.", "", readLines(path))
    source(textConnection(lines), local = globalenv())
    all(sapply(needed, function(name) nzchar(system.file(package = name))))"""
    needed = "emmeans mice parameters sandwich survey riskRegression pec marginaleffects ggeffects"
    assert r(code, path=str(R_PACKAGE / "tests" / script), needed=pd.Series(needed.split())).item()


def test_warnings_cross_in_the_same_words(r, lung, monkeypatch):
    monkeypatch.setattr(interior, "MAX_ITERATIONS", 3)
    with warnings.catch_warnings(record=True, action="always") as caught:
        svcr(LUNG, lung, debias=False)
    words = r(f"tryCatch(svcr({LUNG}, lung, debias = FALSE), warning = conditionMessage)")
    assert words.item() == str(caught[0].message)


def test_a_python_fit_in_r(r):
    veteran = r_bridge.load_dataset("veteran")
    fit = svcr("Surv(time, status) ~ celltype + np.log(karno)", veteran)
    assert_allclose(r("confint(made)", made=fit), fit.conf_int())
    assert_allclose(r("predict(made, veteran[1:4, ])"), fit.predict(veteran[:4]))
    assert_allclose(r("residuals(made)"), fit.resid)
    assert_allclose(r("fitted(update(made, C = 0.1))"), fit.fit(C=0.1).fittedvalues)
    layered = svcr("Surv(time, status) ~ karno + strata(celltype)", veteran)
    found = r("predict(update(made, epsilon = 0.1), type = 'quantile')", made=layered)
    assert_allclose(found, layered.fit(epsilon=0.1).predict_quantile(q=[0.1, 0.9]))


def test_rscript_gives_pythons_numbers_and_reads_rds(tmp_path):
    run(sys.executable, "-m", "r_bridge", "-l", tmp_path, cwd=tmp_path)
    (tmp_path / "fit.R").write_text(
        f"library(svcr)\n{FITS}\nsaveRDS(kernel, 'kernel.rds'); cat(format(numbers, digits = 17))"
    )
    expected = pythons_numbers()
    found = run("Rscript", "fit.R", cwd=tmp_path, R_LIBS=str(tmp_path))
    assert_allclose(np.array(found.split(), float), expected, atol=1e-8, rtol=0)
    later = "library(svcr); fit <- readRDS('kernel.rds'); "
    later += "cat(format(predict(fit, lung[1:5, ], 'link'), digits = 17))"
    found = run("Rscript", "-e", later, cwd=tmp_path, R_LIBS=str(tmp_path))
    assert_allclose(np.array(found.split(), float), expected[-5:], atol=1e-8, rtol=0)


def test_a_large_fit_through_rscript(tmp_path):
    """Matrices of over 10,000 cells go beside the message, unless reticulate cannot pass them."""
    run(sys.executable, "-m", "r_bridge", "-l", tmp_path, cwd=tmp_path)
    (tmp_path / "large.R").write_text("""library(svcr); set.seed(1)
    d <- data.frame(x = I(matrix(rnorm(18000), 6000)), status = rbinom(6000, 1, 0.7))
    d$time <- rexp(6000) * exp(d$x[, 1] - d$x[, 2])
    formula <- Surv(time, status) ~ x
    ours <- aft(formula, d); theirs <- survreg(formula, d); fit <- svcr(formula, d)
    stopifnot(
      max(abs(predict(ours, d, "lp") - predict(theirs, d, "lp"))) < 1e-5,
      max(abs(coef(fit)[-1] - c(1, -1, 0))) < 0.1,
      max(abs(predict(fit, d, "lp") - cbind(1, d$x) %*% coef(fit))) < 1e-9,
      packageVersion("reticulate") < "1.38" || !svcr:::state$bytes_only
    )""")
    run("Rscript", "large.R", cwd=tmp_path, R_LIBS=str(tmp_path))


def test_r_cmd_check(tmp_path):
    run("R", "CMD", "build", R_PACKAGE, cwd=tmp_path, RETICULATE_PYTHON=sys.executable)
    (tmp_path / "profile").write_text("options(repos = character())\n")  # so that it asks no server
    archive = next(tmp_path.glob("*.tar.gz"))
    variables = {
        "RETICULATE_PYTHON": sys.executable,
        "R_PROFILE_USER": str(tmp_path / "profile"),
        "_R_CHECK_FORCE_SUGGESTS_": "false",
    }
    spared = "--no-manual", "--no-vignettes"  # the build has just run it
    report = run("R", "CMD", "check", *spared, archive, cwd=tmp_path, **variables)
    assert "checking tests" in report
    assert "WARNING" not in report, report


def test_a_row_has_one_label(r):
    whole, complete, reordered = r("list(lung, na.omit(lung), lung[as.character(9:1), ])").values()
    assert complete.index.equals(whole.dropna().index)
    assert reordered.time.tolist() == whole.time[reordered.index].tolist()
    assert r("identical(rownames(d), rownames(na.omit(lung)))", d=whole.dropna()).item()
    fit = svcr(LUNG + " + wt.loss", whole)
    same = "a <- generics::augment(made, data = lung); a$.fitted - predict(made, a)"
    assert_allclose(r(same, made=fit), 0, atol=1e-9)


def test_a_fit_in_r_holds_no_pickle(r, lung):
    code = "names(which(rapply(unclass(made), is.raw, how = 'unlist')))"
    assert r(code, made=svcr(LUNG, lung)).tolist() == ["saved"]


def test_a_python_aft_fit_in_r(r, lung):
    fit = aft(LUNG, lung, "lognormal")
    assert_allclose(r("coef(made)", made=fit), r(f"coef(survreg({LUNG}, lung, dist = 'logn'))"))
    assert_allclose(r("coef(update(made, dist = 'weibull'))"), r(f"coef(survreg({LUNG}, lung))"))
    assert_allclose(r("residuals(made, 'dfbeta')")[:, :3], fit.residuals("dfbeta"))


@pytest.mark.parametrize("n", [3333, 3334])
def test_a_matrix_in_the_message_or_beside_it(r, n):
    """It goes beside from 10,000 cells on, with its missing values."""
    data = datasets.simulate(n)
    data.loc[:40, "x2"] = np.nan
    formula = "Surv(time, status) ~ x1 + x2 + x3"
    found = r(f"coef(svcr({formula}, d, missing = 'mean'))", d=data)
    assert_allclose(found, svcr(formula, data, missing="mean").params, rtol=1e-9)


QUESTIONS = """c(summary(fit)$table, confint(fit), logLik(fit),
  drop1(fit, test = "Chisq")$Score[-1],
  svcr_forecast(fit, lung, 100, "time")$total$ci_upper, residuals(fit, "dfbeta")[1:3])"""


def test_tests_are_worked_out_on_demand_and_again_from_the_rows(r):
    r(f"fit <- svcr({LUNG}, lung[1:60, ]); NULL")
    (only,) = [fit.predictive_model.only for fit in list(held._recent.values())[-1:]]
    assert not vars(only).keys() & {"score_tests", "diagnostics", "inconstant", "misfit"}
    first, text = r(QUESTIONS), r("summary(fit)$text").item()
    held._recent.clear()  # as in a later R, after readRDS
    assert_allclose(r(QUESTIONS), first)
    assert r("summary(fit)$text").item() == text


def test_a_fit_that_a_later_version_makes_differently_keeps_its_summary(r, monkeypatch):
    r(f"fit <- svcr({LUNG}, lung); NULL")
    kept = "c(summary(fit)$table[, 1:2], logLik(fit), generics::glance(fit)$expected.events)"
    first, text = r(kept), r("summary(fit)$text").item()
    held._recent.clear()
    monkeypatch.setattr(held, "svcr", partial(svcr, epsilon=0.5))
    assert_allclose(r(kept), first)
    later = r("summary(fit)$text").item()
    assert "all tests are Wald's" in later.replace("\n ", "")
    for start in ("Events:", "Concordance:"):
        assert re.search(f"{start}.*", text)[0] in later
