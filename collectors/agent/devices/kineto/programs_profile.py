"""Copies what the program's own profiler saw while ours made way for it, in the form of Kineto's files.

A result can be saved only once, and that is the program's to do. So this reads its events.
"""

import json
import os
from collections.abc import Iterator
from typing import Any

_EVENT = '{"ph":"X","cat":%s,"name":%s,"pid":%d,"tid":%d,"ts":%d.%03d,"dur":%.3f,"args":{%s}}'
_OPS = ("cpu_op", "user_annotation")


def copy_events(result: Any, path: str, with_ops: bool) -> bool:
    """False if this torch does not say what kind each event is."""
    events = result.events()
    if events and not hasattr(events[0], "activity_type"):
        return False
    with open(path, "w") as file:
        base_ns = result.trace_start_ns()
        file.write(f'{{"baseTimeNanoseconds":{base_ns},"traceEvents":[')
        file.write(",\n".join(_lines(events, base_ns, with_ops)))
        file.write("]}")
    return True


def _lines(events: list[Any], base_ns: int, with_ops: bool) -> Iterator[str]:
    for event in events:
        category, on_host = event.activity_type(), event.device_type().name == "CPU"
        is_call = category.endswith(("_runtime", "_driver"))
        if (is_call or not on_host or (with_ops and category in _OPS)) and event.start_ns() >= base_ns:
            yield _EVENT % (
                json.dumps(category),
                json.dumps(event.name()),
                os.getpid() if on_host or is_call else event.device_index(),
                event.device_resource_id(),
                *divmod(event.start_ns() - base_ns, 1000),
                event.duration_ns() / 1000,
                ""
                if category in _OPS
                else event.metadata_json() or f'"correlation":{event.correlation_id()}',
            )
