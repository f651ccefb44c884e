"""Finds where a Chrome trace's events begin, and reads the keys beside them, which torch may have garbled."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pprof_run.model.errors import UnreadableTrace
from pprof_run.readers.chrome.limits import MOST_METADATA_BYTES, TOO_MUCH_METADATA, OverLimit, levels

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEEDED_KEY = re.compile(r'"(baseTimeNanoseconds|distributedInfo|deviceProperties)"\s*:\s*')
_MOST_TRIES = 100


def up_to_the_events(path: Path, chunks: Iterator[bytes]) -> tuple[bytes, bytes]:
    """The text through the list's opening bracket, which is nothing for a bare list, and the rest so far."""
    starts = (each.lstrip() for each in itertools.chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks))
    if not (start := next(filter(None, starts), b"")):
        raise UnreadableTrace(f"{path} is not a trace: it is empty.")
    if not start.startswith((b"[", b"{")) or b"\0" in start[:2]:
        raise UnreadableTrace(
            f"{path} is not a trace: it is not JSON in UTF-8. If an editor or PowerShell's > wrote it as "
            "UTF-16, convert it with: iconv -f UTF-16 -t UTF-8"
            if b"\0" in start[:4]
            else f"{path} is not a trace: it is not JSON."
        )
    if start.startswith(b"["):
        if _lists_other_things(start):
            raise not_a_list_of_events(path)
        return b"", start[1:]
    text, tries = bytearray(), _MOST_TRIES
    for chunk in itertools.chain([start], chunks):
        searched = max(len(text) - 100, 0)
        text += chunk
        for begin, end in [
            found.span() for found in itertools.islice(_EVENTS_KEY.finditer(text, searched), tries)
        ]:
            if levels(before := bytes(text[:begin]))[-1] == 1 or _is_garbled(before):
                return before + text[begin:end], bytes(text[end:])
            tries -= 1
        if len(text) > MOST_METADATA_BYTES:
            raise OverLimit(TOO_MUCH_METADATA)
    cause = (
        "it is JSON with no list of traceEvents"
        if text.rstrip().endswith(b"}")
        else "it ends before any traceEvents"
    )
    raise UnreadableTrace(f"{path} is not a trace: {cause}.")


def not_a_list_of_events(path: Path) -> UnreadableTrace:
    return UnreadableTrace(f"{path} is not a trace: it is a list, but not of events.")


def salvaged(damaged: bytes) -> dict[str, Any]:
    """The keys that an analysis needs, each as far as it is whole."""
    text, metadata = damaged.decode(errors="replace"), {}
    for found in itertools.islice(_NEEDED_KEY.finditer(text), _MOST_TRIES):
        with contextlib.suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, found.end())
            if end < len(text):  # or a number may have lost digits
                metadata[found[1]] = value
    return metadata


def _lists_other_things(start: bytes) -> bool:
    """So that a data set beside the traces is not read to its end."""
    return b'"ph"' not in start and (
        not re.match(rb"\[\s*(?:[{\]]|$)", start) or int((levels(start) == 1).sum()) > _MOST_TRIES
    )


def _is_garbled(start: bytes) -> bool:
    """Quotes in `add_metadata`'s text are not escaped, and then no depth can be told."""
    try:
        json.loads(start.decode(errors="replace"))
    except json.JSONDecodeError as error:
        return bool(error.doc[error.pos :].strip())
    except (RecursionError, ValueError):
        pass
    return False
