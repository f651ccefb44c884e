"""What a program or a backend reports by itself."""

import pytest

from pprof_run.folding.inputs import read_traces
from pprof_run.model.kinds import Kind

both_collectors = pytest.mark.parametrize("collector", ["native", "kineto"])


@both_collectors
def test_scopes_steps_events_and_pauses(shell, collector):
    source = """
        import time, pprof_run
        @pprof_run.scope("decorated")  # before torch is imported
        def work(depth):
            return work(depth - 1) if depth else x.neg()
        import torch
        x = torch.ones(1)
        pprof_run.resume()
        for _ in range(3):
            with pprof_run.scope("decode", debug_handle=42):
                work(1)
            now = time.time_ns()
            pprof_run.report_event("conv", now - 5000, now, backend="my_npu", debug_handle=7)
            pprof_run.step()
        pprof_run.pause(), pprof_run.pause()
        work(0), pprof_run.report_event("conv", now, now, backend="my_npu")
        pprof_run.resume()
        x.cos()
    """
    run = shell.profile(source, f"--collector={collector}")
    assert run.calls("scopes") == {"decode": 3, "decorated": 6}
    assert (run.calls()["aten::neg"], run.calls()["aten::cos"], run.summary["steps"]["count"]) == (3, 1, 3)
    assert (run.rows("ops")["conv"]["backend"], run.rows("ops")["aten::neg"]["backend"]) == ("my_npu", None)
    assert run.summary["backends"] == [{"name": "my_npu", "calls": 3, "total_ns": 15_000}]
    assert [e["args"] for e in run.events if e["name"] == "conv"] == [
        {"Backend": "my_npu", "Debug handle": 7}
    ] * 3
    assert "paused the recording 1 time" in run.notices
    assert shell.summarize("trace.json") == run.summary

    trace = read_traces([run.trace])
    handles = trace.debug_handles(trace.events.rows_of(Kind.SCOPE))
    assert handles == [42 if collector == "native" else -1, -1, -1] * 3
    assert ("no debug handles" in run.notices) == (collector == "kineto")


@pytest.mark.parametrize("flags", [[], ["--memory"]])
def test_a_backend_in_cpp_reports_from_any_thread(sim_shell, flags):
    source = """
        import threading, time, sim, torch
        now = time.time_ns() // 1000
        sim.report_backend_event(now - 30, now, 5)
        worker = threading.Thread(target=sim.report_backend_event, args=(now, now + 12, -1))
        worker.start(), worker.join()
        sim.run_with_debug_handle(99)
        with torch.profiler.profile() as own:
            now = time.time_ns() // 1000
            sim.report_backend_event(now, now + 1, -1)
        print([event.name for event in own.events()])
    """
    run = sim_shell.profile(source, *flags)
    assert run.stdout == "['fused_block']\n"
    assert run.summary["backends"] == [{"name": "sim_compiler", "calls": 3, "total_ns": 43_000}]
    assert sorted(event.get("args", {}).get("Debug handle", -1) for event in run.events) == [-1, -1, 5, 99]


def test_the_decorator_keeps_a_functions_nature(shell):
    source = """
        import asyncio, inspect, torch, pprof_run
        class Net(torch.nn.Module):
            @pprof_run.scope("forward")
            def forward(self, x):
                return torch.relu(x)
        @pprof_run.scope("coroutine")
        async def slow():
            await asyncio.sleep(0.05)
            return 1
        @pprof_run.scope("generator")
        def count():
            yield from range(2)
        print(torch.jit.script(Net())(torch.ones(1)).item(), asyncio.run(slow()), list(count()))
        print(inspect.iscoroutinefunction(slow), inspect.isgeneratorfunction(count))
    """
    run = shell.profile(source)
    assert run.stdout == "1.0 1 [0, 1]\nTrue True\n"
    assert run.rows("scopes")["coroutine"]["total_ns"] >= 49e6
    assert run.calls("scopes")["generator"] == 1
