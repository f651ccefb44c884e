"""Garbage collections and the profiler's own stalls, each on a lane of its own."""

from collections.abc import Sequence

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.columns import NONE
from pprof_run.model.kinds import COLLECTION_CATEGORY, STALL_CATEGORY, Kind
from pprof_run.model.run import COLLECTIONS_TID, STALLS_TID, Lane, Process
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.decoders.details import read_stack
from pprof_run.readers.spool.streams import Streams

_GENERATIONS = [f"gc (generation {number})" for number in range(3)]


def collections(streams: Streams, process: Process) -> Trace:
    notes = streams.notes(Tag.COLLECTION, 2)
    end, start = streams.clock.to_ns(notes.ticks)
    name = 1 + notes.value[0].clip(max=len(_GENERATIONS) - 1)
    texts, text = np.unique(notes.text[0], return_inverse=True)
    stack = np.where(np.array([bool(streams.texts[at]) for at in texts], bool)[text], text, NONE)
    events = Events.of(
        len(end), start=start, end=end, lane=0, kind=Kind.PAUSE, name=name, category=0, stack=stack
    )
    stacks = [read_stack(streams.texts[at]) for at in texts]
    lane = Lane(process.pid, COLLECTIONS_TID, "garbage collection")
    return Trace(events, [COLLECTION_CATEGORY, *_GENERATIONS], [lane], [process], stacks=stacks)


def stalls(times: Sequence[tuple[int, int]], process: Process) -> Trace:
    start, end = np.array(times, np.int64).reshape(-1, 2).T
    events = Events.of(len(end), start=start, end=end, lane=0, kind=Kind.PAUSE, name=1, category=0)
    lane = Lane(process.pid, STALLS_TID, "pprof-run")
    return Trace(events, [STALL_CATEGORY, "stall: changing Kineto's cycle"], [lane], [process])
