"""Joins device work to the call that launched it, and that call to the op around it."""

from typing import NamedTuple

import numpy as np

from pprof_run.analysis.host_tree import HostTree
from pprof_run.model.columns import NONE, Ints, look_up
from pprof_run.model.kinds import WORK, Kind
from pprof_run.model.trace import Events


class Launches(NamedTuple):
    work: Ints  # the rows of all device work
    call: Ints  # the row of each one's launch, or NONE
    node: Ints  # the innermost op or scope around the launch, or NONE


def calls_behind(events: Events, rows: Ints) -> Ints:
    """The row of the runtime or driver call that issued each of these device events, or NONE."""
    calls = events.rows_of(Kind.RUNTIME_CALL)
    return look_up(events.correlation[calls], calls, events.correlation[rows])


def join_launches(events: Events, tree: HostTree) -> Launches:
    work = events.rows_of(*WORK)
    call = calls_behind(events, work)
    node = np.full(len(work), NONE)
    node[call != NONE] = tree.around(call[call != NONE])
    return Launches(work, call, node)
