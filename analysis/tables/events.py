"""Every event as a row of plain columns, for a data frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import calls_behind
from pprof_run.model.arguments import Arguments
from pprof_run.model.columns import NONE, Coded, Ints, follow, group
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.trace import Trace


def event_columns(timeline: Timeline) -> dict[str, NDArray[Any] | Coded]:
    """A number that does not apply is -1, and a text is empty."""
    trace, events, tree = timeline.trace, timeline.events, timeline.tree
    processes = trace.process_of_lanes()

    def of_lanes(values: list[int | None]) -> Ints:
        return np.array([NONE if value is None else value for value in values], np.int64)[events.lane]

    self_ns, device_ns = events.end - events.start, np.zeros(len(events), np.int64)
    parent = np.full(len(events), NONE)
    self_ns[tree.rows], device_ns[tree.rows] = timeline.self_ns, timeline.device_self_ns
    parent[tree.rows] = follow(tree.rows, tree.parent)
    calls, on_device = events.rows_of(Kind.RUNTIME_CALL), events.rows_of(*ON_DEVICE)
    parent[calls], parent[on_device] = follow(tree.rows, tree.around(calls)), calls_behind(events, on_device)
    return {
        "id": np.arange(len(events)),
        "parent": parent,
        "name": Coded(events.name, trace.strings),
        "kind": Coded(events.kind, [kind.name.lower() for kind in Kind]),
        "category": Coded(events.category, trace.strings),
        "start_ns": events.start,
        "duration_ns": events.end - events.start,
        "self_ns": self_ns,
        "device_self_ns": device_ns,
        "step": _steps(timeline, parent, on_device),
        "rank": of_lanes([process.rank for process in processes]),
        "device": of_lanes([process.device for process in processes]),
        "pid": of_lanes([process.real_pid for process in processes]),
        "tid": of_lanes([lane.tid for lane in trace.lanes]),
        "thread": Coded(events.lane, [lane.name for lane in trace.lanes]),
        "line": Coded(events.stack + 1, ["", *(stack.where or "" for stack in trace.stacks)]),
        "args": _arguments(trace),
    }


def _arguments(trace: Trace) -> Coded:
    arguments, rows = Arguments(trace), np.arange(len(trace.events))
    # An event with a number has a text of its own. The others share theirs.
    variants = [
        np.where(each.has, rows if each.key else each.values, NONE) for each in arguments.members(rows)
    ]
    examples, codes = group(np.zeros_like(rows), *variants)
    return Coded(codes, list(map(bytes.decode, arguments.texts(examples))))


def _steps(timeline: Timeline, parent: Ints, on_device: Ints) -> Ints:
    """Device work is in the step of its launch."""
    events, step = timeline.events, np.full(len(timeline.events), NONE)
    pids = timeline.trace.pids(np.arange(len(events)))
    for pid in np.unique(pids).tolist():
        steps, rows = timeline.all_steps_by_pid.get(pid, timeline.all_steps), np.flatnonzero(pids == pid)
        position = steps.start.searchsorted(events.start[rows], "right") - 1
        step[rows] = np.where(
            events.start[rows] < follow(steps.end, position), follow(steps.index, position), NONE
        )
    launched = on_device[parent[on_device] != NONE]
    step[launched] = step[parent[launched]]
    return step
