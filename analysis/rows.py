"""The rows of the result tables. Their field names are JSON keys and CSV columns, which scripts rely on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RangeRow:
    """An op or a scope."""

    name: str
    calls: int
    total_ns: int
    self_ns: int
    device_total_ns: int | None
    device_self_ns: int | None
    backend: str | None


@dataclass(frozen=True)
class KernelRow:
    name: str
    calls: int
    total_ns: int


@dataclass(frozen=True)
class DeviceRow:
    rank: int | None
    device: int
    busy_ns: int
    span_ns: int


@dataclass(frozen=True)
class SyncRow:
    call: str
    op: str | None
    where: str | None
    calls: int
    blocked_ns: int
    idle_after_ns: int | None


@dataclass(frozen=True)
class StepRow:
    step: int
    start_ns: int
    total_ns: int
    phase: str  # warm-up, steady or stub


@dataclass(frozen=True)
class ThreadRow:
    name: str
    pid: int
    tid: int
    calls: int
    self_ns: int
    device_self_ns: int | None


@dataclass(frozen=True)
class ProcessRow:
    pid: int
    rank: int | None
    peak_rss_bytes: int | None
