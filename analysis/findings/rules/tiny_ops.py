"""A Python loop of tiny ops dominates the step."""

import numpy as np

from pprof_run.analysis.findings.scene import MILLISECOND, Findings, Scene
from pprof_run.analysis.timeline.steps import BACKWARD, OPTIMIZER_STEP
from pprof_run.model.columns import NONE, Ints, group, sum_by
from pprof_run.model.kinds import Kind
from pprof_run.model.spans import Spans
from pprof_run.model.text import duration_text, listed

_LEAST_SHARE = 0.3
_TINY_NS = 50_000  # for an op, and for the gap before it
# A loop's body has few different ops, each run many times. A deep model has more.
_LEAST_REPEATS, _MOST_NAMES, _LEAST_LOOPED = 40, 8, 0.9
_SURE_REPEATS = 200  # on average, whatever the number of names


def find(scene: Scene) -> Findings:
    events = scene.events
    rows, loop = _looped_ops(scene)
    if not len(rows):
        return
    is_first = np.diff(loop, prepend=NONE) != 0
    spans = Spans.of(events.start[rows[is_first]], events.end[rows[np.append(is_first[1:], True)]])
    attribution = scene.facts.attribution
    backward = attribution.rows[np.isin(attribution.forward, attribution.rows.searchsorted(rows))]
    cost_ns = int(np.median(scene.exposed(spans.union(scene.timeline.spans(backward)))))
    if not scene.matters(cost_ns, _LEAST_SHARE, MILLISECOND):
        return
    counts = np.bincount(events.name[rows])
    names = [scene.trace.strings[at] for at in np.argsort(-counts, kind="stable")[:3] if counts[at]]
    message = (
        f"A loop runs {scene.per_step(len(rows)):,} ops {scene.each} of about "
        f"{duration_text(int(np.median(events.durations(rows))))} each, mostly {listed(names)}. "
        f"It takes {scene.amount(cost_ns)}{', with its backward pass' * bool(len(backward))}."
    )
    advice = (
        "Replace the loop with ops on whole tensors: slices, masks, broadcasting, torch.where or torch.vmap."
    )
    yield scene.finding(cost_ns, scene.place(rows), message, advice)


def _looped_ops(scene: Scene) -> tuple[Ints, Ints]:
    """Their rows, and a number for each unbroken stretch of them."""
    events, rows, scopes = scene.events, scene.roots, scene.own(Kind.SCOPE)
    # Other rules and other fixes are for these.
    elsewhere = scene.timeline.spans(
        np.append(scopes[scene.trace.is_named(OPTIMIZER_STEP, scopes)], scene.waits.loading)
    )
    start, end = events.start[rows], events.end[rows]
    is_tiny = (end - start < _TINY_NS) & ~scene.trace.is_named(BACKWARD, rows)
    breaks = ~is_tiny | (np.abs(start - np.append(0, end[:-1])) > _TINY_NS)
    stretch = np.cumsum(breaks)
    chosen = np.flatnonzero(is_tiny & (np.bincount(stretch)[stretch] >= _LEAST_REPEATS))
    chosen = chosen[scene.contain(start[chosen]) & ~elsewhere.contain(start[chosen])]
    rows, stretch = rows[chosen], stretch[chosen]
    # Tiny steps follow each other without a break, and are no loop within a step.
    stretch = group(stretch, scene.start.searchsorted(start[chosen], "right"))[1]

    examples, groups = group(stretch, events.name[rows])
    counts, size = np.bincount(groups, minlength=len(examples)), int(stretch.max(initial=0)) + 1
    is_looped = counts >= _LEAST_REPEATS
    names = np.bincount(stretch[examples[is_looped]], minlength=size)
    looped = sum_by(stretch[examples], counts * is_looped, size)
    is_loop = ((names <= _MOST_NAMES) | (looped >= _SURE_REPEATS * names)) & (
        looped >= _LEAST_LOOPED * np.bincount(stretch, minlength=size)
    )
    return rows[is_loop[stretch]], stretch[is_loop[stretch]]
