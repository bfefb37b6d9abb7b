"""Tell which nodes are *active*: which depend on the differentiated arguments."""

from __future__ import annotations

from dataclasses import dataclass

from lazyjit.ir import marks
from lazyjit.ir.nodes import Data, Map, Node

STOP = "stop"  # the label past which no dependence is followed
STORED = "stored"  # the label of an array in memory that is to look pending


@dataclass(eq=False, slots=True)
class Source:
    """A value at which a graph's backward pass ends: an argument, or an earlier graph's result."""

    owner: object  # tells apart the sources of nested gradients
    is_active: bool
    serial: int  # of the node that computed it
    segment: int = -1  # which of the tape's segments did so, if any
    position: int = -1  # and which of its entries


class Activity:
    """The active nodes of one gradient."""

    def __init__(self, start: int) -> None:
        self.owner = object()
        self.start = start  # no earlier node is active
        self.results: dict[int, Source] = {}  # by the serial of the data node that reads each
        self._known: dict[Node, bool] = {}

    def source_of(self, node: Node) -> Source | None:
        if type(node.op) is Data:
            return self.results.get(node.serial)
        label = marks.label_of(node)
        return label if type(label) is Source and label.owner is self.owner else None

    def forget(self) -> None:
        """Let go of the nodes that were asked about, and so of their arrays."""
        self._known.clear()

    def __contains__(self, root: Node) -> bool:
        known, stack = self._known, [root]
        while root not in known:
            node = stack[-1]
            if source := self.source_of(node):
                known[node] = source.is_active
            elif node.serial < self.start or node.dtype.kind == "b" or marks.label_of(node) is STOP:
                known[node] = False
            elif waiting := [x for x in node.operands if x not in known]:
                stack += waiting
                continue
            else:
                known[node] = any(known[x] and _passes_on(x, node) for x in node.operands)
            stack.pop()
        return known[root]


def _passes_on(operand: Node, node: Node) -> bool:
    """Rounding to an integer ends a dependence. A float's bits keep it, and have no derivative."""
    if node.dtype.kind in "fc" or operand.dtype.kind not in "fc":
        return True
    return type(node.op) is Map and node.op.formula.keeps_bits
