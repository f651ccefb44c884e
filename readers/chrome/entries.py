"""Decodes a stretch of a Chrome trace's events into plain columns, with exact times."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pprof_run.model.arguments import as_ids
from pprof_run.model.calls import OP_CHAIN, SOURCE_CODE, SOURCE_LINE
from pprof_run.model.columns import NONE, Ints, Mask, intern
from pprof_run.model.kinds import HOST_RANGES, ON_DEVICE, STREAM_WAIT_CATEGORY, Kind, among, kind_of
from pprof_run.readers.chrome.limits import check_nesting

Id = int | str
ABSURD = np.iinfo(np.int64).min  # stands for a time that is no number, or does not fit
_UNSTATED_US = -(2**40)
UNSTATED = _UNSTATED_US * 1000  # stands for a duration that the event does not give
_EXACT_IN_A_FLOAT_US = 2.0**43  # above this, a float cannot hold three decimals
_LATEST_US = 2**62 // 1000
# These arrows repeat what the events' arguments say.
_DERIVED_FLOWS = {"ac2g", "async", "async_gpu", "async_cpu_to_gpu", STREAM_WAIT_CATEGORY}
# Every argument that a summary reads, by the kind of event that has it.
_SUMMARY_NEEDS: dict[tuple[Kind, ...], tuple[str, ...]] = {
    HOST_RANGES: ("Input Dims", "Input dims", "Input type", "Concrete Inputs", "Backend"),
    (Kind.RUNTIME_CALL,): (SOURCE_LINE, SOURCE_CODE, OP_CHAIN),
    (Kind.COPY, Kind.SYNC_EVENT): ("bytes", "stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id"),
    (Kind.INSTANT,): ("Device Type", "Device Id", "Addr", "Bytes", "Total Allocated", "Category"),
    (Kind.OTHER,): ("name",),
}


class Key(NamedTuple):
    """What many events share."""

    ph: str
    cat: str
    name: str
    pid: Id
    tid: Id

    @property
    def kind(self) -> Kind:
        return Kind.INSTANT if self.ph in ("i", "I") else kind_of(self.cat, self.name)


class Entries(NamedTuple):
    keys: list[Key]
    arguments: list[bytes]
    flow_ids: list[Any]  # of the ends of arrows, in order
    key: Ints
    start: Ints  # in nanoseconds, without the file's base
    duration: Ints
    correlation: Ints
    device: Ints
    stack: Ints
    argument: Ints


_COLUMNS = Entries._fields[3:]


class _Links(msgspec.Struct, gc=False, frozen=True):
    correlation: Any = NONE
    device: Any = NONE


_FIELDS = {f"field_{at}": key for at, key in enumerate(itertools.chain(*_SUMMARY_NEEDS.values()))}
_Needed = msgspec.defstruct(
    "_Needed",
    [(field, msgspec.Raw, msgspec.Raw()) for field in _FIELDS],
    bases=(_Links,),
    rename=_FIELDS,
    omit_defaults=True,
    frozen=True,
    gc=False,
)


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: Id = 0
    tid: Id = 0
    ts: int | float = 0
    dur: int | float = _UNSTATED_US
    id: Id = 0
    sf: Id = NONE


class _WholeEvent(_Event, gc=False):
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _ExactTime(msgspec.Struct, gc=False):
    ts: Decimal = Decimal(0)


_LeanEvent = msgspec.defstruct("_LeanEvent", [("args", _Needed, _Needed())], bases=(_Event,), gc=False)
_DECODERS: dict[bool, msgspec.json.Decoder[list[Any]]] = {
    False: msgspec.json.Decoder(list[_WholeEvent], strict=False),
    True: msgspec.json.Decoder(list[_LeanEvent], strict=False),  # type: ignore[valid-type]
}
_RAW_VALUES = msgspec.json.Decoder(list[msgspec.Raw])
_KEY = attrgetter(*Key._fields)


def decode_entries(text: bytes, lean: bool) -> Entries | None:
    """`text` is whole events with commas between. None if it is not that, or is not valid in every way.

    With `lean`, only the arguments that a summary reads are kept.
    """
    last = text.rfind(b"}") + 1
    if text[last:].strip(b", \t\r\n"):
        return None
    listed = b"".join((b"[", memoryview(text)[:last], b"]"))
    try:
        if not listed.isascii():
            listed.decode()  # raw arguments are not checked otherwise
        return _to_columns(listed, _DECODERS[lean].decode(listed), lean)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def join_entries(parts: list[Entries]) -> Entries:
    """Empties `parts`, so as not to hold everything twice."""
    keys, new_key = intern([key for part in parts for key in part.keys])
    columns: dict[str, list[Ints]] = {name: [] for name in _COLUMNS}
    arguments: list[bytes] = []
    flow_ids: list[Any] = []
    while parts:
        part = parts.pop(0)
        own_keys, new_key = np.split(new_key, [len(part.keys)])
        argument = np.where(part.argument == NONE, NONE, part.argument + len(arguments))
        for name, column in zip(
            _COLUMNS, part._replace(key=own_keys[part.key], argument=argument)[3:], strict=True
        ):
            columns[name].append(column)
        arguments += part.arguments
        flow_ids += part.flow_ids
    joined = (np.concatenate(columns.pop(name) or [np.empty(0, np.int64)]) for name in _COLUMNS)
    return Entries(keys, arguments, flow_ids, *joined)


def _to_columns(text: bytes, events: list[Any], lean: bool) -> Entries:
    positions: dict[tuple[Any, ...], int] = defaultdict(itertools.count().__next__)
    key = np.fromiter(map(positions.__getitem__, map(_KEY, events)), np.int32, len(events))
    keys = list(map(Key._make, positions))
    is_flow = np.array([each.ph in ("s", "f") for each in keys], bool)
    is_kept = ~(is_flow & np.array([each.cat in _DERIVED_FLOWS for each in keys], bool))[key]
    events, key = _chosen(events, is_kept), key[is_kept]
    kind = np.array([each.kind for each in keys], np.int8)[key]

    start = np.array(list(map(attrgetter("ts"), events)))
    if start.dtype.kind == "f" and (np.abs(start) >= _EXACT_IN_A_FLOAT_US).any():
        exact = _chosen(msgspec.json.decode(text, type=list[_ExactTime]), is_kept)
        start = np.array([each.ts if each.ts.is_finite() else _LATEST_US for each in exact], object)
    is_linked = among(kind, (Kind.RUNTIME_CALL, *ON_DEVICE))
    values = list(map(attrgetter("args"), events))
    arguments, argument, links = (_needed_arguments if lean else _all_arguments)(values, kind, is_linked)
    correlation, device = np.full(len(key), NONE), np.full(len(key), NONE, np.int32)
    correlation[is_linked] = as_ids(list(map(attrgetter("correlation"), links)))
    device[is_linked] = as_ids(list(map(attrgetter("device"), links))).clip(max=2**31 - 1)
    stacks = list(map(attrgetter("sf"), events))
    stack = np.full(len(key), NONE) if stacks.count(NONE) == len(stacks) else as_ids(stacks)
    return Entries(
        keys,
        arguments,
        list(map(attrgetter("id"), _chosen(events, is_flow[key]))),
        key,
        _nanoseconds(start),
        _nanoseconds(np.array(list(map(attrgetter("dur"), events)))),
        correlation,
        device,
        stack.clip(max=2**31 - 1).astype(np.int32),
        argument,
    )


def _chosen(values: list[Any], which: Mask) -> list[Any]:
    return values if which.all() else list(itertools.compress(values, which.tolist()))


def _all_arguments(values: list[Any], kind: Ints, is_linked: Mask) -> tuple[list[bytes], Ints, Sequence[Any]]:
    joined = b"[%b]" % b",".join(values)
    compact = list(map(bytes, _RAW_VALUES.decode(msgspec.json.format(joined, indent=-1))))
    if not set(map(itemgetter(0), compact)) <= {ord("{")}:
        raise msgspec.ValidationError("arguments that are no object")
    links = msgspec.json.decode(b"[%b]" % b",".join(_chosen(compact, is_linked)), type=list[_Links])
    is_present = np.fromiter(map(len, compact), np.int64, len(compact)) > len(b"{}")
    arguments = _chosen(compact, is_present)
    check_nesting(arguments)
    return arguments, np.where(is_present, np.cumsum(is_present) - 1, NONE).astype(np.int32), links


def _needed_arguments(
    values: list[Any], kind: Ints, is_linked: Mask
) -> tuple[list[bytes], Ints, Sequence[Any]]:
    arguments: list[bytes] = []
    argument = np.full(len(kind), NONE, np.int32)
    objects = np.fromiter(values, object, len(values))
    for kinds, keys in _SUMMARY_NEEDS.items():
        rows = np.flatnonzero(among(kind, kinds))
        text = msgspec.json.encode(objects[rows].tolist())
        if any(key.encode() in text for key in keys):
            own, position = intern(map(bytes, _RAW_VALUES.decode(text)))
            argument[rows] = position + len(arguments)
            arguments += own
    check_nesting(arguments)
    return arguments, argument, objects[is_linked].tolist()


def _nanoseconds(microseconds: Any) -> Ints:
    """Multiplying a parsed float by 1000 is off by a nanosecond for a quarter of real timestamps."""
    fits = ((microseconds < _LATEST_US) & (microseconds > -_LATEST_US)).astype(bool)
    values = np.where(fits, microseconds, 0)
    if values.dtype.kind == "f":
        whole = np.floor(values)
        nanoseconds = whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)
    else:
        nanoseconds = (values * 1000).astype(np.int64)
    return np.where(fits, nanoseconds, ABSURD)
