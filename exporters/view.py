"""The user's choice of rows."""

import re
from typing import NamedTuple

BY_KEYS = (
    "op",
    "scope",
    "kernel",
    "sync",
    "step",
    "thread",
    "rank",
    "finding",
    "shape",
    "line",
    "module",
    "backend",
    "memory",
    "time",
    "path",
    "class",
    "work",
    "copy",
    "stream",
    "wait",
)


class View(NamedTuple):
    by: str | None = None
    sort: str | None = None
    top: int | None = None
    filter: re.Pattern[str] | None = None
    steps: slice | None = None
