"""Narrows a trace to some of its steps."""

import numpy as np

from pprof_run.analysis.spans import Spans
from pprof_run.analysis.timeline import Timeline
from pprof_run.analysis.work import calls_behind
from pprof_run.model.columns import NONE
from pprof_run.model.errors import WrongCall
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.text import count_of


def only_steps(whole: Timeline, chosen: slice) -> Timeline:
    """Keeps the events that begin in those steps, and the device work that was launched in them."""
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
    keep[on_device] |= (call != NONE) & keep[call]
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
