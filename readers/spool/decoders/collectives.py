"""Gives each kernel that a collective launched the name, size and group that the recorder noted on its op."""

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.columns import NONE, Ints, follow, look_up
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import Intervals, enclosing, middles, parents
from pprof_run.model.side import Side
from pprof_run.model.sides import Collective
from pprof_run.model.trace import Trace
from pprof_run.readers.spool.streams import Notes, Streams

_MOST_RANKS_LISTED = 30


def with_collectives(trace: Trace, streams: Streams) -> Trace:
    """`trace` is one process's."""
    notes, events = streams.notes(Tag.COLLECTIVE, 2), trace.events
    if not len(notes.tid):
        return trace
    calls, kernels = events.rows_of(Kind.RUNTIME_CALL), events.rows_of(Kind.KERNEL)
    note = look_up(
        events.correlation[calls], notes_around(trace, calls, notes, streams), events.correlation[kernels]
    )
    texts, text = np.unique(notes.text[0][note[note != NONE]], return_inverse=True)
    records = [_collective(streams.texts[at]) for at in texts]
    return trace.with_sides(collectives=Side.of(kernels[note != NONE], text, records))


def notes_around(trace: Trace, calls: Ints, notes: Notes, streams: Streams) -> Ints:
    """For each call, the innermost of these intervals on its thread, or NONE."""
    start, end = streams.clock.to_ns(notes.ticks)
    order = np.lexsort((-end, start, notes.tid))
    intervals = Intervals(notes.tid[order], start[order], end[order])
    tids = np.array([lane.tid for lane in trace.lanes], np.int64)[trace.events.lane[calls]]
    wanted = middles(trace.events.intervals(calls)._replace(lane=tids))
    return follow(order, enclosing(intervals, parents(intervals.lane, intervals.end), wanted))


def _collective(text: str) -> Collective:
    if not text:
        return Collective()
    *numbers, name, dtype, group = text.split("\n", 7)
    elements_in, elements_out, size, first, stride = map(int, numbers)
    # torch knows a group's ranks only if they are evenly spaced.
    ranks = (
        [str(first + at * stride) for at in range(size)] if first >= 0 and (stride > 0 or size == 1) else []
    )
    if len(ranks) > _MOST_RANKS_LISTED:
        ranks[_MOST_RANKS_LISTED - 1 : -1] = ["..."]
    return Collective(name, elements_in, elements_out, dtype, size, group, f"[{', '.join(ranks)}]")
