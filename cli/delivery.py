"""Turns the spool of a finished run into its outputs."""

import contextlib
import shlex
import shutil
from pathlib import Path

from pprof_run.cli.outputs import Output, write_outputs
from pprof_run.cli.terminal import progress, say
from pprof_run.collectors.launcher import signals
from pprof_run.exporters.registry import find_exporter
from pprof_run.folding.follower import Follower
from pprof_run.model.errors import CollectorUnavailable, NothingRecorded, PprofRunError


def deliver(spool: Path, follower: Follower, outputs: list[Output], quiet: bool) -> bool:
    """Whatever goes wrong here, the target's exit status and the recording must both survive it."""
    try:
        signals.allow_interrupt()
        succeeded = _export(spool, follower, outputs, quiet)
    except NothingRecorded as error:
        say(str(error))
        shutil.rmtree(spool, ignore_errors=True)
        return not isinstance(error, CollectorUnavailable)
    except (Exception, KeyboardInterrupt) as error:
        say(str(error) if isinstance(error, PprofRunError) else f"the export stopped ({error!r}).")
        succeeded = False
    if succeeded:
        shutil.rmtree(spool, ignore_errors=True)
    elif spool.exists():
        say(f"the recording is kept. Try: pprof-summary {shlex.quote(str(spool))} --export chrome=PATH")
    return succeeded


def _changed_since(path: Path, time_ns: int | None) -> bool:
    return path.is_file() and path.parent != Path("/dev") and path.stat().st_mtime_ns > (time_ns or 0)


def _export(spool: Path, follower: Follower, outputs: list[Output], quiet: bool) -> bool:
    with progress("Reading the recording"):
        trace = follower.finish()
    from pprof_run.exporters.report import Report

    report = Report(trace)
    programs_own = [
        each.path for each in outputs if each.path and _changed_since(each.path, report.trace.run.start_ns)
    ]
    written = write_outputs(report, outputs)
    for path in programs_own:
        say(f"{path} was written during the run, perhaps by the program. That file is now {path}.old.")
    with progress("Summarising"):
        notices = report.summary.notices
    is_whole = written == outputs and not any(str(spool) in notice for notice in report.trace.run.notices)
    if quiet:
        for notice in notices:
            say(notice)
        return is_whole
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as standard_error:
        standard_error.write(b"\n")
        find_exporter("table").write(report, standard_error)
        standard_error.write(b"\n")
    if paths := [str(output.path) for output in written if output.path]:
        viewer = " (the timeline opens at ui.perfetto.dev)" if outputs[0] in written else ""
        say(f"wrote {', '.join(paths)}{viewer}")
    return is_whole
