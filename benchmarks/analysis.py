"""How long the analyses take beside reading, and how they grow with the trace.

Usage: python benchmarks/analysis.py
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from measure import SHARED, report

from pprof_run.exporters.report import Report
from pprof_run.model.merge import merge
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome.reader import read_chrome

TRACES = ("v100_memory_large", "a100_cuda_graphs", "v100_old_schema", "a100_ddp_nccl", "b200_llm_stacks")
ROUNDS = 7


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def analyse(trace: Trace) -> object:
    return Report(trace).summary


def repeated_in_time(trace: Trace, times: int) -> Trace:
    events = trace.events
    period = int(events.end.max() - events.start.min()) + 1000
    shifts = np.arange(times) * period
    copies = [
        replace(trace, events=events.replace(start=events.start + by, end=events.end + by)) for by in shifts
    ]
    return merge(copies, same_processes=True)


if __name__ == "__main__":
    for name in TRACES:
        path = SHARED / "traces" / f"{name}.json.gz"
        once = read_chrome(path)
        tenfold = repeated_in_time(once, 10)
        rounds = [
            (seconds(read_chrome, path), seconds(analyse, once), seconds(analyse, tenfold))
            for _ in range(ROUNDS)
        ]
        report(
            f"{name}: analysis over reading", [one / read for read, one, _ in rounds], "x", "goal: under 1x"
        )
        report(
            "  ten times the events",
            [ten / one for _, one, ten in rounds],
            "x",
            "goal: 12x or less",
            digits=1,
        )
