"""Events that the program reported through `pprof_run`, or a backend through torch."""

from collections.abc import Sequence

import numpy as np

from pprof_run.collectors.agent.entries import BackendEvent
from pprof_run.collectors.agent.records import Tag
from pprof_run.model.columns import NONE, intern
from pprof_run.model.kinds import OP_CATEGORY, Kind
from pprof_run.model.run import FIRST_BACKEND_TID, Lane, Process
from pprof_run.model.side import Side
from pprof_run.model.sides import Backend, Sides
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.streams import Streams


def backend_events(
    logged: Sequence[BackendEvent], streams: Streams | None, process: Process, known: list[str]
) -> Trace:
    """Each backend gets a lane, since its times need not nest with any thread's. `known` gains new ones."""
    reports = [(e.name, e.backend, e.debug_handle, e.start_ns, e.end_ns) for e in logged]
    if streams:
        notes, texts = streams.notes(Tag.REPORT, 3), np.array(streams.texts, object)
        reports += zip(*texts[notes.text[:2]], *notes.ticks[[2, 0, 1]].tolist(), strict=True)
    names, backends, handles, start, end = zip(*reports, strict=True) if reports else [()] * 5
    strings, name = intern([OP_CATEGORY, *names])
    lanes, lane = intern(backends)
    known += [each for each in lanes if each not in known]
    rows, handle = np.arange(len(lane)), np.array(handles, np.int64)
    events = Events.of(len(lane), start=start, end=end, lane=lane, kind=Kind.OP, name=name[1:], category=0)
    trace = Trace(
        events=events,
        strings=strings,
        lanes=[Lane(process.pid, FIRST_BACKEND_TID + known.index(each), f"backend {each}") for each in lanes],
        processes=[process],
        sides=Sides(
            backends=Side.of(rows, lane, list(map(Backend, lanes))),
            debug_handles=Side.of(rows[handle != NONE], handle[handle != NONE]),
        ),
    ).take(rows[events.end >= events.start])
    backwards = len(events) - len(trace.events)
    return (
        trace.with_notices(f"Left out backend events that end before they start: {backwards}.")
        if backwards
        else trace
    )
