"""Pairs each allocation with its free, and tells what the tensor was for."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pprof_run.analysis.timeline.attribution import Attribution
from pprof_run.analysis.timeline.steps import LOADER, OPTIMIZER_STEP
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, Mask, follow, group, latest_unordered
from pprof_run.model.kinds import ALLOCATION, OUT_OF_MEMORY, Kind
from pprof_run.model.nesting import Intervals, enclosing

CATEGORIES = ("parameters", "gradients", "optimizer_state", "activations", "inputs", "temporaries")
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "cuda", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia"}
_PRIVATE_USE = 20
_MAKES_DATA = re.compile(
    r"aten::(to|_to_copy|rand\w*|ones|zeros|empty|full|arange|linspace|eye|stack|cat|clone|_?pin_memory|normal)$"
)
_NEVER = np.iinfo(np.int64).max


class Allocations(NamedTuple):
    """Every allocation, free and failure, in order of time. An event is a position in that order."""

    devices: list[tuple[int, str]]  # a pid and a name
    device: Ints
    time: Ints
    size: Ints  # negative for a free
    total: Ints  # allocated on the device afterwards
    failed: Mask
    ended_by: Ints  # the next event at an allocation's address, or NONE
    root: Ints  # the outermost op that it happened in, or NONE
    category: Ints  # of an allocation


def find_allocations(timeline: Timeline, attribute: Callable[[], Attribution]) -> Allocations:
    trace, events = timeline.trace, timeline.events
    rows = events.rows_of(Kind.INSTANT)
    rows = rows[trace.classify(lambda name: name in (ALLOCATION, OUT_OF_MEMORY), rows) > 0]
    if not len(rows):
        return Allocations([], rows, rows, rows, rows, rows > 0, rows, rows, rows)
    tree, attribution = timeline.tree, attribute()
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    sides = trace.sides
    kind = sides.allocators.column(lambda each: each.device_type, rows).clip(min=0)
    number = sides.allocators.column(lambda each: each.device, rows)
    address, size, total = (
        each.at(rows, 0) for each in (sides.addresses, sides.allocated_bytes, sides.total_allocated)
    )
    owners = trace.pids(rows), kind, number
    examples, device = group(*(np.unique(column, return_inverse=True)[1] for column in owners))
    keys = zip(*(column[examples].tolist() for column in owners), strict=True)
    is_parameter = sides.allocators.column(lambda each: each.category == "parameters", rows) > 0
    time, failed = events.start[rows], trace.classify(lambda name: name == OUT_OF_MEMORY, rows) > 0

    order = np.lexsort((address, device))
    order = order[~failed[order]]
    same = (address[order[1:]] == address[order[:-1]]) & (device[order[1:]] == device[order[:-1]])
    ended_by = np.full(len(rows), NONE)
    ended_by[order[:-1][same]] = order[1:][same]
    total = _with_mappings(device, size, total, failed, ended_by)
    root = attribution.root_of(
        enclosing(tree.intervals, tree.parent, Intervals(events.lane[rows], time, time))
    )
    devices = [(pid, _device_name(timeline, kind, number)) for pid, kind, number in keys]
    category = _categories(timeline, attribution, rows, root, ended_by, is_parameter)
    return Allocations(devices, device, time, size, total, failed, ended_by, root, category)


def _with_mappings(device: Ints, size: Ints, total: Ints, failed: Mask, ended_by: Ints) -> Ints:
    """torch reports a mapped file or shared memory with a total of 0, and leaves it out of other totals."""
    mapped = np.flatnonzero((size > 0) & (total == 0) & ~failed)
    unmapped = mapped[ended_by[mapped] != NONE]
    change = np.zeros(len(size), np.int64)
    change[mapped] = size[mapped]
    change[ended_by[unmapped]] -= size[unmapped]
    has_total = (total > 0) | ~np.isin(np.arange(len(size)), np.append(mapped, ended_by[unmapped]))
    total = total.copy()
    for each in np.unique(device[mapped]):
        events = np.flatnonzero(device == each)
        last_stated = np.maximum.accumulate(np.where(has_total[events], np.arange(len(events)), 0))
        total[events] = total[events][last_stated] + np.cumsum(change[events])
    return total


def _device_name(timeline: Timeline, kind: int, number: int) -> str:
    name = _DEVICE_TYPES.get(kind, f"device type {kind}")
    if kind == _PRIVATE_USE:
        name = next((each.backend for each in timeline.trace.processes if each.backend), "privateuse1")
    return name if name == "cpu" else f"{name}:{max(number, 0)}"


def _categories(
    timeline: Timeline, attribution: Attribution, rows: Ints, root: Ints, ended_by: Ints, is_parameter: Mask
) -> Ints:
    """From where each tensor was made, and what it outlived."""
    trace, events = timeline.trace, timeline.events
    time, lane = events.start[rows], events.lane[rows]
    freed = np.where(ended_by == NONE, _NEVER, time[ended_by])

    def of_root(values: Mask) -> Mask:
        return np.append(values, False).take(root)

    def scope_end(pattern: re.Pattern[str]) -> Ints:
        scopes = events.rows_of(Kind.SCOPE)
        scopes = scopes[trace.is_named(pattern, scopes)]
        end = follow(
            events.end[scopes], latest_unordered(events.lane[scopes], events.start[scopes], lane, time)
        )
        return np.where(end >= time, end, NONE)

    # A backward pass is over when the thread that called it runs another op.
    others = attribution.rows[~attribution.is_backward]
    following = latest_unordered(events.lane[others], -events.start[others], timeline.works_for[lane], -time)
    pass_end = np.where(following == NONE, _NEVER, follow(events.start[others], following))
    chains, chain = attribution.modules
    in_module = np.array([bool(each) for each in chains], bool)[chain]
    is_forward = in_module | np.isin(np.arange(len(chain)), attribution.forward)
    in_backward, optimizer_end = of_root(attribution.is_backward), scope_end(OPTIMIZER_STEP)
    lasts = freed > follow(events.end[attribution.rows], root)
    is_data = (
        (scope_end(LOADER) != NONE) | (root == NONE) | of_root(trace.is_named(_MAKES_DATA, attribution.rows))
    )
    is_saved = np.append(in_backward, False)[ended_by] & ~is_data  # the backward pass let it go
    step_ends = np.append(timeline.steps.end, _NEVER)
    is_data |= freed > step_ends[step_ends.searchsorted(time)]
    claims = {
        "parameters": is_parameter,
        "gradients": in_backward & (freed >= pass_end),
        "activations": ~in_backward & lasts & (of_root(is_forward) | is_saved),
        "optimizer_state": ~in_backward & (optimizer_end != NONE) & (freed > optimizer_end),
        "inputs": ~in_backward & lasts & is_data & (optimizer_end == NONE),
    }
    return np.select(
        list(claims.values()), [CATEGORIES.index(name) for name in claims], CATEGORIES.index("temporaries")
    )
