"""Whether a kernel can store into memory that it also reads."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.ir.nodes import Node, Shape
from lazyjit.schedule.analysis.affine import Index
from lazyjit.schedule.analysis.dag import owner
from lazyjit.schedule.analysis.regions import are_apart
from lazyjit.schedule.fuse.group import Group


def can_overwrite(group: Group, old: Node, shape: Shape, places: Sequence[Index]) -> bool:
    """Whether each read of `old` misses the places, in `shape`, or is by the trip that writes."""
    extents = group.nest.extents
    for node, index in group.reads:
        if owner(node) is not owner(old):
            continue
        if index is None or node.shape != shape:
            return False
        for place in places:
            same_trip = index == place or (
                # A trip loads everything before it stores anything, unrolled copies included.
                group.needs_unrolling
                and group.without_tiny(node, index) == group.without_tiny(node, place)
            )
            if not same_trip and not are_apart(index, extents, place, extents):
                return False
    return True
