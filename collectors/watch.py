"""Follows the memory of the processes that record into a spool."""

from pathlib import Path

import psutil

from pprof_run.collectors.agent import layout


class MemoryWatch:
    """A process reports its exact peak at exit. These samples are for those that never get there."""

    def __init__(self, spool: Path) -> None:
        self._spool = spool
        self._known: set[str] = set()
        self._running: dict[str, psutil.Process] = {}
        self.peak_rss_bytes: dict[str, int] = {}

    @property
    def running(self) -> list[str]:
        """The folders of the processes that were alive at the last sample."""
        return list(self._running)

    def sample(self) -> None:
        found = {path.name for path in self._spool.glob(f"{layout.PROCESS_PREFIX}*")}
        for folder in (found - self._known) | set(self._running):
            try:
                process = self._running.pop(folder, None) or psutil.Process(int(folder.split("-")[1]))
                rss = process.memory_info().rss
            except psutil.Error:
                continue
            if rss:  # a zombie has none
                self._running[folder] = process
                self.peak_rss_bytes[folder] = max(rss, self.peak_rss_bytes.get(folder, 0))
        self._known = found
