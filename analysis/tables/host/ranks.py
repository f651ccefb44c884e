"""Ranks side by side: their steps, their waits, and the one that the others wait for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pprof_run.analysis.tables.host.waits import WAITS
from pprof_run.analysis.tables.sums import side_by_side
from pprof_run.analysis.tables.table import Columns, Facts, Section, Table
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.kinds import Kind
from pprof_run.model.run import Run
from pprof_run.model.spans import Spans
from pprof_run.model.steps import NO_STEPS, Steps
from pprof_run.model.text import count_of, duration_text, listed

_LEAST_SHARE, _LEAST_LEAD_NS = 0.15, 2_000_000  # by which the others must wait longer in a step
_NEVER = Spans.of_pairs([])
_COMMUNICATING = re.compile(r"c10d::|_c10d_functional::|record_param_comms")


@dataclass(frozen=True)
class RankRow:
    rank: int | None
    pid: int
    steps: int
    median_ns: int | None
    collectives: int | None
    collective_ns: int | None
    collective_per_step_ns: int | None
    exposed_per_step_ns: int | None  # the part of that in which nothing computes
    data_ns: int | None
    data_per_step_ns: int | None
    straggler: bool = False


def rank_rows(facts: Facts) -> list[RankRow]:
    """A rank's row is that of its process with the most steps. A run with no ranks has one row."""
    timeline, run, rows = facts.timeline, facts.trace.run, []
    by_pid = {process.pid: process for process in timeline.trace.processes}
    whole = {(row.pid, row.rank): row for row in facts[WAITS] or ()}
    has_scopes = run.ops_collected and run.scopes_collected
    sees_waits = has_scopes or run.devices_collected
    for pid, waits in facts.waits.items():
        process, steps = by_pid[pid], timeline.all_steps_by_pid.get(pid, NO_STEPS)
        kept, total = timeline.steps_by_pid.get(pid, NO_STEPS), whole.get((process.real_pid, process.rank))
        in_collectives = waits.in_collectives
        rows.append(
            RankRow(
                rank=process.rank,
                pid=process.real_pid,
                steps=len(steps),
                median_ns=steps.median_ns,
                collectives=total.collectives if total and has_scopes else None,
                collective_ns=total.collective_ns if total and sees_waits else None,
                collective_per_step_ns=_per_step(in_collectives, kept) if sees_waits else None,
                exposed_per_step_ns=_exposed_ns(timeline, pid, in_collectives, kept) if sees_waits else None,
                data_ns=total.data_ns if total and has_scopes else None,
                data_per_step_ns=_per_step(timeline.spans(waits.loading), kept) if has_scopes else None,
            )
        )
    rows.sort(key=lambda row: (row.steps, row.collectives or 0, row.data_ns or 0, -row.pid))
    best = {row.rank: row for row in rows}
    if len(best) > 1 and None in best and not best[None].steps:
        del best[None]  # the launcher
    return with_straggler([list(best.values())])


def with_straggler(tables: Sequence[list[RankRow]]) -> list[RankRow]:
    """The last rank to reach a collective is the one that does not wait in it."""
    ordered = [replace(row, straggler=False) for row in side_by_side(tables)]
    ordered.sort(key=lambda row: row.rank or 0)
    timed = [row for row in ordered if row.collective_per_step_ns]
    if len(timed) < 2:
        return ordered
    last = min(timed, key=lambda row: row.collective_per_step_ns or 0)
    if lead_ns(timed, last) < max(_LEAST_SHARE * (last.median_ns or 0), _LEAST_LEAD_NS):
        return ordered
    return [replace(row, straggler=row is last) for row in ordered]


def lead_ns(rows: Sequence[RankRow], last: RankRow) -> int:
    """How much longer the other ranks wait in a step."""
    others = list(filter(None, (row.collective_per_step_ns for row in rows if row.rank != last.rank)))
    return int(np.median(others)) - (last.collective_per_step_ns or 0)


def stuck_notices(rows: Sequence[RankRow], run: Run) -> list[str]:
    counts = {
        row.rank: row.collectives for row in rows if row.rank is not None and row.collectives is not None
    }
    most = max(counts.values(), default=0)
    behind = [row for row in rows if row.rank in counts and counts[row.rank] < most]
    if not behind or not run.exit_status:
        return []
    open_events = [event.name for event in run.in_flight if event.pid == behind[0].pid]
    place = f" It was in {listed(open_events[-3:])}." if open_events and len(behind) == 1 else ""
    who = f"Rank{'s' * (len(behind) > 1)} {listed([str(row.rank) for row in behind])}"
    reached = count_of(min(counts.values()), "collective")
    return [f"{who} got stuck or died first, after {reached}; the others went on to number {most:,}.{place}"]


def _exposed_ns(timeline: Timeline, pid: int, collectives: Spans, steps: Steps) -> int | None:
    """On a device, only its other work hides a collective. On the CPU, any op does."""
    if not len(collectives.start):
        return _per_step(collectives, steps)
    trace, rows = timeline.trace, timeline.events.rows_of(Kind.OP)
    rows = rows[(trace.pids(rows) == pid) & ~trace.is_named(_COMMUNICATING, rows)]
    if trace.run.devices_collected and len(work := timeline.work):
        own = [items for device, items in work.items_of_device.items() if pid in work.hosts[device]]
        items = np.concatenate([np.empty(0, np.int64), *own])
        rows = work.rows[items[~work.is_collective[items]]] if len(items) else rows
    return _per_step(collectives, steps, less=timeline.spans(rows))


def _per_step(spans: Spans, steps: Steps, less: Spans = _NEVER) -> int | None:
    """The median or, for a wait that most steps do not have, the mean."""
    start, end = steps.start[steps.steady], steps.end[steps.steady]
    each = spans.union(less).within(start, end) - less.within(start, end)
    return int(np.median(each) or each.mean()) if len(each) else None


def _label(row: RankRow) -> str:
    return (f"process {row.pid}" if row.rank is None else f"rank {row.rank}") + ", straggler" * row.straggler


def _amount(each_ns: int | None, all_ns: int | None) -> str | None:
    if each_ns:
        return f"{duration_text(each_ns)} a step"
    return f"{duration_text(all_ns)} in all" if all_ns else None


_COLUMNS: Columns = {
    "steps": "steps",
    "median": "median_ns",
    "in collectives": lambda row: _amount(row.collective_per_step_ns, row.collective_ns),
    "waiting for data": lambda row: _amount(row.data_per_step_ns, row.data_ns),
}
_SECTION = Section("rank", "Ranks", RankRow, _COLUMNS, _label)
RANKS = Table("ranks", rank_rows, with_straggler, _SECTION, of_whole_run=True)
