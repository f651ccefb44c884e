"""However the program ends, it keeps its own status, and leaves a trace."""

import random
import signal

import pytest

from support.commands import by_name, calls_in

DYING = """
    import ctypes, os, signal, sys, time, sim, torch
    sim.init()
    x = torch.ones(2, device="sim")
    for _ in range(50):
        x.neg()
    print(signal.getsignal(signal.SIGTERM), flush=True)
    with torch.profiler.record_function("the last thing"):
        {}
        time.sleep(60)
"""
KILL = "os.kill(os.getpid(), signal.SIG{})"
# In which Python runs no signal handler, as in a collective that hangs.
STUCK_IN_C = (
    "os.system(f'(sleep 0.3; kill {os.getpid()}) &'); lock = ctypes.create_string_buffer(64); "
    "[ctypes.CDLL(None).pthread_mutex_lock(lock) for _ in range(2)]"
)


@pytest.mark.parametrize(
    ("death", "status", "is_in_flight", "saves_kineto"),
    [
        ("raise KeyError('its own')", 1, False, True),
        ("os._exit(3)", 3, True, True),
        (KILL.format("INT"), -signal.SIGINT, False, True),
        (KILL.format("TERM"), -signal.SIGTERM, True, True),
        (STUCK_IN_C, -signal.SIGTERM, True, True),
        ("ctypes.string_at(0)", -signal.SIGSEGV, True, False),
    ],
    ids=["exception", "os._exit", "ctrl-c", "sigterm", "sigterm in a hang", "segfault"],
)
def test_each_death(sim_shell, death, status, is_in_flight, saves_kineto):
    run = sim_shell.profile(DYING.format(death), status=status)
    assert run.stdout == f"{signal.SIG_DFL!s}\n"
    assert (
        run.calls()["aten::neg"] == calls_in(run.trace, "cpu_op")["aten::neg"] == 2 * 50
    )  # with its out= form
    assert [row["name"] for row in run.summary["in_flight"]] == ["the last thing"] * is_in_flight
    if saves_kineto:
        assert run.calls("kernels")["sim_neg_kernel"] == 50
    else:
        assert run.summary["kernels"] is None and "were lost" in run.notices
    assert "collectors/agent" not in run.stderr and not sim_shell.spools()


def test_a_programs_own_handler_decides_and_a_second_sigterm_costs_no_trace(shell):
    source = """
        import signal, time, torch
        stops = []
        previous = signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
        torch.ones(1)
        print(previous, flush=True)
        while not stops:
            time.sleep(0.01)
        signal.signal(signal.SIGTERM, previous)
        print("checkpointed", flush=True)
        time.sleep(60)
    """
    shell.write("job.py", source)
    job = shell.start("pprof-run", "--collector=kineto", "job.py")
    for line in (f"{signal.SIG_DFL!s}\n", "checkpointed\n"):
        assert job.stdout.readline() == line
        job.terminate()
    job.communicate()
    assert job.returncode == -signal.SIGTERM
    assert calls_in(shell.folder / "trace.json", "cpu_op")["aten::ones"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_kill_at_a_random_moment_loses_no_op(shell, seed):
    source = """
        import mmap, os, sys, torch, pprof_run
        file = open("count", "w+b"); file.truncate(8)
        count, x = memoryview(mmap.mmap(file.fileno(), 8)).cast("q"), torch.ones(1)
        with torch.profiler.record_function("training"):
            print(os.getpid(), flush=True)
            os.system(f"(sleep {sys.argv[1]}; kill -9 {os.getpid()}) &")
            while True:
                for _ in range(50):
                    x.neg(); count[0] += 1
                pprof_run.step()
    """
    moment = random.Random(seed).uniform(0, 2)
    pid = int(shell.profile(source, "--max-events=4000", arguments=[moment], status=-signal.SIGKILL).stdout)
    summary, finished = (
        shell.summarize("trace.json"),
        int.from_bytes((shell.folder / "count").read_bytes(), "little"),
    )
    calls = by_name(summary["ops"])["aten::neg"]["calls"]
    assert calls - finished in (0, 1) and calls - 50 * summary["steps"]["count"] in range(51)
    assert summary["in_flight"][0] == {"name": "training", "pid": pid}
    kept = summary["coverage"]["timeline_steps"]
    assert kept is None or kept[-1][1] == summary["steps"]["count"]
