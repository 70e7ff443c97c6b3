"""The bytes that cross between Python and R; ``svcr/R/wire.R`` is the other end.

rpy2 and reticulate each corrupt some types, and both carry raw bytes faithfully. A value is a
little-endian int32 tag, an int32 count, and then its contents. Both carry doubles faithfully too,
so a large matrix from R may travel beside the message, which then has only its number.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from svcr_stats.arrays import quiet

NULL, DOUBLE, LOGICAL, TEXT, RAW, LIST, BESIDE = range(7)


def encode(value: Any) -> bytes:
    """None, bytes, a dict, text or a list of it (None for NA), or an array of numbers or bools."""
    if value is None:
        return _ints(NULL, 0)
    if isinstance(value, bytes):
        return _ints(RAW, len(value)) + value
    if isinstance(value, Mapping):
        parts = [encode([str(key) for key in value]), *map(encode, value.values())]
        return _ints(LIST, len(value)) + b"".join(parts)
    if isinstance(value, str | list):
        texts = [text and text.encode() for text in ([value] if isinstance(value, str) else value)]
        if any(b"\0" in text for text in texts if text):
            raise ValueError("R's text cannot hold a NUL character. Remove it first.")
        body = b"".join((text or b"") + b"\0" for text in texts)
        return _ints(TEXT, len(texts), *(text is None for text in texts), len(body)) + body
    array = np.asarray(value)
    if array.dtype == bool:
        return _ints(LOGICAL, array.size) + array.astype("<i4").tobytes()
    return _ints(DOUBLE, array.ndim, *array.shape) + array.astype("<f8").tobytes("F")


def decode(message: bytes, matrices: Sequence[Any] = ()) -> Any:
    return _read(io.BytesIO(message), matrices)


def _ints(*values: Any) -> bytes:
    return np.array(values, dtype="<i4").tobytes()


def _read(stream: io.BytesIO, matrices: Sequence[Any]) -> Any:
    def ints(count: int) -> list[int]:
        return list(np.frombuffer(stream.read(4 * count), "<i4").tolist())

    tag, count = ints(2)
    if tag == DOUBLE:
        shape = ints(count)
        stream.readinto((values := np.empty(shape, "<f8", order="F")).T.data)
        return quiet(values)
    if tag == BESIDE:  # copied, as the memory is R's
        return quiet(np.array(matrices[count], float, order="F"))
    if tag == LOGICAL:
        return np.array(ints(count), dtype=bool)
    if tag == TEXT:
        *missing, size = ints(count + 1)
        texts = stream.read(size).decode().split("\0")
        return [None if absent else text for absent, text in zip(missing, texts, strict=False)]
    if tag == LIST:
        return {name: _read(stream, matrices) for name in _read(stream, matrices)}
    return stream.read(count) if tag == RAW else None
