"""Kineto's recording windows: the source of device events, and of ops too when there is no recorder."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ... import layout, libc
from ...hooks import torch_private
from ...log import ProcessLog
from ...own_thread import OwnThread, run_with_timeout
from ...recorder.native import NativeRecorder
from . import private
from .files import contains, garbled_names, saved_bytes
from .programs_profile import copy_events

_LONGEST_LAST_WAIT_S = 5  # for a device that may have hung


class KinetoWindows:
    """Only the thread that opens a window can close it, and torch behaves differently on that thread.

    So a thread of our own does both: any of the program's can then ask, and none can tell.
    """

    def __init__(
        self,
        log: ProcessLog,
        recorder: NativeRecorder | None,
        op_scopes: Collection[str],
        shapes: bool,
        limit_bytes: int,
        on_start: Callable[[], None],
    ) -> None:
        self._log = log
        self._recorder = recorder
        self._op_scopes = op_scopes
        self._shapes = shapes and bool(op_scopes)
        self._limit_bytes = limit_bytes
        self._on_start = on_start
        self._devices: list[str] = []
        self._wanted = False
        self._lock = threading.RLock()
        self._opening_marks: list[int] = []
        self._inherited = False
        self._programs_turn = False
        self._lent = False
        self._resting = False
        self._is_over = False
        self.thread = OwnThread()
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
        """Whether there are windows to open and close."""
        return self._wanted and not (self._inherited or self._programs_turn or self._is_over)

    @property
    def _path(self) -> str:
        return os.path.join(self._log.folder, layout.window_file(self.count))

    def is_capturing_graph(self) -> bool:
        return any(map(torch_private.is_capturing_graph, self._devices))

    @contextlib.contextmanager
    def unless_busy(self) -> Iterator[bool]:
        is_free = self._lock.acquire(blocking=False)
        try:
            yield is_free and self.is_ours
        finally:
            if is_free:
                self._lock.release()

    def start(self, device: str | None = None) -> None:
        """Makes sure that a window is open, with `device` in it. Kineto's activities are fixed per window.

        It opens even outside the user's windows: tracing begun after a graph's capture misses its nodes.
        """
        self._wanted = True
        if self._inherited:
            return
        with self._lock:
            if device is not None:
                self.close()
                self._devices = sorted({*self._devices, device})
            self.set_resting(False)
        self._on_start()

    def set_resting(self, resting: bool) -> None:
        self._resting = resting
        if not resting:
            self._open_window()

    def drop_if_silent(self, device: str) -> bool:
        """Only a trial tells whether a backend has a plug-in: closing a window makes a runtime call."""
        if not self.is_open or self._inherited:
            return False
        with self._lock:
            is_silent = not self.close(looking_for=b'_runtime"')
            if is_silent:
                self._devices.remove(device)
                self._wanted = bool(self._devices)
            if self._wanted:
                self._open_window()
        return is_silent

    def step_aside(self) -> None:
        """A process has one Kineto, and the program's own profiler has the first claim on it."""
        with self._log.guard("make way for the program's own profiler"), self._lock:
            self._programs_turn = True
            if self.is_open and not self._inherited:
                self.close()
                self._open_window()
            elif self.is_open and self._op_scopes:
                self.is_open = False
                private.stop_kineto(save_to=None)
                private.observe_ops_on_this_thread(True)

    def come_back(self, programs_result: Any) -> None:
        with self._log.guard("resume after the program's own profiler"), self._lock:
            self._programs_turn = False
            if self._lent and not self._inherited:
                self._take_over(programs_result)
            if self.is_ours and not self._resting:
                self._open_window()

    def after_fork(self) -> None:
        """The parent's window cannot be saved from here, and Kineto's threads and CUPTI did not survive."""
        self._lock = threading.RLock()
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
        self.thread.when_idle = None
        if self.is_open:
            self._save(self._wait_briefly)
        self.thread.call(lambda: None)  # a Ctrl-C may have left it saving

    def close(self, wait_for_devices: bool = True, looking_for: bytes = b"") -> bool:
        """Returns whether the saved window holds `looking_for`."""
        if not self.is_open or self._inherited:
            return False
        return self._save(self._wait_for_devices if wait_for_devices else None, looking_for)

    def _save(self, wait: Callable[[], bool] | None, looking_for: bytes = b"") -> bool:
        closing_marks, stop_ns = self.thread.call(self._mark_clock), time.time_ns()
        waited = wait is not None and wait()  # Kineto drops work that has not finished

        def save() -> bool:
            if not self.is_open:
                return False
            self.is_open = False
            try:
                result = private.stop_kineto(self._path, self._devices)
            except Exception:
                libc.skip_static_destructors()
                self._is_over = True
                self._log.write("window_lost", window=self.count)
                raise
            # An op that began in this window would end by writing to its freed memory, if another were open.
            if self._op_scopes and not self._is_over and contains(self._path, layout.UNFINISHED):
                self._give_up("Kineto was stopped inside an op, where it cannot safely start again")
            found = bool(looking_for) and contains(self._path, looking_for)
            self._log.write(
                "window_saved",
                window=self.count,
                marks=[self._opening_marks, closing_marks],
                stop_ns=stop_ns,
                waited=waited,
                names=garbled_names(result) if self._op_scopes else {},
            )
            return found

        return self.thread.call(save)

    def _wait_for_devices(self) -> bool:
        waited = []
        for device in self._devices:
            with self._log.guard(f"wait for the {device} device"):
                waited.append(torch_private.synchronize(device))
        return any(waited)

    def _wait_briefly(self) -> bool:
        if self._devices != ["cuda"]:  # the others go by this thread's current device
            return self._wait_for_devices()
        if (waited := run_with_timeout(self._wait_for_devices, _LONGEST_LAST_WAIT_S)) is None:
            self._log.notice("The device was still busy when the program ended, so its last work is missing.")
        return bool(waited)

    def _open_window(self) -> None:
        if self.is_open or self._is_over or self._lent:
            return
        if saved_bytes(self._log.folder) > self._limit_bytes:
            self._give_up("The spool reached its limit")
        elif self._programs_turn:
            self._lent = True
            self._announce_window()
        else:
            enable = private.prepare_kineto(self._devices, self._op_scopes, self._shapes, not self.started)

            def begin() -> None:
                enable()
                self._announce_window()
                self.is_open = True
                self._opening_marks = self._mark_clock()

            self.thread.call(begin)

    def _announce_window(self) -> None:
        self.count += 1
        self._log.write(
            "window_opened", window=self.count, devices=self._devices, ops=self.has_ops, lent=self._lent
        )

    def _take_over(self, programs_result: Any) -> None:
        self._lent, copied = False, False
        with self._log.guard("read the program's own profile"):
            copied = hasattr(programs_result, "events") and copy_events(
                programs_result, self._path, self.has_ops
            )
        if copied:
            self._log.write(
                "window_saved", window=self.count, marks=[[], []], stop_ns=0, waited=False, names={}
            )
        else:
            self._log.write("window_lost", window=self.count)

    def _give_up(self, cause: str) -> None:
        self._is_over = True
        self._log.write("resting")
        self._log.notice(f"{cause}, so Kineto collected nothing after that point.")

    def _mark_clock(self) -> list[int]:
        return self._recorder.mark_clock() if self._recorder else []
