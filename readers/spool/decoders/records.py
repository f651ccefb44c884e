"""The ops and scopes that the native recorder saw in one process."""

from typing import NamedTuple

import numpy as np

from pprof_run.model.columns import intern
from pprof_run.model.kinds import OP_CATEGORY, SCOPE_CATEGORY, Kind
from pprof_run.model.run import Lane, Process
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.chunks import Tag
from pprof_run.readers.spool.streams import Streams


class Thread(NamedTuple):
    pthread_id: int  # used again as soon as its thread has ended
    tid: int
    first_ns: int


def recorded_events(streams: Streams, process: Process) -> Trace:
    """In the order of the streams. An event that is still open ends at FOREVER."""
    tids, lane_of_stream = intern([stream.cursor.tid for stream in streams.all])
    strings, string_ids = intern([OP_CATEGORY, SCOPE_CATEGORY, *streams.texts])
    parts = [
        Events.of(
            len(stream.name),
            start=stream.start_ns,
            end=stream.end_ns,
            lane=lane,
            kind=np.where(stream.is_scope, np.int8(Kind.SCOPE), np.int8(Kind.OP)),
            name=string_ids[2 + first_text :][stream.name],
            category=stream.is_scope,
        )
        for stream, lane, first_text in zip(streams.all, lane_of_stream, streams.first_texts, strict=False)
    ]
    names = {stream.cursor.tid: stream.cursor.thread_name for stream in streams.all}
    lanes = [Lane(process.pid, tid, "main thread" if tid == process.pid else names[tid]) for tid in tids]
    return Trace(Events.concatenate(parts), strings, lanes, [process])


def recorded_threads(streams: Streams) -> list[Thread]:
    """A living thread may launch work with no op at all, as when it replays a graph."""
    return [
        Thread(stream.cursor.pthread_id, stream.cursor.tid, int(min(firsts, default=0)))
        for stream in streams.all
        if (firsts := [*stream.start_ns[:1], *streams.clock.to_ns(stream.tagged(Tag.SITE)["ticks"][:1])])
        or not stream.cursor.is_closed
    ]
