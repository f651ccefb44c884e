"""Finds every table that the analyses declare."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any

from pprof_run.analysis.tables.table import Table

# Notices, the default screen and the HTML report follow this order. The rest come after, by name.
_FIRST = (
    *("coverage", "ops", "scopes", "kernels", "syncs", "lines", "modules", "shapes", "memory", "copies"),
    *("device_work", "critical_path", "threads", "ranks"),
)


def _declared(folder: str) -> Iterator[Table[Any]]:
    for module in pkgutil.walk_packages(importlib.import_module(folder).__path__, f"{folder}."):
        names = vars(importlib.import_module(module.name))
        yield from (each for name, each in names.items() if isinstance(each, Table) and name[0] != "_")


TABLES = sorted(
    {table for folder in ("tables", "findings") for table in _declared(f"pprof_run.analysis.{folder}")},
    key=lambda table: ((*_FIRST, table.name).index(table.name), table.name),
)
STORED = [table for table in TABLES if table.stored]
SECTIONS = {table.section.by: (table, table.section) for table in TABLES if table.section}
