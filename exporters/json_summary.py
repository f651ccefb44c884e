"""The summary as JSON. See docs/reference.md."""

from typing import BinaryIO

import orjson

from pprof_run.analysis.tables.host.waits import garbage_collection
from pprof_run.exporters.report import Report

extension = ".summary.json"

VERSION = 1


def write(report: Report, file: BinaryIO) -> None:
    summary, run, steps = report.summary, report.summary.run, report.summary.steps
    content = {
        "version": VERSION,
        "collector": run.collector,
        "device_collector": run.device_collector,
        "run": {
            "command": run.command,
            "torch_version": run.torch_version,
            "exit_status": run.exit_status,
            "scopes": run.scopes,
            "wall_ns": summary.wall_ns,
            "events": summary.events,
        },
        "ops": report.rows("op"),
        "scopes": report.rows("scope"),
        "kernels": report.rows("kernel"),
        "devices": summary.devices,
        "syncs": report.rows("sync"),
        "sync_events": summary.sync_events,
        "steps": None
        if steps is None
        else {"count": len(steps), "median_ns": steps.median_ns, "slowest": steps.slowest},
        "step_spread": None
        if not steps
        else {
            "p10_ns": steps.percentile_ns(10),
            "p90_ns": steps.percentile_ns(90),
            "slowest_ns": steps.slowest_ns,
            "set_apart": steps.set_apart,
        },
        "ranks": summary.ranks,
        "coverage": summary.coverage,
        "system": summary.systems or None,
        "garbage_collection": dict(
            zip(("count", "total_ns", "longest_ns"), garbage_collection(summary.waits), strict=True)
        )
        if run.collector == "native"
        else None,
        "breakdown": summary.breakdown,
        "critical_path": summary.critical_path,
        "kernel_classes": summary.kernel_classes,
        "device_work": summary.device_work,
        "copies": summary.copies,
        "streams": summary.streams,
        "stream_waits": summary.stream_waits,
        "profiler_overhead_ns": summary.profiler_overhead_ns,
        "shapes": report.rows("shape"),
        "lines": report.rows("line"),
        "modules": report.rows("module"),
        "backends": report.rows("backend"),
        "compilation": summary.compilation,
        "memory": summary.memory,
        "processes": summary.processes,
        "in_flight": run.in_flight,
        "findings": summary.findings,
        "notices": summary.notices,
    }
    if report.view.by is not None:
        content["rows"] = report.rows(report.view.by)
    file.write(orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
