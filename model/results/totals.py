"""The tables that add up over the pieces of a run, and so cover all of it. None is not collected."""

from dataclasses import dataclass, field

from pprof_run.model.results import rows


@dataclass(frozen=True, kw_only=True)
class Totals:
    events: int = 0
    faults: list[str] = field(default_factory=list)  # notices of analyses that failed
    waits: list[rows.WaitRow] = field(default_factory=list)
    memory_peaks: list[rows.PeakRow] = field(default_factory=list)

    ops: list[rows.RangeRow] | None = None
    scopes: list[rows.ScopeRow] | None = None
    threads: list[rows.ThreadRow] | None = None
    compilation: rows.Compilation | None = None
    # These two are None too where nothing compiled.
    ops_outside_compilation: list[rows.RangeRow] | None = None
    scopes_outside_compilation: list[rows.ScopeRow] | None = None

    kernels: list[rows.KernelRow] | None = None
    kernel_classes: list[rows.KernelRow] | None = None
    device_work: list[rows.KernelRow] | None = None
    devices: list[rows.DeviceRow] | None = None
    syncs: list[rows.SyncRow] | None = None
    sync_events: dict[str, int] | None = None
    profiler_overhead_ns: int | None = None
