"""Two things that Kineto does behind Python's back, undone through the C library."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

_libc = ctypes.CDLL(None)


def skip_static_destructors() -> None:
    """Kineto's crash if a window is open. In a forked child, they wait for a thread of the parent's."""
    _libc.on_exit(_libc._exit, None)  # is passed the exit status, and runs before whatever registered earlier
    _libc["__cxa_atexit"](_libc.fflush, None, None)


@contextlib.contextmanager
def without_error_lines(unwanted: bytes) -> Iterator[None]:
    """Holds back what C code prints to `stderr`, and passes on all but the lines that contain `unwanted`."""
    stream = ctypes.c_void_p.in_dll(_libc, "stderr")
    held = os.memfd_create("stderr")
    _libc.fdopen.restype = ctypes.c_void_p
    stand_in = ctypes.c_void_p(_libc.fdopen(held, b"w"))
    real, stream.value = stream.value, stand_in.value or stream.value
    try:
        yield
    finally:
        stream.value = real
        _libc.fflush(stand_in)
        lines = os.pread(held, os.fstat(held).st_size, 0).splitlines(keepends=True)
        _libc.fputs(b"".join(line for line in lines if unwanted not in line), stream)
        _libc.fclose(stand_in)
