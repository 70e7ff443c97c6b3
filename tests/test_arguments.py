"""Every argument of every public function changes the result, or is refused by name."""

import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes

import svcr_stats
from r_bridge.embedded import R_PACKAGE
from svcr_stats import SVCR, Results, Surv, aft, baselines, compare, datasets, metrics, plots, svcr
from svcr_stats.predictions.prediction import Prediction
from svcr_stats.specification.options import Options

FORMULA = "Surv(time, status) ~ age + sex + wt.loss"
LUNG = datasets.load_lung()[:90]
NEW, Y = LUNG[2:5], Surv(LUNG.time, LUNG.status)
CURVES = np.linspace(0.9, 0.1, 180).reshape(2, 90).T
READING = {"weights": "sex", "weight_type": "sampling", "subset": "age > 55", "missing": "mean"}
READING |= {"entry": (LUNG.time / 2).clip(upper=20)}
OPTIONS = {
    **{"kernel": "rbf", "degree": 3, "gamma": 0.02, "coef0": 3.0, "C": 0.1, "epsilon": 0.4},
    **{"debias": False, "transform": "identity", "spread": "~ age", "standardize": False},
    "rounding": "nearest",
    **{"solver": "dense", "cv": 3, "criterion": "aae"},
}
# A value for each argument's name that is not its default.
OTHER = {
    **READING,
    "grouping": "another",
    "rounding": "none",
    **OPTIONS,
    **{"alpha": 0.3, "q": 0.2, "times": [50, 90], "given": 400, "horizon": 200, "new": NEW[:1]},
    **{
        "obs": True,
        "dist": "normal",
        "models": ["cox"],
        "reference": "weibull",
        "metric": "aae",
        "groups": 2,
    },
    **{"at": {"sex": 2}, "sigma": 3.0, "seed": 5, "n": 50, "censoring": "visits", "censored": 0.6},
    **{"errors": "heavy", "nonlinear": True, "formula": "a label", "terms": {"all": [0, 1, 2]}},
    **{
        "offset": LUNG.sex,
        "cluster": LUNG.inst,
        "cause": "b",
        "by": "sex",
        "numbers_at_risk": False,
    },
    **{
        "start": "age",
        "id": "sex",
        "levels": [2],
        "y": Y[::-1],
        "type": "deviance",
        "scalar": False,
    },
    **{
        "variable": "age",
        "quantity": "hazard",
        "scale": "ratio",
        "refit": False,
        "cumulative": True,
        "within": 50,
        "size": 3,
        **{"istate": "sex", "since": 20, "state": "entry", "renew": True},
        **{"landmarks": [0, 90], "clock": "reset"},
        "thresholds": [0.3, 0.4],
    },
}
# These say where or how to work, supply code if it is called, or lift a refusal. Other tests show
# their effect.
NO_EFFECT_ON_RESULTS = {"ax", "n_jobs", "functions", "hold"}


@cache
def calls():
    """Each public function, with the arguments that it needs."""
    fit, classical, kernel = (
        svcr(FORMULA, LUNG),
        aft(FORMULA, LUNG),
        svcr(FORMULA, LUNG, kernel="rbf"),
    )
    result = compare(FORMULA, LUNG, ["svcr", "weibull"])
    found = dict.fromkeys((svcr, SVCR.from_formula, aft, compare), (FORMULA, LUNG))
    found[aft] = FORMULA, LUNG.assign(time=np.ceil(LUNG.time / 100) * 100)
    found |= {getattr(baselines, n): (FORMULA, LUNG) for n in baselines.__all__ if n.islower()}
    found |= {SVCR: (Y, LUNG[["age", "sex", "wt.loss"]]), datasets.simulate: ()}
    for name in metrics.__all__:
        rest = (CURVES, [100, 300]) if "brier" in name else (LUNG.age,)
        rest = (svcr("Surv(time, status) ~ age", LUNG).distribution(),) if "lik" in name else rest
        found[getattr(metrics, name)] = (Y, *rest)
    needs = {"importance": (kernel,), "tuning": (kernel,), "comparison": (result,)}
    risks = svcr(
        'Surv(time, ifelse(status, ifelse(age > 62, "a", "b"), "no"), censored="no") ~ sex', LUNG
    )
    needs |= {"cumulative_incidence": (risks,)}
    needs |= {"random_effects": (svcr("Surv(time, status) ~ sex + frailty(inst)", LUNG),)}
    effect, validation = (
        fit.marginal("sex", times=[100, 300], by=LUNG.age > 62),
        fit.validate(times=200),
    )
    needs |= {"marginal": (effect,), "time_ratio": (fit, "sex")}
    needs |= {"explanation": (fit, NEW[:1]), "decision_curve": (validation,)}
    found[svcr_stats.anova] = (fit,)
    found[svcr_stats.pool] = (copies := [fit, svcr(FORMULA, LUNG.assign(age=LUNG.age.round(-1)))],)
    needs |= {
        "survival_curves": (fit, NEW),
        "hazard_curves": (fit, NEW),
        "partial_effects": (fit, "age"),
    }
    found |= {getattr(plots, name): needs.get(name, (fit,)) for name in plots.__all__}
    pooled = svcr_stats.pool(copies)
    for owner in (
        fit,
        effect,
        validation,
        result,
        fit.get_prediction(NEW),
        SVCR.from_formula(FORMULA, LUNG),
    ):
        for name, member in inspect.getmembers(type(owner), inspect.isfunction):
            if not name.startswith("_") and name != "save":
                found[member] = (owner, "age = 0") if name.endswith("_test") else (owner,)
    for owner in (classical, risks, pooled):
        names = "get_prediction predict_cif predict_hazard summary coef_table conf_int"
        found |= {getattr(owner, name): () for name in names.split()}
    for owner in (fit, risks):  # after the others, so that these arguments stand
        found[partial(owner.marginal, times=200)] = ("sex",)
        found[partial(owner.validate, cause="a" if owner is risks else None)] = (LUNG,)
        found[partial(owner.forecast, within=200)] = (LUNG.dropna(),)
        found[partial(owner.predict_risk, within=200)] = ()
        found[partial(owner.simulate, seed=0)] = ()
    del found[Results.marginal], found[Results.validate], found[Results.forecast]
    del found[Results.predict_risk], found[Results.simulate]
    return found


def shown(result):
    if isinstance(result, Axes):
        result.figure.canvas.draw()
        pixels = bytes(result.figure.canvas.buffer_rgba())
        pyplot.close(result.figure)
        return pixels
    if isinstance(result, SVCR):
        result = result.fit()
    if isinstance(result, Prediction):
        result = result.summary_frame()
    if isinstance(result, pd.DataFrame | pd.Series):
        return result.to_csv()
    if hasattr(result, "wald_test_terms"):
        return str(result.summary()) + str(
            result.wald_test_terms() if hasattr(result, "params") else ""
        )
    if hasattr(result, "statistic"):
        return repr(result.statistic)
    text = str(result.summary() if hasattr(result, "summary") else result)
    return text + str(getattr(result, "tuning", ""))


def optional(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from READING if name == "reading" else OPTIONS
        elif parameter.default is not parameter.empty and name != "data":
            yield name


@pytest.mark.filterwarnings("ignore::svcr_stats.ExtrapolationWarning")
@pytest.mark.parametrize("part", range(6))
def test_python(part):
    ignored = []
    for function, args in list(calls().items())[part::6]:
        # A model keeps its defaults for whichever fit has a use for them.
        defaults_only = function in (SVCR, SVCR.from_formula)
        before = shown(function(*args))
        for name in set(optional(function)) - NO_EFFECT_ON_RESULTS:
            is_metric = function in vars(metrics).values()
            value = (
                LUNG.sex if name == "weights" and (is_metric or function is SVCR) else OTHER[name]
            )
            value = True if (function, name) == (baselines.svr, "debias") else value
            if defaults_only and name in OPTIONS:
                assert getattr(function(*args, **{name: value}).options, name) == value
                continue
            try:
                if shown(function(*args, **{name: value})) == before:
                    ignored.append((function, name))
            except (ValueError, TypeError) as error:
                if name not in str(error):
                    ignored.append((function, name, str(error)))
    assert not ignored


def test_the_walk_is_whole():
    assert {field.name for field in fields(Options)} == {*OPTIONS, "seed", "n_jobs"}
    public = (getattr(svcr_stats, name) for name in svcr_stats.__all__)
    assert {f for f in public if inspect.isfunction(f)} - calls().keys() == {svcr_stats.load}
    assert set(svcr_stats.SVCRegressor().get_params()) >= {*OPTIONS, "seed", "n_jobs"}


def test_r(r):
    code = """
    fit <- svcr(Surv(time, status) ~ age + wt.loss, lung, weights = sex)
    risks <- svcr(Surv(time, factor(status)) ~ age + copper, pbc)
    owners <- list(svcr_risks = risks, svcr = fit,
                   svcr_marginal = svcr_marginal(fit, "age", 99, levels = c(60, 70)),
                   svcr_validation = svcr_validate(fit, times = 365),
                   svcr_explanation = svcr_explain(fit),
                   svcr_forecast = svcr_forecast(fit, lung[2:3, ], 9, by = age),
                   summary.svcr = summary(fit),
                   svcr_comparison = svcr_compare(Surv(time, status) ~ age, lung, models = "cox"))
    other <- list(
      digits = 2, parm = "age", level = 0.5, newdata = lung[2:3, ], type = "lp", p = 0.3, times = 9,
      given = 9, horizon = 9, conf.int = TRUE, conf.level = 0.5, exponentiate = TRUE,
      data = lung, type.predict = "lp", type.residuals = "deviance", formula. = . ~ age, bogus = 1,
      start = "age", id = "sex", cause = "2", se.fit = TRUE, terms = "age", test = "none", k = 3,
      scale = 2, rsigma = FALSE, collapse = 1:2, weighted = TRUE,
      cluster = rep(1:2, 107), ymin = 99,
      ymax = 300, timewt = "S", influence = 1, ranks = TRUE, start.time = 99,
      conf.type = "none", ci = 0.5, within = 9, nsim = 2, seed = 2,
      state = "1", istate = "1", since = 9, contrasts = TRUE, which = NA
    )
    parts <- c(svcr_marginal = "contrasts", svcr_forecast = "total",
               svcr_validation = "decision_curve")
    # A fit has no NA coefficient, always knows its size and is not S4, so these cannot matter.
    # Nor can hold, as no covariate here changes.
    moot <- c("complete", "use.fallback", "useS4", "trace", "hold")
    declared <- parseNamespaceFile(basename(path), dirname(path))$S3methods
    ignored <- character()  # plot, drop1 and emmeans hand their dots on
    refusing <- declared[, 1] %in% c("concordance", "survfit")
    refusing <- refusing & declared[, 2] == "svcr_risks"
    refusing <- refusing | declared[, 1] %in% c("plot", "add1", "drop1")
    # These packages hand their own arguments to every method, as data.frame() does.
    handing <- c("emmeans", "riskRegression", "pec", "insight", "marginaleffects", "ggeffects")
    refusing <- refusing | declared[, 1] %in% c("as.data.frame", "as.character")
    for (k in which(!refusing & !declared[, 4] %in% handing)) {
      home <- asNamespace(if (is.na(declared[k, 4])) "survival" else declared[k, 4])
      method <- getS3method(declared[k, 1], declared[k, 2], envir = home)
      owner <- owners[[declared[k, 2]]]
      other$newdata <- (if (declared[k, 2] == "svcr") lung else pbc)[2:3, ]
      if (declared[k, 2] == "svcr_risks") other$type <- "rmst" else other$type <- "lp"
      other$conf.int <- if (declared[k, 1] == "survfit") 0.5 else !declared[k, 2] %in% names(parts)
      other$digits <- 3 - (declared[k, 1] == "print")
      other$se.fit <- declared[k, 1] != "survfit"
      if (declared[k, 1] == "vcovHC") other$type <- "HC1"
      other$which <- unname(parts[declared[k, 2]])
      needed <- if (declared[k, 1] == "survfit") list(newdata = lung[5, ])
      run <- function(given) capture.output({
        set.seed(1)
        result <- do.call(method, c(list(owner), given, if (is.null(given$newdata)) needed))
        if (declared[k, 1] == "autoplot") result <- ggplot2::ggplot_build(result)$data
        if (inherits(result, c("survfit", "concordance"))) result$call <- NULL
        print(if (inherits(result, c("survfit", "concordance"))) unclass(result) else result)
      })
      for (name in c(setdiff(names(formals(method))[-1], c("...", moot)), "bogus")) {
        stopifnot(name %in% names(other))
        heeded <- tryCatch(!identical(run(other[name]), run(NULL)),
                           error = function(e) grepl(name, conditionMessage(e), fixed = TRUE))
        if (!heeded) ignored <- c(ignored, paste(declared[k, 1], name))
      }
    }
    c(as.character(k > 30), ignored)
    """
    assert r(code, path=str(R_PACKAGE)).tolist() == ["TRUE"]


def test_nothing_changes_the_warning_filters():
    def work(model):
        return str(model(FORMULA, LUNG).summary())

    models = [aft, svcr, baselines.best_aft]
    for model in models:  # so that all that they need is imported
        work(model)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, models * 4))
    assert warnings.filters == before
