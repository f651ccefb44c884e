"""Folds the spool on a thread while the program runs, so that little is left to do when it exits."""

import importlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pprof_run.folding.fold import Fold
    from pprof_run.model.trace import Trace

_IDLE_S = 0.2


class Follower:
    def __init__(self, spool: Path, needed_later: Sequence[str] = ()) -> None:
        """`needed_later` are modules to import meanwhile."""
        self._spool, self._needed_later = spool, needed_later
        self._fold: Fold | None = None
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> "Trace":
        self._is_over.set()
        self._thread.join()
        from pprof_run.folding.fold import read_spool

        return self._fold.finish() if self._fold else read_spool(self._spool)

    def _follow(self) -> None:
        try:
            from pprof_run.folding.fold import Fold

            for module in self._needed_later:
                importlib.import_module(module)
            self._fold = Fold(self._spool)
            while not self._is_over.wait(0 if self._fold.advance() else _IDLE_S):
                pass
        except Exception:
            return  # `finish` tries again, and reports a fault that recurs
