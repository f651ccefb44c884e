"""Each device's memory: its peak, what was alive then, its course over time, and allocations that failed."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pprof_run.analysis.timeline.allocations import CATEGORIES, Allocations
from pprof_run.analysis.timeline.attribution import Attribution
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, follow, group, largest_by, sum_by
from pprof_run.model.results.rows import AliveRow, MemoryRow, OutOfMemory, PeakRow
from pprof_run.model.text import count_of

UNKNOWN = "unknown"  # allocated before the recording began
_POINTS_IN_THE_SUMMARY = 100


def memory_rows(timeline: Timeline, attribution: Attribution, allocations: Allocations) -> list[MemoryRow]:
    processes = {process.pid: process for process in timeline.trace.processes}
    rows = []
    for device, (pid, name) in enumerate(allocations.devices):
        events = np.flatnonzero(allocations.device == device)
        peak = events[allocations.total[events].argmax()]
        made = events[(allocations.size[events] > 0) & ~allocations.failed[events] & (events <= peak)]
        alive = made[(allocations.ended_by[made] == NONE) | (allocations.ended_by[made] > peak)]
        failures = events[allocations.failed[events]]
        failed_in = _origins(timeline, attribution, allocations.root[failures])
        rows.append(
            MemoryRow(
                rank=processes[pid].rank,
                pid=processes[pid].real_pid,
                device=name,
                peak_bytes=int(allocations.total[peak]),
                peak_time_ns=int(allocations.time[peak]),
                at_peak={
                    key: values[0] for key, values in _split(allocations, events, np.array([peak])).items()
                },
                alive=_alive_rows(timeline, attribution, allocations, name, alive),
                timeline=memory_course(allocations, device, _POINTS_IN_THE_SUMMARY),
                out_of_memory=[
                    OutOfMemory(
                        int(allocations.time[at]),
                        int(allocations.size[at]),
                        int(allocations.total[at]),
                        *origin,
                    )
                    for at, origin in zip(failures, failed_in, strict=True)
                ],
            )
        )
    return sorted(rows, key=lambda row: (-row.peak_bytes, row.rank or 0, row.device))


def peak_rows(allocations: Allocations) -> list[PeakRow]:
    peaks = largest_by(allocations.device, allocations.total, len(allocations.devices))
    return [
        PeakRow(pid, name, int(allocations.total[at]), int(allocations.time[at]))
        for (pid, name), at in zip(allocations.devices, peaks, strict=True)
    ]


def with_peaks(
    rows: list[MemoryRow], peaks: Sequence[PeakRow], ranks: Mapping[int, int | None]
) -> list[MemoryRow]:
    """The run's peak may lie in a step that the timeline lacks. What it has more is then of unknown kind."""
    whole, seen = {(peak.pid, peak.device): peak for peak in peaks}, {(row.pid, row.device) for row in rows}
    nothing = dict.fromkeys((*CATEGORIES, UNKNOWN), 0)
    course: dict[str, list[int]] = {key: [] for key in ("time_ns", *nothing)}
    rows = rows + [
        MemoryRow(ranks.get(pid), pid, name, 0, 0, nothing, [], course, [])
        for pid, name in whole
        if (pid, name) not in seen
    ]
    return [
        dataclasses.replace(
            row,
            peak_bytes=peak.peak_bytes,
            peak_time_ns=peak.peak_time_ns,
            at_peak={**row.at_peak, UNKNOWN: row.at_peak[UNKNOWN] + peak.peak_bytes - row.peak_bytes},
        )
        if (peak := whole.get((row.pid, row.device))) and peak.peak_bytes > row.peak_bytes
        else row
        for row in rows
    ]


def memory_course(allocations: Allocations, device: int, points: int) -> dict[str, list[int]]:
    """Columns: `time_ns`, and the bytes in each category. Each point is the highest of a stretch."""
    events = np.flatnonzero(allocations.device == device)
    stretch = np.arange(len(events)) * min(points, len(events)) // len(events)
    chosen = np.union1d(
        events[largest_by(stretch, allocations.total[events], int(stretch[-1]) + 1)], events[-1:]
    )
    return {"time_ns": allocations.time[chosen].tolist(), **_split(allocations, events, chosen)}


def memory_notices(allocations: Allocations) -> list[str]:
    unseen = int(
        np.count_nonzero((allocations.size > 0) & (follow(allocations.size, allocations.ended_by) > 0))
    )
    if not unseen:
        return []
    return [
        f"{count_of(unseen, 'free was', 'frees were')} not seen, "
        "so those tensors count until their address was used again."
    ]


def _split(allocations: Allocations, events: Ints, after: Ints) -> dict[str, list[int]]:
    made = events[(allocations.size[events] > 0) & ~allocations.failed[events]]
    split = {}
    for category, name in enumerate(CATEGORIES):
        own = made[allocations.category[made] == category]
        ended = own[allocations.ended_by[own] != NONE]
        # What happens after the last chosen event lands in the spare last place.
        change = sum_by(after.searchsorted(own), allocations.size[own], len(after) + 1)
        change -= sum_by(
            after.searchsorted(allocations.ended_by[ended]), allocations.size[ended], len(after) + 1
        )
        split[name] = np.cumsum(change[:-1])
    split[UNKNOWN] = (allocations.total[after] - sum(split.values())).clip(min=0)
    return {name: values.tolist() for name, values in split.items()}


def _alive_rows(
    timeline: Timeline, attribution: Attribution, allocations: Allocations, device: str, alive: Ints
) -> list[AliveRow]:
    root = allocations.root[alive]
    name, line = (
        follow(timeline.events.name[attribution.rows], root),
        follow(attribution.lines[1][attribution.charged], root),
    )
    examples, groups = group(name, line, allocations.category[alive])
    rows = [
        AliveRow(device, op, where, CATEGORIES[category], int(tensors), int(size))
        for (op, where), category, tensors, size in zip(
            _origins(timeline, attribution, root[examples]),
            allocations.category[alive[examples]],
            np.bincount(groups),
            sum_by(groups, allocations.size[alive], len(examples)),
            strict=True,
        )
    ]
    return sorted(rows, key=lambda row: (-row.bytes, row.op or "", row.where or "", row.category))


def _origins(
    timeline: Timeline, attribution: Attribution, roots: Ints
) -> list[tuple[str | None, str | None]]:
    """The op and the line. A backward node has its forward op's line."""
    places, place = attribution.lines
    names = timeline.events.name[attribution.rows]
    return [
        (None, None)
        if at == NONE
        else (timeline.trace.strings[names[at]], places[place[attribution.charged[at]]][0])
        for at in roots
    ]
