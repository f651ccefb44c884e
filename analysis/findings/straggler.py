"""The other ranks wait for one."""

from collections.abc import Iterator, Sequence

from pprof_run.analysis.ranks import lead_ns
from pprof_run.model.rows import Finding, RankRow
from pprof_run.model.text import duration_text


def find(ranks: Sequence[RankRow], others: Sequence[Finding]) -> Iterator[Finding]:
    for row in (row for row in ranks if row.straggler):
        cost_ns = lead_ns(ranks, row)
        own = [each for each in others if each.rank == row.rank and 2 * each.cost_ns >= cost_ns]
        cause = max(own, key=lambda each: each.cost_ns, default=None)
        message = f"Rank {row.rank} reaches the collectives last, and the others wait {duration_text(cost_ns)} a step for it."
        advice = (
            f"Mend the {cause.rule} finding on rank {row.rank}."
            if cause
            else f"Look for work that only rank {row.rank} does, such as logging or larger batches, and share it out. "
            "If there is none, check that rank's machine."
        )
        yield Finding(
            "straggler", cause and cause.where, cost_ns, message, advice, cause and cause.code, row.rank
        )
