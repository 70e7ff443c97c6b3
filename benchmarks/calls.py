"""The speed of whole calls, from Python and from R, beside R's nearest.

    python -m benchmarks.calls [STUDY ...] [--runs N]

It needs R. A ratio is the peer's time over ours, so more is better. The two take turns `runs`
times, and each has its median.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot

import r_bridge
import svcr_stats
from benchmarks.figures import Figure, Row, main
from benchmarks.speed import half_censored
from r_bridge.embedded import R_PACKAGE

RIGHT = "arm + x0 + x1 + x2 + x3 + x4"
PUBLIC = {name: getattr(svcr_stats, name) for name in svcr_stats.__all__}
MODELS = {
    "F": f"Surv(time, status) ~ {RIGHT}",
    "LATE": f"Surv(entry, time, status) ~ {RIGHT}",
    "CAUSES": f"Surv(time, cause) ~ {RIGHT}",
}
PYTHON_SETUP = """
CAUSES = CAUSES.replace("cause", 'cause, censored="0"')
fit, weibull, risks = svcr(F, d), aft(F, d), svcr(CAUSES, d)
smaller, copies = svcr(F + " - x4", d), [fit, svcr(F, d.assign(x4=d.x4.round(1)))]
"""
R_SETUP = """
F <- as.formula(F); LATE <- as.formula(LATE); CAUSES <- as.formula(CAUSES)
fit <- svcr(F, d); risks <- svcr(CAUSES, d); smaller <- update(fit, . ~ . - x4)
peer <- survreg(F, d, model = TRUE); lesser <- update(peer, . ~ . - x4)
cox <- coxph(F, d, model = TRUE)
"""
FIT = "survreg(F, d)"
# In Python, in R, and R's nearest. Where R has nothing like it, the peer is one fit by survreg.
CALLS = {
    "fit and summary": ("str(svcr(F, d).summary())", "summary(svcr(F, d))$text", f"summary({FIT})"),
    "with late entry": ("str(svcr(LATE, d).summary())", "svcr(LATE, d)", "summary(coxph(LATE, d))"),
    "with strata": (
        "svcr(F + ' + strata(site)', d).bse",
        "svcr(update(F, . ~ . + strata(site)), d)",
        "coxph(update(F, . ~ . + strata(site)), d)",
    ),
    "with a frailty": (
        "svcr(F + ' + frailty(site)', d).bse",
        "svcr(update(F, . ~ . + frailty(site)), d)",
        "coxph(update(F, . ~ . + frailty(site)), d)",
    ),
    "with a curve": (
        "svcr(F + ' - x0 + s(x0)', d).bse",
        "svcr(update(F, . ~ . - x0 + s(x0)), d)",
        "survreg(update(F, . ~ . - x0 + pspline(x0)), d)",
    ),
    "two causes": ("svcr(CAUSES, d).bse", "svcr(CAUSES, d)", "coxph(CAUSES, d, id = id)"),
    "`aft`": ("aft(F, d).bse", "aft(F, d)", FIT),
    "`conf_int`": ("fit.conf_int()", "confint(fit)", "confint(peer)"),
    "`anova`": ("anova(smaller, fit)", "anova(smaller, fit)", "anova(lesser, peer)"),
    "`test_constancy`": ("fit.test_constancy()", "svcr_constancy(fit)", "cox.zph(cox)"),
    "`predict`": ("fit.predict(d)", "predict(fit, d)", "predict(peer, d)"),
    "quantiles with limits": (
        "fit.get_prediction(d, q=[0.1, 0.9]).summary_frame()",
        "predict(fit, d, 'quantile', level = 0.95)",
        "predict(peer, d, 'quantile', se.fit = TRUE)",
    ),
    "survival with limits": (
        "fit.get_prediction(d, times=1).summary_frame()",
        "predict(fit, d, 'survival', times = 1, level = 0.95)",
        "predict(cox, transform(d, time = 1), 'survival', se.fit = TRUE)",
    ),
    "`predict_risk`": (
        "fit.predict_risk(d, 1, 'time')",
        "predict(fit, d, 'risk', within = 1, given = 'time')",
        "predict(cox, transform(d, time = time + 1), 'survival') / predict(cox, d, 'survival')",
    ),
    "`predict_hazard`": ("fit.predict_hazard(d, 1)", "predict(fit, d, 'hazard', times = 1)", FIT),
    "`predict_cif`": ("risks.predict_cif(d, 1)", "predict(risks, d, times = 1)", FIT),
    "restricted mean with limits": (
        "fit.get_prediction(d, horizon=2).summary_frame()",
        "predict(fit, d, 'rmst', horizon = 2, level = 0.95)",
        FIT,
    ),
    "`predict_mean`": ("fit.predict_mean(d)", "suppressWarnings(predict(fit, d, 'mean'))", FIT),
    "`simulate`": ("fit.simulate(d, 10)", "simulate(fit, 10, newdata = d)", FIT),
    "`explain`": ("fit.explain(d)", "svcr_explain(fit, d)", "predict(peer, d, 'terms')"),
    "`forecast`": ("fit.forecast(d, 1, 'time')", "svcr_forecast(fit, d, 1, 'time')", FIT),
    "`marginal` with a horizon": (
        "fit.marginal('arm', horizon=2).contrasts()",
        "svcr_marginal(fit, 'arm', horizon = 2)",
        FIT,
    ),
    "`residuals`": (
        "fit.residuals('deviance')",
        *(f"residuals({f}, 'deviance')" for f in ("fit", "peer")),
    ),
    "dfbeta": ("fit.residuals('dfbeta')", *(f"residuals({f}, 'dfbeta')" for f in ("fit", "peer"))),
    "`validate`": (
        "fit.validate(d, 1)",
        "svcr_validate(fit, d, 1)",
        "concordance(peer, newdata = d)",
    ),
    "`validate(cv=5)`": (
        "fit.validate(cv=5)",
        "svcr_validate(fit, cv = 5)",
        f"for (k in 1:5) {FIT}",
    ),
    "`compare`": (
        "compare(F, d, ['svcr', 'weibull'])",
        "svcr_compare(F, d, models = c('svcr', 'weibull'))",
        f"for (k in 1:12) {FIT}",
    ),
    "`pool`": ("pool(copies).coef_table()", "", "suppressWarnings(mice::pool(list(peer, peer)))"),
    "`save` and `load`": (
        "fit.save(path), load(path)",
        "saveRDS(fit, path); readRDS(path)",
        "saveRDS(peer, path); readRDS(path)",
    ),
    "a plot of curves": ("plots.survival_by_group(fit, 'arm'), close()", "", FIT),
}


def cohort(n: int, causes: int = 2) -> pd.DataFrame:
    """Half are censored, and half enter late."""
    data, rng = half_censored(n, 5, seed=n), np.random.default_rng(3)
    cause = data["status"] * rng.integers(1, causes + 1, n)
    return data.assign(
        arm=rng.integers(2, size=n),
        site=rng.integers(20, size=n),
        id=np.arange(n),
        entry=data["time"] * np.maximum(rng.uniform(-0.5, 0.5, n), 0),
        cause=pd.Categorical(cause.astype(str)),
    )


def in_python(work: Callable[[], Any]) -> float:
    """The time of a call, among as many as fill a twentieth of a second."""
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < 0.05:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


R_TIMER = """timer <- function(code) {
  work <- eval(parse(text = paste("function() {", code, "}")), globalenv())
  start <- Sys.time()
  calls <- 0
  while (!calls || Sys.time() - start < 0.05) {
    work()
    calls <- calls + 1
  }
  as.double(Sys.time() - start, "secs") / calls
}"""


class Session:
    """The same data and fits in both languages."""

    def __init__(self, data: pd.DataFrame, folder: str, *, has_fits: bool = True) -> None:
        from rpy2 import robjects

        r_bridge.register()
        warnings.simplefilter("ignore", svcr_stats.ExtrapolationWarning)
        shared = MODELS | {"path": str(Path(folder, "model")), "d": data}
        self.names = PUBLIC | shared | {"close": pyplot.close}
        for name, value in shared.items():
            robjects.globalenv[name] = r_bridge.to_r(value)
        robjects.r(R_SETUP if has_fits else R_SETUP.split("\n")[1])
        exec(PYTHON_SETUP * has_fits, self.names)
        self.timer = robjects.r(R_TIMER + "; timer")

    def python(self, code: str) -> Callable[[], float]:
        return partial(in_python, partial(eval, compile(code, "call", "eval"), self.names))

    def r(self, code: str) -> Callable[[], float]:
        return lambda: self.timer(code)[0] if code else np.nan


def in_turn(runs: int, *timers: Callable[[], float]) -> np.ndarray:
    """After one turn that is not counted, in which imports are made."""
    return np.median([[timer() for timer in timers] for _ in range(runs + 1)][1:], axis=0)


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.{int(seconds < 0.01)}f}"


def every(runs: int) -> Iterator[Row]:
    rows: dict[str, Row] = {name: {"call": name} for name in CALLS}
    with TemporaryDirectory() as folder:
        for n in (500, 30_000):
            session = Session(cohort(n), folder)
            for name, (python, r, peer) in CALLS.items():
                timers = session.python(python), session.r(r), session.r(peer)
                ours, from_r, theirs = in_turn(1 + runs // 4 * 2, *timers)
                rows[name] |= {
                    "peer": "" if peer != FIT or name == "`aft`" else "one fit",
                    f"{n:,} rows: ms": _ms(ours),
                    f"{n:,}: ratio": f"{theirs / ours:.2f}",
                    f"{n:,}: from R": f"{theirs / from_r:.2f}" * bool(r),
                }
    return iter(rows.values())


def growth(runs: int) -> Iterator[Row]:
    """Of each call in Python."""
    with TemporaryDirectory() as folder:
        small, large = ({**PUBLIC, **MODELS, "d": cohort(n)} for n in (20_000, 200_000))
        for names in (small, large):
            names |= {"path": Path(folder, "model"), "close": pyplot.close}
            exec(PYTHON_SETUP, names)
        warnings.simplefilter("ignore", svcr_stats.ExtrapolationWarning)
        for name, (code, *_) in CALLS.items():
            timers = (partial(in_python, partial(eval, code, names)) for names in (small, large))
            few, many = in_turn(1 + runs // 4 * 2, *timers)
            times = {"20,000 rows: ms": _ms(few), "200,000 rows: ms": _ms(many)}
            yield {"call": name, **times, "factor": Figure(many / few, high=12)}


def causes(runs: int) -> Iterator[Row]:
    first = None
    for count in (2, 4, 8):
        fit = svcr_stats.svcr(f'Surv(time, cause, censored="0") ~ {RIGHT}', cohort(3000, count))
        work = partial(fit.marginal, "arm", times=1, horizon=2)
        (seconds,) = in_turn(3, partial(in_python, work))
        first = first or seconds
        factor = Figure(seconds / first, high=(count / 2) ** 2)
        yield {"causes": count, "`marginal`, s": f"{seconds:.2f}", "over two causes'": factor}


def in_rscript(data: pd.DataFrame, formula: str, runs: int) -> np.ndarray:
    """As R's users have it: the installed package, through reticulate."""
    with TemporaryDirectory() as folder:
        subprocess.run(
            ["R", "CMD", "INSTALL", "-l", folder, R_PACKAGE], check=True, capture_output=True
        )
        data.astype(float).to_csv(Path(folder, "d.csv"), index=False)
        Path(folder, "run.R").write_text(f"""library(svcr, lib.loc = "."); {R_TIMER}
        d <- read.csv("d.csv"); codes <- paste0(c("svcr", "survreg"), "({formula}, d)")
        cat(apply(replicate({runs + 1}, sapply(codes, timer))[, -1], 1, median))""")
        variables = os.environ | {"RETICULATE_PYTHON": sys.executable}
        shown = subprocess.check_output(["Rscript", "run.R"], cwd=folder, env=variables, text=True)
    return np.array(shown.split(), float)


def targets(runs: int) -> Iterator[Row]:
    def row(work: str, times: np.ndarray, least: float, aim: float) -> Row:
        ratio = Figure(times[1] / times[0], low=least)
        shown = {"ours, ms": _ms(times[0]), "peer's, ms": _ms(times[1]), "ratio": ratio}
        return {"work": work, **shown, "at least": least, "aim": aim}

    lung, simple = svcr_stats.datasets.load_lung(), "Surv(time, status) ~ age + sex"
    with TemporaryDirectory() as folder:
        session = Session(cohort(30_000), folder)
        for name, called, least, aim in (
            ("fit and summary", "Python", 1.5, 2.5),
            ("with late entry", "Python", 1.3, 2),
            ("fit and summary", "R", 1.2, 2),
            ("with strata", "Python", 0.6, 1),
            ("restricted mean with limits", "Python", 0.5, 2),
            ("`marginal` with a horizon", "Python", 0.3, 1),
        ):
            python, r, peer = CALLS[name]
            ours = session.r(r) if called == "R" else session.python(python)
            times = in_turn(runs, ours, session.r(peer))
            yield row(f"{name}, 30,000 x 6, from {called}", times, least, aim)
        session = Session(lung, folder, has_fits=False)
        timers = (
            session.python(f"svcr('{simple}', d).bse"),
            session.r(f"vcov(survreg({simple}, d))"),
        )
        yield row("fit with standard errors, `lung`", in_turn(5 * runs, *timers), 0.33, 1)
    large = in_rscript(half_censored(100_000), "Surv(time, status) ~ .", runs)
    yield row("`svcr()` in R, 100,000 x 20", large, 1.5, 2)
    yield row("`svcr()` in R, `lung`", in_rscript(lung, simple, 5 * runs), 0.2, 0.5)


STUDIES = {study.__name__: study for study in (targets, causes, every, growth)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=7)
