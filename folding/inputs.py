"""Reads whatever pprof-summary is given: trace files, folders of them, and spools."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pprof_run.analysis.adding import add_totals
from pprof_run.analysis.combining import NUMBERED_RANKS, as_rank
from pprof_run.analysis.timeline import Timeline
from pprof_run.analysis.totals import totals_of
from pprof_run.folding.fold import read_spool
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.merge import merge
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome import read_chrome
from pprof_run.readers.spool import is_spool

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_TRACE_ENDINGS = (".json", *(f".json{suffix}" for suffix in COMPRESSED_SUFFIXES))
_Result = TypeVar("_Result")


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


def distinct_files(paths: Sequence[Path]) -> list[Path]:
    return list({file.resolve(): file for path in paths for file in files_in(path)}.values())


def read_file(file: Path, lean: bool = False, jobs: int = 1) -> Trace:
    trace = read_spool(file) if is_spool(file) else read_chrome(file, lean, jobs)
    if trace.run.collector is None and not (trace.run.ops_collected or trace.run.devices_collected):
        return trace.with_notices("The trace holds no PyTorch ops and no device activity.")
    return trace


def without_strays(
    results: Mapping[Path, _Result | UnreadableTrace], paths: Sequence[Path]
) -> tuple[list[_Result], list[str]]:
    """A folder may hold other files, or one rank's damaged one. A file that the user named must be read."""
    strays = {file: result for file, result in results.items() if isinstance(result, UnreadableTrace)}
    for file in strays.keys() & set(paths):
        raise strays[file]
    if len(strays) == len(results):
        folders, causes = (
            ", ".join(map(str, paths)),
            "".join(f" {error}" for error in list(strays.values())[:1]),
        )
        raise UnreadableTrace(f"there is no trace (*.json, *.json.gz) in {folders}.{causes}")
    kept = [result for result in results.values() if not isinstance(result, UnreadableTrace)]
    return kept, [f"Skipped a file: {error}" for error in strays.values()]


def read_traces(paths: Sequence[Path], lean: bool = False, jobs: int = 1) -> Trace:
    """Holds them all at once."""
    results: dict[Path, Trace | UnreadableTrace] = {}
    for file in distinct_files(paths):
        try:
            results[file] = read_file(file, lean, jobs)
        except UnreadableTrace as error:
            results[file] = error
    traces, notices = without_strays(results, paths)
    if len(traces) == 1:
        return traces[0].with_notices(*notices)
    ranked, rank_notices = _with_ranks(list(map(_with_whole_run, traces)))
    del results, traces
    totals = add_totals([trace.totals for trace in ranked if trace.totals])
    return dataclasses.replace(merge(ranked), totals=totals).with_notices(*notices, *rank_notices)


def _with_whole_run(trace: Trace) -> Trace:
    """Each file's steps and totals are found alone, as ours already are."""
    timeline = Timeline(trace)
    steps = list(timeline.counted_steps.values())
    return dataclasses.replace(trace, steps=steps, totals=trace.totals or totals_of(timeline))


def _with_ranks(traces: list[Trace]) -> tuple[list[Trace], list[str]]:
    """Files that name no rank would otherwise give rows that cannot be told apart."""
    ranks = [{process.rank for process in trace.processes} - {None} for trace in traces]
    if any(ranks):
        return traces, []
    numbered = [
        dataclasses.replace(
            trace,
            processes=[dataclasses.replace(process, rank=rank) for process in trace.processes],
            totals=trace.totals and as_rank(trace.totals, rank),
        )
        for rank, trace in enumerate(traces)
    ]
    return numbered, [NUMBERED_RANKS]
