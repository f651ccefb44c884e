"""The table of syncs: a row for each blocking call, op and place."""

import dataclasses

import numpy as np

from pprof_run.analysis.timeline.sources import source_lines
from pprof_run.analysis.timeline.stream_waits import UNRESOLVED
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.analysis.timeline.work import LONGEST_LAUNCH_DELAY_NS, Work
from pprof_run.model.columns import (
    NONE,
    Ints,
    expand,
    follow,
    group,
    intern,
    largest_by,
    latest,
    runs,
    sum_by,
)
from pprof_run.model.kinds import Kind
from pprof_run.model.results.rows import CHAIN_JOINT, SyncRow
from pprof_run.model.sides import Site
from pprof_run.model.trace import Trace


def sync_rows(timeline: Timeline) -> list[SyncRow]:
    trace, tree, blocking = timeline.trace, timeline.tree, timeline.blocking
    calls, events = blocking.rows, trace.events
    node = tree.around(calls)
    # Where `--scopes` kept ops out of the trace, the recorder noted them on the call.
    sites = [site or Site() for site in trace.sides.sites.records_at(calls)]
    recorded_ops = np.array([*trace.strings, None], object)[tree.names(tree.outermost_op(node))]
    ops, op = intern(
        [site.ops[0] if site.ops else name for site, name in zip(sites, recorded_ops, strict=True)]
    )
    places, place = intern(source_lines(timeline, calls))
    examples, groups = group(events.name[calls], op, place)
    count, blocked = len(examples), events.durations(calls)
    examples = largest_by(groups, blocked + blocking.idle_ns, count)
    steady, steps_taken = _in_steady_steps(timeline, calls, groups, count)
    unresolved = np.bincount(groups[blocking.unresolved], minlength=count) > 0
    awaited = _most_awaited(timeline, groups, count)
    totals = [
        sum_by(groups, values, count).tolist()
        for values in (np.ones_like(blocked), blocked, blocking.idle_ns)
    ]
    in_steps = [
        sum_by(groups, values * steady, count).tolist()
        for values in (np.ones_like(blocked), blocked, blocking.idle_ns)
    ]

    rows = []
    for at, example in enumerate(examples):
        chain = sites[example].ops or [trace.strings[name] for name in tree.ops_around(int(node[example]))]
        steps = int(steps_taken[at])
        rows.append(
            SyncRow(
                call=trace.strings[events.name[calls[example]]],
                op=ops[op[example]],
                where=places[place[example]],
                calls=totals[0][at],
                blocked_ns=totals[1][at],
                idle_after_ns=totals[2][at],
                code=sites[example].code,
                chain=CHAIN_JOINT.join(chain) or None,
                waited_for=trace.strings[awaited[at]]
                if awaited[at] != NONE
                else UNRESOLVED
                if unresolved[at]
                else None,
                calls_per_step=in_steps[0][at] / steps if steps else None,
                blocked_per_step_ns=in_steps[1][at] // steps if steps else None,
                idle_per_step_ns=in_steps[2][at] // steps if steps else None,
            )
        )
    return sorted(
        rows, key=lambda row: (-row.idle_after_ns, -row.blocked_ns, row.call, row.op or "", row.where or "")
    )


def with_figures_per_step(totals: list[SyncRow], timeline: Timeline) -> list[SyncRow]:
    """The whole run's rows, with what the timeline's steps say of each."""
    seen = {(row.call, row.op, row.where): row for row in sync_rows(timeline)}
    return [
        dataclasses.replace(
            seen.get((row.call, row.op, row.where), row),
            calls=row.calls,
            blocked_ns=row.blocked_ns,
            idle_after_ns=row.idle_after_ns,
        )
        for row in totals
    ]


def sync_event_counts(trace: Trace) -> dict[str, int]:
    names, counts = np.unique(trace.events.name[trace.events.rows_of(Kind.SYNC_EVENT)], return_counts=True)
    return dict(sorted((trace.strings[name], int(count)) for name, count in zip(names, counts, strict=True)))


def _in_steady_steps(timeline: Timeline, calls: Ints, groups: Ints, count: int) -> tuple[Ints, Ints]:
    """Whether each call is in a steady step, and how many of those each row's processes took."""
    pids, steady = timeline.trace.pids(calls), np.zeros(len(calls), np.int64)
    steps_taken = np.zeros(count, np.int64)
    for pid, steps in timeline.steps_by_pid.items():
        steady[pids == pid] = steps.in_steady(timeline.events.start[calls[pids == pid]])
        steps_taken[np.unique(groups[pids == pid])] += steps.steady_count
    return steady, steps_taken


def _most_awaited(timeline: Timeline, groups: Ints, count: int) -> Ints:
    """For each row, the name that filled most of the time on the awaited stream while the host waited."""
    work, blocking = timeline.work, timeline.blocking
    calls = np.flatnonzero((blocking.awaited != NONE) & ~blocking.unresolved)
    last, begin = blocking.awaited[calls], blocking.begin[calls]
    items, call, overlap = _overlaps(work, np.arange(len(work)), work.lane, last, begin)
    # A stream that stood still for most of the wait was itself waiting, for what ran on the others.
    stood_still = 4 * sum_by(call, overlap, len(last)) < work.end[last] - begin - LONGEST_LAUNCH_DELAY_NS
    order, which = np.lexsort((work.start, work.device)), np.flatnonzero(stood_still)
    others, other_call, other_overlap = _overlaps(work, order, work.device, last[which], begin[which])
    items, call = np.append(items, others), np.append(call, which[other_call])
    overlap = np.append(overlap, other_overlap) + (items == last[call])
    pairs, pair = group(groups[calls[call]], work.name[items])
    best = largest_by(groups[calls[call[pairs]]], sum_by(pair, overlap, len(pairs)), count)
    return follow(work.name[items[pairs]], best)


def _overlaps(work: Work, order: Ints, key: Ints, last: Ints, begin: Ints) -> tuple[Ints, Ints, Ints]:
    """The items that ran in each wait and share `key` with its last, that wait, and for how long."""
    keys, reach, position = key[order], work.end[order], np.argsort(order)[last]
    for stretch in runs(keys):
        reach[stretch] = np.maximum.accumulate(reach[stretch])
    over = latest(keys, reach, key[last], begin)
    first = np.where(over == NONE, keys.searchsorted(key[last]), over + 1)
    positions, wait = expand(np.minimum(first, position), position + 1)
    items = order[positions]
    ended = np.minimum(work.end[items], work.end[last[wait]])
    return items, wait, (ended - np.maximum(work.start[items], begin[wait])).clip(min=0)
