"""What an exporter is given: the trace, its summary, and the user's choice of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from pprof_run.analysis import rows
from pprof_run.analysis.allocations import Allocations, find_allocations
from pprof_run.analysis.attribution import Attribution
from pprof_run.analysis.critical_path import Path, find_critical_path
from pprof_run.analysis.selection import only_steps, with_the_steps_own_time
from pprof_run.analysis.summary import Summary, summarize
from pprof_run.analysis.timeline import Timeline
from pprof_run.exporters.view import View
from pprof_run.model.errors import WrongCall
from pprof_run.model.trace import Trace

# For each `--by` key: the type of its rows, and how to get them from a summary.
_TABLES: dict[str, tuple[type, Callable[[Summary], Sequence[Any] | None]]] = {
    "op": (rows.RangeRow, attrgetter("ops")),
    "scope": (rows.ScopeRow, attrgetter("scopes")),
    "kernel": (rows.KernelRow, attrgetter("kernels")),
    "sync": (rows.SyncRow, attrgetter("syncs")),
    "step": (rows.StepRow, lambda summary: None if summary.steps is None else summary.steps.rows()),
    "thread": (rows.ThreadRow, attrgetter("threads")),
    "shape": (rows.ShapeRow, attrgetter("shapes")),
    "line": (rows.LineRow, attrgetter("lines")),
    "module": (rows.ModuleRow, attrgetter("modules")),
    "backend": (rows.KernelRow, attrgetter("backends")),
    "memory": (
        rows.AliveRow,
        lambda summary: summary.memory and [row for device in summary.memory for row in device.alive],
    ),
    "time": (rows.BreakdownRow, attrgetter("breakdown")),
    "path": (rows.PathRow, lambda summary: summary.critical_path.rows if summary.critical_path else None),
    "class": (rows.KernelRow, attrgetter("kernel_classes")),
    "work": (rows.KernelRow, attrgetter("device_work")),
    "copy": (rows.CopyRow, attrgetter("copies")),
    "stream": (rows.StreamRow, attrgetter("streams")),
    "wait": (rows.StreamWaitRow, attrgetter("stream_waits")),
}
_ASCENDING = ("rank", "device", "stream", "on_stream", "step", "pid", "tid", "start_ns")


def columns_of(by: str) -> list[str]:
    return [column.name for column in dataclasses.fields(_TABLES[by][0])]


def check_view(view: View) -> None:
    columns = columns_of(view.by or "op")
    if view.sort is not None and view.sort not in columns:
        raise WrongCall(
            f"unknown column {view.sort!r} for --by {view.by or 'op'}. Choose from: {', '.join(columns)}."
        )


class Report:
    def __init__(self, trace: Trace, view: View | None = None) -> None:
        self.view = view or View()
        self._whole = whole = Timeline(trace)
        self.timeline = whole if self.view.steps is None else only_steps(whole, self.view.steps)
        self.trace = self.timeline.trace

    @functools.cached_property
    def critical_path(self) -> Path | None:
        return find_critical_path(self.timeline) if self.trace.run.devices_collected else None

    @functools.cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self.timeline)

    @functools.cached_property
    def allocations(self) -> Allocations:
        return find_allocations(self.timeline, self._attribution)

    @functools.cached_property
    def summary(self) -> Summary:
        summary = summarize(self.timeline, self._attribution, self.allocations, self.critical_path)
        chosen = self.view.steps
        return summary if chosen is None else with_the_steps_own_time(summary, self._whole, chosen)

    def all_rows(self, by: str) -> Sequence[Any] | None:
        """None if they were not collected."""
        return _TABLES[by][1](self.summary)

    def matching_rows(self, by: str) -> Sequence[Any] | None:
        """After `--filter` and `--sort`."""
        found, pattern, column = self.all_rows(by), self.view.filter, self.view.sort
        if found is None:
            return None
        if pattern is not None:
            found = [
                row
                for row in found
                if any(isinstance(v, str) and pattern.search(v) for v in vars(row).values())
            ]
        if column in columns_of(by):
            known = [row for row in found if getattr(row, column) is not None]
            is_amount = column not in _ASCENDING and not any(
                isinstance(getattr(row, column), str) for row in known[:1]
            )
            known.sort(key=lambda row: getattr(row, column), reverse=is_amount)
            found = known + [row for row in found if getattr(row, column) is None]
        return found

    def rows(self, by: str) -> Sequence[Any] | None:
        """After `--filter`, `--sort` and `--top`."""
        found = self.matching_rows(by)
        return None if found is None else found[: self.view.top]
