"""Copies by direction, by the host's kind of memory, and by whether the host waits."""

import re

import numpy as np

from pprof_run.analysis.timeline.copies import Copies
from pprof_run.analysis.timeline.work import Work
from pprof_run.model.calls import Call, call_of
from pprof_run.model.columns import NONE, Ints, follow, group, intern, sum_by
from pprof_run.model.results.rows import CopyRow
from pprof_run.model.trace import Trace

_DIRECTION = re.compile(r"[HDPA](to|2)[HDPA]")


def copy_rows(trace: Trace, work: Work, copies: Copies) -> list[CopyRow]:
    events, rows = trace.events, work.rows[copies.items]
    names, name = np.unique(events.name[rows], return_inverse=True)
    routes, route = intern([_route(trace.strings[at]) for at in names])
    blocking = np.where(copies.call == NONE, NONE, copies.blocking)
    examples, groups = group(route[name], blocking)
    size = trace.sides.copied_bytes.at(rows).clip(min=NONE)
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
