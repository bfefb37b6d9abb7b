"""Boxes of array elements: what a write covers, what it leaves, and whether two meet."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from lazyjit.ir.nodes import IndexMap, Node, Shape, Update
from lazyjit.schedule.analysis.affine import Index, identity, remembered, through, with_item
from lazyjit.schedule.analysis.dag import Box, size


def everything(shape: Shape) -> Box:
    return tuple((0, extent) for extent in shape)


def extents(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def bounding_box(index: Index, axis_extents: Sequence[int]) -> Box:
    return tuple((low, high + 1) for low, high in (x.bounds(axis_extents) for x in index))


def are_apart(one: Index, one_extents: Sequence[int], other: Index, extents: Sequence[int]) -> bool:
    """Whether two indices never meet: they lie side by side, or interleave."""
    for a, b in zip(one, other, strict=True):
        period = gcd(*(step for _, step in a.terms + b.terms))
        if period and (a.offset - b.offset) % period:
            return True
    return are_disjoint(bounding_box(one, one_extents), bounding_box(other, extents))


def written(update: Node) -> tuple[Index, Shape]:
    """The places that an update writes, and the extents of their axes."""
    assert isinstance(update.op, Update)
    shape = update.operands[1].shape
    return through(update.op.region, identity(shape)), shape


@remembered
def as_box(region: IndexMap, shape: Shape) -> Box | None:
    """The region as a box, if each of its axes runs along a dimension of its own."""
    index = through(region, identity(shape))
    box = bounding_box(index, shape)
    simple = all(len(place.terms) <= 1 for place in index)
    return box if simple and 0 < prod(shape) == prod(extents(box)) else None


def filled_box(write: Node) -> Box | None:
    """The box whose every element this write replaces, if it is one."""
    if not isinstance(write.op, Update) or not write.op.is_total:
        return None
    return as_box(write.op.region, write.operands[1].shape)


def replace_all(writes: Sequence[Node]) -> bool:
    """Whether writes to one array, none of which meets another, leave nothing of it."""
    updates = [write for write in writes if isinstance(write.op, Update) and write.op.is_total]
    return bool(updates) and sum(size(x.operands[1]) for x in updates) == size(updates[0])


def are_disjoint(one: Box, other: Box) -> bool:
    return any(a[1] <= b[0] or b[1] <= a[0] for a, b in zip(one, other, strict=True))


def without(box: Box, hole: Box) -> list[Box]:
    """Boxes that together hold what is in `box` and not in `hole`."""
    if are_disjoint(box, hole):
        return [box]
    rest = []
    for dimension, (low, high) in enumerate(hole):
        start, stop = box[dimension]
        if start < low:
            rest.append(with_item(box, dimension, (start, low)))
        if high < stop:
            rest.append(with_item(box, dimension, (high, stop)))
        box = with_item(box, dimension, (max(start, low), min(stop, high)))
    return rest
