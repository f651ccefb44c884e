"""What the devices did: kernels by name, and each device's busy time."""

import numpy as np

from pprof_run.analysis.rows import DeviceRow, KernelRow
from pprof_run.model.columns import Ints, group, intern, runs, stable_order, sum_by
from pprof_run.model.kinds import WORK, Kind
from pprof_run.model.trace import Trace


def kernel_rows(trace: Trace) -> list[KernelRow]:
    kernels = trace.events.rows_of(Kind.KERNEL)
    name = trace.events.name[kernels]
    examples, groups = group(name)
    rows = map(
        KernelRow,
        [trace.strings[position] for position in name[examples]],
        np.bincount(groups).tolist(),
        sum_by(groups, trace.events.durations(kernels), len(examples)).tolist(),
    )
    return sorted(rows, key=lambda row: (-row.total_ns, row.name))


def device_rows(trace: Trace) -> list[DeviceRow]:
    events = trace.events
    devices, device_of_lane = intern([(process.rank, process.device) for process in trace.process_of_lanes()])
    work = events.rows_of(*WORK)
    work = work[np.argsort(events.start[work], kind="stable")]
    work = work[stable_order(device_of_lane[events.lane[work]])]
    device = device_of_lane[events.lane[work]]
    rows = []
    for stretch in runs(device):
        rank, number = devices[device[stretch.start]]
        start, end = events.start[work[stretch]], events.end[work[stretch]]
        rows.append(DeviceRow(rank, number or 0, _union_ns(start, end), int(end.max() - start[0])))
    return sorted(rows, key=lambda row: (row.rank or 0, row.device))


def _union_ns(start: Ints, end: Ints) -> int:
    reach = np.maximum.accumulate(end)
    return int(reach[-1] - start[0] - (start[1:] - reach[:-1]).clip(min=0).sum())
