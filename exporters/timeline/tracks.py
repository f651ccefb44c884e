"""Gives each event a track of the viewer. Perfetto drops events that overlap on a track without nesting."""

import itertools

import numpy as np

from pprof_run.model.columns import NONE, Ints, group, runs
from pprof_run.model.embedded import Track
from pprof_run.model.nesting import crossed, roots, subtree_ends
from pprof_run.model.run import FIRST_SPARE_ID
from pprof_run.model.trace import Events, Trace

_LARGEST_TID = 2**31 - 1


def assign_tracks(trace: Trace) -> tuple[list[Track], Ints, list[str]]:
    """The tracks, each event's track, and each track's title."""
    level = _overflow_levels(trace.events)
    examples, track_of_event = group(trace.events.lane, level)
    track_of_event = track_of_event.astype(np.int32)
    own_tids = {lane.tid for lane in trace.lanes}
    spare_tids = (tid for tid in itertools.count(FIRST_SPARE_ID) if tid not in own_tids)
    devices = {process.pid for process in trace.processes if process.device is not None}
    tracks, titles = [], []
    for row in examples:
        lane = trace.lanes[trace.events.lane[row]]
        # Perfetto reads a tid of 0 as the process's main thread, and has no negative ones.
        keeps_tid = not level[row] and not lane.python_frames and 0 < lane.tid <= _LARGEST_TID
        tracks.append(Track(lane.tid if keeps_tid else next(spare_tids), lane))
        title = lane.name or f"{'stream' if lane.pid in devices else 'thread'} {lane.tid}"
        titles.append(
            title + (", Python" if lane.python_frames else "") + (", overlapping" if level[row] else "")
        )
    return tracks, track_of_event, titles


def _overflow_levels(events: Events) -> Ints:
    """0 for the events that nest. The others share as few further levels as will hold them apart."""
    level = np.zeros(len(events), np.int32)
    moved = crossed(events.intervals(), subtree_ends(events.lane, events.end))
    for stretch in runs(events.lane[moved]):
        rows = moved[stretch]
        start, by_end = events.start[rows], np.argsort(events.end[rows], kind="stable")
        ended_before = events.end[rows][by_end].searchsorted(start, "right")
        most_at_once = int((np.arange(1, len(rows) + 1) - ended_before).max())
        # Each event takes over the level of the one that ended longest ago.
        level[rows] = 1 + roots(np.concatenate([np.full(most_at_once, NONE), by_end[:-most_at_once]]))
    return level
