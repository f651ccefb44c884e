"""Tells apart the ranks of a file that was merged from several, whose ids and device numbers collide."""

import dataclasses
import re

import numpy as np

from pprof_run.model.columns import NONE, Ints, distinct, follow, group, intern, largest_by, look_up
from pprof_run.model.kinds import HOST_RANGES, ON_DEVICE, Kind
from pprof_run.model.text import count_of
from pprof_run.model.trace import Trace
from pprof_run.readers.chrome.lifting import ID_RANGE

_OWN_NUMBER = re.compile(r"\d+(?=\D*$)")
_CLEAR_MAJORITY = 2 / 3


def with_ranks_apart(trace: Trace, given_pids: dict[int, str]) -> Trace:
    """Its events are in the file's order. `given_pids` has each process's pid as the file spells it."""
    events, processes = trace.events, trace.processes
    position = {process.pid: at for at, process in enumerate(processes)}
    of_lane = np.array([position[lane.pid] for lane in trace.lanes], np.int32)
    calls = np.flatnonzero((events.kind == Kind.RUNTIME_CALL) & (events.correlation != NONE))
    if len(hosts := distinct(of_lane[distinct(events.lane[calls])])) > 1:
        # MTIA repeats calls under its device's pid.
        of_devices = {given_pids[each.pid] for each in processes if each.device is not None}
        has_ops = np.isin(hosts, of_lane[events.lane[events.is_any(HOST_RANGES)]])
        hosts = hosts[has_ops | [given_pids[processes[at].pid] not in of_devices for at in hosts]]
        calls = calls[np.isin(of_lane[events.lane[calls]], hosts)]
    if len(hosts) < 2:
        return trace
    process = of_lane[events.lane]
    ids = np.unique(events.correlation, return_inverse=True)[1]
    collide = len(group(ids[calls], process[calls])[0]) > len(distinct(ids[calls]))
    devices = [each.device for each in processes if each.device is not None]
    if not collide and len(set(devices)) == len(devices):
        return trace

    # Tools that merge mark each rank's pids alike, as in "[TP01] 600" and "[TP01] 0".
    tags, tag = intern([_OWN_NUMBER.sub("", given_pids[each.pid]) for each in processes])
    work = events.rows_of(*ON_DEVICE)
    key = group(ids, np.where(np.isin(tag, tag[hosts]), tag, NONE)[process])[1]
    is_tagged = np.isin(tag[process[work]], tag[hosts])
    call = np.where(is_tagged, _nearest(trace, key, calls, work), _nearest(trace, ids, calls, work))
    host = follow(process, call)

    tags_tell = len(distinct(tag[hosts])) == len(hosts)
    host_of = look_up(tag[hosts], hosts, tag) if tags_tell else np.full(len(tag), NONE)
    host_of[hosts] = hosts
    device, named = process[work][host != NONE], host[host != NONE]
    pairs, pair = group(device, named)
    votes = np.bincount(pair)
    best = largest_by(device[pairs], votes, len(processes))
    host_of = np.where(host_of == NONE, follow(named[pairs], best), host_of)
    # Where the ranks' devices kept one pid, only each event's own call can tell.
    is_shared = follow(votes, best) <= _CLEAR_MAJORITY * np.bincount(device, minlength=len(processes))
    owner = host_of[process]
    owner[work] = np.where(is_shared[process[work]] & (host != NONE), host, owner[work])

    numbers = [re.findall(r"\d{1,9}", tags[at])[-1:] for at in tag[hosts]]
    ranks = [int(number) for each in numbers for number in each]
    rank_of = dict(
        zip(hosts.tolist(), ranks if len(set(ranks)) == len(hosts) else range(len(hosts)), strict=True)
    )
    stride = min(int(events.correlation.max()) + 1, ID_RANGE // len(hosts))
    offset = hosts.searchsorted(owner) * stride
    return dataclasses.replace(
        trace,
        events=events.replace(
            correlation=np.where(events.correlation == NONE, NONE, events.correlation % stride + offset)
        ),
        sides=trace.sides.with_correlations_shifted(offset[trace.sides.awaited_records.rows]),
        processes=[
            dataclasses.replace(each, rank=rank_of.get(at))
            for each, at in zip(processes, host_of.tolist(), strict=True)
        ],
    ).with_notices(
        f"Took the file to be {count_of(len(hosts), 'rank')} merged into one, and matched devices to them by "
        "their pids or their place in the file. Separate files need no such guess."
    )


def _nearest(trace: Trace, key: Ints, calls: Ints, work: Ints) -> Ints:
    """Of the calls with each device event's key, the one that is nearest to it in the file, or NONE."""
    count, start = len(key), trace.events.start
    order = np.argsort(key[calls], kind="stable")
    after = (key[calls] * count + calls)[order].searchsorted(key[work] * count + work)
    both = np.append(calls[order], NONE)[np.stack([after - 1, after])]
    both[follow(key, both) != key[work]] = NONE
    distance = np.abs(both - work) + count * (start[both] > start[work]) + 2 * count * (both == NONE)
    nearest: Ints = np.where(distance[0] <= distance[1], both[0], both[1])
    return nearest
