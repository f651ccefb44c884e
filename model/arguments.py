"""Reads one argument out of many events' JSON objects, without decoding the others."""

import contextlib
import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from pprof_run.model.columns import NONE, Ints

_ID_RANGE = 1 << 53  # leaves room to shift ids when traces merge


def values_of(key: str, objects: Sequence[bytes]) -> list[Any]:
    """None where an object lacks the key."""
    return list(map(attrgetter("value"), _decoder(key).decode(b"[%b]" % b",".join(objects))))


def texts_of(keys: tuple[str, ...], objects: Sequence[bytes]) -> list[tuple[bytes, ...]]:
    """Each object's values as JSON, to compare without decoding. Empty where it lacks a key."""
    fields = {f"field_{at}": key for at, key in enumerate(keys)}
    holder = msgspec.defstruct(
        "Holder", [(name, msgspec.Raw, msgspec.Raw()) for name in fields], rename=fields
    )
    decoded = msgspec.json.decode(b"[%b]" % b",".join(objects), type=list[holder])  # type: ignore[valid-type]
    return list(zip(*(map(bytes, map(attrgetter(name), decoded)) for name in fields), strict=True))


def numbers_of(keys: tuple[str, ...], objects: Sequence[bytes]) -> list[Ints]:
    """A column for each key, with 0 for whatever is not a whole number that fits."""
    fields = {f"field_{at}": key for at, key in enumerate(keys)}
    holder = msgspec.defstruct("Holder", [(name, Any, 0) for name in fields], rename=fields, gc=False)
    decoded = msgspec.json.decode(b"[%b]" % b",".join(objects), type=list[holder])  # type: ignore[valid-type]
    return [_as_numbers(list(map(attrgetter(name), decoded))) for name in fields]


def _as_numbers(values: Sequence[object]) -> Ints:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return np.fromiter(values, np.int64, len(values))
    return np.array([value if type(value) is int and abs(value) < 2**63 else 0 for value in values], np.int64)


def as_ids(values: Sequence[object]) -> Ints:
    """NONE for whatever is not a whole number from 0 up."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        plain = np.fromiter(values, np.int64, len(values))
        return np.where(plain < 0, NONE, plain % _ID_RANGE)
    try:
        numbers = msgspec.convert(values, list[int | None], strict=False)
    except msgspec.ValidationError:
        numbers = [value if type(value) is int else None for value in values]
    return np.array(
        [NONE if number is None or number < 0 else number % _ID_RANGE for number in numbers], np.int64
    )


@functools.cache
def _decoder(key: str) -> msgspec.json.Decoder[list[Any]]:
    holder = msgspec.defstruct("Holder", [("value", Any, None)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(list[holder])  # type: ignore[valid-type]
