"""Checks the stand-in itself against Kineto, its own counts, and what CUPTI's headers say."""

import json
import os
import signal
import textwrap
from collections import Counter

import pytest
from stand_in import truth

from support.commands import ROOT, complete_events

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(os.environ.get("STAND_IN") != "1", reason="not under scripts/stand-in"),
]

PRELUDE = """
import json, os, signal, threading, time
from stand_in.cupti_client import *
def show(*values): print(json.dumps(values), flush=True)
"""


@pytest.fixture
def run(shell):
    """Gives what the program showed, and the truth of its first process."""

    def run(source, status=0, **knobs):
        shell.write("program.py", PRELUDE + textwrap.dedent(source))
        prefix = shell.folder / "truth"
        paths = {
            "PYTHONPATH": ROOT / "tests",
            "STAND_IN_TRUTH": prefix,
            "STAND_IN_BOARD": shell.folder / "board",
        }
        with shell.start("python", "program.py", env=paths | knobs) as process:
            try:
                output, errors = process.communicate(timeout=120)
            finally:
                process.kill()
        assert process.returncode == status, errors
        shown = [json.loads(line) for line in output.splitlines() if line.startswith("[")]
        return shown, truth.read_all(prefix).get(process.pid)

    return run


def test_kineto_sees_all_that_happened(run, shell):
    source = """
        import torch, torch.distributed as dist
        syncs = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
        with torch.profiler.profile(experimental_config=syncs) as profile:
            model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)).cuda()
            optimizer = torch.optim.AdamW(model.parameters())
            for batch in torch.utils.data.DataLoader(torch.ones(4, 8), 2, num_workers=1, pin_memory=True):
                x = batch.cuda(non_blocking=True)
                model(x).sum().backward()
                optimizer.step()
            show(x.to("cuda:1").neg().shape, x.to("cuda:1").cpu().sum().item())

            graph, side, event = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.Event()
            with torch.cuda.graph(graph):
                copy, stream = x.clone(), c_void_p(torch.cuda.current_stream().cuda_stream)
                runtime.cudaMemsetAsync(c_void_p(copy.data_ptr()), 0, c_size_t(4), stream)
                copy.cos()
            graph.replay()
            graph.replay()
            torch.cuda._sleep(20_000_000)
            event.record()
            side.wait_event(event)
            with torch.cuda.stream(side):
                x.sin()
            event.synchronize()

            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
            dist.all_reduce(x)
            dist.broadcast(x, 0)
            dist.all_gather([torch.empty_like(x)], x)
            dist.destroy_process_group()
        profile.export_chrome_trace("trace.json")
    """
    shown, happened = run(source)
    events = complete_events(shell.folder / "trace.json")
    counts = Counter(event["cat"] for event in events)
    assert shown == [[[2, 8], 16.0]]
    assert (counts["kernel"], counts["gpu_memcpy"]) == (happened.kernels, happened.copies)
    assert counts["gpu_memset"] == happened.memsets == 2

    def named(part, category="kernel"):
        return [event for event in events if event["cat"] == category and part in event["name"]]

    calls = {e["args"]["correlation"]: e for e in events if e["cat"] in ("cuda_runtime", "cuda_driver")}
    assert all(kernel["ts"] > calls[kernel["args"]["correlation"]]["ts"] for kernel in named(""))
    assert [calls[kernel["args"]["correlation"]]["name"] for kernel in named("cos_")] == [
        "cudaGraphLaunch"
    ] * 2
    assert {calls[kernel["args"]["correlation"]]["name"] for kernel in named("gemm")} == {"cuLaunchKernel"}
    assert [kernel["args"]["device"] for kernel in named("neg_")] == [1]
    assert len(named("PtoP", "gpu_memcpy")) == len(named("Pinned -> Device", "gpu_memcpy")) == 2

    (spin,), (sine,) = named("spin_kernel"), named("::sin_")
    assert spin["dur"] == pytest.approx(10_000, rel=0.01)
    assert sine["ts"] > spin["ts"] + spin["dur"]
    assert {e["name"] for e in named("", "cuda_sync")} == {
        "Context Sync", "Stream Sync", "Event Sync", "Stream Wait Event",
    }  # fmt: skip

    collectives = {kernel["args"]["Collective name"]: kernel["name"] for kernel in named("nccl")}
    assert set(collectives) == {"allreduce", "broadcast", "all_gather"}
    assert collectives["allreduce"].startswith("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgs")


def test_an_unfinished_kernel_holds_its_buffer_and_a_forced_flush_loses_it(run):
    source = """
        client = Client(KERNEL, buffer_bytes=10 * 216)
        launch(1e6, new_stream())
        launch(times=24)
        runtime.cudaStreamSynchronize(None)
        while len(client.kernels()) < 10:  # the one full buffer that is finished comes unasked
            time.sleep(0.01)
        for flags in (0, FORCED):
            cupti.cuptiActivityFlushAll(flags)
            show(len(client.kernels()), sum(kernel.start == kernel.end == 0 for kernel in client.kernels()))
        order = [kernel.correlation for kernel in client.kernels()]
        show(order == sorted(order), threading.get_ident() in client.delivering_threads)
    """
    shown, happened = run(source)
    assert shown == [[15, 0], [25, 1], [False, False]]
    assert (happened.kernels, happened.forced_flushes, happened.unfinished_records) == (25, 1, 1)


def test_buffers_are_per_thread_and_go_to_the_latest_client(run):
    source = """
        first = Client(KERNEL)
        launch(times=3)
        thread = threading.Thread(target=launch, args=(1e6, new_stream()))
        thread.start()
        thread.join()
        runtime.cudaStreamSynchronize(None)
        second = Client()
        cupti.cuptiActivityFlushAll(0)
        show(len(first.buffers), len(first.kernels()), len(second.kernels()))
    """
    assert run(source)[0] == [[2, 0, 3]]


def test_a_wait_names_the_latest_recording_and_events_get_stamps_only_if_asked(run):
    source = """
        client, event = Client(EVENT, SYNC), c_void_p()
        runtime.cudaEventCreate(byref(event))
        for _ in range(2):
            runtime.cudaEventRecord(event, None)
            runtime.cudaEventSynchronize(event)
            cupti.cuptiActivityEnableCudaEventDeviceTimestamps(1)
        cupti.cuptiActivityFlushAll(0)
        show(*[(stamp > 0, sync_id) for stamp, sync_id in client.fields(EVENT, "40xQQ")])
        show(*[sync_id for sync_id, in client.fields(SYNC, "40xQ")])
    """
    shown, happened = run(source)
    assert shown == [[[False, 1], [True, 2]], [1, 2]]
    assert (happened.event_syncs, happened.timestamped_events) == (2, 1)
    assert happened.event_timestamps_in_effect


def test_drops_and_refusals(run):
    source = """
        client = Client(KERNEL, SYNC)
        launch(times=10)
        runtime.cudaDeviceSynchronize()
        cupti.cuptiActivityFlushAll(0)
        show(client.results, len(client.kernels()), dropped(), dropped())
        client.buffer_bytes = 0
        launch(times=4)
        version, handle = c_uint32(), c_void_p()
        cupti.cuptiGetVersion(byref(version))
        show(dropped(), version.value, [cupti.cuptiSubscribe(byref(handle), None, None) for _ in range(2)])
    """
    knobs = {"STAND_IN_DROP_EVERY": "5", "STAND_IN_REFUSE": "cuptiActivityEnable:38"}
    shown, happened = run(source, STAND_IN_CUPTI_VERSION="17", **knobs)
    assert shown == [[[0, 35], 8, 2, 0], [4, 17, [0, 39]]]
    assert (happened.dropped_records, happened.device_syncs) == (6, 1)


@pytest.mark.parametrize(
    ("garbled", "expected"), [("", [True, True]), ("times", [False, True]), ("correlation", [True, False])]
)
def test_garbled_kernels(run, garbled, expected):
    source = """
        client, began = Client(KERNEL, DRIVER), time.time_ns()
        launch()
        runtime.cudaDeviceSynchronize()
        cupti.cuptiActivityFlushAll(0)
        (kernel,) = client.kernels()
        show(began < kernel.start < kernel.end < time.time_ns(),
             (307, kernel.correlation) in client.fields(DRIVER, "4xI24xI"))
    """
    assert run(source, STAND_IN_GARBLE=garbled)[0] == [expected]


def test_a_device_wide_sync_from_another_thread_spoils_a_capture(run):
    source = """
        stream, graph = new_stream(), c_void_p()
        runtime.cudaStreamBeginCapture(stream, 0)
        thread = threading.Thread(target=lambda: show(runtime.cudaDeviceSynchronize()))
        thread.start()
        thread.join()
        show(runtime.cudaStreamEndCapture(stream, byref(graph)))
    """
    shown, happened = run(source)
    assert (shown, happened.invalidated_captures) == ([[900], [901]], 1)


def test_a_forked_child_has_no_device_and_its_flush_hangs(run):
    source = """
        client = Client(KERNEL)
        launch()
        if not (child := os.fork()):
            show(runtime.cudaDeviceSynchronize())
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            cupti.cuptiActivityFlushAll(0)
            os._exit(0)
        show(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(source)[0] == [[3], [-signal.SIGALRM]]


def test_the_truth_outlasts_sigkill(run):
    source = """
        launch(times=7)
        runtime.cudaDeviceSynchronize()
        time.sleep(0.002)
        launch(10)
        launch(1e6)
        show(time.monotonic_ns())
        os.kill(os.getpid(), signal.SIGKILL)
    """
    ((died,),), happened = run(source, status=-signal.SIGKILL)
    assert [happened.kernels_finished_by(died + seconds * 10**9) for seconds in (-10, 0, 11)] == [0, 7, 8]
    assert happened.kernels == 9


def test_nvml_follows_another_process_on_a_renumbered_device(run):
    source = """
        import pynvml
        ready, tell = os.pipe()
        if not (child := os.fork()):
            os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-b1b1"
            runtime.cudaMalloc(byref(c_void_p()), c_size_t(1 << 30))
            launch(1e6)
            os.write(tell, b".")
            time.sleep(60)
        os.read(ready, 1)
        pynvml.nvmlInit()
        time.sleep(0.1)
        for device in map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1)):
            show(pynvml.nvmlDeviceGetUUID(device)[:8],
                 pynvml.nvmlDeviceGetUtilizationRates(device).gpu,
                 pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2).used >> 20,
                 pynvml.nvmlDeviceGetCurrentClocksEventReasons(device),
                 [process.pid == child for process in pynvml.nvmlDeviceGetComputeRunningProcesses(device)])
        os.kill(child, signal.SIGKILL)
    """
    shown, _ = run(source, STAND_IN_THROTTLE="1:0x4")
    assert shown == [["GPU-a0a0", 0, 0, 1, []], ["GPU-b1b1", 100, 1536, 4, [True]]]
