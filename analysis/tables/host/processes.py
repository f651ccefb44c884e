"""The run's processes, and what they used of each machine."""

from dataclasses import dataclass

from pprof_run.analysis.tables.sums import side_by_side
from pprof_run.analysis.tables.table import Facts, Table


@dataclass(frozen=True)
class ProcessRow:
    pid: int
    rank: int | None
    peak_rss_bytes: int | None
    name: str


@dataclass(frozen=True)
class SystemRow:
    host: str
    peak_cpu_percent: int
    peak_rss_bytes: int
    peak_read_bytes_per_s: int
    peak_written_bytes_per_s: int
    read_bytes: int
    written_bytes: int


def process_rows(facts: Facts) -> list[ProcessRow]:
    programs = (each for each in facts.trace.processes if each.is_program)
    return [ProcessRow(each.real_pid, each.rank, each.peak_rss_bytes, each.name) for each in programs]


def system_rows(facts: Facts) -> list[SystemRow] | None:
    return [
        SystemRow(each.host, cpu, rss, read, written, each.read_bytes, each.written_bytes)
        for each in facts.trace.systems
        for cpu, rss, read, written in [(max(series, default=0) for series in each.series)]
    ] or None


PROCESSES = Table("processes", process_rows, side_by_side)
SYSTEM = Table("system", system_rows, side_by_side)
