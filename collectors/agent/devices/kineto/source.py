"""Kineto as a source: for every device that our CUPTI client does not serve."""

import os
from typing import Any

from ...hooks import torch_private
from ...log import ProcessLog
from ...own_thread import OwnThread
from ...recorder.native import NativeRecorder
from ...settings import Settings
from ...steps.hold import Hold
from ..source import Source
from ..watcher import could_use_a_gpu
from .cycles import KinetoCycles
from .rotation import Rotation


class KinetoSource(Source):
    def __init__(
        self,
        log: ProcessLog,
        settings: Settings,
        recorder: NativeRecorder | None,
        hold: Hold,
        open_scopes: dict[int, Any],
        thread: OwnThread,
        with_ops: bool,
    ) -> None:
        self._log = log
        self._settings = settings
        self._recorder = recorder
        self._cycles = KinetoCycles(log, recorder, settings, settings.scopes if with_ops else (), thread)
        self._rotation = Rotation(log, self._cycles, recorder, hold, open_scopes, settings.max_events)

    def start_for_ops(self) -> bool:
        # Starting Kineto counts the GPUs, which fixes CUDA_VISIBLE_DEVICES and breaks CUDA in a later fork.
        if self._settings.devices == [] or not could_use_a_gpu():
            self._cycles.start()
        elif not self._cycles.started:
            self._log.notice(
                "Ops before the program's first use of the GPU were not collected: starting Kineto earlier "
                "would load the GPU driver for it. For a program that uses no GPU, pass --activities=cpu."
            )
        return self._cycles.started

    def start(self, device: str) -> None:
        if device == "cuda" and os.environ.get("TEARDOWN_CUPTI") == "1":
            self._log.notice("With TEARDOWN_CUPTI=1, Kineto's later cycles may be empty. Unset it.")
        self._cycles.start(device)
        if (
            (recorder := self._recorder)
            and device == torch_private.PRIVATE_USE
            and recorder.has_device_stubs()
            and self._cycles.drop_if_silent(device)
        ):
            recorder.use_device_stubs()
            self._log.notice(
                f"{torch_private.backend_name()} has no Kineto plug-in, so its time comes from events "
                "around each outermost op. That is an upper bound, and shows no kernels, copies or syncs."
            )

    def at_boundary(self, moved: bool) -> bool:
        return self._rotation.at_boundary(moved)

    def poll(self) -> None:
        self._rotation.poll()

    def hand_over(self) -> None:
        self._cycles.hand_over()

    def take_back(self, programs_result: Any) -> None:
        self._cycles.take_back(programs_result)

    def after_fork(self) -> None:
        self._cycles.after_fork()

    def stop(self) -> None:
        self._cycles.finish()
