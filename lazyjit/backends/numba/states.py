"""Write what a loop hands from one position to the next: the states of folds and scans."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.backends.numba.strips import LaneValues
from lazyjit.backends.pysource.primitives import from_memory
from lazyjit.backends.pysource.statements import fold_in, initial_state
from lazyjit.ir.loops import Carry, Fold


class LoopState:
    """Variables, or with a `width`, arrays that have an element for each lane.

    Making one sets the variables, or the current lane's elements, to their first values.
    """

    def __init__(self, item: Fold | Carry, values: LaneValues, width: int | None) -> None:
        self._item, self._values, self._has_lanes = item, values, width is not None
        self._writer = values.writer
        zeros = [(bytes(dtype.itemsize), dtype) for dtype in item.combine.outputs]
        initial = initial_state(item) if isinstance(item, Fold) else zeros
        self._dtypes = [dtype for _, dtype in initial]
        steps = item.combine.code.instructions
        self._chooses = any(steps[k].op == "select" for k in item.combine.code.results)
        self._names = [
            values.array(dtype, width, "acc") if width else self._writer.fresh("acc")
            for dtype in self._dtypes
        ]
        self._write([self._writer.constant(*first) for first in initial])

    def read(self, lane: str = "lane") -> list[str]:
        if not self._has_lanes:
            return self._names
        pairs = zip(self._names, self._dtypes, strict=True)
        return [self._writer.let(from_memory(f"{name}[{lane}]", dtype)) for name, dtype in pairs]

    def _write(self, parts: Sequence[str]) -> None:
        suffix = "[lane]" if self._has_lanes else ""
        for name, part in zip(self._names, parts, strict=True):
            if name != part:
                self._writer.line(f"{name}{suffix} = {part}")

    def _update(self, parts: Sequence[str]) -> None:
        if self._has_lanes and self._chooses:
            # LLVM would store only the lanes that change, by an instruction that may be very slow.
            parts = [f"obscured({part}, begin)" for part in parts]
        self._write(parts)

    def fold_in(self, operands: list[str]) -> None:
        assert isinstance(self._item, Fold)
        parts = self.read()
        fold_in(self._writer, self._item, parts, operands)
        self._update(parts)

    def advance(self, operands: list[str], is_first: str) -> None:
        """Take a step of a scan, and define its results. No identity would leave all bits alone."""
        item, writer = self._item, self._writer
        combined = writer.apply(item.combine, self.read() + operands)
        choices = zip(operands, combined, strict=True)
        running = [writer.let(f"select({is_first}, {first}, {later})") for first, later in choices]
        self._update(running)
        self._values.define(item.outs, running, item.combine.outputs)

    def finish(self) -> None:
        """Define a fold's results."""
        for out, name, dtype in zip(self._item.outs, self._names, self._dtypes, strict=False):
            if self._has_lanes:
                self._values.define_saved(out, name, dtype)
            else:
                self._values.define([out], [name], [dtype])


def combine_lanes(states: Sequence[LoopState], values: LaneValues, used: str) -> None:
    """Fold the lanes that are used in pairs, until the results are in lane 0."""
    writer = values.writer
    with writer.block(f"while {used} > 1"):
        kept = writer.let(f"power_below({used})", "kept")
        with values.lanes(f"{used} - {kept}"):
            other = writer.let(f"lane + {kept}", "other")
            for state in states:
                state.fold_in(state.read(other))
        writer.line(f"{used} = {kept}")
