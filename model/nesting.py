"""Which events enclose which, computed on whole columns."""

from dataclasses import dataclass

import numpy as np

from pprof_run.model.columns import NONE, Ints

_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Nesting:
    """A forest over intervals in a trace's order. An interval's descendants directly follow it."""

    parent: Ints  # the innermost interval that encloses it, or NONE
    subtree_end: Ints  # one past its last descendant


def nest(lane: Ints, end: Ints) -> Nesting:
    return Nesting(parents(lane, end), subtree_ends(lane, end))


def parents(lane: Ints, end: Ints) -> Ints:
    """In start order, the parent is the nearest earlier interval that ends no sooner."""
    previous = np.arange(-1, len(end) - 1, dtype=np.int32)
    previous[1:][lane[1:] != lane[:-1]] = NONE
    return _nearest_reaching(previous, end, end)


def subtree_ends(lane: Ints, end: Ints) -> Ints:
    """In start order, the descendants stop at the nearest later interval that ends later."""
    following = np.arange(1, len(end) + 1, dtype=np.int32)
    last_of_lanes = np.flatnonzero(np.diff(lane, append=NONE))
    following[last_of_lanes] = NONE
    nearest = _nearest_reaching(following, end, end + 1)
    at_lane_end = np.flatnonzero(nearest == NONE)
    nearest[at_lane_end] = last_of_lanes[np.searchsorted(last_of_lanes, at_lane_end)] + 1
    return nearest


def crossed(lane: Ints, start: Ints, end: Ints, subtree_end: Ints) -> Ints:
    """The intervals that a later one starts in and outlasts: overlapping kernels, or a scope left open."""
    following = np.minimum(subtree_end, len(start) - 1)
    return np.flatnonzero((start[following] < end) & (lane[following] == lane) & (following == subtree_end))


def _nearest_reaching(candidate: Ints, end: Ints, needed: Ints) -> Ints:
    """Moves each candidate on to its own candidate until its end is late enough. The jumps double."""
    end_or_forever = np.append(end, _FOREVER)
    searching = np.flatnonzero(end_or_forever[candidate] < needed)
    while len(searching):
        moved = candidate[candidate[searching]]
        candidate[searching] = moved
        searching = searching[end_or_forever[moved] < needed[searching]]
    return candidate
