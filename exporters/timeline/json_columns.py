"""Formats many JSON objects at once from columns, with no Python code run for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from pprof_run.model.columns import Ints


class Number(NamedTuple):
    values: Ints  # from 0 up
    in_thousandths: bool = False


def _table(template: str, count: int) -> NDArray[np.uint32]:
    return np.frombuffer("".join(map(template.format, range(count))).encode(), np.uint32)


_DECIMALS = _table(".{:03}", 1000)
# Four digits for within a number, for its start, and for before it. JSON allows spaces there, but no zeros.
_DIGITS = np.concatenate([_table("{:04}", 10_000), _table("{:4}", 10_000), _table("    ", 1)])


def same_shaped(count: int, parts: Sequence[bytes | Number]) -> NDArray[np.uint8]:
    """Rows that differ only in their numbers, padded to one width so that they fill a matrix."""
    cells = [part if isinstance(part, bytes) else _digits(part) for part in parts]
    row = b"".join(cell if isinstance(cell, bytes) else bytes(cell.itemsize) for cell in cells)
    matrix, at = np.tile(np.frombuffer(row, np.uint8), (count, 1)), 0
    for cell in cells:
        width = len(cell) if isinstance(cell, bytes) else cell.itemsize
        if not isinstance(cell, bytes):
            matrix[:, at : at + width].view(cell.dtype)[:, 0] = cell
        at += width
    return matrix.ravel()


def interleaved(count: int, parts: Sequence[bytes | Number | list[bytes]]) -> bytes:
    """Rows of any shape, at several times the cost."""
    cells = [part if isinstance(part, bytes) else b"" for part in parts] * count
    for position, part in enumerate(parts):
        if isinstance(part, Number):
            values = part.values / 1000 if part.in_thousandths else part.values
            part = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
        if isinstance(part, list):
            cells[position :: len(parts)] = part
    return b"".join(cells)


def _digits(number: Number) -> NDArray[Any] | bytes:
    if not number.in_thousandths and number.values.min() == number.values.max():
        return b"%d" % number.values[0]
    rest = number.values // 1000 if number.in_thousandths else number.values
    length = len(str(int(rest.max())))
    quads = -(-length // 4)
    text = np.empty((len(rest), quads + number.in_thousandths), np.uint32)
    if number.in_thousandths:
        text[:, -1] = _DECIMALS.take(number.values - rest * 1000)
    for quad in reversed(range(quads)):
        higher = rest // 10_000
        index = rest - higher * 10_000 + 10_000 * (higher == 0)
        text[:, quad] = _DIGITS.take(index if quad == quads - 1 else np.where(rest == 0, 20_000, index))
        rest = higher
    used = text.view(np.uint8)[:, 4 * quads - length :]
    return used.view(f"V{used.shape[1]}")[:, 0]
