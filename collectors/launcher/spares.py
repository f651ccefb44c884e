"""Makes blank chunks ahead of the recorder, which then spends none of the program's time on new pages."""

import contextlib
import os
from pathlib import Path

from pprof_run.collectors.agent import layout

# Linux caches a large write as one large page, and then walks all of that at each of the recorder's faults.
_PIECE = bytes(16 << 10)


def replenish(spool: Path) -> None:
    draft = spool / f"{layout.SPARE_PREFIX}draft"
    # Without a spare the recorder makes its own chunk, and reports a full disk itself.
    with contextlib.suppress(OSError):
        for number in range(layout.SPARES):
            if not (spare := spool / f"{layout.SPARE_PREFIX}{number}").exists():
                with open(draft, "wb", buffering=0) as file:
                    os.posix_fallocate(file.fileno(), 0, layout.LARGEST_CHUNK_BYTES)
                    file.writelines([_PIECE] * (layout.LARGEST_CHUNK_BYTES // len(_PIECE)))
                draft.rename(spare)
