"""Where each device's time went, in parts that add up to the wall time."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pprof_run.analysis.tables.device.streams import of_rank
from pprof_run.analysis.tables.sums import side_by_side
from pprof_run.analysis.tables.table import Columns, Facts, Section, Table
from pprof_run.analysis.timeline.steps import LOADER
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import LONGEST_LAUNCH_DELAY_NS
from pprof_run.model.columns import NONE, Ints, distinct, follow, grouped
from pprof_run.model.kinds import Kind
from pprof_run.model.spans import Spans
from pprof_run.model.text import duration_text

_WAIT_ON_DEVICE = re.compile(r"event_wait")
IDLE_CAUSES = {
    "idle_data_ns": "loading data",
    "idle_in_sync_ns": "host in a sync",
    "idle_after_sync_ns": "drained by a sync",
    "idle_host_ns": "host too slow to launch",
    "idle_stream_wait_ns": "waiting on a stream",
    "idle_launch_delay_ns": "launch delay",
    "idle_unresolved_ns": "queued work held back (unresolved)",
    "idle_profiler_ns": "profiler",
}
BUSY_PARTS = {"compute_ns": "compute", "communication_ns": "communication", "copy_ns": "copies"}


@dataclass(frozen=True)
class BreakdownRow:
    """Compute, communication, copy and idle add up to the wall time. The `idle_*` parts add up to idle."""

    rank: int | None
    device: int | None
    step: int | None  # None for the device's whole span
    wall_ns: int
    compute_ns: int
    communication_ns: int
    copy_ns: int
    idle_ns: int
    idle_stream_wait_ns: int
    idle_launch_delay_ns: int
    idle_unresolved_ns: int
    idle_profiler_ns: int
    idle_data_ns: int
    idle_in_sync_ns: int
    idle_after_sync_ns: int
    idle_host_ns: int
    all_communication_ns: int  # with what compute hides


def breakdown_rows(facts: Facts) -> list[BreakdownRow]:
    """For each device: its whole span, and then each step."""
    timeline, work, rows, claims = facts.timeline, facts.timeline.work, [], _Claims(facts.timeline)
    for device, (rank, number, *_) in work.devices.items():
        steps, busy = timeline.steps_of_device(device), work.busy[device]
        start, end = np.append(busy.start[0], steps.start), np.append(busy.end[-1], steps.end)
        # Each moment goes to the first part that claims it, so no moment counts twice.
        parts, claimed, so_far = {}, Spans(start[:0], end[:0]), np.zeros(len(start), np.int64)
        for part, spans in claims.on(device):
            claimed = claimed.union(spans.near(start.min(), end.max()))
            parts[part], so_far = (covered := claimed.within(start, end)) - so_far, covered
        items = work.items_of_device[device]
        wall_ns = end - start - parts.pop("unrecorded")
        parts |= {
            "wall_ns": wall_ns,
            "idle_ns": wall_ns - busy.within(start, end),
            "idle_host_ns": end - start - so_far,
            "all_communication_ns": work.spans(items[work.is_collective[items]]).within(start, end),
        }
        if facts.trace.run.holes and len(steps):  # the span is mostly unknown, and the steps stand for it
            for values in parts.values():
                values[0] = values[1:].sum()
        columns = zip(
            [None, *steps.index.tolist()], *(values.tolist() for values in parts.values()), strict=True
        )
        rows += [
            BreakdownRow(rank, number, step, **dict(zip(parts, values, strict=True)))
            for step, *values in columns
        ]
    return rows


class _Claims:
    """What may explain a moment. Each kind of event is sorted out once, however many devices there are."""

    def __init__(self, timeline: Timeline) -> None:
        trace, events, work, blocking = timeline.trace, timeline.events, timeline.work, timeline.blocking
        self._timeline, self._holes = timeline, Spans.of_pairs(trace.run.holes)
        waits, overhead = timeline.stream_waits, timeline.overhead
        self._delayed = grouped(np.where(waits.delayed, follow(work.device, waits.target), NONE))
        self._charged = grouped(np.where(blocking.idle_ns > 0, follow(work.device, blocking.awaited), NONE))

        reported, scopes = events.rows_of(Kind.DEVICE_WAIT), events.rows_of(Kind.SCOPE)
        reported = reported[trace.is_named(_WAIT_ON_DEVICE, reported)]
        loading = scopes[trace.is_named(LOADER, scopes)]
        located = overhead.call != NONE
        self._reported = _spans_by(
            work.device_of_lane[events.lane[reported]], *events.intervals(reported)[1:]
        )
        self._profiling = _spans_by(
            trace.pids(overhead.call[located]), overhead.start[located], overhead.end[located]
        )
        self._loading = _spans_by(trace.pids(loading), *events.intervals(loading)[1:])
        self._blocked = _spans_by(
            timeline.works_for[events.lane[blocking.rows]], *events.intervals(blocking.rows)[1:]
        )

    def on(self, device: int) -> Iterator[tuple[str, Spans]]:
        timeline = self._timeline
        work, waits, blocking = timeline.work, timeline.stream_waits, timeline.blocking
        items, busy, hosts = work.items_of_device[device], work.busy[device], work.hosts[device]
        yield "compute_ns", work.spans(items[(work.kernel_class[items] != NONE) & ~work.is_collective[items]])
        yield "communication_ns", work.spans(items[work.is_collective[items]])
        yield "copy_ns", busy
        yield "unrecorded", self._holes

        delayed = self._delayed[device]
        stream_waits = Spans.of(waits.ready[delayed], work.start[waits.target[delayed]])
        yield "idle_stream_wait_ns", _union(self._reported, [device], stream_waits)
        queued = Spans.of(np.maximum(work.queued[items], timeline.extent[0]), work.start[items])
        gap_start, gap_end = np.append(min(timeline.extent[0], busy.start[0]), busy.end[:-1]), busy.start
        ready_ns = queued.within(gap_start, gap_end)
        is_brief = ready_ns <= LONGEST_LAUNCH_DELAY_NS
        yield "idle_launch_delay_ns", Spans.of((gap_end - ready_ns)[is_brief], gap_end[is_brief])
        yield "idle_unresolved_ns", queued

        yield "idle_profiler_ns", _union(self._profiling, hosts)
        yield "idle_data_ns", _union(self._loading, hosts)
        launchers = timeline.works_for[timeline.events.lane[work.call[items[work.launched[items]]]]]
        yield "idle_in_sync_ns", _union(self._blocked, distinct(launchers).tolist())

        charged = self._charged[device]
        gap_start = busy.end[busy.start.searchsorted(work.end[blocking.awaited[charged]], "right") - 1]
        yield "idle_after_sync_ns", Spans.of(gap_start, gap_start + blocking.idle_ns[charged])


def _spans_by(keys: Ints, start: Ints, end: Ints) -> dict[int, Spans]:
    return {key: Spans.of(start[rows], end[rows]) for key, rows in grouped(keys).items()}


def _union(spans: dict[int, Spans], keys: list[int], *others: Spans) -> Spans:
    parts = [*(spans[key] for key in keys if key in spans), *others]
    return functools.reduce(Spans.union, parts) if parts else Spans.of_pairs([])


def _label(row: BreakdownRow) -> str:
    return f"{of_rank(row.rank)}device {row.device}, " + ("all" if row.step is None else f"step {row.step}")


def _idle_causes(row: BreakdownRow, width: int) -> str:
    ranked = sorted(((getattr(row, field), name) for field, name in IDLE_CAUSES.items()), reverse=True)
    shown = [*ranked[:2], (sum(ns for ns, _ in ranked[2:]), "other")]
    return "idle: " + (", ".join(f"{name} {duration_text(ns)}" for ns, name in shown if ns) or "never")


_COLUMNS: Columns = {"wall": "wall_ns", "compute": "compute_ns", "comm": "communication_ns"}
_COLUMNS |= {"copies": "copy_ns", "idle": "idle_ns"}
_SECTION = Section(
    "time", "Where the time went", BreakdownRow, _COLUMNS, _label, detail=_idle_causes, in_page=False
)
BREAKDOWN = Table("breakdown", breakdown_rows, side_by_side, _SECTION, needs="devices")
