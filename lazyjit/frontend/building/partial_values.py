"""Values of which only the elements under a mask will ever be read."""

from __future__ import annotations

import numpy as np

from lazyjit import settings
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.pending.recording import current
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node

FEWEST_ELEMENTS = 1 << 15  # storing fewer takes less time than one more step does
_LEAST_COST = 24  # of an element, in additions; below it a masked store is no quicker
_DEEPEST_SEARCH = 64


def _leave(out: np.ndarray) -> None:
    """Let an array hold whatever its memory did."""


_UNSET = nodes.Call(nodes.Primitive("empty", _leave))


def _is_costly(node: Node) -> bool:
    cone, cost = [node], 0
    for member in cone:
        if isinstance(member.op, nodes.Map):
            cost += member.op.formula.routine.cost
            cone += [x for x in member.operands if x not in cone]
        if cost >= _LEAST_COST or len(cone) > _DEEPEST_SEARCH:
            return True
    return False


def confine(whole: Lazy, mask: Lazy) -> None:
    """Have a pending array, which nothing else reads, stored only where a mask of its rows is."""
    node = emit.contents(whole)
    # `verify` would compare the other elements too.
    if whole.size < FEWEST_ELEMENTS or node.shape != whole.shape or settings.current().verify:
        return
    if _is_costly(node):
        chosen = emit.node_of(emit.widened(mask, whole.ndim), shape=whole.shape)
        unset = builder.node(_UNSET, (), node.shape, node.dtype)
        stored = builder.update(unset, node, builder.identity(node.shape), chosen)
        current.recorder.write(whole._storage, stored)
