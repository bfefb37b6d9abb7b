"""Ask for memory ahead of its use, so that a kernel computes while it waits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.frame import Frame
from lazyjit.ir.loops import Address, Apply, Kernel, Load, Loop, Size, Statement, Store, walk

_CACHE_LINE = 64
# The hardware's own requests come in bursts, and stop while a long body computes.
_BYTES_AHEAD = 2048
_MOST_STREAMS = 16  # more would push one another out of the first-level cache
_ROWS_AHEAD_OF_A_STRIP = 8
_SHORT_STRIP = 256  # rows; a strip this short asks for a later strip, not for its own later rows
# Passes over a row of this many elements or fewer are too quick to cover memory's latency.
_SHORT_ROW = 512
_ROWS_AHEAD_OF_A_SHORT_ROW = 3
# The next row would push a longer one out of the cache.
_LONGEST_PREFETCHED_ROW = 8192


class RowStream(NamedTuple):
    """Accesses that are contiguous along the lanes, and a run-time step apart along `axis`."""

    address: Address
    step: Size


def row_streams(body: Sequence[Statement], lanes: int, axis: int) -> list[RowStream]:
    streams = {}
    for statement in body:
        if isinstance(statement, Load | Store) and not statement.address.lookups:
            pointer, amounts = statement.address.pointer, dict(statement.address.terms)
            if amounts.get(lanes) in (1, 2) and isinstance(step := amounts.get(axis), Size):
                streams[pointer] = RowStream(statement.address, step)
    return list(streams.values())


def _cost(loop: Loop) -> int:
    routines = [statement.routine for statement in loop.body if isinstance(statement, Apply)]
    return 1 + sum(routine.cost for routine in routines + [fold.combine for fold in loop.folds])


class Prefetcher:
    """A vector loop asks for later elements, and a strip of a table's columns for later rows.

    A kernel that makes several passes over each row leaves memory idle in most of them, so it
    shares the next row's traffic out among the passes.
    """

    def __init__(self, kernel: Kernel, frame: Frame) -> None:
        self._kernel, self._frame = kernel, frame
        self._shares: dict[int, list[RowStream]] = {}  # by the identity of a pass
        self._reaches: dict[int, int] = defaultdict(int)  # the elements in a row, by pointer
        for x in walk(kernel.levels[-1]):
            if isinstance(x, Load | Store):
                pointer = x.address.pointer
                self._reaches[pointer] = max(self._reaches[pointer], x.address.offset + 1)
        passes = [x for x in kernel.levels[-1] if isinstance(x, Loop) and x.vector and not x.block]
        for axis in {loop.axis for loop in passes}:
            alike = [loop for loop in passes if loop.axis == axis]
            body = [statement for loop in alike for statement in loop.body]
            if not alike[1:]:
                continue
            self._shares |= {id(loop): [] for loop in alike}
            for stream in row_streams(body, axis, len(kernel.grid) - 1):
                idlest = max(alike, key=lambda x: _cost(x) / (1 + len(self._shares[id(x)])))
                self._shares[id(idlest)].append(stream)

    def requests(self, body: Sequence[Statement]) -> list[str]:
        """The instructions that belong in one turn of the innermost open loop."""
        frame = self._frame
        if frame.lanes.axis is None or frame.lanes.count:
            return []
        loop = frame.loops[-1][0] if frame.loops else None
        if loop and not loop.vector:
            return list(self._below_strip(loop))
        if loop and id(loop) in self._shares:
            return list(self._next_row(loop))
        return list(self._ahead(body))

    def _below_strip(self, loop: Loop) -> Iterator[str]:
        frame, code = self._frame, self._frame.code
        assert frame.lanes.axis is not None
        for stream in row_streams(loop.body, frame.lanes.axis, loop.axis):
            is_short = (frame.sizes[loop.extent] <= _SHORT_STRIP) | frame.is_banded
            beside = code.constant(2 * frame.lanes.width) * frame.stride(stream.address.terms)
            below = frame.sizes[stream.step] * _ROWS_AHEAD_OF_A_STRIP
            place = self._place(stream.address, code.select(is_short, beside, below))
            # A strip that is not aligned straddles one more line, which no later request covers.
            yield from self._lines(place, stream.address, extra=1)

    def _next_row(self, loop: Loop) -> Iterator[str]:
        frame, code = self._frame, self._frame.code
        for stream in self._shares[id(loop)]:
            extent = frame.sizes[loop.extent]
            ahead = code.select(extent <= _SHORT_ROW, code.constant(_ROWS_AHEAD_OF_A_SHORT_ROW), 1)
            beside = _BYTES_AHEAD // self._itemsize(stream.address)
            below = frame.sizes[stream.step] * ahead
            distance = code.select(extent <= _LONGEST_PREFETCHED_ROW, below, beside)
            yield from self._lines(self._place(stream.address, distance), stream.address)

    def _ahead(self, body: Sequence[Statement]) -> Iterator[str]:
        frame, code = self._frame, self._frame.code
        axes = [*range(len(self._kernel.grid)), *(loop.axis for loop, _ in frame.loops)]
        loop = frame.loops[-1][0] if frame.loops else None
        outer = axes[-2] if axes[1:] and not (loop and loop.block) else None
        row = frame.sizes[loop.extent if loop else self._kernel.grid[-1]]
        accesses = [x.address for x in body if isinstance(x, Load | Store)]
        streams = {x.pointer: x for x in accesses if not x.lookups}
        leading = [x for pointer, x in streams.items() if pointer not in self._kernel.trailing]
        for address in leading if len(leading) <= _MOST_STREAMS else ():
            stride, itemsize = frame.stride(address.terms), self._itemsize(address)
            step = dict(address.terms).get(outer, 0) if outer is not None else None
            if stride == 0 or step == 0:  # the same memory again
                continue
            if not isinstance(stride, int):
                if step == 1 and outer is not None:
                    yield from self._beside(address, stride, frame.positions[outer])
                continue
            lanes = max(_BYTES_AHEAD // abs(stride * itemsize), 2 * frame.lanes.width)
            distance = code.constant(lanes * stride)
            if step is not None:
                rows = code.constant(lanes) // code.maximum(row, 1) + 1
                distance = code.select(row <= lanes, rows * frame.amount(step), distance)
            yield from self._lines(self._place(address, distance), address)

    def _beside(self, address: Address, stride: Value, turn: Value) -> Iterator[str]:
        """In a transposed operand, each lane has its own cache line. They take turns to ask."""
        code, itemsize = self._frame.code, self._itemsize(address)
        in_line, width = _CACHE_LINE // itemsize, self._frame.lanes.width
        first = turn & (min(in_line, width) - 1)
        for lane in range(0, width, in_line):
            yield code.prefetch(self._place(address, (first + lane) * stride + 2 * in_line))

    def _itemsize(self, address: Address) -> int:
        return self._kernel.pointers[address.pointer].itemsize

    def _place(self, address: Address, ahead: Value) -> Value:
        element = f"i{8 * self._itemsize(address)}"
        return self._frame.place(address, element).at(ahead, element)

    def _lines(self, place: Value, address: Address, extra: int = 0) -> Iterator[str]:
        """A request for each cache line that the lanes would cover, were the first at `place`."""
        frame, code = self._frame, self._frame.code
        stride = frame.stride(address.terms)
        assert isinstance(stride, int)
        step = abs(stride) * self._itemsize(address)
        reach = self._reaches[address.pointer] * self._itemsize(address)
        apart = step if step - reach >= _CACHE_LINE else _CACHE_LINE
        for byte in range(0, frame.lanes.width * step + extra, apart):
            yield code.prefetch(place.at(byte if stride > 0 else -byte, "i8"))
