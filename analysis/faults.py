"""Confines a fault in one analysis to that analysis, and words the notice of it."""

import warnings
from collections.abc import Callable
from typing import TypeVar

from pprof_run.model.errors import PprofRunError
from pprof_run.model.text import listed

_Result = TypeVar("_Result")
_Default = TypeVar("_Default")


class AnalysisFault(Warning):
    """Unseen, unless a developer or a test turns warnings into errors to get the traceback."""


warnings.filterwarnings("ignore", category=AnalysisFault, append=True)


class Faults:
    def __init__(self) -> None:
        self._parts: dict[str, dict[str, None]] = {}  # by cause, as one may cost many

    def attempt(self, part: str, work: Callable[[], _Result], default: _Default) -> _Result | _Default:
        try:
            return work()
        except PprofRunError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            warnings.warn(f"{part}: {cause}", AnalysisFault, stacklevel=2)
            self._parts.setdefault(cause, {})[part] = None
            return default

    def failed(self, part: str) -> bool:
        return any(part in parts for parts in list(self._parts.values()))

    @property
    def notices(self) -> list[str]:
        return [
            f"A fault in pprof-run ({cause}) left this missing or incomplete: {listed(sorted(parts))}."
            for cause, parts in sorted(self._parts.items())
        ]
