"""Each rule fires on its fault, and is silent on the mended twin.

The CPU's rules meet real programs here, with faults far above any noise. Their thresholds are tested on
hand-built traces, and their predicted savings in benchmarks/savings.py.
"""

import pytest

from support import made_up, warm
from support.commands import ROOT
from support.made_up import call, copy, event, kernel, launch, op, scope
from support.shared import shared

# With all of torch to look through, as in a new process.
FAULTS = (ROOT / "examples" / "faults.py").read_text().replace("import gc", "import gc; gc.unfreeze()")
STEP_US = 10_000


def rules(summary):
    return [finding["rule"] for finding in summary["findings"]]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("input-bound", "in enumerate(batches)"),
        ("tiny-ops", "for cell in cells"),
        ("recompile", "forward(batch)"),
        ("untraced-time", "forward(batch)"),
        ("gc-pause", "gc.collect()"),
        ("slow-step", "forward(batch)"),
        ("memory-growth", "history.append"),
    ],
)
def test_a_fault_and_its_twin(shell, fault, code):
    flags = ["--memory"] * (fault == "memory-growth")
    faulty = shell.profile(FAULTS, *flags, arguments=[fault], imported=warm.COMPILER)
    (finding,) = (each for each in faulty.summary["findings"] if each["rule"] == fault)
    path, _, line = finding["where"].rpartition(":")
    assert path == str(shell.folder / "program.py") and code in FAULTS.splitlines()[int(line) - 1]
    assert finding["message"] and finding["advice"] and (finding["cost_ns"] > 0) == (fault != "memory-growth")
    assert faulty.stderr.index(fault) < faulty.stderr.index("Program ")
    assert shell.summarize("trace.json")["findings"] == faulty.summary["findings"]
    mended = shell.profile(FAULTS, *flags, arguments=[fault, "mended"], imported=warm.COMPILER)
    assert fault not in rules(mended.summary)
        shell.profile(FAULTS, *flags, arguments=[fault, "mended"], imported=warm.COMPILER).summary
    )


def test_a_hidden_sync_and_its_twin_on_the_simulated_device(sim_shell):
    source = """
        import sys, sim, torch, pprof_run
        sim.init()
        x = torch.ones(1, device="sim")
        for _ in range(20):
            for _ in range(30):
                sim.launch("work", 100)
                if sys.argv[1] == "faulty":
                    x.item()
            pprof_run.step()
    """
    findings = sim_shell.profile(source, arguments=["faulty"]).summary["findings"]
    (finding,) = (each for each in findings if each["rule"] == "hidden-sync")
    assert finding["code"] == "x.item()" and "30 times a step" in finding["message"]
    assert "hidden-sync" not in rules(sim_shell.profile(source, arguments=["mended"]).summary)


def steps(make, count=8):
    """`make` gives one step's events from its start and its first free correlation id."""
    return [
        each
        for at in range(count)
        for each in (
            scope(f"ProfilerStep#{at}", at * STEP_US, (at + 1) * STEP_US),
            *make(at * STEP_US, 1000 * at + 1),
        )
    ]


def working(start, end):
    return op("aten::mm", start, end)


def test_a_healthy_run_says_so(trace_of):
    healthy = trace_of(*steps(lambda t, _: [working(t + 5, t + 9900)]))
    assert made_up.summary_of(healthy)["findings"] == []
    assert made_up.export("table", healthy).startswith("No findings")


def test_findings_are_ranked_by_their_cost_in_a_step(summarize):
    loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    found = summarize(
        *steps(
            lambda t, _: [
                scope(loader, t, t + 3000),
                working(t + 3000, t + 4000),
                op("aten::add", t + 9000, t + STEP_US),
            ]
        )
    )
    assert [(each["rule"], each["cost_ns"]) for each in found["findings"]] == [
        ("untraced-time", 5_000_000),
        ("input-bound", 3_000_000),
    ]
    assert "between aten::mm and aten::add" in found["findings"][0]["message"]


def test_a_wait_for_data_that_the_device_fills_costs_nothing(summarize):
    def step(t, i):
        return [
            launch(t, t + 5, i),
            kernel("k", t + 10, t + 9990, i),
            scope("enumerate(DataLoader)#x", t + 20, t + 9000),
        ]

    assert summarize(*steps(step))["findings"] == []


def test_start_up_is_no_finding(summarize):
    update = "Optimizer.step#SGD.step"
    events = [op("aten::empty", 0, 1)]
    for at in range(8):
        start = 5_000_000 + at * STEP_US
        events += [
            working(start, start + 9000),
            scope(update, start + 9000, start + STEP_US),
            op("aten::add_", start + 9001, start + 9999),
        ]
    assert summarize(*events)["findings"] == []


def test_a_slow_step_says_what_differs(summarize):
    events, start = [], 0
    for at in range(30):
        extra = 300_000 * (at == 17)
        events += [
            scope(f"ProfilerStep#{at}", start, start + STEP_US + extra),
            working(start, start + STEP_US),
        ]
        events += [op("aten::sort", start + STEP_US, start + STEP_US + extra)] * bool(extra)
        start += STEP_US + extra
    (finding,) = summarize(*events)["findings"]
    assert (finding["rule"], finding["cost_ns"]) == ("slow-step", 10_000_000)
    assert (
        "Step 17 took 310 ms" in finding["message"] and "300 ms more goes to aten::sort" in finding["message"]
    )


@pytest.mark.parametrize(("length", "expected"), [(5, ["launch-bound"]), (99, [])])
def test_launch_bound(summarize, length, expected):
    def step(t, i):
        for at in range(100):
            start = t + 100 * at
            yield from (op(f"aten::op{at % 20}", start, start + 95), launch(start + 1, start + 9, i + at))
            yield kernel("k", start + 10, start + 10 + length, i + at)

    assert rules(summarize(*steps(step))) == expected


@pytest.mark.parametrize(
    ("memory", "returns", "expected"), [("Pageable", 3000, ["blocking-copy"]), ("Pinned", 10, [])]
)
def test_blocking_copy(summarize, memory, returns, expected):
    def step(t, i):
        yield from (op("aten::to", t, t + returns + 1), call("cudaMemcpyAsync", t, t + returns, i))
        yield copy(f"HtoD ({memory} -> Device)", t + 20, t + 2990, i, bytes=1 << 25)
        yield from (working(t + returns + 2, t + STEP_US), launch(t + returns + 5, t + returns + 9, i + 1))
        yield kernel("k", t + 3020, t + STEP_US, i + 1)

    assert rules(summarize(*steps(step))) == expected


@pytest.mark.parametrize(
    ("name", "major", "advice"),
    [
        ("ampere_sgemm_128x64_nn", 8, "autocast"),
        (
            "sm90_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4",
            9,
            "autocast",
        ),
        ("cutlass_75_tensorop_f16_s1688gemm_f16_128x128_tn_align1", 8, "multiple of 8"),
        ("cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4", 8, None),
        ("ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_tn", 8, None),
        ("maxwell_sgemm_128x64_nn", 6, None),
    ],
)
def test_no_tensor_cores(trace_of, name, major, advice):
    events = steps(
        lambda t, i: [working(t, t + STEP_US), launch(t + 1, t + 5, i), kernel(name, t + 9, t + STEP_US, i)]
    )
    findings = made_up.summary_of(trace_of(*events, deviceProperties=[{"computeMajor": major}]))["findings"]
    assert [(each["rule"], advice in each["advice"]) for each in findings] == [
        ("no-tensor-cores", True)
    ] * bool(advice)


@pytest.mark.parametrize(("starts", "expected"), [(6000, ["exposed-communication"]), (1000, [])])
def test_exposed_communication(summarize, starts, expected):
    def step(t, i):
        yield from (working(t, t + STEP_US), launch(t + 1, t + 5, i), launch(t + 6, t + 9, i + 1))
        yield kernel("k", t + 10, t + 6000, i)
        yield kernel("ncclDevKernel_AllReduce", t + starts, t + starts + 3990, i + 1, stream=9)

    assert rules(summarize(*steps(step))) == expected


@pytest.mark.parametrize(("arrival", "expected"), [(3000, ["straggler"]), (9000, [])])
def test_a_wait_for_a_straggler_is_not_called_exposed_communication(trace_of, arrival, expected):
    def rank(number, ready):
        events = steps(
            lambda t, _: [
                working(t, t + ready),
                event("user_annotation", "gloo:all_reduce", t + ready, t + 9900, tid=5),
            ]
        )
        return trace_of(*events, name=f"{number}.json", distributedInfo={"rank": number})

    assert rules(made_up.summary_of(rank(0, arrival), rank(1, 9200))) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a100_ddp_nccl"], {"launch-bound"}),
        (["b200_llm_stacks"], {"launch-bound"}),
        (["cpu_only"], set()),
        (["mi300_triton"], set()),
        (["a100_alexnet_sync"], set()),
        (["v100_old_schema"], {"no-tensor-cores", "blocking-copy"}),
        (
            ["v100_dlrm_rank0", "v100_dlrm_rank1"],
            {"straggler", "exposed-communication", "launch-bound", "blocking-copy"},
        ),
    ],
)
def test_real_traces(names, expected):
    assert set(rules(made_up.summary_of(*(shared(f"traces/{name}.json.gz") for name in names)))) == expected
