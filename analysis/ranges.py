"""Calls and times of ops and scopes, by name and by thread."""

import numpy as np

from pprof_run.analysis.host_tree import HostTree
from pprof_run.analysis.launches import Launches
from pprof_run.analysis.rows import RangeRow, ThreadRow
from pprof_run.analysis.steps import PROFILER_STEP
from pprof_run.model.columns import Ints, Mask, group, intern, stable_order, sum_by
from pprof_run.model.trace import Trace


def device_self_times(trace: Trace, tree: HostTree, launches: Launches) -> Ints:
    """For each node, the device work that it launched directly."""
    # Work with no node, NONE, lands in the spare last place.
    return sum_by(launches.node, trace.events.durations(launches.work), len(tree.rows) + 1)[:-1]


def range_rows(
    trace: Trace, tree: HostTree, device_self: Ints | None
) -> tuple[list[RangeRow], list[RangeRow]]:
    """The ops and the scopes."""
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
        sums(tree.self_ns),
        absent if device_self is None else sums(tree.with_descendants(device_self) * counts_time),
        absent if device_self is None else sums(device_self),
        [None if value is None else str(value) for value in trace.argument("Backend", tree.rows[examples])],
    )
    ops: list[RangeRow] = []
    scopes: list[RangeRow] = []
    for row, is_op in zip(rows, tree.is_op[examples], strict=True):
        (ops if is_op else scopes).append(row)
    ops.sort(key=lambda row: (-row.self_ns, row.name))
    scopes.sort(key=lambda row: (-row.total_ns, row.name))
    return ops, scopes


def thread_rows(trace: Trace, tree: HostTree, device_self: Ints | None) -> list[ThreadRow]:
    lane, count = tree.intervals.lane, len(trace.lanes)
    calls, self_ns = np.bincount(lane, minlength=count), sum_by(lane, tree.self_ns, count)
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


def _inside_namesake(tree: HostTree, groups: Ints) -> Mask:
    """A node is inside one of its own group if an earlier member's subtree reaches past it."""
    order = stable_order(groups)
    offset = groups[order].astype(np.int64) * (len(groups) + 1)
    reach = np.maximum.accumulate(offset + tree.subtree_end[order])
    inside = np.zeros(len(groups), bool)
    inside[order[1:]] = (offset + order)[1:] < reach[:-1]
    return inside
