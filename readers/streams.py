"""Decodes the record streams that the native recorder wrote in one process. See docs/formats.md."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pprof_run.collectors.agent import layout
from pprof_run.model.columns import Ints

_HEADER = np.dtype([("tid", "<u4"), ("pthread_id", "<u4"), ("thread_name", "S24")])
_RECORD = np.dtype([("ticks", "<i8"), ("value", "<u4"), ("head", "<u4")])
_STATUS = np.dtype([("ticks", "<i8"), ("run_ns", "<i8"), ("error", "<i8")])
_TAG_SHIFT = 24
_OPERAND_MASK = (1 << _TAG_SHIFT) - 1
_TEXT_BYTES = 12
_STILL_OPEN = 0xFFFFFFFF
NO_END = -1


class Tag(IntEnum):
    """Where several records make one note, this is the first, and the others count up from it."""

    USER_SCOPE = 8
    LATE_END = 64
    TEXT = 65
    CLOCK = 66
    SITE = 67
    SPAN = 69
    FORWARD = 72
    BACKWARD = 73
    DEBUG_HANDLE = 74
    SHAPES = 75
    STACK = 76
    REPORT = 77
    MEMORY = 80
    PARAMETER = 85


@dataclass(frozen=True)
class Clock:
    ticks: int
    epoch_ns: int
    ns_per_tick: float

    def to_ns(self, ticks: ArrayLike) -> Ints:
        elapsed: Ints = ((np.asarray(ticks, np.int64) - self.ticks) * self.ns_per_tick).astype(np.int64)
        return elapsed + self.epoch_ns


class Notes(NamedTuple):
    """The first three have a row for each record of a note."""

    ticks: Ints
    value: Ints
    text: Ints  # the operand, as a position in `Streams.texts`
    first_text: Ints  # to add to a value that numbers a text
    tid: Ints
    event: Ints  # the one begun just before, counting through all streams


class Stream:
    def __init__(self, chunks: Sequence[Path]) -> None:
        header = np.fromfile(chunks[0], _HEADER, 1)[0]
        self.tid, self.pthread_id = int(header["tid"]), int(header["pthread_id"])
        self.thread_name: str = header["thread_name"].decode(errors="replace")
        records = np.concatenate([np.fromfile(chunk, _RECORD, offset=_HEADER.itemsize) for chunk in chunks])
        tag = (records["head"] >> _TAG_SHIFT).astype(np.uint8)
        self.texts = _texts(records[tag == Tag.TEXT])
        self.indexes = np.flatnonzero((tag > 0) & (tag < Tag.LATE_END))
        self.is_scope = tag[self.indexes] == Tag.USER_SCOPE
        self.name = records["head"][self.indexes] & _OPERAND_MASK
        self.start, duration = records["ticks"][self.indexes], records["value"][self.indexes]
        self.end = np.where(duration == _STILL_OPEN, NO_END, self.start + duration)
        self._other_indexes = np.flatnonzero((tag >= Tag.LATE_END) & (tag != Tag.TEXT))
        self._others, self._other_tags = records[self._other_indexes], tag[self._other_indexes]

    def tagged(self, tag: int) -> NDArray[np.void]:
        return self._others.compress(self._other_tags == tag)

    def events_before(self, tag: int) -> Ints:
        return np.asarray(self.indexes.searchsorted(self._other_indexes[self._other_tags == tag]) - 1)


class Streams:
    def __init__(self, folder: Path, origin_ns: int) -> None:
        status = np.fromfile(folder / layout.STATUS, _STATUS, 1)[0]
        self.error = int(status["error"])
        self.origin_ns = origin_ns
        self.all = _read_streams(folder)
        self.texts = [text for stream in self.all for text in stream.texts]
        self.first_texts = np.cumsum([0, *(len(stream.texts) for stream in self.all)])
        self.clock = self._fit_clock(int(status["ticks"]), int(status["run_ns"]))

    def notes(self, first: Tag, length: int = 1) -> Notes:
        parts, events = [np.empty((length, 0), _RECORD)], [np.empty(0, np.int64)]
        first_event = 0
        for stream in self.all:
            records = [stream.tagged(first + at) for at in range(length)]
            whole = len(records[-1])  # the process may have died within the last
            parts.append(np.stack([each[:whole] for each in records]))
            events.append(stream.events_before(first)[:whole] + first_event)
            first_event += len(stream.indexes)
        joined = np.concatenate(parts, axis=1)
        source = np.repeat(np.arange(len(self.all)), [part.shape[1] for part in parts[1:]])
        first_text, tid = (
            self.first_texts[source],
            np.array([each.tid for each in self.all], np.int64)[source],
        )
        text = (joined["head"] & _OPERAND_MASK) + first_text
        return Notes(
            joined["ticks"], joined["value"].astype(np.int64), text, first_text, tid, np.concatenate(events)
        )

    def _fit_clock(self, ticks: int, run_ns: int) -> Clock:
        readings = np.concatenate([np.empty(0, _RECORD), *(stream.tagged(Tag.CLOCK) for stream in self.all)])
        if not len(readings):
            return Clock(ticks, self.origin_ns + run_ns, 1.0)
        last = readings[readings["ticks"].argmax()]
        last_run_ns = (int(last["head"]) & _OPERAND_MASK) << 32 | int(last["value"])
        return Clock(ticks, self.origin_ns + run_ns, (last_run_ns - run_ns) / (int(last["ticks"]) - ticks))


def _read_streams(folder: Path) -> list[Stream]:
    chunks: dict[int, dict[int, Path]] = defaultdict(dict)
    for path in folder.glob(f"*{layout.CHUNK_SUFFIX}"):
        if np.fromfile(path, "<u4", 1).any():  # with no tid yet, the process died while making it
            number, position = map(int, path.stem.split("."))
            chunks[number][position] = path
    streams = {
        number: Stream([chunks[number][position] for position in range(len(chunks[number]))])
        for number in sorted(chunks)
    }
    late = np.concatenate(
        [np.empty(0, _RECORD), *(stream.tagged(Tag.LATE_END) for stream in streams.values())]
    )
    for number in np.unique(late["head"] & _OPERAND_MASK).tolist():
        ends, stream = late[late["head"] & _OPERAND_MASK == number], streams[number]
        # A process that is still running may have ended an event that began after its stream was read.
        ends = ends[ends["value"] <= stream.indexes.max(initial=-1)]
        stream.end[stream.indexes.searchsorted(ends["value"])] = ends["ticks"]
    return list(streams.values())


def _texts(records: NDArray[np.void]) -> list[str]:
    pieces = records.view(np.uint8).reshape(-1, _RECORD.itemsize)[:, :_TEXT_BYTES]
    ends = (np.flatnonzero(pieces[:, -1] == 0) + 1) * _TEXT_BYTES
    joined = pieces.tobytes()
    return [
        joined[start:end].rstrip(b"\0").decode(errors="backslashreplace")
        for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)
    ]
