"""pprof-diff, on hand-built runs whose differences are known exactly."""

import csv
import io
import json
import random

import pytest

from support.commands import assert_one_message
from support.made_up import call, kernel, launch, op, scope


def training(steps, mm_us=4000, sleep_us=0, extra=None, seed=0):
    """With a long set-up, and 5% of noise."""
    chance, events, now = random.Random(seed), [op("aten::normal_", 0, 900_000)], 900_000
    for _ in range(steps):
        for name, length in (("aten::mm", mm_us), ("aten::add", 1000), *([extra] if extra else [])):
            events.append(op(name, now, now := now + int(length * chance.uniform(0.95, 1.05))))
        now += sleep_us
        events.append(scope("Optimizer.step#SGD.step", now, now := now + 100))
    return events


@pytest.fixture
def diff(shell, trace_of):
    def run(before, after, *flags):
        files = trace_of(*before, name="before.json"), trace_of(*after, name="after.json")
        return shell.run_warm("pprof-diff", *flags, *files)

    return run


def test_runs_of_different_lengths_compare_as_equal(diff):
    done = diff(training(10), training(200, seed=1), "--fail-above=5", "--format=json")
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["within_noise"] and abs(result["change_percent"]) < 3
    assert "aten::normal_" not in done.stdout
    assert (result["rows"][0]["before_calls"], result["rows"][0]["after_calls"]) == (1, 1)


@pytest.mark.parametrize(
    ("change", "top", "how"),
    [
        ({"mm_us": 8000}, "aten::mm", "grew"),
        ({"extra": ("=sort", 3000)}, "'=sort", "came"),
        ({"sleep_us": 3000}, "(outside", "grew"),
    ],
)
def test_a_slowdown_trips_the_gate_and_its_cause_is_the_top_row(diff, change, top, how):
    done = diff(training(20), training(30, **change), "--fail-above=25%", "--format=csv")
    first = next(csv.DictReader(io.StringIO(done.stdout)))
    assert first["name"].startswith(top) and first["change"] == how
    assert_one_message(done, 3, "above the limit of 25%")


def test_findings_gained_and_lost(diff):
    assert "Gained  untraced-time" in diff(training(20), training(20, sleep_us=9000)).stdout
    done = diff(training(20, sleep_us=9000), training(20), "--fail-above=0")
    assert done.returncode == 0 and "Lost    untraced-time" in done.stdout and "faster" in done.stdout


def test_a_slower_kernel_is_the_cause_and_not_the_sync_that_waits_for_it(diff):
    def run(length):
        for at in range(6):
            start, end = at * (length + 100), (at + 1) * (length + 100)
            yield from (
                scope(f"ProfilerStep#{at}", start, end),
                op("aten::mm", start, start + 20),
                launch(start + 1, start + 9, 2 * at),
            )
            yield from (
                kernel("gemm", start + 10, start + 10 + length, 2 * at),
                op("aten::item", start + 30, end - 5),
            )
            yield call("cudaStreamSynchronize", start + 31, end - 6, 2 * at + 1)

    rows = json.loads(diff(run(1000), run(3000), "--format=json").stdout)["rows"]
    assert [(row["name"], row["delta_ns"]) for row in rows if row["delta_ns"]] == [("gemm", 2_000_000)]


def test_with_no_steps_the_totals_are_compared(diff):
    done = diff([op("aten::mm", 0, 1000)], [op("aten::mm", 0, 1500)], "--fail-above=49")
    assert done.returncode == 3 and "50.0% slower" in done.stdout


def test_wrong_calls(shell, diff):
    assert_one_message(shell.run_warm("pprof-diff", "absent.json", "absent.json"), 1, "absent.json")
    assert diff([], [], "--fail-above=nan").returncode == 2
