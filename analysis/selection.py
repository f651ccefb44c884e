"""Narrows a trace to some of its steps."""

from dataclasses import replace

import numpy as np

from pprof_run.analysis.summary import Summary
from pprof_run.analysis.tables.device.breakdown import breakdown_rows
from pprof_run.analysis.tables.device.critical_path import summarize_path
from pprof_run.analysis.timeline.critical_path import find_critical_path
from pprof_run.analysis.timeline.steps import PROFILER_STEP, Steps
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import calls_behind
from pprof_run.model.columns import NONE
from pprof_run.model.errors import WrongCall
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.spans import Spans
from pprof_run.model.text import count_of, steps_text, stretches

STEADY = slice(None, None, 1)  # stands for the steady steps, wherever they are


def _chosen(steps: Steps, chosen: slice) -> Steps:
    return steps.take(steps.steady) if chosen == STEADY else steps.only(chosen)


def only_steps(whole: Timeline, chosen: slice) -> Timeline:
    """Keeps the host events that begin in those steps, and the device work that they launched."""
    trace, events, steps = whole.trace, whole.events, _chosen(whole.steps, chosen)
    if not len(steps):
        held = steps_text(stretches(whole.steps.index.tolist()))
        raise WrongCall(
            f"--steps chooses none of the trace's {count_of(len(whole.steps), 'step')}: it has {held}."
        )
    by_pid = {pid: _chosen(found, chosen) for pid, found in whole.steps_by_pid.items()}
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

    narrowed = replace(
        trace.take(np.flatnonzero(keep)), totals=None, findings=[] if chosen == STEADY else None
    ).with_run(
        start_ns=int(steps.start[0]), end_ns=int(steps.end[-1]), is_trimmed=False, has_window_gaps=False
    )
    counted = steps_text(stretches(steps.index.tolist()))
    lacking = ", as the timeline lacks the others" * (len(steps) < len(whole.all_steps.only(chosen)))
    timeline = Timeline(narrowed.with_notices(f"Counting only {counted}{lacking}."))
    timeline.steps_by_pid = timeline.all_steps_by_pid = {pid: own for pid, own in by_pid.items() if len(own)}
    return timeline


def with_the_steps_own_time(summary: Summary, whole: Timeline, chosen: slice) -> Summary:
    """What a device does during a step, and what bounds it, depends on the steps before."""
    if not whole.trace.run.devices_collected:
        return summary
    is_chosen = whole.steps.within(chosen)
    indexes = set(whole.steps.index[is_chosen].tolist())
    summary = replace(
        summary,
        breakdown=[row for row in breakdown_rows(whole) if row.step in indexes],
    )
    if (path := find_critical_path(whole)) is None:
        return summary
    bound = summarize_path(whole, path, is_chosen)
    return replace(
        summary, critical_path=replace(bound, steps=[step for step in bound.steps if step.step in indexes])
    )


def untraced_ns(timeline: Timeline) -> int:
    """The time of each process's steps, or of the run, that is in no op, scope, runtime call or pause."""
    events, total = timeline.events, 0
    rows = events.rows_of(Kind.OP, Kind.SCOPE, Kind.RUNTIME_CALL, Kind.PAUSE)
    rows = rows[~timeline.trace.is_named(PROFILER_STEP, rows)]
    if not timeline.steps_by_pid:
        known = timeline.spans(rows).union(Spans.of_pairs(timeline.trace.run.holes))
        return timeline.active[1] - timeline.active[0] - int(known.within(*np.array([timeline.active]).T)[0])
    for pid, steps in timeline.steps_by_pid.items():
        known = timeline.spans(rows[timeline.trace.pids(rows) == pid])
        total += int((steps.durations - known.within(steps.start, steps.end)).sum())
    return total
