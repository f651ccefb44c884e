"""Wraps torch's functions without showing in tracebacks, or to torch.compile."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch


def _replace(owner: object, name: str, wrapper: Any) -> None:
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    if isinstance(original, FunctionType):
        # torch.compile decides what to trace by a function's file, and by its name in its own module.
        code = original.__code__
        wrapper.__code__ = wrapper.__code__.replace(co_filename=code.co_filename, co_name=code.co_name)
        home = sys.modules.get(original.__module__)
        if getattr(home, name, None) is original:
            setattr(home, name, wrapper)
    setattr(owner, name, wrapper)


def wrap(
    owner: object,
    name: str,
    before: Callable[[], None] = lambda: None,
    after: Callable[..., None] = lambda: None,
    passed_on: int = 0,
) -> None:
    """`after` gets the first `passed_on` arguments."""
    original = getattr(owner, name, None)
    if original is None:
        return
    is_tracing = torch.compiler.is_dynamo_compiling
    set_compiler = torch._C._dynamo.eval_frame.set_eval_frame

    def wrapper(*arguments: object, **keywords: object) -> object:
        if is_tracing():
            return original(*arguments, **keywords)
        compiler = set_compiler(None)  # it would compile our callbacks
        try:
            before()
        finally:
            set_compiler(compiler)
        try:
            result = original(*arguments, **keywords)
        except BaseException as error:
            # Leaves this frame out of the program's traceback.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        compiler = set_compiler(None)
        try:
            after(*arguments[:passed_on])
        finally:
            set_compiler(compiler)
        return result

    _replace(owner, name, wrapper)


def around_call(
    owner: object, name: str, enter: Callable[..., Any], leave: Callable[[Any, Any], None]
) -> None:
    """`enter` gets the call's arguments. `leave` gets what `enter` returned, and the result or None."""
    original = getattr(owner, name)

    def wrapper(*arguments: object, **keywords: object) -> object:
        entered, result = enter(*arguments), None
        try:
            return (result := original(*arguments, **keywords))
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            leave(entered, result)

    _replace(owner, name, wrapper)
