"""Turn writes to a value that is not stored yet into concatenations, and read through them.

So `x[2] += x[0]` on an array of a few rows touches no memory, however often it is done. Such a
concatenation is a *patchwork*, and its parts are *patches*.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from operator import mul

from lazyjit.ir.nodes import Concat, Data, IndexMap, Node, Shape, View
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import as_map, identity, through, unit_steps, with_item
from lazyjit.schedule.analysis.dag import IN_MEMORY, Box, Dag, size, spans
from lazyjit.schedule.analysis.regions import as_box, extents

_MOST_PATCHES = 2 * limits.TINY


class StoreForwarder:
    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.patches: dict[Node, int] = {}  # how many each concatenation of ours is made of

    def write(self, base: Node, value: Node, region: IndexMap) -> Node | None:
        """The base after the write, as a patchwork, or None if that saves no pass over it."""
        box = as_box(region, value.shape)
        if box is None or base in self.dag.stored:
            return None
        is_data = isinstance(base.op, Data)
        if isinstance(base.op, IN_MEMORY) and not is_data:
            return None
        cut = [k for k, extent in enumerate(extents(box)) if extent < base.shape[k]]
        patches = self.patches.get(base, 0)
        tiny = prod(base.shape[k] for k in cut) <= limits.TINY and patches <= _MOST_PATCHES
        if not tiny and (patches or is_data or 2 * size(value) <= size(base)):
            return None
        # The region's steps are 0, 1 or -1, so its transpose is its inverse.
        places = through(region, identity(value.shape))
        steps = tuple(tuple(x.step(axis) for x in places) for axis in range(len(value.shape)))
        corner = [start - offset for (start, _), offset in zip(box, region.offsets, strict=True)]
        offsets = tuple(sum(map(mul, row, corner)) for row in steps)
        joined = self.view(value, IndexMap(offsets, steps), extents(box))
        for dimension in reversed(cut):
            (start, stop), length = box[dimension], base.shape[dimension]
            before, after, box = (
                with_item(box, dimension, span)
                for span in ((0, start), (stop, length), (0, length))
            )
            parts = [self.sliced(base, before)] if start else []
            parts += [joined, self.sliced(base, after)] if stop < length else [joined]
            joined = self.joined(parts, dimension)
        return joined

    def view(self, source: Node, view: IndexMap, shape: Shape) -> Node:
        """A view of the source, or of the one patch of it that the view reaches."""
        if (source in self.patches or isinstance(source.op, View)) and 0 not in shape:
            index = through(view, identity(shape))
            while True:
                if isinstance(source.op, View):
                    source, index = source.operands[0], through(source.op.index, index)
                    continue
                if not self.is_open(source):
                    break
                assert isinstance(source.op, Concat)
                dimension = source.op.axis
                low, high = index[dimension].bounds(shape)
                parts = zip(source.operands, spans(source, dimension), strict=True)
                part, (start, stop) = next(x for x in parts if low < x[1][1])
                if high >= stop:
                    break
                source, index = part, with_item(index, dimension, index[dimension].shifted(-start))
            if source.shape == shape and index == identity(shape):
                return source
            view = as_map(index, len(shape))
        return self.dag.shared(View(view), (source,), shape, source.dtype)

    def is_open(self, node: Node) -> bool:
        """Whether the node is a patchwork of a few slabs, each better read where it came from."""
        return (
            node in self.patches
            and node not in self.dag.stored
            and node.shape[node.op.axis] <= limits.TINY  # type: ignore[union-attr]
        )

    def sliced(self, source: Node, box: Box) -> Node:
        if extents(box) == source.shape:
            return source
        if not self.is_open(source):
            corner = tuple(start for start, _ in box)
            return self.view(source, IndexMap(corner, unit_steps(len(box))), extents(box))
        assert isinstance(source.op, Concat)
        dimension = source.op.axis
        low, high = box[dimension]
        parts = [
            self.sliced(part, with_item(box, dimension, (max(low, a) - a, min(high, b) - a)))
            for part, (a, b) in zip(source.operands, spans(source, dimension), strict=True)
            if low < b and a < high
        ]
        return self.joined(parts, dimension)

    def joined(self, parts: Iterable[Node], dimension: int) -> Node:
        flat: list[Node] = []
        for part in parts:
            is_nested = self.is_open(part) and part.op == Concat(dimension)
            flat += part.operands if is_nested else (part,)
        if len(flat) == 1:
            return flat[0]
        shape = with_item(flat[0].shape, dimension, sum(part.shape[dimension] for part in flat))
        node = self.dag.shared(Concat(dimension), tuple(flat), shape, flat[0].dtype)
        self.patches[node] = sum(self.patches.get(part, 1) for part in flat)
        return node
