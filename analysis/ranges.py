"""Calls and times of ops and scopes, by name and by thread."""

import numpy as np

from pprof_run.analysis.host_tree import HostTree
from pprof_run.analysis.rows import RangeRow, ScopeRow, ThreadRow
from pprof_run.analysis.steps import PROFILER_STEP
from pprof_run.analysis.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, Mask, group, intern, stable_order, sum_by


def range_rows(timeline: Timeline) -> tuple[list[RangeRow], list[ScopeRow]]:
    """The ops and the scopes."""
    trace, tree, device_self = timeline.trace, timeline.tree, _device_self_times(timeline)
    names, shared = intern(["ProfilerStep" if PROFILER_STEP.match(text) else text for text in trace.strings])
    name = shared[trace.events.name[tree.rows]]
    examples, groups = group(name, tree.is_op.astype(np.int8))
    counts_time = ~_inside_namesake(tree, groups)

    def sums(values: Ints) -> list[int]:
        totals: list[int] = sum_by(groups, values, len(examples)).tolist()
        return totals

    absent = [None] * len(examples)
    rows = map(
        RangeRow,
        [names[position] for position in name[examples]],
        np.bincount(groups).tolist(),
        sums((tree.intervals.end - tree.intervals.start) * counts_time),
        sums(timeline.self_ns),
        absent if device_self is None else sums(tree.with_descendants(device_self) * counts_time),
        absent if device_self is None else sums(device_self),
        [None if value is None else str(value) for value in trace.argument("Backend", tree.rows[examples])],
    )
    backward = absent if device_self is None else sums(_backward_times(timeline) * counts_time)
    ops, scopes = [], []
    for row, is_op, backward_ns in zip(rows, tree.is_op[examples], backward, strict=True):
        if is_op:
            ops.append(row)
        else:
            scopes.append(ScopeRow(**vars(row), device_backward_ns=backward_ns))
    ops.sort(key=lambda row: (-row.self_ns, row.name))
    scopes.sort(key=lambda row: (-row.total_ns, row.name))
    return ops, scopes


def thread_rows(timeline: Timeline) -> list[ThreadRow]:
    trace, tree, device_self = timeline.trace, timeline.tree, _device_self_times(timeline)
    lane, count = tree.intervals.lane, len(trace.lanes)
    calls, self_ns = np.bincount(lane, minlength=count), sum_by(lane, timeline.self_ns, count)
    device_ns = None if device_self is None else sum_by(lane, device_self, count)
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
        for at in np.flatnonzero(calls)
    ]
    return sorted(rows, key=lambda row: -row.self_ns)


def _device_self_times(timeline: Timeline) -> Ints | None:
    """For each node, the device work that it launched directly."""
    if not timeline.trace.run.devices_collected:
        return None
    work = timeline.work
    # Work with no node, NONE, lands in the spare last place.
    return sum_by(work.node, work.end - work.start, len(timeline.tree.rows) + 1)[:-1]


def _backward_times(timeline: Timeline) -> Ints:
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


def _inside_namesake(tree: HostTree, groups: Ints) -> Mask:
    """A node is inside one of its own group if an earlier member's subtree reaches past it."""
    order = stable_order(groups)
    offset = groups[order].astype(np.int64) * (len(groups) + 1)
    reach = np.maximum.accumulate(offset + tree.subtree_end[order])
    inside = np.zeros(len(groups), bool)
    inside[order[1:]] = (offset + order)[1:] < reach[:-1]
    return inside
