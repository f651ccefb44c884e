"""`Summary`: every result table of a trace. What was not collected is None."""

from dataclasses import dataclass, replace

import numpy as np

from pprof_run.analysis import devices, places, ranges, rows, syncs
from pprof_run.analysis.allocations import Allocations
from pprof_run.analysis.attribution import Attribution
from pprof_run.analysis.breakdown import breakdown_rows
from pprof_run.analysis.compilation import find_compilation
from pprof_run.analysis.copies import copy_rows
from pprof_run.analysis.critical_path import Path
from pprof_run.analysis.critical_rows import summarize_path
from pprof_run.analysis.gaps import join_notices, path_notices
from pprof_run.analysis.memory import memory_notices, memory_rows
from pprof_run.analysis.shapes import shape_rows
from pprof_run.analysis.steps import Steps
from pprof_run.analysis.stream_waits import stream_wait_rows
from pprof_run.analysis.timeline import Timeline
from pprof_run.model.run import Run


@dataclass(frozen=True)
class Summary:
    run: Run
    wall_ns: int
    events: int
    processes: list[rows.ProcessRow]
    notices: list[str]

    ops: list[rows.RangeRow] | None = None
    scopes: list[rows.ScopeRow] | None = None
    threads: list[rows.ThreadRow] | None = None
    steps: Steps | None = None
    backends: list[rows.KernelRow] | None = None
    shapes: list[rows.ShapeRow] | None = None
    lines: list[rows.LineRow] | None = None
    modules: list[rows.ModuleRow] | None = None
    compilation: rows.Compilation | None = None
    outside_compilation: tuple[list[rows.RangeRow], list[rows.ScopeRow]] | None = None
    memory: list[rows.MemoryRow] | None = None

    kernels: list[rows.KernelRow] | None = None
    kernel_classes: list[rows.KernelRow] | None = None
    device_work: list[rows.KernelRow] | None = None
    devices: list[rows.DeviceRow] | None = None
    streams: list[rows.StreamRow] | None = None
    stream_waits: list[rows.StreamWaitRow] | None = None
    copies: list[rows.CopyRow] | None = None
    syncs: list[rows.SyncRow] | None = None
    sync_events: dict[str, int] | None = None
    breakdown: list[rows.BreakdownRow] | None = None
    critical_path: rows.CriticalPath | None = None
    profiler_overhead_ns: int | None = None


def summarize(
    timeline: Timeline, attribution: Attribution, allocations: Allocations, path: Path | None
) -> Summary:
    trace, (start_ns, end_ns) = timeline.trace, timeline.extent
    summary = Summary(
        run=trace.run,
        wall_ns=end_ns - start_ns,
        events=len(trace.events),
        processes=[
            rows.ProcessRow(p.real_pid, p.rank, p.peak_rss_bytes) for p in trace.processes if p.is_program
        ],
        notices=trace.run.notices,
    )
    if trace.run.ops_collected:
        summary = _with_ops(summary, timeline, attribution)
    if len(allocations.time) or "memory" in trace.run.detail:
        memory = memory_rows(timeline, attribution, allocations)
        summary = replace(summary, memory=memory, notices=summary.notices + memory_notices(allocations))
    if not trace.run.devices_collected:
        return summary
    return replace(
        summary,
        notices=summary.notices + join_notices(timeline) + (path_notices(timeline, path) if path else []),
        kernels=devices.kernel_rows(timeline),
        kernel_classes=devices.class_rows(timeline),
        device_work=devices.work_rows(timeline),
        devices=devices.device_rows(timeline),
        streams=devices.stream_rows(timeline),
        stream_waits=stream_wait_rows(trace, timeline.work, timeline.stream_waits),
        copies=copy_rows(trace, timeline.work, timeline.copies),
        syncs=syncs.sync_rows(timeline),
        sync_events=syncs.sync_event_counts(trace),
        breakdown=breakdown_rows(timeline),
        critical_path=None if path is None else summarize_path(timeline, path, timeline.steps.steady),
        profiler_overhead_ns=int((timeline.overhead.end - timeline.overhead.start).sum()),
    )


def _with_ops(summary: Summary, timeline: Timeline, attribution: Attribution) -> Summary:
    ops, scopes = ranges.range_rows(timeline, attribution, np.ones(len(timeline.tree.rows), bool))
    compilation = find_compilation(timeline.trace, timeline.tree, timeline.compiling)
    return replace(
        summary,
        ops=ops,
        scopes=scopes,
        threads=ranges.thread_rows(timeline),
        steps=timeline.steps if timeline.trace.run.steps_collected else None,
        backends=ranges.backend_rows(ops),
        shapes=shape_rows(timeline),
        lines=places.line_rows(timeline, attribution) if attribution.has_stacks else None,
        modules=places.module_rows(timeline, attribution) if attribution.has_stacks else None,
        compilation=compilation,
        outside_compilation=ranges.range_rows(timeline, attribution, ~timeline.compiling)
        if compilation
        else None,
    )
