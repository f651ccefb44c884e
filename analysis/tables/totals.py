"""Works out the tables that add up, for a whole trace or for one piece of a run."""

from pprof_run.analysis.tables import registry
from pprof_run.analysis.tables.coverage import FAULTS
from pprof_run.analysis.tables.table import Facts
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.results.totals import Totals


def totals_of(timeline: Timeline) -> Totals:
    facts = Facts(timeline)
    totals = {table.name: facts.unfinished(table) for table in registry.STORED}
    return totals | {FAULTS.name: [*(totals[FAULTS.name] or ()), *facts.faults.notices]}
