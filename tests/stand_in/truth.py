"""Reads what really happened in a process that ran over the stand-in with STAND_IN_TRUTH=prefix."""

from array import array
from dataclasses import dataclass, field, fields
from pathlib import Path


@dataclass(frozen=True)
class Truth:
    """The fields are in the order of `Count` and `TruthFile` in machine/truth.*."""

    kernels: int
    copies: int
    memsets: int
    graph_launches: int
    event_records: int
    device_syncs: int
    stream_syncs: int
    event_syncs: int
    stream_waits: int
    stream_queries: int
    event_queries: int
    contexts: int
    invalidated_captures: int
    flushes: int  # those that were not forced
    forced_flushes: int
    flushes_after_fork: int
    finalizes: int
    dropped_records: int
    unfinished_records: int  # handed back with zero stamps
    event_timestamps_in_effect: int  # times that they and event records came to be on together
    timestamped_events: int
    last_launch_ns: int  # on time.monotonic_ns
    endless_kernels: int  # were to end over 16 s after their launch
    endings: dict[int, int] = field(repr=False)  # kernels, by the millisecond in which they end

    def kernels_finished_by(self, monotonic_ns):
        """Rounds down to a millisecond. Holds from 16 s before the last launch."""
        unfinished = sum(n for millisecond, n in self.endings.items() if millisecond >= monotonic_ns // 10**6)
        return self.kernels - self.endless_kernels - unfinished


def read(prefix, pid):
    words = array("Q", Path(f"{prefix}.{pid}").read_bytes())
    scalars = len(fields(Truth)) - 1
    ring = zip(words[scalars::2], words[scalars + 1 :: 2], strict=True)
    return Truth(*words[:scalars], {millisecond: n for millisecond, n in ring if n})


def read_all(prefix):
    """By process id. A process that never touched the stand-in has no entry."""
    prefix = Path(prefix)
    pids = sorted(int(path.suffix[1:]) for path in prefix.parent.glob(f"{prefix.name}.[0-9]*"))
    return {pid: read(prefix, pid) for pid in pids}
