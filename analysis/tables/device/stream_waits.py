"""Which stream waited on which, and the delay that it caused."""

import numpy as np

from pprof_run.analysis.timeline.stream_waits import UNRESOLVED, StreamWaits
from pprof_run.analysis.timeline.work import Work
from pprof_run.model.columns import NONE, follow, group, largest_by, sum_by
from pprof_run.model.results.rows import StreamWaitRow
from pprof_run.model.trace import Trace


def stream_wait_rows(trace: Trace, work: Work, waits: StreamWaits) -> list[StreamWaitRow]:
    lane, processes = trace.events.lane[waits.rows], trace.process_of_lanes()
    examples, groups = group(lane, np.unique(waits.source.stream, return_inverse=True)[1])
    released = np.minimum(follow(work.end, waits.source.item), follow(work.start, waits.target))
    delay = np.where(waits.held, released - waits.ready, 0)
    # Several waits may hold one item back, and it is late only once.
    decisive = largest_by(waits.target + 1, delay, len(work) + 1)
    delay = np.where(np.isin(np.arange(len(delay)), decisive), delay.clip(min=0), 0)
    longest = waits.source.item[largest_by(groups, delay, len(examples))]
    rows = [
        StreamWaitRow(
            rank=processes[lane[at]].rank,
            device=processes[lane[at]].device,
            stream=trace.lanes[lane[at]].tid,
            on_stream=int(waits.source.stream[at]) if waits.source.known[at] else None,
            waited_for=UNRESOLVED
            if not waits.source.known[at]
            else None
            if item == NONE
            else trace.strings[work.name[item]],
            calls=int(calls),
            delay_ns=int(total) if waits.source.known[at] else None,
        )
        for at, item, calls, total in zip(
            examples, longest, np.bincount(groups), sum_by(groups, delay, len(examples)), strict=True
        )
    ]
    return sorted(rows, key=lambda row: (-(row.delay_ns or 0), row.rank or 0, row.stream, row.on_stream or 0))
