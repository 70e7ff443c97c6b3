"""Saved models: a zip of JSON and plain arrays. Nothing in it is ever run or unpickled."""

import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import numpy as np

from svcr_stats.formula.design import FormulaDesign
from svcr_stats.kernels.functions import Custom
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.storage.migrations import migrate
from svcr_stats.storage.schema import RECORDS, VERSION
from svcr_stats.storage.tree import Record, from_json, map_leaves, to_json

_FORMAT = "svcr-stats model"
_NAMES = {layout.cls: name for name, layout in RECORDS.items()}

FindFunction = Callable[[str], Callable[..., Any] | None]


def packed(model: PredictiveModel) -> bytes:
    arrays: list[np.ndarray] = []
    kept = (
        model.without_rows() if model.causes or model.graph.is_timed else model.only.without_rows()
    )
    tree = to_json(_record(_NAMES[type(kept)], kept), arrays)
    text = json.dumps({"format": _FORMAT, "version": VERSION, "model": tree}, allow_nan=False)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return content.getvalue()


def write(model: PredictiveModel, path: str | os.PathLike[str]) -> None:
    content = packed(model)
    try:
        _replace(Path(path).resolve(), content)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes) -> None:
    """Write a draft and rename it; then clear the drafts of any saves that were killed."""
    stem = f".{zlib.crc32(os.fsencode(target.name)):08x}"
    draft = target.with_name(f"{stem}.{uuid4().hex}.svcr-draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        except FileNotFoundError:  # a save to the same name has just ended, and cleared this draft
            return _replace(target, content)
    finally:
        draft.unlink(missing_ok=True)
    for stale in target.parent.glob(f"{stem}.*.svcr-draft"):
        with suppress(OSError):
            stale.unlink()
    return None


def read(content: bytes, source: str, find_function: FindFunction) -> PredictiveModel:
    """`source` names the file in messages, and `find_function` supplies the formula's own code."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            header = json.loads(archive.read("model.json"))
            if header["format"] != _FORMAT or header["version"] < 1:
                raise KeyError("format")
            if header["version"] > VERSION:
                raise _Refusal(
                    f"{source} has format version {header['version']}, and this svcr-stats reads "
                    f"up to {VERSION}. Upgrade to a newer svcr-stats."
                )
            tree = from_json(
                header["model"],
                lambda k: np.load(io.BytesIO(archive.read(f"{k}.npy")), allow_pickle=False),
            )
        stored = _build(migrate(tree, header["version"]), find_function)
        model = stored if isinstance(stored, PredictiveModel) else PredictiveModel.of(stored)
        for each in cast(Any, model.transitions):
            scaling = (each.identification if each.family else each.expansion).scaling
            if len(each.design.columns) != len(scaling.mean):
                raise KeyError("columns")
    except _Refusal as error:
        raise ValueError(str(error)) from None
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(LookupError, TypeError, ValueError, AttributeError),
    ) as error:
        raise ValueError(
            f"{source} is damaged, or is not a model saved by svcr-stats ({error!r}). Save it "
            "again, or restore a copy."
        ) from error
    return model


class _Refusal(Exception):
    """The file is sound, but cannot be opened as asked."""


def _record(name: str, value: Any) -> Record:
    if name == "model" and isinstance(value.expansion.kernel, Custom):
        raise TypeError("A kernel function cannot be saved as data. Pickle this fit instead.")
    if isinstance(value, FormulaDesign):
        value = value.without_private_values()
    fields = {field: getattr(value, held) for field, held in RECORDS[name].attributes.items()}
    if "functions" in fields:  # code is never saved, only its names
        fields["functions"] = dict.fromkeys(fields["functions"])
    fields = map_leaves(fields, lambda v: _record(_NAMES[type(v)], v) if type(v) in _NAMES else v)
    return Record(name, fields)


def _build(value: Any, find_function: FindFunction) -> Any:
    if not isinstance(value, Record):
        return value
    layout = RECORDS[value.name]
    fields = map_leaves(value.fields, lambda item: _build(item, find_function))
    if "functions" in fields:
        fields["functions"] = {name: find_function(name) for name in fields["functions"]}
        if absent := [name for name, code in fields["functions"].items() if code is None]:
            raise _Refusal(
                f"The model's formula calls {', '.join(absent)}, and code is never saved. Pass "
                f"functions={{{absent[0]!r}: ...}} to load()."
            )
    return layout.cls(**{held: fields[field] for field, held in layout.attributes.items()})
