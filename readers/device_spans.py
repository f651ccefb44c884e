"""Turns the spans that a backend's timing stubs gave into device work, each with a launch in its op."""

from typing import NamedTuple

import numpy as np

from pprof_run.model.columns import Ints
from pprof_run.model.kinds import DEVICE_SPAN_CATEGORY, Kind
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process
from pprof_run.model.trace import Events, Trace


class DeviceSpans(NamedTuple):
    tid: Ints
    launched: Ints
    device: Ints
    start: Ints
    end: Ints
    op: Ints  # into `texts`
    texts: list[str]


def spans_as_trace(spans: DeviceSpans, process: Process) -> Trace:
    count, extra = len(spans.op), len(spans.texts)
    tids, thread = np.unique(spans.tid, return_inverse=True)
    devices, device = np.unique(spans.device, return_inverse=True)
    ids = np.arange(count)
    launches = Events.of(
        count,
        start=spans.launched,
        end=spans.launched,
        lane=thread,
        kind=Kind.RUNTIME_CALL,
        name=extra,
        category=extra + 1,
        correlation=ids,
        arguments=ids,
    )
    work = launches.replace(
        start=spans.start,
        end=spans.end,
        lane=len(tids) + device,
        kind=Kind.DEVICE_WORK,
        name=spans.op,
        category=extra + 2,
    )
    on_devices = [
        Process(FIRST_SPARE_ID + number, f"Device {number}", process.rank, number, is_program=False)
        for number in devices.tolist()
    ]
    return Trace(
        events=Events.concatenate([launches, work]),
        strings=[*spans.texts, "timing event", "privateuse1_runtime", DEVICE_SPAN_CATEGORY],
        lanes=[Lane(process.pid, tid) for tid in tids.tolist()]
        + [Lane(each.pid, 1, "ops") for each in on_devices],
        processes=[process, *on_devices],
        arguments=list(map(b'{"correlation":%d}'.__mod__, range(count))),
    )
