"""Narrows a trace to some of its steps."""

import operator
from dataclasses import replace
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from pprof_run.analysis.timeline.steps import PROFILER_STEP
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import calls_behind
from pprof_run.model.columns import NONE, Ints
from pprof_run.model.errors import WrongCall
from pprof_run.model.kinds import ON_DEVICE, Kind
from pprof_run.model.spans import Spans
from pprof_run.model.steps import Steps
from pprof_run.model.system import Gauges, System
from pprof_run.model.text import count_of, steps_text, stretches
from pprof_run.model.trace import Trace

STEADY = slice(None, None, 1)  # stands for the steady steps, wherever they are
_CUT = "pprof_run_cut"  # a key of the metadata, and so of an exported trace: the notice of what was chosen
_NO_EARLIER_WORK = (
    "This trace was cut from a longer one, and lacks the work that was launched before it begins. Its first "
    "step's idle time and critical path may differ from the whole trace's."
)
_Samples = TypeVar("_Samples", System, Gauges)


def timeline_of(trace: Trace) -> Timeline:
    """The steps of a narrowed trace were asked for, so none is set apart."""
    timeline = Timeline(trace)
    if _CUT in trace.metadata:
        found = timeline.all_steps_by_pid
        timeline.all_steps_by_pid = {pid: steps.only(slice(None)) for pid, steps in found.items()}
    return timeline


def with_notice_of_cut(trace: Trace) -> Trace:
    """For one that was cut before it was stored. `--steps` on a whole trace still sees the work before."""
    if _CUT not in trace.metadata or not trace.run.devices_collected or _NO_EARLIER_WORK in trace.run.notices:
        return trace
    return trace.with_notices(_NO_EARLIER_WORK)


def _chosen(steps: Steps, chosen: slice) -> Steps:
    return steps.take(steps.steady) if chosen == STEADY else steps.only(chosen)


def only_steps(whole: Timeline, chosen: slice) -> Timeline:
    """Keeps the host events that begin in those steps, and the device work that they launched."""
    trace, events, steps = whole.trace, whole.events, _chosen(whole.steps, chosen)
    if not len(steps):
        present = steps_text(stretches(whole.steps.index.tolist()))
        raise WrongCall(
            f"--steps chooses none of the trace's {count_of(len(whole.steps), 'step')}: it has {present}."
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

    lacking = ", as the timeline lacks the others" * (len(steps) < len(whole.all_steps.only(chosen)))
    notice = f"Counting only {steps_text(stretches(steps.index.tolist()))}{lacking}."
    start_ns, end_ns = int(steps.start[0]), int(steps.end[-1])
    narrowed = replace(
        trace.take(np.flatnonzero(keep)),
        steps=list(filter(None, by_pid.values())),
        totals=None,
        findings=None,
        systems=[_system_within(each, whole.extent[0], start_ns, end_ns) for each in trace.systems],
        metadata=trace.metadata | {_CUT: notice},
    )
    notices = [*(each for each in trace.run.notices if each != trace.metadata.get(_CUT)), notice]
    return timeline_of(
        narrowed.with_run(
            start_ns=start_ns, end_ns=end_ns, is_trimmed=False, has_window_gaps=False, notices=notices
        )
    )


def _system_within(system: System, first_ns: int, start_ns: int, end_ns: int) -> System:
    def within(samples: _Samples, inside_ns: Ints) -> _Samples:
        lists = {
            name: each for name, each in vars(samples).items() if isinstance(each, list) and name != "gauges"
        }
        kept: dict[str, Any] = {name: list(compress(each, inside_ns)) for name, each in lists.items()}
        return replace(samples, **kept)

    def part(whole: int, rates: list[int]) -> int:
        return min(whole, int(sum(map(operator.mul, rates, inside_ns.tolist())) // 10**9))

    inside_ns, gauges = np.diff(np.clip([first_ns, *system.time_ns], start_ns, end_ns)).clip(min=0), []
    for each in system.gauges:
        edges = np.clip([each.start_ns, *each.time_ns], start_ns, end_ns)
        gauges.append(replace(within(each, np.diff(edges)), start_ns=int(edges[0])))
    return replace(
        within(system, inside_ns),
        read_bytes=part(system.read_bytes, system.read_bytes_per_s),
        written_bytes=part(system.written_bytes, system.written_bytes_per_s),
        gauges=gauges,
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
