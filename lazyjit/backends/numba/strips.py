"""Where a kernel's values live: in variables, or in arrays that have an element for each lane.

A vector axis is taken in *strips* of up to `LANES` positions. Each piece of work on a strip is a
loop over its lanes. A value that a later loop needs is saved in an array on the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lazyjit.backends.numba.writer import NumbaWriter
from lazyjit.backends.pysource.primitives import from_memory
from lazyjit.ir.scalar import DType

# Enough to repay starting each loop, and few enough that the arrays stay in the first-level cache.
# It decides the order of a sum.
LANES = 256
# For strips that keep a whole row in each lane.
FEW_LANES = 32


class Strip(NamedTuple):
    axis: int
    width: int
    first: str  # the position of lane 0
    length: str


@dataclass(slots=True)
class _LaneValue:
    variable: str | None  # within the loop that computes it
    add_line: Callable[[str], None] | None  # writes at that place
    array: str | None = None


class LaneValues:
    """The variables of a kernel's values and positions, at the place that is being written."""

    def __init__(self, writer: NumbaWriter) -> None:
        self.writer = writer
        self._homes: dict[int, str | _LaneValue] = {}
        self._in_loop: dict[int, str] | None = None
        self.dtypes: dict[int, DType] = {}
        self.positions: dict[int, str] = {}
        self.strip: Strip | None = None

    @contextmanager
    def strips(self, axis: int, start: str, stop: str, width: int) -> Iterator[None]:
        """Loop over the strips of an axis."""
        writer = self.writer
        first = writer.let(start, "first")
        with writer.block(f"while {first} < {stop}"):
            length = writer.let(f"smaller({stop} - {first}, {width})", "length")
            self.strip = Strip(axis, width, first, length)
            yield
            writer.line(f"{first} = {first} + {width}")
        self.strip = None

    @contextmanager
    def lanes(self, length: str | None = None) -> Iterator[None]:
        """Loop over the lanes of the strip, or over so many."""
        strip = self.strip
        with self.writer.block(f"for lane in range({length or (strip and strip.length)})"):
            if strip:
                self.positions.pop(strip.axis, None)
            self._in_loop = {}
            yield
        self._in_loop = None

    def position(self, axis: int) -> str:
        if axis not in self.positions:
            assert self.strip and self.strip.axis == axis
            self.positions[axis] = self.writer.let(f"{self.strip.first} + lane", "i")
        return self.positions[axis]

    def array(self, dtype: DType, length: int | str, stem: str = "saved") -> str:
        name = self.writer.fresh(stem)
        self.writer.declare(f"{name} = stack({length}, {self.writer.element(dtype)})")
        return name

    def define(self, values: Iterable[int], names: Iterable[str], dtypes: Iterable[DType]) -> None:
        for value, name, dtype in zip(values, names, dtypes, strict=True):
            self.dtypes[value], self._homes[value] = dtype, name
            if self._in_loop is not None:
                self._in_loop[value] = name
                self._homes[value] = _LaneValue(name, self.writer.bookmark())

    def define_uniform(self, value: int, name: str, dtype: DType) -> None:
        self.dtypes[value], self._homes[value] = dtype, name

    def define_saved(self, value: int, array: str, dtype: DType) -> None:
        self.dtypes[value], self._homes[value] = dtype, _LaneValue(None, None, array)

    def saved(self, value: int) -> str:
        """The array of a value that a loop over the lanes has computed."""
        home = self._homes[value]
        assert isinstance(home, _LaneValue)
        if home.array is None:
            assert self.strip and home.add_line
            home.array = self.array(self.dtypes[value], self.strip.width)
            home.add_line(f"{home.array}[lane] = {home.variable}")
        return home.array

    def read(self, values: Sequence[int]) -> list[str]:
        return list(map(self._read, values))

    def _read(self, value: int) -> str:
        if isinstance(home := self._homes[value], str):
            return home
        assert self._in_loop is not None
        if value not in self._in_loop:
            self._in_loop[value] = self.writer.let(
                from_memory(f"{self.saved(value)}[lane]", self.dtypes[value])
            )
        return self._in_loop[value]
