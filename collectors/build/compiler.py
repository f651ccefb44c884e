"""Builds the native recorder against a torch, tries it, and keeps it in the user's cache."""

import errno
import hashlib
import os
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from pprof_run.collectors.agent import layout
from pprof_run.collectors.build import numbers
from pprof_run.model.errors import PprofRunError
from pprof_run.model.progress import Progress

AGENT_FOLDER = Path(__file__).resolve().parents[1] / "agent"
_SOURCES = AGENT_FOLDER / "recorder" / "cpp"
_FLAGS = (
    "-O2",
    "-DNDEBUG",
    "-D_GLIBCXX_USE_CXX11_ABI=1",  # as every torch that we support has it
    "-std=c++20",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-plt",
    "-Wall",
    "-Wextra",
)
_TIMEOUT_S = 600


class BuildFailed(PprofRunError):
    pass


@dataclass(frozen=True)
class TorchInstall:
    """A torch, and what a process needs in order to import it as the target does."""

    python: str
    torch_folder: str
    library_path: str = ""
    sys_path: Sequence[str] = ()


def find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name, *arguments in [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]:
        if path := shutil.which(name):
            return [path, *arguments]
    if chosen:
        raise BuildFailed(f"CXX names {chosen[0]}, which is not a program here")
    raise BuildFailed("there is no C++ compiler on PATH (install g++, or set CXX)")


def _headers_of(torch_folder: Path) -> Path:
    """conda keeps the library and its headers outside the package, which links to the library."""
    own = torch_folder / "include"
    return (
        own
        if (own / "ATen").exists()
        else (torch_folder / "lib/libtorch_cpu.so").resolve().parents[1] / "include"
    )


def _compile_command(compiler: Sequence[str], torch_folder: Path, output: Path) -> list[str]:
    return [
        *compiler,
        *_FLAGS,
        *("-iquote", str(_SOURCES), "-iquote", str(output.parent)),
        *("-isystem", str(_headers_of(torch_folder))),
        str(_SOURCES / "recorder.cpp"),
        # No run path: torch has loaded these by the time that the recorder is.
        *(f"-L{torch_folder / 'lib'}", "-ltorch_cpu", "-lc10", "-pthread"),
        *("-o", str(output)),
    ]


def recorder_for(torch: TorchInstall, spare_folder: Path, progress: Progress) -> tuple[Path, str | None]:
    """The library, and a notice if it had to go in `spare_folder` because the cache cannot be written."""
    compiler = find_compiler()
    name = f"recorder-{_fingerprint(torch, compiler)}.so"
    cache = Path(os.environ.get("PPROF_RUN_CACHE_DIR") or platformdirs.user_cache_dir("pprof-run")).absolute()
    try:
        return _build_once(torch, compiler, _made_private(cache) / name, progress), None
    except OSError as error:
        notice = (
            f"The recorder is built anew for each run, as {cache} cannot be used ({error.strerror}). "
            "Set PPROF_RUN_CACHE_DIR to a folder that you alone can write."
        )
        return _build_once(torch, compiler, spare_folder / name, progress), notice


def _fingerprint(torch: TorchInstall, compiler: Sequence[str]) -> str:
    """Torch's library stands for its build, so that no run imports torch to ask."""
    digest = hashlib.sha256(
        repr(
            (compiler, _FLAGS, numbers.header(), os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))
        ).encode()
    )
    folder = Path(torch.torch_folder)
    try:
        digest.update(repr((folder / "lib" / "libtorch_cpu.so").stat().st_size).encode())
        digest.update(repr(Path(compiler[0]).stat().st_mtime_ns).encode())
        for file in (
            folder / "version.py",
            _headers_of(folder) / "ATen/record_function.h",
            *sorted(AGENT_FOLDER.glob("**/cpp/*")),
        ):
            digest.update(file.read_bytes())
    except OSError as error:
        raise BuildFailed(f"{error.filename} cannot be read ({error.strerror})") from error
    return digest.hexdigest()[:24]


def _build_once(torch: TorchInstall, compiler: Sequence[str], library: Path, progress: Progress) -> Path:
    if _is_whole(library):
        return library
    # Ranks and other runs race to build the same file.
    with (
        progress("Building the recorder, once for this torch"),
        filelock.FileLock(f"{library}.lock", mode=0o600),
    ):
        if not _is_whole(library):
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                built = _build_and_try(torch, compiler, Path(scratch))
                built.with_suffix(".sha256").write_bytes(_checksum(built))
                for draft, final in zip(_files_of(built), _files_of(library), strict=True):
                    draft.chmod(0o644)  # whatever the umask
                    draft.replace(final)
    return library


def _made_private(folder: Path) -> Path:
    """Whoever can write to it, or replace it, can run code in the program."""
    for each in reversed([folder, *folder.parents]):
        each.mkdir(mode=0o700, exist_ok=True)
    for each in (real := folder.resolve(), *real.parents):
        status = each.stat()
        is_like_tmp = each != real and status.st_mode & stat.S_ISVTX and status.st_uid == 0
        if _others_can_write(status) and not is_like_tmp:
            raise PermissionError(errno.EPERM, f"other users can write to {each}")
    return folder


def _others_can_write(status: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and let it write."""
    is_shared = status.st_mode & stat.S_IWGRP and not status.st_gid == os.getegid() == os.geteuid()
    return bool(status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH or is_shared)


def _files_of(library: Path) -> tuple[Path, ...]:
    return _shim_of(library), library, library.with_suffix(".sha256")


def _shim_of(library: Path) -> Path:
    return Path(layout.shim_beside(str(library)))


def _is_whole(library: Path) -> bool:
    """Loading one that a crash or a cache tool cut short would kill the program."""
    try:
        is_private = not any(_others_can_write(each.stat()) for each in _files_of(library))
        return is_private and library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except FileNotFoundError:
        return False


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes() + _shim_of(library).read_bytes()).hexdigest().encode()


def _build_and_try(torch: TorchInstall, compiler: Sequence[str], scratch: Path) -> Path:
    library = scratch / "recorder.so"
    (scratch / numbers.NAME).write_text(numbers.header())
    targets_environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(torch.sys_path) or os.environ.get("PYTHONPATH", ""),
        "LD_LIBRARY_PATH": torch.library_path or os.environ.get("LD_LIBRARY_PATH", ""),
    }
    _run("the compiler", _compile_command(compiler, Path(torch.torch_folder), library), None)
    shim = ["-nostdlib", str(_SOURCES / "shim.cpp")]
    _run("the compiler", [*compiler, *_FLAGS, *shim, "-o", str(_shim_of(library))], None)
    trial = [torch.python, str(AGENT_FOLDER / "trial.py"), str(library), str(scratch)]
    _run("a trial of the new build", trial, targets_environment)
    if not any(b"aten::neg" in chunk.read_bytes() for chunk in scratch.glob(f"*{layout.CHUNK_SUFFIX}")):
        raise BuildFailed("a trial of the new build recorded nothing")
    return library


def _run(task: str, command: Sequence[str], environment: dict[str, str] | None) -> None:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildFailed(f"{task} failed ({error})") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise BuildFailed(f"{task} failed ({next((line for line in lines if 'error' in line), lines[-1])})")
