"""Add up what a node's readers give back to it, each to the elements that it read."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.building import emit
from lazyjit.gradients.terms import Cotangent, Gaps, Term, along, filled, node_of, term
from lazyjit.ir import builder, marks, reducers
from lazyjit.ir.nodes import IndexMap, Node, Shape
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import dense_strides, reach_of

# Windows of up to this many elements are added one place at a time, which vectorises.
_MOST_UNROLLED = 32
_MOST_COMPARED = 64  # regions, to find that a new one is apart from them all


class Region(NamedTuple):
    """Distinct elements of an array: those that a view of this shape reads."""

    map: IndexMap
    shape: Shape

    @property
    def box(self) -> list[tuple[int, int]]:
        """The first and last positions that it reaches along each axis."""
        reaches = (reach_of(self.shape, steps) for steps in self.map.steps)
        pairs = zip(self.map.offsets, reaches, strict=True)
        return [(offset + low, offset + high - 1) for offset, (low, high) in pairs]

    def is_apart_from(self, other: Region) -> bool:
        return any(a[1] < b[0] or b[1] < a[0] for a, b in zip(self.box, other.box, strict=True))


def region_of(index: IndexMap, shape: Shape) -> Region:
    rows = (tuple(s * (n > 1) for s, n in zip(row, shape, strict=True)) for row in index.steps)
    return Region(IndexMap(index.offsets, tuple(rows)), shape)


def added(a: Node, b: Node) -> Node:
    formula = elementwise.formula(np.add, (a.dtype,) * 3)
    assert formula is not None
    return builder.mapped(formula, (a, b), a.shape)


def _joined(earlier: Cotangent | None, later: Cotangent) -> Cotangent:
    if earlier is None:
        return later
    node = added(earlier.node, later.node)
    # A sum over a loop's turns would otherwise be left to the end, and keep every turn's terms.
    if any(map(marks.is_computed_once, later.node.operands)):
        node = marks.computed_once(node)
    return Cotangent(node, min(earlier.gaps, later.gaps))


class Total:
    """The parts of one node's cotangent."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self._whole: Cotangent | None = None
        self._cleared: list[tuple[Cotangent, Region]] = []
        self._placed: dict[Region, Cotangent] = {}
        self._scattered: list[tuple[Node, Sequence[Node]]] = []
        self._stored: Cotangent | None = None

    @classmethod
    def of_stored(cls, cotangent: Cotangent) -> Total:
        """A total so far that is in memory."""
        total = cls(cotangent.node.shape, cotangent.node.dtype)
        total._whole = total._stored = cotangent
        return total

    @property
    def is_stored(self) -> bool:
        is_plain = not (self._cleared or self._placed or self._scattered)
        return is_plain and self._whole is self._stored

    def add(self, cotangent: Cotangent) -> None:
        self._whole = _joined(self._whole, cotangent)

    def add_outside(self, cotangent: Cotangent, region: Region) -> None:
        """Add all of a cotangent but for one region."""
        self._cleared.append((cotangent, region))

    def add_at(self, node: Node, indices: Sequence[Node]) -> None:
        self._scattered.append((node, indices))

    def add_viewed(self, cotangent: Cotangent, index: IndexMap) -> None:
        """Add the cotangent of a view, which may read an element many times or not at all."""
        node, dense = cotangent.node, dense_strides(self.shape)
        axes = range(len(node.shape))
        strides = [sum(row[k] * s for row, s in zip(index.steps, dense, strict=True)) for k in axes]
        kept = tuple(n if stride else 1 for n, stride in zip(node.shape, strides, strict=True))
        if kept != node.shape:
            node = node_of(term(node), kept, node.dtype)
        region = region_of(index, kept)
        inner_first = sorted((k for k in axes if kept[k] > 1), key=lambda k: abs(strides[k]))
        if _overlaps_itself([(abs(strides[k]), kept[k]) for k in inner_first]):
            self._add_windows(cotangent._replace(node=node), region)
        elif prod(kept) == prod(self.shape):
            restored = _in_memory_order(node, inner_first[::-1], strides)
            self.add(cotangent._replace(node=builder.reshape(restored, self.shape)))
        else:
            self._placed[region] = _joined(
                self._placed.get(region), Cotangent(node, cotangent.gaps)
            )

    def _add_windows(self, cotangent: Cotangent, region: Region) -> None:
        node, steps = cotangent.node, region.map.steps
        long = [k for k, n in enumerate(node.shape) if n > 1]
        shared = [ks for row in steps if len(ks := [k for k in long if row[k]]) > 1] or [long]
        shortest = [min(ks, key=node.shape.__getitem__) for ks in shared]
        if prod(node.shape[k] for k in shortest) > _MOST_UNROLLED:
            short, line = shortest[0], max(shared[0], key=node.shape.__getitem__)
            slides = all(row[short] == row[line] for row in steps)
            if slides and node.shape[line] > 2 * node.shape[short]:
                self._add_slid(cotangent, region.map, short, line)
            else:
                self.add_at(node, coordinates(*region))
            return
        axis = shortest[0]
        for place in range(node.shape[axis]):
            part = emit.node_of(term(node)[along(axis, place, place + 1)])
            self.add_viewed(cotangent._replace(node=part), _advanced(region.map, axis, place))

    def _add_slid(self, cotangent: Cotangent, index: IndexMap, short: int, line: int) -> None:
        """For windows that slide along a line, sum the diagonals. Only the ends are scattered."""
        node, shape = cotangent.node, cotangent.node.shape
        reach, length = shape[short] - 1, shape[line]
        rows = list(builder.identity(shape).steps)
        rows[line] = tuple(step - (k == short) for k, step in enumerate(rows[line]))
        skew = IndexMap(tuple(reach * (k == line) for k in range(len(shape))), tuple(rows))
        inner = (*shape[:line], length - reach, *shape[line + 1 :])
        sums = term(builder.view(node, skew, inner)).sum(short, keepdims=True)
        self.add_viewed(cotangent._replace(node=emit.node_of(sums)), _advanced(index, line, reach))
        place: Term = emit.iota(reach + 1, short, len(shape)) + emit.iota(reach, line, len(shape))
        for start, is_left in ((0, place < reach), (length - reach, place >= reach)):
            end: Term = np.where(is_left, term(node)[along(line, start, start + reach)], 0)
            self.add_at(emit.node_of(end), coordinates(_advanced(index, line, start), end.shape))

    def reaches(self, start: int, stop: int) -> bool:
        """Whether anything was added to these elements of a vector."""
        boxes = (region.box[0] for region in self._placed)
        is_anywhere = bool(self._whole or self._cleared or self._scattered)
        return is_anywhere or any(low < stop and start <= high for low, high in boxes)

    def result(self) -> Cotangent:
        whole, placed = self._whole, dict(self._placed)
        for (node, gaps), region in self._cleared:  # `a[r] += x` gives that region back
            zeros = Cotangent(filled(0, region.shape, self.dtype), Gaps.UNSELECTED)
            inside = placed.pop(region, zeros)
            rest = builder.update(node, inside.node, region.map)
            whole = _joined(whole, Cotangent(rest, max(gaps, inside.gaps)))
        if len(shifts := list(filter(self._is_shift, placed))) > 1:  # a stencil, in one pass
            for region in shifts:
                padded = _padded(placed.pop(region).node, region.map.offsets, self.shape)
                whole = _joined(whole, Cotangent(padded, Gaps.UNSELECTED))
            if whole and self._cleared:  # a time step, whose next stencil reads this many times
                whole = whole._replace(node=marks.computed_once(whole.node))
        total, gaps = whole or (filled(0, self.shape, self.dtype), Gaps.UNSELECTED)
        written: list[Region] = []
        for region, (node, _) in placed.items():
            is_blank = whole is None and len(written) <= _MOST_COMPARED
            is_first = is_blank and all(map(region.is_apart_from, written))
            value = node if is_first else added(builder.view(total, *region), node)
            total = builder.update(total, value, region.map)
            written.append(region)
        for node, indices in self._scattered:
            total = builder.scatter(total, node, indices, reducers.of_ufunc(np.add, self.dtype))
        return Cotangent(total, gaps)

    def _is_shift(self, region: Region) -> bool:
        is_most = 2 * prod(region.shape) > prod(self.shape)
        return is_most and region.map.steps == builder.identity(self.shape).steps


def _advanced(index: IndexMap, axis: int, distance: int) -> IndexMap:
    """The map of a view's part that starts so far along one of its axes."""
    offsets = (start + distance * row[axis] for start, row in zip(*index, strict=True))
    return IndexMap(tuple(offsets), index.steps)


def _padded(node: Node, corner: Sequence[int], shape: Shape) -> Node:
    for axis in reversed(range(len(shape))):
        lengths = corner[axis], shape[axis] - corner[axis] - node.shape[axis]
        before, after = (
            filled(0, (*node.shape[:axis], n, *node.shape[axis + 1 :]), node.dtype) for n in lengths
        )
        node = builder.concat([x for x in (before, node, after) if x.shape[axis]], axis)
    return node


def _overlaps_itself(axes: Sequence[tuple[int, int]]) -> bool:
    """Whether a view might, given its strides in ascending order, each with its extent."""
    reach = 1
    for stride, extent in axes:
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def _in_memory_order(node: Node, order: Sequence[int], strides: Sequence[int]) -> Node:
    """A view's long axes in this order, each running forwards in memory."""
    offsets = tuple((n - 1) * (stride < 0) for n, stride in zip(node.shape, strides, strict=True))
    steps = tuple(
        tuple((k == axis) * (1 if stride > 0 else -1) for k in order)
        for axis, stride in enumerate(strides)
    )
    return builder.view(node, IndexMap(offsets, steps), tuple(node.shape[k] for k in order))


def coordinates(index: IndexMap, shape: Shape, indices: Sequence[Node] = ()) -> list[Node]:
    """For each axis of an array, where a view reads it, or a gather of this shape from a view."""
    rank = len(indices[0].shape) if indices else 0
    lines: list[Term] = [emit.widened(term(x), len(shape)) for x in indices]
    lines += (emit.iota(shape[k], k, len(shape)) for k in range(rank, len(shape)))
    places = (
        sum((line * step for line, step in zip(lines, row, strict=True) if step), offset)
        for offset, row in zip(*index, strict=True)
    )
    return [node_of(place, shape, builder.INDEX) for place in places]
