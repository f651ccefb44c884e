"""Sets up the collectors in a process that has just imported torch, and closes them when it exits."""

import atexit
import json
import os
from typing import Any

import torch

from . import layout
from .devices import watcher as devices
from .devices.kineto.rotation import Rotation
from .devices.kineto.windows import KinetoWindows
from .gate import Gate
from .hooks import identity, torch_private
from .hooks.detail import start_detail
from .hooks.last_words import LastWords
from .hooks.reports import Reports
from .hooks.wrapping import wrap
from .log import ProcessLog
from .recorder import native
from .steps.counter import StepCounter
from .steps.hold import Hold
from .steps.hooks import StepHooks

_POLL_FOR_TIMED_WINDOWS_S = 0.02


class Agent:
    def __init__(self, spool: str, settings: dict[str, Any]) -> None:
        self._spool = spool
        self._settings = settings
        self._log = ProcessLog(spool)
        self._recorder: native.NativeRecorder | None = None
        self._collector: str | None = None
        self._pid, self._is_finished = os.getpid(), False

    def start(self) -> None:
        log, settings = self._log, self._settings
        identity.introduce_process(log, forked=False)
        if settings["ops"]:
            self._choose_collector()
        log.write("collector", name=self._collector)
        recorder, op_scopes = self._recorder, settings["scopes"] if self._collector == "kineto" else ()
        self._last_words = LastWords(self._finish)
        self._windows = KinetoWindows(
            log, recorder, op_scopes, settings["shapes"], settings["spool_limit_bytes"], self._on_kineto_start
        )
        self._hold = Hold(log, recorder, Gate(self._spool), settings["steps"], settings["exit_after"])
        self._steps = StepCounter(log, recorder, self._hold, lambda moved: self._rotation.at_boundary(moved))
        hooks = StepHooks(log, recorder, self._steps, self._hold.has_step_windows)
        self._rotation = Rotation(
            log, self._windows, recorder, self._hold, hooks.open_scopes, settings["max_events"]
        )
        atexit.register(self._finish)
        # It is how a child of multiprocessing ends, too.
        wrap(os, "_exit", before=self._finish)
        os.register_at_fork(after_in_child=self._after_fork)

        with log.guard("count the steps"):
            hooks.install()
        with log.guard("name threads and processes"):
            identity.follow_names(log, recorder, on_worker=hooks.turn_off)
        start_detail(log, recorder, Reports(log, recorder, self._hold, hooks.end_step), settings)
        with self._log.guard("start Kineto"):
            if op_scopes or self._settings["devices"] != []:
                torch_private.around_programs_profiler(self._windows.step_aside, self._windows.come_back)
            leaves_cupti = "nvtx" in self._settings["emit"]
            devices.DeviceWatcher(
                self._log, self._settings["devices"], self._trace_device, self._recorder, leaves_cupti
            ).watch()
            if op_scopes:
                self._start_kineto_for_ops()

    def _on_kineto_start(self) -> None:
        self._last_words.arm()
        self._windows.thread.when_idle = self._poll
        if self._settings["timed"]:
            self._windows.thread.idle_s = _POLL_FOR_TIMED_WINDOWS_S
        if self._windows.is_open:
            self._windows.thread.call(lambda: None)  # it is waiting with no timeout

    def _poll(self) -> None:
        try:
            self._last_words.poll()
            self._rotation.poll()
        except Exception as error:
            self._windows.thread.when_idle = None
            self._log.fault("watch Kineto's window", error)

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

    def _after_fork(self) -> None:
        with self._log.guard("follow a fork"):
            self._pid, self._is_finished = os.getpid(), False
            self._last_words.disarm()
            identity.introduce_process(self._log, forked=True)
            self._log.write("collector", name=self._collector)
            if self._recorder:
                self._recorder.record_into(self._log.folder)
            self._windows.after_fork()
            self._hold.after_fork()
            self._steps.restart()

    def _finish(self) -> None:
        if self._pid != os.getpid():  # forked behind Python's back
            return
        if not self._is_finished:
            self._is_finished = True
            self._note_the_end()
        with self._log.guard("save Kineto's window"):
            self._windows.finish()

    def _note_the_end(self) -> None:
        with self._log.guard("count the last step"):
            self._steps.finish()
        with self._log.guard("read the peak memory"), open("/proc/self/status", "rb") as status:
            peak_kib = next(line.split()[1] for line in status if line.startswith(b"VmHWM:"))
            self._log.write("exit", peak_rss_bytes=int(peak_kib) * 1024)
        if self._recorder:
            self._recorder.python_is_ending()
        if self._recorder and not self._recorder.stop_watching():
            self._log.notice("Noting source lines and device spans stopped early, on a fault.")


def start(spool: str) -> None:
    with open(os.path.join(spool, layout.MANIFEST), "rb") as manifest:
        Agent(spool, json.load(manifest)).start()
