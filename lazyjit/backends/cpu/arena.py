"""Place a plan's temporaries in one block of memory, reusing the room of those that are dead."""

from __future__ import annotations

from bisect import insort
from collections.abc import Mapping
from math import prod

from lazyjit.ir.plan import Buffer

_ALIGNMENT = 64


def size_of(buffer: Buffer) -> int:
    return prod(buffer.shape) * buffer.dtype.itemsize


def pack(temporaries: Mapping[int, Buffer]) -> tuple[dict[int, int], int]:
    """The byte offset of each slot, and the size of the block."""
    offsets: dict[int, int] = {}
    total = 0
    live: list[tuple[int, int, int]] = []  # start, end and last step, by address
    for slot, buffer in sorted(
        temporaries.items(), key=lambda x: (x[1].first_step, -size_of(x[1]))
    ):
        live = [room for room in live if room[2] >= buffer.first_step]
        # An odd number of cache lines, so that equal buffers start in different cache sets.
        size = (-(-size_of(buffer) // _ALIGNMENT) | 1) * _ALIGNMENT
        start = 0
        for begin, end, _ in live:
            if begin - start >= size:
                break
            start = end
        assert buffer.last_step is not None
        insort(live, (start, start + size, buffer.last_step))
        offsets[slot] = start
        total = max(total, start + size)
    return offsets, total
