"""How the table words a sync, and merges those of one place."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pprof_run.analysis.tables.device.syncs import SyncRow, sync_place
from pprof_run.analysis.tables.table import Columns
from pprof_run.analysis.timeline.stream_waits import UNRESOLVED
from pprof_run.exporters.terminal.short_names import short_kernel_name, short_op_name
from pprof_run.model.text import duration_text

_SYNC_TIMES = ("blocked_ns", "idle_after_ns", "blocked_per_step_ns", "idle_per_step_ns")


def sync_detail(row: SyncRow, width: int) -> str:
    cause = f"{row.call} in {row.op}" if row.op and row.where and row.code else row.call
    lead = "" if cause == sync_place(row) else f"{short_op_name(cause, width * 3 // 5)}, "
    if row.waited_for is None:
        return f"{lead}with no work to wait for"
    if row.waited_for == UNRESOLVED:
        return f"{lead}unresolved: the trace does not say what for"
    lead += "waited for "
    return lead + short_kernel_name(row.waited_for, width - len(lead))


def syncs_by_place(syncs: Sequence[SyncRow]) -> list[SyncRow]:
    """For the default screen: a copy and its sync are one row, and what recurs comes before set-up."""
    places: dict[object, list[SyncRow]] = {}
    for row in syncs:
        places.setdefault((row.where, row.op or row.call), []).append(row)
    merged = []
    for parts in places.values():
        figures: dict[str, Any] = {
            field: sum(getattr(row, field) or 0 for row in parts) for field in _SYNC_TIMES
        }
        figures |= {
            field: max(getattr(row, field) or 0 for row in parts) for field in ("calls", "calls_per_step")
        }
        main = max(parts, key=lambda row: row.blocked_ns * bool(row.waited_for) + row.idle_after_ns)
        merged.append(dataclasses.replace(main, **figures))
    return sorted(merged, key=lambda row: (not row.calls_per_step, -(row.idle_per_step_ns or 0)))


def _how_often(row: SyncRow) -> str:
    if not (each := row.calls_per_step):
        return f"{row.calls:,} in all"
    return f"{each:,.{0 if each >= 10 else 2}f}".removesuffix(".00") + " a step"


PER_STEP: Columns = {
    "calls": _how_often,
    "blocked": lambda row: duration_text(row.blocked_per_step_ns if row.calls_per_step else row.blocked_ns),
    "then idle": lambda row: duration_text(row.idle_per_step_ns if row.calls_per_step else row.idle_after_ns),
}
