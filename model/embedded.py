"""What our Chrome traces carry under their `pprof_run` key. See docs/formats.md."""

from dataclasses import dataclass, field, replace

import numpy as np

from pprof_run.model.results.rows import Finding
from pprof_run.model.results.totals import Totals
from pprof_run.model.run import Lane, Process, Run, Stack
from pprof_run.model.steps import Steps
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
    label: list[int] = field(default_factory=list)  # empty if all have the first
    labels: tuple[str, ...] = ("",)

    def __post_init__(self) -> None:
        lists = self.index_step, self.gap_ns, self.duration_ns, self.flags, self.label or self.flags
        if len(set(map(len, lists))) > 1:
            raise ValueError("its lists of steps differ in length")

    @classmethod
    def of(cls, steps: Steps) -> "PackedSteps":
        gaps = steps.start - np.append(0, steps.end[:-1])
        columns = np.diff(steps.index, prepend=-1), gaps, steps.end - steps.start, steps.flags
        index_step, gap_ns, duration_ns, flags = (column.tolist() for column in columns)
        label = steps.label.tolist() if steps.label.any() else []
        return cls(
            steps.pid, steps.tid, index_step, gap_ns, duration_ns, flags, steps.memory, label, steps.labels
        )

    def unpacked(self) -> Steps:
        index, gap, duration, flags = np.array(
            [self.index_step, self.gap_ns, self.duration_ns, self.flags], np.int64
        )
        end = np.cumsum(gap + duration)
        steps = Steps.of(self.pid, self.tid, end - duration, end)
        label = np.clip(self.label, 0, len(self.labels) - 1) if self.label else steps.label
        return replace(
            steps,
            index=np.cumsum(index) - 1,
            flags=flags,
            label=label,
            labels=self.labels,
            memory=self.memory,
        )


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
