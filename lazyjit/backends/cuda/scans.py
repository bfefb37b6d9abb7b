"""The scans along one loop: what they carry between positions, and between segments."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from lazyjit.backends.cuda import teams
from lazyjit.backends.cuda.layout import WRITE
from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.pysource.primitives import from_memory, zero
from lazyjit.ir.loops import Carry


class Scans:
    """Made ahead of the loop. If `segmented`, it starts from the earlier segments' totals."""

    def __init__(self, writer: CudaWriter, carries: Sequence[Carry], segmented: bool) -> None:
        self.carries = carries
        self._writer = writer
        self._carried = {
            c: [writer.let(zero(t), "acc") for t in c.combine.outputs] for c in carries
        }
        numbers = count()
        self._totals = {c: [f"totals{next(numbers)}" for _ in c.outs] for c in carries}
        # A flag, not an identity: multiplying by 1+0j would turn an infinite part into NaN.
        self._begun = writer.let("boolean(False)", "begun") if carries else ""
        if segmented:
            self._take_totals()

    def advance(self, carry: Carry, operands: Sequence[str], last_lane: str | None) -> list[str]:
        """The running result at this position. With a `last_lane`, a team takes a run of them."""
        writer, carried = self._writer, self._carried[carry]
        running = [writer.let(operand) for operand in operands]
        with writer.when([self._begun, "lane == 0"] if last_lane else [self._begun]):
            writer.assign(running, writer.apply(carry.combine, carried + running))
        total = running
        if last_lane:
            running, total = teams.scan(writer, (carry.combine, running), last_lane)
        writer.assign(carried, total)
        return running

    def end_round(self) -> None:
        if self.carries:
            self._writer.line(f"{self._begun} = boolean(True)")

    def save_totals(self) -> None:
        for carry in self.carries:
            for totals, value in zip(self._totals[carry], self._carried[carry], strict=True):
                self._writer.line(f"{totals}[index(segment * points + column)] = {value}")

    def _take_totals(self) -> None:
        writer = self._writer
        earlier = writer.let("index(0)", "turn")
        with writer.block(f"while phase == {WRITE} and {earlier} < segment"):
            for carry in self.carries:
                cells = [f"{t}[index({earlier} * points + column)]" for t in self._totals[carry]]
                self.advance(carry, list(map(from_memory, cells, carry.combine.outputs)), None)
            self.end_round()
            writer.line(f"{earlier} = index({earlier} + 1)")
