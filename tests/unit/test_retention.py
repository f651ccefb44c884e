"""Which steps the timeline keeps within its budget."""

from collections import Counter

import numpy as np
import pytest

from pprof_run.folding.retention import Keeper, Segments
from pprof_run.model.kinds import Kind
from pprof_run.model.run import Lane, Process
from pprof_run.model.steps import Flag, Steps
from pprof_run.model.trace import Events, Trace


def kept_steps(costs, budget, lengths=None, pieces=7):
    """How many events each step has left, and how many follow the last."""
    lengths = np.array(lengths or [100] * (len(costs) - 1)) * 10_000
    edges = 1 + np.append(0, np.cumsum(lengths))
    times = np.concatenate([edge + 1 + np.arange(cost) for edge, cost in zip(edges, costs, strict=True)])
    keeper, index = Keeper(budget), np.arange(len(lengths))
    steps = Steps.of(1, 1, edges[:-1], edges[1:]).marked(Flag.WITH_SET_UP, index == 0)
    for part in np.array_split(times, pieces):
        events = Events.of(len(part), start=part, end=part, lane=0, kind=Kind.OP, name=0, category=0)
        keeper.add("", Trace(events, ["op"], [Lane(1, 1)], [Process(1)]))
        if keeper.is_over_budget:
            keeper.prune(Segments({"": steps.take(steps.end <= part[-1])}), is_final=False)
    keeper.prune(Segments({"": steps}), is_final=True)
    return Counter(
        np.concatenate([edges.searchsorted(held.trace.events.end) - 1 for held in keeper.held]).tolist()
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_budget_holds_whole_steps(seed):
    random = np.random.default_rng(seed)
    costs, lengths = [*random.integers(20, 200, 300).tolist(), 5], random.integers(90, 110, 300).tolist()
    slow, budget = int(random.integers(5, 290)), int(random.integers(1000, 20_000))
    lengths[slow] = 500
    kept = kept_steps(costs, budget, lengths, pieces=int(random.integers(1, 60)))
    assert 0.7 * budget < kept.total() <= budget
    assert {0, slow, 299, 300} <= set(kept)
    assert all(count == costs[step] for step, count in kept.items())


def test_a_step_that_is_over_the_budget_alone_is_cut_and_spares_the_others():
    kept = kept_steps([5000, *[50] * 100, 7000], 1000)
    assert kept.total() <= 1000 and kept[0] > 100 and kept[101] > 100 and kept[100] == 50
