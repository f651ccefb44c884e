"""Reads whatever pprof-summary is given: trace files, folders of them, and spools."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pprof_run.analysis.combining import NUMBERED_RANKS, as_rank
from pprof_run.analysis.merge import add_totals
from pprof_run.analysis.tables.totals import totals_of
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.folding.fold import read_spool
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.merge import merge
from pprof_run.model.run import Run
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome.reader import read_chrome
from pprof_run.readers.inputs import list_files
from pprof_run.readers.spool.run import is_spool

_HOLDS_NOTHING = "holds no PyTorch ops and no device activity."
_Result = TypeVar("_Result")


def read_file(file: Path, lean: bool = False, jobs: int = 1) -> Trace:
    trace = read_spool(file) if is_spool(file) else read_chrome(file, lean, jobs)
    return trace.with_notices(f"The trace {_HOLDS_NOTHING}") if _is_empty(trace.run) else trace


def _is_empty(run: Run) -> bool:
    return run.collector is None and not (run.ops_collected or run.devices_collected)


def without_strays(
    results: Mapping[Path, _Result | UnreadableTrace],
    paths: Sequence[Path],
    run_of: Callable[[_Result], Run],
    notices: list[str] | None = None,
) -> tuple[list[_Result], list[str]]:
    """A folder may hold other files, or one rank's damaged one. A file that the user named must be read."""
    notices = list_files(paths).notices if notices is None else list(notices)
    strays = {file: result for file, result in results.items() if isinstance(result, UnreadableTrace)}
    for file in strays.keys() & set(paths):
        raise strays[file]
    if len(strays) == len(results):
        folders, causes = (
            ", ".join(map(str, paths)),
            "".join(f" {error}" for error in list(strays.values())[:1]),
        )
        raise UnreadableTrace(
            " ".join([f"there is no trace (*.json, *.json.gz) in {folders}.{causes}", *notices])
        )
    kept = {file: result for file, result in results.items() if not isinstance(result, UnreadableTrace)}
    empty = [file for file, result in kept.items() if _is_empty(run_of(result)) and file not in paths]
    for file in empty if len(empty) < len(kept) else ():
        del kept[file]
        notices.append(f"Skipped a file: {file} {_HOLDS_NOTHING}")
    return list(kept.values()), [f"Skipped a file: {error}" for error in strays.values()] + notices


def read_traces(paths: Sequence[Path], lean: bool = False, jobs: int = 1) -> Trace:
    """Holds them all at once."""
    results: dict[Path, Trace | UnreadableTrace] = {}
    files, notices = list_files(paths)
    for file in files:
        try:
            results[file] = read_file(file, lean, jobs)
        except UnreadableTrace as error:
            results[file] = error
    traces, notices = without_strays(results, paths, lambda trace: trace.run, notices)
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
