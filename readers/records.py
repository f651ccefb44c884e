"""Decodes what the native recorder wrote in one process. See docs/formats.md."""

import errno
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pprof_run.collectors.agent import layout
from pprof_run.model.columns import Ints, intern
from pprof_run.model.kinds import OP_CATEGORY, SCOPE_CATEGORY, Kind
from pprof_run.model.run import InFlight, Lane, Process, Run
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.device_spans import DeviceSpans
from pprof_run.readers.sites import Sites

_HEADER = np.dtype([("tid", "<u4"), ("pthread_id", "<u4"), ("thread_name", "S24")])
_RECORD = np.dtype([("ticks", "<i8"), ("value", "<u4"), ("head", "<u4")])
_STATUS = np.dtype([("ticks", "<i8"), ("run_ns", "<i8"), ("error", "<i8")])
_TAG_SHIFT = 24
_OPERAND_MASK = (1 << _TAG_SHIFT) - 1
_USER_SCOPE, _LATE_END, _TEXT, _CLOCK = 8, 64, 65, 66
_SITE, _SPAN = (67, 68), (69, 70, 71)
_TEXT_BYTES = 12
_STILL_OPEN = 0xFFFFFFFF
_NO_END = -1


@dataclass(frozen=True)
class Clock:
    ticks: int
    epoch_ns: int
    ns_per_tick: float

    def to_ns(self, ticks: ArrayLike) -> Ints:
        elapsed: Ints = ((np.asarray(ticks, np.int64) - self.ticks) * self.ns_per_tick).astype(np.int64)
        return elapsed + self.epoch_ns


class Thread(NamedTuple):
    pthread_id: int  # used again as soon as its thread has ended
    tid: int
    first_ns: int


@dataclass(frozen=True)
class Recording:
    trace: Trace
    clock: Clock
    threads: list[Thread]
    sites: Sites
    spans: DeviceSpans


class _Stream:
    def __init__(self, chunks: Sequence[Path]) -> None:
        self.header = np.fromfile(chunks[0], _HEADER, 1)[0]
        records = np.concatenate([np.fromfile(chunk, _RECORD, offset=_HEADER.itemsize) for chunk in chunks])
        tag = (records["head"] >> _TAG_SHIFT).astype(np.uint8)
        self.late_ends, self.clock_readings = records[tag == _LATE_END], records[tag == _CLOCK]
        self.sites, self.spans = _tuples(records, tag, _SITE), _tuples(records, tag, _SPAN)
        self.names = _texts(records[tag == _TEXT])
        self.indexes = np.flatnonzero((tag > 0) & (tag < _LATE_END))
        self.is_scope = tag[self.indexes] == _USER_SCOPE
        self.name = records["head"][self.indexes] & _OPERAND_MASK
        self.start, duration = records["ticks"][self.indexes], records["value"][self.indexes]
        self.end = np.where(duration == _STILL_OPEN, _NO_END, self.start + duration)


def read_records(folder: Path, process: Process, origin_ns: int, gone_ns: int | None) -> Recording:
    """`gone_ns` is when the process was last known to live, which is where its open events end."""
    status = np.fromfile(folder / layout.STATUS, _STATUS, 1)[0]
    streams = _read_streams(folder)
    clock = _fit_clock(status, list(streams.values()), origin_ns)
    tids, lane_of_stream = intern([int(stream.header["tid"]) for stream in streams.values()])
    strings, string_ids = intern(
        [OP_CATEGORY, SCOPE_CATEGORY, *(n for s in streams.values() for n in s.names)]
    )
    last_ticks = max((max(s.start.max(initial=0), s.end.max(initial=0)) for s in streams.values()), default=0)
    last_ns = int(clock.to_ns(max(last_ticks, clock.ticks)))
    open_until = last_ns if status["error"] or gone_ns is None else max(last_ns, gone_ns)

    parts, in_flight, first_name = [], [], 2
    for stream, lane in zip(streams.values(), lane_of_stream, strict=True):
        name = string_ids[first_name : first_name + len(stream.names)][stream.name]
        first_name += len(stream.names)
        is_open = stream.end == _NO_END
        in_flight += [InFlight(strings[position], process.pid) for position in name[is_open]]
        parts.append(
            Events.of(
                len(name),
                start=clock.to_ns(stream.start),
                end=np.where(is_open, open_until, clock.to_ns(stream.end)),
                lane=lane,
                kind=np.where(stream.is_scope, np.int8(Kind.SCOPE), np.int8(Kind.OP)),
                name=name,
                category=stream.is_scope,
            )
        )

    headers = [stream.header for stream in streams.values()]
    names = {int(header["tid"]): header["thread_name"].decode(errors="replace") for header in headers}
    lanes = [Lane(process.pid, tid, "main thread" if tid == process.pid else names[tid]) for tid in tids]
    run = (
        Run(notices=[_why_stopped(int(status["error"]), process)])
        if status["error"]
        else Run(in_flight=in_flight)
    )
    trace = Trace(Events.concatenate(parts), strings, lanes, [process], run)
    threads = [
        Thread(int(each.header["pthread_id"]), int(each.header["tid"]), int(clock.to_ns(min(firsts))))
        for each in streams.values()
        if (firsts := [*each.start[:1], *each.sites[0]["ticks"][:1]])
    ]
    return Recording(trace, clock, threads, *_notes(list(streams.values()), clock, origin_ns))


def _read_streams(folder: Path) -> dict[int, _Stream]:
    chunks: dict[int, dict[int, Path]] = defaultdict(dict)
    for path in folder.glob(f"*{layout.CHUNK_SUFFIX}"):
        if np.fromfile(path, "<u4", 1).any():  # with no tid yet, the process died while making it
            number, position = map(int, path.stem.split("."))
            chunks[number][position] = path
    streams = {
        number: _Stream([chunks[number][position] for position in range(len(chunks[number]))])
        for number in sorted(chunks)
    }
    late = np.concatenate([np.empty(0, _RECORD), *(stream.late_ends for stream in streams.values())])
    for number in np.unique(late["head"] & _OPERAND_MASK).tolist():
        ends, stream = late[late["head"] & _OPERAND_MASK == number], streams[number]
        # A process that is still running may have ended an event that began after its stream was read.
        ends = ends[ends["value"] <= stream.indexes.max(initial=-1)]
        stream.end[stream.indexes.searchsorted(ends["value"])] = ends["ticks"]
    return streams


def _tuples(records: NDArray[np.void], tag: NDArray[np.uint8], tags: Sequence[int]) -> NDArray[np.void]:
    """A row for each tag, and a column for each run of records that has them all."""
    parts = [records[tag == each] for each in tags]
    return np.stack([part[: len(parts[-1])] for part in parts])


def _notes(streams: Sequence[_Stream], clock: Clock, origin_ns: int) -> tuple[Sites, DeviceSpans]:
    texts = [text for stream in streams for text in stream.names]
    first_text = np.cumsum([0, *(len(stream.names) for stream in streams)])[:-1]

    def joined(parts: list[NDArray[np.void]], height: int) -> tuple[NDArray[np.void], Ints, Ints]:
        records = np.concatenate([np.empty((height, 0), _RECORD), *parts], axis=1)
        stream = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return records, (records["head"] & _OPERAND_MASK) + first_text[stream], stream

    (begin, end), (chain, stack), stream = joined([each.sites for each in streams], len(_SITE))
    tid = np.array([each.header["tid"] for each in streams], np.int64)[stream]
    sites = Sites(tid, clock.to_ns(begin["ticks"]), clock.to_ns(end["ticks"]), chain, stack, texts)
    (launch, begin, end), (op, _, _), _ = joined([each.spans for each in streams], len(_SPAN))
    times = begin["ticks"] + origin_ns, end["ticks"] + origin_ns
    return sites, DeviceSpans(
        launch["value"], clock.to_ns(launch["ticks"]), begin["value"], *times, op, texts
    )


def _texts(records: NDArray[np.void]) -> list[str]:
    pieces = records.view(np.uint8).reshape(-1, _RECORD.itemsize)[:, :_TEXT_BYTES]
    ends = (np.flatnonzero(pieces[:, -1] == 0) + 1) * _TEXT_BYTES
    joined = pieces.tobytes()
    return [
        joined[start:end].rstrip(b"\0").decode(errors="backslashreplace")
        for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)
    ]


def _fit_clock(status: np.void, streams: Sequence[_Stream], origin_ns: int) -> Clock:
    ticks, run_ns = int(status["ticks"]), int(status["run_ns"])
    readings = np.concatenate([np.empty(0, _RECORD), *(stream.clock_readings for stream in streams)])
    if not len(readings):
        return Clock(ticks, origin_ns + run_ns, 1.0)
    last = readings[readings["ticks"].argmax()]
    last_run_ns = (int(last["head"]) & _OPERAND_MASK) << 32 | int(last["value"])
    return Clock(ticks, origin_ns + run_ns, (last_run_ns - run_ns) / (int(last["ticks"]) - ticks))


def _why_stopped(error: int, process: Process) -> str:
    remedy = " Give the spool more room with --spool-dir." if error in (errno.ENOSPC, errno.EDQUOT) else ""
    cause = os.strerror(error)
    return f"Recording stopped early in process {process.pid} ({cause}), so later ops are missing.{remedy}"
