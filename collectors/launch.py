"""Runs the target with the agent injected, and leaves a complete spool."""

import contextlib
import json
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pprof_run.collectors import signals, spares
from pprof_run.collectors.agent import layout
from pprof_run.collectors.build_service import BuildService
from pprof_run.collectors.settings import Settings
from pprof_run.model.errors import UnwritableOutput, WrongCall
from pprof_run.model.progress import Progress

_BOOT_FOLDER = Path(__file__).resolve().with_name("agent") / "boot"
_SAMPLE_EVERY_S = 0.2
_AWAITED = {*signals.FORWARDED, signal.SIGCHLD}


def create_spool(parent: Path | None) -> Path:
    try:
        if parent is not None:
            parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="pprof-run-", dir=parent)).absolute()
    except OSError as error:
        raise UnwritableOutput(
            f"cannot create a spool in {parent or 'the temporary folder'}: {error.strerror}. "
            "Choose another folder with --spool-dir."
        ) from error


def run_target(
    command: Sequence[str], settings: Settings, spool: Path, progress: Progress, meanwhile: Callable[[], None]
) -> int:
    """Returns the target's exit status, negative for a signal. `meanwhile` runs on a thread once it started.

    Signals stay blocked afterwards, so that a second SIGTERM does not cost the trace.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the target's status is thrown away
    callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    builds = BuildService(spool, progress)
    with contextlib.ExitStack() as stack:
        try:
            _write_manifest(spool, command, settings)
            stack.enter_context(builds.listening())
        except OSError as error:
            raise UnwritableOutput(
                f"cannot use the spool {spool}: {error.strerror}. Choose another folder with --spool-dir."
            ) from error
        pid = _spawn(command, spool, callers_mask)
        relay = stack.enter_context(signals.relay_to(pid, command))
        threading.Thread(target=meanwhile).start()
        status, outcome = _wait(pid, relay, spool)
    with contextlib.suppress(OSError):  # the reader says so if this is missing
        (spool / layout.OUTCOME).write_text(json.dumps({**outcome, "notices": builds.notices}))
    return status


def _write_manifest(spool: Path, command: Sequence[str], settings: Settings) -> None:
    manifest = {
        "version": layout.VERSION,
        "command": [os.fsencode(word).decode(errors="backslashreplace") for word in command],
        "origin_monotonic_ns": time.monotonic_ns(),
        "origin_epoch_ns": time.time_ns(),
        **settings._asdict(),
    }
    (spool / layout.MANIFEST).write_text(json.dumps(manifest))


def _spawn(command: Sequence[str], spool: Path, signal_mask: set[int | signal.Signals]) -> int:
    python_path = os.pathsep.join(filter(None, [str(_BOOT_FOLDER), os.environ.get("PYTHONPATH")]))
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            {**os.environ, "PYTHONPATH": python_path, layout.SPOOL_VARIABLE: str(spool)},
            setsigmask=signal_mask,
            setsigdef=(
                signal.SIGPIPE,
                signal.SIGXFSZ,
            ),  # Python ignores these, and a child would inherit that
        )
    except OSError as error:
        raise WrongCall(f"cannot run {command[0]}: {error.strerror}.") from error


def _wait(pid: int, relay: signals.SignalRelay, spool: Path) -> tuple[int, dict[str, object]]:
    from pprof_run.collectors.watch import MemoryWatch  # slow to import, so not before the target starts

    memory = MemoryWatch(spool)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        arrived = signal.sigtimedwait(_AWAITED, _SAMPLE_EVERY_S)
        if arrived is None:
            memory.sample()
            spares.replenish(spool)
        elif arrived.si_signo != signal.SIGCHLD:
            relay.pass_on(arrived.si_signo)
    end_monotonic_ns, status = time.monotonic_ns(), os.waitstatus_to_exitcode(ended[1])
    memory.sample()
    return status, {
        "pid": pid,
        "exit_status": status,
        "end_monotonic_ns": end_monotonic_ns,
        "peak_rss_bytes": memory.peak_rss_bytes,
        "still_running": memory.running,
    }
