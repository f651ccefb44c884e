"""What is known of each device besides its events: its name, and its own gauges during the run."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.results.rows import DeviceRow
from pprof_run.model.run import Process
from pprof_run.model.system import THROTTLE_REASONS, Gauges, Readings
from pprof_run.model.trace import Trace

_WITH_PROPERTIES = (None, "cuda", "xpu", "mtia")
Key = tuple[int | None, int | None, str | None]  # a rank, its number for a device, and the backend


def devices_by_key(trace: Trace) -> dict[Key, list[Process]]:
    """Processes that are no ranks share a key, even where the same number is another GPU to each."""
    found: dict[Key, list[Process]] = {}
    for process in trace.processes:
        if process.device is not None:
            found.setdefault((process.rank, process.device, process.backend), []).append(process)
    return found


def device_names(trace: Trace) -> dict[Key, str | None]:
    listed, names = trace.metadata.get("deviceProperties"), dict[object, set[str]]()
    for each in listed if isinstance(listed, list) else ():
        if isinstance(each, dict) and isinstance(name := each.get("name"), str) and name.strip():
            names.setdefault(str(each.get("id")), set()).add(name.strip())
    of_all = set().union(*names.values())

    def listed_name(number: int | None, backend: str | None) -> str | None:
        """On ROCm, a device's number need not be among the ids. It is then named if all are alike."""
        own = names.get(str(number), of_all)
        return min(own) if len(own) == 1 and backend in _WITH_PROPERTIES else None

    return {
        key: _joined([process.device_name for process in processes]) or listed_name(*key[1:])
        for key, processes in devices_by_key(trace).items()
    }


def gauges_by_pid(trace: Trace) -> dict[int, Gauges]:
    """For each device of the trace. Merged runs may each have sampled the same GPU, at their own times."""
    sampled: dict[str | None, list[Gauges]] = {}
    for gauges in _sampled(trace):
        sampled.setdefault(gauges.uuid, []).append(gauges)
    found = {}
    for process in trace.processes:
        if process.device is not None and (own := sampled.get(process.uuid)):
            if len(own) > 1:
                is_own_lane = np.array([lane.pid == process.pid for lane in trace.lanes], bool)
                times = np.sort(trace.events.start[is_own_lane[trace.events.lane]])
                held = [np.ptp(times.searchsorted([each.start_ns, each.time_ns[-1]])) for each in own]
                own = [own[np.argmax(held)]]
            found[process.pid] = own[0]
    return found


def gauges_without_a_track(trace: Trace) -> list[Gauges]:
    """Of GPUs that the job used, but whose work the trace lacks."""
    tracked = {process.uuid for process in trace.processes}
    return list(
        {each.uuid: each for each in _sampled(trace) if each.is_used and each.uuid not in tracked}.values()
    )


def with_gauges(rows: list[DeviceRow], timeline: Timeline) -> list[DeviceRow]:
    trace = timeline.trace
    devices, names, gauges = devices_by_key(trace), device_names(trace), gauges_by_pid(trace)
    filled = []
    for row in rows:
        key = row.rank, row.device, row.backend
        if key not in devices:  # it was counted before its process learnt its rank
            alike = [each for each in devices if each[1:] == key[1:]]
            key = alike[0] if len(alike) == 1 else key
        own = list(
            {id(gauges[p.pid]): gauges[p.pid] for p in devices.get(key, ()) if p.pid in gauges}.values()
        )
        name = row.name or names.get(key) or _joined([each.name for each in own])
        filled.append(dataclasses.replace(row, name=name, **_figures(own, *timeline.extent)))
    return filled


def untraced_rows(timeline: Timeline) -> list[DeviceRow]:
    """Only their names and gauges mean anything."""
    return [
        DeviceRow(None, None, 0, 0, "cuda", each.name, **_figures([each], *timeline.extent))
        for each in gauges_without_a_track(timeline.trace)
    ]


def reasons_in(bits: int) -> list[str]:
    return [name for bit, name in THROTTLE_REASONS.items() if bits & bit]


def _sampled(trace: Trace) -> list[Gauges]:
    return [gauges for system in trace.systems for gauges in system.gauges if gauges.time_ns]


def _joined(names: Sequence[str | None]) -> str | None:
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
    return {
        "peak_memory_bytes": int(memory[0].max()) if len(memory[0]) else None,
        "throttled_ns": round(np.dot(*throttled) / 100 / len(gauges)) if len(throttled[0]) else None,
        "throttle_reasons": reasons_in(bits) if len(reasons[0]) else None,
        **dict(zip(("mean_utilization_percent", "mean_power_watts", "mean_clock_mhz"), means, strict=True)),
    }
