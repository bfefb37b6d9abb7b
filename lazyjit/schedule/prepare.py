"""Rewrite a graph into the form that fusion expects.

Equal entries become one node, long reductions become two, and whatever must lie in memory is a
node that can. A node's `serial` is its position in the graph, and the `value` of data or of a
parameter is its number.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from math import prod
from operator import mul

from lazyjit.ir import casts
from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import (
    Call,
    Concat,
    Const,
    Data,
    Gather,
    IndexMap,
    Iota,
    Map,
    Node,
    Op,
    Param,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Update,
    View,
)
from lazyjit.ir.plan import Machine
from lazyjit.ir.scalar import DType
from lazyjit.schedule import limits
from lazyjit.schedule.affine import dense_strides, dot, identity, is_dense, replaced, through
from lazyjit.schedule.regions import Box, as_box, extents

FREE = (View, Param, Const, Iota)  # cost nothing to inline, so they are never stored
WRITES = (Update, Scatter)
IN_MEMORY = (Data, Reshape, Call, *WRITES)


@dataclass
class Program:
    """Nodes in order, the results among them, and the others that must be stored, with why."""

    nodes: list[Node] = field(default_factory=list)
    results: list[tuple[Node, Node | None]] = field(default_factory=list)
    stored: dict[Node, str | None] = field(default_factory=dict)


def size(node: Node) -> int:
    return prod(node.shape)


def viewed(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.operands[0]
    return node


def owner(node: Node) -> Node:
    """The node whose memory this one is."""
    while isinstance(node.op, Reshape):
        node = node.operands[0]
    return node


def is_columnwise(shape: Shape, axes: tuple[int, ...]) -> bool:
    """Whether the last long axis of a reduction's operand is one that it keeps."""
    long = [axis for axis, extent in enumerate(shape) if extent > limits.TINY]
    return bool(long) and long[-1] not in axes and any(axis in axes for axis in long)


def prepare(graph: Graph, machine: Machine) -> Program:
    rewriter = _Rewriter(machine)
    numbers: Counter[type] = Counter()
    nodes: list[Node] = []
    for position, (kind, op, operands, shape, dtype) in enumerate(graph.entries):
        rewriter.position = position
        if kind in (Data, Param):
            node = rewriter.fresh(op, (), shape, dtype, numbers[kind])
            numbers[kind] += 1
        else:
            node = rewriter.rewrite(op, tuple(nodes[k] for k in operands), shape, dtype)
        nodes.append(node)
    taken: set[Node] = set()
    for position, target, _ in graph.results:
        rewriter.position = position
        node = rewriter.result(nodes[position], taken)
        rewriter.program.results.append((node, None if target is None else nodes[target]))
    return rewriter.program


class _Rewriter:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.program = Program()
        self.position = 0
        self.known: dict[tuple[object, ...], Node] = {}
        self.depths: dict[Node, int] = {}  # how many writes a concatenation stands for

    def fresh(
        self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType, number: int = 0
    ) -> Node:
        node = Node(op, operands, shape, dtype, self.position, None, number)
        self.program.nodes.append(node)
        return node

    def shared(self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        key = (type(op), op, operands, shape, dtype)
        if key not in self.known:
            self.known[key] = self.fresh(op, operands, shape, dtype)
        return self.known[key]

    def copy(self, node: Node) -> Node:
        return self.fresh(Map(casts.cast(node.dtype, node.dtype)), (node,), node.shape, node.dtype)

    def in_memory(self, node: Node, reason: str | None) -> Node:
        if isinstance(node.op, FREE):
            node = self.copy(node)
        if not isinstance(node.op, IN_MEMORY):
            self.program.stored.setdefault(node, reason)
        return node

    def strided(self, node: Node, reason: str) -> Node:
        """The node as a view of memory."""
        source = viewed(node)
        if isinstance(source.op, FREE) or 2 * size(node) < size(source):
            return node if isinstance(source.op, IN_MEMORY) else self.in_memory(node, reason)
        self.in_memory(source, reason)
        return node

    def result(self, node: Node, taken: set[Node]) -> Node:
        if _only_reshapes(node) and isinstance(node.operands[0].op, (Call, *WRITES)):
            node = self.shared(Reshape(), node.operands, node.shape, node.dtype)
        if isinstance(owner(node).op, (Data, *FREE)) or owner(node) in taken:
            node = self.copy(node)
        taken.add(owner(node))
        self.program.stored[owner(node)] = None
        return node

    def rewrite(self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        match op:
            case Reshape():
                (source,) = operands
                if isinstance(source.op, Data) and not is_dense(source.shape, source.op.strides):
                    source = self.copy(source)
                operands = (self.in_memory(source, "a reshape merges its axes"),)
            case Call():
                operands = tuple(self.strided(x, f"{op.name} reads it") for x in operands)
            case Gather():
                operands = (self.strided(operands[0], "an index array reads it"), *operands[1:])
            case Update(region) if patched := self.as_pieces(*operands, region):
                return patched
            case Update() | Scatter():
                operands = (self.in_memory(operands[0], "a part of it is written"), *operands[1:])
            case Concat(axis) if len(operands) > limits.TINY:
                return self.piecemeal(operands, axis, shape, dtype)
            case Concat(axis):
                operands = tuple(self.like_siblings(x, operands, axis) for x in operands)
            case Reduce():
                return self.reduction(op, operands, shape)
        return self.shared(op, operands, shape, dtype)

    def as_pieces(self, base: Node, value: Node, region: IndexMap) -> Node | None:
        """A write to a value that is not stored yet, as a concatenation, if that saves a pass."""
        box = as_box(region, value.shape)
        if box is None or isinstance(base.op, IN_MEMORY) or base in self.program.stored:
            return None
        cut = [k for k, extent in enumerate(extents(box)) if extent < base.shape[k]]
        depth = self.depths.get(base, 0)
        tiny = prod(base.shape[k] for k in cut) <= limits.TINY and depth < limits.TINY
        if not tiny and (depth or 2 * size(value) <= size(base)):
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
                replaced(box, dimension, span) for span in ((0, start), (stop, length), (0, length))
            )
            parts = (self.sliced(base, before), joined, self.sliced(base, after))
            concat = Concat(dimension), tuple(filter(size, parts)), extents(box), base.dtype
            joined = self.shared(*concat)
        self.depths[joined] = depth + 1
        return joined

    def view(self, source: Node, index: IndexMap, shape: Shape) -> Node:
        return self.shared(View(index), (source,), shape, source.dtype)

    def sliced(self, source: Node, box: Box) -> Node:
        corner = tuple(start for start, _ in box)
        return self.view(source, IndexMap(corner, _unit_steps(len(box))), extents(box))

    def piecemeal(self, parts: tuple[Node, ...], axis: int, shape: Shape, dtype: DType) -> Node:
        """Join many parts by writing each in turn, which takes time in proportion to them."""
        rank = len(shape)
        zero = self.shared(Const(bytes(dtype.itemsize)), (), (), dtype)
        blank = self.view(zero, IndexMap((), ()), shape)
        joined, start = self.in_memory(blank, None), 0
        for part in parts:
            offsets = tuple(start * (k == axis) for k in range(rank))
            region = IndexMap(offsets, _unit_steps(rank))
            joined = self.fresh(Update(region), (joined, part), shape, dtype)
            start += part.shape[axis]
        return joined

    def like_siblings(self, part: Node, parts: tuple[Node, ...], axis: int) -> Node:
        """Give a slice of length 1 the step of a longer one, so that both peel to one kernel."""
        if part.shape[axis] != 1 or not isinstance(part.op, View):
            return part
        for other in parts:
            if other.shape[axis] > 1 and other is part.operands[0]:
                steps = _unit_steps(len(other.shape))
            elif other.shape[axis] > 1 and isinstance(other.op, View):
                if other.operands != part.operands:
                    continue
                steps = other.op.index.steps
            else:
                continue
            offsets, own = part.op.index
            rows = zip(own, steps, strict=True)
            index = IndexMap(offsets, tuple(replaced(a, axis, b[axis]) for a, b in rows))
            return self.view(part.operands[0], index, part.shape)
        return part

    def reduction(self, op: Reduce, operands: tuple[Node, ...], shape: Shape) -> Node:
        source, dtypes = operands[0].shape, op.reducer.dtypes
        op = op._replace(axes=tuple(sorted(op.axes)))
        long = [axis for axis in op.axes if source[axis] > limits.TINY]
        block = long and _block_length(source, op.axes, long[0], self.machine)
        if block:
            inner = tuple(axis for axis in op.axes if axis >= long[0])
            kept = tuple(1 if k in inner else extent for k, extent in enumerate(source))
            kept = replaced(kept, long[0], -(-source[long[0]] // block))
            operands = tuple(
                self.shared(Reduce(op.reducer, inner, which, block), operands, kept, dtype)
                for which, dtype in enumerate(dtypes)
            )
            self.program.stored.update(dict.fromkeys(operands))
        return self.shared(op, operands, shape, dtypes[op.which])


def _block_length(shape: Shape, axes: tuple[int, ...], axis: int, machine: Machine) -> int:
    """How much of `axis` to reduce at a time, or 0 for all of it."""
    length = shape[axis]
    results = prod(extent for k, extent in enumerate(shape) if k not in axes)
    if not prod(shape):
        return 0
    if is_columnwise(shape, axes):
        busy = results >= limits.SHORTEST_VECTOR * machine.busy_grid
        if length <= limits.TALLEST_STRIP and (busy or prod(shape) <= machine.block_elements):
            return 0
        if busy and results >= limits.MOST_PARTIAL_RESULTS // 2:
            return 0
        block = max(limits.FEWEST_BLOCK_ROWS, length * results // limits.MOST_PARTIAL_RESULTS)
    else:
        rows = prod(extent for k, extent in enumerate(shape[:axis]) if k not in axes)
        short = prod(shape) // results <= machine.block_elements
        if rows > 1 and (rows >= machine.busy_grid or short):
            return 0
        # Tiny axes do not count, so that sums over (n,) and over (n, 3) can share a kernel.
        width = prod(extent for extent in shape[axis + 1 :] if extent > limits.TINY)
        block = max(1, machine.block_elements // width)
    return min(block, -(-length // 2))  # always two blocks, so short arrays need no other kernel


def _unit_steps(rank: int) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(int(a == k) for k in range(rank)) for a in range(rank))


def _only_reshapes(node: Node) -> bool:
    if not isinstance(node.op, View) or size(node) != size(node.operands[0]):
        return False
    index = identity(node.shape)
    place = dot(through(node.op.index, index), dense_strides(node.operands[0].shape))
    return place == dot(index, dense_strides(node.shape))
