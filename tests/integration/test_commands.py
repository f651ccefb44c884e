"""A run's options and outputs."""

import os

import pytest

from support.commands import assert_one_message, load_json

ONE_OP = "import torch; torch.empty(1)"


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


def test_an_activity_that_no_backend_registers_is_reported(shell):
    run = shell.profile(ONE_OP, "--activities=cpu,npu")
    assert "npu activity was not collected: the program used no backend of that name" in run.notices


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_messages_that_cannot_be_written_leave_the_status_alone(shell, redirection):
    assert shell.run("sh", "-c", f"pprof-run sh -c 'exit 5' {redirection}").returncode == 5
