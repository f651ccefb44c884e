"""The most that a trace may hold in one place, far above what real ones do."""

import re
from collections.abc import Sequence

import numpy as np

from pprof_run.model.columns import Ints

MOST_LEVELS = 200
MOST_EVENT_BYTES = 64 << 20
MOST_METADATA_BYTES = 512 << 20
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z)', re.DOTALL)
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NO_BRACKETS = bytes(np.flatnonzero(_STEPS == 0).tolist())


class OverLimit(Exception):
    """Its text completes a sentence about the file."""


TOO_DEEP = f"nests more than {MOST_LEVELS} levels deep"


def levels(text: bytes) -> Ints:
    """The depth after each bracket that is in no string, from 0 before the first."""
    brackets = np.frombuffer(_STRING.sub(b"", text).translate(None, _NO_BRACKETS), np.uint8)
    return np.append(0, np.cumsum(_STEPS[brackets]))


def check_nesting(values: Sequence[bytes]) -> None:
    if max(map(len, values), default=0) > MOST_LEVELS:
        for value in values:
            if len(value) > MOST_LEVELS and value.count(b"[") + value.count(b"{") > MOST_LEVELS:  # noqa: SIM102
                if levels(value).max() > MOST_LEVELS:
                    raise OverLimit(TOO_DEEP)
