"""How much of a device's idle time a blocking call is to blame for."""

import numpy as np

from pprof_run.analysis.findings.context import Scene
from pprof_run.model.columns import Ints, follow

_RESTART_NS = 50_000  # what it takes to give a drained device its next kernel


def idle_caused(scene: Scene, calls: Ints) -> Ints:
    """`calls` are positions among the blocking ones. With no wait, the host would be only that much ahead."""
    blocking = scene.timeline.blocking
    done, idle = follow(scene.timeline.work.end, blocking.awaited[calls]), blocking.idle_ns[calls]
    idle = idle - scene.timeline.spans(scene.waits.loading).within(done, done + idle)
    return np.minimum(idle, scene.events.end[blocking.rows[calls]] - blocking.begin[calls] + _RESTART_NS)


def times(count: float) -> str:
    return (
        "once"
        if round(count, 1) == 1
        else f"{count:,.{0 if count >= 10 else 1}f}".removesuffix(".0") + " times"
    )
