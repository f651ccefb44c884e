"""Reads events one at a time where the JSON is invalid, as torch's often is, or has ended."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import msgspec

from pprof_run.model.text import count_of
from pprof_run.readers.chrome_limits import TOO_DEEP, OverLimit, check_nesting

# Where one event probably ends and the next begins. Only a parse can tell for sure.
BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp|s)"\s*:)')
_BOUNDARY = re.compile(BOUNDARY.pattern.decode())
_SEPARATORS = re.compile(r"[\s,]*")
# Where torch writes a name or a path with no escaping.
_RAW_NAME = re.compile(r'("name"\s*:\s*")(.*?)(?="\s*,\s*"(?:pid|tid|ph|cat|ts|dur|args|id)"\s*:)', re.DOTALL)
_RAW_PATH = re.compile(r'("traceName"\s*:\s*")(.*?)(?="\s*(?:,\s*"\w+"\s*:|\}\s*$))', re.DOTALL)
_NON_NUMBER = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\b(?:inf(?:inity)?|nan)\b)', re.IGNORECASE)
_ARGUMENTS = re.compile(r',\s*"args"\s*:')
_WHOLE_NUMBER = re.compile(r'"([\w ]{1,40})"\s*:\s*(-?\d{1,20})\s*[,}]')
_SURROGATE = re.compile(rb"\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)|(\\ud[89a-f]\w\w)", re.IGNORECASE)
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("ph", "cat", "name"), (str,)),
    **dict.fromkeys(("pid", "tid", "id", "sf"), (int, str)),
    **dict.fromkeys(("ts", "dur"), (int, Decimal)),
    "args": (dict,),
}
_NOTICES = {
    "names": ("Escaped {} that made the file invalid JSON.", "name"),
    "numbers": ("Read inf or nan as text in {}, as JSON has no such numbers.", "event"),
    "arguments": (
        "Kept only the whole numbers among the arguments of {}: the rest was invalid JSON.",
        "event",
    ),
    "fields": ("Ignored a field that was null or of the wrong type in {}.", "event"),
    "lost": ("Left out {} too damaged to read.", "event"),
}
_DECODER = json.JSONDecoder(parse_float=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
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

    def events_in(self, data: bytes, is_last: bool) -> tuple[list[bytes], bytes]:
        """Valid events, and what is left: one that is not yet whole, or all that follows the list."""
        text, at, events = self._as_text(data), 0, []
        while (at := _skip_separators(text, at)) < len(text):
            if text[at] == "]":
                self.has_ended = True
                break
            try:
                end = _parse(text, at)[1]
                event, at = text[at:end], end
            except ValueError as error:
                if _is_only_unfinished(error, text, is_last):
                    break
                following = _BOUNDARY.search(text, at)
                end = following.start() + 1 if following else len(text)
                event, rest = self._mended(text[at:end])
                if not event and not following:
                    break
                text, at = rest + text[end:], 0
            if valid := self._normalised(event):
                events.append(valid)
        return events, text[at:].encode()

    def metadata_in(self, data: bytes) -> dict[str, Any] | None:
        check_nesting([data])
        text = self._as_text(_without_lone_surrogates(data))
        for attempt in (text, _quote_non_numbers(_escaped(_RAW_PATH, text))):
            try:
                metadata = msgspec.json.decode(attempt, type=dict[str, Any])
            except msgspec.DecodeError:
                continue
            self._counts["names"] += attempt != text
            return metadata
        return None

    def _as_text(self, data: bytes) -> str:
        text = data.decode(errors="replace")
        self._has_bad_bytes |= text.count("\ufffd") > data.count("\ufffd".encode())
        return text

    def _mended(self, text: str) -> tuple[str, str]:
        """The event that `text` begins with, or nothing, and what follows it."""
        escaped = _escaped(_RAW_NAME, text)
        attempts = {"names": escaped, "numbers": _quote_non_numbers(escaped)}
        if (found := _ARGUMENTS.search(escaped)) and escaped.endswith("}"):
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
    def escape(found: re.Match[str]) -> str:
        try:
            json.loads(f'"{found[2]}"')
        except ValueError:
            return found[1] + json.dumps(found[2], ensure_ascii=False)[1:-1]
        return found[0]

    return raw_text.sub(escape, text, count=1)


def _quote_non_numbers(text: str) -> str:
    return _NON_NUMBER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def _without_lone_surrogates(data: bytes) -> bytes:
    return _SURROGATE.sub(lambda found: b"\\ufffd" if found[2] else found[0], data)
