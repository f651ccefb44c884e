"""How the table words a sync, and merges those of one place."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from pprof_run.analysis.timeline.stream_waits import UNRESOLVED
from pprof_run.exporters.terminal.short_names import short_kernel_name, short_op_name
from pprof_run.model.results import rows

_SYNC_TIMES = ("blocked_ns", "idle_after_ns", "blocked_per_step_ns", "idle_per_step_ns")


def sync_place(row: rows.SyncRow) -> str:
    if row.where is None:
        return row.op or row.call
    return f"{os.path.basename(row.where)}  {row.code or row.op or row.call}"


def sync_detail(row: rows.SyncRow, width: int) -> str:
    cause = f"{row.call} in {row.op}" if row.op and row.where and row.code else row.call
    lead = "" if cause == sync_place(row) else f"{short_op_name(cause, width * 3 // 5)}, "
    if row.waited_for is None:
        return f"{lead}with no work to wait for"
    if row.waited_for == UNRESOLVED:
        return f"{lead}unresolved: the trace does not say what for"
    lead += "waited for "
    return lead + short_kernel_name(row.waited_for, width - len(lead))


def recurs(row: rows.SyncRow) -> bool:
    return bool(row.calls_per_step)


def syncs_by_place(syncs: Sequence[rows.SyncRow]) -> list[rows.SyncRow]:
    """For the default screen: a copy and its sync are one row, and what recurs comes before set-up."""
    places: dict[object, list[rows.SyncRow]] = {}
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
        merged.append(
            dataclasses.replace(
                max(parts, key=lambda row: row.blocked_ns * bool(row.waited_for) + row.idle_after_ns),
                **figures,
            )
        )
    return sorted(merged, key=lambda row: (not recurs(row), -(row.idle_per_step_ns or 0)))


def how_often(row: rows.SyncRow) -> str:
    return (
        f"{row.calls_per_step:,.{0 if (row.calls_per_step or 0) >= 10 else 2}f}".removesuffix(".00")
        + " a step"
        if recurs(row)
        else f"{row.calls:,} in all"
    )
