"""Reduces each of many files to its summary, alone and in parallel, so that none waits in memory."""

import dataclasses
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from pprof_run.analysis.study import Study
from pprof_run.analysis.summary import Summary, combine
from pprof_run.folding.inputs import read_file, without_strays
from pprof_run.model.errors import PprofRunError, UnreadableTrace, WrongCall
from pprof_run.readers.inputs import list_files

_MOST_JOBS_BY_DEFAULT = 8  # each holds a whole file
_CONNECT_TIMEOUT_S = 10
_Reduced = list[Summary] | UnreadableTrace
_Reduce = Callable[[Path], _Reduced]


def summarize_files(
    paths: Sequence[Path],
    selections: Sequence[slice | None],
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Summary]:
    """A summary for each selection of steps."""
    (files, notices), reduce = list_files(paths), functools.partial(reduce_file, selections=selections)
    jobs = jobs or default_jobs()
    if len(files) == 1 and not scheduler:
        reduce = functools.partial(reduce, jobs=jobs)
    results = _on_cluster(reduce, files, scheduler) if scheduler else _in_processes(reduce, files, jobs)
    reduced, notices = without_strays(
        dict(zip(files, results, strict=True)), paths, lambda each: each[0].run, notices
    )
    summaries = map(combine, zip(*reduced, strict=True))
    return [dataclasses.replace(summary, notices=summary.notices + notices) for summary in summaries]


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_JOBS_BY_DEFAULT)


def reduce_file(file: Path, selections: Sequence[slice | None], jobs: int = 1) -> _Reduced:
    try:
        trace = read_file(file, lean=True, jobs=jobs)
    except UnreadableTrace as error:
        return error
    return [Study(trace, steps).summary for steps in selections]


def _in_processes(reduce: _Reduce, files: list[Path], jobs: int) -> list[_Reduced]:
    jobs = min(jobs, len(files))
    if jobs <= 1:
        return list(map(reduce, files))
    try:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
            return list(pool.map(reduce, files))
    except BrokenProcessPool as error:
        raise UnreadableTrace("a worker was killed, perhaps for lack of memory. Try fewer --jobs.") from error


def _on_cluster(reduce: _Reduce, files: list[Path], address: str) -> list[_Reduced]:
    try:
        from distributed import Client
    except ImportError as error:
        raise WrongCall(
            "--scheduler needs Dask: pip install distributed, or pipx inject pprof-run distributed."
        ) from error
    try:
        with Client(address, timeout=_CONNECT_TIMEOUT_S) as client:
            return list(client.gather(client.map(reduce, [file.absolute() for file in files], pure=False)))
    except PprofRunError:
        raise
    except Exception as error:  # Dask passes on whatever went wrong on any machine
        raise UnreadableTrace(
            f"the Dask cluster at {address} failed ({type(error).__name__}: {error}). "
            "Its workers need pprof-run, and the traces under the same paths."
        ) from error
