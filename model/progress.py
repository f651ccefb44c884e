"""How long work says what it is doing, without knowing whether anyone is watching."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Progress = Callable[[str], AbstractContextManager[object]]


def no_progress(task: str) -> AbstractContextManager[object]:
    return nullcontext()
