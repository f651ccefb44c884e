"""The overview's lines on devices: their load, where the time went, and what bounds a step."""

from collections.abc import Iterator, Mapping

from pprof_run.analysis.summary import Summary
from pprof_run.exporters.terminal.short_names import short_kernel_name, short_op_name
from pprof_run.model.results.rows import BreakdownRow, DeviceRow
from pprof_run.model.text import duration_text, listed, size_text

IDLE_CAUSES = {
    "idle_data_ns": "loading data",
    "idle_in_sync_ns": "host in a sync",
    "idle_after_sync_ns": "drained by a sync",
    "idle_host_ns": "host too slow to launch",
    "idle_stream_wait_ns": "waiting on a stream",
    "idle_launch_delay_ns": "launch delay",
    "idle_unresolved_ns": "queued work held back (unresolved)",
    "idle_profiler_ns": "profiler",
}
_PARTS = {
    "compute_ns": "compute",
    "communication_ns": "communication",
    "copy_ns": "copies",
    "idle_ns": "idle",
}
_MOST_DEVICES = 4
_ON_HOST = ("op", "scope", "host", "profiler")
_NAME_WIDTH = 40


def device_overview(summary: Summary) -> Iterator[tuple[str, str]]:
    if not summary.devices:
        yield "Device", "not collected" if summary.devices is None else "did no work"
        yield from _gauges(summary)
        return
    for position, row in enumerate(summary.devices[:_MOST_DEVICES]):
        share = f" ({row.busy_ns / row.span_ns:.0%})" if row.span_ns else ""
        load = f"busy {duration_text(row.busy_ns)} of {duration_text(row.span_ns)}{share}"
        load += " in the traced steps" * (summary.coverage.traced_steps is not None)
        yield "" if position else "Device", f"{_name(summary, row)} {load}" + f", {row.name}" * bool(row.name)
    if len(summary.devices) > _MOST_DEVICES:
        yield "", f"and {len(summary.devices) - _MOST_DEVICES:,} more, listed by --format json"
    yield from _gauges(summary)
    yield from _breakdown(summary)
    if summary.kernel_classes and summary.kernel_classes[0].name != "other":
        yield "Kernels", _shares({row.name: row.total_ns for row in summary.kernel_classes})
    if (path := summary.critical_path) and path.rows:
        sides = dict.fromkeys(("host", "device", "waits"), 0)
        for each in path.rows:
            sides["host" if each.kind in _ON_HOST else "waits" if each.kind == "wait" else "device"] += (
                each.total_ns
            )
        top = path.rows[0]
        name = (short_op_name if top.kind in _ON_HOST else short_kernel_name)(top.name, _NAME_WIDTH)
        yield "Bound by", f"{_shares(sides)}; most of all {name} {top.total_ns / path.total_ns:.0%}"
    if summary.sync_events:
        yield "Sync events", ", ".join(f"{count:,} {kind}" for kind, count in summary.sync_events.items())


def _name(summary: Summary, row: DeviceRow) -> str:
    several_ranks = len({each.rank for each in summary.devices or ()}) > 1
    return f"{row.backend or 'device'}:{row.device}" + (f" of rank {row.rank}" if several_ranks else "")


def _gauges(summary: Summary) -> Iterator[tuple[str, str]]:
    cuda = [row for row in summary.devices or () if row.backend == "cuda"]
    named = [(_name(summary, row), row) for row in cuda] + [
        (row.name or "a GPU", row) for row in summary.untraced_devices
    ]
    # Of many devices, those that were held back matter most.
    if len(named) > _MOST_DEVICES:
        named.sort(key=lambda each: -(each[1].throttled_ns or 0))
    lines = [f"{name} {text}" for name, row in named if (text := _readings(row))][:_MOST_DEVICES]
    if summary.gauges_failure:
        lines.append(f"{'partly missing' if lines else 'not collected'}: {summary.gauges_failure}")
    elif cuda and not lines and summary.run.collector:
        lines.append("not collected")
    for position, line in enumerate(lines):
        yield "" if position else "Gauges", line


def _readings(row: DeviceRow) -> str:
    means = {
        "% utilized": row.mean_utilization_percent,
        " W": row.mean_power_watts,
        " MHz": row.mean_clock_mhz,
    }
    parts = [f"{value:,}{unit}" for unit, value in means.items() if value is not None]
    if row.peak_memory_bytes is not None:
        parts.append(f"peak memory {size_text(row.peak_memory_bytes)}")
    if row.throttled_ns:
        parts.append(
            f"throttled for {duration_text(row.throttled_ns)} by {listed(row.throttle_reasons or [])}"
        )
    return ", ".join(parts)


def steady_breakdown(summary: Summary) -> list[BreakdownRow]:
    """Of all devices, in the steady steps if there are any."""
    steady = set(summary.steps.index[summary.steps.steady].tolist()) if summary.steps else set()
    rows = summary.breakdown or []
    return [row for row in rows if row.step in steady] or [row for row in rows if row.step is None]


def _breakdown(summary: Summary) -> Iterator[tuple[str, str]]:
    rows = steady_breakdown(summary)
    in_steps = any(row.step is not None for row in rows)
    label = ("In a kept step" if summary.run.holes else "In a step") if in_steps else "In that time"

    def total(field: str) -> int:
        return sum(getattr(row, field) for row in rows)

    if total("wall_ns"):
        yield label, _shares({name: total(field) for field, name in _PARTS.items()})
    if total("idle_ns"):
        yield "Idle because", _shares({name: total(field) for field, name in IDLE_CAUSES.items()})
    if communication := total("all_communication_ns"):
        yield (
            "Overlap",
            f"compute hides {1 - total('communication_ns') / communication:.0%} of the communication",
        )


def _shares(amounts: Mapping[str, int]) -> str:
    """Largest first, without those that round to nothing."""
    whole = sum(amounts.values()) or 1
    ranked = sorted(amounts.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {amount / whole:.0%}" for name, amount in ranked if amount / whole > 0.005)
