"""Chooses which of a folder's files are read as traces."""

from collections.abc import Container, Sequence
from pathlib import Path

from pprof_run.model.compression import COMPRESSED_SUFFIXES
from pprof_run.model.errors import UnreadableTrace
from pprof_run.model.text import count_of
from pprof_run.readers.spool.run import is_spool

_TRACE_ENDINGS = tuple(kind + packed for kind in (".json", ".trace") for packed in ("", *COMPRESSED_SUFFIXES))


def _files_in(path: Path) -> list[Path]:
    """What would be read for `path`."""
    if not path.is_dir() or is_spool(path):
        return [path]
    files = _candidates(path)
    return [file for file in files if not _is_packed_copy(file, files)]


def _candidates(folder: Path) -> dict[Path, None]:
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise UnreadableTrace(f"cannot read {folder}: {error.strerror}.") from error
    # macOS leaves a hidden `._name` beside each file that it copies.
    visible = (child for child in children if not child.name.startswith("."))
    return dict.fromkeys(
        child for child in visible if child.name.lower().endswith(_TRACE_ENDINGS) or is_spool(child)
    )


def _is_packed_copy(file: Path, files: Container[Path]) -> bool:
    """As `gunzip -k` leaves one, or an export beside its source."""
    return file.suffix in COMPRESSED_SUFFIXES and file.with_suffix("") in files


def passed_over(folder: Path) -> list[str]:
    files = _candidates(folder)
    notices = [
        f"Skipped {file}, which is taken to be a copy of {file.stem}."
        for file in files
        if _is_packed_copy(file, files)
    ]
    if below := sorted({file.parent for file in folder.glob("[!.]*/*trace*.json*")} - files.keys()):
        notices.append(f"Did not read {count_of(len(below), 'subfolder')} with traces, such as {below[0]}.")
    return notices


def distinct_files(paths: Sequence[Path]) -> list[Path]:
    return list({file.resolve(): file for path in paths for file in _files_in(path)}.values())
