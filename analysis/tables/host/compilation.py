"""How long torch.compile compiled, and how often it compiled the same code again."""

import re
from dataclasses import dataclass

import numpy as np

from pprof_run.analysis.tables.sums import Sum
from pprof_run.analysis.tables.table import Facts, Table
from pprof_run.analysis.timeline.compilation import FRAME
from pprof_run.model.columns import NONE, follow

# A frame's number, and how often it was compiled before.
_COMPILE_ID = re.compile(r"(?:.*compile_id=|Torch-Compiled Region: )\S*?\d+/(\d+)")


@dataclass(frozen=True)
class Compilation:
    total_ns: int
    compiles: int
    recompiles: int  # among those
    recompile_ns: int


def find_compilation(facts: Facts) -> Compilation | None:
    trace, timeline = facts.trace, facts.timeline
    tree, compiling, ends_later = timeline.tree, timeline.compiling, timeline.ends_later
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


COMPILATION = Table("compilation", find_compilation, Sum((), id).one_of, needs="ops", stored=Compilation)
