"""`Summary`: every result table of a trace. What was not collected is None."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.findings.finder import find_all
from pprof_run.analysis.tables.coverage import coverage_notices, coverage_of
from pprof_run.analysis.tables.device import devices, gauges, syncs
from pprof_run.analysis.tables.device.breakdown import breakdown_rows
from pprof_run.analysis.tables.device.copies import copy_rows
from pprof_run.analysis.tables.device.critical_path import summarize_path
from pprof_run.analysis.tables.device.gaps import join_notices, path_notices
from pprof_run.analysis.tables.device.stream_waits import stream_wait_rows
from pprof_run.analysis.tables.host import places, ranges
from pprof_run.analysis.tables.host.ranks import rank_rows, stuck_notices
from pprof_run.analysis.tables.host.shapes import shape_rows
from pprof_run.analysis.tables.memory.peaks import memory_notices, memory_rows, with_peaks
from pprof_run.analysis.tables.totals import totals_of
from pprof_run.analysis.timeline.allocations import allocations_of
from pprof_run.analysis.timeline.attribution import attribution_of
from pprof_run.analysis.timeline.critical_path import Path
from pprof_run.analysis.timeline.steps import Steps
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.results import rows
from pprof_run.model.results.totals import Totals
from pprof_run.model.run import Run
from pprof_run.model.system import System


@dataclass(frozen=True, kw_only=True)
class Summary(Totals):
    run: Run
    start_ns: int
    wall_ns: int
    active_ns: int  # from the first event to the last
    untraced_ns: int = 0  # in no op or scope. Only a comparison asks for it
    processes: list[rows.ProcessRow]
    findings: list[rows.Finding]
    ranks: list[rows.RankRow]
    systems: list[rows.SystemRow]
    untraced_devices: list[rows.DeviceRow]  # in use, and known only by their gauges
    gauges_failure: str | None
    coverage: rows.Coverage
    notices: list[str]
    steps: Steps | None
    backends: list[rows.KernelRow] | None

    # These are of the timeline, which may be only part of the run.
    shapes: list[rows.ShapeRow] | None = None
    lines: list[rows.LineRow] | None = None
    modules: list[rows.ModuleRow] | None = None
    memory: list[rows.MemoryRow] | None = None
    streams: list[rows.StreamRow] | None = None
    stream_waits: list[rows.StreamWaitRow] | None = None
    copies: list[rows.CopyRow] | None = None
    breakdown: list[rows.BreakdownRow] | None = None
    critical_path: rows.CriticalPath | None = None


def summarize(timeline: Timeline, find_path: Callable[[], Path | None]) -> Summary:
    faults = Faults()
    if timeline.trace.run.devices_collected:
        # numpy releases the GIL, so the two halves overlap once they have what both need.
        faults.attempt("device_work", lambda: timeline.work, None)
        with ThreadPoolExecutor(1) as pool:
            device_half = pool.submit(_device_tables, timeline, find_path, faults)
            summary = _without_device_tables(timeline, faults)
        tables, notices = device_half.result()
        tables |= faults.attempt("devices", lambda: _completed(summary, timeline), {})
        summary = replace(summary, **tables, notices=summary.notices + notices)
    else:
        summary = _without_device_tables(timeline, faults)
    failed = list(dict.fromkeys(summary.faults + faults.notices))
    unsaid = [notice for notice in failed if notice not in summary.notices]
    return replace(summary, faults=failed, notices=unsaid + summary.notices)


def _completed(summary: Summary, timeline: Timeline) -> dict[str, Any]:
    """The totals with what does not add up over pieces."""
    tables: dict[str, Any] = {"devices": summary.devices and gauges.with_gauges(summary.devices, timeline)}
    if timeline.trace.totals:
        tables["syncs"] = summary.syncs and syncs.with_figures_per_step(summary.syncs, timeline)
    return tables


def _without_device_tables(timeline: Timeline, faults: Faults) -> Summary:
    trace, run, (start_ns, end_ns) = timeline.trace, timeline.trace.run, timeline.extent
    totals = trace.totals or totals_of(timeline)
    ranks: list[rows.RankRow] = faults.attempt("ranks", lambda: rank_rows(timeline, totals.waits), [])
    whole = rows.Coverage(len(timeline.events), None, None)
    coverage = faults.attempt("coverage", lambda: coverage_of(timeline), whole)
    steps = faults.attempt("steps", lambda: timeline.all_steps, None)
    summary = Summary(
        **vars(totals),
        run=run,
        start_ns=start_ns,
        wall_ns=end_ns - start_ns,
        processes=[
            rows.ProcessRow(p.real_pid, p.rank, p.peak_rss_bytes, p.name)
            for p in trace.processes
            if p.is_program
        ],
        active_ns=timeline.active[1] - timeline.active[0],
        findings=faults.attempt("findings", lambda: find_all(timeline, totals, ranks, faults), [])
        if trace.findings is None
        else trace.findings,
        ranks=ranks,
        systems=list(map(_system_row, trace.systems)),
        untraced_devices=faults.attempt("devices", lambda: gauges.untraced_rows(timeline), []),
        gauges_failure=next(filter(None, (system.gauges_failure for system in trace.systems)), None),
        coverage=coverage,
        notices=stuck_notices(ranks, run) + run.notices + coverage_notices(coverage, totals),
        steps=steps if run.ops_collected or steps else None,
        backends=None if totals.ops is None else ranges.backend_rows(totals.ops),
    )
    tables = faults.tables(timeline, shapes=shape_rows) if run.ops_collected else {}
    if run.ops_collected and trace.has_stacks:
        tables |= faults.tables(
            timeline,
            lines=lambda _: places.line_rows(timeline, attribution_of(timeline)),
            modules=lambda _: places.module_rows(timeline, attribution_of(timeline)),
        )
    return replace(summary, **tables, **faults.attempt("memory", lambda: _memory(summary, timeline), {}))


def _memory(summary: Summary, timeline: Timeline) -> dict[str, Any]:
    if not len((allocations := allocations_of(timeline)).time) and "memory" not in summary.run.detail:
        return {}
    memory = with_peaks(
        memory_rows(timeline, attribution_of(timeline), allocations),
        summary.memory_peaks,
        {row.pid: row.rank for row in summary.processes},
    )
    notices = [] if summary.run.is_trimmed else memory_notices(allocations)
    return {"memory": memory, "notices": summary.notices + notices}


def _device_tables(
    timeline: Timeline, find_path: Callable[[], Path | None], faults: Faults
) -> tuple[dict[str, Any], list[str]]:
    path = faults.attempt("critical_path", find_path, None)
    tables = faults.tables(
        timeline,
        streams=devices.stream_rows,
        stream_waits=lambda _: stream_wait_rows(timeline.trace, timeline.work, timeline.stream_waits),
        copies=lambda _: copy_rows(timeline.trace, timeline.work, timeline.copies),
        breakdown=breakdown_rows,
        critical_path=lambda _: (
            None if path is None else summarize_path(timeline, path, timeline.steps.steady)
        ),
    )
    return tables, faults.attempt(
        "notices", lambda: join_notices(timeline) + (path_notices(timeline, path) if path else []), []
    )


def _system_row(system: System) -> rows.SystemRow:
    cpu, rss, read, written = (max(series, default=0) for series in system.series)
    return rows.SystemRow(system.host, cpu, rss, read, written, system.read_bytes, system.written_bytes)
