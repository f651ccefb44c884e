"""Each device's load, its name, and what its own gauges read during the run."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pprof_run.analysis.tables.sums import Sum, side_by_side
from pprof_run.analysis.tables.table import Facts, Table
from pprof_run.analysis.timeline.gauges import gauges_by_pid, gauges_without_a_track
from pprof_run.analysis.timeline.work import devices_by_pid
from pprof_run.model.run import Process
from pprof_run.model.spans import Spans
from pprof_run.model.system import THROTTLE_REASONS, Gauges, Readings

_MEANS = ("mean_utilization_percent", "mean_power_watts", "mean_clock_mhz")


@dataclass(frozen=True)
class DeviceRow:
    rank: int | None
    device: int | None
    busy_ns: int
    span_ns: int
    backend: str | None
    name: str | None = None
    # From the device's own gauges, which count every program that uses it.
    peak_memory_bytes: int | None = None
    throttled_ns: int | None = None
    throttle_reasons: list[str] | None = None
    mean_utilization_percent: int | None = None
    mean_power_watts: int | None = None
    mean_clock_mhz: int | None = None
    uuid: str | None = None


def device_rows(facts: Facts) -> list[DeviceRow]:
    timeline, work, rows = facts.timeline, facts.timeline.work, []
    devices, names = devices_by_pid(facts.trace), dict[object, list[str | None]]()
    for process in facts.trace.processes:
        names.setdefault(devices[process.pid], []).append(process.device_name)
    for at, device in work.devices.items():
        busy, items = work.busy[at], work.items_of_device[at]
        earlier = work.spans(items[timeline.ends_later[work.rows[items]]])  # counted in an earlier piece
        span = np.array([[earlier.end[-1] if len(earlier.end) else busy.start[0]], [busy.end[-1]]])
        unrecorded = busy.union(Spans.of_pairs(facts.trace.run.holes)).within(*span) - busy.within(*span)
        span_ns = int((span[1] - span[0] - unrecorded)[0])
        load, (rank, number, backend, uuid) = (busy.total_ns - earlier.total_ns, span_ns), device
        rows.append(DeviceRow(rank, number, *load, backend, _joined(names[device]), uuid=uuid))
    return rows


def with_gauges(rows: list[DeviceRow], facts: Facts) -> list[DeviceRow]:
    """A row may have been counted before its process learnt its rank, or its GPU's UUID."""
    numbered, gauges = dict[object, list[Process]](), gauges_by_pid(facts.trace)
    for process in facts.trace.processes:
        numbered.setdefault((process.device, process.backend), []).append(process)

    def processes(row: DeviceRow) -> list[Process]:
        alike = [
            each for each in numbered.get((row.device, row.backend), ()) if row.uuid in (None, each.uuid)
        ]
        is_one_rank = len({each.rank for each in alike}) == 1
        return [each for each in alike if is_one_rank or each.rank == row.rank]

    def identified(row: DeviceRow) -> DeviceRow:
        uuids = {each.uuid for each in processes(row)} - {None}
        return replace(row, uuid=uuids.pop()) if len(uuids) == 1 else row

    def completed(row: DeviceRow) -> DeviceRow:
        own = list({id(found): found for each in processes(row) if (found := gauges.get(each.pid))}.values())
        name = row.name or _joined(each.device_name for each in processes(row))
        return replace(
            row, name=name or _joined(each.name for each in own), **_figures(own, *facts.timeline.extent)
        )

    return list(map(completed, _MERGE([list(map(identified, rows))])))


def untraced_rows(facts: Facts) -> list[DeviceRow]:
    """Of GPUs that were in use, and are known only by their names and gauges."""
    return [
        DeviceRow(None, None, 0, 0, "cuda", each.name, **_figures([each], *facts.timeline.extent))
        for each in gauges_without_a_track(facts.trace)
    ]


def gauges_failure(facts: Facts) -> str | None:
    return next(filter(None, (system.gauges_failure for system in facts.trace.systems)), None)


def _joined(names: Iterable[str | None]) -> str | None:
    return ", ".join(dict.fromkeys(filter(None, names))) or None


def _figures(gauges: Sequence[Gauges], start_ns: int, end_ns: int) -> dict[str, Any]:
    if not gauges:
        return {}
    edges = [np.array([each.start_ns, *each.time_ns]).clip(start_ns, end_ns) for each in gauges]
    inside_ns = np.concatenate(list(map(np.diff, edges)))

    def known(series: Sequence[Readings]) -> tuple[Any, Any]:
        values = np.array([value for readings in series for value in readings], float)
        counts = ~np.isnan(values) & (inside_ns > 0)
        return values[counts], inside_ns[counts]

    memory, reasons, utilization, power, clock, throttled = map(
        known, zip(*(each.series for each in gauges), strict=True)
    )
    means = [
        round(np.average(values, weights=ns)) if len(ns) else None
        for values, ns in (utilization, power, clock)
    ]
    bits = functools.reduce(operator.or_, map(int, set(reasons[0])), 0)
    names = [name for bit, name in THROTTLE_REASONS.items() if bits & bit]
    return {
        "peak_memory_bytes": int(memory[0].max()) if len(memory[0]) else None,
        "throttled_ns": round(np.dot(*throttled) / 100 / len(gauges)) if len(throttled[0]) else None,
        "throttle_reasons": names if len(reasons[0]) else None,
        **dict(zip(_MEANS, means, strict=True)),
    }


_MERGE = Sum(
    ("rank", "device", "backend", "uuid"),
    lambda row: (row.rank or 0, row.device or 0),
    largest=("peak_memory_bytes", "throttled_ns", *_MEANS),
)
DEVICES = Table("devices", device_rows, _MERGE, needs="devices", stored=list[DeviceRow], finish=with_gauges)
UNTRACED_DEVICES = Table("untraced_devices", untraced_rows, side_by_side, json=None)
GAUGES_FAILURE = Table("gauges_failure", gauges_failure, lambda causes: causes[0], json=None)
