"""The summary for a terminal, in one screen or so: findings, an overview, and the largest rows."""

import os
from typing import BinaryIO

from rich.console import Console
from rich.text import Text

from pprof_run.exporters.report import Report
from pprof_run.exporters.terminal.overview import all_clear, caveat, overview, stake
from pprof_run.exporters.terminal.screen import labelled, screen, section_lines
from pprof_run.exporters.terminal.sections import SECTIONS, SYNCS_PER_STEP
from pprof_run.exporters.terminal.short_names import elide
from pprof_run.exporters.terminal.syncs import syncs_by_place
from pprof_run.model.text import listed, printable

extension = ".txt"

_SCREEN_LINES = 50
_FINDINGS = 3
_INDENT = 7
_ROWS_WITH_BY = 25
_RANKS = 8
_ROWS_ON_THE_HOST = {"op": 12, "scope": 5}
_ROWS_WITH_A_DEVICE = {"sync": 3, "kernel": 5, "op": 6, "scope": 3}
_ROWS_OF_DETAIL = {"line": 5, "module": 4, "shape": 4, "memory": 4, "backend": 3}


def write(report: Report, file: BinaryIO) -> None:
    with screen(file) as console:
        _print(report, console)


def _print(report: Report, console: Console) -> None:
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
    console.print(Text("\n").join([*head, *body, *[Text()] * bool(notices), *notices]), soft_wrap=True)


def _default_screen(report: Report) -> dict[str, int]:
    summary = report.summary
    counts = _ROWS_WITH_A_DEVICE if summary.devices or summary.syncs else _ROWS_ON_THE_HOST
    counts = {"rank": _RANKS, **counts} if len(summary.ranks) > 1 else counts
    counts = {**counts, **{by: count for by, count in _ROWS_OF_DETAIL.items() if report.all_rows(by)}}
    return {"work" if by == "kernel" and not summary.kernels else by: count for by, count in counts.items()}


def _section(report: Report, by: str, count: int, width: int) -> list[Text]:
    view, summary = report.view, report.summary
    steady = {"op": summary.ops_outside_compilation, "scope": summary.scopes_outside_compilation}.get(by)
    section, rows, whole = SECTIONS[by], report.matching_rows(by), report.all_rows(by) or ()
    if rows and not view.by:
        if by == "sync":
            section, rows = SYNCS_PER_STEP, syncs_by_place(rows)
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
