"""Reads whatever pprof-summary is given: trace files, folders of them, and spools."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.merge import merge
from pprof_run.model.progress import Progress, no_progress
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome import read_chrome
from pprof_run.readers.chrome_json import NotATrace
from pprof_run.readers.spool import is_spool, read_spool

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_TRACE_ENDINGS = (".json", *(f".json{suffix}" for suffix in COMPRESSED_SUFFIXES))


def files_in(path: Path) -> list[Path]:
    """What would be read for `path`."""
    if not path.is_dir() or is_spool(path):
        return [path]
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        raise UnreadableTrace(f"cannot read {path}: {error.strerror}.") from error
    # macOS leaves a hidden `._name` beside each file that it copies.
    visible = (child for child in children if not child.name.startswith("."))
    return [child for child in visible if child.name.lower().endswith(_TRACE_ENDINGS) or is_spool(child)]


def read_traces(paths: Sequence[Path], progress: Progress = no_progress) -> Trace:
    traces: dict[Path, Trace] = {}
    notices = []
    for file in {file.resolve(): file for path in paths for file in files_in(path)}.values():
        try:
            with progress(f"Reading {file.name}"):
                traces[file] = read_spool(file) if is_spool(file) else read_chrome(file)
        except NotATrace as error:
            if file in paths:
                raise
            notices.append(f"Skipped a file: {error}")
    if not traces:
        raise UnreadableTrace(f"there is no trace (*.json, *.json.gz) in {', '.join(map(str, paths))}.")
    ranked, rank_notices = _with_ranks(list(traces.values()))
    trace = merge(ranked).with_notices(*notices, *rank_notices)
    if trace.run.collector is None and not (trace.run.ops_collected or trace.run.devices_collected):
        return trace.with_notices("The trace holds no PyTorch ops and no device activity.")
    return trace


def _with_ranks(traces: list[Trace]) -> tuple[list[Trace], list[str]]:
    """Files that name no rank would otherwise give rows that cannot be told apart."""
    ranks = [{process.rank for process in trace.processes} - {None} for trace in traces]
    if len(traces) == 1 or any(ranks):
        return traces, []
    numbered = [
        dataclasses.replace(trace, processes=[dataclasses.replace(p, rank=rank) for p in trace.processes])
        for rank, trace in enumerate(traces)
    ]
    return numbered, ["The files name no ranks, so they are numbered in the order in which they were read."]
