"""Finds a program's steps, and sets warm-up and a stub at the end apart."""

import re
from dataclasses import dataclass

import numpy as np

from pprof_run.analysis.rows import StepRow
from pprof_run.model.columns import NONE, Ints
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import parents
from pprof_run.model.trace import Trace

PROFILER_STEP = re.compile(r"ProfilerStep#\d+$")
_OPTIMIZER_STEP = re.compile(r"Optimizer\.step#")
_BACKWARD = re.compile(r"autograd::engine::evaluate_function|\w+Backward\d*$")
_WARM_UP_FACTOR = 2  # a leading step this many times the median of the later ones is warm-up
_STUB_FACTOR = 10  # a last step this many times under the median of the others is a stub


@dataclass(frozen=True)
class Steps:
    start: Ints
    end: Ints
    steady: slice  # all but warm-up and stub, unless nothing else is left

    def __len__(self) -> int:
        return len(self.start)

    @property
    def durations(self) -> Ints:
        return self.end - self.start

    @property
    def median_ns(self) -> int | None:
        return int(np.median(self.durations[self.steady])) if len(self) else None

    @property
    def slowest(self) -> int | None:
        return int(self.steady.start + self.durations[self.steady].argmax()) if len(self) else None

    def rows(self) -> list[StepRow]:
        phases = (
            ["warm-up"] * self.steady.start + ["steady"] * (self.steady.stop - self.steady.start) + ["stub"]
        )
        return list(map(StepRow, range(len(self)), self.start.tolist(), self.durations.tolist(), phases))


def find_steps(trace: Trace, run_start_ns: int) -> Steps:
    """Of several processes, the one with the most steps speaks for the run, and then the lowest rank."""
    events = trace.events
    scopes = events.rows_of(Kind.SCOPE)
    marked = _of_leading_process(trace, scopes[trace.is_named(PROFILER_STEP, scopes)])
    if len(marked):
        start, end = events.start[marked], events.end[marked]
        return Steps(start, end, _steady(end - start, known_warm_up=0))
    updates = scopes[trace.is_named(_OPTIMIZER_STEP, scopes)]
    updates = updates[parents(events.lane[updates], events.end[updates]) == NONE]  # one may wrap another
    end = events.end[_last_of_each_iteration(trace, _of_leading_process(trace, updates))]
    start = np.append(run_start_ns, end)[:-1]
    return Steps(start, end, _steady(end - start, known_warm_up=1))


def _of_leading_process(trace: Trace, rows: Ints) -> Ints:
    if not len(rows):
        return rows
    pid = _pids(trace, rows)
    ranks = {process.pid: process.rank or 0 for process in trace.processes}
    leader, _ = min(zip(*np.unique(pid, return_counts=True), strict=True), key=lambda p: (-p[1], ranks[p[0]]))
    rows = rows.compress(pid == leader)
    return rows.take(np.argsort(trace.events.start[rows], kind="stable"))


def _last_of_each_iteration(trace: Trace, updates: Ints) -> Ints:
    """With several optimizers, the one that first runs last ends an iteration."""
    if len(updates) < 2:
        return updates
    events = trace.events
    name = events.name[updates]
    names, first_use, uses = np.unique(name, return_index=True, return_counts=True)
    # One that the program only switches to later, or seldom runs, does not share the iteration.
    closer = names[first_use.argmax()]
    if len(names) > 1 and first_use.max() < len(names) and uses.min() >= uses.max() - 1:
        updates = updates[name == closer]

    # Optimizers of one class share a name, but no backward pass comes between them.
    ops = events.rows_of(Kind.OP)
    backward = ops[trace.is_named(_BACKWARD, ops)]
    backward = backward[_pids(trace, backward) == trace.lanes[events.lane[updates[0]]].pid]
    nodes_so_far = np.sort(events.start[backward]).searchsorted(events.end[updates])
    if not nodes_so_far.any():
        return updates
    return updates.compress(np.append(np.diff(nodes_so_far) > 0, True))


def _pids(trace: Trace, rows: Ints) -> Ints:
    return np.array([lane.pid for lane in trace.lanes], np.int64)[trace.events.lane[rows]]


def _steady(durations: Ints, known_warm_up: int) -> slice:
    first, stop = min(known_warm_up, max(len(durations) - 1, 0)), len(durations)
    if stop - first > 1 and durations[-1] * _STUB_FACTOR < np.median(durations[first:-1]):
        stop -= 1
    if stop - first > 1:
        typical = np.median(durations[first + 1 : stop])
        first += int(np.argmax(durations[first:stop] <= _WARM_UP_FACTOR * typical))
    return slice(first, stop)
