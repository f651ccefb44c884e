"""What a program can tell pprof-run. Outside pprof-run, and before torch is imported, it does nothing.

Under pprof-run this file is `import pprof_run` wherever the package is not installed, so it stands alone.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

__all__ = ["pause", "report_event", "resume", "scope", "step"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Its `reports` appears once the agent has started.
_agent: Any = sys.modules.get("_pprof_run_agent")


class _IdleScope:
    __slots__ = ()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        return function


class _Scope(_IdleScope):
    __slots__ = ("_debug_handle", "_name", "_open")

    def __init__(self, name: str, debug_handle: int) -> None:
        self._name = name
        self._debug_handle = debug_handle
        self._open: list[object] = []

    def __enter__(self) -> None:
        reports = _agent.reports
        self._open.append(reports and reports.open_scope(self._name, self._debug_handle))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if (opened := self._open.pop()) is not None:
            _agent.reports.close_scope(opened)

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        name, debug_handle = self._name, self._debug_handle

        @functools.wraps(function)
        def in_scope(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with scope(name, debug_handle):
                return function(*arguments, **keywords)

        return in_scope


_IDLE = _IdleScope()


def scope(name: str, debug_handle: int = -1) -> _IdleScope:
    """A named range, as a context manager or a decorator."""
    return _IDLE if _agent is None else _Scope(name, debug_handle)


def step() -> None:
    """Ends a step."""
    if _agent and _agent.reports:
        _agent.reports.end_step()


def report_event(
    name: str, start_ns: int, end_ns: int, backend: str = "backend", debug_handle: int = -1
) -> None:
    """Reports work that a backend timed itself, on the clock of `time.time_ns()`."""
    start_ns, end_ns = operator.index(start_ns), operator.index(end_ns)
    if end_ns < start_ns:
        raise ValueError(f"the event {name!r} ends at {end_ns}, before its start at {start_ns}")
    if _agent and _agent.reports:
        _agent.reports.report_event(name, start_ns, end_ns, backend, debug_handle)


def pause() -> None:
    """Stops recording in this process until `resume`."""
    if _agent:
        _agent.paused = True
        if _agent.reports:
            _agent.reports.set_paused(True)


def resume() -> None:
    if _agent:
        _agent.paused = False
        if _agent.reports:
            _agent.reports.set_paused(False)


def _scope_in_a_graph(name: str, debug_handle: int = -1) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


# torch.compile traces this in its place, so a scope changes no graph and costs no check elsewhere.
scope._torchdynamo_inline = _scope_in_a_graph  # type: ignore[attr-defined]
