"""Standardised effects, remaining life, nested tests and validation, against a known truth.

    python -m benchmarks.effects [STUDY ...] [--runs N]

Tables are printed as by `benchmarks.simulation`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import integrate, special, stats

from benchmarks import histories
from benchmarks.figures import Figure, Row, covers, main, repeat
from svcr_stats import anova, svcr

N, TIME, GIVEN = 600, 2.0, 0.5
ERROR = stats.gumbel_l(0.3, 0.7)
SUBJECT = {"x": 0.5, "arm": 1}
# The right side, the options, and whether the confounder's effect is curved.
DESIGNS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "lines": ("arm + x", {}, False),
    "s(x)": ("arm + s(x)", {}, True),
    "clusters of five": ("arm + x + cluster(centre)", {}, False),
    "sampling weights": ("arm + x", {"weights": "weight"}, False),
    'kernel="auto"': ("arm + x", {"kernel": "auto"}, True),
}
NODES, SHARES = special.roots_hermitenorm(60)


def location(x: Any, arm: Any, curved: bool) -> Any:
    return 0.4 * arm + (np.sin(1.5 * x) if curved else 0.7 * x)


def confounded(rng: np.random.Generator, design: str) -> pd.DataFrame:
    """x lengthens life and makes treatment likelier. A centre shares part of x and the error."""
    centre, noise, x = np.arange(N) // 5, rng.normal(size=N), rng.normal(size=N)
    if "cluster" in design:
        x, noise = ((own + rng.normal(size=N)[centre]) / np.sqrt(2) for own in (x, noise))
    if "weights" in design:  # a sample in which positive x is three times as common
        x = np.abs(x) * np.where(rng.random(N) < 0.75, 1, -1)
    arm = 1 * (rng.random(N) < special.expit(x))
    time = np.exp(location(x, arm, DESIGNS[design][2]) + ERROR.ppf(special.ndtr(noise)))
    end = rng.uniform(0.5, 6, N)
    columns = {"x": x, "arm": arm, "centre": centre, "weight": np.where(x > 0, 0.5, 1.5)}
    return pd.DataFrame(columns | {"time": np.minimum(time, end), "status": time <= end})


def truths(curved: bool) -> list[float]:
    def gain(time: float) -> float:
        treated, control = (ERROR.sf(np.log(time) - location(NODES, a, curved)) for a in (1, 0))
        return (treated - control) @ SHARES / SHARES.sum()

    f = location(SUBJECT["x"], 1, curved)
    alive = ERROR.sf(np.log(GIVEN) - f)
    area = integrate.quad(lambda t: ERROR.sf(np.log(t) - f), GIVEN, TIME)[0]
    median = np.exp(f + ERROR.isf(alive / 2))
    return [gain(TIME), integrate.quad(gain, 0, TIME)[0], GIVEN + area / alive, median]


def true_incidence_gain() -> float:
    treated, control = (histories.true_incidence(NODES, a, "relapse", TIME) for a in (1, 0))
    return (treated - control) @ SHARES / SHARES.sum()


def limits_run(seed: int, design: str, true: list[float]) -> Row:
    rng, (right, options, _) = np.random.default_rng(seed), DESIGNS[design]
    fit = svcr("Surv(time, status) ~ " + right, frame := confounded(rng, design), **options)
    frames = [
        fit.marginal("arm", times=TIME, horizon=TIME).contrasts(),
        fit.get_prediction(SUBJECT, horizon=TIME, given=GIVEN).summary_frame(),
        fit.get_prediction(SUBJECT, q=0.5, given=GIVEN).summary_frame(),
    ]
    causes = histories.competing(rng, frame["x"].to_numpy(), frame["arm"].to_numpy())
    frame = frame.assign(time=causes["stop"], cause=causes["cause"])
    risks = svcr('Surv(time, cause, censored="alive") ~ ' + right, frame, **options)
    frames.append(risks.marginal("arm", times=TIME, cause="relapse").contrasts())
    limits = pd.concat(frames)
    names = ["survival gain", "mean gain", "remaining mean", "remaining median", "incidence gain"]
    return dict(
        zip(names, (limits["ci_lower"] <= true) & (limits["ci_upper"] >= true), strict=True)
    )


def limits_cell(design: str, runs: int, jobs: int = -1) -> Row:
    true = [*truths(DESIGNS[design][2]), true_incidence_gain()]
    found = repeat(limits_run, runs, design, true, jobs=jobs)
    return {"design": design, **{name: covers(values) for name, values in found.items()}}


def limits(runs: int) -> Iterator[Row]:
    return (limits_cell(design, runs) for design in DESIGNS)


def nested_run(seed: int, larger: str) -> Row:
    rng, found = np.random.default_rng(seed), {}
    for name, bend in (("size", 0), ("power", 0.1)):
        frame = confounded(rng, "lines")
        frame["time"] *= np.exp(bend * frame["x"] ** 2)
        fits = (svcr(f"Surv(time, status) ~ arm + {term}", frame) for term in ("x", larger))
        found[name] = anova(*fits)["pvalue"].iloc[1] < 0.05
    return found


def nested(runs: int) -> Iterator[Row]:
    for larger in ("poly(x, 2)", "ns(x, 3)", "s(x)"):
        found = repeat(nested_run, runs, larger)
        size, power = (
            Figure(found["size"], high=0.08, percent=True),
            Figure(found["power"], percent=True),
        )
        yield {"x against": larger, "size": size, "power": power}


def model_and_truth() -> tuple[Any, pd.Series]:
    """A poor model, and its measures on a vast sample."""
    rng = np.random.default_rng(10**6)
    fit = svcr("Surv(time, status) ~ x", confounded(rng, "s(x)")[:100])
    vast = pd.concat(confounded(rng, "lines") for _ in range(500))
    return fit, fit.validate(vast, TIME).table["estimate"]


def validation_run(seed: int, fit: Any, truth: pd.Series) -> Row:
    table = fit.validate(confounded(np.random.default_rng(seed), "lines"), TIME).table
    return dict((table["ci_lower"] <= truth) & (table["ci_upper"] >= truth))


def validation_cell(runs: int, jobs: int = -1) -> Row:
    found = repeat(validation_run, runs, *model_and_truth(), jobs=jobs)
    return {name: covers(values) for name, values in found.items()}


def validation(runs: int) -> Iterator[Row]:
    yield validation_cell(runs)


if __name__ == "__main__":
    main(__doc__, {"limits": limits, "nested": nested, "validation": validation}, 300)
