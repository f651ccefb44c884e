"""The JSON files of a spool. See docs/formats.md."""

from pathlib import Path
from typing import TypeVar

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

    def to_epoch(self, monotonic_ns: int) -> int:
        return monotonic_ns - self.origin_monotonic_ns + self.origin_epoch_ns


class Outcome(msgspec.Struct):
    pid: int
    exit_status: int
    end_monotonic_ns: int
    peak_rss_bytes: dict[str, int]
    still_running: list[str]
    notices: list[str]


class _Entry(msgspec.Struct, tag_field="entry"):
    monotonic_ns: int


class Introduction(_Entry, tag="process"):
    pid: int
    rank: int | None
    program: str
    forked: bool
    torch: str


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


class WindowSaved(_Entry, tag="window_saved"):
    window: int
    marks: tuple[list[int], list[int]]
    stop_ns: int
    names: dict[int, str]


class Step(_Entry, tag="step"):
    tid: int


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
    | Collector
    | RecorderUnavailable
    | Notice
    | DeviceMissing
    | DeviceUsed
    | WindowOpened
    | WindowSaved
    | Step
    | BackendEvent
    | Paused
    | Exit
)
_Wanted = TypeVar("_Wanted", bound=_Entry)


class Log:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged_lines = 0
        self._entries: list[_Entry] = []
        path = folder / layout.LOG
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                self._entries.append(_ENTRY_DECODER.decode(line))
            except msgspec.DecodeError:
                self.damaged_lines += 1

    def all(self, kind: type[_Wanted]) -> list[_Wanted]:
        return [entry for entry in self._entries if isinstance(entry, kind)]

    def first(self, kind: type[_Wanted]) -> _Wanted | None:
        return next(iter(self.all(kind)), None)
