"""Passes signals sent to pprof-run on to the target, exactly once."""

import contextlib
import functools
import os
import resource
import select
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "PWR", "URG", "WINCH")
FORWARDED = {
    *(int(signal.Signals[f"SIG{name}"]) for name in _NAMES),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
AWAITED = {*FORWARDED, signal.SIGCHLD}
# How far apart the deliveries of one broadcast may be.
_BROADCAST_S = 0.1
# An older report is of a signal that missed pprof-run.
_STALE_S = 0.4
_SIGSET_BYTES = 128

_REPORT = struct.Struct("id")  # a signal, and when it came
_WITNESS = f"""\
import os, signal, struct, time
for number in {sorted(FORWARDED)}:
    signal.signal(number, lambda n, _: os.write(1, struct.pack({_REPORT.format!r}, n, time.monotonic())))
signal.pthread_sigmask(signal.SIG_SETMASK, [])
os.read(0, 1)
"""


class SignalRelay:
    """Tells a signal sent to pprof-run alone from one sent to its whole group, which the target gets too.

    The signal itself does not say which it is. So an idle witness process sits in the group: what reaches
    it has reached the target as well, as with Ctrl-C, `timeout` or a scheduler.
    """

    def __init__(self, target: int, witness_reports: int) -> None:
        self._target = target
        self._reports = witness_reports
        self._seen_at: dict[int, float] = {}

    def pass_on(self, number: int) -> None:
        if self._witness_saw(number) and os.getpgid(self._target) == os.getpgrp():
            # `timeout` signals its child and then the group, which makes two deliveries here.
            signal.sigtimedwait([number], 0)
        else:
            os.kill(self._target, number)

    def _witness_saw(self, number: int) -> bool:
        now = time.monotonic()
        while self._seen_at.pop(number, 0) < now - _STALE_S:
            if not select.select([self._reports], [], [], max(0, now + _BROADCAST_S - time.monotonic()))[0]:
                return False
            reported = os.read(self._reports, 64 * _REPORT.size)
            if not reported:
                return False
            self._seen_at.update(_REPORT.iter_unpack(reported))
        return True


def next_signal(timeout_s: float) -> int | None:
    """Not `signal.sigtimedwait`, which returns a signal that never came if Ctrl-Z outlasts its timeout."""
    number = _timed_wait()(None, struct.pack("ll", *divmod(int(timeout_s * 1e9), 10**9)))
    return number if number > 0 else None


@functools.cache
def _timed_wait() -> Callable[[None, bytes], int]:
    import ctypes

    libc, awaited = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGSET_BYTES)
    for each in AWAITED:
        libc.sigaddset(awaited, int(each))
    return functools.partial(libc.sigtimedwait, awaited)


@contextlib.contextmanager
def kept_from_new_threads() -> Iterator[None]:
    """For imports before the launch: a thread that one starts would otherwise take the target's signals."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextlib.contextmanager
def ignored_by_children(number: int) -> Iterator[None]:
    """For a signal that is pprof-run's own: `kill %1` sends it to the whole group."""
    previous = signal.signal(number, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(number, previous)


def allow_interrupt() -> None:
    """Lets Ctrl-C reach pprof-run again, except one that was meant for the target."""
    signal.sigtimedwait([signal.SIGINT], 0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


@contextlib.contextmanager
def relay_to(target: int, command: Sequence[str]) -> Iterator[SignalRelay]:
    """The caller has blocked `FORWARDED`, so the witness misses none while it starts."""
    with subprocess.Popen(
        # Its command line holds the target's and not ours, so that `pkill -f` finds both or neither.
        [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as witness:
        assert witness.stdout is not None
        try:
            yield SignalRelay(target, witness.stdout.fileno())
        finally:
            witness.kill()


def end_like(status: int) -> NoReturn:
    """Exits with the target's status. A negative one is the signal that killed it."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's core file
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
        status = 128 - status  # a container's first process survives its own signals
    sys.exit(status)
