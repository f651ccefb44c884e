"""Builds the simulated device, once for each torch and version of its source."""

import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

import filelock

from support.commands import ROOT

SOURCES = ROOT / "tests" / "simulator"
BUILDS = ROOT / ".test_cache"
TORCH = Path(importlib.util.find_spec("torch").origin).parent


def simulator_environment():
    """In which a program can `import sim`."""
    sources = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, TORCH / "version.py"]))
    library = BUILDS / f"sim-{digest.hexdigest()[:16]}.so"
    BUILDS.mkdir(exist_ok=True)
    with filelock.FileLock(f"{library}.lock"):
        if not library.exists():
            flags = ["-std=c++20", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
            flags += ["-DUSE_KINETO", "-DFMT_HEADER_ONLY"]
            torch_flags = ["-isystem", TORCH / "include", f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
            subprocess.run(["g++", *flags, *SOURCES.glob("*.cpp"), *torch_flags, "-o", library], check=True)
    python_path = os.pathsep.join(filter(None, [str(SOURCES), os.environ.get("PYTHONPATH")]))
    return {"SIM_LIBRARY": str(library), "PYTHONPATH": python_path}
