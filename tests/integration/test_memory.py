import pytest

from support.commands import Shell, load_json
from support.programs import ADAM

PARAMETER_BYTES = 8 * (100 * 200 + 200 + 200 * 50 + 50)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("memory")).profile(ADAM, "--memory")


def test_the_peak_is_split_exactly(run):
    (memory,) = run.summary["memory"]
    split = memory["at_peak"]
    assert (memory["device"], sum(split.values()), split["unknown"]) == ("cpu", memory["peak_bytes"], 0)
    assert split["parameters"] == split["gradients"] == PARAMETER_BYTES
    assert (
        split["optimizer_state"] == 2 * PARAMETER_BYTES + 4 * 4
    )  # two moments, and a float for each tensor's step
    assert split["inputs"] == pytest.approx(
        8 * 4000 * 100, abs=8
    )  # the first gradient is a scalar made by `ones_like`
    assert split["activations"] == 8 * 4000 * 200 + 8  # what tanh saves, and the loss
    assert sum(row["bytes"] for row in memory["alive"]) == memory["peak_bytes"]
    (saved,) = (row for row in memory["alive"] if row["op"] == "aten::tanh")
    assert (saved["where"], saved["tensors"]) == (f"{run.folder}/program.py:7", 1)


def test_the_peak_equals_torch_profilers(run):
    shell = Shell(run.folder)
    shell.run_warm("python", "program.py", "profile").check_returncode()
    assert shell.summarize("own.json")["memory"][0]["peak_bytes"] == run.summary["memory"][0]["peak_bytes"]


def test_the_timeline_is_in_the_summary_and_the_trace(run):
    (memory,) = run.summary["memory"]
    course = memory["timeline"]
    assert (course["optimizer_state"][0], max(course["optimizer_state"])) == (
        0,
        memory["at_peak"]["optimizer_state"],
    )
    counters = [
        event["args"] for event in load_json(run.trace)["traceEvents"] if event["name"] == "cpu memory"
    ]
    assert max(sum(point.values()) for point in counters) == memory["peak_bytes"]
    assert Shell(run.folder).summarize("trace.json") == run.summary


def test_threads_reused_addresses_in_place_ops_and_a_failure(shell):
    source = """\
        import threading, torch
        kept = []
        for _ in range(50):
            torch.zeros(1000, dtype=torch.uint8)
        kept.append(torch.zeros(1000, dtype=torch.uint8).neg_().neg_())
        worker = threading.Thread(target=lambda: kept.append(torch.zeros(5000, dtype=torch.uint8)))
        worker.start(), worker.join()
        try:
            torch.empty(1 << 50, dtype=torch.uint8)
        except RuntimeError:
            print(torch.autograd._profiler_enabled())
    """
    run = shell.profile(source, "--memory")
    (memory,) = run.summary["memory"]
    assert (run.stdout, run.summary["notices"], memory["peak_bytes"]) == ("False\n", [], 6000)
    assert [(row["where"][-1], row["tensors"], row["bytes"]) for row in memory["alive"]] == [
        ("6", 1, 5000),
        ("5", 1, 1000),
    ]
    assert [(failure["op"], failure["bytes"]) for failure in memory["out_of_memory"]] == [
        ("aten::empty", 1 << 50)
    ]
    assert "aten::empty at program.py:9 asked cpu for" in run.stderr


def test_the_programs_own_profiler_still_sees_memory(shell):
    source = """
        import torch
        with torch.profiler.profile(profile_memory=True) as own:
            x = torch.empty(100, dtype=torch.uint8)
        y = torch.empty(700, dtype=torch.uint8)
        print([event.cpu_memory_usage for event in own.events()])
    """
    run = shell.profile(source, "--memory")
    assert run.stdout == "[100]\n"
    assert [row["bytes"] for row in run.summary["memory"][0]["alive"]] == [700]
    assert "Allocations were not collected while" in run.notices


def test_a_mapped_checkpoint_is_in_the_peak_as_parameters(shell):
    source = """
        import os, torch
        torch.save(torch.nn.Linear(500, 500).state_dict(), "weights.pt")
        model = torch.nn.Linear(500, 500, device="meta")
        model.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
        batch = torch.empty(5_000_000, dtype=torch.uint8)
        print(os.path.getsize("weights.pt"))
    """
    run = shell.profile(source, "--memory")
    (memory,) = run.summary["memory"]
    assert (memory["at_peak"]["parameters"], memory["peak_bytes"]) == (
        int(run.stdout),
        int(run.stdout) + 5_000_000,
    )
