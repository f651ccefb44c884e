"""Where the host's time went, in parts that add up."""

import numpy as np

from pprof_run.analysis.tables.table import Facts
from pprof_run.analysis.timeline.steps import BACKWARD, OPTIMIZER_STEP
from pprof_run.model.kinds import Kind
from pprof_run.model.spans import Spans


def host_parts(facts: Facts) -> dict[str, int]:
    """The means over the leading process's steady steps or, with none, the sums from first to last event."""
    timeline, trace, all_waits = facts.timeline, facts.trace, facts.waits
    events, steps = timeline.events, timeline.steps
    pid = next(iter([*timeline.steps_by_pid, *all_waits]), None)
    if pid is None or not trace.run.ops_collected or (trace.run.holes and not len(steps)):
        return {}
    start, end = (
        (steps.start[steps.steady], steps.end[steps.steady]) if len(steps) else np.array([timeline.active]).T
    )
    ops, scopes = (
        rows[trace.pids(rows) == pid] for rows in (events.rows_of(Kind.OP), events.rows_of(Kind.SCOPE))
    )
    waits, blocked = all_waits[pid], timeline.blocking.rows if trace.run.devices_collected else ops[:0]
    # Each moment goes to the first part that claims it.
    claims = {
        "garbage collection": waits.collections,
        "waiting for data": waits.loading,
        "waiting for the device": blocked[trace.pids(blocked) == pid],
        "optimizer": scopes[trace.is_named(OPTIMIZER_STEP, scopes)],
        "backward": ops[trace.is_named(BACKWARD, ops)],
        "forward and other ops": ops,
        "collectives": waits.collectives,
    }
    parts, claimed, so_far = {}, Spans.of_pairs([]), 0
    for name, rows in claims.items():
        claimed = claimed.union(timeline.spans(rows))
        parts[name], so_far = (covered := int(claimed.within(start, end).sum())) - so_far, covered
    parts["outside ops"] = int((end - start).sum()) - so_far
    return {name: ns // len(start) for name, ns in parts.items()}
