"""What the Chrome trace draws beyond the recording: steps, the critical path, and arrows between streams."""

import dataclasses

import numpy as np

from pprof_run.analysis.tables.device.critical_path import WAIT_NAMES
from pprof_run.analysis.timeline.critical_path import Leg, Path
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.exporters.terminal.short_names import short_kernel_name
from pprof_run.model.columns import NONE
from pprof_run.model.kinds import CRITICAL_PATH_CATEGORY, STREAM_WAIT_CATEGORY, Kind
from pprof_run.model.run import Lane
from pprof_run.model.steps import Flag, Steps
from pprof_run.model.trace import Events, Flows, Trace

_NAME_WIDTH = 60


def marked_trace(timeline: Timeline, path: Path | None) -> Trace:
    """Events keep their rows."""
    trace = timeline.trace
    if not trace.run.devices_collected:
        return trace
    work, waits, flows = timeline.work, timeline.stream_waits, trace.flows
    whole = (waits.source.item != NONE) & (waits.target != NONE)
    source, target = work.rows[np.unique([waits.source.item[whole], waits.target[whole]], axis=1)]
    category = np.full(len(source), len(trace.strings))
    flows = Flows(
        np.append(flows.source, source), np.append(flows.target, target), np.append(flows.category, category)
    )
    trace = dataclasses.replace(trace, flows=flows, strings=[*trace.strings, STREAM_WAIT_CATEGORY])
    return trace if path is None else _with_path(trace, timeline, path)


def steps_drawn(timeline: Timeline) -> list[Steps]:
    """Those whose events are there. A trace from elsewhere is left as it came."""
    found = timeline.all_steps_by_pid.values() if timeline.trace.run.collector else ()
    return list(filter(None, (steps.take(~steps.having(Flag.NOT_KEPT)) for steps in found)))


def _with_path(trace: Trace, timeline: Timeline, path: Path) -> Trace:
    is_work = path.leg == Leg.WORK
    kernels, kernel = np.unique(timeline.work.name[path.subject[is_work]], return_inverse=True)
    names = [WAIT_NAMES.get(leg, "host") for leg in Leg]
    name = path.leg.copy()
    name[is_work] = len(names) + kernel
    names += [short_kernel_name(trace.strings[at], _NAME_WIDTH) for at in kernels]
    legs = Events.of(
        len(name),
        start=path.start,
        end=path.end,
        lane=len(trace.lanes),
        kind=Kind.OTHER,
        name=name + len(trace.strings),
        category=len(trace.strings) + len(names),
    )
    return dataclasses.replace(
        trace,
        events=Events.concatenate([trace.events, legs]),
        strings=[*trace.strings, *names, CRITICAL_PATH_CATEGORY],
        lanes=[*trace.lanes, Lane(timeline.leading_pid or 0, 0, "Critical path")],
    )
