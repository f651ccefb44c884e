"""The ops and scopes that the native recorder saw in one process."""

import errno
import os
from typing import NamedTuple

import numpy as np

from pprof_run.model.columns import intern
from pprof_run.model.kinds import OP_CATEGORY, SCOPE_CATEGORY, Kind
from pprof_run.model.run import InFlight, Lane, Process, Run
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.streams import NO_END, Streams, Tag


class Thread(NamedTuple):
    pthread_id: int  # used again as soon as its thread has ended
    tid: int
    first_ns: int


def recorded_events(streams: Streams, process: Process, gone_ns: int | None) -> Trace:
    """In the order of the streams. `gone_ns`, when the process last lived, is where its open events end."""
    clock = streams.clock
    tids, lane_of_stream = intern([stream.tid for stream in streams.all])
    last_ticks = max((max(s.start.max(initial=0), s.end.max(initial=0)) for s in streams.all), default=0)
    last_ns = int(clock.to_ns(max(last_ticks, clock.ticks)))
    open_until = last_ns if streams.error or gone_ns is None else max(last_ns, gone_ns)
    strings, string_ids = intern([OP_CATEGORY, SCOPE_CATEGORY, *streams.texts])

    parts, in_flight = [], []
    for stream, lane, first_text in zip(streams.all, lane_of_stream, streams.first_texts, strict=False):
        name, is_open = string_ids[2 + first_text :][stream.name], stream.end == NO_END
        in_flight += [InFlight(strings[position], process.pid) for position in name[is_open]]
        parts.append(
            Events.of(
                len(name),
                start=clock.to_ns(stream.start),
                end=np.where(is_open, open_until, clock.to_ns(stream.end)),
                lane=lane,
                kind=np.where(stream.is_scope, np.int8(Kind.SCOPE), np.int8(Kind.OP)),
                name=name,
                category=stream.is_scope,
            )
        )

    names = {stream.tid: stream.thread_name for stream in streams.all}
    lanes = [Lane(process.pid, tid, "main thread" if tid == process.pid else names[tid]) for tid in tids]
    run = Run(notices=[_why_stopped(streams.error, process)]) if streams.error else Run(in_flight=in_flight)
    return Trace(Events.concatenate(parts), strings, lanes, [process], run)


def recorded_threads(streams: Streams) -> list[Thread]:
    return [
        Thread(stream.pthread_id, stream.tid, int(streams.clock.to_ns(min(firsts))))
        for stream in streams.all
        if (firsts := [*stream.start[:1], *stream.tagged(Tag.SITE)["ticks"][:1]])
    ]


def _why_stopped(error: int, process: Process) -> str:
    remedy = " Give the spool more room with --spool-dir." if error in (errno.ENOSPC, errno.EDQUOT) else ""
    cause = os.strerror(error)
    return f"Recording stopped early in process {process.pid} ({cause}), so later ops are missing.{remedy}"
