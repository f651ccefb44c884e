"""Pairs begins with ends, and sets aside events whose times cannot be true."""

import numpy as np

from pprof_run.model.columns import NONE, Ints, Mask, look_up, runs
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.nesting import subtree_ends
from pprof_run.model.text import count_of
from pprof_run.model.trace import Trace

_MILLISECOND_NS, _SECOND_NS = 10**6, 10**9
_HOUR_NS, _YEAR_NS = 3600 * _SECOND_NS, 365 * 86400 * _SECOND_NS
_MOST_COVERED = 32  # a stream runs one thing at a time, give or take a short overlap


def paired_ends(thread: Ints, time: Ints, is_begin: Mask) -> tuple[Ints, int]:
    """For each begin, the position of its end or NONE; and how many ends have no begin."""
    order = np.lexsort((time, thread))
    level, is_stray = np.zeros(len(order), np.int64), np.zeros(len(order), bool)
    for stretch in runs(thread[order]):
        rows = order[stretch]
        depth = np.cumsum(np.where(is_begin[rows], 1, -1))
        floor = np.minimum.accumulate(depth.clip(max=0))
        is_stray[rows] = np.diff(floor, prepend=0) < 0
        level[rows] = depth - floor + ~is_begin[rows]
    # On one level of one thread, begins and ends alternate.
    order = order[~is_stray[order]]
    order = order[np.lexsort((level[order], thread[order]))]
    closes = ~is_begin[order[1:]] & is_begin[order[:-1]]
    end = np.full(len(thread), NONE)
    end[order[:-1][closes]] = order[1:][closes]
    return end[is_begin], int(is_stray.sum())


def without_absurd_times(trace: Trace, base_ns: int) -> Trace:
    """A profiler writes 0 for a time that it never got."""
    events = trace.events
    is_backwards, start = events.end < events.start, events.start
    is_zero = start <= base_ns
    is_far = np.zeros(len(start), bool)
    if len(others := start[~is_zero]):
        first, middle = int(others.min()), int(np.median(others[:: len(others) // 1000 + 1]))
        on_device = is_zero & events.is_any(ON_DEVICE)
        calls = events.rows_of(Kind.RUNTIME_CALL) if on_device.any() else np.empty(0, np.int64)
        is_far = (is_zero & (first - base_ns > _HOUR_NS)) | (np.abs(start - middle) > _YEAR_NS)
        launch = look_up(events.correlation[calls], start[calls] - base_ns, events.correlation[on_device])
        is_alone = first - events.end[on_device] > max(int(others.max()) - first, _MILLISECOND_NS)
        is_far[on_device] |= (launch > _MILLISECOND_NS) | is_alone
    is_far |= events.end - start > _YEAR_NS
    counts = {"a negative duration": is_backwards, "a time far from all the others": is_far & ~is_backwards}
    notices = [
        f"Left out {count_of(int(which.sum()), 'event')} with {fault}."
        for fault, which in counts.items()
        if which.any()
    ]
    return trace.take(np.flatnonzero(~(is_backwards | is_far))).with_notices(*notices) if notices else trace


def without_endless_work(trace: Trace) -> Trace:
    """`trace` is ordered."""
    rows = trace.events.rows_of(Kind.KERNEL, Kind.COPY, Kind.MEMSET)
    lane, start, end = trace.events.intervals(rows)
    covered = subtree_ends(lane, end) - np.arange(len(rows)) - 1
    # Those that start together with it may be too brief for the clock.
    last = (np.arange(len(rows)) + _MOST_COVERED).clip(max=len(rows) - 1)
    is_endless = (covered >= _MOST_COVERED) & (start[last] > start) & (end > start[last])
    if not is_endless.any():
        return trace
    notice = (
        f"Left out {count_of(int(is_endless.sum()), 'device event')} with a duration that covers "
        f"{_MOST_COVERED} or more later ones on the same stream."
    )
    return trace.take(np.delete(np.arange(len(trace.events)), rows[is_endless])).with_notices(notice)
