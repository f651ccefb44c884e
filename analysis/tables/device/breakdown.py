"""Where each device's time went, in parts that add up to the wall time."""

import re
from collections.abc import Iterator

import numpy as np

from pprof_run.analysis.timeline.steps import LOADER
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import LONGEST_LAUNCH_DELAY_NS
from pprof_run.model.columns import NONE, Ints, distinct, follow
from pprof_run.model.kinds import Kind
from pprof_run.model.results.rows import BreakdownRow
from pprof_run.model.spans import Spans

_WAIT_ON_DEVICE = re.compile(r"event_wait")


def breakdown_rows(timeline: Timeline) -> list[BreakdownRow]:
    """For each device: its whole span, and then each step."""
    work, rows = timeline.work, []
    for device, (rank, number, _) in work.devices.items():
        steps, busy = timeline.steps_of_device(device), work.busy[device]
        start, end = np.append(busy.start[0], steps.start), np.append(busy.end[-1], steps.end)
        # Each moment goes to the first part that claims it, so no moment counts twice.
        parts, claimed, so_far = {}, Spans(start[:0], end[:0]), np.zeros(len(start), np.int64)
        for part, spans in _claims(timeline, device):
            claimed = claimed.union(spans)
            parts[part], so_far = (covered := claimed.within(start, end)) - so_far, covered
        items = work.items_of_device[device]
        parts |= {
            "wall_ns": end - start,
            "idle_ns": end - start - busy.within(start, end),
            "idle_host_ns": end - start - so_far,
            "all_communication_ns": work.spans(items[work.is_collective[items]]).within(start, end),
        }
        if timeline.trace.run.holes and len(
            steps
        ):  # then the span is mostly unknown, and the steps stand for it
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


def _claims(timeline: Timeline, device: int) -> Iterator[tuple[str, Spans]]:
    trace, events, work, blocking = timeline.trace, timeline.events, timeline.work, timeline.blocking
    items = work.items_of_device[device]

    def on_its_hosts(rows: Ints) -> Ints:
        return rows.compress(np.isin(trace.pids(rows), work.hosts[device]))

    yield "compute_ns", work.spans(items[(work.kernel_class[items] != NONE) & ~work.is_collective[items]])
    yield "communication_ns", work.spans(items[work.is_collective[items]])
    yield "copy_ns", work.busy[device]

    waits = timeline.stream_waits
    held = waits.held & (follow(work.device, waits.target) == device)
    stream_waits = Spans.of(waits.ready[held], work.start[waits.target[held]])
    reported = events.rows_of(Kind.DEVICE_WAIT)
    reported = reported[
        (work.device_of_lane[events.lane[reported]] == device) & trace.is_named(_WAIT_ON_DEVICE, reported)
    ]
    yield "idle_stream_wait_ns", stream_waits.union(timeline.spans(reported))
    busy = work.busy[device]
    queued = Spans.of(np.maximum(work.queued[items], timeline.extent[0]), work.start[items])
    gap_start, gap_end = np.append(min(timeline.extent[0], busy.start[0]), busy.end[:-1]), busy.start
    ready_ns = queued.within(gap_start, gap_end)
    is_brief = ready_ns <= LONGEST_LAUNCH_DELAY_NS
    yield "idle_launch_delay_ns", Spans.of((gap_end - ready_ns)[is_brief], gap_end[is_brief])
    yield "idle_unresolved_ns", queued

    overhead = timeline.overhead
    ours = np.isin(overhead.call, on_its_hosts(overhead.call[overhead.call != NONE]))
    holes = Spans.of_pairs(trace.run.holes)
    yield "idle_profiler_ns", Spans.of(overhead.start[ours], overhead.end[ours]).union(holes)
    scopes = events.rows_of(Kind.SCOPE)
    loading = on_its_hosts(scopes[trace.is_named(LOADER, scopes)])
    yield "idle_data_ns", timeline.spans(loading)
    launchers = distinct(timeline.works_for[events.lane[work.call[items[work.launched[items]]]]])
    yield (
        "idle_in_sync_ns",
        timeline.spans(blocking.rows[np.isin(timeline.works_for[events.lane[blocking.rows]], launchers)]),
    )

    charged = np.flatnonzero((blocking.idle_ns > 0) & (follow(work.device, blocking.awaited) == device))
    gap_start = busy.end[busy.start.searchsorted(work.end[blocking.awaited[charged]], "right") - 1]
    yield "idle_after_sync_ns", Spans.of(gap_start, gap_start + blocking.idle_ns[charged])
