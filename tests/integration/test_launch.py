"""The program cannot tell that it is profiled."""

import contextlib
import os
import pty
import signal
import site
import sys

import psutil
import pytest

from support.commands import BIN, Shell

LOOKS_AROUND = """
    import os, signal, sys
    print(sys.argv, sys.path, __name__, sys.flags, sys.executable, input())
    hide_nothing = {"sitecustomize", *sys.builtin_module_names}
    print(sorted(name for name in sys.modules if "pprof_run" not in name and name not in hide_nothing))
    print([signal.getsignal(number) for number in range(1, 32)], signal.pthread_sigmask(0, []))
    print(os.listdir("/proc/self/fd"))
    import torch
    torch.manual_seed(0)
    print(torch.jit.load("model.pt")(torch.rand(2)), torch.cuda.is_initialized(), os.listdir("/proc/self/fd"))
    print("to stderr", file=sys.stderr)
    torch.ones(2) @ torch.ones(3)
"""


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("model"))
    shell.write("save.py", "import torch; torch.jit.script(torch.nn.Linear(2, 2)).save('model.pt')")
    shell.run_warm("python", "save.py").check_returncode()
    return shell.folder / "model.pt"


@pytest.mark.parametrize(
    ("plain", "profiled"),
    [
        (["python", "job.py"], [["job.py"], ["--collector=kineto", "job.py"], ["sh", "wrap.sh"]]),
        (["python", "-m", "job"], [["-mjob"]]),
    ],
    ids=["script", "module"],
)
def test_same_view_output_traceback_and_status(shell, scripted_model, plain, profiled):
    shell.write("job.py", LOOKS_AROUND)
    shell.write("wrap.sh", 'python job.py "$@"')
    (shell.folder / "model.pt").symlink_to(scripted_model)
    arguments = ["-o", "two words", "--help", "--", "-m"]
    expected = shell.run(*plain, *arguments, input="typed\n")
    assert expected.returncode == 1
    assert "RuntimeError" in expected.stderr
    for at, words in enumerate(profiled):
        done = shell.run("pprof-run", "-q", "-o", f"{at}.json", *words, *arguments, input="typed\n")
        assert (done.returncode, done.stdout, done.stderr) == (1, expected.stdout, expected.stderr), words
        assert "aten::linear" in [row["name"] for row in shell.summarize(f"{at}.json")["ops"]]


def test_the_programs_own_sitecustomize_still_runs(shell):
    shell.write("site/sitecustomize.py", "MINE = 42")
    shell.write("job.py", "import sys; print(sys.modules['sitecustomize'].MINE, sys.path)")
    env = {"PYTHONPATH": "site"}
    assert (
        shell.run("pprof-run", "job.py", env=env).stdout
        == shell.run("python", "job.py", env=env).stdout
        != ""
    )


def test_the_target_needs_only_torch(shell):
    """Its environment is a bare one, with links to torch and what torch needs."""
    shell.run(sys.executable, "-m", "venv", "--without-pip", "bare")
    (packages,) = (shell.folder / "bare").glob("lib/python*/site-packages")
    for name in ("torch", "torchgen", "typing_extensions.py", "nvidia"):
        (packages / name).symlink_to(f"{site.getsitepackages()[0]}/{name}")
    source = """
        import importlib.util, torch
        print([importlib.util.find_spec(name) for name in ("click", "numpy", "orjson", "psutil")])
        import pprof_run
        with pprof_run.scope("mine"):
            torch.ones(1).neg()
    """
    run = shell.profile(source, "--python=bare/bin/python")
    assert run.stdout == "[None, None, None, None]\n"
    assert (run.summary["collector"], run.calls()["aten::neg"]) == ("native", 1)
    assert run.calls("scopes") == {"mine": 1}


COUNTS_SIGNALS = """
    import os, signal, sys, time
    seen = []
    signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
    print("ready", all(map(os.isatty, (0, 1, 2))), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.5)
    print("received", len(seen))
    sys.exit(7)
"""


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGINT, signal.SIGRTMIN]
)
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_target_once(shell, number, send):
    shell.write("job.py", COUNTS_SIGNALS)
    with shell.start("pprof-run", "job.py", int(number), start_new_session=True) as process:
        assert process.stdout.readline().startswith("ready")
        send(process.pid, number)
        assert process.communicate(timeout=60)[0] == "received 1\n"
    assert process.returncode == 7


@pytest.mark.parametrize("word", ["pprof-run", "job.py"])
def test_signalling_by_command_line_reaches_the_target_once(shell, word):
    """As `pkill -f` does."""
    shell.write("job.py", COUNTS_SIGNALS)
    with shell.start("pprof-run", "job.py", int(signal.SIGTERM)) as process:
        process.stdout.readline()
        launcher = psutil.Process(process.pid)
        for each in [launcher, *launcher.children()]:
            if any(part.endswith(word) for part in each.cmdline()):
                each.terminate()
        assert process.communicate(timeout=60)[0] == "received 1\n"


def test_names_that_are_not_text_cost_nothing(shell):
    name = os.fsdecode(b"b\xff.py")
    shell.write(name, 'import torch\nwith torch.profiler.record_function(b"a\\xff"): pass')
    for collector in ("native", "kineto"):
        done = shell.run_warm("pprof-run", "-q", f"--collector={collector}", '--spool-dir=s"q', name, name)
        assert done.returncode == 0, done.stderr
        summary = shell.summarize("trace.json")
        assert (summary["run"]["command"][-1], summary["scopes"][0]["name"]) == ("b\\xff.py", "a\\xff")


def on_a_terminal(shell, command, reply_to=b"\0", reply=b""):
    controller, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shown = b""
    with shell.start("setsid", "--ctty", "--wait", *command, env={"TERM": "xterm"}, **streams) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how a terminal says that the last user has left
            while piece := os.read(controller, 4096):
                shown += piece
                if reply and reply_to in shown:
                    os.write(controller, reply)
                    reply = b""
    os.close(controller)
    return process.returncode, shown.decode()


def test_the_terminal_is_the_targets_and_ctrl_c_arrives_once(shell):
    shell.write("job.py", COUNTS_SIGNALS)
    status, shown = on_a_terminal(shell, [BIN / "pprof-run", "job.py", int(signal.SIGINT)], b"True", b"\x03")
    assert status == 7
    assert "ready True" in shown
    assert "received 1" in shown


def test_long_work_shows_progress_on_a_terminal_only(shell):
    run = shell.profile("import torch; torch.ones(1)")
    assert "Reading" not in run.stderr
    assert "Reading trace.json" in on_a_terminal(shell, [BIN / "pprof-summary", "trace.json"])[1]


def test_a_killed_program_keeps_its_status_and_its_trace(shell):
    source = """
        import os, signal, torch
        with torch.profiler.record_function("doomed"):
            torch.ones(1).neg()
            os.kill(os.getpid(), signal.SIGKILL)
    """
    run = shell.profile(source, status=-signal.SIGKILL)
    assert run.calls()["aten::neg"] == 1
    assert [event["name"] for event in run.summary["in_flight"]] == ["doomed"]
    assert "killed by SIGKILL" in run.stderr


def test_stopping_and_continuing_pprof_run_sends_the_program_no_signal(shell):
    source = """
        import os, signal, time, torch
        got = []
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda number, _: got.append(number))
        for number in (signal.SIGUSR1, *[signal.SIGSTOP, signal.SIGCONT] * 3):
            os.kill(os.getppid(), number)
            time.sleep(0.3)
        print(got == [signal.SIGUSR1])
    """
    assert shell.profile(source).stdout == "True\n"


LEAVES_SOMETHING = """
    import os, subprocess, sys, time
    from multiprocessing import resource_tracker
    resource_tracker.ensure_running()  # which ends when the program does
    if "torch" in sys.argv:
        import torch
        torch.ones(1)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    if "daemon" in sys.argv:
        start = "setsid sleep 601 </dev/null >/dev/null 2>&1 & echo $!"
        subprocess.run(["sh", "-c", start])
    else:
        print(subprocess.Popen(["sleep", "601"], **quiet).pid)
"""


@pytest.mark.parametrize("arguments", [["child"], ["daemon"], ["daemon", "torch"]], ids=" ".join)
def test_a_process_that_outlives_the_program_is_named(shell, arguments):
    shell.write("job.py", LEAVES_SOMETHING)
    done = shell.run("pprof-run", "-q", "job.py", *arguments)
    os.kill(pid := int(done.stdout), signal.SIGKILL)
    assert done.returncode == 0
    assert f"Process {pid} (sleep 601) outlived the program" in done.stderr
