"""A group: the nodes that one kernel computes, and the rules for inlining another into it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from lazyjit.ir.nodes import Concat, Gather, Map, Node, Param, Reduce, Scan, Update, View
from lazyjit.ir.plan import Machine
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import ZERO, Affine, Index, along, axes_of, through, with_item
from lazyjit.schedule.analysis.blocks import is_columnwise
from lazyjit.schedule.analysis.dag import IN_MEMORY, spans, viewed
from lazyjit.schedule.fuse.nest import TOP, Nest

# Toward a kernel's size: a stream of memory, and a scalar that holds a register.
_STREAM_SIZE = 16
_SCALAR_SIZE = 6

TOO_LARGE = "the kernel that reads it is at the size limit"


class Root(NamedTuple):
    """A node that the group stores, and the index that runs over what is stored."""

    node: Node
    index: Index  # type: ignore[assignment]


class Use(NamedTuple):
    """An operand, where it is read, and on what share of the trips."""

    node: Node
    index: Index  # type: ignore[assignment]
    share: float = 1.0


@dataclass(eq=False)
class Group:
    number: int  # groups are made last first, so a higher number runs earlier
    nest: Nest = field(default_factory=Nest)
    roots: list[Root] = field(default_factory=list)
    members: dict[Node, tuple[int, ...]] = field(default_factory=dict)  # with the axes they reduce
    reads: list[tuple[Node, Index | None]] = field(default_factory=list)  # None: anywhere
    staged: dict[Node, int] = field(default_factory=dict)  # stored in this loop, for a later one
    size: int = 0
    closed: bool = False  # a scatter or a library call, which shares with no other root
    piecewise: bool = False  # its edges are likely to be peeled
    serial_columns: bool = False  # it scans, or reduces columns, so it must not be blocked
    needs_unrolling: bool = False

    def updates_after(self, node: Node) -> list[Root]:
        """The chain of this group's updates that starts from the node."""
        chain = []
        for root in reversed(self.roots):
            if isinstance(root.node.op, Update) and root.node.operands[0] is node:
                chain.append(root)
                node = root.node
        return chain

    def can_be_serial(self, scope: int, machine: Machine) -> bool:
        """Whether enough stays parallel if the loops inside this scope run in turn."""
        nest = self.nest
        if any(nest[k].whole and not nest.counts_blocks(k) for k in nest.children(scope)):
            return True
        if scope == TOP:
            return nest.trips_below(TOP) <= limits.TINY
        return (
            nest.trips(scope) >= machine.busy_grid
            or nest.trips_below(scope) <= machine.block_elements
        )

    def obstacle(self, node: Node, indices: Sequence[Index], machine: Machine) -> str | None:
        """Why the node cannot be computed at these indices, if it cannot."""
        match node.op:
            case Reduce() | Scan() if self.closed:
                return "a scatter reads it, and must run in order"
            case Reduce() as op:
                scopes = {self.nest.scope(index) for index in indices}
                if len(scopes) > 1:
                    return "this reduction is read at several depths of the loop nest"
                return self._reduction_obstacle(node, op, scopes.pop(), machine)
            case Scan(_, axis) if not all(self._can_scan(node, axis, x) for x in indices):
                return "this scan is read in another order than it runs in"
            case Concat(axis) if not self._can_peel(node, axis, indices):
                return "this concatenation is read where its edges cannot be peeled"
        return None

    def _reduction_obstacle(
        self, node: Node, op: Reduce, scope: int, machine: Machine
    ) -> str | None:
        nest, source = self.nest, node.operands[0].shape
        if all(source[axis] <= limits.TINY for axis in op.axes) and nest.is_long(scope):
            return None
        if not self.can_be_serial(scope, machine):
            return "every element that follows needs the whole of this reduction"
        if is_columnwise(source, op.axes) and not op.block:
            serial = any(nest[k].whole for k in nest.path(scope))
            if serial or any(not nest[k].whole for k in nest.children(scope)):
                return "this reduction runs down columns, and its reader along rows"
        return None

    def _can_scan(self, node: Node, dimension: int, index: Index) -> bool:
        nest, extent = self.nest, node.shape[dimension]
        if not nest.uses_loop(index[dimension].terms):
            return extent <= limits.TINY
        axis = index[dimension].plain_axis
        if axis is None or axis != nest.scope(index) or nest.children(axis):
            return False
        alone = axis not in axes_of(with_item(index, dimension, ZERO))
        intact = nest[axis].extent == extent and not nest[axis].block and not nest[axis].cuts
        return alone and intact and self._all_roots_use(axis, unless_whole=True)

    def _all_roots_use(self, axis: int, *, unless_whole: bool = False) -> bool:
        if unless_whole and self.nest[axis].whole:
            return True
        return all(axis in axes_of(root.index) for root in self.roots)

    def _can_unroll(self, axis: int) -> bool:
        extent = self.nest[axis].extent
        fixed = self.closed or self.serial_columns or self.nest.counts_blocks(axis)
        if fixed or extent > limits.TINY or self.size * extent > limits.LARGEST_KERNEL:
            return False
        # A copy computes nothing, so its size does not show how many stores it has.
        copies = [self.nest.copies(index) for _, index in self.roots if axis in axes_of(index)]
        return max(copies, default=1) * extent <= limits.MOST_UNROLLED_STORES

    def _can_cut(self, axis: int) -> bool:
        return not self.nest[axis].whole and self._all_roots_use(axis)

    def _can_peel(self, node: Node, dimension: int, indices: Sequence[Index]) -> bool:
        trial = Nest(self.nest.axes)
        for index in indices:
            place = index[dimension]
            if not trial.uses_loop(place.terms):
                continue
            if len(place.terms) > 1:
                return False
            axis = place.terms[0][0]
            if not self._can_unroll(axis):
                if not self._can_cut(axis):
                    return False
                _cut(trial, node, dimension, place)
        return trial.boxes <= limits.MOST_BOXES

    def growth(self, node: Node, copies: int) -> int:
        """What inlining this many copies of the node adds to the kernel's size."""
        statements = 0
        match node.op:
            case Map(formula):
                statements = len(formula.routine.code.instructions)
            case Reduce(reducer) | Scan(reducer):
                statements = len(reducer.routine.code.instructions)
            case Gather():
                statements = _STREAM_SIZE
        sources = [viewed(operand).op for operand in node.operands]
        streams = sum(isinstance(source, IN_MEMORY) for source in sources)
        scalars = sum(isinstance(source, Param) for source in sources)
        return statements * copies + streams * _STREAM_SIZE + scalars * _SCALAR_SIZE

    def inline(self, node: Node, index: Index) -> Iterator[Use]:
        """Compute the node at this index, and say what that reads."""
        self.members.setdefault(node, ())
        match node.op:
            case Map():
                yield from (Use(x, index if x.shape else ()) for x in node.operands)
            case View(view):
                yield Use(node.operands[0], through(view, index))
            case Gather():
                source, *indices = node.operands
                self.reads.append((viewed(source), None))
                yield from (Use(x, index[: len(x.shape)]) for x in indices)
            case Concat(dimension):
                yield from self._parts(node, dimension, index)
            case Scan(_, dimension):
                yield Use(node.operands[0], self._scanned(node, dimension, index))
            case Reduce() as op:
                inner = self._reduced(node, op, index)
                yield from (Use(x, inner) for x in node.operands)

    def _parts(self, node: Node, dimension: int, index: Index) -> Iterator[Use]:
        nest, place = self.nest, index[dimension]
        if nest.uses_loop(place.terms):
            axis = place.terms[0][0]
            # The kernel may have grown too large to unroll since `obstacle` counted on it.
            if self._can_unroll(axis) or not self._can_cut(axis):
                self.size *= nest[axis].extent
                nest.unroll(axis)
            else:
                _cut(nest, node, dimension, place)
        unrolled = not nest.uses_loop(place.terms)
        self.needs_unrolling |= unrolled
        low, high = place.bounds(nest.extents)
        for part, (start, stop) in zip(node.operands, spans(node, dimension), strict=True):
            overlap = min(stop, high + 1) - max(start, low)
            if overlap > 0 and unrolled and stop - start == 1:
                yield Use(part, with_item(index, dimension, ZERO))
            elif overlap > 0:
                inner = with_item(index, dimension, place.shifted(-start))
                yield Use(part, inner, overlap / (high + 1 - low))

    def _scanned(self, node: Node, dimension: int, index: Index) -> Index:
        self.needs_unrolling = True
        if not self.nest.uses_loop(index[dimension].terms):
            axis = self.nest.unrolled(node.shape[dimension], axes_of(index))
            return with_item(index, dimension, along(axis))
        self.serial_columns = True
        self.nest.change(index[dimension].terms[0][0], whole=True)
        return index

    def _reduced(self, node: Node, op: Reduce, index: Index) -> Index:
        """The operands' index, along the axes chosen for this node."""
        self.members[node] = self.members[node] or self._reduction_axes(node, op, index)
        for dimension, chosen in zip(op.axes, self.members[node], strict=True):
            extent, axis = self.nest[chosen].extent, chosen
            if self.nest[chosen].unrolled:  # it stands for its extent only
                axis = self.nest.unrolled(extent, axes_of(index))
            index = with_item(index, dimension, along(axis) if extent != 1 else ZERO)
        return index

    def _reduction_axes(self, node: Node, op: Reduce, index: Index) -> tuple[int, ...]:
        nest, source = self.nest, node.operands[0].shape
        self.needs_unrolling = True
        self.serial_columns |= is_columnwise(source, op.axes)
        scope, copies = nest.scope(index), nest.copies(index)
        long = nest.is_long(scope) or any(source[k] > limits.TINY for k in op.axes)
        axes = []
        for dimension in op.axes:
            extent = source[dimension]
            tiny = 0 < extent <= limits.TINY and copies * extent <= limits.MOST_UNROLLED
            if op.block and dimension == op.axes[0]:
                scope = nest.accumulating(scope, extent, (index[dimension].terms[0][0], op.block))
                axes.append(scope)
            elif extent == 1 or (tiny and long and nest.find(scope, extent) is None):
                axes.append(nest.unrolled(extent, ()))
                copies *= extent
            else:
                scope = nest.accumulating(scope, extent)
                axes.append(scope)
        return tuple(axes)

    def distinct(self, node: Node, shares: dict[Index, float]) -> tuple[float, int]:
        """How many elements of the node these indices compute, and in how many statements."""
        nest = self.nest
        if min(node.shape, default=0) > limits.TINY and not any(x.unrolled for x in nest.axes):
            trips = (nest.trips(nest.scope(index)) * share for index, share in shares.items())
            return sum(trips), len(shares)
        alike: dict[tuple[Affine | None, ...], list[Index]] = {}
        for index in shares:
            alike.setdefault(self.without_tiny(node, index), []).append(index)
        elements, statements = 0.0, 0
        for key, indices in alike.items():
            # Unrolled indices that meet are computed once.
            rest = tuple(place for place in key if place is not None)
            tiny = prod(n for n, place in zip(node.shape, key, strict=True) if place is None)
            most = tiny * nest.copies(rest)
            statements += min(most, sum(map(nest.copies, indices)))
            copies = min(most, sum(nest.copies(index) * shares[index] for index in indices))
            elements += copies * nest.trips(nest.scope(rest))
        return elements, statements

    def without_tiny(self, node: Node, index: Index) -> tuple[Affine | None, ...]:
        """The index, with None for each tiny dimension that one trip could read all of."""
        return tuple(
            None if extent <= limits.TINY and not self.nest.uses_loop(place.terms) else place
            for extent, place in zip(node.shape, index, strict=True)
        )


def _cut(nest: Nest, node: Node, dimension: int, place: Affine) -> None:
    ((axis, step),) = place.terms
    edges = [start - place.offset for start, _ in spans(node, dimension) if start]
    # The first position on the far side of each edge.
    cuts = {-(-edge // step) if step > 0 else edge // step + 1 for edge in edges}
    inside = {cut for cut in cuts if 0 < cut < nest[axis].extent}
    nest.change(axis, cuts=nest[axis].cuts | inside)
