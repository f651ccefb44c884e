"""What our Chrome traces carry under their `pprof_run` key. See docs/formats.md."""

from dataclasses import dataclass

from pprof_run.model.run import Lane, Process, Run, Stack

KEY = "pprof_run"
VERSION = 1


@dataclass(frozen=True)
class Track:
    """A row in the viewer. One lane takes several when its events overlap without nesting."""

    tid: int
    lane: Lane


@dataclass(frozen=True)
class Embedded:
    version: int
    run: Run
    processes: list[Process]
    tracks: list[Track]
    stacks: list[Stack]  # an event names its own by `sf`
