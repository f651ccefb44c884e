"""Turns the spans that a backend's timing stubs gave into device work, each with a launch in its op."""

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.kinds import DEVICE_SPAN_CATEGORY, Kind
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.streams import Streams


def spans_as_trace(streams: Streams, process: Process) -> Trace:
    spans = streams.notes(Tag.SPAN, 3)
    count, extra, launched = len(spans.tid), len(streams.texts), streams.clock.to_ns(spans.ticks[0])
    tids, thread = np.unique(spans.value[0], return_inverse=True)
    devices, device = np.unique(spans.value[1], return_inverse=True)
    launches = Events.of(
        count,
        start=launched,
        end=launched,
        lane=thread,
        kind=Kind.RUNTIME_CALL,
        name=extra,
        category=extra + 1,
        correlation=np.arange(count),
    )
    work = launches.replace(
        start=spans.ticks[1] + streams.origin_ns,
        end=spans.ticks[2] + streams.origin_ns,
        lane=len(tids) + device,
        kind=Kind.DEVICE_WORK,
        name=spans.text[0],
        category=extra + 2,
    )
    on_devices = [
        Process(FIRST_SPARE_ID + number, f"Device {number}", process.rank, number, is_program=False)
        for number in devices.tolist()
    ]
    return Trace(
        events=Events.concatenate([launches, work]),
        strings=[*streams.texts, "timing event", "privateuse1_runtime", DEVICE_SPAN_CATEGORY],
        lanes=[Lane(process.pid, tid) for tid in tids.tolist()]
        + [Lane(each.pid, 1, "ops") for each in on_devices],
        processes=[process, *on_devices],
    )
