"""Finds a program's steps, and sets warm-up and a stub at the end apart."""

import re
from dataclasses import dataclass

import numpy as np

from pprof_run.analysis.rows import StepRow
from pprof_run.analysis.spans import Spans
from pprof_run.model.columns import NONE, Ints, Mask, runs
from pprof_run.model.kinds import STEP_END, Kind
from pprof_run.model.nesting import parents
from pprof_run.model.trace import Trace

PROFILER_STEP = re.compile(r"ProfilerStep#\d+$")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#")
LOADER = re.compile(r"enumerate\(Data(Loader|Pipe)\)#")
BACKWARD = re.compile(r"autograd::engine::evaluate_function|\w+Backward\d*$")
_WARM_UP_FACTOR = 2  # a leading step this many times the median of the later ones is warm-up
_STUB_FACTOR = 10  # a last step this many times under the median of the others is a stub


@dataclass(frozen=True)
class Steps:
    start: Ints
    end: Ints
    steady: slice  # all but warm-up and stub, unless nothing else is left
    lane: int = NONE  # the thread that takes them
    first: int = 0  # the index of the first, where only some were chosen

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
        return (
            int(self.first + self.steady.start + self.durations[self.steady].argmax()) if len(self) else None
        )

    @property
    def indexes(self) -> range:
        return range(self.first, self.first + len(self))

    @property
    def steady_count(self) -> int:
        return int(self.steady.stop - self.steady.start)

    def in_steady(self, times: Ints) -> Mask:
        return Spans.of(self.start[self.steady], self.end[self.steady]).contain(times)

    def only(self, chosen: slice) -> "Steps":
        """The user asked for these, so none is set apart."""
        start, end = self.start[chosen], self.end[chosen]
        return Steps(start, end, slice(0, len(start)), self.lane, chosen.start or 0)

    def rows(self) -> list[StepRow]:
        phases = ["warm-up"] * self.steady.start + ["steady"] * self.steady_count + ["stub"]
        return list(map(StepRow, self.indexes, self.start.tolist(), self.durations.tolist(), phases))


NO_STEPS = Steps(np.empty(0, np.int64), np.empty(0, np.int64), slice(0, 0))


def find_steps(trace: Trace, run_start_ns: int) -> dict[int, Steps]:
    """By pid, for the processes that have any. The first has the most steps, and then the lowest rank."""
    events = trace.events
    scopes = events.rows_of(Kind.SCOPE)
    marked = scopes[trace.is_named(PROFILER_STEP, scopes)]
    updates = scopes[trace.is_named(OPTIMIZER_STEP, scopes)]
    updates = updates[parents(events.lane[updates], events.end[updates]) == NONE]  # one may wrap another
    found = {}
    instants = events.rows_of(Kind.INSTANT)
    last_events = {pid: _last_of_each_iteration(trace, rows) for pid, rows in _by_process(trace, updates)}
    last_events.update(
        _by_process(trace, instants[trace.classify(lambda name: name == STEP_END, instants) > 0])
    )
    for pid, rows in last_events.items():
        end = events.end[rows]
        start = np.append(run_start_ns, end)[:-1]
        found[pid] = Steps(start, end, _steady(end - start, known_warm_up=1), int(events.lane[rows[0]]))
    for pid, rows in _by_process(trace, marked):
        start, end = events.start[rows], events.end[rows]
        found[pid] = Steps(start, end, _steady(end - start, known_warm_up=0), int(events.lane[rows[0]]))
    ranks = {process.pid: process.rank or 0 for process in trace.processes}
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), ranks[item[0]])))


def _by_process(trace: Trace, rows: Ints) -> list[tuple[int, Ints]]:
    rows = rows[np.lexsort((trace.events.start[rows], trace.pids(rows)))]
    pid = trace.pids(rows)
    return [(int(pid[stretch.start]), rows[stretch]) for stretch in runs(pid)]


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
    backward = ops[trace.is_named(BACKWARD, ops)]
    backward = backward[trace.pids(backward) == trace.lanes[events.lane[updates[0]]].pid]
    nodes_so_far = np.sort(events.start[backward]).searchsorted(events.end[updates])
    if not nodes_so_far.any():
        return updates
    return updates.compress(np.append(np.diff(nodes_so_far) > 0, True))


def _steady(durations: Ints, known_warm_up: int) -> slice:
    first, stop = min(known_warm_up, max(len(durations) - 1, 0)), len(durations)
    if stop - first > 1 and durations[-1] * _STUB_FACTOR < np.median(durations[first:-1]):
        stop -= 1
    if stop - first > 1:
        typical = np.median(durations[first + 1 : stop])
        first += int(np.argmax(durations[first:stop] <= _WARM_UP_FACTOR * typical))
    return slice(first, stop)
