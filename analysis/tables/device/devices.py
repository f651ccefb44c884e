"""What the devices did: kernels by name and class, and each device's and stream's load."""

import numpy as np

from pprof_run.analysis.tables.device.gauges import device_names
from pprof_run.analysis.timeline.kernel_classes import CLASSES
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import Ints, Mask, group, runs, sum_by
from pprof_run.model.kinds import Kind
from pprof_run.model.results.rows import DeviceRow, KernelRow, StreamRow


def kernel_rows(timeline: Timeline) -> list[KernelRow]:
    work = timeline.work
    return _totals(
        timeline, timeline.events.kind[work.rows] == Kind.KERNEL, work.name, timeline.trace.strings
    )


def work_rows(timeline: Timeline) -> list[KernelRow]:
    """Copies and memsets too, and the work of devices that have no kernels."""
    work = timeline.work
    return _totals(timeline, np.ones(len(work), bool), work.name, timeline.trace.strings)


def class_rows(timeline: Timeline) -> list[KernelRow]:
    work = timeline.work
    return _totals(timeline, timeline.events.kind[work.rows] == Kind.KERNEL, work.kernel_class, list(CLASSES))


def device_rows(timeline: Timeline) -> list[DeviceRow]:
    work, names, rows = timeline.work, device_names(timeline.trace), []
    for device, key in work.devices.items():
        busy, (rank, number, backend) = work.busy[device], key
        items = work.items_of_device[device]
        earlier = work.spans(
            items[timeline.ends_later[work.rows[items]]]
        )  # than this piece, and counted there
        span_ns = int(busy.end[-1] - (earlier.end[-1] if len(earlier.end) else busy.start[0]))
        rows.append(
            DeviceRow(rank, number, busy.total_ns - earlier.total_ns, span_ns, backend, names.get(key))
        )
    return rows


def stream_rows(timeline: Timeline) -> list[StreamRow]:
    work, rows = timeline.work, []
    for stream in runs(work.lane):
        rank, number, _ = work.devices[int(work.device[stream.start])]
        launched, start = work.launched[stream], work.start[stream]
        delay = (start - work.queued[stream])[launched]
        # How many items were waiting as each was launched, itself included.
        depth = (np.arange(1, len(start) + 1) - start.searchsorted(work.issued[stream])).clip(min=1)[launched]
        rows.append(
            StreamRow(
                rank,
                number,
                timeline.trace.lanes[work.lane[stream.start]].tid,
                len(start),
                work.spans(np.arange(stream.start, stream.stop)).total_ns,
                *_median_and_most(delay),
                *_median_and_most(depth),
            )
        )
    return sorted(rows, key=lambda row: (-row.busy_ns, row.rank or 0, row.stream))


def _median_and_most(values: Ints) -> tuple[int | None, int | None]:
    return (int(np.median(values)), int(values.max())) if len(values) else (None, None)


def _totals(timeline: Timeline, chosen: Mask, keys: Ints, names: list[str]) -> list[KernelRow]:
    work = timeline.work
    items = np.flatnonzero(chosen & ~timeline.ends_later[work.rows])
    examples, groups = group(keys[items])
    rows = map(
        KernelRow,
        [names[key] for key in keys[items[examples]]],
        np.bincount(groups).tolist(),
        sum_by(groups, (work.end - work.start)[items], len(examples)).tolist(),
    )
    return sorted(rows, key=lambda row: (-row.total_ns, row.name))
