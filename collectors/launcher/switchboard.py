"""Holds and releases the recording in all of a run's processes: by the clock, by SIGUSR2, or to catch up."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pprof_run.collectors.agent import gate, layout
from pprof_run.model.errors import WrongCall

_HOLD_ABOVE, _RELEASE_BELOW = 0.7, 0.5  # of the spool's limit


class Windows(NamedTuple):
    """The recording runs when all of them allow it."""

    steps: Sequence[slice] = ()
    delay_s: float | None = None
    duration_s: float | None = None
    paused: bool = False
    exit_after: bool = False

    @property
    def are_timed(self) -> bool:
        return self.paused or self.delay_s is not None or self.duration_s is not None

    def checked(self) -> "Windows":
        if (
            any(math.isnan(seconds or 0) for seconds in (self.delay_s, self.duration_s))
            or self.duration_s == 0
        ):
            raise WrongCall("--delay takes a number of seconds, and --duration one above 0.")
        steps_end = self.steps and all(window.stop is not None for window in self.steps)
        if self.exit_after and not (steps_end or self.duration_s):
            raise WrongCall("--exit-after needs a window that closes: --steps A:B or --duration S.")
        return self


class Switchboard:
    def __init__(
        self, spool: Path, windows: Windows, limit_bytes: int, origin_ns: int, building_s: Callable[[], float]
    ) -> None:
        """The windows' clock stands still while the recorder is built, and with --paused until the signal."""
        self.windows = windows
        self.gate = gate.Gate(str(spool))
        self._path = spool / layout.SWITCHES
        self._limit_bytes = limit_bytes
        self._building_s = building_s
        self._is_paused = windows.paused
        self._zero_s = None if windows.paused else origin_ns / 1e9
        self._is_held = self._is_behind = False
        self.gate.create()
        self.gate[gate.LIMIT_BYTES] = limit_bytes
        self.gate[gate.HELD_BY_STEPS] = bool(windows.steps) and all(window.start for window in windows.steps)
        self.update(origin_ns)

    @property
    def time_is_up(self) -> bool:
        return self._elapsed_s() >= self._edges_s()[1]

    def seconds_to_next_edge(self) -> float:
        elapsed_s = self._elapsed_s()
        return min((edge - elapsed_s for edge in self._edges_s() if edge > elapsed_s), default=math.inf)

    def toggle(self) -> None:
        self._is_paused = not self._is_paused
        if self._zero_s is None:
            self._zero_s = time.monotonic() - self._building_s()
        self.update()

    def update(self, now_ns: int | None = None) -> None:
        if full_since_ns := self.gate[gate.FULL_SINCE_NS]:
            self._is_behind = True
            self._switch(True, full_since_ns, for_backlog=True)
            self.gate[gate.FULL_SINCE_NS] = 0
        backlog = self.gate[gate.WRITTEN_BYTES] - self.gate[gate.FREED_BYTES]
        self._is_behind = backlog > self._limit_bytes * (_RELEASE_BELOW if self._is_behind else _HOLD_ABOVE)
        opens_s, closes_s = self._edges_s()
        is_outside = self._is_paused or not opens_s <= self._elapsed_s() < closes_s
        self._switch(is_outside or self._is_behind, now_ns or time.monotonic_ns(), not is_outside)

    def _switch(self, is_held: bool, monotonic_ns: int, for_backlog: bool) -> None:
        if is_held != self._is_held:
            self._is_held = self.gate[gate.HELD_BY_LAUNCHER] = is_held
            switch = {"monotonic_ns": monotonic_ns, "for_backlog": is_held and for_backlog}
            with contextlib.suppress(OSError), open(self._path, "a") as file:
                file.write(json.dumps(switch) + "\n")

    def _edges_s(self) -> tuple[float, float]:
        opens_s = self.windows.delay_s or 0
        return opens_s, opens_s + (self.windows.duration_s or math.inf)

    def _elapsed_s(self) -> float:
        return 0 if self._zero_s is None else max(time.monotonic() - self._zero_s - self._building_s(), 0)
