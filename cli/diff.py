"""The `pprof-diff` command."""

import functools
import math
import sys
from pathlib import Path

import click

from pprof_run.cli.options import Command
from pprof_run.cli.outputs import Output, write_output
from pprof_run.cli.terminal import exit_on_error, progress, say
from pprof_run.cli.tuning import tune_for_columns

_TRIPPED = 3
_TRACE = click.Path(path_type=Path, readable=False)


def _percent(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) < math.inf:
        raise ValueError("it must be a number from 0 up")
    return value


@click.command("pprof-diff", cls=Command)
@click.argument("before", type=_TRACE)
@click.argument("after", type=_TRACE)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="What standard output gets.",
)
@click.option(
    "--by",
    type=click.Choice(["op", "scope", "kernel", "sync", "line", "module", "shape"]),
    help="Only rows of this kind.  [default: ops, scopes, kernels and syncs]",
)
@click.option("--top", metavar="N", type=click.IntRange(min=1), help="Keep the first N rows.")
@click.option(
    "--fail-above",
    metavar="PERCENT",
    type=_percent,
    help="Exit with 3 if the median step, or else the total, grew by more than this.",
)
@click.version_option(package_name="pprof-run")
def main(
    before: Path, after: Path, format_name: str, by: str | None, top: int | None, fail_above: float | None
) -> None:
    """Compare two traces, step for step.

    Each is a file, or a folder of ranks.
    """
    tune_for_columns()
    from pprof_run.analysis.comparison import Side, compare
    from pprof_run.analysis.selection import STEADY
    from pprof_run.exporters.diff import write_comparison
    from pprof_run.folding.many_files import summarize_files

    with exit_on_error(), progress("Reading the traces"):
        sides = [Side(*summarize_files([path], [None, STEADY])) for path in (before, after)]
    comparison = compare(sides[0], sides[1], by)
    write = functools.partial(write_comparison, comparison, format_name, top)
    is_written = write_output(Output(format_name, None), write)
    for notice in comparison.notices if format_name == "csv" else ():
        say(notice)
    if fail_above is not None and not (comparison.before.time_ns and comparison.after.time_ns):
        say("one of the traces is empty, so the limit cannot be checked.")
        sys.exit(1)
    if fail_above is not None and (change := comparison.change_percent or 0) > fail_above:
        say(f"{change:.1f}% slower, which is above the limit of {fail_above:g}%.")
        sys.exit(_TRIPPED)
    sys.exit(0 if is_written else 1)
