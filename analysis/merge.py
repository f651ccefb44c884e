"""Adds up the tables of several pieces of a run, or of several files."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pprof_run.model.results.totals import Totals

OTHERS = "(all others)"
_MOST_ROWS = 100_000  # a program may give every scope a new name
_Row = TypeVar("_Row")


class Rule(NamedTuple):
    """Rows that agree in `keys` are one. Their other numbers are summed, except for the `largest`."""

    keys: tuple[str, ...]
    order: Callable[[Any], Any]
    largest: tuple[str, ...] = ()


def _by(*amounts: str, then: str = "name") -> Callable[[Any], Any]:
    return lambda row: (-sum(getattr(row, amount) for amount in amounts), getattr(row, then) or "")


_OPS = Rule(("name", "backend"), _by("self_ns"))
_SCOPES = Rule(("name", "backend"), _by("total_ns"))
BY_NAME = Rule(("name",), _by("total_ns"))
_PLACES = Rule(("name",), _by("total_ns", "backward_ns"))
RULES = {
    "ops": _OPS,
    "scopes": _SCOPES,
    "threads": Rule(("name", "pid", "tid"), _by("self_ns")),
    **dict.fromkeys(("kernels", "kernel_classes", "device_work"), BY_NAME),
    "devices": Rule(
        ("rank", "device", "backend"),
        lambda row: (row.rank or 0, row.device or 0),
        largest=(
            "peak_memory_bytes",
            "throttled_ns",
            "mean_utilization_percent",
            "mean_power_watts",
            "mean_clock_mhz",
        ),
    ),
    "syncs": Rule(
        ("call", "op", "where"),
        lambda row: (-row.idle_after_ns, -row.blocked_ns, row.call, row.op or "", row.where or ""),
    ),
    "waits": Rule(("pid", "rank"), lambda row: (row.rank or 0, row.pid), largest=("longest_collection_ns",)),
    "lines": _PLACES,
    "modules": _PLACES,
    "shapes": Rule(("name", "shapes", "types"), _by("total_ns")),
    "copies": Rule(("direction", "memory", "blocking"), _by("device_ns", then="direction")),
}


def add_rows(tables: Iterable[Sequence[_Row] | None], rule: Rule) -> list[_Row] | None:
    """None if no table was collected."""
    collected = [table for table in tables if table is not None]
    if not collected:
        return None
    sums: dict[tuple[object, ...], Any] = {}
    for row in (row for table in collected for row in table):
        key = tuple(getattr(row, name) for name in rule.keys)
        sums[key] = add_two(sums[key], row, rule) if key in sums else row
    rows = sorted(sums.values(), key=rule.order)
    if len(rows) > _MOST_ROWS and "name" in rule.keys:
        others = [row for at, row in enumerate(rows) if at >= _MOST_ROWS // 2 or row.name == OTHERS]
        rest = dataclasses.replace(others[0], name=OTHERS)
        for row in others[1:]:
            rest = add_two(rest, row, rule)
        rows = sorted([*(row for row in rows[: _MOST_ROWS // 2] if row.name != OTHERS), rest], key=rule.order)
    return rows


def add_two(first: _Row, second: _Row, rule: Rule) -> _Row:
    values = dict(vars(first))
    for name, other in vars(second).items():
        if name not in rule.keys and other is not None:
            own = values[name]
            if own is None:
                values[name] = other
            elif isinstance(other, int | float):
                values[name] = max(own, other) if name in rule.largest else own + other
    return type(first)(**values)


def add_totals(parts: Sequence[Totals]) -> Totals:
    tables: dict[str, Any] = {
        field.name: add_rows((getattr(part, field.name) for part in parts), RULES[field.name])
        for field in dataclasses.fields(Totals)
        if field.name in RULES
    }
    compilation = None
    for compiled in filter(None, (part.compilation for part in parts)):
        compilation = add_two(compilation, compiled, Rule((), id)) if compilation else compiled
    for name in ("ops", "scopes") if compilation else ():
        outside = f"{name}_outside_compilation"
        tables[outside] = add_rows(
            (getattr(each, outside if each.compilation else name) for each in parts), RULES[name]
        )
    peaks = sorted((peak for part in parts for peak in part.memory_peaks), key=lambda peak: peak.peak_bytes)
    on_devices = [part for part in parts if part.sync_events is not None]
    kinds = sorted({kind for part in on_devices for kind in part.sync_events or ()})
    if on_devices:
        tables = {name: _with_device_zeros(rows) for name, rows in tables.items()}
    return Totals(
        events=sum(part.events for part in parts),
        faults=list(dict.fromkeys(fault for part in parts for fault in part.faults)),
        memory_peaks=list({(peak.pid, peak.device): peak for peak in peaks}.values()),
        compilation=compilation,
        sync_events={
            kind: sum((part.sync_events or {}).get(kind, 0) for part in on_devices) for kind in kinds
        }
        if on_devices
        else None,
        profiler_overhead_ns=sum(part.profiler_overhead_ns or 0 for part in on_devices)
        if on_devices
        else None,
        **tables,
    )


def with_ranks(totals: Totals, ranks: Mapping[int, int | None], pids: Collection[int]) -> Totals:
    """A process may learn its rank after its first pieces were counted. Only those in `pids` are kept."""
    waits = [dataclasses.replace(row, rank=ranks[row.pid]) for row in totals.waits if row.pid in pids]
    return dataclasses.replace(totals, waits=waits)


def _with_device_zeros(rows: list[Any] | None) -> list[Any] | None:
    """An op that ran only before the device was first used launched nothing, which is not "unknown"."""
    return rows and [
        dataclasses.replace(row, **unknown) if unknown else row
        for row in rows
        for unknown in [{name: 0 for name, value in vars(row).items() if value is None and "device_" in name}]
    ]
