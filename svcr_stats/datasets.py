"""Example data that need no R, and a simulator with a known truth.

The real sets are read from the copies that lifelines ships.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, stdtrit

from svcr_stats.arrays import Floats

CENSORING = ("none", "random", "study_end", "dependent", "visits", "one_visit")
ERRORS = ("normal", "extreme", "heavy", "unequal")


def load_lung() -> pd.DataFrame:
    """228 patients with advanced lung cancer (Loprinzi and others, 1994).

    ``time`` is in days, ``status`` is 1 for a death and 0 if censored, and ``sex`` is 1 for men
    and 2 for women.
    """
    from lifelines.datasets import load_lung

    return load_lung()


def load_gbsg2() -> pd.DataFrame:
    """686 women in the German Breast Cancer Study Group's trial (Schumacher and others, 1994).

    ``time`` is in days, and ``cens`` is 1 for a recurrence or death.
    """
    from lifelines.datasets import load_gbsg2

    return load_gbsg2()


def load_rossi() -> pd.DataFrame:
    """432 released prisoners, followed for a year (Rossi, Berk and Lenihan, 1980).

    ``week`` is the time, and ``arrest`` is 1 for a new arrest.
    """
    from lifelines.datasets import load_rossi

    return load_rossi()


def load_diabetes() -> pd.DataFrame:
    """731 times from the onset of diabetes to kidney disease (Borch-Johnsen and others, 1985).

    Each lies between ``left`` and ``right``, which are equal where it is known exactly.
    """
    from lifelines.datasets import load_diabetes

    return load_diabetes().reset_index(drop=True)


def load_nh4() -> pd.DataFrame:
    """102 ammonium readings in rain at Olympic National Park (NADP/NTN, 2009 to 2011).

    ``nh4`` is in mg/L; where ``detected`` is false it is the detection limit, an upper bound.
    """
    from lifelines.datasets import load_nh4

    raw = load_nh4().reset_index(drop=True)
    dates = pd.to_datetime(raw["Date.On"])
    columns = {"date": dates, "week": raw["Week"], "nh4": raw["NH4.mg.per.L"]}
    return pd.DataFrame(columns).assign(detected=~raw["Censored"])


def simulate(
    n: int = 1000,
    *,
    censoring: str = "random",
    censored: float | None = None,
    errors: str = "normal",
    nonlinear: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Draw ``log T = x1 - 0.5 x2 + 0 x3 + error``, with standard normal covariates, and censor it.

    Parameters
    ----------
    censoring : str
        ``"none"``; ``"random"``; ``"study_end"``, one closing time for all; ``"dependent"``, with
        follow-up that lengthens with ``x3``; ``"visits"``, four irregular inspections; or
        ``"one_visit"``, one inspection, later where ``x3`` is larger.
    censored : float, default 0.35
        The expected share of right-censored rows. ``"one_visit"`` always leaves half.
    errors : str
        All with median 0: ``"normal"``; ``"extreme"``, which makes T Weibull; ``"heavy"``,
        Student's t on 3 degrees of freedom; or ``"unequal"``, normal with spread ``exp(0.3 x3)``.
    nonlinear : bool
        Make the log median ``1.5 sin(1.5 x1) + 0.5 (x2^2 - 1)`` instead.

    Returns
    -------
    DataFrame
        ``x1``, ``x2`` and ``x3``; ``lower`` and ``upper``, for ``Surv(lower, upper,
        type="interval2")``; ``time`` and ``status`` unless there are visits; and the truth, as
        ``true_time`` and ``true_median``.
    """
    if censoring not in CENSORING or errors not in ERRORS:
        raise ValueError(f"censoring must be one of {CENSORING}, and errors one of {ERRORS}.")
    fixed = {"none": None, "one_visit": 0.5}
    if censored is not None and censored != fixed.get(censoring, censored):
        raise ValueError(f'censored has no use with censoring="{censoring}". Leave it out.')
    censored = 0.35 if censored is None else censored
    if not 0 < censored < 1:
        raise ValueError(f"censored is a share strictly between 0 and 1; got {censored}.")
    x, centre, log_time, looks = _draw(np.random.default_rng(seed), n, censoring, errors, nonlinear)
    share = 0.5 if censoring == "one_visit" else censored
    times = np.exp(looks + _timing(censoring, share, errors, nonlinear))
    time = np.exp(log_time)
    frame = pd.DataFrame(x, columns=["x1", "x2", "x3"])
    if censoring in ("visits", "one_visit"):
        frame["lower"] = np.where(times < time[:, None], times, 0).max(axis=1)
        frame["upper"] = np.where(times >= time[:, None], times, np.inf).min(axis=1)
    else:
        end = np.inf if censoring == "none" else times[:, 0]
        frame["time"], frame["status"] = np.minimum(time, end), (time <= end).astype(int)
        frame["lower"], frame["upper"] = frame["time"], np.where(time <= end, time, np.inf)
    return frame.assign(true_time=time, true_median=np.exp(centre))


@cache
def _timing(censoring: str, share: float, errors: str, nonlinear: bool) -> float:
    """The shift that censors this share of the population, whatever the sample's outcomes."""
    *_, log_time, looks = _draw(np.random.default_rng(0), 200_000, censoring, errors, nonlinear)
    return float(np.quantile(log_time - looks[:, -1], 1 - share))


def _draw(
    rng: np.random.Generator, n: int, censoring: str, errors: str, nonlinear: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """Covariates, log medians, log times, and the log times of each look, up to a shift."""
    x = rng.standard_normal((n, 3))
    x1, x2, x3 = x.T
    centre = 1.5 * np.sin(1.5 * x1) + 0.5 * (x2**2 - 1) if nonlinear else x1 - 0.5 * x2
    u = expit(rng.logistic(size=n))
    if errors == "extreme":
        error = np.log(-np.log1p(-u) / np.log(2))
    elif errors == "heavy":
        error = stdtrit(3, u)
    else:
        error = ndtri(u) * (np.exp(0.3 * x3) if errors == "unequal" else 1)
    if censoring == "visits":
        looks = np.log(np.cumsum(rng.uniform(0.5, 1.5, (n, 4)) * [1, 1, 2, 4], axis=1))
    elif censoring in ("dependent", "one_visit"):
        looks = (x3 + 0.7 * rng.standard_normal(n))[:, None]
    else:
        looks = rng.standard_normal((n, 1)) * (censoring == "random")
    return x, centre, centre + error, looks
