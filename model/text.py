"""Wording and units that notices and exporters share."""

import re

# Controls, line separators and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TIME_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
_SIZE_UNITS = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))


def count_of(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str, keep: str = "") -> str:
    """Spells out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else m[0].encode("unicode_escape").decode(), text)


def duration_text(ns: int) -> str:
    return _scaled(ns, _TIME_UNITS, "ns")


def rate_text(per_second: float) -> str:
    return _scaled(int(per_second), ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k")), "")


def size_text(size: int) -> str:
    return _scaled(size, _SIZE_UNITS, "B")


def _scaled(value: int, units: tuple[tuple[int, str], ...], smallest: str) -> str:
    for size, unit in units:
        scaled = value / size
        if scaled >= 0.9995:
            return f"{scaled:.{2 if scaled < 9.995 else 1 if scaled < 99.95 else 0}f} {unit}"
    return f"{value} {smallest}"
