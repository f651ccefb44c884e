"""Decodes a large trace's blocks in several processes, and hands them back in order."""

import itertools
import mmap
import multiprocessing
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor

from pprof_run.readers.chrome.entries import Entries, decode_entries

BLOCK_BYTES = 1 << 20
_SLOT_BYTES = 2 * BLOCK_BYTES
_BLOCKS_ALONE = 4  # a small file is done before workers could start
_slots: list[mmap.mmap] = []  # in a worker. A pipe would copy each block three times


def decoded_blocks(blocks: Iterator[bytes], lean: bool, jobs: int) -> Iterator[tuple[bytes, Entries | None]]:
    for block in itertools.islice(blocks, _BLOCKS_ALONE if jobs > 1 else None):
        yield block, decode_entries(block, lean)
    if (first := next(blocks, None)) is None:
        return
    slots = [mmap.mmap(-1, _SLOT_BYTES) for _ in range(2 * jobs + 1)]
    running: deque[tuple[bytes, Future[Entries | None] | None]] = deque()

    def oldest() -> tuple[bytes, Entries | None]:
        block, future = running.popleft()
        return block, future.result() if future else decode_entries(block, lean)

    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _slots.extend, (slots,)) as pool:
        for number, block in enumerate(itertools.chain([first], blocks)):
            if len(running) == len(slots):
                yield oldest()
            slot, fits = number % len(slots), len(block) <= _SLOT_BYTES
            if fits:
                slots[slot][: len(block)] = block
            running.append((block, pool.submit(_decode_slot, slot, len(block), lean) if fits else None))
        while running:
            yield oldest()


def _decode_slot(slot: int, length: int, lean: bool) -> Entries | None:
    return decode_entries(_slots[slot][:length], lean)
