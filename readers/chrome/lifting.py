"""Lifts the arguments that we know out of events' JSON objects into side tables, and checks their types."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pprof_run.model.columns import NONE, Ints, Mask, follow, intern, only_used
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.side import Side
from pprof_run.model.sides import DECLARED, Record, Sides, Whole
from pprof_run.model.trace import Trace

LINKED = (Kind.RUNTIME_CALL, *ON_DEVICE)  # the kinds that have a correlation
KEYS_OF_SIDES = {
    name: (holds,) if isinstance(holds, str) else holds.__struct_encode_fields__
    for name, (holds, _) in DECLARED.items()
}
_ID_RANGE = 1 << 53  # leaves room to shift ids when traces merge
_ABSENT = msgspec.Raw()
_Members = dict[str, msgspec.Raw]
_OBJECTS = msgspec.json.Decoder(list[_Members])
_VALUES = msgspec.json.Decoder(list[Any], float_hook=float)  # or a number too large for a float is an error
_RAW_VALUES = msgspec.json.Decoder(list[msgspec.Raw])
_Text = bytes | msgspec.Raw


class Lifted(NamedTuple):
    sides: Sides
    arguments: list[bytes]  # what is left, with no white space
    argument: Ints  # of each event: into `arguments`, or NONE
    mistyped: set[str]  # the keys that had a value of an unexpected type, which is among what is left


def lift(objects: Sequence[_Text], object_of_event: Ints, kind: Ints) -> Lifted:
    """An event whose object is NONE has none."""
    parts, left, mistyped = [], list[bytes](), set[str]()
    argument = np.full(len(kind), NONE, np.int32)
    for each in np.unique(kind[object_of_event != NONE]).tolist():
        rows = np.flatnonzero((kind == each) & (object_of_event != NONE))
        own, position = only_used(objects, object_of_event[rows])
        text, sides = _lift_from_kind(b"[%b]" % b",".join(own), Kind(each), mistyped)
        texts, text_of_object = intern([b"{}", *split(msgspec.json.format(text, indent=-1))])
        if not all(map(bytes.startswith, texts, itertools.repeat(b"{"))):
            raise msgspec.ValidationError("arguments that are no object")
        number = text_of_object[1:][position]
        argument[rows] = np.where(number > 0, number - 1 + len(left), NONE)
        left += texts[1:]
        parts.append(Sides(**{name: _spread(side, position, rows) for name, side in sides.items()}))
    return Lifted(Sides.joined(parts), left, argument, mistyped)


def with_sides(trace: Trace) -> Trace:
    """For one that has none yet."""
    sides, arguments, argument, _ = lift(trace.arguments, trace.events.arguments, trace.events.kind)
    events = trace.events.replace(arguments=argument)
    return dataclasses.replace(trace, events=events, arguments=arguments, sides=sides)


def split(listed: bytes) -> Iterable[bytes]:
    """The texts of a JSON list's values."""
    return map(bytes, _RAW_VALUES.decode(listed))


def whole_number(value: object) -> int | None:
    """jq and JavaScript write 7 back as 7.0, and some tools as "7"."""
    try:
        number: int = msgspec.convert(value, Whole, strict=False)
    except msgspec.ValidationError:
        return None
    return number


def whole_numbers(values: Sequence[Any]) -> tuple[Ints, Mask]:
    """With NONE for those that are none, and which are."""
    with contextlib.suppress(msgspec.ValidationError, OverflowError):
        numbers = np.fromiter(msgspec.convert(values, list[int], strict=False), np.int64, len(values))
        return numbers, np.ones(len(values), bool)
    checked = np.array(list(map(whole_number, values)), object)
    is_whole = np.not_equal(checked, None)  # type: ignore[call-overload]
    return np.where(is_whole, checked, NONE).astype(np.int64), is_whole


def as_ids(numbers: Ints) -> Ints:
    return np.where(numbers < 0, NONE, numbers % _ID_RANGE)


def _lift_from_kind(listed: bytes, kind: Kind, mistyped: set[str]) -> tuple[bytes, dict[str, Side[Any]]]:
    """What is left of a list of objects, and tables whose rows are positions in it."""
    names = [name for name, declared in DECLARED.items() if kind in declared.kinds]
    # These are written from the events' own columns.
    dropped = ["correlation"] * (kind in LINKED) + ["device"] * (kind == Kind.SYNC_EVENT)
    keys = itertools.chain(dropped, *map(KEYS_OF_SIDES.__getitem__, names))
    if not any(b'"%b"' % key.encode() in listed for key in keys):
        return listed, {}
    objects = _OBJECTS.decode(listed)
    present: set[str] = set().union(*objects)

    def take(key: str) -> list[msgspec.Raw]:
        if key not in present:
            return [_ABSENT] * len(objects)
        return list(map(dict.pop, objects, itertools.repeat(key), itertools.repeat(_ABSENT)))

    for key in dropped:
        take(key)
    sides = {}
    for name in names:
        if not present.isdisjoint(KEYS_OF_SIDES[name]):
            holds, columns = DECLARED[name].holds, {key: take(key) for key in KEYS_OF_SIDES[name]}
            sides[name], refused = (
                _numbers(holds, columns[holds]) if isinstance(holds, str) else _records(holds, columns)
            )
            for at, key in refused:
                objects[at][key] = columns[key][at]
                mistyped.update([key] * (bytes(columns[key][at]) != b"null"))
    return msgspec.json.encode(objects), sides


def _numbers(key: str, column: list[msgspec.Raw]) -> tuple[Side[Any], list[tuple[int, str]]]:
    given = np.flatnonzero(np.fromiter(map(len, column), bool, len(column)))
    numbers, is_whole = whole_numbers(_VALUES.decode(b"[%b]" % b",".join(filter(None, column))))
    return Side.of(given[is_whole], numbers[is_whole]), [(at, key) for at in given[~is_whole].tolist()]


def _records(
    record: type[Record], columns: dict[str, list[msgspec.Raw]]
) -> tuple[Side[Any], list[tuple[int, str]]]:
    texts, text = intern(map(b"\0".join, zip(*columns.values(), strict=True)))  # JSON holds no NUL
    records, refused = zip(*(_record(record, each) for each in texts), strict=True)
    given = np.flatnonzero(np.array([each != record() for each in records])[text])
    faulty = np.flatnonzero(np.array(list(map(bool, refused)))[text]).tolist()
    return Side.of(given, text[given], records), [(at, key) for at in faulty for key in refused[text[at]]]


@functools.lru_cache(maxsize=4096)
def _record(record: type[Record], texts: bytes) -> tuple[Record, list[str]]:
    """With the keys whose values it could not take."""
    values, refused = [], []
    for (key, decoder), text in zip(_decoders(record), texts.split(b"\0"), strict=True):
        value = None
        with contextlib.suppress(msgspec.DecodeError):
            value = decoder.decode(text) if text else None
        values.append(value)
        refused += [key] * (value is None and bool(text))
    return record(*values), refused


@functools.cache
def _decoders(record: type[Record]) -> list[tuple[str, msgspec.json.Decoder[Any]]]:
    fields = msgspec.structs.fields(record)
    return [(each.encode_name, msgspec.json.Decoder(each.type, strict=False)) for each in fields]


def _spread(side: Side[Any], object_of_event: Ints, rows: Ints) -> Side[Any]:
    """From a table of objects to one of the events that have them."""
    position = side.positions(object_of_event)
    return Side.of(rows[position != NONE], follow(side.values, position[position != NONE]), side.records)
