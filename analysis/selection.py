"""Narrows a trace to some of its steps."""

from dataclasses import replace

import numpy as np

from pprof_run.analysis.breakdown import breakdown_rows
from pprof_run.analysis.critical_path import find_critical_path
from pprof_run.analysis.critical_rows import summarize_path
from pprof_run.analysis.spans import Spans
from pprof_run.analysis.summary import Summary
from pprof_run.analysis.timeline import Timeline
from pprof_run.analysis.work import calls_behind
from pprof_run.model.columns import NONE
from pprof_run.model.errors import WrongCall
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.text import count_of


def only_steps(whole: Timeline, chosen: slice) -> Timeline:
    """Keeps the host events that begin in those steps, and the device work that they launched."""
    trace, events, steps = whole.trace, whole.events, whole.steps.only(chosen)
    if not len(steps):
        raise WrongCall(f"--steps chooses none of the trace's {count_of(len(whole.steps), 'step')}.")
    by_pid = {pid: found.only(chosen) for pid, found in whole.steps_by_pid.items()}
    pids = trace.pids(np.arange(len(events)))
    keep = Spans.of(steps.start, steps.end).contain(events.start)
    for pid, own in by_pid.items():
        keep[pids == pid] = Spans.of(own.start, own.end).contain(events.start[pids == pid])
    on_device = events.rows_of(*ON_DEVICE)
    call = calls_behind(events, on_device)
    keep[on_device] = np.where(call == NONE, keep[on_device], keep[call])
    keep |= (
        (events.kind == Kind.PYTHON_FRAME) & (events.start < steps.end[-1]) & (events.end > steps.start[0])
    )

    narrowed = trace.take(np.flatnonzero(keep)).with_run(
        start_ns=int(steps.start[0]), end_ns=int(steps.end[-1])
    )
    timeline = Timeline(
        narrowed.with_notices(f"Only steps {steps.indexes[0]} to {steps.indexes[-1]} are counted.")
    )
    timeline.steps_by_pid = by_pid
    return timeline


def with_the_steps_own_time(summary: Summary, whole: Timeline, chosen: slice) -> Summary:
    """What a device does during a step, and what bounds it, depends on the steps before."""
    if not whole.trace.run.devices_collected:
        return summary
    indexes = whole.steps.only(chosen).indexes
    summary = replace(
        summary,
        breakdown=[row for row in breakdown_rows(whole) if row.step is not None and row.step in indexes],
    )
    if (path := find_critical_path(whole)) is None:
        return summary
    bound = summarize_path(whole, path, slice(indexes.start, indexes.stop))
    return replace(summary, critical_path=replace(bound, steps=bound.steps[chosen]))
