"""Works out the tables that add up, for a whole trace or for one piece of a run."""

from typing import Any

import numpy as np

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.tables.device import devices, syncs
from pprof_run.analysis.tables.host import ranges
from pprof_run.analysis.tables.host.waits import wait_rows
from pprof_run.analysis.tables.memory.peaks import peak_rows
from pprof_run.analysis.timeline.allocations import allocations_of
from pprof_run.analysis.timeline.attribution import attribution_of
from pprof_run.analysis.timeline.compilation import find_compilation
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.kinds import Kind
from pprof_run.model.results.totals import Totals


def totals_of(timeline: Timeline) -> Totals:
    trace, run, faults = timeline.trace, timeline.trace.run, Faults()
    tables: dict[str, Any] = {"waits": faults.attempt("waits", lambda: wait_rows(timeline), [])}
    if "memory" in run.detail:
        tables["memory_peaks"] = faults.attempt("memory", lambda: peak_rows(allocations_of(timeline)), [])
    if run.ops_collected:
        tables |= faults.attempt("ops", lambda: _range_tables(timeline), {})
        tables |= faults.tables(timeline, threads=ranges.thread_rows)
    if run.devices_collected:
        tables |= faults.tables(
            timeline,
            kernels=devices.kernel_rows,
            kernel_classes=devices.class_rows,
            device_work=devices.work_rows,
            devices=devices.device_rows,
            syncs=syncs.sync_rows,
            sync_events=lambda _: syncs.sync_event_counts(trace),
            profiler_overhead_ns=lambda _: int((timeline.overhead.end - timeline.overhead.start).sum()),
        )
    events = int(np.count_nonzero((trace.events.kind != Kind.PAUSE) & ~timeline.ends_later))
    return Totals(events=events, faults=faults.notices, **tables)


def _range_tables(timeline: Timeline) -> dict[str, Any]:
    attribution = attribution_of(timeline)
    ops, scopes = ranges.range_rows(timeline, attribution, np.ones(len(timeline.tree.rows), bool))
    compilation = find_compilation(timeline.trace, timeline.tree, timeline.compiling, timeline.ends_later)
    outside = ranges.range_rows(timeline, attribution, ~timeline.compiling) if compilation else (None, None)
    return {
        "ops": ops,
        "scopes": scopes,
        "compilation": compilation,
        "ops_outside_compilation": outside[0],
        "scopes_outside_compilation": outside[1],
    }
