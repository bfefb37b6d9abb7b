"""The scheduler's working form of a graph, and the queries on its nodes that all passes share.

A node's `serial` is its position in the graph, and the `value` of data or of a parameter is its
number. That of a watched node lists the positions whose faults are its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod

from lazyjit.ir.graph import Entry
from lazyjit.ir.nodes import (
    Call,
    Const,
    Data,
    Iota,
    Node,
    Op,
    Param,
    Reshape,
    Scatter,
    Shape,
    Update,
    View,
    watch_of,
)
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import is_dense

Box = tuple[tuple[int, int], ...]  # a start and a stop for each dimension

FREE = (View, Param, Const, Iota)  # cost nothing to inline, so they are never stored
WRITES = (Update, Scatter)
IN_MEMORY = (Data, Reshape, Call, *WRITES)


@dataclass
class Dag:
    """Nodes in order, the results among them, and the others that must be stored, with why."""

    nodes: list[Node] = field(default_factory=list)
    results: list[tuple[Node, Node | None]] = field(default_factory=list)
    stored: dict[Node, str | None] = field(default_factory=dict)
    # The versions of targets that are partly written: each one's target, and its fence's boxes.
    fenced: dict[Node, tuple[Node, list[Box] | None]] = field(default_factory=dict)
    position: int = 0  # of the graph's entry that new nodes stand for
    _known: dict[tuple[object, ...], Node] = field(default_factory=dict)

    def has_gaps(self, node: Node) -> bool:
        """Whether the node lies in an input that is not dense."""
        home = self.fenced.get(node, (node,))[0]
        return isinstance(home.op, Data) and not is_dense(home.shape, home.op.strides)

    def fresh(
        self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType, number: int = 0
    ) -> Node:
        value = [self.position] if watch_of(op) else number
        node = Node(op, operands, shape, dtype, self.position, None, value)
        self.nodes.append(node)
        return node

    def shared(self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        """The node that computes this, which is new only if none does yet."""
        key = (type(op), op, operands, shape, dtype)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self.fresh(op, operands, shape, dtype)
        elif watch_of(op):
            node.value.append(self.position)
        return node


def size(node: Node) -> int:
    return prod(node.shape)


def bytes_of(value: Node | Entry) -> int:
    return prod(value.shape) * value.dtype.itemsize


def viewed(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.operands[0]
    return node


def owner(node: Node) -> Node:
    """The node whose memory this one is."""
    while isinstance(node.op, Reshape):
        node = node.operands[0]
    return node


def spans(node: Node, dimension: int) -> Iterator[tuple[int, int]]:
    """Where each part of a concatenation starts and stops."""
    return pairwise(accumulate((part.shape[dimension] for part in node.operands), initial=0))
