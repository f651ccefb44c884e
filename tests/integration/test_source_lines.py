"""A script's line is found end to end, on the simulated device."""

import textwrap

import pytest

from support.commands import Shell

PROGRAM = textwrap.dedent(
    """\
    import sim, torch, helper
    sim.init(as_cuda=True)
    class Reads(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.neg())
        @staticmethod
        def backward(context, grad):
            grad.sum().item()  # in_python_backward
            return grad
    weight = torch.ones(4).to("sim").requires_grad_()  # upload
    optimizer, on_cpu, event = torch.optim.SGD([weight], lr=0.1), torch.ones(1), sim.Event()
    for _ in range(5):
        x = weight.detach().clone()
        sim.launch("slow_gemm", 30_000)
        x[x > 0] = 0  # masked
        on_cpu.item()  # on_cpu
        chosen = weight[x == 0]  # selects
        loss = Reads.apply(chosen).sum()
        loss.backward()  # backward
        loss.item()  # item
        loss.item()  # item_again
        helper.log(loss)  # library
        event.record(), event.synchronize()  # event
        sim.synchronize()  # device
        optimizer.step()
    target = torch.empty(1000, dtype=torch.uint8, device="sim")
    for source in (torch.zeros(1000, dtype=torch.uint8), torch.zeros(1000, dtype=torch.uint8).pin_memory()):
        for non_blocking in (False, True):
            target.copy_(source, non_blocking=non_blocking)  # copies
    """
)
LABELS = {at: line.partition("# ")[2] for at, line in enumerate(PROGRAM.splitlines(), 1)}


@pytest.fixture(scope="module", params=["all", "user", "top"])
def run(request, tmp_path_factory, simulator):
    shell = Shell(tmp_path_factory.mktemp("lines"), **simulator)
    shell.write("site-packages/helper.py", "def log(value):\n    return float(value.detach())")
    shell.environment["PYTHONPATH"] += f":{shell.folder}/site-packages"
    return shell.profile(PROGRAM, f"--scopes={request.param}")


def syncs_by_label(run):
    rows = [row for row in run.summary["syncs"] if "Synchronize" in row["call"]]
    assert {row["where"].rpartition(":")[0] for row in rows} == {str(run.folder / "program.py")}
    return {LABELS[int(row["where"].rpartition(":")[2])]: row for row in rows}


def test_each_sync_has_its_line_and_op_under_any_scopes(run):
    backward = "autograd::engine::evaluate_function: "
    assert {label: (row["op"], row["calls"]) for label, row in syncs_by_label(run).items()} == {
        "upload": ("aten::to", 1),
        "masked": ("aten::index_put_", 5),
        "selects": ("aten::index", 10),  # the simulator reads the mask once more than CUDA
        "in_python_backward": (f"{backward}ReadsBackward", 5),
        "backward": (f"{backward}IndexBackward0", 5),
        "item": ("aten::item", 5),
        "item_again": ("aten::item", 5),
        "library": ("aten::item", 5),
        "event": (None, 5),
        "device": (None, 5),
        "copies": ("aten::copy_", 2),
    }


def test_a_hidden_sync_is_explained(run):
    row = syncs_by_label(run)["masked"]
    assert row["chain"] == "aten::index_put_ > aten::_index_put_impl_ > aten::nonzero"
    assert (row["code"], row["calls_per_step"], row["waited_for"]) == (
        "x[x > 0] = 0  # masked",
        1,
        "slow_gemm",
    )
    assert row["blocked_ns"] > 0 and row["idle_after_ns"] > 0


def test_the_lines_are_in_the_trace_and_the_table(run):
    shell = Shell(run.folder)
    assert shell.summarize("trace.json") == run.summary
    table = shell.run_warm("pprof-summary", "trace.json", "--top=20").stdout
    assert any(
        line.startswith("program.py:14  x[x > 0] = 0") and "1 a step" in line for line in table.splitlines()
    )
    assert "in aten::index_put_, waited for slow_gemm" in table


def test_the_four_kinds_of_copy_are_told_apart(run):
    uploads = {(r["memory"], r["blocking"]): r for r in run.summary["copies"] if r["direction"] == "HtoD"}
    assert {kind: row["bytes"] for kind, row in uploads.items()} == {
        ("pageable", True): 1016,  # with the weight
        ("pageable", False): 1000,
        ("pinned", True): 1000,
        ("pinned", False): 1000,
    }
    assert all(row["host_ns"] > 0 for row in uploads.values())


def test_lines_are_found_where_the_interpreters_layout_is_unknown(sim_shell):
    source = """\
        import sys, sim, torch
        layouts = sys.modules["_pprof_run_agent.recorder.frame_layout"]
        layouts._BY_MINOR_VERSION = dict.fromkeys(range(10, 20), layouts.FrameLayout(*[8] * 6))
        sim.init()
        print(layouts.frame_layout() == layouts.UNKNOWN)
        torch.ones(1, device="sim").item()
        torch.ones(1, device="sim").item()
    """
    run = sim_shell.profile(source)
    assert run.stdout == "True\n"
    assert sorted(row["where"][-12:] for row in run.summary["syncs"]) == ["program.py:6", "program.py:7"]


def test_torch_compile_treats_the_wrapped_synchronise_calls_as_before(sim_shell):
    source = """
        import sim, torch
        from torch._dynamo import trace_rules
        waits = torch.accelerator.synchronize, torch.accelerator.empty_cache, torch.cuda.Event.synchronize
        print([trace_rules.lookup(wait) for wait in waits])
    """
    assert sim_shell.profile(source).stdout == sim_shell.run_warm("python", "program.py").stdout != ""


def test_threads_that_come_and_go_keep_their_lines_and_work(sim_shell):
    source = """\
        import threading, sim, torch
        sim.init()
        x = torch.ones(2, device="sim")
        for _ in range(10):
            thread = threading.Thread(target=lambda: x.neg_()[0].item())
            thread.start(), thread.join()
    """
    run = sim_shell.profile(source)
    assert [(row["where"][-2:], row["op"], row["calls"]) for row in run.summary["syncs"]] == [
        (":5", "aten::item", 10)
    ]
    assert run.rows("ops")["aten::neg_"]["device_total_ns"] == pytest.approx(100_000, rel=0.001)
