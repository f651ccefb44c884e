"""What the table shows of each kind of row."""

import os
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from pprof_run.exporters.terminal.device_overview import IDLE_CAUSES
from pprof_run.exporters.terminal.short_names import elide, short_kernel_name, short_op_name
from pprof_run.exporters.terminal.syncs import how_often, recurs, sync_detail, sync_place
from pprof_run.model.results import rows
from pprof_run.model.text import duration_text, rate_text, size_text

Columns = dict[str, str | Callable[[Any], object]]  # by heading: a field, or a function of the row


class Section(NamedTuple):
    title: str
    label: Callable[[Any], str]
    columns: Columns
    shorten: Callable[[str, int], str] = elide
    share_of: str | None = None
    detail: Callable[[Any, int], str] | None = None  # a second line, given its width


def _cut_end(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _of_rank(row: Any) -> str:
    return "" if row.rank is None else f"rank {row.rank}, "


def _per_step(each_ns: int | None, all_ns: int | None) -> str | None:
    return (
        f"{duration_text(each_ns)} a step"
        if each_ns
        else f"{duration_text(all_ns)} in all"
        if all_ns
        else None
    )


def _copy(row: rows.CopyRow) -> str:
    blocking = {True: "blocking", False: "async", None: None}[row.blocking]
    return ", ".join(filter(None, (row.direction, row.memory, blocking)))


def _wait(row: rows.StreamWaitRow) -> str:
    source = "an unresolved event" if row.on_stream is None else f"stream {row.on_stream}"
    return f"{_of_rank(row)}stream {row.stream} on {source}"


def _idle_causes(row: rows.BreakdownRow, width: int) -> str:
    ranked = sorted(((getattr(row, field), name) for field, name in IDLE_CAUSES.items()), reverse=True)
    shown = [*ranked[:2], (sum(ns for ns, _ in ranked[2:]), "other")]
    return elide(
        "idle: " + (", ".join(f"{name} {duration_text(ns)}" for ns, name in shown if ns) or "never"), width
    )


_NAME = attrgetter("name")
_TIMES: Columns = {"calls": "calls", "total": "total_ns"}
_FORWARD_AND_BACKWARD: Columns = {
    "ops": "calls",
    "forward": "total_ns",
    "backward": "backward_ns",
    "dev fwd": "device_total_ns",
    "dev bwd": "device_backward_ns",
}
_SYNCS = Section(
    "Syncs",
    sync_place,
    {"calls": "calls", "blocked": "blocked_ns", "then idle": "idle_after_ns"},
    short_op_name,
    detail=sync_detail,
)
# For the default screen, where a recurring sync's figures are per step.
SYNCS_PER_STEP = _SYNCS._replace(
    columns={
        "calls": how_often,
        "blocked": lambda row: duration_text(row.blocked_per_step_ns if recurs(row) else row.blocked_ns),
        "then idle": lambda row: duration_text(row.idle_per_step_ns if recurs(row) else row.idle_after_ns),
    }
)
SECTIONS = {
    "op": Section(
        "Ops", _NAME, {**_TIMES, "self": "self_ns", "dev self": "device_self_ns"}, short_op_name, "self_ns"
    ),
    "scope": Section(
        "Scopes",
        _NAME,
        {
            **_TIMES,
            "self": "self_ns",
            "backward": lambda row: duration_text(row.backward_ns) if row.backward_ns else None,
            "dev total": "device_total_ns",
            "+ autograd": lambda row: (
                duration_text(row.autograd_device_ns) if row.autograd_device_ns else None
            ),
        },
    ),
    "kernel": Section("Kernels", _NAME, _TIMES, short_kernel_name, "total_ns"),
    "work": Section("Device work", _NAME, _TIMES, short_kernel_name, "total_ns"),
    "class": Section("Kernel classes", _NAME, _TIMES, share_of="total_ns"),
    "sync": _SYNCS,
    "step": Section("Steps", lambda row: f"step {row.step}", {"total": "total_ns", "phase": "phase"}),
    "rank": Section(
        "Ranks",
        lambda row: (
            (f"process {row.pid}" if row.rank is None else f"rank {row.rank}") + ", straggler" * row.straggler
        ),
        {
            "steps": "steps",
            "median": "median_ns",
            "in collectives": lambda row: _per_step(row.collective_per_step_ns, row.collective_ns),
            "waiting for data": lambda row: _per_step(row.data_per_step_ns, row.data_ns),
        },
    ),
    "thread": Section(
        "Threads",
        _NAME,
        {"pid": "pid", "tid": "tid", "calls": "calls", "self": "self_ns", "dev self": "device_self_ns"},
    ),
    "shape": Section(
        "Shapes",
        lambda row: f"{row.name} {row.shapes.replace(', []', '').replace(' ', '')[1:-1]}",
        {
            **_TIMES,
            "dev total": "device_total_ns",
            "FLOP/s": lambda row: row.flops_per_second and rate_text(row.flops_per_second),
        },
        short_op_name,
    ),
    "line": Section(
        "Lines",
        lambda row: f"{os.path.basename(row.name)}  {row.code or ''}",
        _FORWARD_AND_BACKWARD,
        _cut_end,
    ),
    "module": Section("Modules", _NAME, _FORWARD_AND_BACKWARD),
    "backend": Section("Backends", _NAME, _TIMES),
    "memory": Section(
        "Alive at the peak",
        lambda row: "  ".join(filter(None, (row.where and os.path.basename(row.where), row.op))) or "(no op)",
        {
            "device": "device",
            "category": "category",
            "tensors": "tensors",
            "size": lambda row: size_text(row.bytes),
        },
        short_op_name,
    ),
    "time": Section(
        "Where the time went",
        lambda row: (
            f"{_of_rank(row)}device {row.device}, " + ("all" if row.step is None else f"step {row.step}")
        ),
        {
            "wall": "wall_ns",
            "compute": "compute_ns",
            "comm": "communication_ns",
            "copies": "copy_ns",
            "idle": "idle_ns",
        },
        detail=_idle_causes,
    ),
    "path": Section(
        "Critical path",
        _NAME,
        {"kind": "kind", "total": "total_ns"},
        lambda name, width: (short_op_name if name.startswith("autograd") else short_kernel_name)(
            name, width
        ),
        "total_ns",
    ),
    "copy": Section(
        "Copies",
        _copy,
        {
            "calls": "calls",
            "size": lambda row: None if row.bytes is None else size_text(row.bytes),
            "host": "host_ns",
            "device": "device_ns",
            "bandwidth": lambda row: (
                None if row.bytes_per_second is None else f"{size_text(row.bytes_per_second)}/s"
            ),
        },
    ),
    "stream": Section(
        "Streams",
        lambda row: f"{_of_rank(row)}{row.device}/{row.stream}",
        {
            "calls": "calls",
            "busy": "busy_ns",
            "delay": "median_launch_delay_ns",
            "max delay": "max_launch_delay_ns",
            "depth": "median_queue_depth",
            "max depth": "max_queue_depth",
        },
    ),
    "wait": Section("Stream waits", _wait, {"calls": "calls", "delay": "delay_ns"}),
}
