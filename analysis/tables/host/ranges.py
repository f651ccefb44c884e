"""Calls and times of ops and scopes, by name and by thread."""

from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np

from pprof_run.analysis.timeline.attribution import Attribution
from pprof_run.analysis.timeline.steps import PROFILER_STEP
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, Mask, group, intern, sum_by
from pprof_run.model.results.rows import KernelRow, RangeRow, ScopeRow, ThreadRow


def range_rows(
    timeline: Timeline, attribution: Attribution, counted: Mask
) -> tuple[list[RangeRow], list[ScopeRow]]:
    """The ops and the scopes among the `counted` nodes."""
    trace, tree = timeline.trace, timeline.tree
    names, shared = intern(["ProfilerStep" if PROFILER_STEP.match(text) else text for text in trace.strings])
    name = shared[trace.events.name[tree.rows]]
    backends, backend = _backends(timeline)
    examples, groups = group(name, tree.is_op.astype(np.int8), backend)
    counts_time = ~tree.inside_namesake(groups)

    def sums(values: Ints) -> list[int]:
        totals: list[int] = sum_by(groups, values * counted, len(examples)).tolist()
        return totals

    def on_device(values: Callable[[], Ints]) -> Sequence[int | None]:
        return sums(values()) if trace.run.devices_collected else [None] * len(examples)

    def of_forward_ops(values: Ints) -> Ints:
        nodes = np.flatnonzero(attribution.forward != NONE)
        charged = sum_by(
            attribution.roots[attribution.forward[nodes]], values[attribution.roots[nodes]], len(values)
        )
        return tree.with_descendants(charged) * counts_time

    duration = timeline.durations_without(~counted)
    rows = map(
        ScopeRow,
        [names[position] for position in name[examples]],
        sums((~timeline.ends_later[tree.rows]).astype(np.int64)),
        sums(duration * counts_time),
        sums(timeline.self_ns),
        on_device(lambda: tree.with_descendants(timeline.device_self_ns) * counts_time),
        on_device(lambda: timeline.device_self_ns),
        [backends[position] for position in backend[examples]],
        sums(of_forward_ops(duration)),
        on_device(lambda: of_forward_ops(tree.with_descendants(timeline.device_self_ns))),
        on_device(lambda: _autograd_times(timeline) * counts_time),
    )
    ops, scopes = [], []
    is_counted = np.bincount(groups[counted], minlength=len(examples)) > 0
    for row, is_op, is_there in zip(rows, tree.is_op[examples], is_counted, strict=True):
        if is_there and is_op:
            ops.append(RangeRow(*(getattr(row, field.name) for field in fields(RangeRow))))
        elif is_there:
            scopes.append(row)
    ops.sort(key=lambda row: (-row.self_ns, row.name))
    scopes.sort(key=lambda row: (-row.total_ns, row.name))
    return ops, scopes


def thread_rows(timeline: Timeline) -> list[ThreadRow]:
    trace, tree = timeline.trace, timeline.tree
    lane, count = tree.intervals.lane, len(trace.lanes)
    calls = np.bincount(lane[~timeline.ends_later[tree.rows]], minlength=count)
    self_ns = sum_by(lane, timeline.self_ns, count)
    device_ns = sum_by(lane, timeline.device_self_ns, count) if trace.run.devices_collected else None
    processes = trace.process_of_lanes()
    rows = [
        ThreadRow(
            name=trace.lanes[at].name,
            pid=processes[at].real_pid,
            tid=trace.lanes[at].tid,
            calls=int(calls[at]),
            self_ns=int(self_ns[at]),
            device_self_ns=None if device_ns is None else int(device_ns[at]),
        )
        for at in np.flatnonzero(calls + self_ns)
    ]
    return sorted(rows, key=lambda row: -row.self_ns)


def backend_rows(ops: Sequence[RangeRow]) -> list[KernelRow]:
    rows = [
        KernelRow(name, sum(row.calls for row in own), sum(row.self_ns for row in own))
        for name in {row.backend for row in ops if row.backend}
        for own in [[row for row in ops if row.backend == name]]
    ]
    return sorted(rows, key=lambda row: (-row.total_ns, row.name))


def _backends(timeline: Timeline) -> tuple[list[str | None], Ints]:
    backends = timeline.trace.sides.backends
    names, name = intern([*(each.name for each in backends.records), None])
    return names, name[backends.at(timeline.tree.rows)]


def _autograd_times(timeline: Timeline) -> Ints:
    """For each scope, the work that autograd's threads launched for its thread while it was open."""
    work, events, (lane, start, end) = timeline.work, timeline.events, timeline.tree.intervals
    items = np.flatnonzero(work.launched)
    items = items[np.argsort(events.start[work.call[items]], kind="stable")]
    launcher, launched_at = events.lane[work.call[items]], events.start[work.call[items]]
    served = np.where(timeline.works_for[launcher] == launcher, NONE, timeline.works_for[launcher])
    times = np.zeros(len(lane), np.int64)
    for main in np.unique(served[served != NONE]):
        running = np.append(0, np.cumsum((work.end - work.start)[items] * (served == main)))
        scopes = np.flatnonzero((lane == main) & ~timeline.tree.is_op)
        times[scopes] = (
            running[launched_at.searchsorted(end[scopes])] - running[launched_at.searchsorted(start[scopes])]
        )
    return times
