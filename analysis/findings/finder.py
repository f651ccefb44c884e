"""Runs every rule, and ranks what they find."""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pprof_run.analysis.faults import Faults
from pprof_run.analysis.findings import rules
from pprof_run.analysis.findings.context import Context
from pprof_run.analysis.tables.coverage import EVENTS, count_events
from pprof_run.analysis.tables.host.ranks import RANKS, RankRow
from pprof_run.analysis.tables.sums import side_by_side
from pprof_run.analysis.tables.table import Facts, Section, Table
from pprof_run.model.results.rows import Finding

_RULES = {
    each.name.replace("_", "-"): importlib.import_module(f"{rules.__name__}.{each.name}")
    for each in pkgutil.iter_modules(rules.__path__)
}


def find_all(facts: Facts) -> list[Finding]:
    """In each rank's own process, and in any other that takes steps."""
    found, ranks = list[Finding](), facts[RANKS] or []
    chosen = {(row.pid, row.rank) for row in ranks}
    for process in facts.trace.processes:
        is_chosen = (process.real_pid, process.rank) in chosen or process.pid in facts.timeline.steps_by_pid
        if process.is_program and is_chosen and len((context := Context(facts, process)).start):
            found += _apply("find", facts.faults, context)
    found = among_ranks(ranks, found, facts.faults) + found
    return ranked(found + _only_stored(facts, {finding.rule for finding in found}))


def among_ranks(ranks: Sequence[RankRow], findings: Sequence[Finding], faults: Faults) -> list[Finding]:
    return _apply("find_among_ranks", faults, ranks, findings)


def of_processes(findings: Sequence[Finding]) -> list[Finding]:
    """Those that still hold when more ranks are known."""
    return [each for each in findings if not hasattr(_RULES.get(each.rule), "find_among_ranks")]


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """What several processes share is listed once, for the one that it costs most."""
    distinct: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.cost_ns):
        distinct.setdefault((finding.rule, finding.where, finding.advice), finding)
    return list(distinct.values())


def _only_stored(facts: Facts, found: set[str]) -> list[Finding]:
    """A rule's silence overrules the trace only if the rule ran, and saw every event of the run."""
    stored = [each for each in facts.trace.findings or () if each.rule not in found]
    if stored and count_events(facts) < (facts[EVENTS] or 0):
        return stored
    return [
        each for each in stored if each.rule not in _RULES or facts.faults.failed(f"the rule {each.rule}")
    ]


def _apply(function: str, faults: Faults, *subjects: object) -> list[Finding]:
    def findings(name: str) -> list[Finding]:
        return [replace(each, rule=name) for each in getattr(_RULES[name], function)(*subjects)]

    names = (name for name, rule in _RULES.items() if hasattr(rule, function))
    return side_by_side([faults.attempt(f"the rule {name}", partial(findings, name), []) for name in names])


_SECTION = Section("finding", "Findings", Finding, {}, in_page=False)
FINDINGS = Table("findings", find_all, side_by_side, _SECTION, of_whole_run=True)
