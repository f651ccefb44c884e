"""What noting source lines costs once a device is in use, on the simulated one.

Usage: python benchmarks/source_lines.py
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measure import HERE, PPROF_RUN, report, run


def added_ns(call: Callable[[], object]) -> float:
    """Under `--scopes=user` only the watch for syncs listens to ops, and torch can mute it."""
    import torch

    def each_ns(watched: bool) -> float:
        torch.autograd._enable_record_function(watched)
        began = time.perf_counter_ns()
        for _ in range(50):
            call()
        return (time.perf_counter_ns() - began) / 50

    return statistics.median(each_ns(True) - each_ns(False) for _ in range(100))


def in_the_target() -> None:
    import sim
    import torch

    sim.init()
    x = torch.ones(1, device="sim")

    def deep(frames: int, call: Callable[[], object]) -> float:
        return deep(frames - 1, call) if frames else added_ns(call)

    cases = {"an op that cannot block": lambda: x.view(1), "item() on the device, 30 frames deep": x.item}
    print(json.dumps({label: deep(25, call) for label, call in cases.items()}))


if __name__ == "__main__" and sys.argv[1:]:
    in_the_target()
elif __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent / "tests"))
    from support.builds import simulator_environment

    with tempfile.TemporaryDirectory() as scratch:
        command = [*PPROF_RUN, "--scopes=user", "-o", os.devnull, __file__, "target"]
        rounds = [json.loads(run(command, Path(scratch), **simulator_environment()).output) for _ in range(5)]
    for label in rounds[0]:
        report(f"added to {label}", [each[label] for each in rounds], " ns", digits=0)
