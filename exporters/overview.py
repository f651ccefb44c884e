"""The lines that open the table: what ran, its steps and its devices."""

import os
import shlex
import signal
from collections import Counter
from collections.abc import Iterator

from pprof_run.analysis.summary import Summary
from pprof_run.exporters.device_overview import device_overview
from pprof_run.model.text import count_of, duration_text, size_text

_MOST_LISTED = 4


def overview(summary: Summary) -> Iterator[tuple[str, str]]:
    """Pairs of a label and its text."""
    if summary.run.command:
        yield "Program", shlex.join(summary.run.command)
    yield "Run", _run(summary)
    yield "Recorded", _recorded(summary)
    yield "Steps", _steps(summary)
    if compiled := summary.compilation:
        recompiles = count_of(compiled.recompiles, "recompile")
        again = f", of which {duration_text(compiled.recompile_ns)} in {recompiles}"
        yield "Compiling", duration_text(compiled.total_ns) + (again if compiled.recompiles else "")
    yield from device_overview(summary)
    yield from _memory(summary)
    if in_flight := Counter(event.name for event in summary.run.in_flight):
        more = len(in_flight) - _MOST_LISTED
        yield (
            "In flight",
            ", ".join(list(in_flight)[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else ""),
        )


def _run(summary: Summary) -> str:
    parts, status = [duration_text(summary.wall_ns)], summary.run.exit_status
    if status is not None:
        names = {int(number): number.name for number in signal.Signals}
        parts.append(
            f"exit status {status}" if status >= 0 else f"killed by {names.get(-status, f'signal {-status}')}"
        )
    if len(summary.processes) > 1:
        parts.append(count_of(len(summary.processes), "process", "processes"))
    if peaks := [process.peak_rss_bytes for process in summary.processes if process.peak_rss_bytes]:
        parts.append(
            f"peak memory {size_text(max(peaks))}" + (" in one" if len(summary.processes) > 1 else "")
        )
    return ", ".join(parts)


def _recorded(summary: Summary) -> str:
    run, parts = summary.run, [count_of(summary.events, "event")]
    if run.scopes and run.scopes != ["all"]:
        parts.append(f"only --scopes={','.join(run.scopes)}")
    if not run.ops_collected:
        parts.append("ops not collected")
    if run.collector:
        parts.append(f"{run.collector} collector, torch {run.torch_version}")
    return ", ".join(parts)


def _steps(summary: Summary) -> str:
    steps = summary.steps
    if steps is None:
        return "not collected"
    if steps.median_ns is None or steps.slowest is None:
        return "none found (no ProfilerStep range and no optimizer step)"
    if len(steps) == 1:
        return f"1, of {duration_text(steps.median_ns)}"
    text = f"{len(steps):,}, median {duration_text(steps.median_ns)}"
    text += (
        f", slowest {duration_text(int(steps.durations[steps.slowest - steps.first]))} (step {steps.slowest})"
    )
    apart = [f"{steps.steady.start} warm-up"] * bool(steps.steady.start) + ["a stub"] * (
        steps.steady.stop < len(steps)
    )
    return text + (f", without {' and '.join(apart)}" if apart else "")


def _memory(summary: Summary) -> Iterator[tuple[str, str]]:
    for position, row in enumerate((summary.memory or [])[:_MOST_LISTED]):
        parts = sorted(
            ((size, name.replace("_", " ")) for name, size in row.at_peak.items() if size), reverse=True
        )
        owner = f" of process {row.pid}" if len(summary.processes) > 1 else ""
        split = ", ".join(f"{name} {size_text(size)}" for size, name in parts)
        yield "" if position else "Memory", f"{row.device}{owner} peak {size_text(row.peak_bytes)}: {split}"
    for row in summary.memory or ():
        for failure in row.out_of_memory[-1:]:
            place = (
                " at ".join(filter(None, (failure.op, os.path.basename(failure.where or ""))))
                or "the program"
            )
            times = f" ({len(row.out_of_memory):,} times in all)" if len(row.out_of_memory) > 1 else ""
            yield "No memory", f"{place} asked {row.device} for {size_text(failure.bytes)}{times}"
