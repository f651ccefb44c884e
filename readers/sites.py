"""Gives each blocking call the user's line, and its ops, from the sites that the recorder noted."""

import dataclasses
import functools
import linecache
import re
from typing import NamedTuple

import numpy as np
import orjson

from pprof_run.model.calls import BLOCKING, OP_CHAIN, SOURCE_CODE, SOURCE_LINE, Call, call_of
from pprof_run.model.columns import NONE, Ints, follow, group
from pprof_run.model.frames import users_place
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import Intervals, enclosing, middles, parents
from pprof_run.model.trace import Trace

_PAGEABLE = re.compile(r".*Pageable")
_LONGEST_CODE = 200


class Sites(NamedTuple):
    tid: Ints
    start: Ints
    end: Ints
    chain: Ints  # into `texts`: the ops, a line each, outermost first
    stack: Ints  # the Python frames, innermost first
    texts: list[str]


def with_sources(trace: Trace, sites: Sites, with_ops: bool) -> Trace:
    """`trace` is one process's. `with_ops` is for a run whose `--scopes` leave ops out of it."""
    events = trace.events
    calls = _calls_that_may_block(trace)
    order = np.lexsort((-sites.end, sites.start, sites.tid))
    intervals = Intervals(sites.tid[order], sites.start[order], sites.end[order])
    tids = np.array([lane.tid for lane in trace.lanes], np.int64)[events.lane[calls]]
    wanted = middles(events.intervals(calls)._replace(lane=tids))
    site = follow(order, enclosing(intervals, parents(intervals.lane, intervals.end), wanted))
    calls, site = calls[site != NONE], site[site != NONE]

    @functools.cache
    def source(stack: int) -> dict[str, str]:
        place = users_place(line.partition("\t")[0] for line in sites.texts[stack].splitlines())
        if place is None:
            return {}
        path, _, line = place.rpartition(":")
        code = linecache.getline(path, int(line)).strip()[:_LONGEST_CODE] if line.isdecimal() else ""
        return {SOURCE_LINE: place, **({SOURCE_CODE: code} if code else {})}

    def added(at: int) -> bytes:
        chain = sites.texts[sites.chain[at]].splitlines()
        fields = {**source(int(sites.stack[at])), **({OP_CHAIN: chain} if with_ops and chain else {})}
        return b"," + orjson.dumps(fields)[1:] if fields else b"}"

    examples, groups = group(sites.chain[site], sites.stack[site])
    endings = [added(at) for at in site[examples]]
    arguments = list(trace.arguments)
    for position, ending in zip(events.arguments[calls].tolist(), groups.tolist(), strict=True):
        arguments[position] = arguments[position][:-1] + endings[ending]
    return dataclasses.replace(trace, arguments=arguments)


def _calls_that_may_block(trace: Trace) -> Ints:
    events = trace.events
    calls, copies = events.rows_of(Kind.RUNTIME_CALL), events.rows_of(Kind.COPY)
    call = trace.classify(call_of, calls)
    pageable = np.isin(
        events.correlation[calls], events.correlation[copies[trace.is_named(_PAGEABLE, copies)]]
    )
    may_block = np.isin(call, BLOCKING) | ((call == Call.ASYNC_COPY) & pageable)
    return calls.compress(may_block & (events.arguments[calls] != NONE))
