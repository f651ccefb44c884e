"""Copies, told apart by direction, by the host's kind of memory, and by whether the host waits."""

import re
from typing import NamedTuple

import numpy as np

from pprof_run.analysis.host_tree import HostTree
from pprof_run.analysis.work import Work
from pprof_run.model.arguments import as_ids
from pprof_run.model.calls import Call, call_of
from pprof_run.model.columns import NONE, Ints, Mask, follow, group, intern, sum_by
from pprof_run.model.kinds import PAGEABLE_COPY, Kind
from pprof_run.model.rows import CopyRow
from pprof_run.model.trace import Trace

_DIRECTION = re.compile(r"[HDPA](to|2)[HDPA]")
_AT_ONCE_NS = 20_000  # where no op shows that a copy and the sync after it belong together


class Copies(NamedTuple):
    items: Ints
    call: Ints  # or NONE
    sync: Ints  # the stream sync with which torch makes an asynchronous copy a blocking one, or NONE
    blocking: Mask
    holds_host: Mask  # an asynchronous call that could not return before its copy had begun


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

    holds_host = (
        is_async & trace.is_named(PAGEABLE_COPY, work.rows[items]) & (events.end[call] >= work.start[items])
    )
    return Copies(items, call, sync, (sync != NONE) | (call_type[position] == Call.BLOCKING_COPY), holds_host)


def copy_rows(trace: Trace, work: Work, copies: Copies) -> list[CopyRow]:
    events, rows = trace.events, work.rows[copies.items]
    names, name = np.unique(events.name[rows], return_inverse=True)
    routes, route = intern([_route(trace.strings[at]) for at in names])
    blocking = np.where(copies.call == NONE, NONE, copies.blocking)
    examples, groups = group(route[name], blocking)
    size = as_ids(trace.argument("bytes", rows))
    # A graph's launch is not the cost of the copies among its nodes, and a call counts once.
    is_own = trace.classify(lambda text: call_of(text) != Call.LAUNCH, copies.call.clip(min=0)) > 0
    counted = np.zeros(len(rows), bool)
    counted[np.unique(copies.call, return_index=True)[1]] = True
    duration = events.end - events.start
    host = follow(duration, copies.call).clip(min=0) + follow(duration, copies.sync).clip(min=0)

    def sums(values: Ints) -> list[int]:
        totals: list[int] = sum_by(groups, values, len(examples)).tolist()
        return totals

    result = [
        CopyRow(
            direction=routes[route[name[at]]][0],
            memory=routes[route[name[at]]][1],
            blocking=None if blocking[at] == NONE else bool(blocking[at]),
            calls=int(calls),
            bytes=None if unsized else total_bytes,
            host_ns=None if blocking[at] == NONE else host_ns,
            device_ns=device_ns,
            bytes_per_second=None if unsized or not device_ns else total_bytes * 10**9 // device_ns,
        )
        for at, calls, total_bytes, unsized, host_ns, device_ns in zip(
            examples,
            np.bincount(groups),
            sums(size),
            sums((size == NONE).astype(np.int64)),
            sums(host * (is_own & counted)),
            sums(duration[rows]),
            strict=True,
        )
    ]
    return sorted(
        result, key=lambda row: (-row.device_ns, row.direction, row.memory or "", bool(row.blocking))
    )


def _route(name: str) -> tuple[str, str | None]:
    direction = _DIRECTION.search(name)
    memory = next((kind.lower() for kind in ("Pageable", "Pinned", "Managed") if kind in name), None)
    return direction[0].replace("2", "to") if direction else name, memory
