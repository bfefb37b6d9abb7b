"""Move a reshape below the elementwise operations that lead to it, so that they still fuse."""

from __future__ import annotations

from collections import Counter

from lazyjit.ir.nodes import IndexMap, Map, Node, Reshape, Shape, View, watch_of
from lazyjit.schedule.analysis.dag import IN_MEMORY, Dag, owner

_MOST_MOVED = 64  # operations for one reshape, which keeps the time for a graph linear


def reshaped_inside(dag: Dag, top: Node, shape: Shape, uses: Counter[int]) -> Node | None:
    """`top` recomputed in the new shape, or None if other nodes use its intermediate values."""
    inside, leaves, stack = Counter([top]), set(), [top]
    while stack:
        node = stack.pop()
        if isinstance(node.op, Map) and node.shape and node not in dag.stored:
            stack += (x for x in dict.fromkeys(node.operands) if x not in inside)
            inside.update(node.operands)
        elif _can_reshape(dag, node):
            leaves.add(node)
        else:
            return None
        if len(inside) > _MOST_MOVED:
            return None
    if any(uses[node.serial] > count for node, count in inside.items() if node not in leaves):
        return None
    moved: dict[Node, Node] = {}

    def move(node: Node) -> Node:
        if node in moved:
            return moved[node]
        if node not in leaves:
            new = dag.shared(node.op, tuple(map(move, node.operands)), shape, node.dtype)
            if watch_of(node.op):
                new.value[-1:] = node.value
        elif not node.shape:
            new = node
        elif isinstance(node.op, View):
            new = dag.shared(View(IndexMap((), ())), node.operands, shape, node.dtype)
        elif owner(node).shape == shape:
            new = owner(node)
        else:
            new = dag.shared(Reshape(), (owner(node),), shape, node.dtype)
        moved[node] = new
        return new

    return move(top)


def _can_reshape(dag: Dag, node: Node) -> bool:
    """Whether the node can take another shape at no cost: it is dense in memory, or a scalar."""
    if dag.has_gaps(node):
        return False
    if isinstance(node.op, View):
        return not node.shape or not node.operands[0].shape
    return not node.shape or isinstance(node.op, IN_MEMORY) or node in dag.stored
