"""Compares two runs step for step, so that their lengths and their set-up do not matter."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pprof_run.analysis.findings.finder import FINDINGS
from pprof_run.analysis.summary import Summary
from pprof_run.analysis.tables.device.kernels import DEVICE_WORK
from pprof_run.analysis.tables.device.syncs import SYNCS
from pprof_run.analysis.tables.host.places import LINES, MODULES
from pprof_run.analysis.tables.host.ranges import OPS, SCOPES
from pprof_run.analysis.tables.host.ranks import RANKS
from pprof_run.analysis.tables.host.shapes import SHAPES
from pprof_run.analysis.tables.host.steps import STEPS
from pprof_run.analysis.tables.host.waits import GARBAGE_COLLECTION
from pprof_run.model.results.rows import Finding
from pprof_run.model.steps import Steps
from pprof_run.model.text import duration_text

OUTSIDE_OPS = "(outside ops: Python, I/O, sleep)"
_BY_DEFAULT = ("op", "scope", "kernel", "sync", "host")
_SKEWED = 1.25
_NOTCH = 1.58 / 1.9  # from the 10th to 90th percentile range to a median's 95% interval, for one step
_Amount = tuple[float, float | None]  # time and calls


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
    per_step = bool(before.whole[STEPS] and after.whole[STEPS])
    old, new = (_timing(side.whole, per_step) for side in (before, after))
    delta_ns = new.time_ns - old.time_ns
    noise_ns = (
        None if old.noise_ns is None or new.noise_ns is None else math.hypot(old.noise_ns, new.noise_ns)
    )
    earlier, later = (
        _amounts(side.steady if per_step or not side.whole[STEPS] else side.whole, per_step, by)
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
    if not (per_step and (steps := summary[STEPS])):
        return Timing(None, summary.active_ns, None)
    return Timing(len(steps), steps.median_ns or 0, _noise_ns(steps))


def _noise_ns(steps: Steps) -> int | None:
    spread_ns = (steps.percentile_ns(90) or 0) - (steps.percentile_ns(10) or 0)
    return int(_NOTCH * spread_ns / math.sqrt(steps.steady_count)) if steps.steady_count > 2 else None


def _amounts(summary: Summary, per_step: bool, by: str | None) -> dict[tuple[str, str], _Amount]:
    """By kind and name. Ranks are averaged."""
    steps = (sum(row.steps for row in summary.rows(RANKS)) or 1) if per_step else 1
    amounts: dict[tuple[str, str], _Amount] = {}
    for kind, name, ns, calls in _entries(summary):
        if kind in ((by,) if by else _BY_DEFAULT):
            ns_so_far, calls_so_far = amounts.get((kind, name), (0, 0))
            amounts[kind, name] = ns_so_far + ns / steps, calls and (calls_so_far or 0) + calls / steps
    return amounts


def _entries(summary: Summary) -> Iterator[tuple[str, str, int, int | None]]:
    # A wait for the device grows with any kernel, and would hide that kernel.
    blocked = Counter[str | None]()
    for sync in summary.rows(SYNCS):
        blocked[sync.innermost] += sync.blocked_ns
        place = f" at {sync.where.rpartition('/')[2].rpartition(':')[0]}" if sync.where else ""
        yield "sync", f"{sync.op or sync.call}{place}", sync.idle_after_ns, sync.calls
    for op in summary.rows(OPS):
        yield "op", op.name, max(op.self_ns - blocked[op.name], 0), op.calls
    for scope in summary.rows(SCOPES):
        if scope.name != "ProfilerStep":
            yield "scope", scope.name, scope.self_ns, scope.calls
    yield from (("kernel", row.name, row.total_ns, row.calls) for row in summary.rows(DEVICE_WORK))
    yield from (("shape", f"{row.name} {row.shapes}", row.self_ns, row.calls) for row in summary.rows(SHAPES))
    for kind, rows in (("line", summary[LINES]), ("module", summary[MODULES])):
        yield from ((kind, row.name, row.total_ns + row.backward_ns, row.calls) for row in rows or ())
    if (collections := summary[GARBAGE_COLLECTION]) and collections.count:
        yield "host", "(garbage collection)", collections.total_ns, collections.count
    if summary[OPS] is not None:
        yield "host", OUTSIDE_OPS, summary.untraced_ns, None


def _row(key: tuple[str, str], before: _Amount | None, after: _Amount | None) -> DiffRow:
    (before_ns, before_calls), (after_ns, after_calls) = before or (0, 0), after or (0, 0)
    delta_ns = int(after_ns) - int(before_ns)
    moved = "same" if not delta_ns else "grew" if delta_ns > 0 else "shrank"
    change = "came" if before is None else "went" if after is None else moved
    return DiffRow(key[1], key[0], change, int(before_ns), int(after_ns), delta_ns, before_calls, after_calls)


def _only_in(summary: Summary, other: Summary) -> list[Finding]:
    """An edit moves lines, so a finding is known by its rule and its code."""
    known = {(finding.rule, finding.code) for finding in other.rows(FINDINGS)}
    counts = Counter(finding.rule for finding in summary.rows(FINDINGS)) - Counter(
        finding.rule for finding in other.rows(FINDINGS)
    )
    return [
        finding
        for finding in summary.rows(FINDINGS)
        if counts[finding.rule] and (finding.rule, finding.code) not in known
    ]


def _notices(before: Summary, after: Summary, per_step: bool) -> Iterator[str]:
    if not per_step and any((before[STEPS], after[STEPS])):
        yield "Only one of the runs has steps, so their totals are compared."
    for label, steps in (("before", before[STEPS]), ("after", after[STEPS])) if per_step else ():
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
