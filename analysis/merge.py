"""Merges the tables of several pieces of a run, or of several files."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pprof_run.analysis.tables.registry import STORED
from pprof_run.analysis.tables.table import Table
from pprof_run.model.results.totals import Totals

NUMBERED_RANKS = "The files name no ranks, so they are numbered in the order in which they were read."


def merged(tables: Sequence[Table[Any]], parts: Sequence[Totals], leader: int = 0) -> Totals:
    """A table is None if no part collected it."""
    values = {}
    for table in tables:
        own = [part[table.name] for part in parts]
        if table.merge is None or all(each is None for each in own):
            values[table.name] = own[leader] if own else None
            continue
        if table.otherwise:
            own = [part[table.name] or part[table.otherwise.name] for part in parts]
        values[table.name] = table.merge([each for each in own if each is not None])
    if any(table.needs == "devices" and values[table.name] is not None for table in tables):
        sums = {table.name: values[table.name] for table in tables if table.stored}
        values |= _with_rows(sums, (), lambda rows: list(map(_with_device_zeros, rows)))
    return values


def add_totals(parts: Sequence[Totals]) -> Totals:
    """A table that one part's release did not know is left out, as its sum would be too low."""
    parts = list(filter(None, parts))
    tables = [table for table in STORED if all(table.name in part for part in parts)]
    return merged(tables, [{table.name: table.among(part) for table in tables} for part in parts])


def with_ranks(totals: Totals, ranks: Mapping[int, int | None], pids: Collection[int]) -> Totals:
    """A process may learn its rank after its first pieces were counted. Only those in `pids` are kept."""
    return _with_rows(
        add_totals([totals]),
        ("pid", "rank"),
        lambda rows: [dataclasses.replace(row, rank=ranks[row.pid]) for row in rows if row.pid in pids],
    )


def as_rank(totals: Totals, rank: int) -> Totals:
    return _with_rows(totals, ("rank",), lambda rows: [dataclasses.replace(row, rank=rank) for row in rows])


def _with_rows(totals: Totals, fields: Sequence[str], change: Callable[[list[Any]], list[Any]]) -> Totals:
    """Changes each table whose rows have these fields."""
    return totals | {
        name: change(rows)
        for name, rows in totals.items()
        if isinstance(rows, list) and rows and dataclasses.is_dataclass(rows[0])
        if vars(rows[0]).keys() >= set(fields)
    }


def _with_device_zeros(row: Any) -> Any:
    """An op that ran only before the device was first used launched nothing, which is not "unknown"."""
    unknown = {name: 0 for name, value in vars(row).items() if value is None and "device_" in name}
    return dataclasses.replace(row, **unknown) if unknown else row
