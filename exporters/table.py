"""The summary for a terminal: one screen or so, 80 columns wide unless the terminal has more."""

import io
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pprof_run.exporters.overview import overview
from pprof_run.exporters.report import Report
from pprof_run.exporters.short_names import elide, short_kernel_name, short_op_name, shorten_apart
from pprof_run.model.text import duration_text, printable

extension = ".txt"

_WIDTH, _WIDEST = 80, 140
_GAP = 2
_ROWS_WITH_BY = 25
_LONGEST_LABEL_LINES = 3


class _Section(NamedTuple):
    title: str
    rows: int  # on the default screen
    label: Callable[[Any], str]
    shorten: Callable[[str, int], str]
    columns: tuple[str, ...]
    share_of: str | None = None


_HEADINGS = {
    "total_ns": "total",
    "self_ns": "self",
    "device_total_ns": "dev total",
    "device_self_ns": "dev self",
    "blocked_ns": "blocked",
}
_NAME = attrgetter("name")
_TIMES = ("calls", "total_ns", "self_ns")
_SECTIONS = {
    "op": _Section("Ops", 10, _NAME, short_op_name, (*_TIMES, "device_self_ns"), "self_ns"),
    "scope": _Section("Scopes", 4, _NAME, elide, (*_TIMES, "device_total_ns")),
    "kernel": _Section("Kernels", 6, _NAME, short_kernel_name, ("calls", "total_ns"), "total_ns"),
    "sync": _Section(
        "Syncs",
        4,
        lambda row: " in ".join(filter(None, (row.call, row.op))),
        short_op_name,
        ("calls", "blocked_ns"),
    ),
    "step": _Section("Steps", 0, lambda row: f"step {row.step}", elide, ("total_ns", "phase")),
    "thread": _Section("Threads", 0, _NAME, elide, ("pid", "tid", "calls", "self_ns", "device_self_ns")),
}


def write(report: Report, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8")
    try:
        console = Console(file=text, markup=False, emoji=False, highlight=False)
        console.width = min(console.width, _WIDEST) if file.isatty() else _WIDTH
        _print(report, console)
    finally:
        text.detach()


def _print(report: Report, console: Console) -> None:
    longest = _LONGEST_LABEL_LINES * console.width * 2 // 3
    _print_labelled(
        console, [(label, elide(text, longest)) for label, text in overview(report.summary)], "bold"
    )
    view = report.view
    for by in [view.by] if view.by else [key for key, section in _SECTIONS.items() if section.rows]:
        rows, section = report.matching_rows(by), _SECTIONS[by]
        if rows:
            console.print()
            count = view.top or (_ROWS_WITH_BY if view.by else section.rows)
            console.print(_table(report, by, rows, count, console.width))
        elif view.by or (view.filter and report.all_rows(by)):
            reason = "not collected" if rows is None else "none match the filter" if view.filter else "none"
            console.print(f"\n{section.title}: {reason}")
    if report.summary.notices:
        console.print()
        _print_labelled(console, [("Notice", notice) for notice in report.summary.notices], "bold yellow")


def _print_labelled(console: Console, lines: Sequence[tuple[str, str]], style: str) -> None:
    indent = max(len(label) for label, _ in lines) + _GAP
    for label, text in lines:
        for position, line in enumerate(Text(printable(text)).wrap(console, console.width - indent)):
            line.rstrip()
            console.print(Text.assemble((("" if position else label).ljust(indent), style), line))


def _table(report: Report, by: str, rows: Sequence[Any], count: int, width: int) -> Table:
    section, shown = _SECTIONS[by], rows[:count]
    fields = section.columns
    if (
        report.view.sort in _HEADINGS
        and report.view.sort not in fields
        and hasattr(rows[0], report.view.sort)
    ):
        fields = (*fields, report.view.sort)
    columns: dict[str, list[str]] = {}
    for name in fields:
        values = [getattr(row, name) for row in shown]
        if any(value is not None for value in values):
            columns[_HEADINGS.get(name, name)] = [_cell(name, value) for value in values]
        if name == section.share_of:
            whole = sum(getattr(row, name) for row in report.all_rows(by) or ()) or 1
            # Rounded down, so that the column never sums past 100%.
            columns["share"] = [f"{1000 * value // whole / 10:.1f}%" for value in values]

    room = max(
        width - sum(max(map(cell_len, [heading, *cells])) + _GAP for heading, cells in columns.items()), 12
    )
    title = section.title + (f" ({len(shown):,} of {len(rows):,})" if len(shown) < len(rows) else "")
    table = Table(box=None, padding=(0, 0, 0, _GAP), pad_edge=False, header_style="bold")
    table.add_column(title, width=room, no_wrap=True, style="cyan")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    labels = shorten_apart([printable(section.label(row)) for row in shown], section.shorten, room)
    for label, *cells in zip(labels, *columns.values(), strict=True):
        table.add_row(Text(label), *cells)
    return table


def _cell(field: str, value: Any) -> str:
    if value is None:
        return "-"
    if field.endswith("_ns"):
        return duration_text(value)
    return f"{value:,}" if field == "calls" else str(value)
