"""Simulated tables as people bring them: skewed, correlated, with gaps and factors of many levels.

"churn" and "rules" were used in designing the learned kernel. The other two were first run when
that was done.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

Table = tuple[pd.DataFrame, Any]  # the covariates as they are seen, and the true risk score


def _latent(rng: np.random.Generator, n: int, columns: int) -> Any:
    """Normal columns, with a correlation of 0.3 within each five."""
    shared = rng.standard_normal((columns // 5 + 1, n))
    return [0.55 * shared[k // 5] + 0.835 * rng.standard_normal(n) for k in range(columns)]


def _codes(rng: np.random.Generator, n: int, levels: int) -> Any:
    """By Zipf's law, so that many levels are rare."""
    shares = 1 / np.arange(3, levels + 3)
    return rng.choice(levels, n, p=shares / shares.sum())


def _seen(rng: np.random.Generator, numbers: Any, factors: dict[str, Any]) -> pd.DataFrame:
    """A third of the numbers are skewed, a sixth are counts, and a quarter have gaps."""
    columns = {}
    for k, z in enumerate(numbers):
        values = np.exp(z) if k % 3 == 1 else np.floor(np.exp(0.7 * z)) if k % 6 == 5 else z.copy()
        if k % 4 == 2:  # where the value is high, it is more often missing
            values[rng.random(len(z)) < expit(z - 1.8)] = np.nan
        columns[f"x{k}"] = values
    for name, codes in factors.items():
        levels = [f"{name} {k}" for k in range(codes.max() + 1)]
        codes = np.where(rng.random(len(codes)) < 0.02, -1, codes)
        columns[name] = pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame(columns)


def churn(rng: np.random.Generator, n: int, columns: int) -> Table:
    """Curves, a step, three pairs, and a factor of 300 levels."""
    z = _latent(rng, n, columns - 3)
    plan, channel, city = (_codes(rng, n, levels) for levels in (4, 8, 300))
    score = 0.4 * z[0] - 0.5 * np.tanh(1.5 * z[1]) + 0.3 * z[2] + 0.2 * z[3] ** 2
    score += 0.4 * (z[4] > 0.8) + 0.25 * np.sin(2 * z[6]) + 0.3 * z[7] * z[12]
    score += 0.3 * z[9] * (plan == 1) + 0.5 * (z[13] > 0) * (z[15] < -0.3)
    score += sum(0.05 * rng.standard_normal() * each for each in z[16:22])
    for codes, sd in ((plan, 0.3), (channel, 0.2), (city, 0.3)):
        score += rng.normal(0, sd, 300)[codes]
    return _seen(rng, z, {"plan": plan, "channel": channel, "city": city}), score


def bumps(rng: np.random.Generator, n: int, columns: int) -> Table:
    """Friedman's (2001) random functions: 20 Gaussian bumps, each in a few of 20 columns."""
    z, score = _latent(rng, n, columns - 2), np.zeros(n)
    for _ in range(20):
        chosen = rng.choice(20, min(int(1.5 + rng.exponential(2)), 20), replace=False)
        turn = np.linalg.qr(rng.standard_normal((len(chosen),) * 2))[0]
        turned = turn @ np.array([z[k] - rng.standard_normal() for k in chosen])
        score += rng.uniform(-1, 1) * np.exp(
            -(rng.uniform(0.1, 2, len(chosen)) ** 2) @ turned**2 / 2
        )
    grade, branch = _codes(rng, n, 7), _codes(rng, n, 2000)
    score = 0.9 * score / score.std() + 0.1 * grade + rng.normal(0, 0.25, 2000)[branch]
    return _seen(rng, z, {"grade": grade, "branch": branch}), score


def rules(rng: np.random.Generator, n: int, columns: int) -> Table:
    """A scorecard of 30 rules, each on one to three thresholds, which is what trees are made of."""
    z, score = _latent(rng, n, columns - 2), np.zeros(n)
    for _ in range(30):
        chosen = rng.choice(20, rng.integers(1, 4), replace=False)
        met = [rng.choice([-1, 1]) * z[k] > rng.normal(0, 0.6) for k in chosen]
        score += rng.standard_normal() * np.all(met, axis=0)
    purpose, state = _codes(rng, n, 12), _codes(rng, n, 50)
    score = 0.8 * score / score.std() + rng.normal(0, 0.2, 12)[purpose]
    score += rng.normal(0, 0.2, 50)[state]
    return _seen(rng, z, {"purpose": purpose, "state": state}), score


def wear(rng: np.random.Generator, n: int, columns: int) -> Table:
    """Machines: Arrhenius's law, a ratio of load to size, many slight effects, and each model's
    own slope."""
    z, model, site = _latent(rng, n, columns - 2), _codes(rng, n, 15), _codes(rng, n, 700)
    score = -2500 * (1 / (320 + 15 * z[0]) - 1 / 320) + 0.8 * np.logaddexp(0, z[1] - z[7] - 0.5)
    score += 0.3 * np.abs(z[2] - 0.5) + rng.normal(0, 0.2, 15)[model] * z[3]
    score += sum(rng.laplace(0, 0.2 / len(z) ** 0.5) * each for each in z[8:])
    score += rng.normal(0, 0.3, 15)[model] + 0.15 * rng.standard_t(4, 700)[site]
    return _seen(rng, z, {"model": model, "site": site}), score


# Each with the shape of its Weibull baseline. All have proportional hazards, as the peers assume.
GENERATORS: dict[str, tuple[Callable[..., Table], float]] = {
    "churn": (churn, 0.8),
    "bumps": (bumps, 1.0),
    "rules": (rules, 1.3),
    "wear": (wear, 2.0),
}


def draw(name: str, n: int, columns: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """With `time` and `event`, of which about 60% are censored; and each row's risk by time 0.5."""
    rng, (generator, shape) = np.random.default_rng(seed), GENERATORS[name]
    table, score = generator(rng, n, columns)
    rate = 0.6 * np.exp(score - score.mean())
    time, end = (rng.exponential(size=n) / rate) ** (1 / shape), rng.uniform(0.05, 1.6, n)
    table["time"], table["event"] = np.minimum(time, end), time <= end
    return table, -np.expm1(-rate * 0.5**shape)
