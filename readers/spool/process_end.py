"""What a process's part of the spool says once all its pieces are read: its steps, and what is missing."""

import dataclasses
import errno
import os
from typing import NamedTuple

import numpy as np

from pprof_run.model.run import InFlight, Process, Run
from pprof_run.model.spans import FOREVER, Spans
from pprof_run.model.steps import CountedSteps, Flag
from pprof_run.model.text import count_of, size_text, steps_text, stretches
from pprof_run.readers.spool import files
from pprof_run.readers.spool.piece import PRIVATE_USE, registered_backend
from pprof_run.readers.spool.process import ProcessReader

_OVER_LIMIT = -1
_NO_CUDA_RECORDS = (
    "the driver gave Kineto no records. Stop any other tool that holds CUPTI (Nsight, DCGM's profiling "
    "metrics), and check that the driver is as new as torch's CUDA and allows profiling."
)
_NO_PLUG_IN = "Kineto gave no records for it. Install a build of its backend that has a Kineto plug-in."


class ProcessEnd(NamedTuple):
    process: Process
    steps: CountedSteps
    source: int  # of the steps
    run: Run
    devices: set[str]  # those that the process used or that gave records, under all their names


def flagged_steps(
    reader: ProcessReader, manifest: files.Manifest, switches: list[files.Switch]
) -> CountedSteps:
    """Those that were recorded, in whole or in part."""
    steps = reader.progress.steps.counted(reader.process.pid, manifest)
    held_ns = reader.held(switches).within(steps.start, steps.end)
    steps = steps.marked(Flag.PARTLY_RECORDED, held_ns > 0).take(
        (held_ns < steps.end - steps.start) | (held_ns == 0)
    )
    return steps.marked(Flag.NOT_TRACED, window_gaps(reader.log, manifest).within(steps.start, steps.end) > 0)


def window_gaps(log: files.Log, manifest: files.Manifest, is_over: bool = False) -> Spans:
    """When Kineto rested, and when its window was lost."""
    opened = log.all(files.WindowOpened)
    opening = np.array([*(manifest.to_epoch(entry.monotonic_ns) for entry in opened), FOREVER])
    lost = {entry.window for entry in _lost_windows(log, is_over)}
    start = np.array(
        [manifest.to_epoch(entry.monotonic_ns) for entry in log.all(files.Resting)]
        + [opening[at] for at, entry in enumerate(opened) if entry.window in lost],
        np.int64,
    )
    return Spans.of(start, opening[opening.searchsorted(start, "right")])


def end_of(
    reader: ProcessReader,
    manifest: files.Manifest,
    outcome: files.Outcome | None,
    switches: list[files.Switch],
) -> ProcessEnd:
    log, progress, learnt = reader.log, reader.progress, reader.progress.learnt
    exit_entry, sampled_peaks = log.first(files.Exit), outcome.peak_rss_bytes if outcome else {}
    process = dataclasses.replace(
        reader.process,
        peak_rss_bytes=exit_entry.peak_rss_bytes if exit_entry else sampled_peaks.get(log.folder.name),
    )
    gaps = window_gaps(log, manifest, is_over=True)
    steps = flagged_steps(reader, manifest, switches)
    steps = steps.marked(Flag.NOT_TRACED, gaps.within(steps.start, steps.end) > 0)
    samples = [entry for entry in log.all(files.Memory) if entry.source == progress.steps.source]
    steps = dataclasses.replace(steps, memory=[(e.step, e.resident_bytes, e.device_bytes) for e in samples])
    notices = [entry.text for entry in log.all(files.Notice)] + learnt.notices
    notices += _recording_notices(reader, manifest) + _window_notices(reader, steps)
    if outcome and log.folder.name in outcome.still_running and not exit_entry and progress.events:
        notices.append(f"Process {process.pid} outlived the program, and its later ops are missing.")
    has_gaps = bool(len(gaps.start) and log.all(files.WindowSaved) and (learnt.traced or not progress.clock))
    run = Run(
        ops_collected=learnt.has_ops,
        devices_collected=bool(learnt.traced),
        holes=gaps.pairs if has_gaps else [],
        has_window_gaps=has_gaps,
        in_flight=[InFlight(name, process.pid) for name in progress.in_flight],
        notices=notices,
    )
    if not has_gaps:
        steps = dataclasses.replace(steps, flags=steps.flags & ~int(Flag.NOT_TRACED))
    used = {entry.device for entry in log.all(files.DeviceUsed)}
    return ProcessEnd(
        process, steps, progress.steps.source, run, learnt.traced | used | {registered_backend(log) or ""}
    )


def _lost_windows(log: files.Log, is_over: bool) -> list[files.WindowOpened]:
    saved = {entry.window for entry in log.all(files.WindowSaved)}
    lost = {entry.window for entry in log.all(files.WindowLost)}
    return [
        entry
        for entry in log.all(files.WindowOpened)
        if entry.window in lost or (is_over and entry.window not in saved)
    ]


def _recording_notices(reader: ProcessReader, manifest: files.Manifest) -> list[str]:
    log, pid, notices = reader.log, reader.process.pid, []
    if error := reader.error:
        limit = f"the spool reached its limit of {size_text(manifest.spool_limit_bytes)}"
        remedy = " Give the spool more room with --spool-dir." * (error in (errno.ENOSPC, errno.EDQUOT))
        cause = limit if error == _OVER_LIMIT else os.strerror(error)
        notices.append(
            f"Recording stopped early in process {pid} ({cause}), so later ops are missing.{remedy}"
        )
    if sharing := reader.threads_sharing:
        notices.append(
            f"Process {pid} started many threads, and {sharing:,} of them are on the lanes of ended ones."
        )
    if switches := len(log.all(files.Paused)):
        notices.append(f"The program paused the recording {count_of((switches + 1) // 2, 'time')}.")
    if not reader.progress.clock and reader.progress.learnt.traced:
        notices.append("Syncs have no source lines: only the native recorder notes them.")
    if not reader.progress.clock and manifest.outermost_only and manifest.ops:
        notices.append("Kineto cannot skip nested ops, so --scopes=top was applied after recording them all.")
    if log.damaged_lines:
        notices.append(
            f"{count_of(log.damaged_lines, 'line')} of the log of process {pid} could not be read."
        )
    return notices


def _window_notices(reader: ProcessReader, steps: CountedSteps) -> list[str]:
    log, learnt, notices = reader.log, reader.progress.learnt, []
    for device in sorted(
        {entry.device for entry in log.all(files.DeviceUsed)} & learnt.silent - learnt.traced
    ):
        name = registered_backend(log) if device == PRIVATE_USE else device
        notices.append(
            f"{name} activity was not collected: {_NO_CUDA_RECORDS if device == 'cuda' else _NO_PLUG_IN}"
        )
    opened = log.all(files.WindowOpened)
    held = "Ops" if opened and opened[0].ops else "Device events"
    for lost in _lost_windows(log, is_over=True):
        notices.append(
            f"{held} were not collected while the program's own profiler ran."
            if lost.lent
            else f"{held} that Kineto held for process {reader.process.pid} were lost: "
            "it ended before they could be saved."
        )
    if log.all(files.Resting) or (len(opened) > len(_lost_windows(log, is_over=True)) > 0):
        traced = stretches(steps.index[~steps.having(Flag.NOT_TRACED)].tolist())
        covered = steps_text(traced) if len(steps) else "part of it"
        is_resting = bool(log.all(files.Resting))
        why = ", which rests between windows so as to cost under 5%" * is_resting
        notices.append(f"{held} come from Kineto{why}. Their totals are not the run's: they cover {covered}.")
    return notices
