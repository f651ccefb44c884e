"""Blocking calls, what they waited for and the idle time that followed. Times are microseconds."""

import json
from itertools import pairwise

import pytest

from support.commands import by_name, complete_events
from support.made_up import call, copy, event, export, kernel, launch, op, summary_of, sync
from support.shared import shared


def explained(summary):
    fields = ("op", "calls", "blocked_ns", "idle_after_ns")
    return {row["call"]: (*(row[field] for field in fields), row["waited_for"]) for row in summary["syncs"]}


def test_a100_event_sync_by_hand():
    """The copy ends at 2937 and the spin kernel starts at 3037. Nothing starts after that kernel."""
    summary = summary_of(shared("traces/a100_event_sync.json.gz"))
    read, spin = "Memcpy DtoH (Device -> Pageable)", "at::cuda::(anonymous namespace)::spin_kernel(long)"
    assert explained(summary) == {
        "cudaStreamSynchronize": ("aten::is_nonzero", 1, 6_000, 100_000, read),
        "cudaEventSynchronize": (None, 1, 34_000, 0, spin),
        "cudaMemcpyAsync": ("aten::is_nonzero", 1, 29_000, 0, read),
        "cudaDeviceSynchronize": (None, 1, 8_000, 0, None),
    }
    assert summary["syncs"][0]["chain"] == "aten::is_nonzero > aten::item > aten::_local_scalar_dense"
    (row,) = summary["copies"]
    assert (row["blocking"], row["bytes"], row["host_ns"], row["device_ns"]) == (True, 1, 35_000, 2_000)
    # From 2810 to 3073. Three launches return 2, 2 and 1 before their kernels start. The copy call takes 29,
    # of which the copy fills 2, and the sync takes 6. Those calls cover 9 and 6 of the gap of 100.
    whole = summary["breakdown"][0]
    parts = ("wall", "compute", "copy", "idle_launch_delay", "idle_in_sync", "idle_after_sync", "idle_host")
    assert [whole[f"{part}_ns"] // 1000 for part in parts] == [263, 49, 2, 5, 33, 84, 90]


def test_a100_multi_stream_sync_by_hand():
    """Three polls, three allocations on an idle device, and a wait for work that had long finished."""
    summary = summary_of(shared("traces/a100_multi_stream_sync.json.gz"))
    assert explained(summary) == {
        "cudaMalloc": ("aten::matmul", 3, 284_000 + 200_000 + 208_000, 0, None),
        "cudaDeviceSynchronize": (None, 1, 20_000, 0, "ampere_sgemm_128x64_nn"),
    }
    (wait,) = summary["stream_waits"]
    assert (wait["stream"], wait["on_stream"], wait["waited_for"], wait["delay_ns"]) == (
        24,
        20,
        "ampere_sgemm_128x64_nn",
        0,
    )
    events = json.loads(export("chrome", shared("traces/a100_multi_stream_sync.json.gz")))["traceEvents"]
    assert [(e["ph"], e["tid"]) for e in events if e.get("cat") == "stream_wait"] == [("s", 20), ("f", 24)]


def test_a100_alexnet_sync_against_its_raw_events():
    """Each upload is a copy and a stream sync, and the device then rests until its next work."""
    path = shared("traces/a100_alexnet_sync.json.gz")
    work = [e for e in complete_events(path) if e["cat"] in ("kernel", "gpu_memcpy", "gpu_memset")]
    work.sort(key=lambda e: e["ts"])
    gaps = [after["ts"] - e["ts"] - e["dur"] for e, after in pairwise(work) if e["cat"] == "gpu_memcpy"]
    assert explained(summary_of(path))["cudaStreamSynchronize"][:4] == (
        "aten::to",
        16,
        559_000,
        1000 * sum(gaps),
    )


def test_a_gap_is_charged_once_and_ranks_above_blocked_time(summarize):
    summary = summarize(
        *(launch(0, 1, 1), kernel("long", 2, 900, 1), *sync("Stream Sync", 5, 901, 2, stream=7)),
        *(launch(902, 903, 3), kernel("short", 904, 920, 3), *sync("Context Sync", 905, 921, 4)),
        *(call("cudaFree", 922, 930, 5), launch(990, 991, 6), kernel("next", 1000, 1001, 6)),
    )
    assert list(explained(summary).items()) == [
        ("cudaDeviceSynchronize", (None, 1, 16_000, 80_000, "short")),
        ("cudaStreamSynchronize", (None, 1, 896_000, 4_000, "long")),
        ("cudaFree", (None, 1, 8_000, 0, None)),
    ]


def test_the_device_is_not_idle_while_another_stream_works(summarize):
    events = launch(0, 1, 1), kernel("side", 2, 500, 1, stream=8), launch(2, 3, 2), kernel("mine", 4, 50, 2)
    summary = summarize(
        *events, *sync("Stream Sync", 5, 51, 3, stream=7), launch(90, 91, 4), kernel("next", 92, 99, 4)
    )
    assert explained(summary)["cudaStreamSynchronize"][3:] == (0, "mine")


def test_an_event_sync_waits_only_for_what_came_before_the_record(summarize):
    events = launch(0, 1, 1), kernel("before", 2, 50, 1), launch(4, 5, 3), kernel("after", 52, 400, 3)
    summary = summarize(*events, *sync("Event Sync", 6, 51, 4, on_stream=7, record=2))
    assert explained(summary)["cudaEventSynchronize"][3:] == (0, "before")


def test_an_unknown_record_is_unresolved_and_never_guessed(trace_of):
    path = trace_of(
        *(launch(0, 1, 1), kernel("only_candidate", 2, 50, 1)),
        *sync("Stream Wait Event", 3, 4, 2, stream=8, on_stream=-1, record=-1),
        *(launch(5, 6, 3), kernel("waiter", 51, 60, 3, stream=8)),
        *sync("Event Sync", 7, 61, 4, on_stream=-1, record=-1),
    )
    summary = summary_of(path)
    (wait,) = summary["stream_waits"]
    assert (wait["waited_for"], wait["on_stream"], wait["delay_ns"]) == ("unresolved", None, None)
    assert explained(summary)["cudaEventSynchronize"][-1] == "unresolved"
    assert "stream_wait" not in {
        event.get("cat") for event in json.loads(export("chrome", path))["traceEvents"]
    }
    assert "1 stream wait is unresolved" in " ".join(summary["notices"])


@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        *(
            (name, True)
            for name in ("cudaMemcpy", "cudaMemcpy2D", "hipMemcpyWithStream", "cudaMemset", "hipMemset")
        ),
        *(
            (name, True)
            for name in ("cudaMalloc", "hipFree", "cudaHostAlloc", "cudaFreeHost", "cuMemAlloc_v2")
        ),
        *(
            (name, True)
            for name in ("cudaStreamSynchronize_ptsz", "cuCtxSynchronize", "urQueueFinish", "urEventWait")
        ),
        *(
            (name, False)
            for name in ("cudaEventQuery", "hipStreamQuery", "cudaStreamWaitEvent", "cudaMemcpyAsync")
        ),
        *(
            (name, False)
            for name in ("cudaMallocAsync", "hipMemsetAsync", "cudaGraphAddMemcpyNode", "cudaMemGetInfo")
        ),
    ],
)
def test_which_calls_block(summarize, name, blocks):
    assert [row["call"] for row in summarize(call(name, 0, 5, 1))["syncs"]] == [name] * blocks


def test_a_blocking_copy_waits_for_the_kernels_ahead_of_it(summarize):
    summary = summarize(
        *(launch(0, 1, 1), kernel("gemm", 2, 80, 1), op("aten::copy_", 3, 95)),
        *(call("hipMemcpyWithStream", 4, 91, 2), copy("DtoH (Device -> Host)", 80, 90, 2)),
        *(launch(100, 101, 3), kernel("next", 105, 106, 3)),
    )
    assert explained(summary) == {"hipMemcpyWithStream": ("aten::copy_", 1, 87_000, 15_000, "gemm")}
    assert (summary["copies"][0]["bytes"], summary["copies"][0]["bytes_per_second"]) == (None, None)


def test_a_trace_from_elsewhere_gives_the_users_python_frame(summarize):
    names = [
        "train.py(9): <module>",
        "model/loss.py(42): report",
        "transformers/trainer.py(7): log",
        "nn.Module: Net_0",
    ]
    names += ["torch/_tensor.py(1): __float__", "<built-in method item of Tensor object at 0x7f>"]
    frames = [event("python_function", name, at, 100 - at) for at, name in enumerate(names)]
    backward = op("autograd::engine::evaluate_function: IndexBackward0", 99.2, 99.8, tid=2)
    summary = summarize(
        *frames,
        op("aten::item", 10, 20),
        call("cudaStreamSynchronize", 11, 19, 1),
        backward,
        call("cudaStreamSynchronize", 99.3, 99.7, 2, tid=2),
    )
    assert [row["where"] for row in summary["syncs"]] == ["model/loss.py:42", "train.py:9"]


def test_launches_with_no_device_record_are_counted_unless_captured(summarize):
    launches = [launch(at, at + 0.5, at) for at in range(50)]
    capture = (
        call("cudaStreamBeginCapture", 60, 61, 60),
        launch(62, 63, 62),
        call("cudaStreamEndCapture", 64, 65, 64),
    )
    summary = summarize(*launches, *capture, *(kernel("k", at + 1, at + 2, at) for at in range(45)))
    assert [notice.partition(",")[0] for notice in summary["notices"]] == ["5 launches have no device record"]


def test_overhead_inside_a_launch_is_the_profilers(summarize):
    summary = summarize(
        *(launch(0, 1, 1), kernel("first", 2, 5, 1), op("aten::mm", 10, 1100), launch(20, 1050, 2)),
        event("overhead", "Activity Buffer Request", 30, 1030, pid=-1, tid=0),
        kernel("gemm", 1050, 1200, 2),
    )
    assert (summary["ops"][0]["self_ns"], summary["profiler_overhead_ns"]) == (90_000, 1_000_000)
    assert summary["breakdown"][0]["idle_profiler_ns"] == 1_000_000
    assert by_name(summary["critical_path"]["rows"])["(profiler overhead)"]["total_ns"] == 1_000_000


def test_a_sync_goes_to_the_device_that_drained_as_it_returned(summarize):
    summary = summarize(
        *(launch(0, 1, 1), kernel("big", 2, 5000, 1), launch(2, 3, 2), kernel("small", 4, 500, 2, device=1)),
        *(call("cudaDeviceSynchronize", 10, 5005, 3), call("cuCtxSynchronize", 11, 5004, 4)),
        *(launch(6990, 6995, 5), kernel("next", 7000, 7001, 5)),
    )
    assert explained(summary) == {"cudaDeviceSynchronize": (None, 1, 4_995_000, 2_000_000, "big")}


def test_a_slow_allocation_and_a_wait_for_unrecorded_work_blame_no_kernel(summarize):
    events = (
        launch(0, 1, 1),
        kernel("k", 2, 20, 1),
        call("cudaMalloc", 5, 900, 2),
        call("cudaDeviceSynchronize", 910, 6000, 3),
    )
    found = explained(summarize(*events, launch(6000, 6001, 4), kernel("k", 6002, 6003, 4)))
    assert (found["cudaMalloc"][3:], found["cudaDeviceSynchronize"][3:]) == ((0, None), (0, "unresolved"))


def test_without_sync_events_a_collective_is_still_found_behind_a_wait():
    summary = summary_of(shared("traces/v100_dlrm_rank1.json.gz"))
    assert "SendRecv" in max(summary["syncs"], key=lambda row: row["blocked_ns"])["waited_for"]
    assert "SendRecv" in summary["critical_path"]["rows"][0]["name"]
    assert "on timing alone" in " ".join(summary["notices"])


@pytest.mark.parametrize(
    ("category", "launches", "waits"),
    [
        ("xpu_runtime", "urEnqueueKernelLaunch", "urQueueFinish"),
        ("hpu_op", "synLaunch", "synStreamSynchronize"),
    ],
)
def test_other_devices_go_through_the_same_model(summarize, category, launches, waits):
    summary = summarize(
        *(op("aten::mm", 0, 60), event(category, launches, 1, 2, correlation=1), kernel("gemm", 3, 50, 1)),
        event(category, waits, 4, 51, correlation=2),
    )
    assert (summary["devices"][0]["backend"], summary["ops"][0]["device_self_ns"]) == (category[:3], 47_000)
    assert explained(summary) == {waits: ("aten::mm", 1, 47_000, 0, "gemm")}
