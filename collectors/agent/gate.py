"""The page that all of a run's processes share with pprof-run's own."""

import contextlib
import os
import sys

from . import layout

# Each is an offset and a size.
HELD_BY_LAUNCHER = (0, 1)
HELD_BY_STEPS = (1, 1)
ENDING = (2, 1)  # --exit-after has sent its signal
WRITTEN_BYTES = (64, 8)
FREED_BYTES = (72, 8)
LIMIT_BYTES = (80, 8)
FULL_SINCE_NS = (
    88,
    8,
)  # when a recorder found the spool full and held the recording, until pprof-run notes that
_SIZE = 128


class Gate:
    """Keeps no descriptor open, as programs close and reuse them. With the spool gone, every field is 0."""

    def __init__(self, spool: str) -> None:
        self._path = os.path.join(spool, layout.GATE)

    def create(self) -> None:
        with open(self._path, "wb") as file:
            file.write(bytes(_SIZE))

    def __getitem__(self, field: tuple[int, int]) -> int:
        with contextlib.suppress(OSError), open(self._path, "rb", buffering=0) as file:
            return int.from_bytes(os.pread(file.fileno(), field[1], field[0]), sys.byteorder)
        return 0

    def __setitem__(self, field: tuple[int, int], value: int) -> None:
        with contextlib.suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), value.to_bytes(field[1], sys.byteorder), field[0])
