"""The most that a trace may hold in one place, far above what real ones do."""

from collections.abc import Sequence

import numpy as np

from pprof_run.model.columns import Ints
from pprof_run.model.text import size_text

MOST_LEVELS = 200
MOST_EVENT_BYTES = 64 << 20
MOST_METADATA_BYTES = 512 << 20
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_QUOTE = ord('"')
_OTHERS = bytes(set(np.flatnonzero(_STEPS == 0).tolist()) - {_QUOTE})


class OverLimit(Exception):
    """Its text completes a sentence about the file."""


TOO_LONG = f"has an event of over {size_text(MOST_EVENT_BYTES)}"
TOO_MUCH_METADATA = f"has over {size_text(MOST_METADATA_BYTES)} beside its events"
TOO_DEEP = f"nests more than {MOST_LEVELS} levels deep"


def levels(text: bytes) -> Ints:
    """The depth after each bracket that is in no string, from 0 before the first."""
    marks = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHERS), np.uint8)
    is_quote = marks == _QUOTE
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    return np.append(0, np.cumsum(_STEPS[brackets]))


def check_nesting(values: Sequence[bytes]) -> None:
    if max(map(len, values), default=0) > MOST_LEVELS:
        for value in values:
            if len(value) > MOST_LEVELS and value.count(b"[") + value.count(b"{") > MOST_LEVELS:  # noqa: SIM102
                if levels(value).max() > MOST_LEVELS:
                    raise OverLimit(TOO_DEEP)
