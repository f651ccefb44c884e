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
    assert run.summary["devices"][0]["span_ns"] == run.summary["breakdown"][0]["wall_ns"] < 800e6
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


@pytest.mark.parametrize("is_rocm", [False, True], ids=["cuda", "as if rocm"])
def test_kineto_gives_up_on_a_hung_device_even_where_no_thread_starts_at_exit(shell, is_rocm):
    source = f"""
        import _thread, os, sys, torch
        x = torch.empty(8, device="cuda").neg_()
        torch.cuda._sleep(10**15)
        sys.modules["_pprof_run_agent.devices.kineto.cycles"].LONGEST_LAST_WAIT_S = 0.2
        torch.cuda.device_count()  # which is remembered, or torch would ask AMD's library
        torch.version.hip = "7.0" * {is_rocm}
        _thread.start_new_thread = None  # as in Python 3.12.1
    """
    run = shell.profile(source, "--device-collector=kineto")
    assert ("could be saved" if is_rocm else "still busy when Kineto stopped") in run.notices
    assert "failed" not in run.notices


def test_torchs_own_cupti_monitor_gets_cupti_to_itself(shell):
    source = """
        import torch
        x = torch.empty(8, device="cuda").neg_()
        torch.cuda.synchronize()
        native = torch._C._profiler
        monitor = getattr(native, "_cupti_monitor", None)
        start = getattr(monitor, "configure_buffers", vars(native).get("_cupti_monitor_configure_buffers"))
        print(bool(start)), start and start(1 << 20), x.neg_()
    """
    run = shell.profile(source)
    if run.stdout == "False\n":
        pytest.skip("this torch has no CUPTI monitor")
    assert sum(run.calls("kernels").values()) == 1 and "torch's CUPTI monitor" in run.notices
