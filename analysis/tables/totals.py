"""Works out the tables that add up, for a whole trace or for one piece of a run."""

import dataclasses

import numpy as np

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
    trace, attribution = timeline.trace, attribution_of(timeline)
    totals = Totals(
        events=int(np.count_nonzero((trace.events.kind != Kind.PAUSE) & ~timeline.ends_later)),
        waits=wait_rows(timeline),
        memory_peaks=peak_rows(allocations_of(timeline)) if "memory" in trace.run.detail else [],
    )
    if trace.run.ops_collected:
        ops, scopes = ranges.range_rows(timeline, attribution, np.ones(len(timeline.tree.rows), bool))
        compilation = find_compilation(trace, timeline.tree, timeline.compiling, timeline.ends_later)
        outside = (
            ranges.range_rows(timeline, attribution, ~timeline.compiling) if compilation else (None, None)
        )
        totals = dataclasses.replace(
            totals,
            ops=ops,
            scopes=scopes,
            threads=ranges.thread_rows(timeline),
            compilation=compilation,
            ops_outside_compilation=outside[0],
            scopes_outside_compilation=outside[1],
        )
    if not trace.run.devices_collected:
        return totals
    return dataclasses.replace(
        totals,
        kernels=devices.kernel_rows(timeline),
        kernel_classes=devices.class_rows(timeline),
        device_work=devices.work_rows(timeline),
        devices=devices.device_rows(timeline),
        syncs=syncs.sync_rows(timeline),
        sync_events=syncs.sync_event_counts(trace),
        profiler_overhead_ns=int((timeline.overhead.end - timeline.overhead.start).sum()),
    )
