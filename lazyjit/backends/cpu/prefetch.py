"""Ask for memory ahead of its use, in the two cases that the hardware does not foresee."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.frame import Frame
from lazyjit.ir.loops import Address, Apply, Kernel, Load, Loop, Size, Statement, Store

_CACHE_LINE = 64
_ROWS_AHEAD_OF_A_STRIP = 8
_SHORT_STRIP = 256  # rows; a strip this short asks for a later strip, not for its own later rows
# Passes over a row of this many elements or fewer are too quick to cover memory's latency.
_SHORT_ROW = 512
_ROWS_AHEAD_OF_A_SHORT_ROW = 3
# The next row would push a longer one out of the cache.
_LONGEST_PREFETCHED_ROW = 8192


class Stream(NamedTuple):
    """Accesses that are contiguous along the lanes, and a run-time step apart along `axis`."""

    address: Address
    itemsize: int
    step: Size


def _streams(body: Sequence[Statement], kernel: Kernel, lanes: int, axis: int) -> list[Stream]:
    streams = {}
    for statement in body:
        if isinstance(statement, Load | Store) and not statement.address.lookups:
            pointer, amounts = statement.address.pointer, dict(statement.address.terms)
            if amounts.get(lanes) in (1, 2) and isinstance(step := amounts.get(axis), Size):
                streams[pointer] = Stream(
                    statement.address, kernel.pointers[pointer].itemsize, step
                )
    return list(streams.values())


def _cost(loop: Loop) -> int:
    routines = [statement.routine for statement in loop.body if isinstance(statement, Apply)]
    return 1 + sum(routine.cost for routine in routines + [fold.combine for fold in loop.folds])


class Prefetcher:
    """A strip that runs down a table's columns asks for later rows.

    A kernel that makes several passes over each row leaves memory idle in most of them, so it
    shares the next row's traffic out among the passes.
    """

    def __init__(self, kernel: Kernel, frame: Frame) -> None:
        self._kernel, self._frame = kernel, frame
        self._shares: dict[int, list[Stream]] = defaultdict(list)  # by the identity of a pass
        passes = [x for x in kernel.levels[-1] if isinstance(x, Loop) and x.vector and not x.block]
        for axis in {loop.axis for loop in passes}:
            alike = [loop for loop in passes if loop.axis == axis]
            body = [statement for loop in alike for statement in loop.body]
            for stream in _streams(body, kernel, axis, len(kernel.grid) - 1) if alike[1:] else ():
                idlest = max(alike, key=lambda x: _cost(x) / (1 + len(self._shares[id(x)])))
                self._shares[id(idlest)].append(stream)

    def in_loop(self, loop: Loop) -> None:
        """Render the requests that belong at the start of a loop's body."""
        frame, code = self._frame, self._frame.code
        if frame.lanes.axis is None or frame.lanes.count:
            return
        if not loop.vector:
            for stream in _streams(loop.body, self._kernel, frame.lanes.axis, loop.axis):
                is_short = frame.sizes[loop.extent] <= _SHORT_STRIP
                beside = code.constant(2 * frame.lanes.width) * frame.stride(stream.address.terms)
                below = frame.sizes[stream.step] * _ROWS_AHEAD_OF_A_STRIP
                place = self._place(stream, code.select(is_short, beside, below))
                self._request(place, stream, straddles=True)
        for stream in self._shares[id(loop)]:
            extent = frame.sizes[loop.extent]
            ahead = code.select(extent <= _SHORT_ROW, code.constant(_ROWS_AHEAD_OF_A_SHORT_ROW), 1)
            nowhere = frame.pointers[stream.address.pointer]
            place = code.select(
                extent <= _LONGEST_PREFETCHED_ROW,
                self._place(stream, frame.sizes[stream.step] * ahead),
                nowhere,
            )
            self._request(place, stream, straddles=False)

    def _place(self, stream: Stream, ahead: Value) -> Value:
        frame, element = self._frame, f"i{8 * stream.itemsize}"
        place = frame.pointers[stream.address.pointer]
        for product in (ahead, *frame.products(stream.address.terms)):
            place = place.at(product, element)
        return place

    def _request(self, place: Value, stream: Stream, *, straddles: bool) -> None:
        """A strip that is not aligned straddles one more line, which no later request covers."""
        frame, code = self._frame, self._frame.code
        stride = frame.stride(stream.address.terms)
        assert isinstance(stride, int)
        to_read, keep, is_data = (code.constant(k, "i32") for k in (0, 3, 1))
        for byte in range(0, frame.lanes.width * stride * stream.itemsize + straddles, _CACHE_LINE):
            code.call("llvm.prefetch.p0", "void", place.at(byte, "i8"), to_read, keep, is_data)
