"""Saved models: a zip of JSON and plain arrays. Nothing in it is ever run or unpickled."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats import kernels
from svcr_stats.facts import Checks, DataFacts, Facts, Tests
from svcr_stats.formula.design import FormulaDesign
from svcr_stats.formula.evaluate import Functions
from svcr_stats.identification import Identification
from svcr_stats.inference import Inference
from svcr_stats.law import Errors, SplineLaw
from svcr_stats.matrix import MatrixDesign
from svcr_stats.sample import Design, Record, Term
from svcr_stats.scaling import Scaling
from svcr_stats.spaces import Function
from svcr_stats.uncertainty import Posterior, Uncertainty

FORMAT_VERSION = 1
_FORMAT = "svcr-stats model"

# These names, and the names of their fields, are the file format.
_RECORDS = {
    cls.__name__: cls
    for cls in (
        *(Checks, DataFacts, Facts, Tests, Record, Term),
        *(Errors, SplineLaw, Function, Scaling, Identification, Posterior, Uncertainty),
        *(kernels.Linear, kernels.Polynomial, kernels.Rbf, kernels.Additive),
        *(kernels.Clinical, kernels.Precomputed),
    )
}


@dataclass(frozen=True, eq=False)
class Stored:
    """The parts of an `Inference` that need no training rows."""

    design: Design
    facts: Facts
    function: Function
    errors: Errors
    uncertainty: Uncertainty | None
    tests: Tests
    checks: Checks
    tuning: pd.DataFrame | None
    importance: pd.DataFrame | None


def write(fit: Inference | Stored, path: str | os.PathLike[str]) -> None:
    if isinstance(fit.function.kernel, kernels.Custom):
        raise TypeError("A kernel function cannot be saved as data. Pickle this fit instead.")
    arrays: list[np.ndarray] = []
    parts = {field.name: getattr(fit, field.name) for field in fields(Stored)}
    model = _encode(parts | {"design": fit.design.to_dict()}, arrays)
    target = Path(path).resolve()
    with TemporaryDirectory(dir=target.parent) as folder:
        with open(Path(folder, "model"), "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                header = {"format": _FORMAT, "version": FORMAT_VERSION, "model": model}
                archive.writestr("model.json", json.dumps(header))
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, target)


def read(path: str | os.PathLike[str], functions: Functions) -> Stored:
    content = io.BytesIO(Path(path).read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            header = json.loads(archive.read("model.json"))
            if header["format"] != _FORMAT:
                raise KeyError("format")
            if header["version"] > FORMAT_VERSION:
                raise _Refusal(
                    f"{path} has format version {header['version']}, and this svcr-stats reads up "
                    f"to {FORMAT_VERSION}. Upgrade to a newer svcr-stats."
                )
            parts = _decode(header["model"], archive)
        stored = Stored(**parts | {"design": _design(parts["design"], functions)})
        if len(stored.design.columns) != len(stored.function.scaling.mean):
            raise KeyError("columns")
    except _Refusal as error:
        raise ValueError(str(error)) from None
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(LookupError, TypeError, ValueError, AttributeError),
    ) as error:
        raise ValueError(
            f"{path} is damaged, or is not a model saved by svcr-stats ({error!r}). Save it again, "
            "or restore a copy."
        ) from error
    return stored


class _Refusal(Exception):
    """The file is sound, but cannot be opened as asked."""


def _design(saved: Mapping[str, Any], functions: Functions) -> Design:
    if saved["kind"] == "matrix":
        return MatrixDesign.from_dict(saved)
    if absent := [name for name in saved["functions"] if name not in functions]:
        raise _Refusal(
            f"The model's formula calls {', '.join(absent)}, and code is never saved. Pass "
            f"functions={{{absent[0]!r}: ...}} to load()."
        )
    return FormulaDesign.from_dict(saved, functions)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON, in which every object has one key that says what it holds."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.DataFrame):
        return {"table": value.to_dict("split")}
    if is_dataclass(value):
        parts = {f.name: _encode(getattr(value, f.name), arrays) for f in fields(value)}
        return {type(value).__name__: parts}
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
    if kind == "table":
        return pd.DataFrame(**content)
    if kind == "tuple":
        return tuple(_decode(content, archive))
    parts = {key: _decode(item, archive) for key, item in content.items()}
    return parts if kind == "dict" else _RECORDS[kind](**parts)
