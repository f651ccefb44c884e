"""Saves the sources' last records when a signal is about to end the program, which runs no exit hook."""

import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .. import libc
from .main_thread import MainThreadTask
from .wrapping import hide_from_compiler

# Those that end a process from outside. Libraries claim the others by looking for the default action.
_FATAL = (
    *(signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGXCPU, signal.SIGPWR),
)
_PATIENCE_S = 1.0


class LastWords:
    """Stands in for the default action only. The program sees SIG_DFL, or it would chain to our handler."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._signals: Any = sys.modules["_signal"]
        self._get, self._set = self._signals.getsignal, self._signals.signal
        self._handler = self._die
        self._watched: set[int] = set()
        self._noticed_at: float | None = None
        self._is_on = False
        self._installing = MainThreadTask(self._install)

    def arm(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._install()
        else:
            self._installing.request()

    def disarm(self) -> None:
        """For a forked child, which has none to save."""
        self._is_on = False
        for number in list(self._watched):
            self._set_for_program(number, self._signals.SIG_DFL)

    def poll(self) -> None:
        """From another thread. Python runs no handler while its main thread is stuck in C, as in a hang."""
        number = next((each for each in list(self._watched) if not libc.signal_handler(each)), None)
        if number is None:
            self._noticed_at = None
        elif self._noticed_at is None:
            self._noticed_at = time.monotonic()
        elif time.monotonic() - self._noticed_at > _PATIENCE_S:
            try:
                self._finish()
            finally:
                libc.die_of(number)

    def _install(self) -> None:
        if self._is_on:
            return
        self._is_on = True
        self._signals.getsignal = lambda number: self._as_seen(self._get(number))
        self._signals.signal = self._set_for_program
        for number in _FATAL:
            if not libc.signal_handler(number):
                self._set_for_program(number, self._signals.SIG_DFL)

    def _set_for_program(self, number: int, handler: Any) -> Any:
        is_ours = self._is_on and number in _FATAL and handler == self._signals.SIG_DFL
        previous = self._set(number, self._handler if is_ours else handler)
        self._watched.discard(number)
        if is_ours:
            libc.handle_only_once(number)  # which `poll` can see, and a second signal does not wait
            self._watched.add(number)
        return self._as_seen(previous)

    def _as_seen(self, handler: Any) -> Any:
        return self._signals.SIG_DFL if handler is self._handler else handler

    def _die(self, number: int, frame: object) -> None:
        self._watched.clear()
        self._set(number, self._signals.SIG_IGN)
        try:
            self._finish()
        finally:
            libc.die_of(number)


hide_from_compiler(LastWords._die)
