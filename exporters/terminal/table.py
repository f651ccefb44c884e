"""The summary for a terminal, in one screen or so: findings, an overview, and the largest rows."""

import os
from typing import BinaryIO

from rich.console import Console
from rich.text import Text

from pprof_run.analysis.tables.device.devices import DEVICES
from pprof_run.analysis.tables.device.kernels import KERNELS
from pprof_run.analysis.tables.device.syncs import SYNCS
from pprof_run.analysis.tables.host.ranges import OPS_OUTSIDE_COMPILATION, SCOPES_OUTSIDE_COMPILATION
from pprof_run.analysis.tables.host.ranks import RANKS
from pprof_run.analysis.tables.registry import SECTIONS
from pprof_run.exporters.report import Report
from pprof_run.exporters.terminal.overview import all_clear, caveat, overview, stake
from pprof_run.exporters.terminal.screen import labelled, screen, section_lines
from pprof_run.exporters.terminal.short_names import elide
from pprof_run.exporters.terminal.syncs import PER_STEP, sync_detail, syncs_by_place
from pprof_run.model.text import listed, printable

extension = ".txt"

_SCREEN_LINES = 50
_FINDINGS = 3
_INDENT = 7
_ROWS_WITH_BY = 25
_RANKS = 8
_ROWS_ON_THE_HOST = {"op": 12, "scope": 5}
_ROWS_WITH_A_DEVICE = {"sync": 3, "kernel": 5, "op": 6, "scope": 3}
_ROWS_OF_DETAIL = {by: section.at_a_glance for by, (_, section) in SECTIONS.items() if section.at_a_glance}


def write(report: Report, file: BinaryIO) -> None:
    with screen(file) as console:
        console.print(Text("\n").join(_lines(report, console)), soft_wrap=True)


def _lines(report: Report, console: Console) -> list[Text]:
    view, summary = report.view, report.summary
    head = labelled(
        console, [(label, elide(text, 2 * console.width)) for label, text in overview(summary)], "bold"
    )
    warning = caveat(summary)
    headline = list(Text(warning, "bold yellow").wrap(console, console.width)) if warning else []
    if view.by in (None, "finding"):
        headline += _findings(report, console, view.top or (_ROWS_WITH_BY if view.by else _FINDINGS))
        headline = headline or list(Text(all_clear(summary), "green").wrap(console, console.width))
    head = [*headline, *[Text()] * bool(headline), *head]
    notices = labelled(console, [("Notice", notice) for notice in summary.notices], "bold yellow")
    counts = {view.by: _ROWS_WITH_BY} if view.by else _default_screen(report)
    # The more sections there are, the fewer rows each gets.
    for most in range(max(counts.values()), 1, -1):
        body = [
            line
            for by, count in counts.items()
            if by != "finding"
            for line in _section(report, by, view.top or min(count, most), console.width)
        ]
        if view.by or view.top or len(head + body + notices) < _SCREEN_LINES:
            break
    return [*head, *body, *[Text()] * bool(notices), *notices]


def _default_screen(report: Report) -> dict[str, int]:
    summary = report.summary
    counts = _ROWS_WITH_A_DEVICE if summary[DEVICES] or summary[SYNCS] else _ROWS_ON_THE_HOST
    counts = {"rank": _RANKS, **counts} if len(summary.rows(RANKS)) > 1 else counts
    counts = {**counts, **{by: count for by, count in _ROWS_OF_DETAIL.items() if report.all_rows(by)}}
    return {"work" if by == "kernel" and not summary[KERNELS] else by: count for by, count in counts.items()}


def _section(report: Report, by: str, count: int, width: int) -> list[Text]:
    view, summary = report.view, report.summary
    steady = {"op": summary[OPS_OUTSIDE_COMPILATION], "scope": summary[SCOPES_OUTSIDE_COMPILATION]}.get(by)
    section, rows, whole = SECTIONS[by][1], report.matching_rows(by), report.all_rows(by) or ()
    if by == "sync":
        section = section._replace(detail=sync_detail)
    if rows and not view.by:
        if by == "sync":
            section, rows = section._replace(columns=PER_STEP), syncs_by_place(rows)
        elif by == "rank":
            rows = sorted(rows, key=lambda row: not row.straggler) if len(rows) > count else rows
        elif by == "shape":
            rows = [row for row in rows if row.flops] or rows  # the others are mostly their callers
        elif steady and not (view.sort or view.filter):
            section = section._replace(title=f"{section.title} outside compilation")
            rows = whole = steady
    if part := report.part_of_run(by):
        section = section._replace(title=f"{section.title}, {part}")
    if rows:
        return [Text(), *section_lines(view.sort, section, rows, whole, count, width)]
    if view.by or (view.filter and whole):
        reason = "not collected" if rows is None else "none match the filter" if view.filter else "none"
        return [Text(), Text(f"{section.title}: {reason}")]
    return []


def _findings(report: Report, console: Console, count: int) -> list[Text]:
    findings, lines = report.matching_rows("finding") or [], []
    for finding in findings[:count]:
        lines.append(
            Text.assemble((finding.rule, "bold red"), ("  " + stake(finding, report.summary), "bold"))
        )
        place = f"{os.path.basename(finding.where)}  {finding.code or ''}".rstrip() if finding.where else None
        entries = [("  at", elide(printable(place), console.width - _INDENT))] if place else []
        lines += labelled(console, [*entries, ("  why", finding.message), ("  fix", finding.advice)], "dim")
    if len(findings) > count:
        rules = listed([finding.rule for finding in findings[count:]])
        lines += labelled(console, [("Also", f"{rules}: see --by finding.")], "bold")
    return lines
