"""Render a reduction down the columns of a wide table, in *bands* of a few rows.

A strip of columns that went all the way down would touch a new page at each step, which no
processor can prefetch. A band goes along its rows instead, and the state of each column waits on
the stack for the next band. Every column still meets its terms in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.folds import STEPS_BETWEEN_FLUSHES, Totals
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.prefetch import row_streams
from lazyjit.backends.cpu.spans import Span, cover
from lazyjit.backends.cpu.width import Width
from lazyjit.ir import loops
from lazyjit.ir.loops import Apply, Kernel, Loop, Statement, Store

PANEL = 2048  # columns whose states are on the stack at once
SHORTEST_ROW_BYTES = 1024  # in shorter rows, a strip leaves little of each page for later
FEWEST_BYTES = 2**18  # a smaller table stays in cache from strip to strip
_MOST_FOLDED = 8
_MOST_REPEATED_COST = 16  # of what precedes the loop, which each band computes again
_ROW_BY_ROW = loops.Keep, loops.Recall, loops.Carry, Loop


def loop_of(body: Sequence[Statement], axis: int, kernel: Kernel) -> int | None:
    """The place in a vector body of its only loop, if that folds rows and can be cut into bands."""
    places = [k for k, statement in enumerate(body) if isinstance(statement, Loop)]
    if len(places) != 1 or kernel.ordered:
        return None
    before, loop, after = body[: places[0]], body[places[0]], body[places[0] + 1 :]
    assert isinstance(loop, Loop)
    suits = (
        0 < sum(len(fold.outs) for fold in loop.folds) <= _MOST_FOLDED
        and sum(x.routine.cost for x in before if isinstance(x, Apply)) <= _MOST_REPEATED_COST
        and not any(isinstance(x, Store) for x in before)
        and not any(isinstance(x, _ROW_BY_ROW) for x in (*before, *loop.body, *after))
    )
    return places[0] if suits and row_streams(loop.body, axis, loop.axis) else None


class BandedLoop:
    def __init__(
        self,
        body: Sequence[Statement],
        place: int,
        frame: Frame,
        block: Callable[[Sequence[Statement]], None],
    ) -> None:
        loop = body[place]
        assert isinstance(loop, Loop)
        self.before, self.loop, self.after = body[:place], loop, body[place + 1 :]
        self.frame, self.code, self.block = frame, frame.code, block
        self.rows = Span(loop.axis, *frame.bounds(loop))

    def render(self, columns: Span, chosen: Width, kernel: Kernel) -> None:
        code, frame, (_, top, bottom) = self.code, self.frame, self.rows
        address, step = row_streams(self.loop.body, columns.axis, self.loop.axis)[0]
        pitch = frame.sizes[step] * kernel.pointers[address.pointer].itemsize
        pitch, height = code.maximum(pitch, pitch * -1), code.maximum(bottom - top, 1)
        frame.is_banded = (pitch >= SHORTEST_ROW_BYTES) & (pitch * height >= FEWEST_BYTES)
        height = code.select(frame.is_banded, code.constant(STEPS_BETWEEN_FLUSHES), height)
        with code.loop(columns.start, columns.stop, PANEL) as left:
            panel = Span(columns.axis, left, code.minimum(left + PANEL, columns.stop))
            following = code.variable(top)
            with code.forever() as leave_if:
                start = following.get()
                band = Span(self.loop.axis, start, code.minimum(start + height, bottom))
                cover(panel, chosen, frame, Totals((), 1, frame), partial(self.turn, panel, band))
                leave_if(band.stop >= bottom)
                following.set(band.stop)
        frame.is_banded = frame.false

    def turn(self, panel: Span, band: Span) -> None:
        code, frame, lanes = self.code, self.frame, self.frame.lanes.width

        def row(position: Value) -> None:
            frame.positions[band.axis] = position
            self.block(self.loop.body)

        self.block(self.before)
        frame.loops.append((self.loop, self.rows.start))
        totals, column = Totals(self.loop.folds, lanes, frame), frame.positions[panel.axis]
        saved = [
            (x, code.stack(x.element, PANEL + lanes).at(column - panel.start, x.element))
            for x in totals.variables()
        ]
        with code.when(band.start > self.rows.start):
            for variable, place in saved:
                variable.set(place.load(variable.element, lanes))
        totals.run(band.start, band.stop, 1, lanes, row)
        frame.loops.pop()
        with code.when(band.stop < self.rows.stop):
            for variable, place in saved:
                place.store(variable.get())
        with code.when(band.stop >= self.rows.stop):
            totals.finish()
            self.block(self.after)
