"""Kineto's recording windows: the source of device events, and of ops too when there is no recorder."""

import mmap
import os
import time
from collections.abc import Collection
from typing import Any

from . import layout, libc, torch_private
from .log import ProcessLog
from .native import NativeRecorder
from .own_thread import OwnThread


class KinetoWindows:
    """Only the thread that opens a window can close it, and torch behaves differently on that thread.

    So a thread of our own does both: any of the program's can then ask, and none can tell.
    """

    def __init__(
        self, log: ProcessLog, recorder: NativeRecorder | None, op_scopes: Collection[str], shapes: bool
    ) -> None:
        self._log = log
        self._recorder = recorder
        self._op_scopes = op_scopes
        self._shapes = shapes and bool(op_scopes)
        self._devices: list[str] = []
        self._count = 0
        self._wanted = False
        self._open = False
        self._thread = OwnThread()
        self._opening_marks: list[int] = []
        self._inherited = False
        self._programs_turn = False
        self._unsafe_to_reopen = False

    @property
    def started(self) -> bool:
        return self._count > 0

    @property
    def _path(self) -> str:
        return os.path.join(self._log.folder, layout.window_file(self._count))

    def start(self, device: str | None = None) -> None:
        """Makes sure that a window is open, with `device` in it. Kineto's activities are fixed per window."""
        self._wanted = True
        if self._inherited:
            return
        if device is not None:
            self.close()
            self._devices = sorted({*self._devices, device})
        self._open_window()

    def drop_if_silent(self, device: str) -> bool:
        """Only a trial tells whether a backend has a plug-in: closing a window makes a runtime call."""
        if not self._open or self._inherited:
            return False
        self.close()
        is_silent = not _contains(self._path, b'_runtime"')
        if is_silent:
            self._devices.remove(device)
            self._wanted = bool(self._devices)
        if self._wanted:
            self._open_window()
        return is_silent

    def step_aside(self) -> None:
        """A process has one Kineto, and the program's own profiler has the first claim on it."""
        with self._log.guard("make way for the program's own profiler"):
            self._programs_turn = True
            if self._open and not self._inherited:
                self.close()
                self._note_programs_turn()
            elif self._open and self._op_scopes:
                self._open = False
                torch_private.stop_kineto(save_to=None)
                torch_private.observe_ops_on_this_thread(True)

    def come_back(self) -> None:
        with self._log.guard("resume after the program's own profiler"):
            self._programs_turn = False
            if self._wanted and not self._inherited:
                self._open_window()

    def after_fork(self) -> None:
        """The parent's window cannot be saved from here, and Kineto's threads and CUPTI did not survive."""
        self._inherited = self.started
        if self._inherited:
            libc.skip_static_destructors()
        if self._open and self._op_scopes:
            # Otherwise the child piles up events that nobody will save.
            torch_private.observe_ops_on_this_thread(False)
            self._log.notice(
                "Ops in forked processes, such as DataLoader workers, were not collected: "
                "only the native recorder follows a fork."
            )

    def close(self) -> None:
        if not self._open or self._inherited:
            return
        self._open = False
        closing_marks, stop_ns = self._thread.call(self._mark_clock), time.time_ns()
        for device in self._devices:
            # Kineto drops work that has not finished.
            with self._log.guard(f"wait for the {device} device"):
                torch_private.synchronize(device)
        try:
            result = self._thread.call(lambda: torch_private.stop_kineto(save_to=self._path))
        except Exception:
            libc.skip_static_destructors()
            raise
        self._log.write(
            "window_saved",
            window=self._count,
            marks=[self._opening_marks, closing_marks],
            stop_ns=stop_ns,
            names=_names_that_kineto_garbles(result) if self._op_scopes else {},
        )
        # An op that began in this window would end by writing to its freed memory, if another were open.
        self._unsafe_to_reopen = bool(self._op_scopes) and _contains(self._path, layout.UNFINISHED)

    def _open_window(self) -> None:
        if self._open:
            return
        if self._programs_turn:
            self._note_programs_turn()
            return
        if self._unsafe_to_reopen:
            self._log.notice(
                "Kineto was stopped inside a scope, where it cannot safely start again, so nothing after "
                "that point was collected. The native recorder has no such limit."
            )
            return
        self._thread.call(torch_private.prepare_kineto(self._devices, self._op_scopes, self._shapes))
        self._open = True
        self._count += 1
        self._log.write("window_opened", window=self._count, devices=self._devices, ops=bool(self._op_scopes))
        self._opening_marks = self._thread.call(self._mark_clock)

    def _mark_clock(self) -> list[int]:
        return self._recorder.mark_clock() if self._recorder else []

    def _note_programs_turn(self) -> None:
        missing = "Ops and device activity were" if self._op_scopes else "Device activity was"
        self._log.notice(f"{missing} not collected while the program's own profiler ran.")


def _names_that_kineto_garbles(result: Any) -> dict[int, str]:
    """By `External id`. Kineto's JSON keeps only plain ASCII names intact."""
    names = {}
    for event in result.events():
        try:
            name = event.name()
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="backslashreplace")
        if not (name.isascii() and name.isprintable()) or '"' in name or "\\" in name:
            names[event.correlation_id()] = name
    return names


def _contains(path: str, text: bytes) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
