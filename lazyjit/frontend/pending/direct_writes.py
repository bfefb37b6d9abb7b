"""Find whether a write at a run-time place can be made in the pass that computes its value.

The scheduler cannot tell where two such places lie, so it would store the value first.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lazyjit.frontend.pending.listener import Listener
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import IndexMap, Node, Shape
from lazyjit.ir.strides import reach_of
from lazyjit.structs import TupleStruct

# Copying fewer elements than this costs too little to be worth a guard, and a second replay.
FEWEST_GUARDED = 2048
_MOST_VISITED = 256  # nodes, which keeps the time for a graph linear
_COMPLETE_BEFORE = (nodes.Reduce, nodes.Scan, nodes.Call, nodes.Scatter)


class _Access(TupleStruct):
    """Elements of an array: `index` takes the positions, and then an index of `shape`."""

    index: IndexMap  # type: ignore[assignment]
    positions: Sequence[Node]
    shape: Shape

    def along(self, axis: int) -> tuple[list[tuple[Node, int]], int, int]:
        """On an axis of the array: the positions that move it, with their steps, and its span."""
        offset, steps, count = self.index.offsets[axis], self.index.steps[axis], len(self.positions)
        low, high = reach_of(self.shape, steps[count:])
        terms = [term for term in zip(self.positions, steps, strict=False) if term[1]]
        return terms, offset + low, offset + high


def is_direct(scatter: Node, origin: Node, listener: Listener) -> bool:
    """Whether it meets the condition of `Scatter.is_direct`. Its base is `origin`, reshaped."""
    assert isinstance(scatter.op, nodes.Scatter) and scatter.op.region
    _, value, *rest = scatter.operands
    masks = [rest.pop()] if scatter.op.is_masked else []
    write = _Access(scatter.op.region, rest, value.shape)
    reads = _other_reads(write, [value, *masks], origin, scatter.shape)
    if not reads:
        return reads is not None
    is_worthwhile = prod(value.shape) >= FEWEST_GUARDED
    return is_worthwhile and all(_are_apart(write, read, listener) for read in reads)


def _may_be(node: Node, origin: Node) -> bool:
    """Whether they may share memory, as equal computations do."""
    if type(node.op) is nodes.Data or type(origin.op) is nodes.Data:
        return node is origin or (type(node.op) is nodes.Reshape and node.operands[0] is origin)
    return node.dtype == origin.dtype and prod(node.shape) == prod(origin.shape)


def _other_reads(
    write: _Access, roots: list[Node], origin: Node, shape: Shape
) -> list[_Access] | None:
    """The reads of the base, but for those of the element being written. None if any is unknown."""
    reads = []
    pending = [(root, True) for root in roots]  # with whether it is read at the write's own index
    seen = set(pending)
    for node, is_aligned in pending:
        operands, kind = node.operands, type(node.op)
        if len(pending) > _MOST_VISITED or _may_be(node, origin):
            return None
        source, positions = (operands[0], operands[1:]) if kind is nodes.Gather else (node, ())
        index = builder.identity(source.shape)
        if isinstance(source.op, nodes.View):
            index, source = source.op[0], source.operands[0]
        if _may_be(source, origin):
            if source.shape != shape or any(type(x.op) is not nodes.Param for x in positions):
                return None
            read = _Access(index, list(positions), node.shape)
            reads += [] if is_aligned and read == write else [read]
        elif not isinstance(node.op, _COMPLETE_BEFORE):
            for operand in operands:
                item = operand, is_aligned and kind is nodes.Map and operand.shape == node.shape
                if item not in seen:
                    seen.add(item)
                    pending.append(item)
    return reads


def _are_apart(write: _Access, read: _Access, listener: Listener) -> bool:
    """Whether they miss each other on the first axis along which the write moves. It is guarded."""
    for axis in range(len(write.index.offsets)):
        written, start, stop = write.along(axis)
        if written:
            terms, low, high = read.along(axis)
            terms += [(position, -step) for position, step in written]
            distance = [(listener.symbols.get(x, int(x.value)), step) for x, step in terms]
            return not listener.indices.is_within(distance, range(start - high + 1, stop - low))
    return False
