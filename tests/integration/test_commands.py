"""Options, outputs and wrong calls."""

import os
import stat

import pytest

from support import made_up
from support.commands import BIN, assert_one_message, load_json

LEAVES_A_MARK = "open('ran', 'w').close()"
ONE_OP = "import torch; torch.empty(1)"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, ["nothing to run"]),
        (["missing.py"], 2, ["missing.py: no such script"]),
        (["no-such-command"], 2, ["no such script or command"]),
        (["--scopes=usr", "job.py"], 2, ["'usr'", "user", "backward", "top"]),
        (["--scopes=top,backward", "job.py"], 2, ["cannot be joined with backward"]),
        (["--scopes=", "job.py"], 2, ["unknown scope"]),
        (["--activities=cpu,gpu", "job.py"], 2, ["'gpu'", "cuda", "privateuse1"]),
        (["--activities=cpu,cdua", "job.py"], 2, ["'cdua'", "cuda"]),
        (["--activities=cup", "job.py"], 2, ["'cup'", "cpu"]),
        (["--export=xml", "job.py"], 2, ["'xml'", "chrome, table, csv, json"]),
        (["--python=/no/python", "job.py"], 2, ["/no/python"]),
        (["-o", "job.py", "job.py"], 2, ["would overwrite job.py"]),
        (["--export=csv=trace.json", "job.py"], 2, ["both write to trace.json"]),
        (["-o", "nowhere/t.json", "job.py"], 1, ["no folder nowhere"]),
        (["-o", "tmp", "job.py"], 1, ["it is a folder"]),
        (["--export=csv=/proc/t.csv", "job.py"], 1, ["cannot write /proc/t.csv"]),
        (["--spool-dir=job.py/x", "job.py"], 1, ["cannot create a spool"]),
    ],
)
def test_a_wrong_call_gets_one_message_before_the_program_starts(shell, arguments, status, words):
    shell.write("job.py", LEAVES_A_MARK)
    shell.write("trace.json", "precious")
    assert_one_message(shell.run_warm("pprof-run", *arguments), status, *words)
    assert sorted(path.name for path in shell.folder.rglob("*")) == ["job.py", "tmp", "trace.json"]
    assert (shell.folder / "trace.json").read_text() == "precious"
    assert (shell.folder / "job.py").read_text() == LEAVES_A_MARK


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (["python", "-c", "pass"], 0, "never imported torch"),
        (["python", "-c", "raise SystemExit(4)"], 4, "never imported torch"),
        (["python", "-I", "-c", "pass"], 0, "never got into the program"),
        (["env", "PYTHONPATH=", "python", "-c", "pass"], 0, "never got into the program"),
        (["true"], 0, "never got into the program"),
    ],
)
def test_a_run_with_nothing_recorded_says_why_and_overwrites_nothing(shell, command, status, words):
    shell.write("trace.json", "precious")
    assert_one_message(shell.run_warm("pprof-run", *command), status, words)
    assert (shell.folder / "trace.json").read_text() == "precious"
    assert not shell.spools()


def test_the_default_run_and_its_summary_again(shell):
    shell.write("job.py", ONE_OP)
    shell.write("trace.json", "earlier")
    done = shell.run("pprof-run", "job.py")
    assert (done.returncode, done.stdout) == (0, "")
    table = shell.run_warm("pprof-summary", "trace.json").stdout
    assert "aten::empty" in table
    assert table in done.stderr
    assert (shell.folder / "trace.json.old").read_text() == "earlier"
    assert sorted(path.name for path in shell.folder.rglob("*")) == [
        "job.py",
        "tmp",
        "trace.json",
        "trace.json.old",
    ]


def test_a_trace_that_the_program_wrote_is_not_moved_in_silence(shell):
    run = shell.profile(f"{ONE_OP}; open('trace.json', 'w').write('its own')", "-q")
    assert (shell.folder / "trace.json.old").read_text() == "its own"
    assert "That file is now trace.json.old" in run.stderr


def test_exports_follow_the_traces_name_and_quiet_keeps_only_notices(shell):
    shell.write("job.py", ONE_OP)
    exports = [f"--export={name}" for name in ("csv", "json", "table", "chrome")]
    flags = ["-q", "--activities=cpu,mtia", "-o", "{host}-{rank}-{other}.json.gz", *exports]
    assert_one_message(
        shell.run_warm("pprof-run", *flags, "job.py", env={"RANK": "3"}), 0, "mtia activity was not collected"
    )
    stem = shell.folder / f"{os.uname().nodename}-3-{{other}}"
    assert load_json(stem.with_name(f"{stem.name}.json.gz"))["distributedInfo"] == {"rank": 3}
    assert load_json(stem.with_name(f"{stem.name}.summary.json")) == shell.summarize(f"{stem}.json.gz")
    for extension in ("csv", "txt"):
        assert "aten::empty" in stem.with_name(f"{stem.name}.{extension}").read_text()


@pytest.mark.parametrize("programs_status", [0, 5])
def test_a_failed_export_keeps_the_recording(shell, programs_status):
    (shell.folder / "out").mkdir()
    shell.write("job.py", f"{ONE_OP}; import os; os.rmdir('out'); raise SystemExit({programs_status})")
    done = shell.run_warm("pprof-run", "-o", "out/trace.json", "job.py")
    assert done.returncode == (programs_status or 1)
    (spool,) = shell.spools()
    assert "cannot write out/trace.json" in done.stderr
    assert f"pprof-summary {spool}" in done.stderr
    assert shell.summarize(spool)["ops"][0]["name"] == "aten::empty"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.json"], 1, ["cannot read missing.json"]),
        (["job.py"], 1, ["job.py is not a trace"]),
        (["tmp"], 1, ["no trace"]),
        (["trace.json", "--sort=speed"], 2, ["'speed'", "self_ns"]),
        (["trace.json", "--steps=4:6"], 2, ["none of the trace's 0 steps"]),
        (["trace.json", "--export=chrome"], 2, ["would overwrite trace.json"]),
        (["trace.json", "--format=csv", "--export=json=-"], 2, ["standard output"]),
    ],
)
def test_pprof_summary_refuses_clearly(shell, trace_of, arguments, status, words):
    shell.write("job.py", ONE_OP)
    trace_of(made_up.op("a", 0, 1))
    assert_one_message(shell.run_warm("pprof-summary", *arguments), status, *words)


def test_pprof_summary_ends_quietly_when_its_reader_does(shell, trace_of):
    trace_of(*(made_up.op(f"op{at}", at, at + 1) for at in range(20_000)))
    done = shell.run("bash", "-o", "pipefail", "-c", f"{BIN}/pprof-summary --format=csv trace.json | head -1")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("name,calls")


def test_notices_go_to_standard_error_when_there_is_no_table(shell, trace_of):
    trace_of(made_up.op("a", 0, 1), made_up.op("b", 5, 4))
    done = shell.run_warm("pprof-summary", "--format=csv", "trace.json")
    assert_one_message(done, 0, "negative duration")
    assert len(done.stdout.splitlines()) == 2


def test_an_activity_that_no_backend_registers_is_reported(shell):
    run = shell.profile(ONE_OP, "--activities=cpu,npu")
    assert "npu activity was not collected: the program used no backend of that name" in run.notices


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "command",
    [
        "pprof-diff trace.json trace.json",
        "pprof-diff trace.json trace.json --format=json",
        "pprof-summary trace.json",
        "pprof-summary trace.json --export=chrome=-",
        "pprof-run --help",
        "pprof-summary -h",
        "pprof-diff --version",
    ],
)
def test_standard_output_that_cannot_be_written_is_a_clear_failure(shell, trace_of, command, redirection):
    trace_of(made_up.op("a", 0, 1))
    done = shell.run("sh", "-c", f"{command} {redirection}")
    assert_one_message(done, 1, "cannot write to standard output")


def test_a_long_table_ends_quietly_when_its_reader_does(shell, trace_of):
    trace_of(*(made_up.op(f"op{at}", at, at + 1) for at in range(3000)))
    done = shell.run("bash", "-o", "pipefail", "-c", "pprof-summary --top=3000 trace.json | head -1")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_messages_that_cannot_be_written_leave_the_status_alone(shell, redirection):
    assert shell.run("sh", "-c", f"pprof-run sh -c 'exit 5' {redirection}").returncode == 5


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_written_again_keeps_its_mode_and_owner(shell, trace_of, mode):
    trace_of(made_up.op("a", 0, 1))
    (path := shell.write("copy.json.gz", "earlier")).chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    before = path.stat()
    assert shell.run_warm("pprof-summary", "trace.json", "--export=chrome=copy.json.gz").returncode == 0
    for after in (path.stat(), path.with_suffix(".gz.old").stat()):
        assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (
            mode,
            before.st_uid,
            before.st_gid,
        )
    assert path.stat().st_mtime > 0
