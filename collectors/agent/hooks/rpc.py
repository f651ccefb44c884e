"""Shows each RPC on its caller, until its reply. torch does so only under its legacy profiler."""

import sys
from typing import Any

import torch

from ..log import ProcessLog
from ..recorder.native import NativeRecorder
from . import torch_private
from .reports import Reports
from .wrapping import around_call


def show_calls(log: ProcessLog, reports: Reports, recorder: NativeRecorder | None) -> None:
    """Call it once RPC has started."""
    api: Any = sys.modules["torch.distributed.rpc.api"]

    def sending(to: Any, function: Any, mode: Any, *_: object) -> Any:
        with log.guard("name an RPC"):
            return (
                None if api._get_should_profile() else reports.open_scope(_name(api, to, function, mode), -1)
            )

    def sent(opened: Any, future: Any) -> None:
        if opened is not None and future is not None:
            future.add_done_callback(lambda _: reports.close_scope(opened))
        elif opened is not None:
            reports.close_scope(opened)

    with log.guard("follow RPCs"):
        around_call(api, "_invoke_rpc", sending, sent)
        if recorder:
            recorder.learn_rpc(*torch_private.rpc_key_manager())
            enter, leave = recorder.enter_script, recorder.leave_script
            for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
                around_call(scripted, "__call__", lambda *_: enter(), lambda guard, _: leave(guard))


def _name(api: Any, to: Any, function: Any, mode: Any) -> str:
    """As torch spells it."""
    called = getattr(function, "qualified_name", None) or getattr(
        function, "__qualname__", type(function).__name__
    )
    return f"rpc_{mode.value}#{called}({api.get_worker_info().name} -> {getattr(to, 'name', to)})"
