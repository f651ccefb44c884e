"""Copies by direction, by the host's kind of memory, and by whether the host waits."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pprof_run.analysis.tables.sums import Groups, Sum
from pprof_run.analysis.tables.table import Columns, Facts, Section, Table
from pprof_run.model.calls import Call, call_of
from pprof_run.model.columns import NONE, follow, intern
from pprof_run.model.text import size_text

_DIRECTION = re.compile(r"[HDPA](to|2)[HDPA]")


@dataclass(frozen=True)
class CopyRow:
    direction: str
    memory: str | None
    blocking: bool | None
    calls: int
    bytes: int | None
    host_ns: int | None
    device_ns: int
    bytes_per_second: int | None = None


def copy_rows(facts: Facts) -> list[CopyRow]:
    trace, work, copies = facts.trace, facts.timeline.work, facts.timeline.copies
    events, rows = trace.events, work.rows[copies.items]
    names, name = np.unique(events.name[rows], return_inverse=True)
    routes, route = intern([_route(trace.strings[at]) for at in names])
    blocking = np.where(copies.call == NONE, NONE, copies.blocking)
    groups = Groups(route[name], blocking)
    size = trace.sides.copied_bytes.at(rows).clip(min=NONE)
    # A graph's launch is not the cost of the copies among its nodes, and a call counts once.
    is_own = trace.classify(lambda text: call_of(text) != Call.LAUNCH, copies.call.clip(min=0)) > 0
    counted = np.zeros(len(rows), bool)
    counted[np.unique(copies.call, return_index=True)[1]] = True
    duration = events.end - events.start
    host = follow(duration, copies.call).clip(min=0) + follow(duration, copies.sync).clip(min=0)
    columns: tuple[ArrayLike, ...] = 1, size, size == NONE, host * (is_own & counted), duration[rows]
    return [
        CopyRow(
            direction=routes[route[name[at]]][0],
            memory=routes[route[name[at]]][1],
            blocking=None if blocking[at] == NONE else bool(blocking[at]),
            calls=calls,
            bytes=None if unsized else total_bytes,
            host_ns=None if blocking[at] == NONE else host_ns,
            device_ns=device_ns,
        )
        for at, calls, total_bytes, unsized, host_ns, device_ns in zip(
            groups.examples, *map(groups.sums, columns), strict=True
        )
    ]


def _route(name: str) -> tuple[str, str | None]:
    direction = _DIRECTION.search(name)
    memory = next((kind.lower() for kind in ("Pageable", "Pinned", "Managed") if kind in name), None)
    return direction[0].replace("2", "to") if direction else name, memory


def _with_rate(row: CopyRow) -> CopyRow:
    if row.bytes is None or not row.device_ns:
        return row
    return replace(row, bytes_per_second=row.bytes * 10**9 // row.device_ns)


def _label(row: CopyRow) -> str:
    blocking = {True: "blocking", False: "async", None: None}[row.blocking]
    return ", ".join(filter(None, (row.direction, row.memory, blocking)))


_MERGE = Sum(
    ("direction", "memory", "blocking"),
    lambda row: (-row.device_ns, row.direction, row.memory or "", bool(row.blocking)),
    derived=_with_rate,
)
_COLUMNS: Columns = {
    "calls": "calls",
    "size": lambda row: None if row.bytes is None else size_text(row.bytes),
    "host": "host_ns",
    "device": "device_ns",
    "bandwidth": lambda row: None if row.bytes_per_second is None else f"{size_text(row.bytes_per_second)}/s",
}
COPIES = Table(
    "copies", copy_rows, _MERGE, Section("copy", "Copies", CopyRow, _COLUMNS, _label), needs="devices"
)
