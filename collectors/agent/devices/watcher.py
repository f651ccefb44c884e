"""Decides when each device's tracing starts: when the program initialises it, which we never do for it."""

import functools
import os
from collections.abc import Callable

import torch

from .. import entries
from ..hooks import torch_private
from ..hooks.torch_private import PRIVATE_USE
from ..log import ProcessLog
from ..recorder.native import NativeRecorder
from ..settings import Settings

_BUILT_IN = ("cuda", "xpu", "mtia")
_DRIVER_FILES = {"cuda": ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"), "xpu": ("/dev/dri",)}
# Set by the tools that take CUPTI for themselves. It serves one tool per process.
_CUPTI_HOLDERS = {
    "NSYS_PROFILING_SESSION_ID": "Nsight Systems",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR": "Nsight Compute",
    "CUDA_INJECTION64_PATH": "the tool in CUDA_INJECTION64_PATH",
}


def has_driver(device: str) -> bool:
    return any(map(os.path.exists, _DRIVER_FILES.get(device, ())))


def could_use_a_gpu() -> bool:
    return any(torch_private.built_for(device) and has_driver(device) for device in _DRIVER_FILES)


def cupti_holder(settings: Settings) -> str | None:
    """Why neither we nor Kineto may use CUPTI."""
    if "nvtx" in settings.emit:
        return "--emit nvtx leaves CUPTI to Nsight Systems."
    tool = next((tool for name, tool in _CUPTI_HOLDERS.items() if os.environ.get(name)), None)
    remedy = "Run without that tool, or pass --activities=cpu."
    return tool and f"{tool} holds CUPTI, which serves one tool at a time. {remedy}"


class DeviceWatcher:
    def __init__(
        self,
        log: ProcessLog,
        settings: Settings,
        start: Callable[[str], None],
        recorder: NativeRecorder | None,
    ) -> None:
        self._log = log
        self._settings = settings
        self._asked = settings.devices
        self._start = start
        self._recorder = recorder if self._asked != [] else None
        self._seen: set[str] = set()
        self._watched: set[str] = set()

    def watch(self) -> None:
        for device in self._asked or ["cuda"] * (self._settings.device_collector == "cupti"):
            self._log.write(entries.DeviceMissing(device, _why_unused(device)))
        torch_private.on_device_module_registered(self._watch_new_modules)
        self._note_waits_in(torch.accelerator)
        if self._recorder:
            self._recorder.watch_waits(*torch_private.generic_wait_functions())
        self._watch_new_modules()
        if PRIVATE_USE in (self._asked or ()) and PRIVATE_USE not in self._watched:
            self._start(PRIVATE_USE)  # a Kineto plug-in can be there without a backend

    def _watch_new_modules(self) -> None:
        with self._log.guard("watch for devices"):
            for device in (*_BUILT_IN, "hpu", PRIVATE_USE):
                if device in self._seen or (module := torch_private.device_module(device)) is None:
                    continue
                self._seen.add(device)
                if device not in _BUILT_IN or torch_private.built_for(device):
                    self._note_waits_in(module)
                names = {device, torch_private.backend_name()} if device == PRIVATE_USE else {device}
                if self._asked is None or names.intersection(self._asked):
                    self._watched.add(device)
                    torch_private.on_device_init(device, functools.partial(self._on_init, device))

    def _note_waits_in(self, module: object) -> None:
        if self._recorder:
            torch_private.around_explicit_waits(module, self._recorder.wait_begins, self._recorder.wait_ends)

    def _on_init(self, device: str) -> None:
        with self._log.guard(f"start tracing the {device} device"):
            self._log.write(entries.DeviceUsed(device, torch_private.backend_name()))
            if device == "cuda" and (holder := cupti_holder(self._settings)):
                # With --emit nvtx, the user has asked for none.
                is_gap = "nvtx" not in self._settings.emit
                self._log.write(entries.Notice(f"cuda activity was not collected: {holder}", is_gap))
            else:
                self._start(device)
        if device == "cuda" and torch_private.built_for(device):
            with self._log.guard("name the GPUs"):
                names = [entries.DeviceName(at, *each) for at, each in enumerate(torch_private.gpu_names())]
                self._log.write(entries.DeviceNames(names))


def _why_unused(device: str) -> str:
    """The cause and the remedy, should the program never initialise `device`."""
    if device in _BUILT_IN and not torch_private.built_for(device):
        return f"torch {torch.__version__} is built without it. Install a {device.upper()} build of torch."
    if device in _DRIVER_FILES and not has_driver(device):
        return (
            "this machine shows no driver for it. Install the driver or, in a container, pass the device in."
        )
    if device in (*_BUILT_IN, "hpu"):
        return "the program never initialised it. Move the model and its inputs to the device."
    return "the program used no backend of that name. Import the backend's package and use its device."
