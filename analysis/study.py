"""`Study`: the analyses of one trace, or of some of its steps, each run once and only if needed."""

import functools

from pprof_run.analysis.allocations import Allocations, find_allocations
from pprof_run.analysis.attribution import Attribution
from pprof_run.analysis.critical_path import Path, find_critical_path
from pprof_run.analysis.selection import only_steps, with_the_steps_own_time
from pprof_run.analysis.summary import Summary, summarize
from pprof_run.analysis.timeline import Timeline
from pprof_run.model.trace import Trace


class Study:
    def __init__(self, trace: Trace, steps: slice | None = None) -> None:
        self._whole, self._steps = Timeline(trace), steps
        self.timeline = self._whole if steps is None else only_steps(self._whole, steps)

    @functools.cached_property
    def critical_path(self) -> Path | None:
        return find_critical_path(self.timeline) if self.timeline.trace.run.devices_collected else None

    @functools.cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.timeline)

    @functools.cached_property
    def allocations(self) -> Allocations:
        return find_allocations(self.timeline, self.attribution)

    @functools.cached_property
    def summary(self) -> Summary:
        summary = summarize(self.timeline, self.attribution, self.allocations, self.critical_path)
        return summary if self._steps is None else with_the_steps_own_time(summary, self._whole, self._steps)
