"""Move vectors between memory and registers, at any stride, touching nothing outside an array.

Each lane has a *row* in memory, and the places at one offset from every row form a *column*.
Neighbouring columns (the parts of a complex number, the channels of a pixel) move together.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from lazyjit.backends.cpu.builder import BYTES, Value
from lazyjit.backends.cpu.primitives import lane_of
from lazyjit.backends.cpu.target import Target
from lazyjit.backends.cpu.width import LONGEST_SHUFFLED_STRIDE

# Every vector unit shuffles cheaply within groups of this many bytes.
_SHUFFLE_BYTES = 16


@dataclass(frozen=True)
class Lanes:
    """The positions of an axis that run together. In a tail, only the first `count` exist."""

    axis: int | None = None
    width: int = 1
    count: Value | None = None
    offsets: Value | None = None  # of each from the axis's position, unless they follow it in turn
    wanted: Value | None = None  # those that folds and flags heed, if not all that exist
    order: tuple[int, ...] = ()  # the position that each has, unless they have them in turn

    @staticmethod
    def up_to(count: Value, width: int) -> Lanes:
        """Lanes of which none may exist, or all."""
        return Lanes(None, width, count.code.minimum(count.code.maximum(count, 0), width))

    @property
    def positions(self) -> Sequence[int]:
        """Of each, from the axis's position."""
        return self.order or range(self.width)

    @property
    def valid(self) -> Value | int:
        return self.count or self.width

    def exist(self, element: str) -> Value:
        """Which lanes exist, found by comparing integers as wide as `element`."""
        assert self.count is not None
        code, integer = self.count.code, f"i{8 * BYTES[element]}"
        numbers = code.sequence(range(self.width), integer)
        return numbers < code.splat(code.convert("trunc", self.count, integer), numbers.lanes)


def _transpose(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each square that is formed by the same group of lanes in all the vectors."""
    side, result = len(vectors), list(vectors)
    code, width, half = vectors[0].code, vectors[0].lanes, side // 2
    for _ in range(side.bit_length() - 1):
        result = [
            code.shuffle(
                (n - n % side + start + n % side // 2 + n % 2 * width for n in range(width)), a, b
            )
            for a, b in zip(result[:half], result[half:], strict=True)
            for start in (0, half)
        ]
    return result


@dataclass(frozen=True)
class Rows:
    """Rows that lie `stride` elements apart from `first`, or at looked-up `distances` from it."""

    first: Value
    stride: Value | int
    element: str
    lanes: Lanes
    target: Target
    distances: Value | None = None
    has_one_tail: bool = False  # in a launch, so that short code matters more than quick code

    def _at(self, offset: int) -> Value:
        return self.first.at(offset, self.element)

    def _row(self, lane: int, offset: int) -> Value:
        """A lane that does not exist gets the last one's row."""
        if self.distances:
            return self._at(offset).at(lane_of(self.distances, lane), self.element)
        code, count, lane = self.first.code, self.lanes.count, self.lanes.positions[lane]
        number = code.minimum(count - 1, lane) if count and lane else code.constant(lane)
        distance = lane * self.stride if count is None and lane else number * self.stride
        return self.first.at(distance if lane else 0, self.element).at(offset, self.element)

    def _dense_stride(self) -> int:
        """The stride, if whole registers can be moved, and otherwise 0."""
        if self.distances or not isinstance(self.stride, int):
            return 0
        if abs(self.stride) > LONGEST_SHUFFLED_STRIDE:
            return 0
        if self.lanes.count is None:
            return self.stride
        return self.stride if self.stride > 0 and self.target.can_mask(BYTES[self.element]) else 0

    def _runs(self, offsets: Collection[int]) -> list[range]:
        """Split offsets into runs of neighbours that can be transposed."""
        longest = min(_SHUFFLE_BYTES // BYTES[self.element], self.lanes.width, 4)
        runs: list[range] = []
        for start in sorted(offsets):
            if not runs or start >= runs[-1].stop:
                length = longest
                while any(start + k not in offsets for k in range(length)):
                    length //= 2
                runs.append(range(start, start + length))
        return runs

    def load(self, offset: int, wanted: Collection[int]) -> dict[int, Value]:
        """The column at `offset`, and those of the `wanted` ones that come with it."""
        if stride := self._dense_stride():
            start = offset - (offset - min(wanted)) % abs(stride)
            return self._load_dense(stride, [k for k in wanted if 0 <= k - start < abs(stride)])
        run = next(run for run in self._runs(wanted) if offset in run)
        code, side = self.first.code, len(run)
        rows = [self._row(n, run.start).load(self.element, side) for n in range(self.lanes.width)]
        columns = _transpose([code.concatenate(rows[k::side]) for k in range(side)])
        return dict(zip(run, columns, strict=True))

    def _load_dense(self, stride: int, offsets: list[int]) -> dict[int, Value]:
        code, width, element = self.first.code, self.lanes.width, self.element
        if stride == 1:
            (offset,) = offsets
            if self.lanes.count is None:
                value, order = self._at(offset).load(element, width), self.lanes.order
                return {offset: code.shuffle(order, value) if order else value}
            zero = code.constant(0, element, width)
            arguments = self._at(offset), code.constant(1, "i32"), self.lanes.exist(element), zero
            return {offset: code.read(f"llvm.masked.load.{zero.suffix}.p0", *arguments)}
        places = {k: [k + lane * stride for lane in self.lanes.positions] for k in offsets}
        lowest, highest = min(map(min, places.values())), max(map(max, places.values()))
        if self.lanes.count:
            length = (self.lanes.count - 1) * stride + (max(offsets) - lowest + 1)
            pieces = [piece.load(0, [0])[0] for piece in self._pieces(lowest, length, stride)]
            joined = code.concatenate(pieces)
            return {
                k: code.shuffle((place - lowest for place in places[k]), joined) for k in offsets
            }
        # Two halves that may overlap, so that the second ends at the last element needed.
        half = abs(stride) * width // 2
        second = highest + 1 - half
        low, high = (self._at(start).load(element, half) for start in (lowest, second))

        def lane_of(place: int) -> int:
            return place - lowest if place < lowest + half else place - second + half

        if half == 1:
            joined = code.vector([low, high], 2)
            return {k: code.shuffle(map(lane_of, places[k]), joined) for k in offsets}
        return {k: code.shuffle(map(lane_of, places[k]), low, high) for k in offsets}

    def _pieces(self, start: int, length: Value, number: int) -> list[Rows]:
        """Consecutive registers, which together hold a `length` of consecutive elements."""
        width = self.lanes.width
        return [
            replace(
                self,
                first=self._at(start + k * width),
                stride=1,
                lanes=Lanes.up_to(length - k * width, width),
            )
            for k in range(number)
        ]

    def store(self, columns: Mapping[int, Value]) -> None:
        remaining = dict(columns)
        if stride := self._dense_stride():
            for start in sorted(columns):
                offsets = range(start, start + abs(stride))
                if all(offset in remaining for offset in offsets):
                    self._store_dense(stride, start, [remaining.pop(k) for k in offsets])
        code = self.first.code
        for run in self._runs(remaining):
            side = len(run)
            rows = _transpose([remaining[offset] for offset in run])
            # Backwards, so that the last lane overwrites what the missing ones put in its row.
            for lane in reversed(range(self.lanes.width)):
                start = lane - lane % side
                row = code.shuffle(range(start, start + side), rows[lane % side])
                self._row(lane, run.start).store(row)

    def can_store_some(self) -> bool:
        """Whether `store_some` can move whole registers."""
        return self._dense_stride() > 0 and self.target.can_mask(BYTES[self.element])

    def store_some(self, columns: Mapping[int, Value], chosen: Value) -> None:
        """Store columns in the chosen lanes, and touch no other byte."""
        if self.lanes.count:
            chosen &= self.lanes.exist(self.element)
        code = self.first.code
        # A store of no lanes is not free, and on a page that was never written it is very slow.
        with code.when(code.convert("bitcast", chosen, f"i{chosen.lanes}", 1).differs(0)):
            for _, run in groupby(sorted(columns), lambda offset: offset // self._dense_stride()):
                self._store_chosen({offset: columns[offset] for offset in run}, chosen)

    def _store_chosen(self, columns: Mapping[int, Value], chosen: Value) -> None:
        code, width, stride = self.first.code, self.lanes.width, self._dense_stride()
        start, value = min(columns), code.concatenate(list(columns.values()))
        if stride > 1:
            numbers = {offset - start: number for number, offset in enumerate(columns)}
            cells = [(lane, k) for lane in range(width) for k in range(stride)]
            value = code.shuffle((numbers.get(k, 0) * width + lane for lane, k in cells), value)
            sources = (lane if k in numbers else width for lane, k in cells)
            chosen = code.shuffle(sources, chosen, code.constant(0, "i1", width))
        place, align = self._at(start), code.constant(1, "i32")
        code.call(f"llvm.masked.store.{value.suffix}.p0", "void", value, place, align, chosen)

    def _store_dense(self, stride: int, start: int, columns: list[Value]) -> None:
        code, width = self.first.code, self.lanes.width
        value = columns[0]
        if stride != 1 or self.lanes.order:
            order = sorted(range(width), key=self.lanes.positions.__getitem__, reverse=stride < 0)
            chosen = (k * width + lane for lane in order for k in range(len(columns)))
            value = code.shuffle(chosen, code.concatenate(columns))
        place = self._at(start + min(0, stride * (width - 1)))
        if self.lanes.count is None:
            place.store(value)
        elif stride > 1:
            for k, piece in enumerate(self._pieces(start, self.lanes.count * stride, stride)):
                piece.store({0: code.shuffle(range(k * width, (k + 1) * width), value)})
        elif self.target.has_slow_masked_stores and not self.has_one_tail:
            self._store_by_halves(place, value, self.lanes.count)
        else:
            mask, align = self.lanes.exist(self.element), code.constant(1, "i32")
            code.call(f"llvm.masked.store.{value.suffix}.p0", "void", value, place, align, mask)

    def _store_by_halves(self, place: Value, value: Value, count: Value) -> None:
        """Store the first lanes with a plain store for each bit of their count."""
        code, length = place.code, value.lanes
        with code.when((count & length).differs(0)):
            place.store(value)
        while length := length // 2:
            low, high = (code.shuffle(range(k, k + length), value) for k in (0, length))
            with code.when(is_stored := (count & length).differs(0)):
                place.store(low)
            place, value = place.at(count & length, self.element), code.select(is_stored, high, low)
