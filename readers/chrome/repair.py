"""Reads events one at a time where the JSON is invalid, as torch's often is, or has ended."""

import contextlib
import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import msgspec

from pprof_run.model.text import count_of
from pprof_run.readers.chrome.lifting import whole_number
from pprof_run.readers.chrome.limits import TOO_DEEP, OverLimit, check_nesting

# Where one event probably ends and the next begins. Only a parse can tell for sure.
BOUNDARY = re.compile(
    rb'\}\s*,\s*(?=\{\s*(?:"(?:name|id|bp|s)"|(?:"\w+"\s*:[^,{\[]{1,80},\s*){0,8}?"(?:ph|cat|pid|tid|ts|dur|args)")\s*:)'
)
TYPE_KEY = re.compile(rb'"ph"\s*:')  # one in each event
_BOUNDARY, _TYPE_KEY = (re.compile(each.pattern.decode()) for each in (BOUNDARY, TYPE_KEY))
_SEPARATORS = re.compile(r"[\s,]*")
# Where torch writes a name or a path with no escaping.
_RAW_NAME = re.compile(
    r'("name"\s*:\s*")(.*?)(?="\s*(?:,\s*"(?:pid|tid|ph|cat|ts|dur|args|id)"\s*:|\}\s*(?:\]|\Z)))', re.DOTALL
)
# In the layouts of torch's two profilers, a name's end is known even if the name is itself JSON.
_NAME_TEXT = r'\s*"name":\s*"(?P<name>(?:(?!"ph":).){0,65536}?)",\s*'
_TORCHS_NAMES = (
    re.compile(
        rf'\{{\s*"ph":\s*"\w",(?:\s*"\w+":\s*"\w*",)*{_NAME_TEXT}"pid":[^,]+,\s*"tid":[^,]+,\s*"ts":',
        re.DOTALL,
    ),
    re.compile(rf'\{{{_NAME_TEXT}"ph":\s*"\w",\s*"ts":', re.DOTALL),
)
_RAW_PATH = re.compile(r'("traceName"\s*:\s*")(.*?)(?="\s*(?:,\s*"\w+"\s*:|\}\s*$))', re.DOTALL)
_NON_NUMBER = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\b(?:inf(?:inity)?|nan)\b)', re.IGNORECASE)
_ARGUMENTS = re.compile(r',\s*"args"\s*:')
_WHOLE_NUMBER = re.compile(r'"([\w ]{1,40})"\s*:\s*(-?\d{1,20})\s*[,}]')
_SURROGATE = re.compile(rb"\\(?i:\\|(ud[89ab]\w\w\\ud[c-f]\w\w)|(ud[89a-f]\w\w))")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("ph", "cat", "name"), (str,)),
    **dict.fromkeys(("pid", "tid", "id", "sf"), (int, str)),
    **dict.fromkeys(("ts", "dur"), (int, Decimal)),
    "args": (dict,),
}
_NOTICES = {
    "names": ("Escaped {} that made the file invalid JSON.", "name"),
    "numbers": ("Read inf or nan as text in {}, as JSON has no such numbers.", "place"),
    "arguments": (
        "Kept only the whole numbers among the arguments of {}: the rest was invalid JSON.",
        "event",
    ),
    "fields": ("Ignored a field that was null or of the wrong type in {}.", "event"),
    "lost": ("Left out {} too damaged to read.", "event"),
}
_DECODER = json.JSONDecoder(parse_float=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_METADATA = msgspec.json.Decoder(dict[str, Any])
_NEVER = 10**30  # a time that is then set aside


class Repairer:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._has_bad_bytes = False
        self.has_ended = False  # the list of events

    @property
    def notices(self) -> list[str]:
        notices = ["Bytes in the file that are not text are shown as \ufffd."] * self._has_bad_bytes
        return notices + [
            text.format(count_of(self._counts[kind], noun))
            for kind, (text, noun) in _NOTICES.items()
            if self._counts[kind]
        ]

    def events_in(self, data: bytearray, is_last: bool) -> tuple[list[bytes], bytes]:
        """Valid events, and what is left: one that is not yet whole, or all that follows the list."""
        text, at, events = self._as_text(data), 0, []
        while (at := _skip_separators(text, at)) < len(text):
            if text[at] == "]" and text[at + 1 : at + 2] != '"':
                self.has_ended = True
                break
            if escaped := _with_torchs_name_escaped(text, at):
                self._counts["names"] += 1
                text, at = escaped, 0
            try:
                end = _parse(text, at)[1]
                event, at = text[at:end], end
            except ValueError as error:
                if _is_only_unfinished(error, text, is_last) or not (is_last or _has_two_events(text, at)):
                    break
                following = _BOUNDARY.search(text, at)
                end = following.start() + 1 if following else len(text)
                event, rest = self._mended(text[at:end])
                if not event and not following and not _has_two_events(text, at):
                    break
                if not event:
                    self._counts["lost"] += max(len(_TYPE_KEY.findall(text, at, end)) - 1, 0)
                text, at = rest + text[end:], 0
            if valid := self._normalised(event):
                events.append(valid)
        return events, text[at:].encode()

    def metadata_in(self, data: bytes) -> dict[str, Any] | None:
        check_nesting([data])
        text = self._as_text(_without_lone_surrogates(data))
        with contextlib.suppress(msgspec.DecodeError):
            return _METADATA.decode(text)
        quoted = _quote_non_numbers(escaped := _escaped(_RAW_PATH, text))
        with contextlib.suppress(msgspec.DecodeError):
            metadata = _METADATA.decode(quoted)
            self._counts.update(names=escaped != text, numbers=quoted != escaped)
            return metadata
        return None

    def _as_text(self, data: bytes | bytearray) -> str:
        text = data.decode(errors="replace")
        self._has_bad_bytes |= text.count("\ufffd") > data.count("\ufffd".encode())
        return text

    def _mended(self, text: str) -> tuple[str, str]:
        """The event that `text` begins with, or nothing, and what follows it."""
        escaped = _escaped(_RAW_NAME, text)
        attempts = {"names": escaped, "numbers": _quote_non_numbers(escaped)}
        if (
            (found := _ARGUMENTS.search(escaped))
            and escaped.endswith("}")
            and not _has_two_events(escaped, 0)
        ):
            numbers = {key: int(value) for key, value in _WHOLE_NUMBER.findall(escaped, found.end())}
            # The last event is followed by the end of the list, and the file's other keys.
            closing = re.search(r"\}\s*\}\s*(\]\s*(?:,\s*\"|\}).*)", escaped, re.DOTALL)
            attempts["arguments"] = (
                f"{escaped[: found.end()]}{json.dumps(numbers)}}}{closing[1] if closing else ''}"
            )
        for kind, attempt in attempts.items():
            try:
                end = _parse(attempt, 0)[1]
            except ValueError:
                continue
            self._counts.update({kind, *["names"] * (escaped != text)})
            return attempt[:end], attempt[end:]
        return "", ""

    def _normalised(self, text: str) -> bytes | None:
        """With only fields of the types that the format gives them."""
        check_nesting([data := _without_lone_surrogates(text.encode())])
        quoted = _quote_non_numbers(text := data.decode())
        event = _parse(quoted, 0)[0] if quoted else None
        if not isinstance(event, dict):
            self._counts["lost"] += 1
            return None
        self._counts["numbers"] += quoted != text
        for field in {"ts", "dur"} & event.keys():
            event[field] = _as_time(event[field])
        for field in {"pid", "tid", "id", "sf"} & event.keys():
            if isinstance(event[field], Decimal):
                event[field] = whole_number(event[field])
        wrong = [
            field for field, types in _TYPES.items() if field in event and type(event[field]) not in types
        ]
        self._counts["fields"] += bool(wrong)
        return _ENCODER.encode(
            {field: value for field, value in event.items() if field in _TYPES and field not in wrong}
        )


def _parse(text: str, at: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, at)
    except RecursionError as error:
        raise OverLimit(TOO_DEEP) from error
    except ArithmeticError as error:  # an exponent that no number has
        raise ValueError(error) from error


def _with_torchs_name_escaped(text: str, at: int) -> str | None:
    """The text from `at` on, if the event there has a name that breaks it."""
    found = next(filter(None, (layout.match(text, at) for layout in _TORCHS_NAMES)), None)
    if found is None or (name := _as_json_text(found["name"])) == found["name"]:
        return None
    with contextlib.suppress(ValueError):
        if _parse(text, at)[1] > found.end():
            return None  # valid, with other keys after its name
    return text[at : found.start("name")] + name + text[found.end("name") :]


def _has_two_events(text: str, at: int) -> bool:
    first = _TYPE_KEY.search(text, at)
    return bool(first and _TYPE_KEY.search(text, first.end()))


def _skip_separators(text: str, at: int) -> int:
    return found.end() if (found := _SEPARATORS.match(text, at)) else at


def _is_only_unfinished(error: ValueError, text: str, is_last: bool) -> bool:
    """In the last event, a string with no end may come of a bare quote."""
    return isinstance(error, json.JSONDecodeError) and (
        error.pos >= len(text) or (error.msg.startswith("Unterminated") and not is_last)
    )


def _as_time(value: object) -> object:
    if isinstance(value, str):
        value = Decimal(value) if re.fullmatch(r"-?\d{1,20}(\.\d+)?", value, re.ASCII) else _NEVER
    return _NEVER if isinstance(value, int | Decimal) and not -_NEVER < value < _NEVER else value


def _escaped(raw_text: re.Pattern[str], text: str) -> str:
    return raw_text.sub(lambda found: found[1] + _as_json_text(found[2]), text, count=1)


def _as_json_text(raw: str) -> str:
    try:
        json.loads(f'"{raw}"')
    except ValueError:
        return json.dumps(raw, ensure_ascii=False)[1:-1]
    return raw


def _quote_non_numbers(text: str) -> str:
    return _NON_NUMBER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def _without_lone_surrogates(data: bytes) -> bytes:
    return _SURROGATE.sub(lambda found: b"\\ufffd" if found[2] else found[0], data)
