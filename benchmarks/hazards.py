"""Studies whose hazards have a form that the model cannot fit, with their truths by brute force.

A hazard is constant on each cell of a fine grid of time. The data and every truth come from those
cells alone, and nothing here calls the package.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

END = 8.0  # of all follow-up
EDGES = END * np.linspace(0, 1, 241) ** 2  # finest at the start, where a bathtub is steep
WIDTHS = np.diff(EDGES)


def _bathtub(t: Any) -> Any:
    return 0.25 * -np.expm1(-6 * t) + 0.02 * t + (t / 6) ** 4


def _proportional(risk: Any) -> Any:
    return np.exp(risk) * np.diff(_bathtub(EDGES))


def _additive(risk: Any) -> Any:
    return 0.6 * np.diff(_bathtub(EDGES)) + 0.15 * np.logaddexp(0, 2 * risk) * WIDTHS


def _mixture(risk: Any) -> Any:
    early = special.expit(risk - 1)
    alive = early * np.exp(-((EDGES / 0.7) ** 1.5)) + (1 - early) * np.exp(-((EDGES / 7) ** 2.5))
    return -np.diff(np.log(alive))


def _fading(risk: Any) -> Any:
    return 0.2 * np.exp(1.3 * risk * np.exp(-EDGES[1:] / 2)) * WIDTHS


def _accelerated(risk: Any) -> Any:
    return -np.diff(special.log_ndtr(1.2 - 0.8 * risk - np.log(np.maximum(EDGES, 1e-9))))


# From each subject's risk score, as a column, to its cumulative hazard in each cell.
FORMS = {
    "constant": lambda risk: 0.2 * np.exp(risk) * WIDTHS,
    "proportional": _proportional,
    "additive": _additive,
    "mixture": _mixture,
    "fading": _fading,
    "accelerated": _accelerated,
}


@dataclass(frozen=True)
class Design:
    """The treatment `a` multiplies the hazard by `ratio`. The risk score is ``x + u`` for a
    measured x and a stratum's unmeasured u, and those at higher risk are treated more, or sooner.
    """

    form: str = "proportional"
    subjects: int = 2000
    ratio: float = 1.0
    strength: float = 1.0  # of x in the risk score
    confounding: float = 0.0  # by x
    stratum: int = 0  # its size; 0 for no strata
    stratum_confounding: float = 1.5
    is_late: bool = False  # the treatment starts during follow-up
    censoring: float = 0.0  # the log hazard ratio of dropping out, for x and for half of a
    outcome: str = "one"  # or "competing", or "repeated"

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Design":
        def pick(*choices: Any) -> Any:
            return choices[rng.integers(len(choices))]

        subjects = round(np.exp(rng.uniform(np.log(300), np.log(10_000))))
        return cls(
            form=pick(*FORMS),
            subjects=subjects,
            ratio=pick(1.0, float(np.exp(rng.uniform(-0.7, 0.5)))),
            strength=rng.uniform(0.3, 1),
            confounding=pick(0.0, rng.uniform(-1.5, 1.5), rng.uniform(-1.5, 1.5)),
            stratum=min(pick(0, 0, 0, 0, 0, 2, 5, 20, 100, 500), subjects // 4),
            stratum_confounding=rng.uniform(0, 1.5),
            is_late=pick(False, False, False, True),
            censoring=pick(0.0, rng.uniform(-0.8, 0.8)),
            outcome=pick("one", "one", "one", "one", "competing", "repeated"),
        )

    @property
    def formula(self) -> str:
        in_pieces = self.is_late or self.outcome == "repeated"
        left = "start, " * in_pieces + "stop, event" + ", censored=0" * self.has_rival
        return f"Surv({left}) ~ a + x{' + strata(g)' * bool(self.stratum)}" + (
            " + cluster(id)" * in_pieces
        )

    @property
    def has_rival(self) -> bool:
        return self.outcome == "competing"

    def people(self, rng: np.random.Generator, n: int, u: Any = None) -> pd.DataFrame:
        """With the time at which each one's treatment `begins`: 0, later or never.

        Their strata are new, unless `u` has each one's effect.
        """
        g = np.arange(n) // (self.stratum or n)
        x = rng.standard_normal(n)
        u = 0.8 * rng.standard_normal(n)[g] * bool(self.stratum) if u is None else u
        keenness = self.confounding * x + self.stratum_confounding * u
        begins = np.where(rng.random(n) < special.expit(keenness), 0, np.inf)
        if self.is_late:
            begins = 2.5 * rng.exponential(size=n) / np.exp(keenness)
        return pd.DataFrame({"id": np.arange(n), "g": g, "x": x, "u": u, "begins": begins})

    def population(self, people: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
        """Every kind of subject in these people's strata, and the share of each."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(20)
        bands = np.array_split(np.sort(people["u"]), 60 if self.stratum else 1)
        x, u = (each.ravel() for each in np.meshgrid(nodes, [band.mean() for band in bands]))
        shares = np.outer([len(band) for band in bands], weights).ravel()
        return pd.DataFrame({"x": x, "u": u}), shares / shares.sum()

    def hazards(self, people: pd.DataFrame) -> tuple[Any, Any]:
        """Of the event if untreated, and of any rival cause: a row a subject, a column a cell."""
        x, u = people[["x"]].to_numpy(), people[["u"]].to_numpy()
        rival = 0.08 * np.exp(-0.4 * x) * WIDTHS * self.has_rival
        return FORMS[self.form](self.strength * x + u), rival

    def followed(self, people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """A row for each piece of follow-up. The event is 1, and the rival cause 2."""
        n, begins = len(people), people["begins"].to_numpy()
        own, rival = map(cumulative, self.hazards(people))
        before = at(own, begins)
        leaving = np.exp(self.censoring * (people["x"].to_numpy() + 0.5 * (begins == 0)))
        end = np.minimum(rng.uniform(3, END, n), rng.exponential(size=n) / (0.1 * leaving))
        other = reaching(rival, rng.exponential(size=n))
        end, last = np.minimum(end, other), 2 * (other < end)
        rows, start, hazard, is_open = [], np.zeros(n), np.zeros(n), np.ones(n, bool)
        while is_open.any():
            hazard += rng.exponential(size=n)
            untreated = np.where(hazard > before, before + (hazard - before) / self.ratio, hazard)
            time = np.full(n, np.inf)
            time[is_open] = reaching(own[is_open], untreated[is_open])
            stop, event = np.minimum(time, end), np.where(time < end, 1, last)
            rows.append(people.assign(start=start, stop=stop, event=event)[is_open])
            start, is_open = stop, is_open & (time < end) & (self.outcome == "repeated")
        return _cut_where_treated(pd.concat(rows))

    def study(self, seed: Any) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        return self.followed(self.people(rng, self.subjects), rng)


def _cut_where_treated(rows: pd.DataFrame) -> pd.DataFrame:
    is_cut = (rows["start"] < rows["begins"]) & (rows["begins"] < rows["stop"])
    first, second = rows[is_cut].copy(), rows[is_cut].copy()
    first["stop"], first["event"], second["start"] = first["begins"], 0, second["begins"]
    rows = pd.concat([rows[~is_cut], first, second]).sort_values(["id", "start"], ignore_index=True)
    return rows.assign(a=1 * (rows["begins"] <= rows["start"]))


def cumulative(cells: Any) -> Any:
    """At each of the `EDGES`."""
    return np.pad(np.cumsum(cells, axis=1), ((0, 0), (1, 0)))


def at(curves: Any, times: Any) -> Any:
    """Each row's curve at one time for all, or at a time of its own."""
    place = np.broadcast_to(np.interp(times, EDGES, np.arange(len(EDGES))), len(curves))
    cell, rows = np.minimum(place.astype(int), len(WIDTHS) - 1), np.arange(len(curves))
    return curves[rows, cell] + (place - cell) * (curves[rows, cell + 1] - curves[rows, cell])


def reaching(curves: Any, values: Any) -> Any:
    """When each row's rising curve reaches its value; infinite if it never does."""
    cell = np.minimum(np.sum(curves[:, 1:] < values[:, None], axis=1), len(WIDTHS) - 1)
    low, high = (curves[np.arange(len(curves)), cell + k] for k in (0, 1))
    share = (values - low) / np.maximum(high - low, 1e-100)
    return np.where(share <= 1, EDGES[cell] + share * WIDTHS[cell], np.inf)


def survival_and_incidence(own: Any, rival: Any, since: Any = 0.0) -> tuple[Any, Any]:
    """At the `EDGES`, for those who are alive at `since`: one time for all, or one each."""
    after = np.clip((EDGES[1:] - np.reshape(since, (-1, 1))) / WIDTHS, 0, 1)
    alive = np.exp(-cumulative((own + rival) * after))
    return alive, cumulative(-np.diff(alive) * own / np.maximum(own + rival, 1e-300))
