"""Folded stacks, for flame-graph tools: a line for each call path, with its self time in nanoseconds.

A trace with no ops or scopes has its device time instead.
"""

from typing import BinaryIO

from pprof_run.exporters.report import Report
from pprof_run.model.text import printable

extension = ".folded"


def write(report: Report, file: BinaryIO) -> None:
    paths = report.study.call_paths
    has_host = any(path.self_ns for path in paths)
    for path in paths:
        if time_ns := path.self_ns if has_host else path.device_ns:
            frames = (printable(frame).replace(";", ",") or "(no name)" for frame in path.frames)
            file.write(f"{';'.join(frames)} {time_ns}\n".encode())
