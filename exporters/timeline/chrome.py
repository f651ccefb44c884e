"""The Chrome trace, in torch.profiler's vocabulary. It is formatted a column at a time."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import msgspec
import numpy as np
import orjson

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.findings.finder import FINDINGS
from pprof_run.analysis.tables.coverage import FAULTS
from pprof_run.analysis.timeline.work import calls_behind
from pprof_run.exporters.report import Report
from pprof_run.exporters.timeline.counters import counters
from pprof_run.exporters.timeline.json_columns import Number, interleaved, same_shaped
from pprof_run.exporters.timeline.marks import marked_trace, steps_drawn
from pprof_run.exporters.timeline.stacks import with_frames
from pprof_run.exporters.timeline.tracks import assign_tracks
from pprof_run.model import embedded
from pprof_run.model.arguments import Arguments, Member
from pprof_run.model.columns import NONE, Ints, group, runs, stable_order
from pprof_run.model.kinds import STEP_CATEGORY, WORK, Kind, current_category
from pprof_run.model.results.rows import Finding
from pprof_run.model.run import STEPS_TID
from pprof_run.model.steps import PHASE_NAMES, Steps
from pprof_run.model.trace import Trace

extension = ".json"

_BATCH = 1 << 18
_THREADS = 2
_LEAST_TOGETHER = 200
_Bytes = bytes | memoryview


def write(report: Report, file: BinaryIO) -> None:
    """The events are written whatever becomes of the analyses that add to them."""
    study, timeline, faults = report.study, report.study.timeline, Faults()
    with ThreadPoolExecutor(_THREADS) as pool:
        summarizing = pool.submit(faults.attempt, "the summary", lambda: report.summary, None)
        path = faults.attempt("critical_path", lambda: study.critical_path, None)
        marked = faults.attempt("the timeline's marks", lambda: marked_trace(timeline, path), timeline.trace)
        trace = faults.attempt("the timeline's frames", lambda: with_frames(marked), marked)
        writer = _Writer(trace, faults.attempt("the timeline's steps", lambda: steps_drawn(timeline), []))
        parts = writer.parts()
        # The first parts are formatted while the header still waits for the findings.
        formatting = deque(pool.submit(list, part) for part in itertools.islice(parts, _THREADS + 1))
        points: list[bytes] = faults.attempt(
            "the timeline's counters", lambda: list(counters(trace, study.allocations, writer.base_ns)), []
        )
        summary = summarizing.result()
        failed = [*(summary.rows(FAULTS) if summary else ()), *faults.notices]
        file.write(writer.header(summary.rows(FINDINGS) if summary else [], failed))
        while formatting:
            file.writelines(formatting.popleft().result())
            formatting.extend(pool.submit(list, part) for part in itertools.islice(parts, 1))
    file.writelines([*points, b"\n]}\n"])


class _Writer:
    def __init__(self, trace: Trace, steps: list[Steps]) -> None:
        self._trace, self._steps = trace, steps
        self._tracks, self._track, self._titles = assign_tracks(trace)
        self._arguments = Arguments(trace)
        # Of two events with the same times, only their order in the file says which is the outer.
        start, end = trace.events.start, trace.events.end
        is_tie = (start[1:] == start[:-1]) & (end[1:] == end[:-1])
        self._is_twin = np.append(is_tie, False) | np.append(False, is_tie)
        # Times near zero keep their nanoseconds in any reader's floats.
        starts = [times.min() for times in (start, *(each.start for each in steps)) if len(times)]
        first = int(min([*starts, *(each.time_ns[0] for each in trace.systems if each.time_ns)], default=0))
        self.base_ns = first - first % 1000

    def header(self, findings: list[Finding], faults: list[str]) -> bytes:
        trace = self._trace.with_notices(*(each for each in faults if each not in self._trace.run.notices))
        ranks = {process.rank for process in trace.processes if process.is_program} - {None}
        header = {
            "schemaVersion": 1,
            **({"distributedInfo": {"rank": min(ranks)}} if len(ranks) == 1 else {}),  # type: ignore[type-var]
            **trace.metadata,
            "displayTimeUnit": "ms",
            "baseTimeNanoseconds": self.base_ns,
            embedded.KEY: embedded.Embedded(
                version=embedded.VERSION,
                run=trace.run,
                processes=trace.processes,
                tracks=self._tracks,
                stacks=trace.stacks,
                steps=None if trace.steps is None else list(map(embedded.PackedSteps.of, trace.steps)),
                totals=trace.totals and trace.totals | {FAULTS.name: faults},
                findings=findings,
                systems=trace.systems,
            ),
        }
        labels = b",\n".join(map(orjson.dumps, self._labels()))
        return msgspec.json.encode(header)[:-1] + b',\n"traceEvents":[\n' + labels

    def parts(self) -> Iterator[Iterator[_Bytes]]:
        """Any thread may format any part."""
        count = len(self._trace.events)
        yield from (self._events(slice(at, min(at + _BATCH, count))) for at in range(0, count, _BATCH))
        yield from map(self._step_slices, self._steps)
        yield self._flows()

    def _step_slices(self, steps: Steps) -> Iterator[_Bytes]:
        fields = {"ph": "X", "cat": STEP_CATEGORY, "pid": steps.pid, "tid": STEPS_TID}
        head = b",\n" + orjson.dumps(fields)[:-1] + b',"name":"step '
        times = Number(steps.start - self.base_ns, True), b',"dur":', Number(steps.end - steps.start, True)
        notes = np.array([b"", *(f" ({name})".encode() for name in PHASE_NAMES[1:])], object)[
            steps.phase
        ].tolist()
        yield interleaved(len(steps), [head, Number(steps.index), notes, b'","ts":', *times, b"}"])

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
        for steps in self._steps:
            yield label("thread_name", steps.pid, STEPS_TID, name="steps")
            yield label("thread_sort_index", steps.pid, STEPS_TID, sort_index=-1)

    def _events(self, batch: slice) -> Iterator[_Bytes]:
        events, rows = self._trace.events, np.arange(batch.start, batch.stop)
        examples, groups = group(
            *(each[batch] for each in (events.name, events.category, self._track, events.stack)),
            (events.kind[batch] == Kind.INSTANT).astype(np.int8),
        )
        heads = np.fromiter(map(self._event_head, rows[examples]), object)
        # Most of a large trace is the same few ops again and again. Those go together, out of order.
        members = self._arguments.members(rows)
        alike = group(groups, *(member.variant for member in members))[1] if members else groups
        is_common = (np.bincount(alike)[alike] >= _LEAST_TOGETHER) & ~self._is_twin[batch]
        for member in members:
            is_common &= ~member.has | (member.values >= 0)
        if len(common := np.flatnonzero(is_common)):
            common = common[stable_order(alike[common])]
            for together in map(common.__getitem__, runs(alike[common])):
                fields = *self._times_of(rows[together]), *_argument_fields(members, together)
                yield same_shaped(len(together), [heads[groups[together[0]]], *fields, b"}"]).data
            rows, groups = rows[~is_common], groups[~is_common]
        is_instant = events.kind[rows] == Kind.INSTANT
        for which in (np.flatnonzero(~is_instant), np.flatnonzero(is_instant)):
            if len(which):
                parts = [
                    heads[groups[which]].tolist(),
                    *self._times_of(rows[which]),
                    self._arguments.texts(rows[which], b',"args":%b}', b"}").tolist(),
                ]
                yield interleaved(len(which), parts)

    def _event_head(self, row: int) -> bytes:
        events, strings = self._trace.events, self._trace.strings
        kind = Kind(events.kind[row])
        fields = {"ph": "i", "s": "t"} if kind == Kind.INSTANT else {"ph": "X"}
        fields |= {
            "cat": current_category(strings[events.category[row]], kind),
            "name": strings[events.name[row]],
        }
        return self._head(
            row, fields if events.stack[row] == NONE else {**fields, "sf": int(events.stack[row])}
        )

    def _times_of(self, rows: Ints) -> list[bytes | Number]:
        """All are instants, or none is."""
        events = self._trace.events
        start = Number(events.start[rows] - self.base_ns, in_thousandths=True)
        is_instant = events.kind[rows[0]] == Kind.INSTANT
        return [start] if is_instant else [start, b',"dur":', Number(events.durations(rows), True)]

    def _flows(self) -> Iterator[_Bytes]:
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
            groups = group(category, self._track[rows])[1]
            order = stable_order(groups)
            for stretch in runs(groups[order]):
                name = names[category[order[stretch.start]]]
                head = self._head(rows[order[stretch.start]], {**fields, "cat": name, "name": name})
                for at in range(stretch.start, stretch.stop, _BATCH):
                    batch = order[at : min(at + _BATCH, stretch.stop)]
                    time = Number(events.start[rows[batch]] - self.base_ns, in_thousandths=True)
                    yield same_shaped(len(batch), [head, time, b',"id":', Number(ids[batch]), b"}"]).data

    def _head(self, row: int, fields: Mapping[str, object]) -> bytes:
        track = self._tracks[self._track[row]]
        return b",\n" + orjson.dumps({**fields, "pid": track.lane.pid, "tid": track.tid})[:-1] + b',"ts":'


def _argument_fields(members: Sequence[Member], together: Ints) -> list[bytes | Number]:
    """For events that differ only in their numbers."""
    fields: list[bytes | Number] = []
    for member in members:
        if member.has[together[0]]:
            fields.append(b"," if fields else b',"args":{')
            number = b'"%b":' % member.key, Number(member.values[together])
            fields += number if member.key else member.texts(together[:1])
    return [*fields, b"}"] if fields else []
