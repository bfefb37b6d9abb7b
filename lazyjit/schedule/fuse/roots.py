"""Choose the loops that compute a *root*, a node that is stored: new ones, or a group's."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lazyjit.ir.nodes import Node, Reduce, Scan, Scatter, Shape
from lazyjit.ir.plan import Machine
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import ZERO, Index, along, axes_of
from lazyjit.schedule.analysis.dag import WRITES
from lazyjit.schedule.fuse.group import Group
from lazyjit.schedule.fuse.nest import TOP, Axis, Nest


def domain(node: Node) -> Shape:
    """The shape of what storing the node computes."""
    return node.operands[1].shape if isinstance(node.op, WRITES) else node.shape


def may_collide(node: Node) -> bool:
    """Whether it is a scatter with several indices on an axis, which must be taken in order."""
    return isinstance(node.op, Scatter) and bool(node.operands[2].shape or node.op.reducer)


def _blocked_dimension(node: Node) -> int | None:
    return node.op.axes[0] if isinstance(node.op, Reduce) and node.op.block else None


def _looped_dimensions(node: Node) -> list[int]:
    """The dimensions that get a loop, outermost first. Tiny ones that follow them are unrolled."""
    shape, blocked = domain(node), _blocked_dimension(node)
    looped = [k for k, extent in enumerate(shape) if extent != 1]
    long = [k for k in looped if shape[k] > limits.TINY or k == blocked]
    if long:
        last = long[-1]
        if may_collide(node):  # its indices are taken in turn, but a row's elements never meet
            last = max(last, len(node.operands[2].shape) - 1)
        if prod(shape[last + 1 :]) <= limits.MOST_UNROLLED_STORES:
            looped = [k for k in looped if k <= last]
    if isinstance(node.op, Scan) and node.op.axis in looped:
        looped.remove(node.op.axis)
        looped.append(node.op.axis)
    return looped


def _completed(nest: Nest, shape: Shape, loops: dict[int, int]) -> Index:
    """The index with these loops for some dimensions, and unrolled axes for the others."""
    axes = dict(loops)
    for dimension, extent in enumerate(shape):
        if dimension not in axes and extent != 1:
            axes[dimension] = nest.unrolled(extent, list(axes.values()))
    return tuple(along(axes[k]) if k in axes else ZERO for k in range(len(shape)))


def in_new_nest(nest: Nest, node: Node) -> Index:
    return _extended(nest, node, {}, TOP)


def _extended(nest: Nest, node: Node, loops: dict[int, int], scope: int) -> Index:
    shape = domain(node)
    for dimension in _looped_dimensions(node)[len(loops) :]:
        whole = may_collide(node) or dimension == _blocked_dimension(node)
        loops[dimension] = scope = nest.add(Axis(shape[dimension], scope, whole=whole))
    return _completed(nest, shape, loops)


def as_read(group: Group, node: Node, indices: Sequence[Index]) -> Index | None:
    """An index at which to store the node, if the group's reads visit each element once."""
    nest = group.nest
    keys = {group.without_tiny(node, index) for index in indices}
    if len(keys) > 1 or _blocked_dimension(node) is not None:
        return None
    loops = {}
    for dimension, place in enumerate(keys.pop()):
        if place is not None:
            axis = place.plain_axis
            if axis is None or nest[axis].extent != node.shape[dimension]:
                return None
            loops[dimension] = axis
    unrolled = prod(extent for k, extent in enumerate(node.shape) if k not in loops)
    once = sorted(loops.values()) == sorted(nest.covered(nest.deepest(loops.values())))
    if not once or unrolled > limits.MOST_UNROLLED_STORES:
        return None
    return _completed(nest, node.shape, loops)


def staged(group: Group, node: Node, indices: Sequence[Index]) -> Index | None:
    """An index at which to store a block of rows just before the block's columns read it.

    So the two products of `x.T @ f(x @ w)` fetch `x` once.
    """
    nest, looped = group.nest, _looped_dimensions(node)
    if len(looped) != 1 or _blocked_dimension(node) is not None or isinstance(node.op, Scan):
        return None
    loops = [nest[k] for index in indices if (k := index[looped[0]].plain_axis) is not None]
    if len(loops) < len(indices) or len(blocks := {loop.block for loop in loops}) != 1:
        return None
    block, extent = blocks.pop(), node.shape[looped[0]]
    if block is None or nest[block[0]].parent != TOP:
        return None
    if any(loop.extent != extent for loop in loops):
        return None
    for index in indices:
        if any(nest.uses_loop(place.terms) for k, place in enumerate(index) if k != looped[0]):
            return None
    return _completed(nest, node.shape, {looped[0]: nest.accumulating(block[0], extent, block)})


def beside(group: Group, node: Node, machine: Machine) -> Index | None:
    """An index at which to store a node that the group does not read, on loops that it has."""
    nest, shape = group.nest, domain(node)
    if _blocked_dimension(node) is not None:
        return _beside_blocks(group, node)
    looped = _looped_dimensions(node)
    loops, scope = {}, TOP
    for dimension in looped:
        axis = _matching_loop(nest, scope, shape[dimension])
        if axis is None:
            break
        loops[dimension] = scope = axis
    if loops and nest[first := loops[looped[0]]].whole and not nest[first].block:
        return None  # a serial loop over everything
    if len(loops) < len(looped):
        # A new inner loop makes this scope the grid's last.
        if scope == TOP or group.piecewise or not nest.is_long(scope) or group.serial_columns:
            return None
        if nest.trips(scope) < machine.busy_grid or nest.children(scope):
            return None
    return _extended(nest, node, loops, scope)


def _matching_loop(nest: Nest, scope: int, extent: int) -> int | None:
    for axis in nest.children(scope):
        if nest.counts_blocks(axis):
            for inner in nest.children(axis):
                if nest[inner].block and nest[inner].extent == extent:
                    return inner
    return nest.find(scope, extent)


def _beside_blocks(group: Group, node: Node) -> Index | None:
    """Share the loops of a like reduction in blocks, or put the group's outer loop in blocks."""
    nest, op = group.nest, node.op
    assert isinstance(op, Reduce)
    looped, length = _looped_dimensions(node), node.operands[0].shape[op.axes[0]]
    for other, index in group.roots:
        if isinstance(other.op, Reduce) and other.op.block == op.block:
            same_loops = [(k, other.shape[k]) for k in _looped_dimensions(other)]
            same_blocks = other.operands[0].shape[other.op.axes[0]] == length
            alike = same_blocks and same_loops == [(k, node.shape[k]) for k in looped]
            if alike and other.op.axes[0] == op.axes[0] and all(index[k].terms for k in looped):
                return _completed(nest, node.shape, {k: index[k].terms[0][0] for k in looped})
    return _in_new_blocks(group, node) if looped == [op.axes[0]] else None


def _in_new_blocks(group: Group, node: Node) -> Index | None:
    """Put the group's outer loop in the node's blocks, which are its first looped dimension."""
    nest, op = group.nest, node.op
    assert isinstance(op, Reduce)
    outer = nest.children(TOP)
    if len(outer) != 1 or group.piecewise or group.serial_columns:
        return None
    axis = nest[outer[0]]
    if axis.extent != node.operands[0].shape[op.axes[0]] or axis.whole or nest.boxes > 1:
        return None
    if not all(outer[0] in axes_of(root.index) for root in group.roots):
        return None
    blocks = nest.add(Axis(node.shape[op.axes[0]], whole=True))
    nest.change(outer[0], parent=blocks, block=(blocks, op.block), whole=True)
    return _extended(nest, node, {op.axes[0]: blocks}, blocks)


def crosswise(group: Group, node: Node) -> Index | None:
    """An index at which sums along rows and sums down columns share each block of rows.

    The node is either of the two, and the group has the other. So `a @ x` and `y @ a` fetch `a`
    once.
    """
    nest, looped = group.nest, _looped_dimensions(node)
    if (blocked := _blocked_dimension(node)) is not None:
        return _in_new_blocks(group, node) if looped[0] == blocked else None
    if len(looped) != 1 or isinstance(node.op, Scan) or group.piecewise:
        return None
    extent = node.shape[looped[0]]
    for axis in nest.axes if group.serial_columns else ():
        if axis.block and axis.extent == extent and nest[axis.block[0]].parent == TOP:
            rows = nest.accumulating(axis.block[0], extent, axis.block)
            return _completed(nest, node.shape, {looped[0]: rows})
    return None
