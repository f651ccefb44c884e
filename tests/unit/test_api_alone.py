"""`import pprof_run` outside pprof-run."""

import subprocess
import sys

import pytest

import pprof_run


def test_importing_it_loads_nothing_heavy():
    probe = "import sys, pprof_run; print({'torch', 'numpy', 'click'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"


def test_outside_pprof_run_it_does_nothing_but_check():
    with pprof_run.scope("idle", debug_handle=1):
        assert pprof_run.scope("idle")(abs)(-1) == 1
    (
        pprof_run.step(),
        pprof_run.pause(),
        pprof_run.resume(),
        pprof_run.report_event("conv", 1, 1, backend="npu"),
    )
    with pytest.raises(ValueError, match="'conv' ends at 1, before its start at 2"):
        pprof_run.report_event("conv", 2, 1, backend="npu")
