"""The JSON files of a spool. See docs/formats.md."""

from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pprof_run.collectors.agent import layout


class Manifest(msgspec.Struct):
    command: list[str]
    origin_monotonic_ns: int
    origin_epoch_ns: int
    collector: str
    scope_names: list[str]
    scopes: list[str]
    outermost_only: bool
    ops: bool
    shapes: bool
    stacks: bool
    omit_stacks: bool
    memory: bool
    steps: list[tuple[int | None, int | None]]
    max_events: int
    spool_limit_bytes: int

    def to_epoch(self, monotonic_ns: int) -> int:
        return monotonic_ns - self.origin_monotonic_ns + self.origin_epoch_ns

    def to_monotonic(self, epoch_ns: int) -> int:
        return epoch_ns - self.to_epoch(0)


class Outcome(msgspec.Struct):
    pid: int
    exit_status: int
    end_monotonic_ns: int
    peak_rss_bytes: dict[str, int]
    still_running: list[str]
    notices: list[str]


class Switch(msgspec.Struct):
    """pprof-run holds or releases the recording. They alternate, beginning with a hold."""

    monotonic_ns: int
    for_backlog: bool


class _Entry(msgspec.Struct, tag_field="entry"):
    monotonic_ns: int


class Introduction(_Entry, tag="process"):
    pid: int
    rank: int | None
    program: str
    forked: bool
    torch: str
    home: str


class Role(_Entry, tag="role"):
    name: str


class Rank(_Entry, tag="rank"):
    rank: int


class Collector(_Entry, tag="collector"):
    name: str | None


class RecorderUnavailable(_Entry, tag="recorder_unavailable"):
    cause: str


class Notice(_Entry, tag="notice"):
    text: str


class DeviceMissing(_Entry, tag="device_missing"):
    device: str
    cause: str


class DeviceUsed(_Entry, tag="device_used"):
    device: str
    backend: str | None


class WindowOpened(_Entry, tag="window_opened"):
    window: int
    devices: list[str]
    ops: bool
    lent: bool  # to the program's own profiler


class WindowLost(_Entry, tag="window_lost"):
    window: int


class Resting(_Entry, tag="resting"):
    """A gap follows the last window."""


class Stall(_Entry, tag="stall"):
    start_ns: int


class WindowSaved(_Entry, tag="window_saved"):
    window: int
    marks: tuple[list[int], list[int]]
    stop_ns: int
    waited: bool  # for the devices
    names: dict[int, str]


class Step(_Entry, tag="step"):
    start_ns: int
    end_ns: int
    source: int
    flags: int
    tid: int


class Memory(_Entry, tag="memory"):
    source: int
    step: int
    resident_bytes: int
    device_bytes: int


class BackendEvent(_Entry, tag="backend_event"):
    name: str
    backend: str
    debug_handle: int
    start_ns: int
    end_ns: int


class Paused(_Entry, tag="paused"):
    paused: bool


class Exit(_Entry, tag="exit"):
    peak_rss_bytes: int


_ENTRY_DECODER = msgspec.json.Decoder(
    Introduction
    | Role
    | Rank
    | WindowLost
    | Resting
    | Stall
    | Collector
    | RecorderUnavailable
    | Notice
    | DeviceMissing
    | DeviceUsed
    | WindowOpened
    | WindowSaved
    | Step
    | Memory
    | BackendEvent
    | Paused
    | Exit
)
_Wanted = TypeVar("_Wanted", bound=_Entry)


class Log:
    """Follows the file as it grows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged_lines = 0
        self._read_bytes = 0
        self._entries: dict[type, list[Any]] = defaultdict(list)

    def refresh(self, is_final: bool) -> None:
        try:
            with open(self.folder / layout.LOG, "rb") as file:
                file.seek(self._read_bytes)
                added = file.read()
        except FileNotFoundError:
            return
        added = added if is_final else added[: added.rfind(b"\n") + 1]
        self._read_bytes += len(added)
        for line in added.splitlines():
            try:
                entry = _ENTRY_DECODER.decode(line)
                self._entries[type(entry)].append(entry)
            except msgspec.DecodeError:
                self.damaged_lines += 1

    def all(self, kind: type[_Wanted]) -> list[_Wanted]:
        return self._entries[kind]

    def first(self, kind: type[_Wanted]) -> _Wanted | None:
        return next(iter(self.all(kind)), None)

    def take(self, kind: type[_Wanted], after_ns: int, until_ns: int) -> list[_Wanted]:
        """Those written between two monotonic times. It forgets all up to the second."""
        entries = self.all(kind)
        self._entries[kind] = [entry for entry in entries if entry.monotonic_ns > until_ns]
        return [entry for entry in entries if after_ns < entry.monotonic_ns <= until_ns]


def read_switches(spool: Path) -> list[Switch]:
    path = spool / layout.SWITCHES
    lines = path.read_bytes() if path.exists() else b""
    return msgspec.json.Decoder(Switch).decode_lines(lines[: lines.rfind(b"\n") + 1])


def stall_times(log: Log, manifest: Manifest) -> list[tuple[int, int]]:
    return [
        (manifest.to_epoch(each.start_ns), manifest.to_epoch(each.monotonic_ns)) for each in log.all(Stall)
    ]
