"""The time that the device's tracing library spent inside the program's runtime calls."""

import re
from typing import NamedTuple

import numpy as np

from pprof_run.model.columns import NONE, Ints, distinct, follow
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import Intervals, enclosing, parents
from pprof_run.model.spans import Spans
from pprof_run.model.trace import Trace

# CUPTI reports these as overhead too, but the program pays them with no profiler.
_THE_PROGRAMS = re.compile(
    "Driver Compiler|Command Buffer Full|Lazy Function Loading|Runtime Triggered Module Loading"
)


class Overhead(NamedTuple):
    call: Ints  # the runtime call, or else the op, that it lay in, or NONE
    start: Ints
    end: Ints


def find_overhead(trace: Trace) -> Overhead:
    """An overhead event names no thread, so it goes to the tightest call or op around it in its rank."""
    events, processes = trace.events, trace.process_of_lanes()
    rows = events.rows_of(Kind.OVERHEAD)
    rows = rows[~trace.is_named(_THE_PROGRAMS, rows)]
    parts = [(np.empty(0, np.int64),) * 3]
    for lane in distinct(events.lane[rows]):
        spans = Spans.of(*events.intervals(rows[events.lane[rows] == lane])[1:])
        of_rank = np.array([process.rank == processes[lane].rank for process in processes])
        launching = np.isin(events.lane, distinct(events.lane[events.kind == Kind.RUNTIME_CALL]))
        calls = np.flatnonzero(events.is_any((Kind.RUNTIME_CALL, Kind.OP)) & launching & of_rank[events.lane])
        intervals = events.intervals(calls)
        parent, best = parents(intervals.lane, intervals.end), np.full(len(spans.start), NONE)
        for thread in distinct(intervals.lane):
            found = follow(calls, enclosing(intervals, parent, Intervals(np.full(len(best), thread), *spans)))
            is_tighter = (best == NONE) | (events.durations(found) < events.durations(best))
            best = np.where((found != NONE) & is_tighter, found, best)
        parts.append((best, *spans))
    return Overhead(*map(np.concatenate, zip(*parts, strict=True)))
