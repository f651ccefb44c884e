"""The summary for a terminal: one screen or so, 80 columns wide unless the terminal has more."""

import io
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from pprof_run.exporters.overview import overview
from pprof_run.exporters.report import Report
from pprof_run.exporters.short_names import elide, shorten_apart
from pprof_run.exporters.table_sections import SECTIONS, SYNCS_PER_STEP, Section, syncs_by_place
from pprof_run.model.text import duration_text, printable

extension = ".txt"

_WIDTH, _WIDEST = 80, 140
_SCREEN_LINES = 50
_NARROWEST_LABEL = 12
_GAP = "  "
_ROWS_WITH_BY = 25
_RANKS = 8
_ROWS_ON_THE_HOST = {"op": 12, "scope": 5}
_ROWS_WITH_A_DEVICE = {"sync": 3, "kernel": 5, "op": 6, "scope": 3}
_ROWS_OF_DETAIL = {"line": 5, "module": 4, "shape": 4, "memory": 4, "backend": 3}


def write(report: Report, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8")
    try:
        console = Console(file=text, markup=False, emoji=False, highlight=False)
        console.width = min(console.width, _WIDEST) if file.isatty() else _WIDTH
        _print(report, console)
    finally:
        text.detach()


def _print(report: Report, console: Console) -> None:
    view, summary = report.view, report.summary
    head = _labelled(
        console, [(label, elide(text, 2 * console.width)) for label, text in overview(summary)], "bold"
    )
    notices = _labelled(console, [("Notice", notice) for notice in summary.notices], "bold yellow")
    counts = {view.by: _ROWS_WITH_BY} if view.by else _default_screen(report)
    # The more sections there are, the fewer rows each gets.
    for most in range(max(counts.values()), 1, -1):
        body = [
            line
            for by, count in counts.items()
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
        return [Text(), *_lines(view.sort, section, rows, whole, count, width)]
    if view.by or (view.filter and whole):
        reason = "not collected" if rows is None else "none match the filter" if view.filter else "none"
        return [Text(), Text(f"{section.title}: {reason}")]
    return []


def _labelled(console: Console, entries: Sequence[tuple[str, str]], style: str) -> list[Text]:
    indent, lines = max((len(label + _GAP) for label, _ in entries), default=0), []
    for label, text in entries:
        wrapped = Text(printable(text)).wrap(console, max(console.width - indent, _NARROWEST_LABEL))
        for position, line in enumerate(wrapped):
            line.rstrip()
            lines.append(Text.assemble((("" if position else label).ljust(indent), style), line))
    return lines


def _lines(
    sort: str | None, section: Section, rows: Sequence[Any], all_rows: Sequence[Any], count: int, width: int
) -> list[Text]:
    shown, sources = rows[:count], dict(section.columns)
    if sort and sort not in sources.values() and isinstance(getattr(rows[0], sort, ""), int | float):
        sources[sort.removesuffix("_ns").replace("_", " ")] = sort
    columns = []
    for heading, source in sources.items():
        cells = [_cell(row, source) for row in shown]
        if any(cells):
            columns.append([heading, *(cell or "-" for cell in cells)])
        if source == section.share_of and isinstance(source, str):
            whole = sum(getattr(row, source) for row in all_rows) or 1
            # Rounded down, so that the column never sums past 100%.
            columns.append(["share", *(f"{1000 * getattr(row, source) // whole / 10:.1f}%" for row in shown)])
    aligned = [
        [_GAP + cell.rjust(longest) for cell in column]
        for column in columns
        for longest in [max(map(len, column))]
    ]
    heading, *figures = map("".join, zip(*aligned, strict=True))

    room = max(width - cell_len(heading), _NARROWEST_LABEL)
    title = section.title + (f" ({len(shown):,} of {len(rows):,})" if len(shown) < len(rows) else "")
    lines = [Text(set_cell_size(title, room) + heading, "bold")]
    labels = shorten_apart([printable(section.label(row)) for row in shown], section.shorten, room)
    for row, label, numbers in zip(shown, labels, figures, strict=True):
        lines.append(Text.assemble((set_cell_size(label, room), "cyan"), numbers))
        if section.detail:
            detail = printable(section.detail(row, width - len(_GAP)))
            lines.append(Text(_GAP + elide(detail, width - len(_GAP)), "dim"))
    return lines


def _cell(row: Any, source: str | Callable[[Any], object]) -> str:
    value = getattr(row, source) if isinstance(source, str) else source(row)
    if isinstance(value, int) and isinstance(source, str) and source not in ("pid", "tid"):
        return duration_text(value) if source.endswith("_ns") else f"{value:,}"
    return "" if value is None else str(value)
