"""Turns a Chrome trace's pids and tids, which may be words or collide, into processes and lanes."""

import functools
import itertools
import re

import numpy as np

from pprof_run.model.columns import NONE, Ints, Mask, group, intern
from pprof_run.model.embedded import Embedded
from pprof_run.model.kinds import HOST_RANGES, ON_DEVICE, Kind
from pprof_run.model.run import FIRST_SPARE_ID, Lane, Process
from pprof_run.readers.chrome.entries import Id, Key

_NUMBER = re.compile(r"(?:stream )?(-?\d{1,18})", re.ASCII)


class LaneTable:
    def __init__(self, names: list[tuple[Key, str]], rank: int | None, embedded: Embedded | None) -> None:
        self._rank = rank
        self._spare_ids = itertools.count(FIRST_SPARE_ID)
        self._names = {
            (_normal(key.pid), _normal(key.tid) if key.name == "thread_name" else None): name
            for key, name in names
        }
        self._ids_of_words: dict[str, int] = {}
        self._processes: dict[tuple[Id, int], Process] = {}
        self._pids: set[Id] = set()
        self._lanes: dict[Lane, int] = {}
        self._lanes_of_threads: dict[tuple[Id, Id], int] = {}
        self._our_processes = {process.pid: process for process in embedded.processes} if embedded else {}
        self._our_lanes = (
            {(track.lane.pid, track.tid): track.lane for track in embedded.tracks} if embedded else {}
        )

    @property
    def lanes(self) -> list[Lane]:
        return list(self._lanes)

    @property
    def processes(self) -> list[Process]:
        return [*self._our_processes.values(), *self._processes.values()]

    @property
    def given_pids(self) -> dict[int, str]:
        return {process.pid: str(given) for (given, _), process in self._processes.items()}

    def place(self, keys: list[Key], key_of_event: Ints, device_of_event: Ints) -> Ints:
        """The lane of each event."""
        numbers, number = [NONE], np.zeros(len(key_of_event), np.int32)
        if (stated := device_of_event != NONE).any():
            distinct, number[stated] = np.unique(device_of_event[stated], return_inverse=True)
            numbers, number = [*numbers, *distinct.tolist()], number + stated
        events, sort_of_event = group(key_of_event, number)
        sorts, stated_device = [keys[at] for at in key_of_event[events]], np.array(numbers)[number[events]]
        kind = np.array([each.kind for each in sorts], np.int8)
        pids, pid = intern(_normal(each.pid) for each in sorts)
        tids, tid = intern(_normal(each.tid) for each in sorts)
        is_program = np.zeros(len(pids), bool)
        is_program[pid[np.isin(kind, (*HOST_RANGES, Kind.RUNTIME_CALL, Kind.PYTHON_FRAME))]] = True
        device = _devices(pids, pid, np.isin(kind, ON_DEVICE), is_program, stated_device)
        is_frame = (kind == Kind.PYTHON_FRAME).astype(np.int8)

        # Host processes come first, so that they keep their pid where a device has the same number.
        examples, groups = group(device, pid, tid, is_frame)
        lanes = [
            self._lane(
                pids[pid[row]], tids[tid[row]], int(device[row]), is_program[pid[row]], bool(is_frame[row])
            )
            for row in examples
        ]
        return np.array(lanes, np.int32)[groups][sort_of_event]

    def find(self, keys: list[Key]) -> Ints:
        """The lanes that flow ends point at, or NONE."""
        return np.array(
            [self._lanes_of_threads.get((_normal(key.pid), _normal(key.tid)), NONE) for key in keys], np.int32
        )

    def _lane(self, pid: Id, tid: Id, device: int, is_program: bool, python_frames: bool) -> int:
        lane = self._our_lanes.get((pid, tid))  # type: ignore[arg-type]
        if lane is None:
            name = self._names.get((pid, tid), tid if isinstance(tid, str) else "")
            lane = Lane(self._process(pid, device, is_program).pid, self._number(tid), name, python_frames)
        position = self._lanes.setdefault(lane, len(self._lanes))
        self._lanes_of_threads.setdefault((pid, tid), position)
        return position

    def _process(self, pid: Id, device: int, is_program: bool) -> Process:
        if pid in self._our_processes:
            return self._our_processes[pid]
        if (pid, device) not in self._processes:
            is_taken = pid in self._pids
            self._pids.add(pid)
            name = self._names.get((pid, None), pid if isinstance(pid, str) else "")
            self._processes[pid, device] = Process(
                pid=next(self._spare_ids) if is_taken else self._number(pid),
                name=name if device == NONE else f"Device {device}",
                rank=self._rank,
                device=None if device == NONE else device,
                is_program=bool(is_program) and device == NONE,
            )
        return self._processes[pid, device]

    def _number(self, given: Id) -> int:
        if isinstance(given, int):
            return given
        if given not in self._ids_of_words:
            self._ids_of_words[given] = next(self._spare_ids)
        return self._ids_of_words[given]


@functools.lru_cache(maxsize=4096)
def _normal(given: Id) -> Id:
    number = _NUMBER.fullmatch(str(given))
    return int(number[1]) if number else str(given)


def _devices(pids: list[Id], pid: Ints, on_device: Mask, is_program: Mask, stated: Ints) -> Ints:
    """Each event's device, or NONE on the host. One that does not state it has its pid's."""
    of_pid = np.full(len(pids), NONE)
    of_pid[pid[on_device]] = np.array([max(p, 0) if isinstance(p, int) else 0 for p in pids], np.int64)[
        pid[on_device]
    ]
    states = on_device & (stated != NONE)
    of_pid[pid[states]] = stated[states]
    return np.where(states, stated, np.where(on_device | ~is_program[pid], of_pid[pid], NONE))
