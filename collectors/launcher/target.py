"""Works out the command to run from a script, a module or a command line."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pprof_run.collectors.launcher.settings import ACTIVITIES
from pprof_run.model.errors import WrongCall

_ALIKE = 0.75  # cdua is this much like cuda, and npu less like cpu
_MEANT_FOR_CUDA = ("gpu", "gpus", "nvidia", "rocm", "hip")
_FIND_PACKAGE = """\
import importlib.util, os, sys
spec = importlib.util.find_spec(sys.argv[1])
sys.stdout.buffer.write(os.fsencode(os.path.dirname(spec.origin) if spec and spec.origin else ""))
"""


class Target(NamedTuple):
    command: list[str]
    python: str | None  # None for a command, which starts whichever Python it likes
    script: Path | None

    def find_package(self, name: str) -> str | None:
        """The folder of a package in the target's environment, found without importing it."""
        if self.python is None:
            return None
        probe = subprocess.run(
            [self.python, "-c", _FIND_PACKAGE, name], stdin=subprocess.DEVNULL, capture_output=True
        )
        return os.fsdecode(probe.stdout.rpartition(b"\n")[2]) or None


def could_name_a_backend(name: str) -> bool:
    """A backend's name is known only once the program runs, and a notice says if it never appeared.

    So only what is plainly a slip for a built-in activity is refused beforehand.
    """
    import difflib

    is_slip = difflib.get_close_matches(name, ACTIVITIES, cutoff=_ALIKE) or name in _MEANT_FOR_CUDA
    return name.isidentifier() and not is_slip and sorted(name) not in map(sorted, ACTIVITIES)


def resolve_target(words: Sequence[str], is_module: bool, python: str | None) -> Target:
    if not words:
        raise WrongCall("nothing to run. Give a script, -m MODULE or a command, as in: pprof-run train.py")
    if is_module:
        python = _choose_python(python)
        return Target([python, "-m", *words], python, None)

    name, path = words[0], Path(words[0])
    on_path = shutil.which(name)
    is_runnable_folder = os.path.isfile(path / "__main__.py")
    if os.path.exists(name) and (path.suffix == ".py" or not on_path):
        if path.is_dir() and not is_runnable_folder:
            raise WrongCall(f"{name} is a folder with no __main__.py. Name the script in it.")
        if path.suffix in (".sh", ".bash"):
            raise WrongCall(f"{name} is not executable from here. Try: pprof-run bash {name}")
        python = _choose_python(python)
        return Target([python, *words], python, path)
    if not on_path:
        raise WrongCall(f"{name}: no such {'script' if path.suffix == '.py' else 'script or command'}.")
    if python is not None:
        raise WrongCall(f"--python is for a script or -m MODULE, but {name} is a command.")
    scripts = [Path(word) for word in words if word.endswith(".py") and os.path.isfile(word)]
    return Target(list(words), None, scripts[0] if scripts else None)


def _choose_python(asked: str | None) -> str:
    if asked is not None and not shutil.which(asked):
        raise WrongCall(f"--python {asked}: no such program.")
    python = asked or next(filter(shutil.which, ("python", "python3")), None)
    if python is None:
        raise WrongCall("there is no python or python3 on PATH. Name one with --python.")
    return python
