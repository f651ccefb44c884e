"""A profile for Go's pprof: calls, device time and self time by call path."""

from typing import BinaryIO

from pprof_run.exporters.pprof_profile_pb2 import Profile  # type: ignore[attr-defined]
from pprof_run.exporters.report import Report
from pprof_run.model.columns import intern
from pprof_run.model.text import printable

extension = ".pb.gz"

# pprof shows the last by default.
_SAMPLE_TYPES = (("calls", "count"), ("device", "nanoseconds"), ("host", "nanoseconds"))


def write(report: Report, file: BinaryIO) -> None:
    paths, summary = report.study.call_paths, report.summary
    names = intern(frame for path in paths for frame in path.frames)[0]
    ids = {name: number for number, name in enumerate(names, 1)}
    labels = [word for pair in _SAMPLE_TYPES for word in pair]
    first_label = len(names) + 1
    profile = Profile(
        string_table=["", *map(printable, names), *labels, *map(printable, summary.notices)],
        sample_type=[
            {"type": first_label + at, "unit": first_label + at + 1} for at in range(0, len(labels), 2)
        ],
        comment=[first_label + len(labels) + at for at in range(len(summary.notices))],
        function=[{"id": number, "name": number} for number in ids.values()],
        location=[{"id": number, "line": [{"function_id": number}]} for number in ids.values()],
        sample=[
            {
                "location_id": [ids[frame] for frame in reversed(path.frames)],
                "value": [path.calls, path.device_ns, path.self_ns],
            }
            for path in paths
        ],
        time_nanos=summary.start_ns,
        duration_nanos=summary.wall_ns,
    )
    file.write(profile.SerializeToString())
