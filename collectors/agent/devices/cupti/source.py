"""Drives the native client of CUPTI. That shares CUPTI with the program's own torch.profiler by itself."""

import ctypes
import os
from collections.abc import Callable

from ... import entries, libc
from ...hooks import torch_private
from ...log import ProcessLog
from ...recorder.native import NativeRecorder
from ...records import Activity
from ...steps.hold import Hold
from ..source import LONGEST_LAST_WAIT_S, Source

_WAIT_BEFORE_LEAVING_MS = 10  # while the job goes on


class CuptiSource(Source):
    def __init__(
        self, log: ProcessLog, recorder: NativeRecorder, hold: Hold, give_up: Callable[[str, bool], None]
    ) -> None:
        """`give_up` gets the cause, and whether any work was lost."""
        self._log = log
        self._hold = hold
        self._give_up = give_up
        self._start = recorder.function("cupti_start", returns=ctypes.c_char_p)
        self._doubt = recorder.function("cupti_doubt", returns=ctypes.c_char_p)
        self._records = recorder.function("cupti_records", ctypes.c_uint32, returns=ctypes.c_bool)
        self._rest = recorder.function("cupti_rest", ctypes.c_bool)
        self._stop = recorder.function("cupti_stop", ctypes.c_int64, returns=ctypes.c_bool)
        self._is_on = self._is_resting = self._has_left = False
        recorder.function("cupti_prepare", ctypes.c_void_p)(torch_private.library()._handle)
        torch_private.before_streaming_profiler(self._leave)

    def start(self, device: str) -> None:
        if self._has_left:
            self._say_it_left()
        elif os.environ.get("KINETO_USE_DAEMON"):
            self._stop(0)
            self._give_up("with KINETO_USE_DAEMON, Kineto may change CUPTI's clock at any time", False)
        elif refusal := self._start():
            self._give_up(refusal.decode(errors="replace"), False)
        else:
            self._is_on = True
            self._log.write(entries.CuptiStarted())
            if not self._records(Activity.EVENT_RECORD):
                lacking = (
                    "Waits for events are unresolved"
                    if self._records(Activity.SYNC)
                    else "Sync events were not collected"
                )
                self._log.notice(f"{lacking}: this CUPTI would slow the job for that. CUDA 13's does not.")

    def at_boundary(self, moved: bool) -> bool:
        # It stays on between windows, as CUPTI may miss the first kernels after a restart.
        if self._is_on and self._hold.is_done != self._is_resting:
            self._is_resting = self._hold.is_done
            self._rest(self._is_resting)
        return False

    def poll(self) -> None:
        if self._is_on and (doubt := self._doubt()):
            self._end(_WAIT_BEFORE_LEAVING_MS)
            self._log.write(entries.CuptiDoubted())
            self._give_up(doubt.decode(), True)

    def after_fork(self) -> None:
        if self._is_on:
            self._is_on = False
            libc.skip_static_destructors()

    def stop(self) -> None:
        if self._end(LONGEST_LAST_WAIT_S * 1000) and (doubt := self._doubt()):
            self._log.write(entries.CuptiDoubted())
            self._log.device_gap(f"CUDA activity is missing or wrong in part, as {doubt.decode()}.")

    def _end(self, patience_ms: int) -> bool:
        was_on, self._is_on = self._is_on, False
        self._stop(patience_ms)
        return was_on

    def _leave(self) -> None:
        """For good: after that client, CUPTI no longer serves one like ours."""
        with self._log.guard("make way for torch's CUPTI monitor"):
            self._has_left = True
            if self._end(_WAIT_BEFORE_LEAVING_MS):
                self._say_it_left()

    def _say_it_left(self) -> None:
        self._log.device_gap(
            "CUDA activity was not collected once the program started torch's CUPTI monitor, "
            "which needs CUPTI to itself."
        )
