"""The records of a spool's streams. The reader takes these numbers from here, and so does the C++.

docs/formats.md says what each record holds.
"""

from enum import IntEnum

TAG_SHIFT = 24
OPERAND_MASK = (1 << TAG_SHIFT) - 1
STILL_OPEN = 0xFFFFFFFF  # in place of a duration
TEXT_BYTES = 12  # in one record
THREAD_NAME_BYTES = 56
FIRST_CHUNK_BYTES = 4 << 10
OVER_LIMIT = -1  # in place of the errno that stopped the recording


class Tag(IntEnum):
    """Where several records make one note, this is the first, and the others count up from it."""

    FIRST_SCOPE = 1  # plus torch's RecordScope
    USER_SCOPE = 8
    LATE_END = 64
    TEXT = 65
    CLOCK = 66
    SITE = 67
    SPAN = 69
    FORWARD = 72
    BACKWARD = 73
    DEBUG_HANDLE = 74
    SHAPES = 75
    STACK = 76
    REPORT = 77
    MEMORY = 80
    PARAMETER = 85
    STEP = 87
    COLLECTION = 89
    CLOSED = 91
    # From version 2.
    WATERMARK = 92
    LOST = 93
    COLLECTIVE = 94
    CALL = 96
    ACTIVITY = 98


NOTE_LENGTHS = {
    **dict.fromkeys((Tag.SITE, Tag.PARAMETER, Tag.STEP, Tag.COLLECTION, Tag.COLLECTIVE, Tag.CALL), 2),
    **{Tag.SPAN: 3, Tag.REPORT: 3, Tag.MEMORY: 5, Tag.ACTIVITY: 5},
}


class Activity(IntEnum):
    """CUPTI's own numbers for the kinds of record that we take."""

    COPY = 1
    MEMSET = 2
    DRIVER_CALL = 4
    RUNTIME_CALL = 5
    CONTEXT = 9
    KERNEL = 10
    OVERHEAD = 17
    PEER_COPY = 22
    EVENT_RECORD = 36
    SYNC = 38


class Loss(IntEnum):
    """Why device records are missing."""

    DROPPED = 0  # by CUPTI
    UNFINISHED = 1
    UNSOUND = 2
