"""How long work says what it is doing, without knowing whether anyone is watching."""

from collections.abc import Callable
from contextlib import AbstractContextManager

Progress = Callable[[str], AbstractContextManager[object]]
