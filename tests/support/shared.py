"""The real traces, workloads and tools, which live outside the project."""

import json
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT

SHARED = ROOT.parent / "shared"
TRACES = sorted((SHARED / "traces").glob("*.json.gz"))


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def each_real_trace():
    absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared/traces is absent"))
    return pytest.mark.parametrize(
        "path", TRACES or [absent], ids=lambda path: path and path.name.split(".")[0]
    )


def load_in_perfetto(trace):
    """The counts of slices and flows, having checked that Perfetto dropped nothing."""
    checker = shared("tools/perfetto_check.py")
    if not shutil.which("node"):
        pytest.skip("Perfetto's engine needs node")
    done = subprocess.run([sys.executable, checker, trace], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)
