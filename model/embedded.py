"""What our Chrome traces carry under their `pprof_run` key. See docs/formats.md."""

from dataclasses import dataclass

import numpy as np

from pprof_run.model.results.rows import Finding
from pprof_run.model.results.totals import Totals
from pprof_run.model.run import Lane, Process, Run, Stack
from pprof_run.model.steps import CountedSteps
from pprof_run.model.system import System

KEY = "pprof_run"
VERSION = 1


@dataclass(frozen=True)
class Track:
    """A row in the viewer. One lane takes several when its events overlap without nesting."""

    tid: int
    lane: Lane


@dataclass(frozen=True)
class PackedSteps:
    """In small numbers: each step is told from the one before. Step -1 ends at 0."""

    pid: int
    tid: int
    index_step: list[int]
    gap_ns: list[int]
    duration_ns: list[int]
    flags: list[int]
    memory: list[tuple[int, int, int]]

    def __post_init__(self) -> None:
        if len({len(self.index_step), len(self.gap_ns), len(self.duration_ns), len(self.flags)}) > 1:
            raise ValueError("its lists of steps differ in length")

    @classmethod
    def of(cls, steps: CountedSteps) -> "PackedSteps":
        gaps = steps.start - np.append(0, steps.end[:-1])
        columns = np.diff(steps.index, prepend=-1), gaps, steps.end - steps.start, steps.flags
        index_step, gap_ns, duration_ns, flags = (column.tolist() for column in columns)
        return cls(steps.pid, steps.tid, index_step, gap_ns, duration_ns, flags, steps.memory)

    def unpacked(self) -> CountedSteps:
        index, gap, duration, flags = np.array(
            [self.index_step, self.gap_ns, self.duration_ns, self.flags], np.int64
        )
        end = np.cumsum(gap + duration)
        return CountedSteps(self.pid, self.tid, np.cumsum(index) - 1, end - duration, end, flags, self.memory)


@dataclass(frozen=True)
class Embedded:
    version: int
    run: Run
    processes: list[Process]
    tracks: list[Track]
    stacks: list[Stack]  # an event names its own by `sf`
    steps: list[PackedSteps] | None
    totals: Totals | None
    systems: list[System]
    findings: list[Finding]

    def __post_init__(self) -> None:
        if not {track.lane.pid for track in self.tracks} <= {process.pid for process in self.processes}:
            raise ValueError("a track belongs to no process")
