"""The ops and scopes that the native recorder saw in one process."""

import dataclasses
from typing import NamedTuple

import numpy as np

from pprof_run.collectors.agent.records import Tag
from pprof_run.model.columns import intern
from pprof_run.model.kinds import OP_CATEGORY, SCOPE_CATEGORY, Kind
from pprof_run.model.run import Lane, Process
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.streams import Streams


class Thread(NamedTuple):
    pthread_id: int  # used again as soon as its thread has ended
    tid: int
    first_ns: int


def recorded_events(streams: Streams, process: Process) -> Trace:
    """In the order of the streams. An event that is still open ends at FOREVER."""
    tids, lane_of_stream = intern([stream.cursor.tid for stream in streams.all])
    unnamed = "(name lost)" * any(stream.cursor.lost_chunks for stream in streams.all)
    strings, string_ids = intern([OP_CATEGORY, SCOPE_CATEGORY, *(text or unnamed for text in streams.texts)])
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


def on_our_threads(trace: Trace, streams: Streams) -> Trace:
    """CUPTI knows a thread only by its pthread id, which Kineto may give as a signed number."""
    threads = _threads(streams)
    hosts = {process.pid for process in trace.processes if process.is_program}
    lanes, lane = list(trace.lanes), trace.events.lane.copy()
    for position, old in enumerate(trace.lanes):
        spellings = (old.tid, old.tid + (1 << 32), (1 << 32) - old.tid)
        bearers = sorted((each.first_ns, each.tid) for each in threads if each.pthread_id in spellings)
        if bearers and old.pid in hosts:
            rows = np.flatnonzero(trace.events.lane == position)
            bearer = (
                np.searchsorted([first_ns for first_ns, _ in bearers], trace.events.end[rows], "right") - 1
            )
            lane[rows] = len(lanes) + bearer.clip(min=0)
            lanes += [dataclasses.replace(old, tid=tid) for _, tid in bearers]
    return dataclasses.replace(trace, events=trace.events.replace(lane=lane), lanes=lanes)


def _threads(streams: Streams) -> list[Thread]:
    """A living thread may launch work with no op at all, as when it replays a graph."""
    return [
        Thread(stream.cursor.pthread_id, stream.cursor.tid, int(min(firsts, default=0)))
        for stream in streams.all
        if (firsts := [*stream.start_ns[:1], *streams.clock.to_ns(stream.tagged(Tag.SITE)["ticks"][:1])])
        or not stream.cursor.is_closed
    ]
