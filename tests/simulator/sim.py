"""A simulated device for programs under test: `torch.ones(4, device="sim")`, with torch.cuda's shape of API.

SIM_LIBRARY names the built library. `init(as_cuda=True)` makes the device answer to the `cuda` activity.
"""

import contextlib
import ctypes
import itertools
import os
import sys
from pathlib import Path

import torch

_library = ctypes.CDLL(os.environ["SIM_LIBRARY"])
_ids = itertools.count(20)
_waiting_for_init = []


def init(as_cuda=False, plug_in=True, timing_stubs=False):
    if timing_stubs:
        _library.sim_register_timing_stubs()
    if plug_in:
        _library.sim_register_plug_in("/recorder-" not in Path("/proc/self/maps").read_text())
    if as_cuda:
        torch.cuda.device_count = device_count
        torch.cuda.synchronize = synchronize
        torch._C._cuda_hasPrimaryContext = lambda index: True
    for callback in [call for call, _ in torch.cuda._queued_calls] if as_cuda else _waiting_for_init:
        if "_pprof_run_agent" in repr(callback):
            callback()


def report_backend_event(start_us, end_us, debug_handle):
    _library.sim_report_backend_event(*map(ctypes.c_int64, (start_us, end_us, debug_handle)))


def run_with_debug_handle(debug_handle):
    _library.sim_run_with_debug_handle(ctypes.c_int64(debug_handle))


def print_ranges():
    _library.sim_register_range_stubs()


def launch(name, microseconds, through_driver=False):
    _library.sim_launch(name.encode(), microseconds, through_driver)


def launch_graph(name, microseconds, nodes):
    _library.sim_launch_graph(name.encode(), microseconds, nodes)


def synchronize(device=None):
    _library.sim_synchronize()


class Event:
    def __init__(self):
        self.id = next(_ids)

    def record(self):
        _library.sim_record_event(self.id)

    def synchronize(self):
        _library.sim_synchronize_event(self.id)

    def query(self):
        return bool(_library.sim_query_event(self.id))


class Stream:
    def __init__(self):
        self.id = next(_ids)

    def synchronize(self):
        _library.sim_synchronize_stream(self.id)

    def wait_event(self, event):
        _library.sim_stream_wait_event(self.id, event.id)


@contextlib.contextmanager
def stream(chosen):
    previous = _library.sim_exchange_stream(chosen.id)
    try:
        yield
    finally:
        _library.sim_exchange_stream(previous)


# What torch asks of a backend's module.
_lazy_call = _waiting_for_init.append


def device_count():
    return 1


def current_device():
    return 0


def is_available():
    return True


def is_initialized():
    return True


def _is_in_bad_fork():
    return False


def manual_seed_all(seed):
    pass


torch.utils.rename_privateuse1_backend("sim")
torch._register_device_module("sim", sys.modules[__name__])
