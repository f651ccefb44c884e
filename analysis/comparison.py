"""Compares two runs step for step, so that their lengths and their set-up do not matter."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pprof_run.analysis.summary import Summary
from pprof_run.analysis.tables.host.waits import garbage_collection
from pprof_run.analysis.timeline.steps import Steps
from pprof_run.model.results.rows import Finding
from pprof_run.model.text import duration_text

OUTSIDE_OPS = "(outside ops: Python, I/O, sleep)"
_BY_DEFAULT = ("op", "scope", "kernel", "sync", "host")
_SKEWED = 1.25
_NOTCH = 1.58 / 1.9  # from the 10th to 90th percentile range to a median's 95% interval, for one step


class Side(NamedTuple):
    whole: Summary
    steady: Summary  # of the steady steps alone, if it has any


@dataclass(frozen=True)
class Timing:
    steps: int | None
    time_ns: int  # the median step, or else from the first event to the last
    noise_ns: int | None


@dataclass(frozen=True)
class DiffRow:
    name: str
    kind: str
    change: str  # grew, shrank, came, went or same
    before_ns: int
    after_ns: int
    delta_ns: int
    before_calls: float | None
    after_calls: float | None


@dataclass(frozen=True)
class Comparison:
    per_step: bool
    before: Timing
    after: Timing
    change_percent: float | None
    within_noise: bool | None
    rows: list[DiffRow]
    findings_gained: list[Finding]
    findings_lost: list[Finding]
    notices: list[str]


def compare(before: Side, after: Side, by: str | None) -> Comparison:
    per_step = bool(before.whole.steps and after.whole.steps)
    old, new = (_timing(side.whole, per_step) for side in (before, after))
    delta_ns = new.time_ns - old.time_ns
    noise_ns = (
        math.hypot(old.noise_ns, new.noise_ns)
        if old.noise_ns is not None and new.noise_ns is not None
        else None
    )
    earlier, later = (
        _amounts(side.steady if per_step or not side.whole.steps else side.whole, per_step, by)
        for side in (before, after)
    )
    rows = [_row(key, earlier.get(key), later.get(key)) for key in {**earlier, **later}]
    # What moved the way that the whole did comes first, since that is its cause.
    rows.sort(
        key=lambda row: (-abs(row.delta_ns) * (2 if row.delta_ns * delta_ns > 0 else 1), row.kind, row.name)
    )
    return Comparison(
        per_step=per_step,
        before=old,
        after=new,
        change_percent=100 * delta_ns / old.time_ns if old.time_ns else None,
        within_noise=None if noise_ns is None else abs(delta_ns) <= noise_ns,
        rows=rows,
        findings_gained=_only_in(after.whole, before.whole),
        findings_lost=_only_in(before.whole, after.whole),
        notices=list(_notices(before.whole, after.whole, per_step)),
    )


def _timing(summary: Summary, per_step: bool) -> Timing:
    if not (per_step and (steps := summary.steps)):
        return Timing(None, summary.active_ns, None)
    return Timing(len(steps), steps.median_ns or 0, _noise_ns(steps))


def _noise_ns(steps: Steps) -> int | None:
    spread_ns = (steps.percentile_ns(90) or 0) - (steps.percentile_ns(10) or 0)
    return int(_NOTCH * spread_ns / math.sqrt(steps.steady_count)) if steps.steady_count > 2 else None


def _amounts(
    summary: Summary, per_step: bool, by: str | None
) -> dict[tuple[str, str], tuple[float, float | None]]:
    """Time and calls by kind and name. Ranks are averaged."""
    steps = sum(row.steps for row in summary.ranks) if per_step else 1
    amounts: dict[tuple[str, str], tuple[float, float | None]] = {}
    for kind, name, ns, calls in _entries(summary):
        if kind in ((by,) if by else _BY_DEFAULT):
            so_far = amounts.get((kind, name), (0, 0))
            amounts[kind, name] = (
                so_far[0] + ns / (steps or 1),
                calls and (so_far[1] or 0) + calls / (steps or 1),
            )
    return amounts


def _entries(summary: Summary) -> Iterator[tuple[str, str, int, int | None]]:
    # A wait for the device grows with any kernel, and would hide that kernel.
    blocked = dict.fromkeys((row.innermost for row in summary.syncs or ()), 0)
    for sync in summary.syncs or ():
        blocked[sync.innermost] += sync.blocked_ns
        place = f" at {sync.where.rpartition('/')[2].rpartition(':')[0]}" if sync.where else ""
        yield "sync", f"{sync.op or sync.call}{place}", sync.idle_after_ns, sync.calls
    yield from (
        ("op", row.name, max(row.self_ns - blocked.get(row.name, 0), 0), row.calls)
        for row in summary.ops or ()
    )
    yield from (
        ("scope", row.name, row.self_ns, row.calls)
        for row in summary.scopes or ()
        if row.name != "ProfilerStep"
    )
    yield from (("kernel", row.name, row.total_ns, row.calls) for row in summary.device_work or ())
    yield from (("shape", f"{row.name} {row.shapes}", row.self_ns, row.calls) for row in summary.shapes or ())
    for kind, rows in (("line", summary.lines), ("module", summary.modules)):
        yield from ((kind, row.name, row.total_ns + row.backward_ns, row.calls) for row in rows or ())
    collections, collection_ns, _ = garbage_collection(summary.waits)
    if collections:
        yield "host", "(garbage collection)", collection_ns, collections
    if summary.ops is not None:
        yield "host", OUTSIDE_OPS, summary.untraced_ns, None


def _row(
    key: tuple[str, str], before: tuple[float, float | None] | None, after: tuple[float, float | None] | None
) -> DiffRow:
    (before_ns, before_calls), (after_ns, after_calls) = before or (0, 0), after or (0, 0)
    delta_ns = int(after_ns) - int(before_ns)
    moved = "same" if not delta_ns else "grew" if delta_ns > 0 else "shrank"
    change = "came" if before is None else "went" if after is None else moved
    return DiffRow(key[1], key[0], change, int(before_ns), int(after_ns), delta_ns, before_calls, after_calls)


def _only_in(summary: Summary, other: Summary) -> list[Finding]:
    """An edit moves lines, so a finding is known by its rule and its code."""
    known = {(finding.rule, finding.code) for finding in other.findings}
    counts = Counter(finding.rule for finding in summary.findings) - Counter(
        finding.rule for finding in other.findings
    )
    return [
        finding
        for finding in summary.findings
        if counts[finding.rule] and (finding.rule, finding.code) not in known
    ]


def _notices(before: Summary, after: Summary, per_step: bool) -> Iterator[str]:
    if not per_step and (before.steps or after.steps):
        yield "Only one of the runs has steps, so their totals are compared."
    for label, steps in (("before", before.steps), ("after", after.steps)) if per_step else ():
        if steps and (mean_ns := int(steps.durations[steps.steady].mean())) > _SKEWED * (
            steps.median_ns or 0
        ):
            yield f"Slow steps that the median hides raise the mean {label} to {duration_text(mean_ns)}."
    settings = [
        (each.run.collector, each.run.scopes, each.run.detail, each.run.devices_collected)
        for each in (before, after)
    ]
    if settings[0] != settings[1]:
        yield "The runs were recorded in different ways, which cost different amounts."
    for label, summary in (("Before", before), ("After", after)):
        yield from (f"{label}: {notice}" for notice in summary.notices)
