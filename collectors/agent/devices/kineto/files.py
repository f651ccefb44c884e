"""What the agent needs to know of the files that Kineto saves."""

import contextlib
import glob
import mmap
import os
from typing import Any


def saved_bytes(folder: str) -> int:
    return sum(map(_size, glob.glob(os.path.join(glob.escape(folder), "*.json"))))


def _size(path: str) -> int:
    with contextlib.suppress(OSError):  # pprof-run removes those that it has read
        return os.path.getsize(path)
    return 0


def garbled_names(result: Any) -> dict[int, str]:
    """By `External id`. Kineto's JSON keeps only plain ASCII names intact."""
    names = {}
    for event in result.events():
        try:
            name = event.name()
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="backslashreplace")
        if not (name.isascii() and name.isprintable()) or '"' in name or "\\" in name:
            names[event.correlation_id()] = name
    return names


def contains(path: str, text: bytes) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
