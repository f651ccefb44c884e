"""The agent's side of what a program reports through `pprof_run`. An installed copy calls these methods."""

import threading
from collections.abc import Callable
from typing import Any

from . import torch_private
from .log import ProcessLog
from .native import NativeRecorder, as_text


class Reports:
    def __init__(self, log: ProcessLog, recorder: NativeRecorder | None) -> None:
        self._log = log
        self._recorder = recorder
        self._paused = False
        self._lost_a_handle = False
        self.open_scope: Callable[[str, int], Any] = recorder.open_scope if recorder else self._open_torchs
        self.close_scope: Callable[[Any], None] = (
            recorder.close_scope if recorder else torch_private.close_user_scope
        )

    def _open_torchs(self, name: str, debug_handle: int) -> Any:
        if debug_handle != -1 and not self._lost_a_handle:
            self._lost_a_handle = True
            self._log.notice("Scopes have no debug handles: only the native recorder keeps them.")
        return torch_private.open_user_scope(as_text(name).decode())

    def end_step(self) -> None:
        self._log.write("step", tid=threading.get_native_id())

    def report_event(self, name: str, start_ns: int, end_ns: int, backend: str, debug_handle: int) -> None:
        debug_handle = debug_handle if isinstance(debug_handle, int) else -1
        if self._recorder:
            self._recorder.report_event(as_text(name), start_ns, end_ns, as_text(backend), debug_handle)
        elif not self._paused:
            fields = {"name": str(name), "backend": str(backend), "debug_handle": debug_handle}
            self._log.write("backend_event", start_ns=start_ns, end_ns=end_ns, **fields)

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            if self._recorder:
                self._recorder.set_paused(paused)
            self._log.write("paused", paused=paused)
