"""A profile for Go's pprof: calls, device time and self time by call path."""

from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, message_factory

from pprof_run.exporters.report import Report
from pprof_run.model.columns import intern
from pprof_run.model.text import printable

extension = ".pb.gz"

# The part of pprof's profile.proto that we fill: each field's number, and its type if not an integer.
_MESSAGES: dict[str, dict[str, tuple[int, str | None]]] = {
    "ValueType": {"type": (1, None), "unit": (2, None)},
    "Sample": {"location_id*": (1, None), "value*": (2, None)},
    "Line": {"function_id": (1, None)},
    "Location": {"id": (1, None), "line*": (4, "Line")},
    "Function": {"id": (1, None), "name": (2, None)},
    "Profile": {
        "sample_type*": (1, "ValueType"),
        "sample*": (2, "Sample"),
        "location*": (4, "Location"),
        "function*": (5, "Function"),
        "string_table*": (6, "string"),
        "time_nanos": (9, None),
        "duration_nanos": (10, None),
        "comment*": (13, None),
    },
}
# pprof shows the last by default.
_SAMPLE_TYPES = (("calls", "count"), ("device", "nanoseconds"), ("host", "nanoseconds"))


def write(report: Report, file: BinaryIO) -> None:
    paths, summary = report.study.call_paths, report.summary
    names = intern(frame for path in paths for frame in path.frames)[0]
    ids = {name: number for number, name in enumerate(names, 1)}
    labels = [word for pair in _SAMPLE_TYPES for word in pair]
    first_label = len(names) + 1
    profile = _profile_class()(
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


def _profile_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = schema.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            described.field.add(
                name=name.rstrip("*"),
                number=number,
                label=kinds.LABEL_REPEATED if name.endswith("*") else kinds.LABEL_OPTIONAL,
                type={None: kinds.TYPE_INT64, "string": kinds.TYPE_STRING}.get(kind, kinds.TYPE_MESSAGE),
                type_name=kind if kind in _MESSAGES else None,
            )
    return message_factory.GetMessages([schema])["Profile"]
