"""Attends the target until it and its ranks have ended: signals, samples, windows and `--exit-after`."""

import contextlib
import os
import shlex
import signal
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from pprof_run.collectors.agent import gate, layout
from pprof_run.collectors.launcher import signals, spares
from pprof_run.collectors.launcher.switchboard import Switchboard
from pprof_run.collectors.launcher.watch import TreeWatch
from pprof_run.model.text import count_of, listed

_TICK_S = 0.1
_OTHER_RANKS_S = 10  # to finish the last window too
_GRACE_S = 10  # between SIGTERM and SIGKILL
_QUIET_WAIT_S = 2
_HELPERS_S = 0.5  # for those that end when the program does, such as multiprocessing's resource tracker
_MOST_NAMED, _LONGEST_NAME = 4, 80
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Supervisor:
    def __init__(
        self,
        pid: int,
        relay: signals.SignalRelay,
        spool: Path,
        switchboard: Switchboard,
        say: Callable[[str], None],
    ) -> None:
        self._pid = pid
        self._relay = relay
        self._spool = spool
        self._switchboard = switchboard
        self._say = say
        self._watch = TreeWatch(spool, pid)
        self._first_done_at: float | None = None
        self._ended_at: float | None = None  # by --exit-after
        self._was_told_to_stop = False
        self.notices: list[str] = []

    def wait(self) -> tuple[int, dict[str, object]]:
        """The exit status, and the spool's outcome."""
        while not (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            if number := self._tick():
                self._relay.pass_on(number)
            if self._switchboard.windows.exit_after:
                self._end_after_last_window()
        end_ns, status = time.monotonic_ns(), os.waitstatus_to_exitcode(ended[1])
        self._watch.sample()
        if self._ended_at is not None:
            self._end_descendants()
            self.notices.append("--exit-after ended the program when its last window closed.")
            status = 0
        elif self._wait_for_ranks():
            end_ns = time.monotonic_ns()
        self._watch.gauges.stop()
        self._watch.save()
        self._name_survivors()
        return status, {
            "pid": self._pid,
            "exit_status": status,
            "end_monotonic_ns": end_ns,
            "peak_rss_bytes": self._watch.peak_rss_bytes,
        }

    def _tick(self) -> int | None:
        """Returns a signal that came for the program."""
        arrived = signals.next_signal(min(_TICK_S, self._switchboard.seconds_to_next_edge()))
        number = None if arrived == signal.SIGCHLD else arrived
        if number == signal.SIGUSR2 and self._switchboard.windows.paused:
            self._switchboard.toggle()
            return None
        self._was_told_to_stop |= number in _STOP_SIGNALS
        self._switchboard.update()
        if arrived is None:
            self._watch.sample_if_due()
            spares.replenish(self._spool)
        return number

    def _marked(self, marker: str) -> set[str]:
        return {folder for folder in self._watch.recording if (self._spool / folder / marker).exists()}

    def _end_after_last_window(self) -> None:
        now = time.monotonic()
        if self._ended_at is not None:
            self._switchboard.gate[gate.ENDING] = now > self._ended_at + 1
            if now > self._ended_at + _GRACE_S:
                os.kill(self._pid, signal.SIGKILL)
            return
        if done := self._marked(layout.DONE):
            self._first_done_at = self._first_done_at or now
        is_done = self._first_done_at and (
            done >= self._marked(layout.STEPPING) or now > self._first_done_at + _OTHER_RANKS_S
        )
        if is_done or self._switchboard.time_is_up:
            self._ended_at = now
            self._watch.find_descendants()
            os.kill(self._pid, signal.SIGTERM)

    def _end_descendants(self) -> None:
        """A shell does not pass SIGTERM on."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._signal(list(self._watch.tree.values()), number)
            until = time.monotonic() + _GRACE_S
            while self._watch.tree and time.monotonic() < until:
                time.sleep(_TICK_S)
                self._switchboard.gate[gate.ENDING] = True
                self._watch.sample()

    def _wait_for_ranks(self) -> bool:
        """A launcher may return before its ranks. Anything else that is left could be a daemon."""
        began, has_said, has_waited = time.monotonic(), False, False
        while ranks := [self._watch.recording[folder] for folder in self._marked(layout.RANKED)]:
            waited_s, has_waited = time.monotonic() - began, True
            if self._was_told_to_stop and waited_s > _QUIET_WAIT_S:
                break
            if waited_s > _QUIET_WAIT_S and not has_said:
                has_said = True
                self._say(f"waiting for {count_of(len(ranks), 'rank')} still running. Ctrl-C stops that.")
            if self._tick() in _STOP_SIGNALS:
                began = time.monotonic()
        return has_waited

    def _name_survivors(self) -> None:
        survivors, until = self._watch.survivors(), time.monotonic() + _HELPERS_S
        while (names := list(filter(None, map(_name_if_alive, survivors)))) and time.monotonic() < until:
            time.sleep(_TICK_S / 20)
        if len(names) < len(survivors):  # one may have forked before it ended
            names = list(filter(None, map(_name_if_alive, self._watch.survivors())))
        if names:
            more = [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
            noun, act = ("Processes", "they do") if len(names) > 1 else ("Process", "it does")
            self.notices.append(
                f"{noun} {listed(names[:_MOST_NAMED] + more)} outlived the program, "
                f"so whatever {act} later is missing."
            )

    @staticmethod
    def _signal(processes: list[psutil.Process], number: int) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)


def _name_if_alive(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error, OSError):
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            words = process.cmdline() or [process.name()]
            command = os.fsencode(shlex.join([os.path.basename(words[0]), *words[1:]]))
            cut = "..." * (len(command) > _LONGEST_NAME)
            return f"{process.pid} ({command[:_LONGEST_NAME].decode(errors='backslashreplace')}{cut})"
    return None
