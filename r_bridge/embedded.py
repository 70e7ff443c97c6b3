"""R inside Python, through rpy2. Only raw bytes cross, so none of its converters is involved."""

import atexit
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import server, wire
from r_bridge.tables import pack, unpack
from svcr_stats import Results

R_PACKAGE = Path(__file__).with_name("svcr")
_ONE_AT_A_TIME = threading.RLock()  # R is not thread-safe


def load_dataset(name: str, package: str = "survival") -> Any:
    """One of an R package's data sets, converted as by `from_r`."""
    return unpack(_ask("dataset", name=name, package=package))


def list_datasets(package: str = "survival") -> pd.DataFrame:
    """The ``name`` and ``title`` of each data set that `load_dataset` can load from `package`."""
    return unpack(_ask("datasets", package=package))


def from_r(obj: Any) -> Any:
    """An R object in Python, with its missing values, levels and dates.

    A data frame becomes a DataFrame, a vector a Series, a matrix an array, a list a dict and a
    ``Surv`` a `Surv`. A ``Surv`` column holds a `SurvCell` a row, and can be a formula's response.
    """
    with _ONE_AT_A_TIME:
        functions, rinterface, _ = _session()
        if not isinstance(obj, rinterface.Sexp):
            raise TypeError(f"from_r takes an object from rpy2; got {type(obj).__name__}.")
        return unpack(_reply(functions["answer_with"](obj)))


def to_r(obj: Any) -> Any:
    """The reverse of `from_r`; or, for a fit, the object that ``svcr()`` returns in R."""
    is_fit = isinstance(obj, Results)
    message = wire.encode(server.describe_own(obj) if is_fit else pack(obj))
    with _ONE_AT_A_TIME:
        functions, _, robjects = _session()
        if is_fit:
            register()
        made = functions["received"](_raw(message), is_fit)
        with robjects.default_converter.context():
            return robjects.default_converter.rpy2py(made)


def register() -> None:
    """Define ``svcr()`` and its methods in the embedded R session, and attach survival."""
    with _ONE_AT_A_TIME:
        _session()[0]["attach_embedded"](str(R_PACKAGE))


def _ask(request: str, **names: str) -> Any:
    for argument, value in names.items():
        if not isinstance(value, str):
            raise TypeError(f"{argument} must be a string; got {type(value).__name__}.")
    with _ONE_AT_A_TIME:
        return _reply(_session()[0]["answer"](_raw(wire.encode({"request": request, **names}))))


def _reply(raw: Any) -> Any:
    reply = wire.decode(np.asarray(raw).tobytes())
    if "error" in reply:
        raise ValueError(reply["error"][0])
    return reply["value"]


def _raw(message: bytes | bytearray) -> Any:
    return _session()[1].ByteSexpVector.from_memoryview(memoryview(bytearray(message)))


@cache
def _server(rinterface: Any) -> Any:
    """`server.respond` as an R function. R's reference alone would not keep it alive."""
    atexit.register(_server.cache_clear)  # while rpy2 can still release it
    return rinterface.rternalize(
        lambda request, *matrices: _raw(server.respond(np.asarray(request).tobytes(), *matrices))
    )


@cache
def _session() -> tuple[Any, Any, Any]:
    """An environment that holds the R package's code, and rpy2's two layers."""
    libraries = os.environ.get("LD_LIBRARY_PATH")
    try:
        from rpy2 import rinterface, robjects
    except Exception as error:  # without R, rpy2 raises ValueError, OSError or cffi's own error
        raise ImportError(
            'r_bridge needs R on the PATH and the extra "r": pip install "svcr-stats[r]". With R '
            f'older than 4.5, also pip install "rpy2-rinterface<3.6.6". ({error})'
        ) from None
    # rpy2 adopts R's library path, on which a worker process may find another Python's libpython.
    os.environ.pop("LD_LIBRARY_PATH", None)
    if libraries is not None:
        os.environ["LD_LIBRARY_PATH"] = libraries
    base = rinterface.baseenv
    imports = base["list2env"](
        base["as.list"](base["asNamespace"]("graphics")), parent=base["asNamespace"]("stats")
    )
    functions = base["new.env"](parent=imports)
    for path in sorted((R_PACKAGE / "R").glob("*.R")):
        base["sys.source"](str(path), envir=functions)
    functions["state"]["python"] = _server(rinterface)
    return functions, rinterface, robjects
