"""Perfetto's own engine shows every event and arrow of what we write."""

from collections import Counter

import pytest

from support import programs
from support.commands import calls_in, complete_events, load_json
from support.made_up import call, event, export, kernel, launch, op, scope, summary_of
from support.shared import each_real_trace, export_of_real, load_in_perfetto, real_trace, summary_of_real

both_collectors = pytest.mark.parametrize("collector", ["native", "kineto"])


def arrows_shown(trace):
    """By category, having checked that Perfetto has as many, and every event."""
    arrows = Counter(event["cat"] for event in load_json(trace)["traceEvents"] if event["ph"] == "f")
    shown = load_in_perfetto(trace)
    assert (shown["slices"], shown["flows"]) == (len(complete_events(trace)), arrows.total())
    return arrows


@both_collectors
def test_a_training_run(shell, collector):
    run = shell.profile(programs.TRAINING, f"--collector={collector}")
    assert load_in_perfetto(run.trace)["slices"] == len(complete_events(run.trace))


def test_stacks_and_links_to_the_backward_pass(shell):
    assert set(arrows_shown(shell.profile(programs.LAYERS, "--shapes", "--stacks").trace)) == {"fwdbwd"}


def test_memory_counters(shell):
    assert load_in_perfetto(shell.profile(programs.ADAM, "--memory").trace)["problems"] == {}


def test_a_thinned_timeline(shell):
    run = shell.profile(programs.LONG, "--max-events=3000", arguments=[4000])
    assert "the timeline keeps steps" in run.notices
    assert load_in_perfetto(run.trace)["slices"] == len(complete_events(run.trace))


@both_collectors
def test_every_launch_has_its_arrow(sim_shell, collector):
    run = sim_shell.profile(programs.ON_THE_SIMULATOR, f"--collector={collector}", "--activities=cpu,cuda")
    work = calls_in(run.trace, "kernel", "gpu_memcpy", "gpu_memset").total()
    assert arrows_shown(run.trace)["ac2g"] == work


def test_overlapping_events_all_show_in_perfetto(tmp_path, trace_of):
    chain = [kernel("k", 8 * at, 8 * at + 10, at) for at in range(50)]
    crossing = [scope("s", 0, 10), op("a", 5, 20), event("python_function", "f.py(1): f", 2, 12)]
    graph = [call("cudaGraphLaunch", 6, 7, 99), kernel("n", 900, 901, 99), kernel("n", 902, 903, 99)]
    text = export("chrome", trace_of(*chain, *crossing, *graph, launch(8, 8, 3)))
    (tmp_path / "out.json").write_text(text)
    assert summary_of(tmp_path / "out.json") == summary_of(tmp_path / "trace.json")
    events = complete_events(tmp_path / "out.json")
    assert len({event["tid"] for event in events if (event["cat"], event["name"]) == ("kernel", "k")}) == 3
    marks = sum(event["cat"] == "critical_path" for event in events)
    assert load_in_perfetto(tmp_path / "out.json") == {"slices": 57 + marks, "flows": 3, "problems": {}}


@each_real_trace()
def test_exported_again_it_gives_the_same_summary_and_loads_in_perfetto(path, tmp_path):
    again = tmp_path / "again.json"
    again.write_text(export_of_real("chrome", path))
    assert summary_of(again) == summary_of_real(path)
    marks = calls_in(again, "critical_path").total()
    assert load_in_perfetto(again)["slices"] == len(real_trace(path).events) + marks
