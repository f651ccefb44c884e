"""Lets the devices finish their work before a cycle closes, since Kineto drops what is unfinished."""

import threading
from collections.abc import Sequence

from ...hooks import torch_private
from ...log import ProcessLog
from ...own_thread import OwnThread


class Drain:
    """The wait is on a thread of its own, with a limit: a receive may be posted, or a kernel never end."""

    def __init__(self, log: ProcessLog, closing: threading.RLock) -> None:
        """Whoever closes a cycle holds `closing`."""
        self._log = log
        self._closing = closing
        self._thread = OwnThread()
        self._captures: set[int] = set()  # the threads that are capturing a graph

    def prepare(self, device: str) -> None:
        self._thread.wake()
        if device == "cuda":
            torch_private.around_graph_capture(
                self._capture_begins, lambda: self._captures.discard(threading.get_ident())
            )

    @property
    def would_break_a_capture(self) -> bool:
        return bool(self._captures)

    def wait(self, devices: Sequence[str], limit_s: float) -> bool | None:
        """Whether there was a device to wait for, or None if one may still be busy."""
        if self._captures or self._thread.is_busy:
            return None
        with self._log.guard("wait for the device"):
            waits = list(map(torch_private.synchronizer, devices))
            try:
                return self._thread.call(lambda: any([wait() for wait in waits]), limit_s)  # noqa: C419
            except TimeoutError as error:
                if self._log.is_programs(error):
                    raise
        return None

    def _capture_begins(self) -> None:
        with self._closing:
            self._captures.add(threading.get_ident())
