"""Whether this process records just now: pauses, the windows of `--steps`, and pprof-run's own windows."""

import contextlib
import sys
import threading
import time
from collections.abc import Sequence

from .. import entries, gate, layout
from ..log import ProcessLog
from ..recorder.native import NativeRecorder

_LONGEST_WAIT_FOR_THE_END_S = 30


class Hold:
    """Until a process takes a step it follows those that do, as a DataLoader's worker always will."""

    def __init__(
        self,
        log: ProcessLog,
        recorder: NativeRecorder | None,
        shared: gate.Gate,
        windows: Sequence[Sequence[int | None]],
        exit_after: bool,
    ) -> None:
        self._log = log
        self._recorder = recorder
        self._gate = shared
        self._windows = [range(first or 0, sys.maxsize if stop is None else stop) for first, stop in windows]
        self._exit_after = exit_after
        self._paused = False
        self._wants_step: bool | None = None
        self.is_done = False  # with the last window of --steps

    @property
    def has_step_windows(self) -> bool:
        return bool(self._windows)

    @property
    def has_missed_step_0(self) -> bool:
        return self._wants_step is False and any(0 in window for window in self._windows)

    def is_held(self) -> bool:
        return self._paused or self.is_outside_windows()

    def is_outside_windows(self) -> bool:
        by_steps = self._gate[gate.HELD_BY_STEPS] if self._wants_step is None else not self._wants_step
        return bool(by_steps or self._gate[gate.HELD_BY_LAUNCHER])

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._apply()
            self._log.write(entries.Paused(paused))

    def enter_step(self, *indexes: int) -> bool:
        """Returns whether that changed anything. With several, it is not yet known which step this is."""
        if not self._windows:
            return False
        wanted = any(index in window for window in self._windows for index in indexes)
        self.is_done = all(min(indexes) >= window.stop for window in self._windows)
        if wanted == self._wants_step:
            return False
        self._log.mark(layout.STEPPING)
        self._wants_step = wanted
        self._gate[gate.HELD_BY_STEPS] = not wanted
        self._apply()
        return True

    def stop_if_done(self) -> None:
        """For --exit-after: takes no further step while pprof-run waits for the other ranks."""
        if not (self._exit_after and self.is_done):
            return
        self._exit_after = False
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._log.mark(layout.DONE)
        until = time.monotonic() + _LONGEST_WAIT_FOR_THE_END_S
        while not self._gate[gate.ENDING] and time.monotonic() < until:
            threading.Event().wait(0.02)

    def after_fork(self) -> None:
        self._wants_step, self.is_done = None, False
        self._apply()
        if self._paused:
            self._log.write(entries.Paused(True))

    def _apply(self) -> None:
        if self._recorder:
            between_windows = self._wants_step is False
            self._recorder.hold(
                self._paused or between_windows, between_windows, self._wants_step is not None
            )
