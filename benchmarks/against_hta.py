"""Our device figures beside Holistic Trace Analysis's, on the real traces.

Usage: python benchmarks/against_hta.py

HTA 0.5.0 rounds to whole microseconds, and counts sync events as work. Three figures mean other things there:
- Idle for want of a launch sums each stream's gaps, even while another stream works. Ours is the device's.
- Copy bandwidth averages each copy's rate. We divide bytes by time.
- The critical path lacks the host's time before the first op and between ops.
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import PPROF_SUMMARY, SHARED, python_with_hta, run

TRACES = (
    "v100_dlrm_rank0",
    "v100_dlrm_rank1",
    "v100_memory_large",
    "a100_ddp_nccl",
    "a100_multi_stream_sync",
)


def htas_figures(trace: str) -> dict[str, float]:
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_files={0: trace}, trace_dir="/", include_last_profiler_step=True)
    time = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    queues = analysis.get_queue_length_summary([0])
    delays = analysis.get_cuda_kernel_launch_stats([0], visualize=False)[0]["launch_delay"]
    idle = analysis.get_idle_time_breakdown([0], visualize=False)[0]
    overlap = analysis.get_comm_comp_overlap(visualize=False).iloc[0]["comp_comm_overlap_pctg"]
    return {
        "compute, us": time["compute_time(us)"],
        "exposed communication and copies, us": time["non_compute_time(us)"],
        "idle, us": time["idle_time(us)"],
        "idle for want of a launch, us": idle[idle["idle_category"] == "host_wait"]["idle_time"].sum(),
        "communication hidden, %": overlap,
        "longest launch delay, us": delays.max(),
        "deepest queue": queues[("queue_length", "max")].max(),
    }


def our_figures(summary: dict) -> dict[str, float]:
    whole = summary["breakdown"][0]
    for_the_host = ("idle_host_ns", "idle_data_ns", "idle_in_sync_ns", "idle_after_sync_ns")
    communication = whole["all_communication_ns"]
    return {
        "compute, us": whole["compute_ns"] / 1000,
        "exposed communication and copies, us": (whole["communication_ns"] + whole["copy_ns"]) / 1000,
        "idle, us": whole["idle_ns"] / 1000,
        "idle for want of a launch, us": sum(whole[part] for part in for_the_host) / 1000,
        "communication hidden, %": 100 * (1 - whole["communication_ns"] / communication)
        if communication
        else float("nan"),
        "longest launch delay, us": max(row["max_launch_delay_ns"] or 0 for row in summary["streams"]) / 1000,
        "deepest queue": max(row["max_queue_depth"] or 0 for row in summary["streams"]),
    }


def main() -> None:
    summarize = [PPROF_SUMMARY, "--format=json"]
    with tempfile.TemporaryDirectory() as scratch:
        for name in TRACES:
            trace = SHARED / "traces" / f"{name}.json.gz"
            ours = our_figures(json.loads(run([*summarize, trace], Path(scratch)).output))
            output = run([python_with_hta(), __file__, "--as-hta", trace], Path(scratch)).output
            print(f"{name:<42}{'ours':>14}{'HTA':>14}")
            for figure, theirs in json.loads(output.splitlines()[-1]).items():
                print(f"  {figure:<40}{ours[figure]:>14,.1f}{theirs:>14,.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-hta"]:
        print(json.dumps({figure: float(value) for figure, value in htas_figures(sys.argv[2]).items()}))
    else:
        main()
