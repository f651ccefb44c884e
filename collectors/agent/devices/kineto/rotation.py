"""When Kineto's cycles close and open: to bound its memory, cost the job little, and follow windows."""

import sys
import time
from types import FrameType
from typing import Any

from ... import entries, libc
from ...hooks import torch_private
from ...hooks.main_thread import MainThreadTask
from ...log import ProcessLog
from ...recorder.native import NativeRecorder
from ...steps.hold import Hold
from .cycles import KinetoCycles

_MOST_STALL_SHARE = 0.05
_FREE_SHARE_OF_THE_BUDGET = 4  # a quarter of it is traced whatever that costs
_MOST_OPS = 50_000  # in a cycle: saving that takes about half a second
_BYTES_PER_BUDGETED_EVENT = 64
_LEAST_BYTES = 16 << 20
# A device's libraries take hundreds of MB of the heap as they start, which is none of Kineto's.
_START_UP_BYTES = 1 << 30
_START_UP_STEPS = 2
_FASTEST_BYTES_PER_S = 400 << 20  # a heap that grows faster does so for the program's tensors
_WEIGH_EVERY_S = 0.1
_PATIENCE_S = 2.0


class Rotation:
    """It acts between two steps. Where no step ends in time, it acts anyway."""

    def __init__(
        self,
        log: ProcessLog,
        cycles: KinetoCycles,
        recorder: NativeRecorder | None,
        hold: Hold,
        open_scopes: dict[int, Any],
        max_events: int,
    ) -> None:
        self._log = log
        self._cycles = cycles
        self._recorder = recorder
        self._hold = hold
        self._open_scopes = open_scopes
        free_ops = max(max_events // _FREE_SHARE_OF_THE_BUDGET, 1)
        self._most_ops = min(free_ops, _MOST_OPS)
        self._free_cycles = free_ops // self._most_ops - 1 if recorder else 0
        self._most_bytes = max(max_events * _BYTES_PER_BUDGETED_EVENT, _LEAST_BYTES)
        self._start_up_steps = 0 if cycles.has_ops else _START_UP_STEPS  # still to come
        self._began = self._last_boundary = self._weighed_at = self._weigh_at = time.monotonic()
        self._step_s = self._stalled_s = self._retry_at = 0.0
        self._due_since: float | None = None
        self._is_outside = False
        self._cycle = self._ops_before = self._heap = self._held_bytes = 0
        self._on_main_thread = MainThreadTask(self._act_outside_torch)

    def at_boundary(self, moved: bool) -> bool:
        """Returns whether it stalled the program."""
        if not self._cycles.is_ours:
            return False
        now = time.monotonic()
        self._step_s, self._last_boundary = now - self._last_boundary, now
        if self._start_up_steps:
            self._start_up_steps, self._held_bytes = self._start_up_steps - 1, 0
        if moved:
            self._is_outside = self._hold.is_outside_windows()
        if not self._is_due() or (self._open_scopes and not moved and self._fill() < 2):
            return False
        return self._act(on_programs_thread=True)

    def poll(self) -> None:
        """On the agent's own thread."""
        if not self._cycles.is_ours:
            return
        now, was_outside = time.monotonic(), self._is_outside
        self._is_outside = self._hold.is_outside_windows()
        self._weigh(now)
        if not self._is_due():
            self._due_since = None
            return
        self._due_since = self._due_since or now
        is_late = now - self._due_since > max(_PATIENCE_S, 2 * self._step_s)
        is_urgent = self._held_bytes >= (2 * self._most_bytes if self._cycles.has_ops else _START_UP_BYTES)
        if is_late or is_urgent or (was_outside and not self._is_outside):
            if self._cycles.has_ops:
                self._on_main_thread.request()  # an op that spans two cycles would write to freed memory
            else:
                self._act(on_programs_thread=False)

    def _is_due(self) -> bool:
        if self._cycles.is_open:
            return self._is_outside or self._fill() >= 1
        return not self._is_outside and self._can_afford()

    def _can_afford(self) -> bool:
        allowed_s = _MOST_STALL_SHARE * (time.monotonic() - self._began - self._stalled_s)
        return self._stalled_s <= allowed_s and self._cycles.has_room

    def _fill(self) -> float:
        ops = self._recorder.watched_ops() if self._recorder else 0
        if self._cycle != self._cycles.count:
            self._cycle, self._ops_before, self._held_bytes, self._heap = self._cycles.count, ops, 0, 0
        most_bytes = _START_UP_BYTES if self._start_up_steps else self._most_bytes
        return max((ops - self._ops_before) / self._most_ops, self._held_bytes / most_bytes)

    def _weigh(self, now: float) -> None:
        """Kineto does not say how much it holds, so the heap's growth stands for that."""
        if now < self._weigh_at or not self._cycles.is_open:
            return
        heap, most = libc.heap_bytes(), int((now - self._weighed_at) * _FASTEST_BYTES_PER_S)
        if self._heap:
            self._held_bytes = max(self._held_bytes + max(-most, min(heap - self._heap, most)), 0)
        self._heap, self._weighed_at = heap, now
        self._weigh_at = now + max(_WEIGH_EVERY_S, 200 * (time.monotonic() - now))

    def _act_outside_torch(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            module = str(frame.f_globals.get("__name__"))
            if module.startswith("torch.") and not module.startswith(
                ("torch.nn.", "torch.utils._contextlib")
            ):
                return  # it may be inside an op. The next poll asks again
            frame = frame.f_back
        if self._is_due():
            self._act(on_programs_thread=True)

    def _act(self, on_programs_thread: bool) -> bool:
        cycles, began_ns = self._cycles, time.monotonic_ns()
        with self._log.guard("start a new Kineto cycle"), cycles.unless_busy() as is_free:
            if not is_free or cycles.drain.would_break_a_capture or time.monotonic() < self._retry_at:
                return False
            was_full = cycles.is_open and not self._is_outside
            if cycles.is_open:
                self._end_open_scopes()
                cycles.close()
                if cycles.is_open:
                    waited_s = (time.monotonic_ns() - began_ns) / 1e9
                    self._retry_at = time.monotonic() + waited_s / _MOST_STALL_SHARE
                    return True
            if was_full and not on_programs_thread:
                self._log.device_gap(
                    "Kineto's cycle filled with no step ending, so it was saved while the program ran on. "
                    "The device work of that moment is missing."
                )
            if was_full and self._free_cycles:
                self._free_cycles -= 1
            elif was_full:
                self._stalled_s += (time.monotonic_ns() - began_ns) / 1e9
            cycles.set_resting(self._is_outside or not self._can_afford())
            if was_full and not cycles.is_open:
                self._log.write(entries.Resting())
            self._log.write(entries.Stall(began_ns))
            self._due_since = None
            self._fill()
        return True

    def _end_open_scopes(self) -> None:
        for scope in list(self._open_scopes.values()):
            torch_private.end_scope_early(scope)
            self._log.notice(f"The scope {scope.name} is cut short where Kineto's cycle ends.")
        self._open_scopes.clear()
