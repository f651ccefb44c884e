"""Gets the native recorder from pprof-run's own process, and drives it."""

import ctypes
import json
import os
import socket
import sys
from collections.abc import Callable

from . import layout
from .frame_layout import frame_layout


class RecorderUnavailable(Exception):
    pass


def request_library(spool: str, torch_folder: str) -> str:
    """Asks for the recorder that fits this torch, and waits while it is built."""
    request = {
        "python": sys.executable,
        "torch_folder": torch_folder,
        "library_path": os.environ.get("LD_LIBRARY_PATH", ""),
        "sys_path": [entry for entry in sys.path if isinstance(entry, str)],
    }
    folder = os.open(spool, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(None)  # the program may have set a default
            # A socket's address holds 107 bytes, and the spool's path may be longer.
            connection.connect(f"/proc/self/fd/{folder}/{layout.BUILD_SOCKET}")
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as replies:
                reply = json.loads(replies.readline())
    except (OSError, ValueError) as error:
        raise RecorderUnavailable(f"pprof-run's own process did not answer ({error})") from error
    finally:
        os.close(folder)
    if "error" in reply:
        raise RecorderUnavailable(reply["error"])
    return str(reply["library"])


class NativeRecorder:
    def __init__(self, library: str, origin_ns: int, scope_mask: int, outermost_only: bool) -> None:
        self._settings = (origin_ns, scope_mask, outermost_only)
        try:
            self._library = ctypes.PyDLL(library)
        except OSError as error:
            raise RecorderUnavailable(f"it did not load ({error})") from error
        self._library.pprof_run_start.argtypes = [
            ctypes.c_char_p,
            ctypes.c_uint64,
            ctypes.c_uint32,
            ctypes.c_bool,
        ]
        self._library.pprof_run_mark.restype = ctypes.c_uint64
        for name in ("emit", "has_device_stubs", "stop_watching"):
            getattr(self._library, f"pprof_run_{name}").restype = ctypes.c_bool
        # These bracket an explicit synchronise call.
        self.wait_begins: Callable[[], None] = self._library.pprof_run_wait_begins
        self.wait_ends: Callable[[], None] = self._library.pprof_run_wait_ends

    def record_into(self, folder: str) -> None:
        if error := self._library.pprof_run_start(os.fsencode(folder), *self._settings):
            raise RecorderUnavailable(f"it cannot write to the spool ({os.strerror(error)})")

    def mark_clock(self) -> list[int]:
        """Our ticks within a few events that Kineto sees too. The reader uses the briefest."""
        return [self._library.pprof_run_mark(layout.CLOCK_MARKER.encode()) for _ in range(8)]

    def emit(self, ranges: str) -> bool:
        """False if this torch cannot emit them."""
        return bool(self._library.pprof_run_emit(ranges.encode()))

    def watch_device(self) -> None:
        """From now on, notes the Python stack of ops that may block."""
        offsets = frame_layout()
        self._library.pprof_run_watch_device((ctypes.c_int32 * len(offsets))(*offsets))

    def has_device_stubs(self) -> bool:
        return bool(self._library.pprof_run_has_device_stubs())

    def use_device_stubs(self) -> None:
        self._library.pprof_run_use_device_stubs()

    def stop_watching(self) -> bool:
        """False if the watch had stopped early, on a fault."""
        return bool(self._library.pprof_run_stop_watching())
