import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

import filelock
import pytest

from support import made_up
from support.commands import ROOT, Shell

SIMULATOR = ROOT / "tests" / "simulator"
BUILDS = ROOT / ".test_cache"
TORCH = Path(importlib.util.find_spec("torch").origin).parent

os.environ["PPROF_RUN_CACHE_DIR"] = str(BUILDS)
for name in ("RANK", "COLUMNS", "FORCE_COLOR"):
    os.environ.pop(name, None)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def trace_of(tmp_path):
    return lambda *events, name="trace.json", **keys: made_up.save(tmp_path / name, list(events), **keys)


@pytest.fixture
def summarize(trace_of):
    return lambda *events, **view: made_up.summary_of(trace_of(*events), **view)


@pytest.fixture(scope="session")
def simulator():
    """The environment in which a program can `import sim`."""
    sources = sorted([*SIMULATOR.glob("*.cpp"), *SIMULATOR.glob("*.h")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, TORCH / "version.py"]))
    library = BUILDS / f"sim-{digest.hexdigest()[:16]}.so"
    BUILDS.mkdir(exist_ok=True)
    with filelock.FileLock(f"{library}.lock"):
        if not library.exists():
            flags = ["-std=c++20", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
            flags += ["-DUSE_KINETO", "-DFMT_HEADER_ONLY"]
            torch_flags = ["-isystem", TORCH / "include", f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
            subprocess.run(["g++", *flags, *SIMULATOR.glob("*.cpp"), *torch_flags, "-o", library], check=True)
    python_path = os.pathsep.join(filter(None, [str(SIMULATOR), os.environ.get("PYTHONPATH")]))
    return {"SIM_LIBRARY": str(library), "PYTHONPATH": python_path}


@pytest.fixture
def sim_shell(tmp_path, simulator):
    return Shell(tmp_path, **simulator)
