"""Decodes a Chrome trace file into plain columns, with exact times."""

import io
import json
import re
import zlib
from collections.abc import Sequence
from decimal import Decimal
from lzma import LZMAError
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from pprof_run.model.columns import Ints
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.text import count_of

_EXACT_IN_A_FLOAT_US = 2.0**43  # above this, a float cannot hold three decimals
_LATEST_US = 2.0**63 / 1000
# Where Kineto writes a name or a path with no escaping.
_RAW_TEXT = re.compile(
    r'("cat": "\w+",\s*"name": "|"traceName": ")(.*?)(?=",\s*"pid"|",?\s*\}\s*$|",$)', re.MULTILINE
)


class NotATrace(UnreadableTrace):
    """The file is something else altogether, as opposed to a damaged trace."""


class Entry(msgspec.Struct, gc=False):
    ph: str
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: msgspec.Raw = msgspec.Raw(b"0")
    dur: msgspec.Raw = msgspec.Raw(b"0")
    id: int | str = 0
    sf: int | str = -1
    args: msgspec.Raw = msgspec.Raw(b"{}")


Entries = NDArray[np.object_]


class Document(NamedTuple):
    entries: Entries
    metadata: dict[str, Any]
    notices: list[str]


def column(entries: Entries, field: str) -> list[Any]:
    return list(map(attrgetter(field), entries))


def nanoseconds(microseconds: Sequence[msgspec.Raw]) -> Ints:
    """Multiplying a parsed float by 1000 is off by a nanosecond for a quarter of real timestamps."""
    text = b"[%b]" % b",".join(microseconds)
    values = np.array(msgspec.json.decode(text, type=list[float], strict=False), np.float64)
    largest = np.abs(values).max(initial=0)
    if not largest < _LATEST_US:
        raise msgspec.ValidationError(f"{largest:g} is not a time in microseconds")
    if largest >= _EXACT_IN_A_FLOAT_US and b"." in text:
        return np.array(np.array(msgspec.json.decode(text, type=list[Decimal]), object) * 1000, np.int64)
    whole = np.floor(values)
    result: Ints = whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)
    return result


def read_document(path: Path) -> Document:
    text = _read_text(path)
    if not re.match(r"\s*[\[{]", text):
        raise NotATrace(f"{path} is not a trace: it is {'not JSON' if text.strip() else 'empty'}.")
    notices = ["Bytes in the file that are not text are shown as \ufffd."] if "\ufffd" in text else []
    try:
        return _decode(path, text, notices)
    except msgspec.DecodeError:
        text, repaired = _escape_names(text)
        if not repaired:
            raise
    return _decode(
        path, text, [*notices, f"Escaped {count_of(repaired, 'name')} that made the file invalid JSON."]
    )


def _escape_names(text: str) -> tuple[str, int]:
    """torch writes a scope's name as it is, quotes and all."""
    repaired = 0

    def escape(found: re.Match[str]) -> str:
        nonlocal repaired
        escaped = json.dumps(found[2], ensure_ascii=False)[1:-1]
        repaired += escaped != found[2]
        return found[1] + escaped

    return _RAW_TEXT.sub(escape, text), repaired


def _read_text(path: Path) -> str:
    try:
        # Without its name, xopen goes by the content: browsers unpack a download and keep its `.gz`.
        with xopen(io.BytesIO(path.read_bytes()), "rb", threads=0) as file:
            data = file.read()
        return data.decode(json.detect_encoding(data), errors="replace")
    except (OSError, EOFError, ImportError, zlib.error, LZMAError) as error:
        raise UnreadableTrace(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _decode(path: Path, text: str, notices: list[str]) -> Document:
    keys: dict[str, msgspec.Raw] = {}
    events: str | msgspec.Raw = text
    if re.match(r"\s*\{", text):
        keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        if "traceEvents" not in keys:
            raise NotATrace(f"{path} is not a trace: it is JSON with no traceEvents.")
        events = keys.pop("traceEvents")
    try:
        entries = msgspec.json.decode(events, type=list[Entry], strict=False)
    except msgspec.ValidationError as error:
        if events is text:
            raise NotATrace(f"{path} is not a trace: it is a list, but not of events ({error}).") from error
        raise
    metadata = {key: msgspec.json.decode(value) for key, value in keys.items()}
    return Document(np.fromiter(entries, object, len(entries)), metadata, notices)
