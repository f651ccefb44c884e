"""Shows each RPC on its caller, until its reply. torch does so only under its legacy profiler."""

import sys
from typing import Any

from . import torch_private
from .reports import Reports


def show_calls(reports: Reports) -> None:
    api: Any = sys.modules.get("torch.distributed.rpc.api")
    if not hasattr(api, "_invoke_rpc"):
        return
    invoke = api._invoke_rpc

    def invoke_in_a_scope(to: Any, function: Any, mode: Any, *arguments: object, **keywords: object) -> Any:
        opened = None if api._get_should_profile() else reports.open_scope(_name(api, to, function, mode), -1)
        future: Any = None
        try:
            future = invoke(to, function, mode, *arguments, **keywords)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if opened is not None and future is None:
                reports.close_scope(opened)
        if opened is not None:
            future.add_done_callback(lambda _: reports.close_scope(opened))
        return future

    torch_private.replace(api, "_invoke_rpc", invoke_in_a_scope)


def _name(api: Any, to: Any, function: Any, mode: Any) -> str:
    """As torch spells it."""
    called = getattr(function, "qualified_name", None) or getattr(
        function, "__qualname__", type(function).__name__
    )
    return f"rpc_{mode.value}#{called}({api.get_worker_info().name} -> {getattr(to, 'name', to)})"
