"""Every pair of labelled inputs is aligned or refused, by one rule."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, permutation_test_score

from svcr_stats import SVCR, Interval, Surv, SVCRegressor, compare, metrics, svcr
from tests.truths import LUNG

COLUMNS = ["age", "sex"]


def y(d):
    return Surv(d.time, d.status)


def folds(d):
    return [(d.age > 60, d.age <= 60)]


# Each takes the data, and the same rows in another order.
PAIRS = {
    "time and status": lambda d, o: Surv(d.time, o.status).upper,
    "two bounds": lambda d, o: Interval(d.time, o.time + 1).upper - d.time,
    "y and X": lambda d, o: SVCR(y(d), o[COLUMNS]).fit().params,
    "a plain y and X": lambda d, o: SVCR(d.time, o.age).fit().params,
    "weights": lambda d, o: svcr(LUNG, d, weights=o.sex).params,
    "unnamed weights": lambda d, o: svcr(LUNG, d, weights=o.age / o.sex).params,
    "weights and arrays": lambda d, o: (
        SVCR(y(d), d[COLUMNS].to_numpy(), weights=o.sex).fit().params
    ),
    "offset": lambda d, o: SVCR(y(d), d[COLUMNS], offset=o.sex).fit().params,
    "cluster": lambda d, o: SVCR(y(d), d[COLUMNS], cluster=o.inst).fit().bse,
    "subset": lambda d, o: svcr(LUNG, d, subset=o.age > 60).params,
    "a dict of columns": lambda d, o: svcr(LUNG, {**d, "age": o.age}).params,
    "masks in cv": lambda d, o: svcr(LUNG, d, C=[0.1, 1], cv=folds(o)).tuning["score"],
    "given": lambda d, o: svcr(LUNG, d).predict_survival(d, 900, given=o.time),
    "predictions": lambda d, o: metrics.concordance(y(d), svcr(LUNG, d).predict(o)),
    "a metric's weights": lambda d, o: metrics.aae(y(d), d.age, weights=o.sex),
    "curves": lambda d, o: metrics.brier_score(y(d), svcr(LUNG, d).predict_survival(o, 300), 300),
    "a distribution": lambda d, o: metrics.log_likelihood(y(d), svcr(LUNG, d).distribution(o)),
}
# With the labels 0, 1, 2, ..., only a named column of the table itself is sure to be labelled.
COLUMNS_OF_A_TABLE = {
    *("time and status", "two bounds", "weights", "weights and arrays", "offset", "cluster"),
    *("subset", "a dict of columns", "given", "a metric's weights"),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_rows_in_another_order(lung, pair):
    call, named = PAIRS[pair], lung.set_axis([f"p{k}" for k in range(228)])
    assert_allclose(call(named, named.sort_values("age")), call(named, named), rtol=1e-5)
    if pair in COLUMNS_OF_A_TABLE:
        assert_allclose(call(lung, lung.sort_values("age")), call(lung, lung), rtol=1e-5)
    else:
        with pytest.raises(ValueError, match="different orders"):
            call(lung, lung.sort_values("age"))
    with pytest.raises(ValueError, match="different row labels"):
        call(lung, named)


def test_an_array_pairs_by_position(lung):
    shuffled = lung.sample(frac=1, random_state=0)
    expected = svcr(LUNG, lung).params
    assert_allclose(SVCR(y(shuffled), shuffled[COLUMNS].to_numpy()).fit().params, expected)
    bare = Surv(shuffled.time.to_numpy(), shuffled.status.to_numpy())
    assert_allclose(SVCR(bare, shuffled[COLUMNS]).fit().params, expected)


def test_the_estimator_pairs_by_position_as_scikit_learn_does(lung):
    shuffled = lung.sample(frac=1, random_state=0)
    bare = Surv(shuffled.time.to_numpy(), shuffled.status.to_numpy())
    expected = SVCRegressor().fit(lung[COLUMNS], bare, shuffled.age.to_numpy())
    found = SVCRegressor().fit(lung[COLUMNS], y(shuffled), shuffled.age)
    assert_allclose(found.coef_, expected.coef_)
    assert found.score(lung[COLUMNS], y(shuffled)) == expected.score(lung[COLUMNS], bare)


@pytest.mark.parametrize("groups", [None, np.arange(228) % 4])
def test_a_permuted_y_stays_permuted(lung, groups):
    X = lung[["sex", "ph.karno"]].fillna(80)
    *_, p = permutation_test_score(
        SVCRegressor(), X, y(lung), groups=groups, cv=list(KFold(3).split(X)), n_permutations=19
    )
    assert p == 1 / 20


def test_a_function_of_your_own_may_sort_its_result(lung):
    own = {"f": lambda x: np.log(x.sort_values())}
    fit = svcr("Surv(time, status) ~ f(age)", lung, functions=own)
    assert_allclose(fit.params, svcr("Surv(time, status) ~ log(age)", lung).params)


def test_every_form_of_splits(lung):
    formula, positions = LUNG + " + wt.loss", list(KFold(3).split(lung))
    masks = [tuple(np.isin(np.arange(228), side) for side in split) for split in positions]
    lists = [[pd.Series(train), test.tolist()] for train, test in masks]
    expected = svcr(formula, lung, kernel="rbf", cv=positions).get_prediction(lung).summary_frame()
    for cv in (masks, lists, KFold(3), KFold(3).split(lung)):
        found = svcr(formula, lung, kernel="rbf", cv=cv).get_prediction(lung).summary_frame()
        pd.testing.assert_frame_equal(found, expected)
    assert compare(formula, lung, "cox", KFold(3)).folds.equals(
        compare(formula, lung, "cox", masks).folds
    )
    assert len(compare(formula, lung, "cox", StratifiedKFold(4)).folds) == 4
    assert len(compare(formula + " + cluster(inst)", lung, "cox", GroupKFold(4)).folds) == 4


def test_one_held_out_split(lung):
    split = [(np.arange(150), np.arange(150, 228))]
    assert "held-out validation" in " ".join(
        str(svcr(LUNG, lung, kernel="rbf", cv=split).summary()).split()
    )
    result = compare(LUNG, lung, ["svcr", "cox"], split)
    alone = metrics.concordance(y(lung[150:]), svcr(LUNG, lung[:150]).predict(lung[150:]))
    assert result.table.loc["svcr", "concordance"] == pytest.approx(alone)
    assert "one split" in str(result)


@pytest.mark.parametrize(
    ("split", "why"),
    [
        ((np.arange(228) % 2, 1 - np.arange(228) % 2), "mask of 0 and 1"),
        ((np.arange(1, 151), np.arange(151, 229)), "from 0 to 227"),
        ((np.arange(160), np.arange(150, 228)), "rows that it trains on"),
        ((np.ones(100, bool), np.zeros(100, bool)), "100 values for 228"),
    ],
)
def test_splits_that_cannot_be_meant(lung, split, why):
    with pytest.raises(ValueError, match=why):
        svcr(LUNG, lung, C="cv", cv=[split])
