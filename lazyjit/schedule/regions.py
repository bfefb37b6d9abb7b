"""Boxes of array elements: what a write covers, what it leaves, and whether two meet."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lazyjit.ir.nodes import IndexMap, Node, Shape, Update
from lazyjit.schedule.affine import Index, identity, replaced, through

Box = tuple[tuple[int, int], ...]  # a start and a stop for each dimension


def everything(shape: Shape) -> Box:
    return tuple((0, extent) for extent in shape)


def extents(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def bounding_box(index: Index, axis_extents: Sequence[int]) -> Box:
    return tuple((low, high + 1) for low, high in (x.bounds(axis_extents) for x in index))


def written_box(update: Node) -> Box:
    assert isinstance(update.op, Update)
    shape = update.operands[1].shape
    return bounding_box(through(update.op.region, identity(shape)), shape)


def as_box(region: IndexMap, shape: Shape) -> Box | None:
    """The region as a box, if each of its axes runs along a dimension of its own."""
    index = through(region, identity(shape))
    box = bounding_box(index, shape)
    simple = all(len(place.terms) <= 1 for place in index)
    return box if simple and 0 < prod(shape) == prod(extents(box)) else None


def filled_box(write: Node) -> Box | None:
    """The box whose every element this write replaces, if it is one."""
    return as_box(write.op.region, write.operands[1].shape) if isinstance(write.op, Update) else None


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
            rest.append(replaced(box, dimension, (start, low)))
        if high < stop:
            rest.append(replaced(box, dimension, (high, stop)))
        box = replaced(box, dimension, (max(start, low), min(stop, high)))
    return rest
