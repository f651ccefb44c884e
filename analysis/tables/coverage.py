"""Says which figures are of the whole run, where the timeline or Kineto has only part of it."""

from pprof_run.analysis.merge import OTHERS
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.results.rows import Coverage
from pprof_run.model.results.totals import Totals
from pprof_run.model.steps import Flag
from pprof_run.model.text import steps_text, stretches


def coverage_of(timeline: Timeline) -> Coverage:
    run, counted = timeline.trace.run, timeline.trace.steps or []
    leader = next((each for each in counted if each.pid == next(iter(timeline.all_steps_by_pid), None)), None)

    def lacking(flag: Flag) -> list[tuple[int, int]]:
        return stretches(leader.index[~leader.having(flag)].tolist()) if leader else []

    return Coverage(
        timeline_events=len(timeline.events),
        timeline_steps=lacking(Flag.NOT_KEPT) if run.is_trimmed else None,
        traced_steps=lacking(Flag.NOT_TRACED) if run.has_window_gaps else None,
    )


def coverage_notices(coverage: Coverage, totals: Totals) -> list[str]:
    notices = []
    if (kept := coverage.timeline_steps) is not None:
        part = steps_text(kept) if kept else "the head and the tail"
        notices.append(
            f"To fit --max-events, the timeline keeps {part}: {coverage.timeline_events:,} of "
            f"{totals.events:,} "
            "events. Totals and step times also count what it dropped."
        )
    tables = (totals.ops, totals.scopes, totals.threads, totals.kernels)
    if any(row.name == OTHERS for table in tables for row in table or ()):
        notices.append(
            f"The run has too many different names to list, so the smallest share the row {OTHERS}."
        )
    return notices
