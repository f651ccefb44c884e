"""What a runtime or driver call does, told from its name. CUDA, HIP and the others spell these alike."""

import functools
import re
from enum import IntEnum


class Call(IntEnum):
    OTHER = 0
    LAUNCH = 1
    ASYNC_COPY = 2
    BEGIN_CAPTURE = 3
    END_CAPTURE = 4
    BLOCKING_COPY = 5  # or memset
    STREAM_SYNC = 6
    EVENT_SYNC = 7
    DEVICE_SYNC = 8
    ALLOCATION = 9


BLOCKING = (Call.BLOCKING_COPY, Call.STREAM_SYNC, Call.EVENT_SYNC, Call.DEVICE_SYNC, Call.ALLOCATION)

# The first that matches decides.
_PATTERNS = {
    Call.STREAM_SYNC: r"streamsynchronize|synchronizestream|queuefinish|(queue|listhost)synchronize",
    Call.EVENT_SYNC: r"event(host)?synchronize|synchronizeevent|^(ur|pi)events?wait$",
    Call.DEVICE_SYNC: r"(device|ctx|thread)synchronize|synchronizedevice",
    Call.ASYNC_COPY: r"memcpy.*async|(enqueue|append).*(memcpy|memorycopy)",
    Call.OTHER: r"async|graph.*node|fromPool|enqueue.*mem",
    Call.BLOCKING_COPY: r"^[a-z]+mem(cpy|set)",
    Call.ALLOCATION: r"^[a-z]+?(malloc|free|memalloc|memfree|host(alloc|malloc|free|register|unregister))"
    r"(host|managed|pitch|3d|3darray|array|withflags)?(_v\d+)?$",
    Call.LAUNCH: r"launch(cooperative)?kernel|kernellaunch|graphlaunch",
    Call.BEGIN_CAPTURE: r"begincapture",
    Call.END_CAPTURE: r"endcapture",
}


@functools.cache
def call_of(name: str) -> Call:
    return next(
        (call for call, pattern in _PATTERNS.items() if re.search(pattern, name, re.IGNORECASE)), Call.OTHER
    )
