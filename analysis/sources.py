"""The user's line behind a runtime call: as our recorder noted it, or from a trace's Python frames."""

import re

import numpy as np

from pprof_run.analysis.timeline import Timeline
from pprof_run.model.calls import SOURCE_LINE
from pprof_run.model.columns import NONE, Ints, follow
from pprof_run.model.frames import Origin, origin_of
from pprof_run.model.kinds import Kind
from pprof_run.model.nesting import enclosing, middles, parents

_FRAME = re.compile(r"(.+)\((\d+)\): ")


def source_lines(timeline: Timeline, calls: Ints) -> list[str | None]:
    """`path:line` for each call."""
    trace = timeline.trace
    noted = trace.argument(SOURCE_LINE, calls)
    names = follow(trace.events.name, _users_frames(timeline, calls)).tolist()
    places = {
        name: "{}:{}".format(*found.groups())
        for name in set(names) - {NONE}
        if (found := _FRAME.match(trace.strings[name]))
    }
    return [
        line if isinstance(line, str) else places.get(name) for line, name in zip(noted, names, strict=True)
    ]


def _users_frames(timeline: Timeline, calls: Ints) -> Ints:
    trace, events = timeline.trace, timeline.events
    frames = events.rows_of(Kind.PYTHON_FRAME)
    origin = trace.classify(_origin_of_frame, frames)
    frame_lanes = {(lane.pid, lane.tid): at for at, lane in enumerate(trace.lanes) if lane.python_frames}
    frames_of_lane = np.array([frame_lanes.get((lane.pid, lane.tid), NONE) for lane in trace.lanes], np.int64)
    wanted_times = middles(events.intervals(calls))
    found = np.full(len(calls), NONE)
    for wanted in (Origin.USER, Origin.LIBRARY):
        candidates = frames[origin == wanted]
        intervals = events.intervals(candidates)
        parent = parents(intervals.lane, intervals.end)
        # A call in the backward pass belongs to the frame that waits in `backward()`.
        for lane in (events.lane[calls], timeline.works_for[events.lane[calls]]):
            around = enclosing(intervals, parent, wanted_times._replace(lane=frames_of_lane[lane]))
            found = np.where(found == NONE, follow(candidates, around), found)
    return found


def _origin_of_frame(name: str) -> Origin:
    found = _FRAME.match(name)
    return origin_of(found[1]) if found else Origin.PLUMBING
