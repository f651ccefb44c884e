"""Reads a Chrome trace, ours or torch.profiler's, into a `Trace`."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pprof_run.model import embedded
from pprof_run.model.arguments import as_ids, values_of
from pprof_run.model.columns import NONE, Ints, follow, group, intern, look_up
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.kinds import (
    CRITICAL_PATH_CATEGORY,
    FRAME_CATEGORY,
    HOST_RANGES,
    ON_DEVICE,
    OP_CATEGORY,
    STEP_CATEGORY,
    STREAM_WAIT_CATEGORY,
    Kind,
    current_category,
    kind_of,
)
from pprof_run.model.nesting import Intervals, enclosing, parents
from pprof_run.model.run import Process, Run
from pprof_run.model.text import count_of
from pprof_run.model.trace import Events, Flows, Trace
from pprof_run.readers.chrome_json import Document, Entries, column, nanoseconds, read_document
from pprof_run.readers.chrome_lanes import LaneTable

_PHASES = ("X", "i", "I", "s", "f", "M")
# These arrows repeat what the events' arguments say.
_DERIVED_FLOWS = {"ac2g", "async", "async_gpu", "async_cpu_to_gpu", STREAM_WAIT_CATEGORY}
_LEGACY_PID = "CPU functions"
_FILE_KEYS = {"schemaVersion", "displayTimeUnit", "baseTimeNanoseconds", "traceName", embedded.KEY}


def read_chrome(path: Path) -> Trace:
    try:
        return _to_trace(path, read_document(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableTrace(f"{path} is damaged, or is not a trace: {error}.") from error


def _to_trace(path: Path, document: Document) -> Trace:
    phases, phase = intern(column(document.entries, "ph"))

    def having(*wanted: str) -> Entries:
        return document.entries.compress(np.array([name in wanted for name in phases], bool)[phase])

    ours = _embedded(path, document.metadata)
    base_ns = msgspec.convert(document.metadata.get("baseTimeNanoseconds", 0), int, strict=False)
    lanes = LaneTable(having("M"), _rank(document.metadata), ours)
    complete = having("X")
    if ours:
        drawn = {CRITICAL_PATH_CATEGORY, STEP_CATEGORY, *[FRAME_CATEGORY] * bool(ours.stacks)}
        complete = complete.compress(np.logical_not(list(map(drawn.__contains__, column(complete, "cat")))))
    events, strings, arguments = _events(complete, having("i", "I"), base_ns, lanes)
    if ours and ours.stacks:
        stack = np.append(as_ids(column(complete, "sf")), np.full(len(events) - len(complete), NONE))
        events = events.replace(stack=np.where(stack < len(ours.stacks), stack, NONE))
    notices = document.notices + [
        f"Left out {count_of(int(count), 'event')} of phase {name!r}, which torch.profiler does not write."
        for name, count in zip(phases, np.bincount(phase), strict=True)
        if name not in _PHASES and not (ours and name == "C")  # our counters are drawn from the rest
    ]
    if backwards := np.count_nonzero(events.end < events.start):
        notices.append(f"Left out {count_of(int(backwards), 'event')} with a negative duration.")
        events = events.take(events.end >= events.start)

    trace = Trace(
        events=events,
        strings=strings,
        lanes=lanes.lanes,
        processes=lanes.processes if ours else _with_backend(lanes.processes, events, strings),
        run=ours.run if ours else _infer_run(events),
        arguments=arguments,
        stacks=ours.stacks if ours else [],
        steps=[each.unpacked() for each in ours.steps] if ours and ours.steps is not None else None,
        totals=ours.totals if ours else None,
        findings=ours.findings if ours else None,
        systems=ours.systems if ours else [],
        metadata={key: value for key, value in document.metadata.items() if key not in _FILE_KEYS},
    ).ordered()
    return _with_flows(trace, having("s", "f"), base_ns, lanes).with_notices(*notices)


def _embedded(path: Path, metadata: dict[str, Any]) -> embedded.Embedded | None:
    if embedded.KEY not in metadata:
        return None
    version = msgspec.convert(metadata[embedded.KEY], dict[str, Any]).get("version")
    if isinstance(version, int) and version > embedded.VERSION:
        raise UnreadableTrace(f"{path} is in format {version}, from a later pprof-run. Upgrade to read it.")
    return msgspec.convert(metadata[embedded.KEY], embedded.Embedded)


def _rank(metadata: dict[str, Any]) -> int | None:
    rank = msgspec.convert(metadata.get("distributedInfo") or {}, dict[str, Any]).get("rank")
    return rank if isinstance(rank, int) and rank >= 0 else None


def _events(
    complete: Entries, instants: Entries, base_ns: int, lanes: LaneTable
) -> tuple[Events, list[str], list[bytes]]:
    entries = np.concatenate([complete, instants])
    categories = column(entries, "cat")
    if len(complete) and complete[0].pid == _LEGACY_PID:
        categories = [OP_CATEGORY] * len(entries)
    strings, ids = intern(categories + column(entries, "name"))
    category, name = np.split(ids, 2)
    examples, groups = group(category, name)
    kind = np.array([kind_of(strings[category[row]], strings[name[row]]) for row in examples], np.int8)[
        groups
    ]
    kind[len(complete) :] = Kind.INSTANT

    arguments, argument = _arguments(entries)
    linked = np.flatnonzero(np.isin(kind, (Kind.RUNTIME_CALL, *ON_DEVICE)) & (argument != NONE))
    linked_arguments = list(map(arguments.__getitem__, argument[linked].tolist()))
    correlation, device = np.full((2, len(entries)), NONE)
    correlation[linked] = as_ids(values_of("correlation", linked_arguments))
    device[linked] = as_ids(values_of("device", linked_arguments))

    start = nanoseconds(column(entries, "ts")) + base_ns
    events = Events.of(
        len(entries),
        start=start,
        end=start + nanoseconds(column(entries, "dur")),
        lane=lanes.place(entries, kind, device),
        kind=kind,
        name=name,
        category=category,
        correlation=correlation,
        arguments=argument,
    )
    return events, strings, arguments


def _arguments(entries: Entries) -> tuple[list[bytes], Ints]:
    raw = np.fromiter(column(entries, "args"), object, len(entries))
    present = np.fromiter(map(len, raw), np.int64, len(raw)) > len(b"null")
    compact: Callable[[msgspec.Raw], Any] = functools.partial(msgspec.json.format, indent=-1)
    return list(map(compact, raw[present])), np.where(present, np.cumsum(present) - 1, NONE)


def _with_backend(processes: list[Process], events: Events, strings: list[str]) -> list[Process]:
    """The category of the runtime calls names it, if they all agree."""
    categories = np.unique(events.category[events.kind == Kind.RUNTIME_CALL])
    names = {current_category(strings[at], Kind.RUNTIME_CALL).rpartition("_")[0] for at in categories}
    backend = names.pop() if len(names) == 1 else None
    return [p if p.device is None else dataclasses.replace(p, backend=backend) for p in processes]


def _infer_run(events: Events) -> Run:
    has_ops = bool(events.is_any(HOST_RANGES).any())
    has_devices = bool(events.is_any((Kind.RUNTIME_CALL, *ON_DEVICE)).any())
    return Run(ops_collected=has_ops, devices_collected=has_devices)


def _with_flows(trace: Trace, ends: Entries, base_ns: int, lanes: LaneTable) -> Trace:
    """Ties each end of an arrow to the event that it lies in."""
    categories, category = intern(column(ends, "cat"))
    wanted = np.array([name not in _DERIVED_FLOWS for name in categories], bool)[category]
    ends, category = ends[wanted], category[wanted]
    if not len(ends):
        return trace
    events, time = trace.events, nanoseconds(column(ends, "ts")) + base_ns
    spans = np.flatnonzero(events.kind != Kind.INSTANT)
    intervals = events.intervals(spans)
    inside = enclosing(
        intervals, parents(intervals.lane, intervals.end), Intervals(lanes.find(ends), time, time)
    )
    row = follow(spans, inside)

    _, arrow = group(category, intern(column(ends, "id"))[1])
    is_start = np.array(column(ends, "ph")) == "s"
    source, target = look_up(arrow[is_start], row[is_start], arrow[~is_start]), row[~is_start]
    whole = (source != NONE) & (target != NONE)
    flows = Flows(source[whole], target[whole], category[~is_start][whole] + len(trace.strings))
    trace = dataclasses.replace(trace, strings=trace.strings + categories, flows=flows)
    loose = int(arrow.max()) + 1 - len(np.unique(arrow[~is_start][whole]))
    return (
        trace.with_notices(f"Left out {count_of(loose, 'flow arrow')} with a missing end.")
        if loose
        else trace
    )
