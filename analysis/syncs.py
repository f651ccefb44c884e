"""The calls in which the host waits for a device, and the sync events that the device reports."""

import re

import numpy as np

from pprof_run.analysis.host_tree import HostTree
from pprof_run.analysis.rows import SyncRow
from pprof_run.model.columns import NONE, group, sum_by
from pprof_run.model.kinds import Kind
from pprof_run.model.trace import Trace

_SYNCHRONIZE = re.compile(r"\w*(Stream|Device|Event|Ctx|Thread)Synchronize")


def sync_rows(trace: Trace, tree: HostTree) -> list[SyncRow]:
    events = trace.events
    calls = events.rows_of(Kind.RUNTIME_CALL)
    calls = calls[trace.is_named(_SYNCHRONIZE, calls)]
    op = tree.names(tree.outermost_op(tree.around(calls)))
    examples, groups = group(events.name[calls], op)
    blocked = sum_by(groups, events.durations(calls), len(examples))
    rows = [
        SyncRow(
            call=trace.strings[events.name[calls[example]]],
            op=None if op[example] == NONE else trace.strings[op[example]],
            where=None,
            calls=int(count),
            blocked_ns=int(blocked_ns),
            idle_after_ns=None,
        )
        for example, count, blocked_ns in zip(examples, np.bincount(groups), blocked, strict=True)
    ]
    return sorted(rows, key=lambda row: (-row.blocked_ns, row.call, row.op or ""))


def sync_event_counts(trace: Trace) -> dict[str, int]:
    names, counts = np.unique(trace.events.name[trace.events.rows_of(Kind.SYNC_EVENT)], return_counts=True)
    return dict(sorted((trace.strings[name], int(count)) for name, count in zip(names, counts, strict=True)))
