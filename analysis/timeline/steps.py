"""A program's steps, with those set apart that say nothing of its steady state."""

import dataclasses
import functools
import re
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pprof_run.model.columns import NONE, Ints, Mask, runs
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import parents
from pprof_run.model.results.rows import StepRow
from pprof_run.model.spans import FOREVER, Spans
from pprof_run.model.steps import CountedSteps, Flag
from pprof_run.model.trace import Trace

PROFILER_STEP = re.compile(r"ProfilerStep#\d+$")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#")
LOADER = re.compile(r"enumerate\(Data(Loader|Pipe)\)#")
BACKWARD = re.compile(r"autograd::engine::evaluate_function|\w+Backward\d*$")
_WARM_UP_FACTOR = 2  # a leading step this many times the median of the later ones is warm-up
_STUB_FACTOR = 10  # a last step this many times under the median of the others is a stub


class Phase(IntEnum):
    """The earlier, the more like a steady step."""

    STEADY = 0
    STALLED = 1
    PARTLY_RECORDED = 2
    STUB = 3
    WARM_UP = 4
    COMPILE = 5
    SET_UP = 6


PHASE_NAMES = ("steady", "stalled", "partly recorded", "stub", "warm-up", "compile", "warm-up")
_FLAGGED_PHASES = {
    Flag.PARTLY_RECORDED: Phase.PARTLY_RECORDED,
    Flag.STALLED: Phase.STALLED,
    Flag.COMPILED: Phase.COMPILE,
    Flag.WITH_SET_UP: Phase.SET_UP,
}


@dataclass(frozen=True)
class Steps:
    index: Ints
    start: Ints
    end: Ints
    phase: Ints
    lane: int = NONE  # the thread that takes them

    def __len__(self) -> int:
        return len(self.start)

    @property
    def durations(self) -> Ints:
        return self.end - self.start

    @functools.cached_property
    def steady(self) -> Mask:
        """Those that are not set apart or, if all are, the nearest to that."""
        return self.phase <= int(self.phase.min(initial=max(Phase)))

    @property
    def median_ns(self) -> int | None:
        return self.percentile_ns(50)

    def percentile_ns(self, percent: int) -> int | None:
        return int(np.percentile(self.durations[self.steady], percent)) if len(self) else None

    @property
    def slowest(self) -> int | None:
        return int(self.index[self.steady][self.durations[self.steady].argmax()]) if len(self) else None

    @property
    def slowest_ns(self) -> int | None:
        return self.percentile_ns(100)

    @property
    def steady_count(self) -> int:
        return int(np.count_nonzero(self.steady))

    @property
    def set_apart(self) -> dict[str, int]:
        counts = np.bincount(self.phase[~self.steady], minlength=len(Phase))
        named: Counter[str] = Counter()
        for phase in reversed(Phase):
            named[PHASE_NAMES[phase]] += int(counts[phase])
        return dict(+named)

    def in_steady(self, times: Ints) -> Mask:
        return Spans.of(self.start[self.steady], self.end[self.steady]).contain(times)

    def take(self, which: Mask) -> "Steps":
        return Steps(self.index[which], self.start[which], self.end[which], self.phase[which], self.lane)

    def within(self, chosen: slice) -> Mask:
        return (self.index >= (chosen.start or 0)) & (
            self.index < (FOREVER if chosen.stop is None else chosen.stop)
        )

    def only(self, chosen: slice) -> "Steps":
        """The user asked for these, so none is set apart."""
        taken = self.take(self.within(chosen))
        return dataclasses.replace(taken, phase=np.zeros_like(taken.phase))

    def rows(self) -> list[StepRow]:
        phases = map(PHASE_NAMES.__getitem__, self.phase.tolist())
        return list(map(StepRow, self.index.tolist(), self.start.tolist(), self.durations.tolist(), phases))


NO_STEPS = Steps(*np.empty((4, 0), np.int64))


def phased(counted: CountedSteps, lane: int = NONE) -> Steps:
    durations, phase = counted.end - counted.start, np.zeros(len(counted), np.int64)
    for flag, flagged in _FLAGGED_PHASES.items():
        phase[counted.having(flag)] = flagged
    plain = np.flatnonzero(phase == Phase.STEADY)
    if (
        len(plain) > 1
        and plain[-1] == len(phase) - 1
        and durations[-1] * _STUB_FACTOR < np.median(durations[plain[:-1]])
    ):
        phase[-1], plain = Phase.STUB, plain[:-1]
    if len(plain) > 1 and counted.index[0] == 0:
        is_typical = durations[plain] <= _WARM_UP_FACTOR * np.median(durations[plain[1:]])
        phase[plain[: is_typical.argmax()]] = Phase.WARM_UP
    return Steps(counted.index, counted.start, counted.end, phase, lane)


def in_order_of_claim(steps: dict[int, Steps], trace: Trace) -> dict[int, Steps]:
    """The process with the most steps speaks for the run, and then the one with the lowest rank."""
    ranks = {process.pid: process.rank or 0 for process in trace.processes}
    return dict(sorted(steps.items(), key=lambda item: (-len(item[1]), ranks.get(item[0], 0))))


def find_steps(trace: Trace, run_start_ns: int, compiling: Ints) -> list[CountedSteps]:
    """In a trace from elsewhere. `compiling` are the rows of the compiler's phases."""
    events = trace.events
    scopes = events.rows_of(Kind.SCOPE)
    marked = scopes[trace.is_named(PROFILER_STEP, scopes)]
    updates = scopes[trace.is_named(OPTIMIZER_STEP, scopes)]
    updates = updates[parents(events.lane[updates], events.end[updates]) == NONE]  # one may wrap another

    def counted(pid: int, rows: Ints, start: Ints, with_set_up: bool) -> CountedSteps:
        index, end, own = np.arange(len(rows)), events.end[rows], compiling[trace.pids(compiling) == pid]
        steps = CountedSteps(
            pid, trace.lanes[events.lane[rows[0]]].tid, index, start, end, np.zeros_like(index)
        )
        compiled = Spans.of(events.start[own], events.end[own]).within(start, end) > 0
        return steps.marked(Flag.WITH_SET_UP, (index == 0) & with_set_up).marked(Flag.COMPILED, compiled)

    found = {}
    for pid, rows in _by_process(trace, updates):
        last = _last_of_each_iteration(trace, rows)
        found[pid] = counted(pid, last, np.append(run_start_ns, events.end[last])[:-1], with_set_up=True)
    for pid, rows in _by_process(trace, marked):
        found[pid] = counted(pid, rows, events.start[rows], with_set_up=False)
    return list(found.values())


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
