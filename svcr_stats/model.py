"""The entry points: `svcr` in one step, and `SVCR` in statsmodels' two."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from svcr_stats.data.frames import is_dask
from svcr_stats.data.matrix import read_arrays
from svcr_stats.data.states import History
from svcr_stats.formula.evaluate import Functions
from svcr_stats.formula.reader import Asked, read_formula, split_reading
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import fit_svcr
from svcr_stats.results.kinds import SVCRResults, results_of
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.options import DEFAULTS, Options


def svcr(
    formula: str | Sample,
    data: Any = None,
    *,
    weights: Any = None,
    weight_type: str = "auto",
    subset: Any = None,
    entry: Any = None,
    missing: str = "auto",
    functions: Functions | None = None,
    istate: Any = None,
    landmarks: Any = None,
    clock: str = "auto",
    **options: Any,
) -> SVCRResults | Any:
    """Fit a support vector regression to a censored response.

    Parameters
    ----------
    formula : str
        In R's dialect or statsmodels', such as ``"Surv(time, status) ~ age + sex"``. The left side
        is ``Surv(...)``, ``Interval(lower, upper)`` or a number. On the right, ``s(x)`` and
        ``s(x, z)`` are kernel terms, ``strata(g)`` adjusts for the levels of g, and ``frailty(g)``
        or ``(1 | g)`` gives each a random effect.
    data : DataFrame
        pandas or Polars, an Arrow table or a dict of columns. It is never changed. A Dask frame is
        fitted in passes over its partitions, with ``s()`` terms or ``kernel="auto"`` but no other.
    weights : str or array_like, optional
        A column, an expression or a value a row.
    weight_type : {"auto", "frequency", "sampling"}
        Frequency weights count subjects, the same as repeated rows. The scale of sampling weights
        does not matter. ``"auto"`` takes whole numbers for frequencies, and the summary says so.
    subset : str or array_like, optional
        A condition, True or False for each row, or labels of the index.
    entry : str or array_like, optional
        When each row came under observation, on the response's scale, for any kind of censoring.
        ``Surv(start, stop, event)`` says the same for right censoring.
    missing : {"auto", "drop", "raise", "mean"}
        What to do with a row that lacks a covariate. By default ``kernel="auto"`` keeps it and
        learns what the gap means, and any other model leaves it out. ``"mean"`` keeps it in those
        too, with training means in the design matrix.
    functions : dict, optional
        Functions of your own that the formula may call, by name.
    istate : str or array_like, optional
        With several states, the one that each row starts in, if the subjects do not all start
        alike.
    landmarks : list, optional
        Times from which to predict with markers that change. Each subject at risk at each is a row,
        with its markers as they then stood.
    clock : {"auto", "origin", "reset"}
        Out of a later state, whether time counts from the origin, as in a Markov model, or from the
        arrival there. ``"auto"`` takes the likelier for each transition, and adds the time of
        arrival as a covariate.
    kernel : str or callable, default "linear"
        ``"linear"``, ``"poly"``, ``"rbf"``, ``"additive"``, ``"clinical"``, ``"precomputed"``,
        ``"auto"`` for a learned sum of lines, curves and interactions, or
        ``function(A, B)`` on scaled rows.
    C : float, list, "cv" or None, default None
        The cost of errors against the penalty. None is a light penalty for a linear fit with few
        columns, and otherwise ``"cv"``. A list is a grid to choose from.
    gamma : float, list, "cv" or None, default None
        For ``"poly"``, ``"rbf"`` and ``"additive"``. None is tuned whenever C is, and is otherwise
        one over the number of columns (1/2 for ``"additive"``).
    degree : int or list, default 2
    coef0 : float, default 1
        The polynomial kernel is ``(gamma * x'z + coef0) ** degree``.
    epsilon : float, default 0
        Errors up to this size, on the model's scale, cost nothing.
    debias : bool, default True
        Average the loss over the error, which removes the bias that censoring causes. False gives
        the paper's estimator, which is the one to use for bounds that are not censoring, such as
        tolerances or class labels.
    transform : {"auto", "log", "identity", "learned"}, default "auto"
        The model's scale. For `Surv`, ``"auto"`` is log time, bent if the data demand it, and for
        other responses the identity. ``"log"`` and ``"identity"`` never bend; ``"learned"`` always
        does.
    spread : str, default "auto"
        What the errors' spread depends on: ``"constant"``, a formula such as ``"~ sex + age"``, or
        ``"auto"`` for those of the model's terms that the data decisively demand.
    rounding : {"auto", "up", "down", "nearest", "none"}, default "auto"
        How the values were rounded, so that each is read as the step that it stands for. ``"auto"``
        does that for heavily tied ones. It takes times as rounded up or, with a heap at 0, down or
        to the nearest, whichever is likelier. ``"none"`` takes every value as exact.
    standardize : bool, default True
        Scale the columns and the response inside, so that C and gamma have no units.
    solver : {"auto", "features", "dense", "smo", "lowrank"}, default "auto"
    cv : int, splitter or list, default 5
        The number of folds; a splitter such as ``KFold(3)``; or one or more (train, test) pairs,
        as row positions or masks.
    criterion : {"loglik", "aae", "rank_score"}, default "loglik"
        What tuning optimises on held-out rows.
    seed : int, default 0
        For the folds and the low-rank landmarks.
    n_jobs : int, optional
        joblib's number of workers for the folds.

    Returns
    -------
    SVCRResults
        Or, for ``Surv(time, cause, censored=...)``, a `CompetingResults`; and where rows go on
        after an event, a `MultiStateResults`.
    """
    checked = DEFAULTS.updated(**options)
    if is_dask(data) and isinstance(formula, str):
        from svcr_stats.partitioned.fit import fit_frame

        own = dict(functions or {})
        asked = Asked(formula, weights, weight_type, subset, entry, missing, own, checked.spread)
        asked = replace(
            asked, history=History(istate, landmarks, clock), is_open=checked.learns_kernel
        )
        return fit_frame(data, asked, checked, options)
    reading = {"weights": weights, "weight_type": weight_type, "subset": subset}
    reading |= {"entry": entry, "missing": missing, "functions": functions}
    reading |= {"istate": istate, "landmarks": landmarks, "clock": clock}
    return fit_rows(_read(formula, data, reading, checked), checked, options)


def _read(formula: str | Sample, data: Any, reading: dict[str, Any], options: Options) -> Sample:
    return read_formula(
        formula,
        data,
        **reading,
        spread=options.spread,
        may_be_sparse=True,
        is_open=options.learns_kernel,
    )


def _read_arrays(y: Any, X: Any, beside: dict[str, Any], options: Options) -> Sample:
    return read_arrays(y, X, **beside, is_open=options.learns_kernel)


def fit_rows(sample: Sample, options: Options, named: Iterable[str]) -> Any:
    return results_of(PredictiveModel.fitted(sample, lambda part: fit_svcr(part, options, named)))


class SVCR:
    """A model's data, ready to `fit`.

    Parameters
    ----------
    y : Surv, Interval or array_like
        Also n x 2 bounds, or scikit-survival's structured array.
    X : DataFrame or array_like of shape (n, p)
        Numeric columns. The intercept is added.
    weights, offset, cluster, entry : array_like of shape (n,), optional
    weight_type : {"auto", "frequency", "sampling"}
    terms : dict, optional
        The positions of the columns that make up each term, such as a factor's dummies.
    missing : {"auto", "drop", "raise", "mean"}
    formula : str, optional
        A description, for the summary to show.
    **options
        Defaults for `fit`, each of which applies where it has a use.

    Attributes
    ----------
    sample : Sample
        The rows as they were read. `aft`, `compare` and the baselines accept it in place of a
        formula and data.
    """

    def __init__(
        self,
        y: Any,
        X: Any,
        *,
        weights: Any = None,
        weight_type: str = "auto",
        offset: Any = None,
        cluster: Any = None,
        entry: Any = None,
        terms: Mapping[str, Sequence[int]] | None = None,
        missing: str = "auto",
        formula: str = "",
        **options: Any,
    ) -> None:
        self.options = DEFAULTS.updated(**options)
        beside = {"weights": weights, "offset": offset, "cluster": cluster, "entry": entry}
        beside |= {
            "weight_type": weight_type,
            "terms": terms,
            "missing": missing,
            "formula": formula,
        }
        self.read: Callable[[Options], Sample] = partial(_read_arrays, y, X, beside)
        self.sample = self.read(self.options)

    @classmethod
    def from_formula(cls, formula: str, data: Any, **arguments: Any) -> Self:
        """Read a formula and data; the arguments are those of `svcr`."""
        model, reading = cls.__new__(cls), split_reading(arguments)
        model.options = DEFAULTS.updated(**arguments)
        model.read = partial(_read, formula, data, reading)
        model.sample = model.read(model.options)
        return model

    def fit(self, **options: Any) -> SVCRResults | Any:
        """Fit with the options of `svcr`, from `kernel` on."""
        checked = self.options.updated(**options)
        is_alike = checked.learns_kernel == self.options.learns_kernel
        return fit_rows(self.sample if is_alike else self.read(checked), checked, options)
