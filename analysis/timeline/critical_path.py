"""The chain of host time and device work that bounds each step.

Every item of work has one thing that it last waited for: the item before it on its stream, an event on
another stream, or its launch. The host waits only in blocking calls. The path follows those links back from
the end of a step.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import LONGEST_LAUNCH_DELAY_NS
from pprof_run.model.columns import NONE, Ints, follow, is_in, largest_by, latest_unordered
from pprof_run.model.kinds import Kind

_HANDOVER_NS = 10_000


class Leg(IntEnum):
    HOST = 0
    WORK = 1
    LAUNCH_DELAY = 2
    SYNC_RETURN = 3
    UNRESOLVED_WAIT = 4
    INFERRED_WAIT = 5


class Path(NamedTuple):
    """Its legs are in order, and do not overlap."""

    step: Ints  # positions in the steps; 0 throughout where the trace has none
    leg: Ints
    subject: Ints  # HOST's lane, the item of WORK and of the wait before it, or SYNC_RETURN's call
    start: Ints
    end: Ints


class _Graph:
    """Its nodes are the items, and then the blocking calls that had to wait."""

    def __init__(self, timeline: Timeline) -> None:
        events, work = timeline.events, timeline.work
        blocking, waits = timeline.blocking, timeline.stream_waits
        self._items = len(work)
        waited = follow(work.end, blocking.awaited) > events.start[blocking.rows]
        self._calls, awaited = blocking.rows[waited], blocking.awaited[waited]
        self._threads, self._returns = timeline.works_for[events.lane[self._calls]], events.end[self._calls]

        on_device = np.arange(-1, len(work) - 1)
        on_device[follow(work.lane, on_device) != work.lane] = NONE
        source = waits.source.item[waits.delayed]
        edge = follow(source, largest_by(waits.target[waits.delayed], work.end[source], len(work)))
        on_device = np.where(follow(work.end, edge) > follow(work.end, on_device), edge, on_device)
        # A blocking copy's call outlasts the copy, and was ready for it from the start.
        blocks = is_in(work.call, self._calls)
        launched_at = np.where(blocks, work.issued, work.queued)
        by_host = work.launched & (launched_at >= follow(work.end, on_device))
        launcher = follow(timeline.works_for, follow(events.lane, work.call))
        ready = np.where(by_host, launched_at, np.where(on_device == NONE, 0, follow(work.end, on_device)))

        # With no sync events, the only sign of a wait for another stream is a start right on that one's end.
        other = latest_unordered(work.device, work.end, work.device, work.start)
        inferred = (
            (other != NONE) & (work.lane[other] != work.lane) & (not len(events.rows_of(Kind.SYNC_EVENT)))
        )
        inferred &= (work.start - ready > LONGEST_LAUNCH_DELAY_NS) & (
            work.start - work.end[other] <= _HANDOVER_NS
        )
        by_host, on_device = by_host & ~inferred, np.where(inferred, other, on_device)
        ready = np.where(inferred, work.end[other], ready)

        self.inferred = np.append(inferred, np.zeros(len(awaited), bool))
        self.before = np.append(np.where(by_host, self.last_wait(launcher, launched_at), on_device), awaited)
        self.thread = np.append(np.where(by_host, launcher, NONE), np.full(len(awaited), NONE))
        self.ready = np.append(ready, work.end[awaited])
        self.start = np.append(work.start, work.end[awaited])
        self.end = np.append(work.end, self._returns)
        self.leg = np.append(np.full(len(work), Leg.WORK), np.full(len(awaited), Leg.SYNC_RETURN))
        self.subject = np.append(np.arange(len(work)), self._calls)

    def last_wait(self, threads: Ints, times: Ints) -> Ints:
        found = latest_unordered(self._threads, self._returns, threads, times)
        return np.where(found == NONE, NONE, found + self._items)


def find_critical_path(timeline: Timeline) -> Path | None:
    """Of the process that speaks for the run. None if it launched no work."""
    work, steps, pid = timeline.work, timeline.steps, timeline.leading_pid
    if pid is None or (timeline.trace.run.holes and not len(steps)):
        return None
    lane = timeline.main_lane[pid]
    launched = np.flatnonzero(work.launched)
    launched = launched[timeline.trace.pids(work.call[launched]) == pid]
    launch_time = timeline.events.start[work.call[launched]]
    start, host_end = steps.start, steps.end
    if not len(steps):
        start, host_end = launch_time.min(keepdims=True), work.end[launched].max(keepdims=True)

    # A step is over when the host has left it and the work that it launched is done.
    step = start.searchsorted(launch_time, "right") - 1
    inside = (step != NONE) & (launch_time <= host_end[step])
    last_work = follow(launched[inside], largest_by(step[inside], work.end[launched[inside]], len(start)))
    on_device = follow(work.end, last_work) >= host_end
    end = np.maximum.accumulate(np.where(on_device, follow(work.end, last_work), host_end))
    start = np.maximum(start, np.append(0, end[:-1]))

    graph = _Graph(timeline)
    last = np.where(on_device, last_work, graph.last_wait(np.full(len(end), lane), host_end))
    nodes, step_of_node = _walk(graph, last, start)
    return _legs(graph, nodes, step_of_node, lane, start, end)


def _walk(graph: _Graph, last: Ints, start: Ints) -> tuple[Ints, Ints]:
    """The nodes of each step's path, in order. Each hop depends on the one before, so this is a loop."""
    before, end = graph.before.tolist(), graph.end.tolist()
    nodes: list[int] = []
    counts = []
    for node, limit in zip(last[::-1].tolist(), start[::-1].tolist(), strict=True):
        so_far = len(nodes)
        while node != NONE and end[node] > limit:
            nodes.append(node)
            end[node], node = limit, before[node]  # clocks that disagree could otherwise close a circle
        counts.append(len(nodes) - so_far)
    return np.array(nodes[::-1], np.int64), np.repeat(np.arange(len(last)), counts[::-1])


def _legs(graph: _Graph, nodes: Ints, step: Ints, lane: int, start: Ints, end: Ints) -> Path:
    """Each node gives three: the host until it was ready, the wait until it began, and itself."""

    def column(*parts: Ints | int, closing: Ints | int) -> Ints:
        per_node = np.stack([np.broadcast_to(part, len(nodes)) for part in parts], axis=1).ravel()
        return np.append(per_node, np.broadcast_to(closing, len(end)))

    subject, ready, began = graph.subject[nodes], graph.ready[nodes], graph.start[nodes]
    wait = np.where(began - ready > LONGEST_LAUNCH_DELAY_NS, Leg.UNRESOLVED_WAIT, Leg.LAUNCH_DELAY)
    wait[graph.inferred[nodes]] = Leg.INFERRED_WAIT
    thread = np.where(graph.thread[nodes] == NONE, lane, graph.thread[nodes])
    steps = column(step, step, step, closing=np.arange(len(end)))
    order = np.argsort(steps, kind="stable")
    steps = steps[order]
    leg = column(Leg.HOST, wait, graph.leg[nodes], closing=Leg.HOST)[order]
    subjects = column(thread, subject, subject, closing=lane)[order]
    until = column(np.minimum(ready, began), began, graph.end[nodes], closing=end)[order]
    until = np.maximum.accumulate(until.clip(start[steps], end[steps]))
    since = np.maximum(np.append(0, until[:-1]), start[steps])
    kept = (until > since) | (leg == Leg.INFERRED_WAIT)
    return Path(steps[kept], leg[kept], subjects[kept], since[kept], until[kept])
