"""What a rule looks at: one process, in its steady steps."""

import functools
from collections import Counter

import numpy as np

from pprof_run.analysis.tables.host.waits import Waits
from pprof_run.analysis.timeline.sources import frame_places
from pprof_run.analysis.timeline.steps import NO_STEPS, Phase
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.columns import NONE, Ints, Mask, distinct, runs
from pprof_run.model.kinds import Kind
from pprof_run.model.results.rows import Finding
from pprof_run.model.results.totals import Totals
from pprof_run.model.run import Process
from pprof_run.model.spans import Spans
from pprof_run.model.text import duration_text

Place = tuple[str | None, str | None]  # `path:line`, and the code there
MILLISECOND = 1_000_000
_SET_UP_GAP_NS = 50 * MILLISECOND
_MOST_ASKED = 2000


class Scene:
    """With no steady step, all from the first op to the last stands in as one."""

    def __init__(self, timeline: Timeline, totals: Totals, process: Process, waits: Waits) -> None:
        self.timeline, self.trace, self.events = timeline, timeline.trace, timeline.events
        self.totals, self.process, self.waits = totals, process, waits
        self.all_steps = timeline.all_steps_by_pid.get(process.pid, NO_STEPS)
        kept = timeline.steps_by_pid.get(process.pid, NO_STEPS)
        self.steps = kept.take(kept.phase == Phase.STEADY)
        self._is_own_lane = np.array([lane.pid == process.pid for lane in self.trace.lanes], bool)
        self.has_steps = bool(len(self.steps))
        if self.has_steps:
            self.start, self.end = self.steps.start, self.steps.end
            self.step_ns = self.all_steps.median_ns or 0
        else:
            active = self.in_calls
            self.start, self.end = active.start[:1], active.end[-1:]
            gaps = active.start[1:] - active.end[:-1]
            self.step_ns = active.total_ns + int(gaps[gaps < _SET_UP_GAP_NS].sum())
        self.each = "a step" if self.has_steps else "in all"

    def own(self, *kinds: Kind) -> Ints:
        return np.flatnonzero(self.events.is_any(kinds) & self._is_own_lane[self.events.lane])

    @functools.cached_property
    def roots(self) -> Ints:
        """The rows of the outermost ops."""
        ops = self.own(Kind.OP)
        end, is_root = self.events.end[ops], np.ones(len(ops), bool)
        for lane in runs(self.events.lane[ops]):
            is_root[lane][1:] = end[lane][1:] > np.maximum.accumulate(end[lane])[:-1]
        return ops[is_root]

    @functools.cached_property
    def in_calls(self) -> Spans:
        """When some thread is in an op or a runtime call."""
        return self.timeline.spans(np.append(self.roots, self.own(Kind.RUNTIME_CALL)))

    @functools.cached_property
    def items(self) -> Ints:
        """The device work that it launched in these steps."""
        if not self.trace.run.devices_collected:
            return np.empty(0, np.int64)
        work = self.timeline.work
        items = np.flatnonzero(work.launched & self._is_own_lane[self.events.lane[work.call]])
        return items.compress(self.contain(self.events.start[work.call[items]]))

    @functools.cached_property
    def device_items(self) -> Ints:
        """All the work of its devices, whoever launched it and whenever, in order of start."""
        if not len(self.items):
            return self.items
        work = self.timeline.work
        items = np.flatnonzero(np.isin(work.device, distinct(work.device[self.items])))
        return items[np.argsort(work.start[items], kind="stable")]

    @functools.cached_property
    def device_busy(self) -> Spans:
        """With anything but collectives, which may only be waiting."""
        if not len(items := self.device_items):
            return Spans.of_pairs([])
        return self.timeline.work.spans(items[~self.timeline.work.is_collective[items]])

    def contain(self, times: Ints) -> Mask:
        return Spans.of(self.start, self.end).contain(times)

    def in_each_step(self, spans: Spans) -> Ints:
        return spans.within(self.start, self.end)

    def exposed(self, spans: Spans) -> Ints:
        """In each step, the part of the host's time that the device does not fill with work."""
        return self.in_each_step(spans.union(self.device_busy)) - self.in_each_step(self.device_busy)

    def per_step(self, total: Ints | int) -> int:
        return int(np.sum(total)) // max(len(self.start), 1)

    def matters(self, cost_ns: float, share: float, least_ns: int = 0) -> bool:
        return cost_ns > 0 and cost_ns >= max(share * self._whole_ns, least_ns)

    @functools.cached_property
    def _whole_ns(self) -> int:
        """A host that runs ahead of its device has shorter steps than the program."""
        return max(
            self.step_ns,
            self.per_step(self.timeline.work.spans(self.items).total_ns) if len(self.items) else 0,
        )

    def amount(self, ns: int) -> str:
        return f"{duration_text(ns)} {self.each}"

    def name(self, row: int) -> str:
        return self.trace.strings[int(self.events.name[row])]

    def place(self, rows: Ints, least_share: float = 0) -> Place:
        """The commonest line among these host events, if it has that share of them."""
        trace = self.trace
        if len(stacks := self.events.stack[rows][self.events.stack[rows] != NONE]):
            places = [(trace.stacks[at].where, trace.stacks[at].code) for at in stacks[-_MOST_ASKED:]]
        else:
            rows = rows[:: len(rows) // _MOST_ASKED + 1]
            noted = ((site.where, site.code) for site in trace.sides.sites.records_at(rows) if site)
            places = [*noted, *((where, None) for where in frame_places(self.timeline, rows))]
        known = Counter(place for place in places if isinstance(place[0], str))
        commonest = known.most_common(1)
        return commonest[0][0] if known and commonest[0][1] >= least_share * known.total() else (None, None)

    def finding(self, rule: str, cost_ns: int, place: Place, message: str, advice: str) -> Finding:
        return Finding(rule, place[0], int(cost_ns), message, advice, place[1], self.process.rank)
