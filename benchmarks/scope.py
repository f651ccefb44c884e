"""What `pprof_run.scope` costs, when nothing is recording and under pprof-run.

Usage: python benchmarks/scope.py
"""

import json
import os
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

from measure import PPROF_RUN, report, run


class Empty:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


def in_the_target() -> None:
    from torch.profiler import record_function

    from pprof_run import scope

    names = {"Empty": Empty, "scope": scope, "record_function": record_function}
    uses = {"empty": "Empty()", "scope": "scope('name')", "record_function": "record_function('name')"}
    turns = [
        {
            label: timeit.timeit(f"with {use}: pass", globals=names, number=500) / 500 * 1e9
            for label, use in uses.items()
        }
        for _ in range(100)
    ]
    print(json.dumps({label: statistics.median(turn[label] for turn in turns) for label in uses}))


if __name__ == "__main__" and sys.argv[1:]:
    in_the_target()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        idle, recording = (
            [json.loads(run([*launcher, __file__, "target"], Path(scratch)).output) for _ in range(3)]
            for launcher in ([sys.executable], [*PPROF_RUN, "--scopes=user", "-o", os.devnull])
        )
    report("scope, not profiling", [each["scope"] for each in idle], " ns", digits=0)
    report(
        "  over an empty context manager",
        [each["scope"] / each["empty"] for each in idle],
        "x",
        "goal: 1.3x or less",
    )
    report("scope, recording", [each["scope"] for each in recording], " ns", digits=0)
    ratios = [each["record_function"] / each["scope"] for each in recording]
    report("  record_function's over that", ratios, "x", "goal: 5x or more", digits=1)
