"""Folded stacks, for flame-graph tools: a line for each call path, with its self time in nanoseconds."""

from typing import BinaryIO

from pprof_run.exporters.report import Report
from pprof_run.model.text import printable

extension = ".folded"


def write(report: Report, file: BinaryIO) -> None:
    for path in report.study.call_paths:
        if path.self_ns:
            frames = (printable(frame).replace(";", ",") or "(no name)" for frame in path.frames)
            file.write(f"{';'.join(frames)} {path.self_ns}\n".encode())
