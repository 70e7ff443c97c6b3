"""Data with every kind of censoring, and solutions that owe nothing to the package's solvers."""

import clarabel
import numpy as np
import pandas as pd
from scipy import sparse

LUNG = "Surv(time, status) ~ age + sex"
BOUNDED = 'Surv(lower, upper, type="interval2") ~ x1 + x2'


def mixed(n, p=3, seed=0):
    """X, and bounds of all four kinds on a noisy linear response."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = X[:, 0] - 0.5 * X[:, -1] + rng.standard_normal(n)
    kind, look = rng.integers(0, 3, n), rng.normal(0, 1.5, n)
    seen = np.where(kind == 1, np.where(look < y, look, -np.inf), np.floor(y))
    lower = np.where(kind == 0, y, seen)
    upper = np.where(kind == 0, y, np.where(kind == 1, np.where(look < y, np.inf, look), seen + 1))
    return X, lower, upper


def mixed_frame(n=150, seed=0):
    X, lower, upper = mixed(n, 2, seed)
    return pd.DataFrame(
        {"x1": X[:, 0], "x2": X[:, 1], "lower": np.exp(lower), "upper": np.exp(upper)}
    )


def hinge_optimum(rows, bounds, costs, free=0):
    """min |v|^2 / 2 + costs'slack, with rows @ v + slack >= bounds; the last `free` unpenalised."""
    m, p = rows.shape
    P = sparse.diags(np.r_[np.ones(p - free), np.zeros(free + m)], format="csc")
    A = -sparse.bmat(
        [[sparse.csr_matrix(rows), sparse.eye(m)], [None, sparse.eye(m)]], format="csc"
    )
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs, options.tol_gap_rel, options.tol_feas = 1e-13, 1e-10, 1e-10
    cone = [clarabel.NonnegativeConeT(2 * m)]
    q, b = np.r_[np.zeros(p), costs], np.r_[-bounds, np.zeros(m)]
    solution = clarabel.DefaultSolver(P, q, A, b, cone, options).solve()
    assert "Solved" in str(solution.status)
    return solution.obj_val, np.array(solution.x[:p])


def equation_9(features, lower, upper, costs):
    """The optimal objective of the paper's primal, by Clarabel."""
    design = np.column_stack([features, np.ones(len(features))])
    low, high = np.isfinite(lower), np.isfinite(upper)
    rows, bounds = np.vstack([design[low], -design[high]]), np.r_[lower[low], -upper[high]]
    return hinge_optimum(rows, bounds, np.r_[costs[low], costs[high]], free=1)[0]


def distance(predicted, lower, upper):
    return np.maximum(lower - predicted, 0) + np.maximum(predicted - upper, 0)


def root(gram):
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-13 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def comparable(lower, upper):
    """Every comparable pair, by a loop."""
    n = len(lower)
    return [
        (i, j)
        for i in range(n)
        for j in range(n)
        if upper[i] <= lower[j] and not lower[i] == upper[i] == lower[j] == upper[j]
    ]
