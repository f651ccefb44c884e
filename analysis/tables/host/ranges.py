"""Calls and times of ops and scopes, by name and by thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import compress
from typing import Any

import numpy as np

from pprof_run.analysis.tables.device.kernels import BY_NAME, TIMES, KernelRow
from pprof_run.analysis.tables.host.compilation import COMPILATION
from pprof_run.analysis.tables.sums import Groups, Sum, largest
from pprof_run.analysis.tables.table import Columns, Facts, Section, Table
from pprof_run.analysis.timeline.steps import PROFILER_STEP
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, Mask, intern, sum_by
from pprof_run.model.text import duration_text


@dataclass(frozen=True)
class RangeRow:
    """An op or a scope."""

    name: str
    calls: int
    total_ns: int
    self_ns: int
    device_total_ns: int | None
    device_self_ns: int | None
    backend: str | None


@dataclass(frozen=True)
class ScopeRow(RangeRow):
    backward_ns: int  # of the forward ops in it, whenever that ran
    device_backward_ns: int | None
    autograd_device_ns: int | None  # launched by autograd's threads while the scope was open


@dataclass(frozen=True)
class ThreadRow:
    name: str
    pid: int
    tid: int
    calls: int
    self_ns: int
    device_self_ns: int | None


def range_rows(facts: Facts, counted: Mask) -> tuple[list[RangeRow], list[ScopeRow]]:
    """The ops and the scopes among the `counted` nodes."""
    timeline, trace, tree, attribution = facts.timeline, facts.trace, facts.timeline.tree, facts.attribution
    names, shared = intern(["ProfilerStep" if PROFILER_STEP.match(text) else text for text in trace.strings])
    name = shared[trace.events.name[tree.rows]]
    backends, backend = intern([*(each.name for each in trace.sides.backends.records), None])
    backend = backend[trace.sides.backends.at(tree.rows)]
    groups = Groups(name, tree.is_op.astype(np.int8), backend)
    examples, counts_time = groups.examples, ~tree.inside_namesake(groups.of)

    def sums(values: Ints | Mask) -> list[int]:
        return groups.sums(values * counted)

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
        sums(~timeline.ends_later[tree.rows]),
        sums(duration * counts_time),
        sums(timeline.self_ns),
        on_device(lambda: tree.with_descendants(timeline.device_self_ns) * counts_time),
        on_device(lambda: timeline.device_self_ns),
        [backends[position] for position in backend[examples]],
        sums(of_forward_ops(duration)),
        on_device(lambda: of_forward_ops(tree.with_descendants(timeline.device_self_ns))),
        on_device(lambda: _autograd_times(timeline) * counts_time),
    )
    found = list(compress(zip(rows, tree.is_op[examples], strict=True), groups.sums(counted)))
    ops = [RangeRow(*list(vars(row).values())[: len(fields(RangeRow))]) for row, is_op in found if is_op]
    return ops, [row for row, is_op in found if not is_op]


def thread_rows(facts: Facts) -> list[ThreadRow]:
    timeline, tree, processes = facts.timeline, facts.timeline.tree, facts.trace.process_of_lanes()
    groups, has_device = Groups(tree.intervals.lane), facts.trace.run.devices_collected
    columns = ~timeline.ends_later[tree.rows], timeline.self_ns, timeline.device_self_ns if has_device else 0
    return [
        ThreadRow(
            lane.name, processes[at].real_pid, lane.tid, calls, self_ns, device_ns if has_device else None
        )
        for at, calls, self_ns, device_ns in zip(
            tree.intervals.lane[groups.examples], *map(groups.sums, columns), strict=True
        )
        if calls or self_ns
        for lane in [facts.trace.lanes[at]]
    ]


def backend_rows(facts: Facts) -> list[KernelRow] | None:
    ops = facts[OPS]
    return ops and BY_NAME([[KernelRow(row.backend, row.calls, row.self_ns) for row in ops if row.backend]])  # type: ignore[return-value]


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


_OF_OPS, _OF_SCOPES = (Sum(("name", "backend"), largest(amount)) for amount in ("self_ns", "total_ns"))
_SELF: Columns = {"self": "self_ns", "dev self": "device_self_ns"}
_SCOPE_COLUMNS: Columns = {
    **TIMES,
    "self": "self_ns",
    "backward": lambda row: duration_text(row.backward_ns) if row.backward_ns else None,
    "dev total": "device_total_ns",
    "+ autograd": lambda row: duration_text(row.autograd_device_ns) if row.autograd_device_ns else None,
}
# Ops and scopes are worked out together.
_ALL = Table("ops", lambda facts: range_rows(facts, np.ones(len(facts.timeline.tree.rows), bool)), None)
_OUTSIDE = Table(
    "ops", lambda facts: facts[COMPILATION] and range_rows(facts, ~facts.timeline.compiling), None
)


def _half(name: str, both: Table[Any], of_scopes: bool, **more: Any) -> Table[list[Any]]:
    def make(facts: Facts) -> Any:
        return (facts[both] or (None, None))[of_scopes]

    merge, stored = (_OF_SCOPES, list[ScopeRow]) if of_scopes else (_OF_OPS, list[RangeRow])
    return Table(name, make, merge, needs="ops", stored=stored, **more)


OPS: Table[list[RangeRow]] = _half(
    "ops",
    _ALL,
    False,
    section=Section("op", "Ops", RangeRow, TIMES | _SELF, shorten="op", share_of="self_ns"),
)
SCOPES: Table[list[ScopeRow]] = _half(
    "scopes", _ALL, True, section=Section("scope", "Scopes", ScopeRow, _SCOPE_COLUMNS)
)
# These two are None too where nothing compiled.
OPS_OUTSIDE_COMPILATION = _half("ops_outside_compilation", _OUTSIDE, False, otherwise=OPS, json=None)
SCOPES_OUTSIDE_COMPILATION = _half("scopes_outside_compilation", _OUTSIDE, True, otherwise=SCOPES, json=None)
THREADS = Table(
    "threads",
    thread_rows,
    Sum(("name", "pid", "tid"), largest("self_ns")),
    Section("thread", "Threads", ThreadRow, {"pid": "pid", "tid": "tid", "calls": "calls", **_SELF}),
    needs="ops",
    stored=list[ThreadRow],
    json=None,
)
_BACKENDS = Section("backend", "Backends", KernelRow, TIMES, at_a_glance=3, in_page=False)
BACKENDS = Table("backends", backend_rows, BY_NAME, _BACKENDS, needs="ops", of_whole_run=True)
