"""Joins each copy to its call, and tells whether the host waited for it."""

from typing import NamedTuple

import numpy as np

from pprof_run.analysis.timeline.host_tree import HostTree
from pprof_run.analysis.timeline.work import LONGEST_LAUNCH_DELAY_NS, Work
from pprof_run.model.calls import Call, call_of, calls_that_may_block
from pprof_run.model.columns import NONE, Ints, Mask, is_in
from pprof_run.model.kinds import PAGEABLE_COPY, Kind
from pprof_run.model.trace import Trace

_AT_ONCE_NS = 20_000  # where no op shows that a copy and the sync after it belong together


class Copies(NamedTuple):
    items: Ints
    call: Ints  # or NONE
    sync: Ints  # the stream sync with which torch makes an asynchronous copy a blocking one, or NONE
    blocking: Mask
    blocks_host: Mask  # an asynchronous call that could not return before its copy had begun


def find_copies(trace: Trace, tree: HostTree, work: Work) -> Copies:
    events = trace.events
    items = np.flatnonzero(events.kind[work.rows] == Kind.COPY)
    call, calls = work.call[items], events.rows_of(Kind.RUNTIME_CALL)
    call_type = np.append(trace.classify(call_of, calls), [Call.OTHER, Call.OTHER])
    position = np.where(call == NONE, len(calls), calls.searchsorted(call))
    is_async = call_type[position] == Call.ASYNC_COPY

    paired = np.flatnonzero(is_async & (call_type[position + 1] == Call.STREAM_SYNC))
    first, second, node = call[paired], calls[position[paired] + 1], work.node[items[paired]]
    same_op = np.append(tree.is_op, False)[node]
    together = (events.lane[first] == events.lane[second]) & (tree.around(second) == node)
    together &= same_op | (events.start[second] - events.end[first] <= _AT_ONCE_NS)
    sync = np.full(len(items), NONE)
    sync[paired[together]] = second[together]

    rows = work.rows[items]
    blocks_host = (
        is_async & is_in(call, calls_that_may_block(trace)) & (events.end[call] >= work.start[items])
    )
    # Where the memory may as well be pinned, an idle device can begin the copy within an ordinary call.
    blocks_host &= trace.is_named(PAGEABLE_COPY, rows) | (events.durations(call) > LONGEST_LAUNCH_DELAY_NS)
    return Copies(
        items, call, sync, (sync != NONE) | (call_type[position] == Call.BLOCKING_COPY), blocks_host
    )
