"""Time by source line and by module, with the backward pass charged to its forward op."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pprof_run.analysis.tables.sums import Groups, Sum
from pprof_run.analysis.tables.table import Columns, Facts, Section, Table
from pprof_run.model.columns import Ints

_NO_LINE = "(no line of the user's)"


@dataclass(frozen=True)
class ModuleRow:
    name: str
    calls: int  # of outermost ops
    total_ns: int
    backward_ns: int
    device_total_ns: int | None
    device_backward_ns: int | None


@dataclass(frozen=True)
class LineRow(ModuleRow):
    code: str | None


def line_rows(facts: Facts) -> list[LineRow] | None:
    if not facts.trace.has_stacks:
        return None
    places, place = facts.attribution.lines
    return [
        LineRow(places[at][0] or _NO_LINE, *figures, code=places[at][1])  # type: ignore[misc]
        for at, figures in _sums(facts, place)
    ]


def module_rows(facts: Facts) -> list[ModuleRow] | None:
    """A module's figures include those of the modules that it calls."""
    if not facts.trace.has_stacks:
        return None
    chains, chain = facts.attribution.modules
    return _MERGE(
        [[ModuleRow(name, *figures) for name in set(chains[at])] for at, figures in _sums(facts, chain)]
    )


def _sums(facts: Facts, keys: Ints) -> Iterator[tuple[int, list[Any]]]:
    timeline, roots, is_backward = facts.timeline, facts.attribution.roots, facts.attribution.is_backward
    # Compilation is shown apart.
    host = timeline.tree.with_descendants(timeline.self_ns * ~timeline.compiling)[roots]
    device = timeline.tree.with_descendants(timeline.device_self_ns)[roots]
    counted = ~is_backward & ~timeline.compiling[roots]
    columns = counted, host * ~is_backward, host * is_backward, device * ~is_backward, device * is_backward
    groups = Groups(charged := keys[facts.attribution.charged])
    for key, *figures in zip(charged[groups.examples], *map(groups.sums, columns), strict=True):
        if any(figures):
            yield key, figures if facts.trace.run.devices_collected else [*figures[:3], None, None]


def _line(row: LineRow) -> str:
    return f"{os.path.basename(row.name)}  {row.code or ''}"


_MERGE = Sum(("name",), lambda row: (-row.total_ns - row.backward_ns, row.name))
_COLUMNS: Columns = {"ops": "calls", "forward": "total_ns", "backward": "backward_ns"}
_COLUMNS |= {"dev fwd": "device_total_ns", "dev bwd": "device_backward_ns"}
_LINES = Section("line", "Lines", LineRow, _COLUMNS, _line, shorten="end", at_a_glance=5)
_MODULES = Section("module", "Modules", ModuleRow, _COLUMNS, at_a_glance=4)
LINES = Table("lines", line_rows, _MERGE, _LINES, needs="ops")
MODULES = Table("modules", module_rows, _MERGE, _MODULES, needs="ops")
