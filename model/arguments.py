"""Events' arguments as JSON: the side tables under torch.profiler's names, beside what we do not know."""

from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pprof_run.model.columns import NONE, Ints, Mask, follow, group, runs, stable_order
from pprof_run.model.kinds import WORK, Kind, among
from pprof_run.model.sides import DECLARED
from pprof_run.model.trace import SEQUENCE_BITS, Trace

_WITHOUT_BRACES = itemgetter(slice(1, -1))


class Member(NamedTuple):
    """Of some events' objects: a number under a key, or one of some objects, whose members are taken."""

    has: Mask
    values: Ints  # numbers, or into `objects`
    key: bytes = b""
    objects: Sequence[bytes] = ()

    @property
    def variant(self) -> Ints:
        """Events that agree in this differ at most in a number."""
        return self.has.view(np.int8) if self.key else np.where(self.has, self.values, NONE)

    def texts(self, positions: Ints) -> list[bytes]:
        return list(map(_WITHOUT_BRACES, map(self.objects.__getitem__, self.values[positions].tolist())))


class Arguments:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._records = {
            name: list(map(msgspec.json.encode, side.records)) for name, side in trace.sides.filled()
        }
        self._devices = [NONE if each.device is None else each.device for each in trace.process_of_lanes()]
        self._streams = [lane.tid for lane in trace.lanes]

    def members(self, rows: Ints) -> list[Member]:
        """Those that any of these events has."""
        trace, events = self._trace, self._trace.events
        unknown, sequence, kind = events.arguments[rows], events.sequence[rows], events.kind[rows]
        members = [Member(unknown != NONE, unknown, objects=trace.arguments)]
        if (is_numbered := sequence != NONE).any():
            thread, number = np.divmod(sequence, 1 << SEQUENCE_BITS)
            members += (
                Member(is_numbered, number, b"Sequence number"),
                Member(is_numbered, thread, b"Fwd thread id"),
            )
        # Work that was read from a file names its own device and stream, which need not be the lane's.
        is_bare = among(kind, WORK) & (unknown == NONE)
        if (is_placed := is_bare | (kind == Kind.SYNC_EVENT)).any():
            lane = events.lane[rows]
            members.append(Member(is_placed, follow(self._devices, lane), b"device"))
            members.append(Member(is_bare, follow(self._streams, lane), b"stream"))
        correlation = events.correlation[rows]
        members.append(Member(correlation != NONE, correlation, b"correlation"))
        for name, side in trace.sides.filled():
            position, holds = side.positions(rows), DECLARED[name].holds
            has, values = position != NONE, side.values[position]
            if isinstance(holds, str):
                members.append(Member(has, values, holds.encode()))
            else:
                says_any = np.array([text != b"{}" for text in self._records[name]])
                members.append(Member(has & says_any[values], values, objects=self._records[name]))
        return [member for member in members if member.has.any()]

    def texts(self, rows: Ints, template: bytes = b"%b", empty: bytes = b"{}") -> NDArray[np.object_]:
        """Each event's object, in `template`."""
        texts = np.full(len(rows), empty, object)
        if not (members := self.members(rows)):
            return texts
        layout = group(*(member.has.view(np.int8) for member in members))[1]
        order = stable_order(layout)
        for alike in map(order.__getitem__, runs(layout[order])):
            own = [member for member in members if member.has[alike[0]]]
            if len(own) == 1 and not own[0].key:  # a whole object, as it is
                objects = map(own[0].objects.__getitem__, own[0].values[alike].tolist())
                texts[alike] = np.fromiter(map(template.__mod__, objects), object, len(alike))
            elif own:
                form = (
                    template
                    % b"{%b}"
                    % b",".join(b'"%b":%%d' % each.key if each.key else b"%b" for each in own)
                )
                columns = (each.values[alike].tolist() if each.key else each.texts(alike) for each in own)
                texts[alike] = np.fromiter(map(form.__mod__, zip(*columns, strict=True)), object, len(alike))
        return texts


def values_of(key: str, objects: Sequence[bytes]) -> list[Any]:
    """One argument that is in no side table. None where an object lacks it."""
    holder = msgspec.defstruct("Holder", [("value", Any, None)], rename={"value": key}, gc=False)
    # Without the hook, a number too large for a float is an error.
    decoder = msgspec.json.Decoder(list[holder], float_hook=float)  # type: ignore[valid-type]
    return list(map(attrgetter("value"), decoder.decode(b"[%b]" % b",".join(objects))))
