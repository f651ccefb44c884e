"""Tells the recorder which allocations are parameters. The trace tells the other kinds apart."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import torch_private


def note_parameters(note_address: Callable[[int], None]) -> None:
    def note(tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            # A subclass may be fake, sharded or not yet made, and asking could run its code.
            if type(tensor) in (torch.nn.Parameter, torch.Tensor):
                with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
                    note_address(0 if tensor.is_meta else tensor.untyped_storage().data_ptr())

    torch_private.on_new_parameters(note)
