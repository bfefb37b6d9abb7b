"""Place a plan's temporaries in one block of memory, reusing the room of those that are dead."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping
from heapq import heappop, heappush
from math import inf, prod

from lazyjit.ir.plan import Buffer

_ALIGNMENT = 64


def size_of(buffer: Buffer) -> int:
    return prod(buffer.shape) * buffer.dtype.itemsize


def pack(temporaries: Mapping[int, Buffer]) -> tuple[dict[int, int], int]:
    """The byte offset of each slot, and the size of the block."""
    offsets: dict[int, int] = {}
    total = 0
    holes = [(0, inf)]  # starts and ends, by address
    live: list[tuple[int, int, int]] = []  # a heap of last steps, starts and ends
    for slot, buffer in sorted(
        temporaries.items(), key=lambda x: (x[1].first_step, -size_of(x[1]))
    ):
        while live and live[0][0] < buffer.first_step:
            _reopen(holes, *heappop(live)[1:])
        # An odd number of cache lines, so that equal buffers start in different cache sets.
        size = (-(-size_of(buffer) // _ALIGNMENT) | 1) * _ALIGNMENT
        place = next(k for k, (start, end) in enumerate(holes) if end - start >= size)
        start, end = holes[place]
        holes[place : place + 1] = [(start + size, end)] if start + size < end else []
        assert buffer.last_step is not None
        heappush(live, (buffer.last_step, start, start + size))
        offsets[slot] = start
        total = max(total, start + size)
    return offsets, total


def _reopen(holes: list[tuple[int, float]], start: int, end: float) -> None:
    """Add a hole, joined to those that it touches."""
    first = last = bisect(holes, (start, end))
    if first and holes[first - 1][1] == start:
        first, start = first - 1, holes[first - 1][0]
    if holes[last][0] == end:
        last, end = last + 1, holes[last][1]
    holes[first:last] = [(start, end)]
