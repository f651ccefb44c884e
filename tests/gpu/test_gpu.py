"""The device path as a user meets it, with whichever collector serves this device."""

import importlib.metadata

import pytest

from support.commands import calls_in, complete_events
from support.gpu import IS_STAND_IN, platform
from support.shared import load_in_perfetto

pytestmark = pytest.mark.gpu

TRAINING = """
    import torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(5):
        with torch.profiler.record_function("forward"):
            loss = model(torch.randn(64, 512).cuda()).sum()
        loss.backward()
        optimizer.step()
        print(loss.item())
"""


def test_kernels_and_copies_are_joined_to_forward_and_backward_ops(shell):
    run = shell.profile(TRAINING)
    ops = run.rows("ops")
    assert IS_STAND_IN or run.stdout == shell.run_warm("python", "program.py").stdout
    assert [text for text in run.summary["notices"] if "The profiler spent" not in text] == []
    for name in ("aten::addmm", "aten::tanh", "aten::tanh_backward", "aten::mm", "aten::copy_"):
        assert ops[name]["device_self_ns"] > 0, name
    work = [e for e in run.events if e["cat"] in ("kernel", "gpu_memcpy", "gpu_memset")]
    assert sum(row["device_self_ns"] for row in ops.values()) == sum(round(e["dur"] * 1000) for e in work)
    assert load_in_perfetto(run.trace)["slices"] == len(complete_events(run.trace))


def test_user_scopes_get_their_device_time(shell):
    run = shell.profile(TRAINING, "--scopes=user", "--activities=cpu,cuda")
    assert run.summary["ops"] == []
    assert run.rows("scopes")["forward"]["device_total_ns"] > 0


def test_native_and_kineto_agree(shell):
    if IS_STAND_IN and importlib.metadata.version("torch") >= "2.14":
        pytest.skip("with no driver in /dev, Kineto starts for the CPU alone, and in 2.14 stays that way")

    def observed(collector):
        run = shell.profile(TRAINING, f"--collector={collector}")
        launching = {row["name"]: row["calls"] for row in run.summary["ops"] if row["device_self_ns"]}
        launching.pop("aten::copy_")  # Kineto starts inside the first of these
        return run.calls("kernels"), launching, run.summary["sync_events"]

    assert observed("native") == observed("kineto")


def test_each_sync_kind(shell):
    if platform() == "rocm":
        pytest.skip("only CUPTI reports sync events")
    source = """
        import torch
        x = torch.ones(1024, 1024, device="cuda")
        side, event = torch.cuda.Stream(), torch.cuda.Event()
        x @ x
        event.record()
        side.wait_event(event)
        with torch.cuda.stream(side):  # Kineto drops the waits of a stream that runs nothing
            x.neg_()
        event.synchronize()
        x.sum().item()
        torch.cuda.synchronize()
    """
    summary = shell.profile(source).summary
    assert set(summary["sync_events"]) == {"Context Sync", "Stream Sync", "Event Sync", "Stream Wait Event"}
    syncs = {(row["call"], row["op"]): row["calls"] for row in summary["syncs"]}
    assert syncs["cudaStreamSynchronize", "aten::item"] == 1
    assert syncs["cudaEventSynchronize", None] == syncs["cudaDeviceSynchronize", None] == 1


def test_a_graphs_kernels_go_to_its_replay(shell):
    source = """
        import torch
        x = torch.zeros(1024, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1).cos()
        for _ in range(3):
            with torch.profiler.record_function("replay"):
                graph.replay()
        print(x[0].item())
    """
    run = shell.profile(source)
    assert IS_STAND_IN or run.stdout == "3.0\n"
    assert sum(calls for name, calls in run.calls("kernels").items() if "cos" in name) == 3
    assert run.rows("scopes")["replay"]["device_total_ns"] > 0


def test_each_sync_has_its_line(shell):
    source = """\
        import torch
        x = torch.randn(2048, 2048, device="cuda")
        on_cpu = torch.ones(1)
        for _ in range(3):
            y = x @ x
            y[y > 0] = torch.zeros(1, device="cuda")
            on_cpu.item()
            (x @ x).sum().item()
            torch.cuda.synchronize()
    """
    for scopes in ("all", "user"):
        syncs = shell.profile(source, f"--scopes={scopes}").summary["syncs"]
        rows = {int(row["where"].rpartition(":")[2]): row for row in syncs if "Synchronize" in row["call"]}
        assert {line: (row["op"], row["calls"]) for line, row in rows.items()} == {
            6: ("aten::index_put_", 3),
            8: ("aten::item", 3),
            9: (None, 3),
        }
        assert "aten::nonzero" in rows[6]["chain"]


def test_the_four_kinds_of_copy(shell):
    if platform() == "rocm":
        pytest.skip("ROCm does not say whether memory is pinned")
    source = """
        import torch
        target = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
        for pinned in (False, True):
            source = torch.zeros(1 << 20, dtype=torch.uint8, pin_memory=pinned)
            for non_blocking in (False, True):
                target.copy_(source, non_blocking=non_blocking)
    """
    found = {
        (row["memory"], row["blocking"]): row["bytes"] for row in shell.profile(source).summary["copies"]
    }
    assert found == {
        (memory, blocking): 1 << 20 for memory in ("pageable", "pinned") for blocking in (False, True)
    }


def test_a_stream_wait_is_an_edge(shell):
    if platform() == "rocm":
        pytest.skip("only CUPTI reports sync events")
    source = """
        import torch
        x, side = torch.ones(8, device="cuda").neg(), torch.cuda.Stream()
        torch.cuda._sleep(100_000_000)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.neg_()
    """
    (wait,) = shell.profile(source).summary["stream_waits"]
    assert "spin_kernel" in wait["waited_for"]
    assert wait["delay_ns"] > 0


def test_a_graph_captured_before_the_window_opens(shell):
    source = """
        import torch
        with torch.profiler.profile():  # holds our window back
            x, graph = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                x.cos()
        with torch.profiler.record_function("replay"):
            graph.replay()
    """
    assert shell.profile(source).rows("scopes")["replay"]["device_total_ns"] > 0


def test_every_window_has_all_its_kernels(shell):
    source = """
        import time, torch
        weight = torch.ones(8, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for _ in range(60):
            weight.tanh().sum().backward()
            optimizer.step()
            time.sleep(0.1)
    """
    run = shell.profile(source, "--max-events=2000", "--device-collector=kineto")
    assert calls_in(run.trace, "profiler_stall").total() > 1
    assert "no device record" not in run.notices


def test_loader_workers_forked_after_the_device_started(shell):
    source = """
        import torch
        total = torch.zeros(1, device="cuda")
        loader = torch.utils.data.DataLoader(
            torch.ones(16, 1), batch_size=2, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        for batch in loader:
            total += batch.cuda(non_blocking=True).sum()
        print(total.item())
    """
    run = shell.profile(source)
    assert IS_STAND_IN or run.stdout == "16.0\n"
    assert (len(run.summary["processes"]), run.calls()["aten::stack"]) == (3, 8)
    assert sum(n for name, n in calls_in(run.trace, "gpu_memcpy").items() if "HtoD" in name) == 8


def test_the_device_is_left_alone_until_the_program_uses_it(shell):
    source = """
        import os, torch
        torch.ones(1).neg()
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        print(torch.cuda.is_initialized(), torch.cuda.is_available())
    """
    assert shell.profile(source, "--activities=cpu,cuda").stdout == "False False\n"
