"""Find each target's *fence*: the elements that a plan must not store to.

Another thread may be writing those, so even storing the value that was there would lose its work.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import Data, Update
from lazyjit.ir.strides import is_dense
from lazyjit.ir.versions import partly_written
from lazyjit.schedule.analysis.affine import identity, through
from lazyjit.schedule.analysis.dag import Box
from lazyjit.schedule.analysis.regions import (
    are_disjoint,
    as_box,
    bounding_box,
    everything,
    extents,
    without,
)

_MOST_BOXES = 32  # each copy into the target is cut along them all


class Fence(NamedTuple):
    """A target's versions, by position, and the boxes that none of its writes reaches.

    Versions may take turns between the target and a temporary, if copies keep out of the boxes.
    With None, what is written has no such outline, and every write must be made in place.
    """

    versions: list[int]
    unwritten: list[Box] | None


def fences(graph: Graph) -> dict[int, Fence]:
    """For the position of each target that is not written all over."""
    found = {}
    for position, versions in partly_written(graph).items():
        target = graph.entries[position]
        assert isinstance(target.op, Data)
        if all(graph.entries[k].shape == target.shape for k in versions):
            found[position] = Fence(versions, _unwritten(graph, target, versions))
        elif is_dense(target.shape, target.op.strides):  # or else the frontend masks one write
            found[position] = Fence(versions, None)
    return {position: fence for position, fence in found.items() if fence.unwritten != []}


def _unwritten(graph: Graph, target: Entry, versions: list[int]) -> list[Box] | None:
    filled: dict[Box, None] = {}
    reached: set[Box] = set()  # by writes that leave gaps
    for _, op, operands, _, _ in (graph.entries[k] for k in versions):
        if not isinstance(op, Update):
            reached.add(everything(target.shape))
        elif 0 not in (shape := graph.entries[operands[1]].shape):
            if op.is_total and (box := as_box(op.region, shape)) is not None:
                filled[box] = None
            else:
                reached.add(bounding_box(through(op.region, identity(shape)), shape))
    rest = [everything(target.shape)]
    for hole in sorted(filled, key=lambda box: -prod(extents(box))):
        rest = [part for box in rest for part in without(box, hole)]
        if len(rest) > _MOST_BOXES:
            return None
    return rest if all(are_disjoint(box, other) for box in rest for other in reached) else None
