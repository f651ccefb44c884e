"""What an exporter is given: the trace, its summary, and the user's choice of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from pprof_run.analysis.study import Study
from pprof_run.analysis.summary import Summary
from pprof_run.exporters.view import View
from pprof_run.model.errors import WrongCall
from pprof_run.model.results import rows
from pprof_run.model.trace import Trace

# For each `--by` key: the type of its rows, and how to get them from a summary.
_TABLES: dict[str, tuple[type, Callable[[Summary], Sequence[Any] | None]]] = {
    "op": (rows.RangeRow, attrgetter("ops")),
    "scope": (rows.ScopeRow, attrgetter("scopes")),
    "kernel": (rows.KernelRow, attrgetter("kernels")),
    "sync": (rows.SyncRow, attrgetter("syncs")),
    "step": (rows.StepRow, lambda summary: None if summary.steps is None else summary.steps.rows()),
    "thread": (rows.ThreadRow, attrgetter("threads")),
    "rank": (rows.RankRow, attrgetter("ranks")),
    "finding": (rows.Finding, attrgetter("findings")),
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
_OF_THE_TIMELINE = ("shape", "line", "module", "memory", "time", "path", "copy", "stream", "wait")
_FROM_KINETO = ("kernel", "sync", "time", "path", "class", "work", "copy", "stream", "wait")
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
    def __init__(
        self, trace: Trace | Callable[[], Trace], view: View | None = None, summary: Summary | None = None
    ) -> None:
        """With a `summary` that is already made, the trace is read only if an exporter asks for it."""
        self.view = view or View()
        self._read = trace if callable(trace) else lambda: trace
        self._summary = summary

    @functools.cached_property
    def study(self) -> Study:
        return Study(self._read(), self.view.steps)

    @property
    def trace(self) -> Trace:
        return self.study.timeline.trace

    @property
    def summary(self) -> Summary:
        return self._summary or self.study.summary

    def part_of_run(self, by: str) -> str | None:
        """What these rows cover, if not the whole run."""
        coverage = self.summary.coverage
        if by in _OF_THE_TIMELINE and coverage.timeline_steps is not None:
            return "kept steps" if coverage.timeline_steps else "head and tail"
        is_kinetos = by in _FROM_KINETO or self.summary.run.collector == "kineto"
        if coverage.traced_steps is None or by in ("step", "rank", "finding"):
            return None
        return "traced steps" if is_kinetos else "device time in traced steps"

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
