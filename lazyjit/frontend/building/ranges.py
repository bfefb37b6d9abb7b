"""Prove the range of integers from the nodes that compute them."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Bounds, limits
from lazyjit.frontend.pending.recording import current
from lazyjit.ir import nodes
from lazyjit.ir.nodes import Node

DEEPEST_PROOF = 8  # index arithmetic is seldom nested deeper, and each level doubles the work
MOST_INSPECTED = 4096  # elements of a constant whose range is worth looking at


def _corners(operation: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    def combine(a: Bounds, b: Bounds) -> Bounds:
        results = [operation(x, y) for x in a for y in b]
        return min(results), max(results)

    return combine


def _bits_of_both(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, (1 << max(a + b).bit_length()) - 1) if min(a + b) >= 0 else None


_BOUNDS_OF: dict[np.ufunc | None, Callable[..., Bounds | None]] = {
    np.add: _corners(int.__add__),
    np.subtract: _corners(int.__sub__),
    np.multiply: _corners(int.__mul__),
    np.minimum: _corners(min),
    np.maximum: _corners(max),
    np.remainder: lambda _, n: (0, n[1] - 1) if n[0] > 0 else None,
    np.floor_divide: lambda x, n: _corners(int.__floordiv__)(x, n) if n[0] > 0 else None,
    np.right_shift: lambda x, n: _corners(int.__rshift__)(x, n) if n[0] >= 0 else None,
    np.left_shift: lambda x, n: _corners(int.__lshift__)(x, n) if 0 <= n[0] <= n[1] < 64 else None,
    np.bitwise_or: _bits_of_both,
    np.bitwise_xor: _bits_of_both,
    np.bitwise_and: lambda _, mask: (0, mask[1]) if mask[0] >= 0 else None,
}


def of_node(node: Node) -> Bounds:
    """The least and greatest that an integer or bool node can hold, whatever the inputs are."""
    return _bounds(node, DEEPEST_PROOF)


def _bounds(node: Node, depth: int) -> Bounds:
    if node.dtype.kind == "b":
        return 0, 1
    least, greatest = limits(node.dtype)
    found = _derived_bounds(node, depth - 1) if depth else None
    fits = found is not None and least <= found[0] and found[1] <= greatest
    return found if found and fits else (least, greatest)


def _derived_bounds(node: Node, depth: int) -> Bounds | None:
    recorder = current.recorder
    match node.op:
        case nodes.Const(bits):
            return (int(np.frombuffer(bits, node.dtype)[0]),) * 2
        case nodes.Param() if node not in recorder.listener.symbols:
            return (int(node.value),) * 2
        case nodes.Data() if id(node.value) in recorder.bindings.constants:
            small = 0 < node.value.size <= MOST_INSPECTED
            return (int(node.value.min()), int(node.value.max())) if small else None
        case nodes.Iota():
            return 0, node.shape[0] - 1
        case nodes.View() | nodes.Reshape() | nodes.Gather():
            return _bounds(node.operands[0], depth + isinstance(node.op, nodes.View))
        case nodes.Reduce(reducer, which=1) if reducer.finds_position:
            return _bounds(node.operands[1], depth)
        case nodes.Reduce(reducer, axes) if reducer.ufunc is np.add:
            count = prod(node.operands[0].shape[axis] for axis in axes)
            return _BOUNDS_OF[np.multiply](_bounds(node.operands[0], depth), (count, count))
        case nodes.Concat() if len(node.operands) <= DEEPEST_PROOF:
            ends = [end for part in node.operands for end in _bounds(part, depth // 2)]
            return min(ends), max(ends)
        case nodes.Call(primitive=primitive) if primitive.gives_positions:
            return 0, max(node.shape) - 1
        case nodes.Map(formula) if all(operand.dtype.kind in "biu" for operand in node.operands):
            if combine := formula.bounds or _BOUNDS_OF.get(formula.ufunc):
                known = [] if formula.constant is None else [(int(formula.constant),) * 2]
                return combine(*(_bounds(x, depth) for x in node.operands), *known)
    return None
