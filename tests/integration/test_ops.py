"""What the two collectors record on the host."""

import pytest

from support.commands import Shell, by_name, calls_in
from support.programs import TRAINING

both_collectors = pytest.mark.parametrize("collector", ["native", "kineto"])


@pytest.fixture(scope="module")
def torchs_own(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("torch"))
    shell.write("job.py", TRAINING)
    return shell.run_warm("python", "job.py", "own.json").stdout, shell.folder / "own.json"


@both_collectors
def test_calls_per_op_equal_torch_profilers(shell, torchs_own, collector):
    output, own = torchs_own
    run = shell.profile(TRAINING, f"--collector={collector}", fresh=collector == "native")
    assert run.stdout == output
    assert run.calls("ops") == calls_in(own, "cpu_op") == calls_in(run.trace, "cpu_op")
    assert run.calls("scopes") == calls_in(own, "user_annotation")
    summary = run.summary
    assert (summary["collector"], summary["steps"]["count"], summary["notices"]) == (collector, 6, [])
    assert summary["processes"][0]["peak_rss_bytes"] > 50 * 2**20


@both_collectors
def test_two_threads_get_two_lanes(shell, collector):
    source = """
        import threading, torch
        x, both_running = torch.ones(1), threading.Barrier(2)
        def work():
            both_running.wait()
            for _ in range(100):
                x + x
        threads = [threading.Thread(target=work) for _ in range(2)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    adds = [
        e["tid"] for e in shell.profile(source, f"--collector={collector}").events if e["name"] == "aten::add"
    ]
    assert sorted(map(adds.count, set(adds))) == [100, 100]


@both_collectors
def test_awkward_scope_names_come_back_exactly(shell, collector):
    names = [
        'a"b',
        "back\\slash",
        "two\nlines",
        "[bold]",
        "\x1b[31m",
        "训练",
        "=1+1",
        "",
        "x" * 11,
        "y" * 12,
        "z" * 9000,
    ]
    source = f"""
        import torch
        for name in {names!a}:
            with torch.profiler.record_function(name):
                torch.ones(1, requires_grad=True).neg().backward()
    """
    run = shell.profile(source, f"--collector={collector}")
    assert [event["name"] for event in run.events if event["cat"] == "user_annotation"] == names
    assert "\x1b" not in run.stderr


SCOPED = """
    import sys, torch
    x = torch.ones(1, 1, 4, 4, requires_grad=True)
    weight = torch.ones(1, 1, 2, 2)
    torch.conv2d(x, weight).sum().backward()
    if sys.argv[1:]:
        with torch.profiler.record_function("outer"), torch.profiler.record_function("inner"):
            for _ in range(1000):
                weight.neg()
"""


@both_collectors
def test_user_scopes_alone(shell, collector):
    flags = f"--collector={collector}", "--scopes=user"
    empty = shell.profile(SCOPED, *flags)
    assert (empty.events, empty.summary["ops"], empty.summary["scopes"]) == ([], [], [])
    assert [e["name"] for e in shell.profile(SCOPED, *flags, arguments=["scoped"]).events] == [
        "outer",
        "inner",
    ]
    assert "only --scopes=user" in empty.stderr


def test_scopes_are_filtered_before_they_reach_the_spool(shell):
    measure = """
    import glob, os
    chunks = glob.glob(os.environ["PPROF_RUN_SPOOL"] + "/*/*.ops")
    print(any(b"aten::" in open(chunk, "rb").read() for chunk in chunks), len(chunks))
    """
    assert shell.profile(SCOPED + measure, "--scopes=user", arguments=["scoped"]).stdout == "False 1\n"


@both_collectors
def test_top_keeps_outermost_ops_and_scopes(shell, collector):
    run = shell.profile(SCOPED, f"--collector={collector}", "--scopes=top", arguments=["scoped"])
    ops = run.rows("ops")
    assert (ops["aten::conv2d"]["calls"], ops["aten::neg"]["calls"]) == (1, 1000)
    assert not {"aten::convolution", "aten::convolution_backward", "aten::empty"} & set(ops)
    assert all(row["self_ns"] == row["total_ns"] for row in ops.values())
    assert run.calls("scopes") == {"outer": 1, "inner": 1}


def test_backward_scope_keeps_autograd_nodes_only(shell):
    run = shell.profile(SCOPED, "--scopes=backward")
    assert set(run.calls()) == {"SumBackward0", "ConvolutionBackward0", "torch::autograd::AccumulateGrad"}


def test_times_match_the_programs_clock_across_chunks_and_threads(shell):
    source = """
        import threading, time, torch
        x = torch.ones(1)
        before = time.time_ns()
        handle = torch.ops.profiler._record_function_enter_new("long", None)
        began = time.time_ns()
        for _ in range(80_000):
            x.neg_()
        ending = time.time_ns()
        end = torch.ops.profiler._record_function_exit._RecordFunction
        closer = threading.Thread(target=end, args=[handle])
        closer.start(), closer.join()
        print(ending - began, time.time_ns() - before)
    """
    run = shell.profile(source)
    least, most = map(int, run.stdout.split())
    assert run.calls()["aten::neg_"] == 80_000
    assert least <= run.rows("scopes")["long"]["total_ns"] <= most
    assert run.summary["in_flight"] == []


def test_a_name_that_takes_a_freed_ones_address_is_its_own(shell):
    source = """
        import torch
        x = torch.ones(1)
        for at in range(10, 40):
            for name in (f"aten::s{at}", f"aten::long_enough_for_the_heap_{at}"):
                with torch._C._profiler._RecordFunctionFast(name):
                    pass
            with torch.library._scoped_library("mine", "FRAGMENT") as library:
                library.define(f"op{at}(Tensor x) -> Tensor")
                library.impl(f"op{at}", torch.neg, "CPU")
                getattr(torch.ops.mine, f"op{at}")(x)
    """
    calls = shell.profile(source).calls()
    stems = ("aten::s", "aten::long_enough_for_the_heap_", "mine::op")
    assert {calls.get(f"{stem}{at}") for stem in stems for at in range(10, 40)} == {1}
    assert calls["aten::neg"] == 30


def test_endless_distinct_names_are_all_kept(shell):
    source = """
        import torch
        for at in range(30_000):
            with torch.profiler.record_function(f"request {at}"):
                pass
    """
    assert shell.profile(source, "--scopes=user").calls("scopes") == {
        f"request {at}": 1 for at in range(30_000)
    }


FORKS = """
    import multiprocessing, torch
    x = torch.ones(1)
    def work():
        for _ in range(500):
            x.neg()
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
    [child.start() for child in children], work(), [child.join() for child in children]
"""


def test_forked_children_lose_nothing(shell):
    run = shell.profile(FORKS)
    assert (run.calls()["aten::neg"], len(run.summary["processes"])) == (1500, 3)


def test_kineto_says_that_it_cannot_follow_a_fork(shell):
    run = shell.profile(FORKS, "--collector=kineto")
    assert run.calls()["aten::neg"] == 500
    assert "forked processes" in run.notices


@both_collectors
def test_the_programs_own_profiler_is_whole(shell, collector):
    source = """
        import torch
        x = torch.ones(1)
        x.neg()
        with torch.profiler.profile() as own:
            x.cos()
        x.neg()
        print([event.name for event in own.events()])
    """
    run = shell.profile(source, f"--collector={collector}")
    assert run.stdout == "['aten::cos']\n"
    assert run.calls()["aten::neg"] == 2
    assert ("aten::cos" in run.calls()) != ("own profiler" in run.notices)


def test_real_files_from_both_of_torchs_profilers(shell):
    source = r"""
        import torch
        profilers = {"new": torch.profiler.profile(record_shapes=True)}
        profilers["old"] = torch.autograd.profiler_legacy.profile()
        for name, profiler in profilers.items():
            with profiler, torch.profiler.record_function('a"b'):
                torch.ones(1).clamp(max=float("inf"))
            profiler.export_chrome_trace(name + ".json")
    """
    assert shell.run_warm("python", shell.write("both.py", source)).returncode == 0
    for name in ("new", "old"):
        summary = shell.summarize(f"{name}.json")
        (scope_row,) = summary["scopes"]
        assert scope_row["name"] in ('a"b', "a'b")  # torch 2.14 changes the quote
        assert by_name(summary["ops"])["aten::clamp"]["calls"] == scope_row["calls"] == 1
