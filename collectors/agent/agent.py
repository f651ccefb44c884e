"""Sets up the collectors in a process that has just imported torch, and closes them when it exits."""

import atexit
import json
import os
import sys
from typing import Any

import torch

from . import devices, layout, native, torch_private
from .detail import start_detail
from .kineto import KinetoWindows
from .log import ProcessLog


class Agent:
    def __init__(self, spool: str, settings: dict[str, Any]) -> None:
        self._spool = spool
        self._settings = settings
        self._log = ProcessLog(spool)
        self._recorder: native.NativeRecorder | None = None
        self._collector: str | None = None

    def start(self) -> None:
        self._introduce_process(forked=False)
        if self._settings["ops"]:
            self._choose_collector()
        self._log.write("collector", name=self._collector)
        op_scopes = self._settings["scopes"] if self._collector == "kineto" else ()
        self._windows = KinetoWindows(self._log, self._recorder, op_scopes, self._settings["shapes"])
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._after_fork)

        start_detail(self._log, self._recorder, self._settings)
        with self._log.guard("start Kineto"):
            if op_scopes or self._settings["devices"] != []:
                torch_private.around_programs_profiler(self._windows.step_aside, self._windows.come_back)
            leaves_cupti = "nvtx" in self._settings["emit"]
            devices.DeviceWatcher(
                self._log, self._settings["devices"], self._trace_device, self._recorder, leaves_cupti
            ).watch()
            if op_scopes:
                self._start_kineto_for_ops()

    def _introduce_process(self, forked: bool) -> None:
        self._log.open_folder()
        rank = next((os.environ[name] for name in layout.RANK_VARIABLES if name in os.environ), "")
        self._log.write(
            "process",
            pid=os.getpid(),
            rank=int(rank) if rank.isdecimal() else None,
            program=os.path.basename(sys.argv[0] if sys.argv else ""),
            forked=forked,
            torch=str(torch.__version__),
        )

    def _choose_collector(self) -> None:
        wanted = self._settings["collector"]
        if wanted != "kineto":
            try:
                self._recorder = self._start_recorder()
                self._collector = "native"
                return
            except Exception as error:
                self._log.write("recorder_unavailable", cause=str(error))
        if wanted != "native":
            self._collector = "kineto"

    def _start_recorder(self) -> native.NativeRecorder:
        settings = self._settings
        options = native.Options(
            settings["origin_monotonic_ns"],
            torch_private.scope_mask(settings["scopes"]),
            *(settings[flag] for flag in ("outermost_only", "shapes", "stacks", "memory")),
        )
        recorder = native.NativeRecorder(
            native.request_library(self._spool, os.path.dirname(torch.__file__)), options
        )
        recorder.record_into(self._log.folder)
        return recorder

    def _start_kineto_for_ops(self) -> None:
        # Starting Kineto counts the GPUs, which fixes CUDA_VISIBLE_DEVICES and breaks CUDA in a later fork.
        if self._settings["devices"] == [] or not devices.could_use_a_gpu():
            self._windows.start()
        elif not self._windows.started:
            self._log.notice(
                "Ops before the program's first use of the GPU were not collected: starting Kineto earlier "
                "would load the GPU driver for it. For a program that uses no GPU, pass --activities=cpu."
            )

    def _trace_device(self, device: str) -> None:
        self._windows.start(device)
        if recorder := self._recorder:
            recorder.watch_device()
            if (
                device == torch_private.PRIVATE_USE
                and recorder.has_device_stubs()
                and self._windows.drop_if_silent(device)
            ):
                recorder.use_device_stubs()
                self._log.notice(
                    f"{torch_private.backend_name()} has no Kineto plug-in, so its time comes from events "
                    "around each outermost op. That is an upper bound, "
                    "and shows no kernels, copies or syncs."
                )
        # A child that multiprocessing forked runs these finalizers, but no exit hook.
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            sys.modules["multiprocessing.util"].Finalize(None, self._finish, exitpriority=-100)

    def _after_fork(self) -> None:
        with self._log.guard("follow a fork"):
            self._introduce_process(forked=True)
            self._log.write("collector", name=self._collector)
            if self._recorder:
                self._recorder.record_into(self._log.folder)
            self._windows.after_fork()

    def _finish(self) -> None:
        with self._log.guard("read the peak memory"), open("/proc/self/status", "rb") as status:
            peak_kib = next(line.split()[1] for line in status if line.startswith(b"VmHWM:"))
            self._log.write("exit", peak_rss_bytes=int(peak_kib) * 1024)
        if self._recorder:
            self._recorder.python_is_ending()
        if self._recorder and not self._recorder.stop_watching():
            self._log.notice("Noting source lines and device spans stopped early, on a fault.")
        with self._log.guard("save Kineto's window"):
            self._windows.close()


def start(spool: str) -> None:
    with open(os.path.join(spool, layout.MANIFEST), "rb") as manifest:
        Agent(spool, json.load(manifest)).start()
