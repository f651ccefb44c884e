"""The Chrome trace, in torch.profiler's vocabulary. It is formatted a column at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from pprof_run.analysis.allocations import Allocations
from pprof_run.analysis.work import calls_behind
from pprof_run.exporters.chrome_counters import counters
from pprof_run.exporters.chrome_marks import marked_trace, with_steps
from pprof_run.exporters.chrome_stacks import with_frames
from pprof_run.exporters.chrome_tracks import assign_tracks
from pprof_run.exporters.report import Report
from pprof_run.model import embedded
from pprof_run.model.columns import NONE, Ints, group
from pprof_run.model.kinds import WORK, Kind, current_category
from pprof_run.model.trace import Trace

extension = ".json"

_BATCH = 1 << 15
_Texts = NDArray[np.object_]


def write(report: Report, file: BinaryIO) -> None:
    study = report.study
    trace = with_frames(with_steps(marked_trace(study.timeline, study.critical_path), study.timeline))
    trace = dataclasses.replace(trace, findings=report.summary.findings)
    file.writelines(_Writer(trace).pieces(study.allocations))


class _Writer:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._tracks, self._track, self._titles = assign_tracks(trace)
        # Times near zero keep their nanoseconds in any reader's floats.
        starts = [trace.events.start.min()] if len(trace.events) else []
        first = int(min([*starts, *(each.time_ns[0] for each in trace.systems if each.time_ns)], default=0))
        self._base_ns = first - first % 1000

    def pieces(self, allocations: Allocations) -> Iterator[bytes]:
        trace = self._trace
        ranks = {process.rank for process in trace.processes if process.is_program} - {None}
        header = {
            "schemaVersion": 1,
            **({"distributedInfo": {"rank": min(ranks)}} if len(ranks) == 1 else {}),  # type: ignore[type-var]
            **trace.metadata,
            "displayTimeUnit": "ms",
            "baseTimeNanoseconds": self._base_ns,
            embedded.KEY: embedded.Embedded(
                version=embedded.VERSION,
                run=trace.run,
                processes=trace.processes,
                tracks=self._tracks,
                stacks=trace.stacks,
                steps=None if trace.steps is None else list(map(embedded.PackedSteps.of, trace.steps)),
                totals=trace.totals,
                findings=trace.findings or [],
                systems=trace.systems,
            ),
        }
        yield msgspec.json.encode(header)[:-1] + b',\n"traceEvents":[\n'
        yield b",\n".join(map(orjson.dumps, self._labels()))
        is_instant = trace.events.kind == Kind.INSTANT
        yield from self._events(np.flatnonzero(~is_instant), instants=False)
        yield from self._events(np.flatnonzero(is_instant), instants=True)
        yield from self._flows()
        yield from counters(trace, allocations, self._base_ns)
        yield b"\n]}\n"

    def _labels(self) -> Iterator[dict[str, Any]]:
        def label(name: str, pid: int, tid: int, /, **arguments: object) -> dict[str, Any]:
            return {"ph": "M", "name": name, "pid": pid, "tid": tid, "args": arguments}

        ordered = sorted(
            self._trace.processes, key=lambda p: (p.rank or 0, not p.is_program, p.device is None)
        )
        for position, process in enumerate(ordered):
            rank = "" if process.rank is None else f" (rank {process.rank})"
            yield label("process_name", process.pid, 0, name=(process.name or "process") + rank)
            yield label("process_sort_index", process.pid, 0, sort_index=position)
        for position, (track, title) in enumerate(zip(self._tracks, self._titles, strict=True)):
            yield label("thread_name", track.lane.pid, track.tid, name=title)
            yield label("thread_sort_index", track.lane.pid, track.tid, sort_index=position)

    def _events(self, rows: Ints, instants: bool) -> Iterator[bytes]:
        events, strings = self._trace.events, self._trace.strings
        examples, groups = group(events.name[rows], events.category[rows], self._track[rows])
        heads = _texts(
            self._head(
                row,
                **({"ph": "i", "s": "t"} if instants else {"ph": "X"}),
                cat=current_category(strings[events.category[row]], Kind(events.kind[row])),
                name=strings[events.name[row]],
            )
            for row in rows[examples]
        )
        stacks = _texts([*(b',"sf":%d' % at for at in range(len(self._trace.stacks))), b""])
        arguments = _texts([*self._trace.arguments, b""])
        for at in range(0, len(rows), _BATCH):
            batch, head = rows[at : at + _BATCH], heads[groups[at : at + _BATCH]]
            columns: list[bytes | Sequence[bytes]] = [head.tolist(), self._times(events.start[batch])]
            if not instants:
                columns += [b',"dur":', _numbers(events.durations(batch) / 1000)]
            if (events.stack[batch] != NONE).any():
                columns.append(stacks[events.stack[batch]].tolist())
            position = events.arguments[batch]
            if (position != NONE).any():
                keys = _texts([b',"args":', b""])[(position == NONE).astype(np.int8)]
                columns += [keys.tolist(), arguments[position].tolist()]
            yield _interleave(len(batch), *columns, b"}")

    def _flows(self) -> Iterator[bytes]:
        events, flows = self._trace.events, self._trace.flows
        work = events.rows_of(*WORK)
        call = calls_behind(events, work)
        work, call = work[call != NONE], call[call != NONE]
        source, target = np.append(call, flows.source), np.append(work, flows.target)
        category = np.append(np.full(len(work), NONE), flows.category)
        # A launch's id is its correlation. An id has one end, so a graph's other nodes get spare ones.
        ids = np.arange(len(source)) + int(events.correlation.max(initial=0)) + 1
        first_nodes = np.unique(call, return_index=True)[1]
        ids[first_nodes] = events.correlation[call[first_nodes]]

        names = [*self._trace.strings, "ac2g"]
        for rows, fields in ((source, {"ph": "s"}), (target, {"ph": "f", "bp": "e"})):
            examples, groups = group(category, self._track[rows])
            heads = _texts(
                self._head(rows[at], **fields, cat=names[category[at]], name=names[category[at]])
                for at in examples
            )
            for at in range(0, len(rows), _BATCH):
                batch = slice(at, at + _BATCH)
                times = self._times(events.start[rows[batch]])
                yield _interleave(
                    len(times), heads[groups[batch]].tolist(), times, b',"id":', _numbers(ids[batch]), b"}"
                )

    def _head(self, row: int, **fields: str) -> bytes:
        track = self._tracks[self._track[row]]
        return b",\n" + orjson.dumps({**fields, "pid": track.lane.pid, "tid": track.tid})[:-1] + b',"ts":'

    def _times(self, ns: Ints) -> list[bytes]:
        return _numbers((ns - self._base_ns) / 1000)


def _texts(values: Iterator[bytes] | Sequence[bytes]) -> _Texts:
    return np.fromiter(values, object)


def _numbers(values: NDArray[Any]) -> list[bytes]:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def _interleave(count: int, *columns: bytes | Sequence[bytes]) -> bytes:
    parts = [column if isinstance(column, bytes) else b"" for column in columns] * count
    for position, column in enumerate(columns):
        if not isinstance(column, bytes):
            parts[position :: len(columns)] = column
    return b"".join(parts)
