"""What an exporter is given: the trace, its summary, and the user's choice of rows."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pprof_run.analysis import rows
from pprof_run.analysis.summary import Summary, summarize
from pprof_run.exporters.view import View
from pprof_run.model.errors import WrongCall
from pprof_run.model.trace import Trace

_ROW_TYPES: dict[str, type] = {
    "op": rows.RangeRow,
    "scope": rows.RangeRow,
    "kernel": rows.KernelRow,
    "sync": rows.SyncRow,
    "step": rows.StepRow,
    "thread": rows.ThreadRow,
}


def columns_of(by: str) -> list[str]:
    return [column.name for column in dataclasses.fields(_ROW_TYPES[by])]


def check_view(view: View) -> None:
    columns = columns_of(view.by or "op")
    if view.sort is not None and view.sort not in columns:
        raise WrongCall(
            f"unknown column {view.sort!r} for --by {view.by or 'op'}. Choose from: {', '.join(columns)}."
        )


@dataclass(frozen=True)
class Report:
    trace: Trace
    view: View = field(default_factory=View)

    @functools.cached_property
    def summary(self) -> Summary:
        return summarize(self.trace)

    def all_rows(self, by: str) -> Sequence[Any] | None:
        """None if they were not collected."""
        if by == "step":
            return None if self.summary.steps is None else self.summary.steps.rows()
        found: Sequence[Any] | None = getattr(self.summary, f"{by}s")
        return found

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
            is_amount = column == "calls" or (column.endswith("_ns") and column != "start_ns")
            known.sort(key=lambda row: getattr(row, column), reverse=is_amount)
            found = known + [row for row in found if getattr(row, column) is None]
        return found

    def rows(self, by: str) -> Sequence[Any] | None:
        """After `--filter`, `--sort` and `--top`."""
        found = self.matching_rows(by)
        return None if found is None else found[: self.view.top]
