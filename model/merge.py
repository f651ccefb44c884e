"""Joins traces whose ids mean nothing to each other: ranks, processes or Kineto's windows."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pprof_run.model.columns import NONE, follow, intern
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process, Run, Stack
from pprof_run.model.steps import CountedSteps
from pprof_run.model.trace import Events, Flows, Trace

_CORRELATION_ARGUMENT = re.compile(rb'("(?:correlation|wait_on_cuda_event_record_corr_id)":\s*)(\d+)')


def merge(traces: Sequence[Trace], same_processes: bool = False) -> Trace:
    """With `same_processes`, equal pids and tids are one lane. Otherwise a taken pid is replaced.

    The totals are the caller's to add.
    """
    if len(traces) == 1:
        return traces[0].ordered()
    strings, string_ids = intern([text for trace in traces for text in trace.strings])
    processes: dict[int, Process] = {}
    lanes: dict[tuple[int, int, bool], tuple[int, Lane]] = {}
    arguments: list[bytes] = []
    stacks: dict[Stack, int] = {}
    events: list[Events] = []
    flows: list[Flows] = []
    steps: list[CountedSteps] = []
    rows = correlation_offset = 0
    for trace in traces:
        new_string, string_ids = np.split(string_ids, [len(trace.strings)])
        new_pid = _add_processes(processes, trace.processes, same_processes)
        new_lane = [
            lanes.setdefault(
                (new_pid[lane.pid], lane.tid, lane.python_frames),
                (len(lanes), dataclasses.replace(lane, pid=new_pid[lane.pid])),
            )[0]
            for lane in trace.lanes
        ]
        part = trace.events
        events.append(
            part.replace(
                lane=np.array(new_lane, np.int32)[part.lane],
                name=new_string[part.name],
                category=new_string[part.category],
                correlation=np.where(part.correlation == NONE, NONE, part.correlation + correlation_offset),
                arguments=np.where(part.arguments == NONE, NONE, part.arguments + len(arguments)),
                stack=follow([stacks.setdefault(each, len(stacks)) for each in trace.stacks], part.stack),
            )
        )
        flows.append(
            Flows(trace.flows.source + rows, trace.flows.target + rows, new_string[trace.flows.category])
        )
        has_correlations = bool((part.correlation != NONE).any())
        arguments += _shift_correlations(trace.arguments, correlation_offset * has_correlations)
        steps += [dataclasses.replace(each, pid=new_pid[each.pid]) for each in trace.steps or ()]
        rows += len(part)
        correlation_offset += int(part.correlation.max(initial=NONE)) + 1

    return Trace(
        events=Events.concatenate(events),
        strings=strings,
        lanes=[lane for _, lane in lanes.values()],
        processes=list(processes.values()),
        run=merge_runs([trace.run for trace in traces]),
        arguments=arguments,
        stacks=list(stacks),
        steps=None if any(trace.steps is None for trace in traces) else steps,
        systems=[system for trace in traces for system in trace.systems],
        flows=Flows(*map(np.concatenate, zip(*(vars(part).values() for part in flows), strict=True))),
        metadata={
            key: value
            for trace in traces
            for key, value in trace.metadata.items()
            if key != "distributedInfo"
        },
    ).ordered()


def _add_processes(known: dict[int, Process], added: Sequence[Process], same: bool) -> dict[int, int]:
    new_pid = {}
    for process in added:
        old_pid = process.pid
        if old_pid in known and not (same and known[old_pid].device == process.device):
            spare = max(*known, *(other.pid for other in added), FIRST_SPARE_ID) + 1
            process = dataclasses.replace(process, pid=spare, original_pid=process.real_pid)
        known.setdefault(process.pid, process)
        new_pid[old_pid] = process.pid
    return new_pid


def _shift_correlations(arguments: list[bytes], offset: int) -> list[bytes]:
    if not offset or not arguments:
        return arguments
    joined = b"\0".join(arguments)  # JSON holds no NUL
    return _CORRELATION_ARGUMENT.sub(lambda m: b"%b%d" % (m[1], int(m[2]) + offset), joined).split(b"\0")


def merge_runs(runs: Sequence[Run]) -> Run:
    return dataclasses.replace(
        runs[0],
        start_ns=min((run.start_ns for run in runs if run.start_ns is not None), default=None),
        end_ns=max((run.end_ns for run in runs if run.end_ns is not None), default=None),
        exit_status=next((run.exit_status for run in runs if run.exit_status), runs[0].exit_status),
        ops_collected=any(run.ops_collected for run in runs),
        devices_collected=any(run.devices_collected for run in runs),
        detail=sorted({part for run in runs for part in run.detail}),
        holes=[hole for run in runs for hole in run.holes],
        is_trimmed=any(run.is_trimmed for run in runs),
        has_window_gaps=any(run.has_window_gaps for run in runs),
        in_flight=[event for run in runs for event in run.in_flight],
        notices=list(dict.fromkeys(notice for run in runs for notice in run.notices)),
    )
