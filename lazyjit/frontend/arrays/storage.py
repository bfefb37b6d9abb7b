"""Storages: the memory, real or still to come, that lazy arrays view."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.mappings import Span as Span
from lazyjit.frontend.arrays.mappings import located, mapping_of, may_be_twins
from lazyjit.ir.nodes import Node

if TYPE_CHECKING:
    from lazyjit.frontend.pending.recording import Recorder


class Storage:
    """A buffer whose contents are `node`. A write replaces the node, so graphs never change."""

    base: Any = None  # the real array, once there is one
    data: Node | None = None  # the node that reads it; any other `node` is a pending write
    loan: Callable[[Storage], Node] | None = None  # gives contents that nobody else can change
    is_memmap = False  # whether the real array has that class, or is to get it
    exposed = False  # whether code outside the recorder can reach the real array

    def __init__(self, recorder: Recorder, node: Node, layout: Layout) -> None:
        self.recorder = recorder
        self.node = node
        self.layout = layout  # of the whole array

    @cached_property
    def span(self) -> Span:
        return span(self.base)


def span(array: Any) -> Span:
    """The addresses from an array's first byte to just past its last, under any mapping."""
    if not array.size:
        return 0, 0
    if isinstance(array, np.ndarray):
        return located(array, byte_bounds(array))
    bounds: Span = array.bounds
    return bounds


def overlap(a: Span, b: Span) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def are_mapped_apart(written: Iterable[int], *arrays: np.ndarray) -> bool:
    """Whether none of the arrays at these positions shares a file's bytes with another."""
    for k in written:
        if (mapping := mapping_of(arrays[k])) is not None:
            for other in arrays:
                is_suspect = other is not arrays[k] and may_be_twins(mapping, mapping_of(other))
                if is_suspect and overlap(span(arrays[k]), span(other)):
                    return False
    return True


def tangled(data: Iterable[Node]) -> set[Node]:
    """The data nodes whose memory overlaps another's."""
    found: set[Node] = set()
    furthest, end = None, 0
    for (low, high), node in sorted(((span(n.value), n) for n in data), key=lambda pair: pair[0]):
        if furthest is not None and low < end:
            found |= {furthest, node}
        if high > end:
            furthest, end = node, high
    return found
