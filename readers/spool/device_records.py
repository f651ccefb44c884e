"""Deals our CUPTI client's records out to pieces. They come late and out of order, and go with their call."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pprof_run.collectors.agent.records import NOTE_LENGTHS, OPERAND_MASK, Activity, Tag
from pprof_run.model.columns import NONE, Ints, Mask, group, is_in, largest_by, look_up
from pprof_run.model.spans import FOREVER, Spans
from pprof_run.readers.spool.chunks import RECORD, Pending, Records
from pprof_run.readers.spool.streams import Stream

WORK = (Activity.KERNEL, Activity.COPY, Activity.PEER_COPY, Activity.MEMSET)
_MOST_EVENTS = 4096  # whose last record is remembered


class Notes:
    """Calls or activities, a row of records each. `Tag` says what they hold."""

    def __init__(self, records: Records, near: int) -> None:
        """`near` is a correlation id of about that time. CUPTI's have 32 bits, which a long job outgrows."""
        self.records, self._near = records, near
        self.ticks: Ints = records["ticks"].T
        self.value: NDArray[np.uint32] = records["value"].T
        self.operand = records["head"].T & OPERAND_MASK
        self.start, self.end, self.kind = self.ticks[0], self.ticks[1], self.operand[1]
        ids = self.value[0]
        self.correlation: Ints = near + (ids - np.uint32(near % 2**32)).view(np.int32).astype(np.int64)
        self.correlation[ids == 0] = NONE

    @classmethod
    def of(cls, waiting: bytes, source: Pending | Stream, tag: Tag, near: int) -> "Notes":
        parts = [source.tagged(tag + at).view("V16") for at in range(NOTE_LENGTHS[tag])]
        fresh = np.stack([part[: len(parts[-1])] for part in parts], axis=1)  # the last may be cut
        earlier = np.frombuffer(waiting, "V16").reshape(-1, len(parts))
        return cls(np.concatenate([earlier, fresh]).view(RECORD), near)

    def __len__(self) -> int:
        return len(self.records)

    def take(self, which: Ints | Mask) -> "Notes":
        return Notes(self.records.view("V16")[which].view(RECORD), self._near)

    def are(self, *kinds: Activity) -> Mask:
        return np.isin(self.kind, kinds, kind="table")


class Dealt(NamedTuple):
    calls: Notes
    activities: Notes  # those of the piece, and others that help to read them
    is_own: Mask
    is_earlier: Mask


@dataclass
class DeviceRecords:
    """What waits for a later piece, and what was lost. A checkpoint holds this, so its names are a format."""

    calls: bytes = b""
    activities: bytes = b""
    earlier: int = 0  # of those activities, the first ones were in earlier pieces
    last_correlation: int = 0
    lost: dict[int, int] = field(default_factory=dict)  # by `Loss`
    late: int = 0  # work that came after the piece in which it was launched
    whole_until_ns: int = FOREVER  # until the client has closed its stream, its watermark

    def last_launch(self, own: Pending, threads: Iterable[Pending], until_ticks: int) -> int:
        """The end of the last call by then that launched a kernel, or 0.

        Not one inside a collective or a blocking op, whose note comes at its end and must meet its calls.
        """
        calls, activities = self._with(own)
        kernels = activities.correlation[activities.are(Activity.KERNEL)]
        fits = (calls.end <= until_ticks) & is_in(calls.correlation, kernels)
        for thread, tag in itertools.product(threads, (Tag.SITE, Tag.COLLECTIVE)):
            if len(end := thread.tagged(tag + 1)["ticks"]):
                noted = Spans.of(thread.tagged(tag)["ticks"][: len(end)], end)
                fits &= (calls.value[1] != thread.cursor.pthread_id) | ~noted.contain(calls.end)
        return int(calls.end.max(where=fits, initial=0))

    def deal(self, stream: Stream, since_ticks: int, until_ticks: int) -> Dealt:
        calls, activities = self._with(stream)
        for note in stream.tagged(Tag.LOST):
            self.lost[int(note["value"])] = self.lost.get(int(note["value"]), 0) + int(note["ticks"])
        launched = look_up(calls.correlation, calls.end, activities.correlation)
        moment = np.where(launched == NONE, activities.end, launched)
        until_ticks = FOREVER if stream.cursor.is_closed else until_ticks
        is_earlier = np.arange(len(activities)) < self.earlier
        is_due, is_call_due = is_earlier | (moment <= until_ticks), calls.end <= until_ticks
        self.late += int(np.count_nonzero(~is_earlier & (moment < since_ticks) & activities.are(*WORK)))

        remembered = _worth_remembering(activities, is_due, until_ticks)
        self.activities = activities.take(np.append(remembered, np.flatnonzero(~is_due))).records.tobytes()
        self.calls, self.earlier = calls.take(~is_call_due).records.tobytes(), len(remembered)
        self.last_correlation = int(calls.correlation.max(initial=self.last_correlation))
        return Dealt(calls.take(is_call_due), activities, is_due & ~is_earlier, is_earlier)

    def _with(self, source: Pending | Stream) -> tuple[Notes, Notes]:
        return (
            Notes.of(self.calls, source, Tag.CALL, self.last_correlation),
            Notes.of(self.activities, source, Tag.ACTIVITY, self.last_correlation),
        )


def _worth_remembering(activities: Notes, is_due: Mask, until_ticks: int) -> Ints:
    """For later syncs: each stream's last work, work that runs on, and each event's last record."""

    def last_of_each(which: Mask, key: Ints, order: Ints) -> Ints:
        rows = np.flatnonzero(is_due & which)
        examples, groups = group(np.unique(key[rows], return_inverse=True)[1])
        return np.sort(rows[largest_by(groups, order[rows], len(examples))])

    is_work, stream = (
        activities.are(*WORK),
        activities.value[1].astype(np.int64) << 24 | activities.operand[2],
    )
    events = last_of_each(activities.are(Activity.EVENT_RECORD), activities.ticks[2], activities.correlation)
    parts = (
        np.flatnonzero(
            is_due & ((is_work & (activities.end > until_ticks)) | activities.are(Activity.CONTEXT))
        ),
        last_of_each(is_work, stream, activities.end),
        events[-_MOST_EVENTS:],
    )
    return np.unique(np.concatenate(parts))
