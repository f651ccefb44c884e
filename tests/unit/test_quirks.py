"""Traces in which torch, a driver or a tool that merged them says something misleading."""

import gzip
import json

import pytest

from pprof_run.model.errors import UnreadableTrace
from pprof_run.readers.chrome import file as chrome_file
from pprof_run.readers.chrome import metadata as chrome_metadata
from pprof_run.readers.chrome.reader import read_chrome
from pprof_run.readers.spool.decoders.details import read_stack
from support import made_up
from support.commands import by_name
from support.made_up import call, copy, event, kernel, launch, on_device, op


def waits_on(devices, says=None, contexts=False, own_streams=False, record=2):
    """On each device in turn: a matmul, an all-reduce that waits for it, and a sync of each kind."""
    events = []
    for at, device in enumerate(devices):
        time, ids, stream = 1000 * at, 10 * at, 7 + 100 * device * own_streams
        where = {"device": device, **({"context": device + 1} if contexts else {})}
        said = where | ({} if says is None else {"device": says})
        awaited = {"wait_on_stream": stream, "wait_on_cuda_event_record_corr_id": ids + record}
        events += [
            launch(time, time + 5, ids + 1),
            kernel(f"gemm{device}", time + 10, time + 300, ids + 1, stream=stream, **where),
            call("cudaEventRecord", time + 10, time + 12, ids + 2),
            call("cudaStreamWaitEvent", time + 15, time + 17, ids + 3),
            on_device(
                "cuda_sync", "Stream Wait Event", time + 15, time + 16, ids + 3, stream + 1, **awaited, **said
            ),
            launch(time + 20, time + 25, ids + 4),
            kernel(f"nccl{device}", time + 302, time + 500, ids + 4, stream=stream + 1, **where),
            call("cudaEventSynchronize", time + 30, time + 305, ids + 5),
            on_device("cuda_sync", "Event Sync", time + 30, time + 305, ids + 5, -1, **awaited, **said),
            call("cudaDeviceSynchronize", time + 310, time + 505, ids + 6),
            on_device("cuda_sync", "Context Sync", time + 310, time + 505, ids + 6, -1, **said),
        ]
    return events


@pytest.mark.parametrize(
    ("devices", "clues"),
    [([3, 3], {}), ([1, 2, 1], {}), ([0, 2, 0], {"contexts": True}), ([0, 2, 0], {"own_streams": True})],
)
def test_syncs_that_all_say_device_0_go_to_their_own(summarize, devices, clues):
    summary = summarize(*waits_on(devices, says=0, **clues))
    assert summary == summarize(*waits_on(devices, **clues))
    delays = {row["device"]: row["delay_ns"] for row in summary["stream_waits"]}
    assert delays == {device: 275_000 * devices.count(device) for device in devices}


def test_a_sync_of_another_context_stays_on_device_0(trace_of):
    events = [
        launch(0, 5, 1),
        kernel("gemm", 9, 50, 1, device=3, context=2),
        call("cudaDeviceSynchronize", 10, 12, 2),
    ]
    trace = read_chrome(trace_of(*events, on_device("cuda_sync", "Context Sync", 10, 12, 2, -1, context=1)))
    assert [process.device for process in trace.processes] == [None, 0, 3]


def test_a_wait_that_names_a_later_record_is_unresolved(summarize):
    summary = summarize(*waits_on([0, 0], record=12))
    assert [(row["waited_for"], row["delay_ns"]) for row in summary["stream_waits"]] == [("unresolved", None)]
    assert {row["call"]: row["waited_for"] for row in summary["syncs"]}[
        "cudaEventSynchronize"
    ] == "unresolved"
    assert [notice[:36] for notice in summary["notices"]] == ["4 waits for an event are unresolved:"]


@pytest.mark.parametrize(("name", "self_ns"), [("Driver Compiler", 100_000), ("Buffer Flush", 20_000)])
def test_whose_time_an_overhead_is(summarize, name, self_ns):
    events = (
        op("aten::mm", 0, 100),
        launch(5, 95, 1),
        kernel("gemm", 96, 99, 1),
        event("overhead", name, 10, 90, pid=-1),
    )
    assert summarize(*events)["ops"][0]["self_ns"] == self_ns


@pytest.mark.parametrize(("returns", "blocked"), [(900, [890_000]), (25, [])])
def test_a_copy_from_rocms_host_memory_may_hold_the_host(summarize, returns, blocked):
    summary = summarize(call("hipMemcpyAsync", 10, returns, 1), copy("HtoD (Host -> Device)", 20, 890, 1))
    assert [row["blocked_ns"] for row in summary["syncs"]] == blocked


def test_msccl_communicates(summarize):
    row = summarize(kernel("mscclKernel_Sum_float_LL", 0, 9, 1))["breakdown"][0]
    assert (row["communication_ns"], row["compute_ns"]) == (9000, 0)


def test_setting_something_about_memory_is_no_memset(summarize):
    names = "hipMemSetAccess", "cudaMemSetMemPool", "cuMemSetAccess", "cuMemsetD8_v2"
    summary = summarize(*(call(name, 9 * at, 9 * at + 5, at) for at, name in enumerate(names)))
    assert [row["call"] for row in summary["syncs"]] == ["cuMemsetD8_v2"]


@pytest.mark.parametrize(
    ("pids", "by_time", "ranks"),
    [
        (["[TP02] 500", "[TP02] 0", "[TP05] 600", "[TP05] 0"], True, [2, 5]),
        ([500, 0, 600, 100], False, [0, 1]),
        ([500, 0, 600, 0], False, [0]),
    ],
)
def test_ranks_merged_into_one_file(summarize, pids, by_time, ranks):
    events = [
        each
        for name, host, device, lag, length in (("mm", *pids[:2], 0, 1000), ("relu", *pids[2:], 3, 100))
        for time in range(lag, 20_000, 2000)
        for each in (
            op(name, time, time + 20, pid=host),
            launch(time + 5, time + 9, time // 2000, pid=host),
            kernel(name, time + 50, time + 50 + length, time // 2000) | {"pid": device},
        )
    ]
    summary = summarize(*(sorted(events, key=lambda each: each["ts"]) if by_time else events))
    assert {row["name"]: row["device_self_ns"] for row in summary["ops"]} == {"mm": 10**7, "relu": 10**6}
    assert len(summary["devices"]) == len(ranks) and "2 ranks merged" in summary["notices"][0]
    if len(ranks) > 1:
        assert [(row["rank"], row["busy_ns"]) for row in summary["devices"]] == [
            (ranks[0], 10**7),
            (ranks[1], 10**6),
        ]


def test_frames_with_pid_0_are_the_programs(summarize):
    frame = event("python_function", "bar.py(9): run", 0, 60, pid=0, tid=0)
    summary = summarize(op("aten::mm", 0, 50), launch(1, 2, 1), kernel("gemm", 3, 9, 1), frame)
    assert [row["pid"] for row in summary["processes"]] == [made_up.PID]
    assert [row["name"] for row in summary["lines"]] == ["bar.py:9"]


@pytest.mark.parametrize(
    ("zero", "tid", "said"),
    [
        (0, 12, "to be of process 2."),
        ("0", 12, "to be of process 2."),
        (0, 0, "does not say whose they are."),
    ],
)
def test_among_several_processes_they_go_by_their_thread(summarize, zero, tid, said):
    ops = [event("cpu_op", "aten::mm", 0, 50, pid=pid, tid=10 + pid) for pid in (1, 2)]
    summary = summarize(*ops, event("python_function", "bar.py(9): run", 0, 60, pid=zero, tid=tid))
    assert [text.endswith(said) for text in summary["notices"] if "Python frame" in text] == [True]
    assert len(summary["processes"]) == (2 if tid else 3)


@pytest.mark.parametrize("stray", [b"\n", b"</html>", b"\0\0junk"])
def test_stray_bytes_after_a_gzip_file(trace_of, stray):
    path = trace_of(op("aten::mm", 0, 5))
    path.write_bytes(gzip.compress(path.read_bytes()) + stray)
    summary = made_up.summary_of(path)
    assert by_name(summary["ops"])["aten::mm"]["total_ns"] == 5000
    assert summary["notices"] == ["Ignored stray bytes after the end of the compressed data in trace.json."]


def test_folded_stacks_of_device_events_alone(trace_of):
    path = trace_of(kernel("gemm", 0, 5, 1), kernel("gemm", 6, 8, 2), copy("HtoD", 9, 10, 3))
    assert made_up.export("folded", path) == "Memcpy HtoD 1000\ngemm 7000\n"


def test_utf_16_is_refused_with_the_remedy(trace_of):
    path = trace_of(op("aten::mm", 0, 5))
    path.write_text(path.read_text(), "utf-16")
    with pytest.raises(UnreadableTrace, match="iconv -f UTF-16"):
        read_chrome(path)


@pytest.mark.parametrize("shares", [(1, 0), (0, 1), (0.5, 0.5)])
def test_the_limit_beside_the_events_holds_on_both_sides(tmp_path, monkeypatch, shares):
    monkeypatch.setattr(chrome_file, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(chrome_file, "MOST_EVENT_BYTES", 5000)
    for module in (chrome_file, chrome_metadata):
        monkeypatch.setattr(module, "MOST_METADATA_BYTES", 60_000)

    def read(characters):
        before, after = ("步" * int(characters * share) for share in shares)
        document = {"a": before, "traceEvents": [op("aten::mm", 0, 5)], "z": after}
        (path := tmp_path / "trace.json").write_text(json.dumps(document, ensure_ascii=False), "utf-8")
        trace = read_chrome(path)
        assert (trace.metadata, trace.run.notices) == ({"a": before, "z": after}, [])

    read(19_000)
    with pytest.raises(UnreadableTrace, match="beside its events"):
        read(21_000)


@pytest.mark.parametrize("odd", ["\n", "\t", "\r", "\u2028"])
def test_a_frames_path_may_hold_anything(tmp_path, odd):
    (path := tmp_path / f"a{odd}b.py").write_text("first()\nsecond()\n")
    stack = read_stack(
        f"/x/torch/site-packages/torch/a.py:5\tf\n{path}:2\tg\n{path}:1\t<module>\n", keep_frames=True
    )
    assert (stack.where, stack.code) == (f"{path}:2", "second()")
    assert stack.frames[:2] == (f"{path}(1): <module>", f"{path}(2): g")
