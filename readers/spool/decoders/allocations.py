"""The allocations that the recorder saw, as the instants that torch.profiler would write."""

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.columns import NONE, Coded, latest_unordered
from pprof_run.model.kinds import ALLOCATION, OUT_OF_MEMORY, Kind
from pprof_run.model.run import Lane, Process
from pprof_run.model.side import Side
from pprof_run.model.sides import Allocator, Sides
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.streams import Streams


def recorded_allocations(streams: Streams, process: Process) -> Trace:
    notes, parameters = streams.notes(Tag.MEMORY, 5), streams.notes(Tag.PARAMETER, 2)
    ticks, address, size, allocated, reserved = notes.ticks
    # A mark is for whichever tensor had that address at the time.
    marked = latest_unordered(address, ticks, parameters.ticks[1], parameters.ticks[0])
    is_parameter = np.isin(np.arange(len(size)), marked[marked != NONE]) & (size > 0)
    # A checkpoint is mapped whole, and its parameters lie within it. Mappings are in no total.
    for at in np.flatnonzero((size > allocated) & (address != 0)) if len(parameters.tid) else ():
        when, where = parameters.ticks
        is_parameter[at] |= (
            (where >= address[at]) & (where < address[at] + size[at]) & (when >= ticks[at])
        ).any()
    rows, category = np.arange(len(size)), Coded(is_parameter.view(np.int8), [None, "parameters"])
    tids, lane = np.unique(notes.tid, return_inverse=True)
    time = streams.clock.to_ns(ticks)
    return Trace(
        events=Events.of(
            len(time),
            start=time,
            end=time,
            lane=lane,
            kind=Kind.INSTANT,
            name=address == 0,
            category=2,
        ),
        strings=[ALLOCATION, OUT_OF_MEMORY, "cpu_instant_event"],
        lanes=[Lane(process.pid, tid) for tid in tids.tolist()],
        processes=[process],
        sides=Sides(
            allocators=Side.of_columns(
                Allocator, rows, device_type=notes.value[0], device=notes.value[1] - 1, category=category
            ),
            addresses=Side.of(rows, address),
            allocated_bytes=Side.of(rows, size),
            total_allocated=Side.of(rows, allocated),
            total_reserved=Side.of(rows, reserved),
        ),
    )
