"""Reads one of Kineto's cycles from a spool, and fits it to the recorder's clock and threads."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from pprof_run.collectors.agent import layout
from pprof_run.collectors.agent.entries import CycleOpened, CycleSaved
from pprof_run.model.arguments import values_of
from pprof_run.model.columns import NONE, Ints, Mask, follow, look_up
from pprof_run.model.kinds import HOST_RANGES, WORK, Kind
from pprof_run.model.nesting import parents
from pprof_run.model.run import InFlight, Process
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome.lifting import whole_numbers
from pprof_run.readers.chrome.reader import read_chrome
from pprof_run.readers.spool.decoders.records import on_our_threads
from pprof_run.readers.spool.streams import Clock, Streams

_MARKER = re.compile(re.escape(layout.CLOCK_MARKER))
_BOOKKEEPING = re.compile(r"PyTorch Profiler \(\d+\)$|Iteration Start: |Record Window End$")
_UNFINISHED = layout.UNFINISHED.replace(b" ", b"")
_TRUNCATED = (
    "Device activity ends before its cycle does, as when Kineto runs out of buffers. To give it more, "
    "put ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=1024 in a file and name the file in KINETO_CONFIG."
)


def read_cycle(
    path: Path, opened: CycleOpened, saved: CycleSaved, process: Process, streams: Streams | None
) -> Trace:
    trace = _with_true_names(read_chrome(path), saved.names)
    closing = _our_closing_calls(trace, saved.stop_ns) & saved.waited
    if "cuda" in opened.devices and saved.waited and trace.events.is_any(WORK).any() and not closing.any():
        trace = trace.with_notices(_TRUNCATED)
    is_marker = trace.is_named(_MARKER)
    if streams and not opened.lent:
        trace = _on_our_clock(trace, np.flatnonzero(is_marker), saved.marks, streams.clock)
    is_bookkeeping = trace.is_named(_BOOKKEEPING) & trace.events.is_any((Kind.OTHER, Kind.INSTANT))
    trace = trace.take(np.flatnonzero(~(is_marker | is_bookkeeping | closing)))
    trace = _in_process(on_our_threads(trace, streams) if streams else trace, process)
    return trace.with_run(in_flight=_unfinished(trace, process) if opened.ops else [])


def outermost_ops_only(trace: Trace) -> Trace:
    """What `--scopes=top` keeps, for a collector that cannot filter while it records."""
    ops = trace.events.rows_of(Kind.OP)
    keep = np.ones(len(trace.events), bool)
    keep[ops] = parents(trace.events.lane[ops], trace.events.end[ops]) == NONE
    return trace.take(np.flatnonzero(keep))


def _with_true_names(trace: Trace, names: dict[int, str]) -> Trace:
    if not names:
        return trace
    rows = trace.events.rows_of(*HOST_RANGES, Kind.DEVICE_SCOPE)
    positions = {
        text: position for position, text in enumerate(dict.fromkeys([*trace.strings, *names.values()]))
    }
    true_name = look_up(
        np.array(list(names)),
        np.array([positions[text] for text in names.values()]),
        whole_numbers(_argument(trace, "External id", rows))[0],
    )
    renumbered = np.array([positions[text] for text in trace.strings])
    name = renumbered[trace.events.name]
    name[rows] = np.where(true_name == NONE, name[rows], true_name)
    return dataclasses.replace(
        trace,
        strings=list(positions),
        events=trace.events.replace(name=name, category=renumbered[trace.events.category]),
        flows=dataclasses.replace(trace.flows, category=follow(renumbered, trace.flows.category)),
    )


def _argument(trace: Trace, key: str, rows: Ints) -> list[Any]:
    objects = np.array([*trace.arguments, b"{}"], object)
    return values_of(key, objects[trace.events.arguments[rows]].tolist())


def _our_closing_calls(trace: Trace, stop_ns: int) -> Mask:
    """The agent waits for the device before it closes a cycle. That is not the program's doing."""
    events = trace.events
    calls = (events.kind == Kind.RUNTIME_CALL) & (events.start >= stop_ns)
    calls &= ~np.isin(events.correlation, events.correlation[events.is_any(WORK)])
    syncs = (events.kind == Kind.SYNC_EVENT) & np.isin(events.correlation, events.correlation[calls])
    ours: Mask = calls | syncs
    return ours


def _on_our_clock(trace: Trace, markers: Ints, marks: tuple[list[int], list[int]], clock: Clock) -> Trace:
    """Both clocks saw the markers at each end of the cycle, which gives their offset and their drift."""
    events = trace.events
    ours = clock.to_ns(marks[0] + marks[1])
    if len(markers) != len(ours) or not len(ours):
        return trace.with_notices(
            "Kineto lost the clock markers, so device events may be out of step with ops."
        )
    markers = markers[np.argsort(events.start[markers])]
    length, opening = events.durations(markers), len(marks[0])
    briefest = [length[:opening].argmin(), opening + length[opening:].argmin()]
    theirs = events.start[markers[briefest]] + length[briefest] // 2
    offset = ours[briefest] - theirs
    drift = (offset[1] - offset[0]) / max(theirs[1] - theirs[0], 1)

    def shifted(times: Ints) -> Ints:
        moved: Ints = times + offset[0] + ((times - theirs[0]) * drift).astype(np.int64)
        return moved

    return dataclasses.replace(
        trace, events=events.replace(start=shifted(events.start), end=shifted(events.end))
    )


def _in_process(trace: Trace, process: Process) -> Trace:
    trace = trace.without_empty_processes()
    return dataclasses.replace(
        trace, processes=[dataclasses.replace(each, rank=process.rank) for each in trace.processes]
    )


def _unfinished(trace: Trace, process: Process) -> list[InFlight]:
    if not any(_UNFINISHED in text for text in trace.arguments):
        return []
    rows = trace.events.rows_of(*HOST_RANGES)
    rows = rows[np.equal(_argument(trace, "finished", rows), False)]
    return [InFlight(trace.strings[name], process.pid) for name in trace.events.name[rows]]
