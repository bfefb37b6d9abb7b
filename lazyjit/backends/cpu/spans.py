"""Render a run of positions along the lanes: whole turns, and then a tail of one register."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lazyjit.backends.cpu.access import Lanes
from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.folds import Totals
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.width import Width


class Span(NamedTuple):
    axis: int
    start: Value
    stop: Value


def cover(
    span: Span, chosen: Width, frame: Frame, totals: Totals, turn: Callable[[], None]
) -> None:
    """Call `turn` to render each of the two bodies, with the frame's position and lanes set."""
    code, (axis, start, stop) = frame.code, span

    def whole(position: Value) -> None:
        frame.positions[axis], frame.lanes = position, Lanes(axis, chosen.main, order=chosen.order)
        turn()

    def tail(position: Value) -> None:
        count = code.minimum(stop - position, chosen.tail)
        frame.positions[axis], frame.lanes = position, Lanes(axis, chosen.tail, count)
        turn()

    middle = start
    if chosen.main > chosen.tail:  # otherwise the body is so large that masks cost little
        middle = start + (code.maximum(stop - start, 0) & -chosen.main)
        totals.run(start, middle, chosen.main, chosen.main, whole)
    totals.run(middle, stop, chosen.tail, chosen.tail, tail)
    frame.lanes = Lanes()
