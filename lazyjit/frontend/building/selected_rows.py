"""Rewrite pending elementwise work so that it reads only some rows of its operands."""

from __future__ import annotations

from lazyjit.ir import builder
from lazyjit.ir.choices import chooses
from lazyjit.ir.nodes import IndexMap, Map, Node, View

_MOST_MAPS = 1000


def _is_same(a: Node, b: Node) -> bool:
    is_view = type(a.op) is View and type(b.op) is View
    return a is b or (is_view and a.op == b.op and a.operands[0] is b.operands[0])


def _inputs(node: Node, mask: Node) -> tuple[Node, ...]:
    """A map's operands, but for the choices that keep unselected elements from warning."""

    def chosen(x: Node) -> Node:
        while type(x.op) is Map and chooses(x.op.formula.routine) and _is_same(x.operands[0], mask):
            x = x.operands[1]
        return x

    return tuple(map(chosen, node.operands))


def maps_of(root: Node, mask: Node) -> list[Node] | None:
    """The elementwise work that ends in a node, in order, unless there is none or too much."""
    found = dict.fromkeys([root] * (type(root.op) is Map))
    for node in (waiting := list(found)):
        new = [x for x in _inputs(node, mask) if type(x.op) is Map and x.shape and x not in found]
        found |= dict.fromkeys(new)
        waiting += dict.fromkeys(new)
        if len(found) > _MOST_MAPS:
            return None
    return sorted(found, key=lambda node: node.serial) or None


def at_rows(maps: list[Node], mask: Node, indices: list[Node]) -> Node:
    """The last of these maps, at the indices of leading axes. The mask is true at all of them."""
    rank, done = len(indices), dict[Node, Node]()
    shape = indices[0].shape + mask.shape[rank:]

    def read(node: Node) -> Node:
        if node in done or not node.shape:
            return done.get(node, node)
        if type(node.op) is View and not any(any(row[:rank]) for row in node.op.index.steps):
            steps = tuple((0, *row[rank:]) for row in node.op.index.steps)
            return builder.view(node.operands[0], IndexMap(node.op.index.offsets, steps), shape)
        return builder.gather(node, indices)

    for node in maps:
        operands = tuple(map(read, _inputs(node, mask)))
        if not any(x.shape for x in operands):
            operands = builder.broadcast(operands[0], shape), *operands[1:]
        # It keeps its line, for its warnings.
        done[node] = builder.node(node.op, operands, shape, node.dtype)._replace(site=node.site)
    return done[maps[-1]]
