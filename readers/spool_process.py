"""Joins one process's part of a spool: its log, its records and Kineto's windows."""

import dataclasses
from typing import NamedTuple

from pprof_run.collectors.agent import layout
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.merge import merge
from pprof_run.model.run import Process
from pprof_run.model.text import count_of
from pprof_run.model.trace import Events, Trace
from pprof_run.readers import spool_files as files
from pprof_run.readers.allocations import recorded_allocations
from pprof_run.readers.details import with_details
from pprof_run.readers.device_spans import spans_as_trace
from pprof_run.readers.records import recorded_events
from pprof_run.readers.reported import backend_events, pause_switches, step_ends, without_pauses
from pprof_run.readers.sites import with_sources
from pprof_run.readers.streams import Streams
from pprof_run.readers.window import outermost_ops_only, read_window

_PRIVATE_USE = "privateuse1"
_NO_CUDA_RECORDS = (
    "the driver gave Kineto no records. Stop any other tool that holds CUPTI (Nsight, DCGM's profiling "
    "metrics), and check that the driver is as new as torch's CUDA and allows profiling."
)
_NO_PLUG_IN = "Kineto gave no records for it. Install a build of its backend that has a Kineto plug-in."


class ProcessPart(NamedTuple):
    trace: Trace
    devices: set[str]  # those that the process used or that gave records, under all their names
    ops_collected: bool


def read_process(
    log: files.Log, introduction: files.Introduction, manifest: files.Manifest, outcome: files.Outcome | None
) -> ProcessPart:
    exit_entry = log.first(files.Exit)
    sampled_peak = outcome.peak_rss_bytes.get(log.folder.name) if outcome else None
    process = Process(
        pid=introduction.pid,
        name=introduction.program + (" (forked)" if introduction.forked else ""),
        rank=introduction.rank,
        peak_rss_bytes=exit_entry.peak_rss_bytes if exit_entry else sampled_peak,
    )
    gone_ns = manifest.to_epoch(exit_entry.monotonic_ns) if exit_entry else None
    if gone_ns is None and outcome and outcome.pid == process.pid:
        gone_ns = manifest.to_epoch(outcome.end_monotonic_ns)

    streams = Streams(log.folder, manifest.origin_epoch_ns) if (log.folder / layout.STATUS).exists() else None
    used = log.all(files.DeviceUsed)
    backend = next((entry.backend for entry in used if entry.device == _PRIVATE_USE), None)
    windows, traced, silent, notices = _read_windows(log, process, streams)
    if streams and len((spans := spans_as_trace(streams, process)).events):
        windows.append(spans)
        traced.add(_PRIVATE_USE)
    for device in (entry.device for entry in used if entry.device in silent - traced):
        name = backend if device == _PRIVATE_USE else device
        cause = _NO_CUDA_RECORDS if device == "cuda" else _NO_PLUG_IN
        notices.append(f"{name} activity was not collected: {cause}")
    if len(switches := pause_switches(log, manifest)):
        windows = [without_pauses(window, switches) for window in windows]
        notices.append(f"The program paused the recording {count_of((len(switches) + 1) // 2, 'time')}.")
    ops, others = (
        Trace(Events.of(0), [], [], [process]),
        [backend_events(log, streams, process), step_ends(log, manifest, process)],
    )
    if streams:
        ops = with_details(recorded_events(streams, process, gone_ns), streams, not manifest.omit_stacks)
        others.append(recorded_allocations(streams, process))
    trace = merge([ops, *windows, *(part for part in others if len(part.events) or part.run.notices)], True)
    trace = _with_backend_name(trace, traced, backend)
    if streams and traced:
        trace = with_sources(trace, streams, with_ops=manifest.scope_names != ["all"])
    elif traced:
        notices.append("Syncs have no source lines: only the native recorder notes them.")
    if manifest.outermost_only and manifest.ops and not streams:
        trace = outermost_ops_only(trace)
        notices.append("Kineto cannot skip nested ops, so --scopes=top was applied after recording them all.")

    if log.damaged_lines:
        notices.append(
            f"{count_of(log.damaged_lines, 'line')} of the log of process {process.pid} could not be read."
        )
    if outcome and log.folder.name in outcome.still_running and not exit_entry and len(trace.events):
        notices.append(f"Process {process.pid} outlived the program, and its later ops are missing.")
    trace = trace.with_notices(*(entry.text for entry in log.all(files.Notice)), *notices)
    return ProcessPart(
        trace.with_run(devices_collected=bool(traced)),
        devices=traced | {entry.device for entry in used} | ({backend} if backend else set()),
        ops_collected=bool(streams or windows),
    )


def _read_windows(
    log: files.Log, process: Process, streams: Streams | None
) -> tuple[list[Trace], set[str], set[str], list[str]]:
    """The windows, the devices that gave records, those that gave none, and notices."""
    saved = {entry.window: entry for entry in log.all(files.WindowSaved)}
    windows, notices = [], []
    traced: set[str] = set()
    silent: set[str] = set()
    for opened in log.all(files.WindowOpened):
        lost = (
            f"{'Ops' if opened.ops else 'Device events'} that Kineto held for process {process.pid} were lost"
        )
        if opened.window not in saved:
            notices.append(f"{lost}: it ended before they could be saved.")
            continue
        path = log.folder / layout.window_file(opened.window)
        try:
            window = read_window(path, opened, saved[opened.window], process, streams)
        except UnreadableTrace as error:
            notices.append(f"{lost}: {error}")  # it names the file, so the spool is kept
            continue
        windows.append(window)
        (traced if window.run.devices_collected else silent).update(opened.devices)
    return windows, traced, silent, notices


def _with_backend_name(trace: Trace, traced: set[str], registered: str | None) -> Trace:
    """Kineto's categories say `privateuse1`, or whatever the plug-in likes."""
    if len(traced) != 1:
        return trace
    (name,) = traced
    name = registered if name == _PRIVATE_USE and registered else name
    processes = [
        each if each.device is None else dataclasses.replace(each, backend=name, name=f"{name}:{each.device}")
        for each in trace.processes
    ]
    return dataclasses.replace(trace, processes=processes)
