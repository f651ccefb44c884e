"""Reads the spool that a run left into one `Trace`."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pprof_run.collectors.agent import layout
from pprof_run.model.errors import CollectorUnavailable, NothingRecorded, UnreadableTrace
from pprof_run.model.merge import merge
from pprof_run.model.text import count_of
from pprof_run.model.trace import Trace
from pprof_run.readers import spool_files as files
from pprof_run.readers.spool_process import read_process

_NEVER_INJECTED = (
    "the collector never got into the program, so there is no trace. It needs Python 3.10 or later, started "
    "without -I, -E or -S, and with the PYTHONPATH that pprof-run sets (a wrapper may add to it)."
)
_NO_TORCH = (
    "the program never imported torch, so there is no trace. If a child process does, start that one without "
    "-I, -E or -S, and let it inherit PYTHONPATH."
)


def is_spool(path: Path) -> bool:
    return (path / layout.MANIFEST).is_file()


def read_spool(spool: Path) -> Trace:
    try:
        return _read(spool)
    except (OSError, ValueError, LookupError, msgspec.DecodeError) as error:
        raise UnreadableTrace(f"the spool {spool} is damaged: {type(error).__name__}: {error}.") from error


def _read(spool: Path) -> Trace:
    manifest, outcome = _manifest(spool), _outcome(spool)
    folders = sorted(spool.glob(f"{layout.PROCESS_PREFIX}*"), key=lambda path: int(path.name.split("-")[2]))
    logs = list(map(files.Log, folders))
    introduced = [(log, entry) for log in logs if (entry := log.first(files.Introduction))]
    notices = _start_faults(spool)
    if not introduced:
        raise NothingRecorded(_why_empty(spool, notices, bool(logs)))
    collector, fallback_notices = _collector(logs, manifest)

    parts = [read_process(log, entry, manifest, outcome) for log, entry in introduced]
    # A fork that runs no op is how Python starts many a subprocess.
    shown = [
        part.trace
        for part, (_, entry) in zip(parts, introduced, strict=True)
        if len(part.trace.events) or not entry.forked
    ]
    notices += fallback_notices + [notice for part in parts for notice in part.trace.run.notices]
    notices += [
        f"{entry.device} activity was not collected: {entry.cause}"
        for log in logs
        for entry in log.all(files.DeviceMissing)
        if not any(entry.device in part.devices for part in parts)
    ]
    if unknown := len(logs) - len(introduced):
        notices.append(f"{count_of(unknown, 'process', 'processes')} could not write to the spool.")
    notices += (
        outcome.notices if outcome else ["The run's end is unknown: pprof-run did not get to record it."]
    )

    trace = merge(shown or [parts[0].trace])
    return trace.with_run(
        collector=collector,
        command=manifest.command,
        torch_version=introduced[0][1].torch,
        start_ns=manifest.origin_epoch_ns,
        end_ns=manifest.to_epoch(outcome.end_monotonic_ns) if outcome else None,
        exit_status=outcome.exit_status if outcome else None,
        scopes=manifest.scope_names,
        ops_collected=manifest.ops and any(part.ops_collected for part in parts),
        steps_collected="USER_SCOPE" in manifest.scopes or any(log.all(files.Step) for log in logs),
        detail=[
            part
            for part in ("shapes", "stacks", "memory")
            if getattr(manifest, part) and (collector == "native" or part == "shapes")
        ],
        notices=list(dict.fromkeys(notices)),
    )


def _manifest(spool: Path) -> files.Manifest:
    content = json.loads((spool / layout.MANIFEST).read_bytes())
    if content["version"] > layout.VERSION:
        raise UnreadableTrace(
            f"{spool} is in format {content['version']}, from a later pprof-run. Upgrade to read it."
        )
    return msgspec.convert(content, files.Manifest)


def _outcome(spool: Path) -> files.Outcome | None:
    try:
        return msgspec.json.decode((spool / layout.OUTCOME).read_bytes(), type=files.Outcome)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _start_faults(spool: Path) -> list[str]:
    path = spool / layout.INJECTED
    faults = path.read_text(errors="replace").splitlines() if path.exists() else []
    return [f"The collector failed to start in a process ({fault})." for fault in dict.fromkeys(faults)]


def _why_empty(spool: Path, faults: Sequence[str], has_folders: bool) -> str:
    if faults:
        return f"there is no trace. {' '.join(faults)}"
    if has_folders:
        return "there is no trace: the program could not write to the spool. Try another --spool-dir."
    return _NO_TORCH if (spool / layout.INJECTED).exists() else _NEVER_INJECTED


def _collector(logs: Sequence[files.Log], manifest: files.Manifest) -> tuple[str, list[str]]:
    names = {entry.name for log in logs for entry in log.all(files.Collector)}
    causes = list(dict.fromkeys(entry.cause for log in logs for entry in log.all(files.RecorderUnavailable)))
    if causes and manifest.collector == "native":
        if "native" not in names:
            raise CollectorUnavailable(
                f"there is no trace, as the native recorder is unavailable: {causes[0]}."
            )
        return "native", [
            f"A process went unrecorded: the native recorder was unavailable: {c}." for c in causes
        ]
    notices = [
        f"Fell back to Kineto, which is slower and keeps every event in memory: {cause}." for cause in causes
    ]
    return "native" if "native" in names else "kineto", notices
