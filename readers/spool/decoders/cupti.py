"""Kernels, copies, calls and syncs from our CUPTI client, in torch.profiler's vocabulary."""

import numpy as np

from pprof_run.collectors.agent.records import Activity
from pprof_run.model.columns import NONE, Coded, Ints, follow, group, intern, is_in, latest_unordered, look_up
from pprof_run.model.kinds import Kind
from pprof_run.model.merge import merge
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process
from pprof_run.model.side import Side
from pprof_run.model.sides import Context, Launch, Sides, Sync
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.spool.decoders.cupti_names import EVENT_SYNC, WAIT, activity_name, call_name
from pprof_run.readers.spool.decoders.records import on_our_threads
from pprof_run.readers.spool.device_records import WORK, Dealt, Notes
from pprof_run.readers.spool.streams import Streams

EARLIER_WORK = "earlier work"  # the category of what a piece has only because its syncs may wait for it
_SHOWN = {
    Activity.KERNEL: (Kind.KERNEL, "kernel"),
    Activity.COPY: (Kind.COPY, "gpu_memcpy"),
    Activity.PEER_COPY: (Kind.COPY, "gpu_memcpy"),
    Activity.MEMSET: (Kind.MEMSET, "gpu_memset"),
    Activity.SYNC: (Kind.SYNC_EVENT, "cuda_sync"),
    Activity.OVERHEAD: (Kind.OVERHEAD, "overhead"),
}
_MOST_DEVICES = 64


def device_events(dealt: Dealt, texts: list[str], streams: Streams, process: Process) -> Trace:
    calls = _calls(dealt.calls, texts, streams, process)
    activities = _activities(dealt, texts, streams, process)
    trace = merge([calls, activities], same_processes=True, same_correlations=True)
    return trace.with_run(devices_collected=True)


def _calls(calls: Notes, texts: list[str], streams: Streams, process: Process) -> Trace:
    threads, lane = np.unique(calls.value[1], return_inverse=True)
    names, name = np.unique(calls.operand[0], return_inverse=True)
    strings, ids = intern(["cuda_runtime", "cuda_driver", *(call_name(texts[at]) for at in names)])
    events = Events.of(
        len(calls),
        start=streams.clock.to_ns(calls.start),
        end=streams.clock.to_ns(calls.end),
        lane=lane,
        kind=Kind.RUNTIME_CALL,
        name=ids[2 + name],
        category=calls.kind == Activity.DRIVER_CALL,
        correlation=calls.correlation,
    )
    trace = Trace(events, strings, [Lane(process.pid, tid) for tid in threads.tolist()], [process])
    return on_our_threads(trace, streams).ordered()


def _activities(dealt: Dealt, texts: list[str], streams: Streams, process: Process) -> Trace:
    known = dealt.activities
    is_work, stream = known.are(*WORK), known.value[1].view(np.int32)
    is_shown = (dealt.is_own & known.are(*_SHOWN)) | (dealt.is_earlier & is_work)
    variant = np.where(known.are(Activity.KERNEL), 0, known.value[3])
    examples, sort = group(known.kind, known.operand[0], np.unique(variant, return_inverse=True)[1])
    names = [
        activity_name(int(known.kind[at]), int(variant[at]), texts[known.operand[0][at]]) for at in examples
    ]
    # As in torch.profiler, a stream that runs nothing is not shown for its waits alone.
    is_shown &= ~np.equal(names, WAIT)[sort] | is_in(stream, stream[is_work]) if names else is_shown
    rows, sort = np.flatnonzero(is_shown), sort[is_shown]
    shown = [_SHOWN.get(Activity(known.kind[at]), (Kind.OTHER, "")) for at in examples]
    strings, ids = intern([*names, *(category for _, category in shown), EARLIER_WORK])
    lanes, processes, lane = _lanes(known, rows, process)
    notes = known.take(rows)
    events = Events.of(
        len(rows),
        start=streams.clock.to_ns(notes.start),
        end=streams.clock.to_ns(notes.end),
        lane=lane,
        kind=np.array([kind for kind, _ in shown], np.int8)[sort],
        name=ids[sort],
        category=np.where(dealt.is_earlier[rows], ids[-1], ids[len(names) + sort]),
        correlation=notes.correlation,
    )
    sides = _sides(notes, known.take(known.are(Activity.EVENT_RECORD)), Coded(sort, names))
    return Trace(events, strings, lanes, processes, sides=sides).ordered()


def _lanes(known: Notes, rows: Ints, host: Process) -> tuple[list[Lane], list[Process], Ints]:
    """A sync names only its context, and overhead is on no device."""
    states = known.operand[2] > 0
    stated, context = known.operand[2].astype(np.int64) - 1, known.value[2].astype(np.int64)
    device = np.where(states, stated, look_up(context[states], stated[states], context).clip(min=0))[rows]
    is_overhead = known.are(Activity.OVERHEAD)[rows]
    device[is_overhead] = NONE
    streams, stream = np.unique(known.value[1].view(np.int32)[rows], return_inverse=True)
    examples, lane = group(device, stream)
    first_pid = 0 if host.pid >= _MOST_DEVICES else FIRST_SPARE_ID  # in a container, a pid may be that low
    processes = {
        number: Process(first_pid + number, f"Device {number}", host.rank, number, is_program=False)
        for number in device[examples].tolist()
    } | ({NONE: Process(NONE, "CUPTI", host.rank, is_program=False)} if is_overhead.any() else {})
    lanes = [Lane(processes[int(device[at])].pid, int(streams[stream[at]])) for at in examples]
    return lanes, list(processes.values()), lane


def _sides(notes: Notes, event_records: Notes, names: Coded) -> Sides:
    amount, context, graph = notes.ticks[2], notes.value[2].astype(np.int64), notes.value[4].astype(np.int64)
    on_device, kernels, copies, syncs = (
        np.flatnonzero(notes.are(*kinds))
        for kinds in ((*WORK, Activity.SYNC), WORK[:1], WORK[1:], (Activity.SYNC,))
    )
    nodes, plain = on_device[graph[on_device] != 0], on_device[graph[on_device] == 0]
    is_on_event = np.isin(np.array(names.texts, object)[names.codes[syncs]], (WAIT, EVENT_SYNC))
    waits, others = syncs[is_on_event], syncs[~is_on_event]
    record = latest_unordered(
        event_records.ticks[2], event_records.correlation, amount[waits], notes.correlation[waits]
    )

    def sync_side(rows: Ints, **more: Ints) -> Side[Sync]:
        kind, stream = Coded(names.codes[rows], names.texts), notes.value[1].view(np.int32)[rows]
        return Side.of_columns(Sync, rows, kind=kind, stream=stream, **more)

    return Sides(
        contexts=Side.joined(
            [
                Side.of_columns(Context, plain, context=context[plain]),
                Side.of_columns(Context, nodes, context=context[nodes], graph=graph[nodes]),
            ]
        ),
        graph_nodes=Side.of(nodes, notes.ticks[4][nodes]),
        launches=Side.of_columns(
            Launch,
            kernels,
            grid=_unpacked(amount[kernels]),
            block=_unpacked(notes.ticks[3][kernels]),
            registers=notes.value[3][kernels].astype(np.int64) >> 16,
            shared_memory=notes.operand[3][kernels].astype(np.int64),
        ),
        copied_bytes=Side.of(copies, amount[copies]),
        syncs=Side.joined(
            [sync_side(others), sync_side(waits, wait_on_stream=follow(event_records.value[1], record))]
        ),
        awaited_events=Side.of(waits, amount[waits]),
        awaited_records=Side.of(waits, follow(event_records.correlation, record)),
    )


def _unpacked(extents: Ints) -> Ints:
    return np.stack([extents & 0xFFFFFFFF, extents >> 32 & 0xFFFF, extents >> 48 & 0xFFFF], axis=1)
