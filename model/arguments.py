"""Reads one argument out of many events' JSON objects, without decoding the others."""

import contextlib
import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pprof_run.model.columns import NONE, Ints

_ID_RANGE = 1 << 53  # leaves room to shift ids when traces merge

SEQUENCE_BITS = 44


def with_sequences(objects: NDArray[np.object_], sequence: Ints) -> NDArray[np.object_]:
    """Adds autograd's numbers to the JSON objects of the events that have them, in place."""
    numbered = np.flatnonzero(sequence != NONE)
    threads, numbers = np.divmod(sequence[numbered], 1 << SEQUENCE_BITS)
    pairs = zip(numbers.tolist(), threads.tolist(), strict=True)
    openings = (own[:-1] + b"," if len(own) > 2 else b"{" for own in objects[numbered])
    endings = map(b'"Sequence number":%d,"Fwd thread id":%d}'.__mod__, pairs)
    objects[numbered] = np.fromiter(openings, object) + np.fromiter(endings, object)
    return objects


def values_of(key: str, objects: Sequence[bytes]) -> list[Any]:
    """None where an object lacks the key."""
    return _columns((key,), Any, objects)[0]


def texts_of(keys: tuple[str, ...], objects: Sequence[bytes]) -> list[tuple[bytes, ...]]:
    """Each object's values as JSON, to compare without decoding. Empty where it lacks a key."""
    return list(zip(*(map(bytes, column) for column in _columns(keys, msgspec.Raw, objects)), strict=True))


def numbers_of(keys: tuple[str, ...], objects: Sequence[bytes]) -> list[Ints]:
    """A column for each key, with 0 for whatever is not a whole number that fits."""
    return list(map(_as_numbers, _columns(keys, Any, objects, missing=0)))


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


def _columns(
    keys: tuple[str, ...], kind: Any, objects: Sequence[bytes], missing: int | None = None
) -> list[list[Any]]:
    decoded = _decoder(keys, kind, missing).decode(b"[%b]" % b",".join(objects))
    return [list(map(attrgetter(f"field_{at}"), decoded)) for at in range(len(keys))]


@functools.cache
def _decoder(keys: tuple[str, ...], kind: Any, missing: int | None) -> msgspec.json.Decoder[list[Any]]:
    fields = {f"field_{at}": key for at, key in enumerate(keys)}
    default = msgspec.Raw() if kind is msgspec.Raw else missing
    holder = msgspec.defstruct("Holder", [(name, kind, default) for name in fields], rename=fields, gc=False)
    # Without the hook, a number too large for a float is an error.
    return msgspec.json.Decoder(list[holder], float_hook=float)  # type: ignore[valid-type]
