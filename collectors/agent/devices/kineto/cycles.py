"""Kineto's recording cycles: the source of device events, and of ops too when there is no recorder."""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

from ... import entries, layout, libc
from ...hooks import torch_private
from ...log import ProcessLog
from ...own_thread import OwnThread
from ...recorder.native import NativeRecorder
from ...settings import Settings
from ..source import LONGEST_LAST_WAIT_S
from . import private
from .draining import Drain
from .files import contains, garbled_names, saved_bytes
from .programs_profile import copy_events

_LONGEST_WAIT_S = 1  # while the job goes on


class KinetoCycles:
    """Only the thread that opens a cycle can close it, and torch behaves differently on that thread.

    So a thread of our own does both: any of the program's can then ask, and none can tell.
    """

    def __init__(
        self,
        log: ProcessLog,
        recorder: NativeRecorder | None,
        settings: Settings,
        op_scopes: Collection[str],
        thread: OwnThread,
    ) -> None:
        self._log = log
        self._recorder = recorder
        self._op_scopes = op_scopes
        self._shapes = settings.shapes and bool(op_scopes)
        self._limit_bytes = settings.spool_limit_bytes
        self._thread = thread
        self._devices: list[str] = []
        self._wanted = False
        self._lock = threading.RLock()
        self._opening_marks: list[int] = []
        self._inherited = False
        self._programs_turn = False
        self._lent = False
        self._resting = False
        self._is_over = False
        self._converter: private.TimeConverter | None = None
        self.drain = Drain(log, self._lock)
        self.count = 0
        self.is_open = False

    @property
    def started(self) -> bool:
        return self.count > 0

    @property
    def has_ops(self) -> bool:
        return bool(self._op_scopes)

    @property
    def is_ours(self) -> bool:
        """Whether there are cycles to open and close."""
        return self._wanted and not (self._inherited or self._programs_turn or self._is_over)

    @property
    def _path(self) -> str:
        return os.path.join(self._log.folder, layout.cycle_file(self.count))

    @property
    def has_room(self) -> bool:
        """pprof-run removes each cycle once it has read it."""
        return saved_bytes(self._log.folder) <= self._limit_bytes

    @contextlib.contextmanager
    def unless_busy(self) -> Iterator[bool]:
        is_free = self._lock.acquire(blocking=False)
        try:
            yield is_free and self.is_ours
        finally:
            if is_free:
                self._lock.release()

    def start(self, device: str | None = None) -> None:
        """Makes sure that a cycle is open, with `device` in it. Kineto's activities are fixed per cycle.

        It opens even outside the user's windows: tracing begun after a graph's capture misses its nodes.
        """
        self._wanted = True
        if self._inherited:
            return
        with self._lock:
            if device is not None:
                self.close()
                self._devices = sorted({*self._devices, device})
                self.drain.prepare(device)
            self.set_resting(False)

    def set_resting(self, resting: bool) -> None:
        self._resting = resting
        if not resting:
            self._open_cycle()

    def drop_if_silent(self, device: str) -> bool:
        """Only a trial tells whether a backend has a plug-in: closing a cycle makes a runtime call."""
        if not self.is_open or self._inherited:
            return False
        with self._lock:
            is_silent = not self.close(looking_for=b'_runtime"')
            if is_silent:
                self._devices.remove(device)
                self._wanted = bool(self._devices)
            if self._wanted:
                self._open_cycle()
        return is_silent

    def hand_over(self) -> None:
        """A process has one Kineto, and the program's own profiler has the first claim on it."""
        with self._lock:
            self._programs_turn = True
            if self.is_open and not self._inherited:
                self.close(at_any_cost=True)
                self._open_cycle()
            elif self.is_open and self._op_scopes:
                self.is_open = False
                private.stop_kineto(save_to=None)
                private.observe_ops_on_this_thread(True)

    def take_back(self, programs_result: Any) -> None:
        with self._lock:
            self._converter = self._converter or private.TimeConverter()
            self._programs_turn = False
            if self._lent and not self._inherited:
                self._take_over(programs_result)
            if self.is_ours and not self._resting:
                self._open_cycle()

    def after_fork(self) -> None:
        """The parent's cycle cannot be saved from here, and Kineto's threads and CUPTI did not survive."""
        self._lock._at_fork_reinit()  # type: ignore[attr-defined]
        self._inherited = self.started
        if self._inherited:
            libc.skip_static_destructors()
        if self.is_open and self._op_scopes:
            # Otherwise the child piles up events that nobody will save.
            private.observe_ops_on_this_thread(False)
            self._log.notice(
                "Ops in forked processes, such as DataLoader workers, were not collected: "
                "only the native recorder follows a fork."
            )

    def finish(self) -> None:
        if self._inherited or not self.started:
            return
        self._is_over = True
        self.close(LONGEST_LAST_WAIT_S)
        if self.is_open:
            libc.skip_static_destructors()
        self._thread.wake()  # a Ctrl-C may have left it saving

    def close(
        self, wait_s: float = _LONGEST_WAIT_S, looking_for: bytes = b"", at_any_cost: bool = False
    ) -> bool:
        """Returns whether the saved cycle holds `looking_for`. On ROCm, it may stay open."""
        if not self.is_open or self._inherited:
            return False
        closing_marks, stop_ns = self._thread.call(self._mark_clock), time.time_ns()
        waited = self.drain.wait(self._devices, wait_s) if self._devices else False
        if waited is None:
            if torch_private.is_for_rocm() and not at_any_cost:
                return False  # Kineto's stop would wait for the device, with no limit
            self._log.device_gap("The device was still busy when Kineto stopped, so that work is missing.")

        def save() -> bool:
            if not self.is_open:
                return False
            self.is_open = False
            try:
                with self._converter or contextlib.nullcontext():
                    result = private.stop_kineto(self._path, self._devices)
            except Exception:
                libc.skip_static_destructors()
                self._is_over = True
                self._log.write(entries.CycleLost(self.count))
                raise
            # An op that began in this cycle would end by writing to its freed memory, if another were open.
            if self._op_scopes and not self._is_over and contains(self._path, layout.UNFINISHED):
                self._give_up("Kineto was stopped inside an op, where it cannot safely start again")
            found = bool(looking_for) and contains(self._path, looking_for)
            names = garbled_names(result) if self._op_scopes else {}
            marks = self._opening_marks, closing_marks
            self._log.write(entries.CycleSaved(self.count, marks, stop_ns, bool(waited), names))
            return found

        return self._thread.call(save)

    def _open_cycle(self) -> None:
        if self.is_open or self._is_over or self._lent:
            return
        if self._programs_turn:
            self._lent = True
            self._announce_cycle()
        else:
            with self._converter or contextlib.nullcontext():
                enable = private.prepare_kineto(
                    self._devices, self._op_scopes, self._shapes, not self.started
                )

            def begin() -> None:
                enable()
                self._announce_cycle()
                self.is_open = True
                self._opening_marks = self._mark_clock()

            self._thread.call(begin)

    def _announce_cycle(self) -> None:
        self.count += 1
        self._log.write(entries.CycleOpened(self.count, self._devices, self.has_ops, self._lent))

    def _take_over(self, programs_result: Any) -> None:
        self._lent, copied = False, False
        with self._log.guard("read the program's own profile"):
            copied = hasattr(programs_result, "events") and copy_events(
                programs_result, self._path, self.has_ops
            )
        self._log.write((entries.CycleSaved if copied else entries.CycleLost)(self.count))

    def _give_up(self, cause: str) -> None:
        self._is_over = True
        self._log.write(entries.Resting())
        self._log.notice(f"{cause}, so Kineto collected nothing after that point.")

    def _mark_clock(self) -> list[int]:
        return self._recorder.mark_clock() if self._recorder else []
