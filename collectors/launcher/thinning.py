"""Keeps samples of a run of any length in a fixed number of points, by joining neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

MOST_POINTS = 4096

Join = Callable[[Any, Any, float], Any]  # two values, and the second's share of their time


def highest(first: float, second: float, share: float) -> float:
    return max(first, second)


def mean(first: float, second: float, share: float) -> float:
    return first + (second - first) * share


def all_bits(first: int, second: int, share: float) -> int:
    return first | second


class Thinning:
    """Fills the lists that it is given. A point stands for the time since the one before."""

    def __init__(
        self, start_ns: int, time_ns: list[int], series: Sequence[list[Any]], joins: Sequence[Join]
    ) -> None:
        self._start_ns, self._time_ns, self._series, self._joins = start_ns, time_ns, series, joins
        self._samples_in_a_point = self._samples_in_the_last = 1

    def add(self, time_ns: int, values: Sequence[float | None]) -> None:
        is_new_point = self._samples_in_the_last == self._samples_in_a_point
        if is_new_point and len(self._time_ns) == MOST_POINTS:
            self._join_pairs_from(0)
            self._samples_in_a_point *= 2
        self._time_ns.append(time_ns)
        for series, value in zip(self._series, values, strict=True):
            series.append(value)
        self._samples_in_the_last = 1 if is_new_point else self._samples_in_the_last + 1
        if not is_new_point:
            self._join_pairs_from(len(self._time_ns) - 2)

    def _join_pairs_from(self, at: int) -> None:
        edges = self._time_ns[at - 1 :] if at else [self._start_ns, *self._time_ns]
        triples = zip(edges[::2], edges[1::2], edges[2::2], strict=False)
        shares = [(end - middle) / (end - start or 1) for start, middle, end in triples]
        self._time_ns[at:] = edges[2::2]
        for series, join in zip(self._series, self._joins, strict=True):
            series[at:] = [
                second if first is None else first if second is None else join(first, second, share)
                for first, second, share in zip(series[at::2], series[at + 1 :: 2], shares, strict=True)
            ]
