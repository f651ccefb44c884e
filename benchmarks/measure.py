"""What the benchmarks share: timing a whole process, and printing ratios with their spread."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SHARED = HERE.parent.parent / "shared"
PPROF_RUN = [str(Path(sys.executable).with_name("pprof-run")), f"--python={sys.executable}"]
# torch.profiler takes 5 KB an event, and must not take the machine with it.
_MEMORY_CAP_BYTES = 12 << 30


class Finished(NamedTuple):
    seconds: float
    output: str


def run(command: Sequence[object], folder: Path, **variables: str) -> Finished:
    def cap_memory() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP_BYTES, _MEMORY_CAP_BYTES))

    environment = {**os.environ, "PYTHONPATH": str(SHARED / "workloads"), **variables}
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        preexec_fn=cap_memory,
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Finished(time.perf_counter() - began, done.stdout)


def report(label: str, values: Sequence[float], unit: str, goal: str = "", digits: int = 2) -> None:
    median, low, high = (
        f"{value:.{digits}f}" for value in (statistics.median(values), min(values), max(values))
    )
    print(f"{label:<52} {median + unit:>10}  {f'({low} to {high})':<20} {goal}".rstrip(), flush=True)
