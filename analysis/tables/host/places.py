"""Time by source line and by module, with the backward pass charged to its forward op."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pprof_run.analysis.timeline.attribution import Attribution
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import Ints, sum_by
from pprof_run.model.results.rows import LineRow, ModuleRow

_NO_LINE = "(no line of the user's)"


def line_rows(timeline: Timeline, attribution: Attribution) -> list[LineRow]:
    places, place = attribution.lines
    rows = [
        LineRow(places[at][0] or _NO_LINE, *_figures(timeline, sums), code=places[at][1])
        for at, sums in _sums(timeline, attribution, place, len(places))
    ]
    return sorted(rows, key=lambda row: (-row.total_ns - row.backward_ns, row.name))


def module_rows(timeline: Timeline, attribution: Attribution) -> list[ModuleRow]:
    """A module's figures include those of the modules that it calls."""
    chains, chain = attribution.modules
    totals: dict[str, Ints] = defaultdict(lambda: np.zeros(5, np.int64))
    for at, sums in _sums(timeline, attribution, chain, len(chains)):
        for module in set(chains[at]):
            totals[module] += sums
    rows = [ModuleRow(module, *_figures(timeline, sums)) for module, sums in totals.items()]
    return sorted(rows, key=lambda row: (-row.total_ns - row.backward_ns, row.name))


def _sums(timeline: Timeline, attribution: Attribution, keys: Ints, count: int) -> Iterator[tuple[int, Ints]]:
    roots, is_backward = attribution.roots, attribution.is_backward
    # Compilation is shown apart.
    host = timeline.tree.with_descendants(timeline.self_ns * ~timeline.compiling)[roots]
    device = timeline.tree.with_descendants(timeline.device_self_ns)[roots]
    counted = (~is_backward & ~timeline.compiling[roots]).astype(np.int64)
    columns = counted, host * ~is_backward, host * is_backward, device * ~is_backward, device * is_backward
    sums = np.stack([sum_by(keys[attribution.charged], column, count) for column in columns], axis=1)
    return ((int(at), sums[at]) for at in np.flatnonzero(sums.any(axis=1)))


def _figures(timeline: Timeline, sums: Ints) -> tuple[int, int, int, int | None, int | None]:
    calls, forward, backward, device, device_backward = sums.tolist()
    has_device = timeline.trace.run.devices_collected
    return calls, forward, backward, device if has_device else None, device_backward if has_device else None
