"""The time that torch.compile spent compiling, which is no part of the steady state."""

import re

import numpy as np

from pprof_run.analysis.timeline.host_tree import HostTree
from pprof_run.model.columns import NONE, Mask, follow
from pprof_run.model.results.rows import Compilation
from pprof_run.model.trace import Trace

_PHASE = re.compile(r"(dynamo|entire_\w+_compile|compile_file)$|.*\(dynamo_timed\)$|\S+_data: .*compile_id=")
FRAME = re.compile(r"dynamo$|_compile\.(<locals>\.)?compile_inner")
# A frame's number, and how often it was compiled before.
_COMPILE_ID = re.compile(r"(?:.*compile_id=|Torch-Compiled Region: )\S*?\d+/(\d+)")


def compiling_nodes(trace: Trace, tree: HostTree) -> Mask:
    """The compiler's phases, and the ops that it runs in them."""
    is_phase = trace.is_named(_PHASE, tree.rows)
    return is_phase | (tree.count_above(is_phase) > 0) if is_phase.any() else is_phase


def find_compilation(trace: Trace, tree: HostTree, compiling: Mask, ends_later: Mask) -> Compilation | None:
    if not compiling.any():
        return None
    duration = tree.intervals.end - tree.intervals.start
    is_frame = trace.is_named(FRAME, tree.rows)
    frames = np.flatnonzero(is_frame & (tree.count_above(is_frame) == 0))
    earlier = trace.classify(
        lambda name: int(found[1]) if (found := _COMPILE_ID.match(name)) else NONE, tree.rows
    )
    named = np.flatnonzero(earlier != NONE)
    again = frames[follow(earlier, np.append(named, NONE)[named.searchsorted(frames)]) > 0]
    total_ns = duration[compiling & (tree.count_above(compiling) == 0)].sum()
    compiles, recompiles = (int(np.count_nonzero(~ends_later[tree.rows[each]])) for each in (frames, again))
    return Compilation(int(total_ns), compiles, recompiles, int(duration[again].sum()))
