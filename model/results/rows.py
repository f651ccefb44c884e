"""The rows of the result tables. Their field names are JSON keys and CSV columns, which scripts rely on."""

from dataclasses import dataclass

CHAIN_JOINT = " > "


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
class ScopeRow(RangeRow):
    backward_ns: int  # of the forward ops in it, whenever that ran
    device_backward_ns: int | None
    autograd_device_ns: int | None  # launched by autograd's threads while the scope was open


@dataclass(frozen=True)
class KernelRow:
    name: str
    calls: int
    total_ns: int


@dataclass(frozen=True)
class DeviceRow:
    rank: int | None
    device: int | None
    busy_ns: int
    span_ns: int
    backend: str | None
    name: str | None = None
    # From the device's own gauges, which count every program that uses it.
    peak_memory_bytes: int | None = None
    throttled_ns: int | None = None
    throttle_reasons: list[str] | None = None
    mean_utilization_percent: int | None = None
    mean_power_watts: int | None = None
    mean_clock_mhz: int | None = None


@dataclass(frozen=True)
class SyncRow:
    call: str
    op: str | None
    where: str | None
    calls: int
    blocked_ns: int
    idle_after_ns: int
    code: str | None
    chain: str | None
    waited_for: str | None
    calls_per_step: float | None
    blocked_per_step_ns: int | None
    idle_per_step_ns: int | None

    @property
    def innermost(self) -> str | None:
        return self.chain and self.chain.rpartition(CHAIN_JOINT)[2]


@dataclass(frozen=True)
class BreakdownRow:
    """Compute, communication, copy and idle add up to the wall time. The `idle_*` parts add up to idle."""

    rank: int | None
    device: int | None
    step: int | None  # None for the device's whole span
    wall_ns: int
    compute_ns: int
    communication_ns: int
    copy_ns: int
    idle_ns: int
    idle_stream_wait_ns: int
    idle_launch_delay_ns: int
    idle_unresolved_ns: int
    idle_profiler_ns: int
    idle_data_ns: int
    idle_in_sync_ns: int
    idle_after_sync_ns: int
    idle_host_ns: int
    all_communication_ns: int  # with what compute hides


@dataclass(frozen=True)
class StreamRow:
    rank: int | None
    device: int | None
    stream: int
    calls: int
    busy_ns: int
    median_launch_delay_ns: int | None
    max_launch_delay_ns: int | None
    median_queue_depth: int | None
    max_queue_depth: int | None


@dataclass(frozen=True)
class StreamWaitRow:
    rank: int | None
    device: int | None
    stream: int
    on_stream: int | None
    waited_for: str | None
    calls: int
    delay_ns: int | None


@dataclass(frozen=True)
class CopyRow:
    direction: str
    memory: str | None
    blocking: bool | None
    calls: int
    bytes: int | None
    host_ns: int | None
    device_ns: int
    bytes_per_second: int | None


@dataclass(frozen=True)
class PathRow:
    name: str
    kind: str
    total_ns: int


@dataclass(frozen=True)
class PathStep:
    step: int | None
    total_ns: int
    host_ns: int
    device_ns: int
    wait_ns: int


@dataclass(frozen=True)
class CriticalPath:
    total_ns: int
    rows: list[PathRow]
    steps: list[PathStep]


@dataclass(frozen=True)
class StepRow:
    step: int
    start_ns: int
    total_ns: int
    phase: str  # steady, or why it is set apart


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
    name: str


@dataclass(frozen=True)
class ModuleRow:
    name: str
    calls: int  # of outermost ops
    total_ns: int
    backward_ns: int
    device_total_ns: int | None
    device_backward_ns: int | None


@dataclass(frozen=True)
class LineRow(ModuleRow):
    code: str | None


@dataclass(frozen=True)
class ShapeRow:
    name: str
    shapes: str
    types: str
    calls: int
    total_ns: int
    self_ns: int
    device_total_ns: int | None
    flops: int | None
    flops_per_second: float | None


@dataclass(frozen=True)
class Compilation:
    total_ns: int
    compiles: int
    recompiles: int  # among those
    recompile_ns: int


@dataclass(frozen=True)
class AliveRow:
    device: str
    op: str | None
    where: str | None
    category: str
    tensors: int
    bytes: int


@dataclass(frozen=True)
class OutOfMemory:
    time_ns: int
    bytes: int
    allocated_bytes: int
    op: str | None
    where: str | None


@dataclass(frozen=True)
class MemoryRow:
    rank: int | None
    pid: int
    device: str
    peak_bytes: int
    peak_time_ns: int
    at_peak: dict[str, int]
    alive: list[AliveRow]
    timeline: dict[str, list[int]]
    out_of_memory: list[OutOfMemory]


@dataclass(frozen=True)
class PeakRow:
    pid: int
    device: str
    peak_bytes: int
    peak_time_ns: int


@dataclass(frozen=True)
class WaitRow:
    """What kept one process from its own work."""

    pid: int
    rank: int | None
    collectives: int
    collective_ns: int
    data_ns: int
    collections: int  # of garbage
    collection_ns: int
    longest_collection_ns: int


@dataclass(frozen=True)
class RankRow:
    rank: int | None
    pid: int
    steps: int
    median_ns: int | None
    collectives: int | None
    collective_ns: int | None
    collective_per_step_ns: int | None
    exposed_per_step_ns: int | None  # the part of that in which nothing computes
    data_ns: int | None
    data_per_step_ns: int | None
    straggler: bool = False


@dataclass(frozen=True)
class SystemRow:
    host: str
    peak_cpu_percent: int
    peak_rss_bytes: int
    peak_read_bytes_per_s: int
    peak_written_bytes_per_s: int
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Coverage:
    """Steps are ranges from a first to one past the last. None stands for the whole run."""

    timeline_events: int
    timeline_steps: list[tuple[int, int]] | None
    traced_steps: list[tuple[int, int]] | None  # that Kineto's windows cover


@dataclass(frozen=True)
class Finding:
    rule: str
    where: str | None
    cost_ns: int  # at stake in each step or, with no steps, in all
    message: str
    advice: str
    code: str | None
    rank: int | None
