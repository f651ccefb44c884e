"""Draws the recorded stacks as Python frames: one slice for each run of ops that a frame stays around."""

import dataclasses

import numpy as np

from pprof_run.model.columns import NONE, Ints, intern
from pprof_run.model.frames import FRAME_NAME, Origin, origin_of
from pprof_run.model.kinds import FRAME_CATEGORY, Kind
from pprof_run.model.run import Stack
from pprof_run.model.trace import Events, Trace


def with_frames(trace: Trace) -> Trace:
    """Events keep their rows."""
    chains = [_shown(stack) for stack in trace.stacks]
    if not any(chains):
        return trace
    events = trace.events
    rows = np.flatnonzero(events.stack != NONE)
    lanes, lane = np.unique(events.lane[rows], return_inverse=True)
    names, _ = intern(name for chain in chains for name in chain)
    name_ids = {name: at for at, name in enumerate(names, len(trace.strings) + 1)}

    parts = []
    parted = np.diff(lane, prepend=NONE) != 0
    for depth in range(max(map(len, chains))):
        name: Ints = np.array([name_ids[c[depth]] if depth < len(c) else NONE for c in chains])[
            events.stack[rows]
        ]
        parted |= np.diff(name, prepend=NONE) != 0
        first, last = np.flatnonzero(parted), np.flatnonzero(np.append(parted[1:], True))
        first, last = first[name[first] != NONE], last[name[first] != NONE]
        parts.append(
            Events.of(
                len(first),
                start=events.start[rows[first]],
                end=events.end[rows[last]],
                lane=len(trace.lanes) + lane[first],
                kind=Kind.PYTHON_FRAME,
                name=name[first],
                category=len(trace.strings),
            )
        )
    frames = Events.concatenate(parts)
    return dataclasses.replace(
        trace,
        events=Events.concatenate([events, frames.take(np.lexsort((frames.start, frames.lane)))]),
        strings=[*trace.strings, FRAME_CATEGORY, *names],
        lanes=trace.lanes + [dataclasses.replace(trace.lanes[at], python_frames=True) for at in lanes],
    )


def _shown(stack: Stack) -> list[str]:
    """Of torch's own frames, only the calls of modules say anything."""
    modules, shown = list(stack.modules), []
    for frame in stack.frames:
        if frame.endswith(": _wrapped_call_impl") and modules:
            shown.append(f"nn.Module: {modules.pop(0)}")
        elif (found := FRAME_NAME.match(frame)) and origin_of(found[1]) != Origin.PLUMBING:
            shown.append(frame)
    return shown
