"""A thread of the agent's own, which the program's `threading` module does not list."""

import _thread
import signal
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class OwnThread:
    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]]] = SimpleQueue()
        self._started = False

    def call(self, task: Callable[[], _Result]) -> _Result:
        """Runs `task` there, and waits for it."""
        if not self._started:
            # It inherits this mask, so it never takes a signal that is meant for the program.
            programs_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                _thread.start_new_thread(self._serve, ())
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, programs_mask)
            self._started = True
        reply: SimpleQueue[Any] = SimpleQueue()
        self._tasks.put((task, reply))
        result: _Result | Exception = reply.get()
        if isinstance(result, Exception):
            raise result
        return result

    def _serve(self) -> None:
        while True:
            task, reply = self._tasks.get()
            try:
                reply.put(task())
            except Exception as error:
                reply.put(error)
