"""Reads one argument out of many events' JSON objects, without decoding the others."""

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


def as_ids(values: Sequence[object]) -> Ints:
    """NONE for whatever is not a whole number from 0 up."""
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
