"""`Study`: the analyses of one trace, or of some of its steps, each run once and only if needed."""

import dataclasses
import functools

from pprof_run.analysis.selection import STEADY, only_steps, untraced_ns, with_the_steps_own_time
from pprof_run.analysis.summary import Summary, summarize
from pprof_run.analysis.tables.host.call_tree import CallPath, call_paths
from pprof_run.analysis.timeline.allocations import Allocations, allocations_of
from pprof_run.analysis.timeline.attribution import attribution_of
from pprof_run.analysis.timeline.critical_path import Path, find_critical_path
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.trace import Trace


class Study:
    def __init__(self, trace: Trace, steps: slice | None = None) -> None:
        self._whole, self._steps = Timeline(trace), steps
        is_whole = steps is None or (steps == STEADY and not self._whole.steps)
        self.timeline = self._whole if steps is None or is_whole else only_steps(self._whole, steps)

    @functools.cached_property
    def critical_path(self) -> Path | None:
        return find_critical_path(self.timeline) if self.timeline.trace.run.devices_collected else None

    @property
    def allocations(self) -> Allocations:
        return allocations_of(self.timeline)

    @functools.cached_property
    def call_paths(self) -> list[CallPath]:
        return call_paths(self.timeline, attribution_of(self.timeline))

    @functools.cached_property
    def summary(self) -> Summary:
        summary = summarize(self.timeline, lambda: self.critical_path)
        if self._steps == STEADY:
            return dataclasses.replace(summary, untraced_ns=untraced_ns(self.timeline))
        return summary if self._steps is None else with_the_steps_own_time(summary, self._whole, self._steps)
