"""Sliding views: slices whose length is fixed, and whose place is a parameter of the graph."""

from __future__ import annotations

from typing import Any

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray
from lazyjit.frontend.pending.recording import current
from lazyjit.ir.nodes import Node
from lazyjit.structs import struct


@struct(slots=True)
class SlidingViewer:
    """What takes a sliding view of a real array."""

    axis: int
    width: int
    position: Node

    def at(self, array: Any, start: int) -> Any:
        return array[(slice(None),) * self.axis + (slice(start, start + self.width),)]

    def __call__(self, array: Any) -> Any:
        """The view where it is in this call, and so where a replay must find it."""
        return self.at(array, current.recorder.bindings.pinned_position(self.position))


def sliding_view(array: Lazy, axis: int, width: int, position: Node) -> Lazy:
    """`width` neighbours along an axis, from a position at which they all exist."""
    layout = layouts.sliding(array._layout, axis, width, position)
    viewer = SlidingViewer(axis, width, position)
    return LazyArray(array._storage, layout, (array._origin or array, viewer))
