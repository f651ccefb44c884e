"""`Summary`: every result table of a trace. What was not collected is None."""

from dataclasses import dataclass

import numpy as np

from pprof_run.analysis import devices, ranges, syncs
from pprof_run.analysis.host_tree import HostTree
from pprof_run.analysis.launches import join_launches
from pprof_run.analysis.rows import DeviceRow, KernelRow, ProcessRow, RangeRow, SyncRow, ThreadRow
from pprof_run.analysis.steps import Steps, find_steps
from pprof_run.model.columns import NONE
from pprof_run.model.kinds import Kind
from pprof_run.model.run import Run
from pprof_run.model.text import count_of
from pprof_run.model.trace import Trace


@dataclass(frozen=True)
class Summary:
    run: Run
    wall_ns: int
    events: int
    ops: list[RangeRow] | None
    scopes: list[RangeRow] | None
    threads: list[ThreadRow] | None
    steps: Steps | None
    kernels: list[KernelRow] | None
    devices: list[DeviceRow] | None
    syncs: list[SyncRow] | None
    sync_events: dict[str, int] | None
    processes: list[ProcessRow]
    notices: list[str]


def summarize(trace: Trace) -> Summary:
    has_ops, has_devices = trace.run.ops_collected, trace.run.devices_collected
    start_ns, end_ns = _extent(trace)
    tree = HostTree(trace.events)
    launches = join_launches(trace.events, tree)
    device_self = ranges.device_self_times(trace, tree, launches) if has_devices else None
    ops, scopes = ranges.range_rows(trace, tree, device_self)

    notices = list(trace.run.notices)
    if has_ops and (orphans := int(np.count_nonzero(launches.call == NONE))):
        notices.append(
            f"No op is charged for {count_of(orphans, 'device event')} with no launch in the trace."
        )
    return Summary(
        run=trace.run,
        wall_ns=end_ns - start_ns,
        events=len(trace.events),
        ops=ops if has_ops else None,
        scopes=scopes if has_ops else None,
        threads=ranges.thread_rows(trace, tree, device_self) if has_ops else None,
        steps=find_steps(trace, start_ns) if has_ops else None,
        kernels=devices.kernel_rows(trace) if has_devices else None,
        devices=devices.device_rows(trace) if has_devices else None,
        syncs=syncs.sync_rows(trace, tree) if has_devices else None,
        sync_events=syncs.sync_event_counts(trace) if has_devices else None,
        processes=[ProcessRow(p.real_pid, p.rank, p.peak_rss_bytes) for p in trace.processes if p.is_program],
        notices=notices,
    )


def _extent(trace: Trace) -> tuple[int, int]:
    """The run's own times where it has them. A recording window, or an instant, may lie far from any work."""
    timed = ~trace.events.is_any((Kind.OTHER, Kind.INSTANT))
    start, end = trace.run.start_ns, trace.run.end_ns
    if start is None:
        start = int(trace.events.start[timed].min()) if timed.any() else 0
    return start, int(trace.events.end[timed].max(initial=start)) if end is None else end
