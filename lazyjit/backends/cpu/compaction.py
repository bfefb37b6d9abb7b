"""Render a vector loop whose work is needed only under a mask.

It goes in chunks. Where a chunk has few selected positions, they are listed, and the lanes take
them from the list. Chunks start from the loop's first position, and a loop with folds is never
shared among threads, so the order of a sum depends on the data alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazyjit.backends.cpu import width
from lazyjit.backends.cpu.access import Lanes
from lazyjit.backends.cpu.builder import WORD, Value
from lazyjit.backends.cpu.folds import Totals
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.spans import Span, cover
from lazyjit.backends.cpu.sparsity import Split
from lazyjit.ir.loops import Load, Statement

CHUNK = 4096  # positions, in whole words of a bitmap
_CHUNKS_TAKEN_AS_DENSE = 4  # after one that is, so that looking costs a dense mask little
# A list that pays up to this density is used at any, so that so large a body is compiled only once.
_ALWAYS_LISTED = 0.7
_WORD_BITS = 64
_BYTE_BITS = 8


class MaskedLoop:
    def __init__(
        self,
        split: Split,
        body: Sequence[Statement],
        chosen: width.Width,
        totals: Totals,
        frame: Frame,
        block: Callable[[Sequence[Statement]], None],
    ) -> None:
        self.split, self.body, self.chosen, self.totals = split, body, chosen, totals
        self.frame, self.code, self.block = frame, frame.code, block

    def render(self, span: Span) -> None:
        if self.split.masking:
            self.in_chunks(span)
            return
        is_selected = self.frame.arithmetic.condition(self.frame.values[self.split.mask])
        with self.code.when(is_selected):
            self.dense(span, self.split.selected)
        with self.code.when(is_selected.equals(0) & (span.start < span.stop)):
            self.unselected(span)

    def dense(self, span: Span, body: Sequence[Statement]) -> None:
        cover(span, self.chosen, self.frame, self.totals, lambda: self.block(body))

    def in_chunks(self, span: Span) -> None:
        code, split = self.code, self.split
        bitmap = code.stack(WORD, CHUNK // _WORD_BITS)
        following = code.variable(span.start)
        with code.forever() as leave_if:
            start = following.get()
            leave_if(start >= span.stop)
            chunk = Span(span.axis, start, code.minimum(start + CHUNK, span.stop))
            count = self.mark(chunk, bitmap)
            is_sparse = count * split.selected_cost <= (chunk.stop - start) * split.saving
            if split.saving >= _ALWAYS_LISTED * split.selected_cost:
                is_sparse = code.constant(True, "i1")
            else:
                with code.when(is_sparse.equals(0)):
                    stop = code.minimum(start + CHUNK * _CHUNKS_TAKEN_AS_DENSE, span.stop)
                    self.dense(chunk._replace(stop=stop), self.body)
                    following.set(stop)
            with code.when(is_sparse):
                with code.when(count < chunk.stop - start):
                    self.unselected(chunk)
                with code.when(count > 0):
                    self.selected(chunk, self.listed(chunk, bitmap), count)
                following.set(chunk.stop)

    def mark(self, chunk: Span, bitmap: Value) -> Value:
        """Set a bit for each selected position of a chunk, and count them."""
        code, frame, masking = self.code, self.frame, self.split.masking
        words = CHUNK // _WORD_BITS
        bitmap.store(code.constant(0, WORD, words))

        def turn() -> None:
            self.block(masking)
            byte = (frame.positions[chunk.axis] - chunk.start) // _BYTE_BITS
            bitmap.at(byte, "i8").store(frame.bits(frame.values[self.split.mask]))

        chosen = width.choose(masking, chunk.axis, frame.arithmetic.target)
        lanes = min(max(chosen.main, _BYTE_BITS), _WORD_BITS)
        cover(
            chunk, chosen._replace(main=lanes, tail=_BYTE_BITS), frame, Totals((), 1, frame), turn
        )
        count = code.variable(0)
        with code.loop(0, words) as word:
            count.set(count.get() + code.intrinsic("ctpop", bitmap.at(word).load()))
        return count.get()

    def listed(self, chunk: Span, bitmap: Value) -> Value:
        """The address of the numbers of the bits that are set."""
        code = self.code
        numbers, length = code.stack(WORD, CHUNK + self.chosen.tail), code.variable(0)
        with code.loop(0, CHUNK // _WORD_BITS) as word:
            left = code.variable(bitmap.at(word).load())
            with code.forever() as leave_if:
                bits, place = left.get(), length.get()
                leave_if(bits.equals(0))
                lowest = code.intrinsic("cttz", bits, self.frame.false)
                numbers.at(place).store(number := word * _WORD_BITS + lowest)
                self.prefetch(chunk.axis, chunk.start + number)
                length.set(place + 1)
                left.set(bits & (bits - 1))
        return numbers

    def prefetch(self, axis: int, position: Value) -> None:
        """Ask for what a selected position will load. The processor cannot guess where it is."""
        frame = self.frame
        frame.positions[axis] = position
        loads = [x for x in self.body if isinstance(x, Load) and x not in self.split.masking]
        for load in {x.address.pointer: x for x in loads if not x.address.lookups}.values():
            place = frame.place(load.address, element_of(load.dtype))
            self.code.line(self.code.prefetch(place))

    def selected(self, chunk: Span, numbers: Value, count: Value) -> None:
        code, frame, lanes = self.code, self.frame, self.chosen.tail

        def turn(done: Value) -> None:
            offsets, some = numbers.at(done).load(WORD, lanes), code.minimum(count - done, lanes)
            frame.positions[chunk.axis] = chunk.start
            frame.lanes = Lanes(chunk.axis, lanes, some, offsets)
            self.block(self.split.selected)

        self.totals.run(code.constant(0), count, lanes, lanes, turn)
        frame.lanes = Lanes()

    def unselected(self, span: Span) -> None:
        frame, split = self.frame, self.split
        self.block(split.idle_tests)
        if not split.rest and not split.folds:
            return
        self.block(split.idle)

        def turn() -> None:
            if split.masking:
                self.block(split.masking)
                frame.leave_out(frame.values[split.mask])
            self.block(split.rest)

        cover(span, self.chosen, frame, self.totals.only(split.folds), turn)
