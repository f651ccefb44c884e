"""The steps that the agent counted in one process, over the whole run."""

import dataclasses
from dataclasses import dataclass, field
from enum import IntEnum

from pprof_run.model.columns import Ints, Mask


class Flag(IntEnum):
    COMPILED = 1
    WITH_SET_UP = 2
    PARTLY_RECORDED = 4
    STALLED = 8  # by the saving of a Kineto window
    NOT_KEPT = 16  # the timeline lacks some or all of its events
    NOT_TRACED = 32  # it fell between Kineto's windows


@dataclass(frozen=True)
class CountedSteps:
    pid: int
    tid: int
    index: Ints
    start: Ints
    end: Ints
    flags: Ints
    # After some of the steps: its index, the resident bytes, and the bytes of tensors on the GPU.
    memory: list[tuple[int, int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.index)

    def having(self, *flags: Flag) -> Mask:
        return (self.flags & sum(flags)).astype(bool)

    def marked(self, flag: Flag, which: Mask) -> "CountedSteps":
        return dataclasses.replace(self, flags=self.flags | (int(flag) * which))

    def take(self, which: Mask) -> "CountedSteps":
        return dataclasses.replace(
            self,
            index=self.index[which],
            start=self.start[which],
            end=self.end[which],
            flags=self.flags[which],
        )
