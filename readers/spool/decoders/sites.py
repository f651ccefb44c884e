"""Gives each blocking call the user's line, and its ops, from the sites that the recorder noted."""

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.calls import calls_that_may_block
from pprof_run.model.columns import NONE, Ints, follow, group
from pprof_run.model.nesting import Intervals, enclosing, middles, parents
from pprof_run.model.side import Side
from pprof_run.model.sides import Site
from pprof_run.model.trace import Trace
from pprof_run.readers.spool.decoders.details import read_stack
from pprof_run.readers.spool.streams import Notes, Streams


def with_sources(trace: Trace, streams: Streams, with_ops: bool) -> Trace:
    """`trace` is one process's. `with_ops` is for a run whose `--scopes` leave ops out of it."""
    calls = calls_that_may_block(trace)
    sites = streams.notes(Tag.SITE, 2)
    (chains, stacks), site = sites.text, notes_around(trace, calls, sites, streams)
    calls, site = calls[site != NONE], site[site != NONE]

    def record(at: int) -> Site:
        stack, ops = read_stack(streams.texts[stacks[at]]), streams.texts[chains[at]].split("\n")[:-1]
        return Site(stack.where, stack.code, tuple(ops) if with_ops and ops else None)

    examples, groups = group(chains[site], stacks[site])
    return trace.with_sides(sites=Side.of(calls, groups, list(map(record, site[examples]))))


def notes_around(trace: Trace, calls: Ints, notes: Notes, streams: Streams) -> Ints:
    """For each call, the innermost of these intervals on its thread, or NONE."""
    start, end = streams.clock.to_ns(notes.ticks)
    order = np.lexsort((-end, start, notes.tid))
    intervals = Intervals(notes.tid[order], start[order], end[order])
    tids = np.array([lane.tid for lane in trace.lanes], np.int64)[trace.events.lane[calls]]
    wanted = middles(trace.events.intervals(calls)._replace(lane=tids))
    return follow(order, enclosing(intervals, parents(intervals.lane, intervals.end), wanted))
