"""Rewrite pending elementwise work so that it reads only some rows of its operands."""

from __future__ import annotations

from operator import attrgetter

from lazyjit.ir import builder, detectors
from lazyjit.ir.choices import chooses
from lazyjit.ir.nodes import IndexMap, Map, Node, View


def _is_masking(node: Node, mask: Node) -> bool:
    """Whether it is a choice by this mask, as is made to keep unselected elements from warning."""
    if type(node.op) is not Map or not chooses(node.op.formula.routine):
        return False
    own = node.operands[0]
    is_view = type(own.op) is View and type(mask.op) is View
    return own is mask or (is_view and own.op == mask.op and own.operands[0] is mask.operands[0])


def _inputs(node: Node, mask: Node) -> list[Node]:
    return [x.operands[1] if _is_masking(x, mask) else x for x in node.operands]


def _may_skip_rows(node: Node, mask: Node) -> bool:
    """Work from before the selection has to warn of all its elements."""
    if type(node.op) is not Map or not node.shape:
        return False
    if node.op.watch is None:
        return True
    if not all(_is_masking(x, mask) for x in node.operands):
        return False
    harmless = detectors.harmless(node.op.formula)
    return all(x.operands[2].op == builder.const(harmless, x.dtype).op for x in node.operands)


def maps_of(root: Node, mask: Node) -> list[Node]:
    """The elementwise work that ends in a node and is needed only under a mask, in order."""
    found: set[Node] = set()
    waiting = [root]
    while waiting:
        if (node := waiting.pop()) not in found and _may_skip_rows(node, mask):
            found.add(node)
            waiting += _inputs(node, mask)
    return sorted(found, key=attrgetter("serial"))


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
