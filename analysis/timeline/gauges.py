"""Matches the GPUs that were sampled to the devices of the trace."""

import numpy as np

from pprof_run.model.system import Gauges
from pprof_run.model.trace import Trace


def gauges_by_pid(trace: Trace) -> dict[int, Gauges]:
    """For each device of the trace. Merged runs may each have sampled the same GPU, at their own times."""
    sampled: dict[str | None, list[Gauges]] = {}
    for gauges in _sampled(trace):
        sampled.setdefault(gauges.uuid, []).append(gauges)
    found = {}
    for process in trace.processes:
        if process.device is not None and (own := sampled.get(process.uuid)):
            if len(own) > 1:
                is_own_lane = np.array([lane.pid == process.pid for lane in trace.lanes], bool)
                times = np.sort(trace.events.start[is_own_lane[trace.events.lane]])
                events = [np.ptp(times.searchsorted([each.start_ns, each.time_ns[-1]])) for each in own]
                own = [own[np.argmax(events)]]
            found[process.pid] = own[0]
    return found


def gauges_without_a_track(trace: Trace) -> list[Gauges]:
    """Of GPUs that the job used, but whose work the trace lacks."""
    tracked = {process.uuid for process in trace.processes}
    return list(
        {each.uuid: each for each in _sampled(trace) if each.is_used and each.uuid not in tracked}.values()
    )


def _sampled(trace: Trace) -> list[Gauges]:
    return [gauges for system in trace.systems for gauges in system.gauges if gauges.time_ns]
