"""Every kind of fit against every public method: an answer, or an error that says why not."""

import inspect
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import dask.dataframe as dd
import lifelines
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import svcr_stats
from svcr_stats import Results, aft, anova, compare, datasets, load, plots, pool, svcr
from svcr_stats.exceptions import Unavailable
from svcr_stats.predictions.quantities import QUANTITIES

pytestmark = pytest.mark.filterwarnings("ignore::svcr_stats.ExtrapolationWarning")

LUNG = datasets.load_lung().dropna(subset=["inst", "ph.ecog"]).reset_index(drop=True)
LUNG["cause"] = np.where(LUNG.status == LUNG.status.min(), "no", np.where(LUNG.index % 2, "a", "b"))
LUNG["entry"] = LUNG.time * (LUNG.index % 3) / 4
COPIES = [LUNG, LUNG.assign(age=LUNG.age.round(-1))]
ONE, CAUSES = "Surv(time, status) ~ age + sex", 'Surv(time, cause, censored="no") ~ age + sex'
NEW = LUNG[:3]
ILL = LUNG[LUNG.entry > 0]
HISTORIES = pd.concat([ILL.assign(entry=0.0, time=ILL.entry, cause="ill"), LUNG])
HISTORIES = HISTORIES.rename_axis("id").reset_index().assign(any=lambda d: d.cause != "no")
STATES = 'Surv(entry, time, cause, censored="no") ~ age + sex + cluster(id)'
REPEATS = "Surv(entry, time, any) ~ age + sex + frailty(id)"


def loaded(fit):
    fit.save(path := Path(mkdtemp(), "model"))
    return load(path)


def by_lifelines(model):
    return compare(ONE, LUNG, {"it": model}, cv=2).fits["it"]


KINDS = {
    "svcr": lambda: svcr(ONE, LUNG),
    "few events": lambda: svcr(ONE, LUNG[:40]),
    "bent": lambda: svcr(ONE, LUNG, transform="learned", spread="~ sex"),
    "smooth": lambda: svcr("Surv(time, status) ~ s(age) + sex", LUNG),
    "groups": lambda: svcr(ONE + " + strata(ph.ecog) + frailty(inst)", LUNG),
    "late, clustered": lambda: svcr(ONE + " + cluster(inst)", LUNG, entry="entry"),
    "rbf": lambda: svcr(ONE, LUNG, kernel="rbf", C=1.0),
    "auto": lambda: svcr(ONE, LUNG, kernel="auto"),
    "the paper's": lambda: svcr(ONE, LUNG, debias=False),
    "dask": lambda: svcr(ONE, dd.from_pandas(LUNG, 2)),
    "loaded": lambda: loaded(svcr(ONE, LUNG)),
    "aft": lambda: aft(ONE, LUNG),
    "aft, few events": lambda: aft(ONE, LUNG[:80], "lognormal"),
    "loaded aft": lambda: loaded(aft(ONE, LUNG[:40])),
    "causes": lambda: svcr(CAUSES, LUNG),
    "one cause": lambda: svcr(CAUSES, LUNG).causes["a"],
    "causes, auto": lambda: svcr(CAUSES, LUNG, kernel="auto"),
    "causes, aft": lambda: aft(CAUSES, LUNG),
    "loaded causes": lambda: loaded(svcr(CAUSES, LUNG)),
    "states": lambda: svcr(STATES, HISTORIES),
    "loaded states, aft": lambda: loaded(aft(STATES, HISTORIES)),
    "repeats": lambda: svcr(REPEATS, HISTORIES),
    "landmarks": lambda: svcr(ONE, LUNG, landmarks=[0, 100, 200]),
    "pooled": lambda: pool([svcr(ONE, rows) for rows in COPIES]),
    "pooled aft": lambda: pool([aft(ONE, rows) for rows in COPIES]),
    "pooled auto": lambda: pool([svcr(ONE, rows, kernel="auto") for rows in COPIES]),
    "pooled causes": lambda: pool([svcr(CAUSES, rows) for rows in COPIES]),
    "Cox": lambda: by_lifelines("cox"),
    "Aalen": lambda: by_lifelines(lifelines.AalenAdditiveFitter),
    "gamma": lambda: by_lifelines(lifelines.GeneralizedGammaRegressionFitter),
}
WITHOUT_LIMITS = {"the paper's", "Cox", "Aalen", "gamma"}
AT = {"times": [100, 300], "within": 100, "horizon": 300, "q": [0.2, 0.5]}


@cache
def fitted(kind):
    return KINDS[kind]()


def questions(kind, folder):
    """A call of each public method and attribute, and of each function that takes a fit."""
    fit = fitted(kind)
    cause = {"cause": "a"} if fit.causes else {}
    needs = {
        **dict.fromkeys(("t_test", "wald_test", "f_test"), lambda: np.eye(len(fit.params))[1:]),
        **dict.fromkeys(("predict_risk", "forecast"), lambda: (NEW, 100)),
        "save": lambda: (folder / "model",),
    }
    for name, member in inspect.getmembers(Results):
        if name.startswith("_"):
            continue
        if not inspect.isfunction(member):
            yield name, lambda name=name: getattr(fit, name)
        elif name.endswith("_test") and name in needs:
            yield name, lambda name=name: getattr(fit, name)(needs[name]())
        elif name not in ("marginal", "validate"):
            usual = (lambda: (NEW,)) if "new" in inspect.signature(member).parameters else tuple
            yield name, lambda name=name, usual=usual: getattr(fit, name)(*needs.get(name, usual)())
    yield "marginal", lambda: str(fit.marginal("sex", times=100, horizon=300, q=0.5))
    yield "marginal of data", lambda: str(fit.marginal("sex", times=100, data=LUNG))
    yield "validate", lambda: str(fit.validate(LUNG, 200, **cause))
    yield "validate by folds", lambda: str(fit.validate(cv=2, **cause))
    change = {"dist": "normal"} if "aft" in kind else {"epsilon": 0.1}
    yield "refit", lambda: fit.fit(**change)
    yield "dfbeta", lambda: fit.residuals("dfbeta")
    yield "anova", lambda: anova(fit)
    yield "pool", lambda: str(pool([fit, fit]))
    yield "repr", lambda: (repr(fit), fit._repr_html_())
    others = {"survival_curves": NEW, "hazard_curves": NEW, "explanation": NEW[:1]}
    others |= {"partial_effects": "age", "time_ratio": "sex"}
    for name in set(plots.__all__) - {"comparison", "decision_curve", "marginal"}:
        given = [others[name]] if name in others else []
        yield f"plots.{name}", lambda name=name, given=given: draw(name, fit, *given)


def draw(name, *given):
    pyplot.close(getattr(plots, name)(*given).figure)


def is_deliberate(error):
    """Raised by a `raise` of the package's own, and not by a slip inside it or a library."""
    last = error.traceback[-1]
    is_ours = Path(svcr_stats.__file__).parent in Path(last.path).parents
    return error.errisinstance(ValueError) and is_ours and "raise " in str(last.statement)


@pytest.mark.parametrize("kind", KINDS)
def test_each_method_answers_or_says_why(kind, tmp_path):
    raw, answered = {}, set()
    for name, question in questions(kind, tmp_path):
        try:
            question()
            answered.add(name)
        except Exception:
            if not is_deliberate(error := pytest.ExceptionInfo.from_current()):
                raw[name] = repr(error.value)
    assert not raw
    assert answered >= {"predict", "predict_quantile", "predict_rmst", "get_prediction", "summary"}
    if kind in ("svcr", "aft", "causes", "causes, aft"):
        refused = {name for name, _ in questions(kind, tmp_path)} - answered
        assert {name for name in refused if not name.startswith("plots")} <= {"distribution"}


def test_the_kinds_add_no_methods():
    for kind in Results.__subclasses__():
        assert not [name for name, own in vars(kind).items() if name[0] != "_" and callable(own)]


@pytest.mark.parametrize("name", QUANTITIES)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in WITHOUT_LIMITS])
def test_each_quantity_has_limits(kind, name):
    fit, argument = fitted(kind), QUANTITIES[name].argument
    if kind == "one cause" and (name == "risk" or QUANTITIES[name].is_of_history):
        with pytest.raises(ValueError, match="every cause"):
            fit.get_prediction(NEW, quantity=name, **{argument: AT[argument]})
        return
    if kind == "repeats" and name == "probability":
        assert_allclose(fit.predict_states(NEW, 100), 1)
    if kind == "repeats" and name in ("probability", "time_in_state"):
        return
    frame = fit.get_prediction(NEW, quantity=name, **{argument: AT[argument]} if argument else {})
    tables = [frame.summary_frame().rename(columns={name: "estimate"})]
    argument = "times" if argument == "within" else argument
    asked = {argument: AT[argument]} if argument else {}
    tables.append(fit.marginal("sex", quantity=name, data=LUNG[:30], **asked).estimates)
    for table in tables:
        finite = table[np.isfinite(table["estimate"])]
        assert name == "mean" or len(finite) == len(table)
        assert (
            (finite["ci_lower"] < finite["estimate"]) & (finite["estimate"] < finite["ci_upper"])
        ).all()


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in {*WITHOUT_LIMITS, "one cause"}]
)
def test_one_probability_has_one_interval(kind):
    fit = fitted(kind)

    def limits(new=NEW, **asked):
        return fit.get_prediction(new, **asked).conf_int()

    survival = limits(times=30)
    assert_allclose(limits(times=30, given=0), survival, rtol=1e-6)
    assert_allclose(1 - limits(within=30)[:, ::-1], survival, rtol=1e-6)
    assert_allclose(limits(q=0.1, given=0), limits(q=0.1), rtol=1e-5)
    assert_allclose(limits(times=30, given=1e-6), survival, rtol=5e-3)
    later = limits(times=300, given=100)
    assert_allclose(1 - limits(within=200, given=100)[:, ::-1], later, rtol=1e-6)
    if not kind.startswith("pooled"):  # whose mean of hazards is not that of its curves
        hazards = limits(times=300, given=100, quantity="cumulative_hazard")
        assert_allclose(np.exp(-hazards[:, ::-1]), later, rtol=1e-6)
    path = pd.concat([NEW[:1]] * 2).assign(day=[100, 170])
    if "states" not in kind and kind != "landmarks":
        assert_allclose(limits(path, times=300, start="day"), later[:1], rtol=1e-3)


def test_a_lack_is_both_kinds_of_error():
    assert not hasattr(fitted("pooled"), "llf")
    with pytest.raises(Unavailable, match="each of the fits"):
        fitted("pooled").residuals()
