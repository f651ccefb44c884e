"""Device work at the edges: of a pause, of the exit, and of what a version of CUPTI can do."""

import pytest

from support.gpu import needs_the_stand_in

pytestmark = [pytest.mark.gpu, needs_the_stand_in]


def test_pauses_and_the_programs_exit_hooks_cost_no_kernel_and_are_no_idle_time(shell):
    source = """
        import atexit, time
        atexit.register(lambda: [graph.replay() for _ in range(7)])
        import torch, pprof_run
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            torch.cuda._sleep(1_000_000)
        for _ in range(3):
            for _ in range(100):
                graph.replay(), time.sleep(0.0002)
            torch.cuda.synchronize()
            pprof_run.pause(), graph.replay(), time.sleep(0.4), pprof_run.resume()
    """
    run = shell.profile(source, env={"STAND_IN_CUPTI_VERSION": "28"})
    assert [calls for name, calls in run.calls("kernels").items() if "spin" in name] == [307]
    assert sum(row["idle_after_ns"] for row in run.summary["syncs"]) < 400e6
    assert "Waits for events are unresolved" in run.notices


def test_a_hang_inside_the_programs_own_profile_costs_only_the_hung_kernel(shell):
    source = """
        import os, torch
        x = torch.empty(8, device="cuda")
        torch.profiler.profile().start()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**15)
        [x.neg_() for _ in range(100)], os.kill(os.getpid(), 15)
    """
    run = shell.profile(source, status=-15)
    assert sum(run.calls("kernels").values()) == 100
    assert "1 record of device work that had not finished" in run.notices
