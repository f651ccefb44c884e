"""Ops by their input shapes, with FLOPs where we know how to count them."""

import json

import numpy as np

from pprof_run.analysis.tables.host.flops import flops_of
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, group, sum_by
from pprof_run.model.results.rows import ShapeRow


def shape_rows(timeline: Timeline) -> list[ShapeRow] | None:
    """None if no shapes were recorded."""
    trace = timeline.trace
    if not len(shapes := trace.sides.shapes):
        return [] if "shapes" in trace.run.detail else None
    tree = timeline.tree
    given = shapes.at(tree.rows)
    nodes = np.flatnonzero(tree.is_op & ~timeline.compiling & (given != NONE))
    name = trace.events.name[tree.rows[nodes]]
    examples, groups = group(name, given[nodes])
    duration = timeline.durations_without(timeline.compiling)
    device = tree.with_descendants(timeline.device_self_ns)
    # Under a dispatch mode, an op is entered again from within itself, and works only once.
    works = (~tree.inside_namesake(trace.events.name[tree.rows])).astype(np.int64)
    columns = np.ones_like(works), duration * works, timeline.self_ns, device * works, works
    sums = np.stack([sum_by(groups, column[nodes], len(examples)) for column in columns], axis=1).tolist()

    # Calls that differ only in a scalar share a row, though their FLOPs may differ.
    totals: dict[tuple[str, str, str], list[int]] = {}
    for example, figures in zip(examples, sums, strict=True):
        op = trace.strings[name[example]]
        inputs = shapes.records[given[nodes[example]]]
        if (dims := inputs.dims or inputs.dims_in_2021) is not None:
            key = op, json.dumps(dims), ", ".join(inputs.types or ())
            added = [*figures[:-1], figures[-1] * (flops_of(op, dims, inputs.concrete) or 0)]
            totals[key] = [a + b for a, b in zip(totals.get(key, [0] * 5), added, strict=True)]
    rows = [
        ShapeRow(
            *key,
            calls,
            total_ns,
            self_ns,
            device_total_ns=device_ns if trace.run.devices_collected else None,
            flops=flops or None,
            flops_per_second=flops * 1e9 / (device_ns or total_ns)
            if flops and (device_ns or total_ns)
            else None,
        )
        for key, (calls, total_ns, self_ns, device_ns, flops) in totals.items()
    ]
    return sorted(rows, key=lambda row: (-row.total_ns, row.name, row.shapes, row.types))
