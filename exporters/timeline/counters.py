"""The Chrome trace's counter tracks: each device's memory, and what the run used of its machine."""

from collections.abc import Iterator, Mapping, Sequence

import orjson

from pprof_run.analysis.tables.memory.peaks import memory_course
from pprof_run.analysis.timeline.allocations import Allocations
from pprof_run.model.trace import Trace

_POINTS_OF_MEMORY = 5000
_SYSTEM_TRACKS = (
    ("CPU", "percent"),
    ("resident memory", "bytes"),
    ("disk reads", "bytes/s"),
    ("disk writes", "bytes/s"),
)


def counters(trace: Trace, allocations: Allocations, base_ns: int) -> Iterator[bytes]:
    def track(
        name: str, pid: int, times: Sequence[int], series: Mapping[str, Sequence[int]]
    ) -> Iterator[bytes]:
        for time, *values in zip(times, *series.values(), strict=False) if series else ():
            point = {"ph": "C", "name": name, "pid": pid, "ts": (time - base_ns) / 1000}
            yield b",\n" + orjson.dumps({**point, "args": dict(zip(series, values, strict=True))})

    for device, (pid, name) in enumerate(allocations.devices):
        course = memory_course(allocations, device, _POINTS_OF_MEMORY)
        times = course.pop("time_ns")
        yield from track(
            f"{name} memory", pid, times, {key: sizes for key, sizes in course.items() if any(sizes)}
        )
    pid = next((process.pid for process in trace.processes if process.is_program), 0)
    for system in trace.systems:
        owner = system.host if len(trace.systems) > 1 else "process tree"
        for (name, unit), values in zip(_SYSTEM_TRACKS, system.series, strict=True):
            yield from track(f"{owner}: {name}", pid, system.time_ns, {unit: values})
