"""One summary from those of several files, which are taken for the ranks of one job."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.findings.finder import ranked
from pprof_run.analysis.merge import RULES, add_rows, add_totals
from pprof_run.analysis.summary import Summary
from pprof_run.analysis.tables.host.ranges import backend_rows
from pprof_run.analysis.tables.host.ranks import stuck_notices, with_straggler
from pprof_run.model.merge import merge_runs
from pprof_run.model.results.rows import Coverage, SyncRow
from pprof_run.model.results.totals import Totals
from pprof_run.model.text import listed

_SIDE_BY_SIDE = ("processes", "ranks", "systems", "memory", "streams", "stream_waits", "breakdown")
NUMBERED_RANKS = "The files name no ranks, so they are numbered in the order in which they were read."
_Tables = TypeVar("_Tables", bound=Totals)


def combine(parts: Sequence[Summary]) -> Summary:
    if len(parts) == 1:
        return parts[0]
    notices = []
    if not any(process.rank is not None for part in parts for process in part.processes):
        parts = [as_rank(part, rank) for rank, part in enumerate(parts)]
        notices.append(NUMBERED_RANKS)
    parts = sorted(parts, key=lambda part: min((row.rank or 0 for row in part.ranks), default=0))
    claims = Counter(row.rank for part in parts for row in part.ranks if row.rank is not None)
    if twice := [str(rank) for rank, count in claims.items() if count > 1]:
        notices.append(
            f"Several files hold rank {listed(twice[:4])}, so they may be of different runs. All are counted."
        )
    leader = max(parts, key=lambda part: len(part.steps or ()))
    totals, run = add_totals(parts), merge_runs([part.run for part in parts])
    tables: dict[str, Any] = {
        name: _joined([getattr(part, name) for part in parts]) for name in _SIDE_BY_SIDE
    }
    for name in ("shapes", "lines", "modules", "copies"):
        tables[name] = add_rows((getattr(part, name) for part in parts), RULES[name])
    tables["shapes"] = tables["shapes"] and [
        dataclasses.replace(
            row, flops_per_second=row.flops and row.flops * 1e9 / (row.device_total_ns or row.total_ns or 1)
        )
        for row in tables["shapes"]
    ]
    tables["copies"] = tables["copies"] and [
        dataclasses.replace(
            row, bytes_per_second=row.bytes and row.device_ns and row.bytes * 10**9 // row.device_ns
        )
        for row in tables["copies"]
    ]
    tables["ranks"] = with_straggler(tables["ranks"])
    tables["memory"] = tables["memory"] and sorted(tables["memory"], key=lambda row: -row.peak_bytes)
    starts, ends = zip(*((part.start_ns, part.start_ns + part.wall_ns) for part in parts), strict=True)
    faults = Faults()
    findings = ranked([finding for part in parts for finding in part.findings], tables["ranks"], faults)
    totals = dataclasses.replace(totals, faults=totals.faults + faults.notices)
    notices += faults.notices + [notice for part in parts for notice in part.notices]
    return Summary(
        **{**vars(totals), "syncs": totals.syncs and _per_rank(totals.syncs, parts)},
        **tables,
        run=run,
        start_ns=min(starts),
        wall_ns=max(ends) - min(starts),
        active_ns=max(part.active_ns for part in parts),
        untraced_ns=sum(part.untraced_ns for part in parts),
        findings=findings,
        untraced_devices=[row for part in parts for row in part.untraced_devices],
        gauges_failure=next(filter(None, (part.gauges_failure for part in parts)), None),
        coverage=_least_coverage(parts, leader),
        notices=list(dict.fromkeys(stuck_notices(tables["ranks"], run) + notices)),
        steps=leader.steps,
        backends=None if totals.ops is None else backend_rows(totals.ops),
        critical_path=leader.critical_path,
    )


def _joined(tables: list[list[Any] | None]) -> list[Any] | None:
    collected = [table for table in tables if table is not None]
    return [row for table in collected for row in table] if collected else None


def as_rank(totals: _Tables, rank: int) -> _Tables:
    tables: dict[str, Any] = {
        name: [dataclasses.replace(row, rank=rank) for row in rows]
        for name, rows in vars(totals).items()
        if isinstance(rows, list) and rows and hasattr(rows[0], "rank")
    }
    return dataclasses.replace(totals, **tables)


def _per_rank(syncs: list[SyncRow], parts: Sequence[Summary]) -> list[SyncRow]:
    """The figures per step were summed, and become the mean over the files that have them."""
    having = Counter(
        (row.call, row.op, row.where)
        for part in parts
        for row in part.syncs or ()
        if row.calls_per_step is not None
    )
    return [
        dataclasses.replace(
            row,
            calls_per_step=(row.calls_per_step or 0) / files,
            blocked_per_step_ns=(row.blocked_per_step_ns or 0) // files,
            idle_per_step_ns=(row.idle_per_step_ns or 0) // files,
        )
        if (files := having[row.call, row.op, row.where])
        else row
        for row in syncs
    ]


def _least_coverage(parts: Sequence[Summary], leader: Summary) -> Coverage:
    each = [part.coverage for part in (leader, *parts)]
    return Coverage(
        sum(coverage.timeline_events for coverage in each[1:]),
        next((coverage.timeline_steps for coverage in each if coverage.timeline_steps is not None), None),
        next((coverage.traced_steps for coverage in each if coverage.traced_steps is not None), None),
    )
