"""Runs every rule, and ranks what they find."""

from collections.abc import Sequence
from types import ModuleType

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.findings.context import Scene
from pprof_run.analysis.findings.rules import (
    blocking_copy,
    exposed_communication,
    gc_pause,
    hidden_sync,
    input_bound,
    launch_bound,
    memory_growth,
    no_tensor_cores,
    recompile,
    slow_step,
    straggler,
    tiny_ops,
    untraced_time,
)
from pprof_run.analysis.tables.host.waits import waits_of
from pprof_run.analysis.timeline.timeline import Timeline
from pprof_run.model.results.rows import Finding, RankRow
from pprof_run.model.results.totals import Totals

_OF_A_PROCESS = (
    *(input_bound, untraced_time, tiny_ops, gc_pause, slow_step, recompile, memory_growth),
    *(hidden_sync, blocking_copy, launch_bound, no_tensor_cores),
)
_OF_THE_RANKS = {"straggler": straggler, "exposed-communication": exposed_communication}


def find_all(timeline: Timeline, totals: Totals, ranks: Sequence[RankRow], faults: Faults) -> list[Finding]:
    """In each rank's own process, and in any other that takes steps."""
    found: list[Finding] = []
    waits, chosen = waits_of(timeline), {(row.pid, row.rank) for row in ranks}
    for process in timeline.trace.processes:
        if process.is_program and (
            (process.real_pid, process.rank) in chosen or process.pid in timeline.steps_by_pid
        ):
            scene = Scene(timeline, totals, process, waits[process.pid])
            if len(scene.start):
                found += [finding for rule in _OF_A_PROCESS for finding in _apply(rule, faults, scene)]
    return ranked(found, ranks, faults)


def _apply(rule: ModuleType, faults: Faults, *subjects: object) -> list[Finding]:
    name = rule.__name__.rpartition(".")[2].replace("_", "-")
    return faults.attempt(f"the rule {name}", lambda: list(rule.find(*subjects)), [])


def ranked(findings: Sequence[Finding], ranks: Sequence[RankRow], faults: Faults) -> list[Finding]:
    """What several processes share is listed once, for the one that it costs most."""
    found = [finding for finding in findings if finding.rule not in _OF_THE_RANKS]
    found = [
        finding for rule in _OF_THE_RANKS.values() for finding in _apply(rule, faults, ranks, found)
    ] + found
    distinct: dict[object, Finding] = {}
    for finding in sorted(found, key=lambda finding: -finding.cost_ns):
        distinct.setdefault((finding.rule, finding.where, finding.advice), finding)
    return list(distinct.values())
