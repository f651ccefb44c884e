"""How long each process was kept from its own work, and by what."""

from dataclasses import dataclass

import numpy as np

from pprof_run.analysis.tables.sums import Sum
from pprof_run.analysis.tables.table import Facts, Table


@dataclass(frozen=True)
class WaitRow:
    """What kept one process from its own work."""

    pid: int
    rank: int | None
    collectives: int
    collective_ns: int
    data_ns: int
    collections: int  # of garbage
    collection_ns: int
    longest_collection_ns: int


@dataclass(frozen=True)
class Collections:
    count: int
    total_ns: int
    longest_ns: int


def wait_rows(facts: Facts) -> list[WaitRow]:
    timeline, processes = facts.timeline, {process.pid: process for process in facts.trace.processes}
    return [
        WaitRow(
            pid=processes[pid].real_pid,
            rank=processes[pid].rank,
            collectives=int(np.count_nonzero(~timeline.ends_later[waits.collectives])),
            collective_ns=waits.in_collectives.total_ns,
            data_ns=timeline.spans(waits.loading).total_ns,
            collections=len(waits.collections),
            collection_ns=int((lengths := timeline.events.durations(waits.collections)).sum()),
            longest_collection_ns=int(lengths.max(initial=0)),
        )
        for pid, waits in facts.waits.items()
    ]


def collections(facts: Facts) -> Collections | None:
    rows = facts[WAITS] or []
    each = [Collections(row.collections, row.collection_ns, row.longest_collection_ns) for row in rows]
    total = _in_all([Collections(0, 0, 0), *each])
    return total if total.count or facts.trace.run.collector == "native" else None


_in_all = Sum((), id, largest=("longest_ns",)).one_of
_BY_PROCESS = Sum(("pid", "rank"), lambda row: (row.rank or 0, row.pid), largest=("longest_collection_ns",))
WAITS = Table("waits", wait_rows, _BY_PROCESS, stored=list[WaitRow], json=None)
GARBAGE_COLLECTION = Table("garbage_collection", collections, _in_all)
