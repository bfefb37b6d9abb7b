"""A kernel's loop nest while it is being decided: a tree of axes.

Values hang from the deepest axis that their index uses, so each is computed once for each
position of the axes above it. One axis serves every pass over it: the three loops of a softmax
are one child of the row axis. Unrolled axes stand outside the tree.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod
from typing import Any, NamedTuple

from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import Index, axes_of

TOP = -1  # the scope outside every loop


class Axis(NamedTuple):
    extent: int
    parent: int = TOP
    unrolled: bool = False
    whole: bool = False  # something accumulates along it, so it cannot be cut
    block: tuple[int, int] | None = None  # the axis that counts its blocks, and their length
    cuts: frozenset[int] = frozenset()  # where a concatenation changes part

    @property
    def trips(self) -> int:
        return self.block[1] if self.block else self.extent


class Nest:
    def __init__(self, axes: Iterable[Axis] = ()) -> None:
        self.axes = list(axes)

    def __getitem__(self, axis: int) -> Axis:
        return self.axes[axis]

    def add(self, axis: Axis) -> int:
        self.axes.append(axis)
        return len(self.axes) - 1

    def change(self, axis: int, **fields: Any) -> None:
        self.axes[axis] = self.axes[axis]._replace(**fields)

    @property
    def extents(self) -> list[int]:
        return [axis.extent for axis in self.axes]

    @property
    def boxes(self) -> int:
        return prod(len(axis.cuts) + 1 for axis in self.axes)

    def children(self, scope: int) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if axis.parent == scope and not axis.unrolled]

    def path(self, scope: int) -> list[int]:
        """The loops from the outermost down to this one."""
        path = []
        while scope != TOP:
            path.append(scope)
            scope = self.axes[scope].parent
        return path[::-1]

    def deepest(self, axes: Iterable[int]) -> int:
        loops = [axis for axis in axes if axis != TOP and not self.axes[axis].unrolled]
        return max(loops, key=lambda axis: len(self.path(axis)), default=TOP)

    def scope(self, index: Index) -> int:
        return self.deepest(axes_of(index))

    def trips(self, scope: int) -> int:
        """How often a statement in this scope runs."""
        return prod(self.axes[axis].trips for axis in self.path(scope))

    def copies(self, index: Index) -> int:
        """How many statements unrolling makes of one at this index."""
        return prod(self.axes[k].extent for k in axes_of(index) if self.axes[k].unrolled)

    def trips_below(self, scope: int) -> int:
        below = [self.axes[k].trips * self.trips_below(k) for k in self.children(scope)]
        return max(below, default=1)

    def counts_blocks(self, axis: int) -> bool:
        return any(other.block and other.block[0] == axis for other in self.axes)

    def covered(self, scope: int) -> set[int]:
        """The axes that an index must use to name a different place at each trip of a scope."""
        path = self.path(scope)
        return set(path) - {block[0] for k in path if (block := self.axes[k].block)}

    def is_long(self, scope: int) -> bool:
        return any(self.axes[axis].extent > limits.TINY for axis in self.path(scope))

    def find(self, scope: int, extent: int, block: tuple[int, int] | None = None) -> int | None:
        for k in self.children(scope):
            axis = self.axes[k]
            if (axis.extent, axis.block) == (extent, block) and not self.counts_blocks(k):
                return k
        return None

    def accumulating(self, scope: int, extent: int, block: tuple[int, int] | None = None) -> int:
        """A loop in this scope to reduce along."""
        axis = self.find(scope, extent, block)
        if axis is None or self.axes[axis].cuts:
            axis = self.add(Axis(extent, scope, block=block))
        self.change(axis, whole=True)
        return axis

    def unrolled(self, extent: int, beside: Collection[int]) -> int:
        """An unrolled axis of this extent that is not among `beside`, made if there is none."""
        for k, axis in enumerate(self.axes):
            if axis.unrolled and axis.extent == extent and k not in beside:
                return k
        return self.add(Axis(extent, unrolled=True))

    def unroll(self, axis: int) -> None:
        for child in self.children(axis):
            self.change(child, parent=self.axes[axis].parent)
        self.change(axis, unrolled=True, parent=TOP, cuts=frozenset())

    def uses_loop(self, place_terms: Iterable[tuple[int, int]]) -> bool:
        return any(not self.axes[axis].unrolled for axis, _ in place_terms)
