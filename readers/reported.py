"""What the program reported through `pprof_run`, or a backend through torch: events, steps and pauses."""

import numpy as np
import orjson

from pprof_run.model.columns import NONE, Ints, intern
from pprof_run.model.kinds import ON_DEVICE, OP_CATEGORY, STEP_END, Kind
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process
from pprof_run.model.trace import Events, Trace
from pprof_run.readers import spool_files as files
from pprof_run.readers.streams import Streams, Tag

_FIRST_BACKEND_TID = 2 * FIRST_SPARE_ID


def backend_events(log: files.Log, streams: Streams | None, process: Process) -> Trace:
    """Each backend gets a lane, since its times need not nest with any thread's."""
    reports = [(e.name, e.backend, e.debug_handle, e.start_ns, e.end_ns) for e in log.all(files.BackendEvent)]
    if streams:
        notes, texts = streams.notes(Tag.REPORT, 3), np.array(streams.texts, object)
        reports += zip(*texts[notes.text[:2]], *notes.ticks[[2, 0, 1]].tolist(), strict=True)
    names, backends, handles, start, end = zip(*reports, strict=True) if reports else [()] * 5
    strings, name = intern([OP_CATEGORY, *names])
    lanes, lane = intern(backends)
    kinds, kind = intern(zip(backends, handles, strict=True))
    events = Events.of(
        len(lane), start=start, end=end, lane=lane, kind=Kind.OP, name=name[1:], category=0, arguments=kind
    )
    trace = Trace(
        events=events.take(events.end >= events.start),
        strings=strings,
        lanes=[
            Lane(process.pid, _FIRST_BACKEND_TID + at, f"backend {each}") for at, each in enumerate(lanes)
        ],
        processes=[process],
        arguments=[
            orjson.dumps({"Backend": backend, **({} if handle == NONE else {"Debug handle": handle})})
            for backend, handle in kinds
        ],
    )
    backwards = len(events) - len(trace.events)
    return (
        trace.with_notices(f"Left out backend events that end before they start: {backwards}.")
        if backwards
        else trace
    )


def step_ends(log: files.Log, manifest: files.Manifest, process: Process) -> Trace:
    steps = log.all(files.Step)
    time = [manifest.to_epoch(step.monotonic_ns) for step in steps]
    tids, lane = intern(step.tid for step in steps)
    events = Events.of(len(steps), start=time, end=time, lane=lane, kind=Kind.INSTANT, name=0, category=1)
    return Trace(events, [STEP_END, "cpu_instant_event"], [Lane(process.pid, tid) for tid in tids], [process])


def pause_switches(log: files.Log, manifest: files.Manifest) -> Ints:
    """When the recording was paused, resumed, paused again and so on."""
    return np.array([manifest.to_epoch(entry.monotonic_ns) for entry in log.all(files.Paused)], np.int64)


def without_pauses(window: Trace, switches: Ints) -> Trace:
    """Kineto runs on through a pause. Device work goes with its launch."""
    events = window.events
    paused = switches.searchsorted(events.start, "right") % 2 == 1
    is_call = events.kind == Kind.RUNTIME_CALL
    launched = events.is_any(ON_DEVICE) & np.isin(events.correlation, events.correlation[is_call])
    paused[launched] = np.isin(events.correlation[launched], events.correlation[is_call & paused])
    return window.take(np.flatnonzero(~paused))
