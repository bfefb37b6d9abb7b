"""Errors that depend on data: prove that they cannot happen, or else record a check."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend import boundary, values
from lazyjit.frontend.proxies import Lazy
from lazyjit.frontend.recording import current
from lazyjit.ir import builder, nodes, reducers
from lazyjit.ir.formula import Formula
from lazyjit.ir.nodes import Node
from lazyjit.ir.scalar import DType, Scalar, where

Bounds = tuple[int, int]

DEEPEST_PROOF = 8  # index arithmetic is seldom nested deeper, and each level doubles the work
MOST_INSPECTED = 4096  # elements of a constant whose range is worth looking at
_INDEX, _UNSIGNED = builder.INDEX, np.dtype(np.uint64)


def _corners(operation: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    def combine(a: Bounds, b: Bounds) -> Bounds:
        results = [operation(x, y) for x in a for y in b]
        return min(results), max(results)

    return combine


def _bits_of_both(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, (1 << max(a + b).bit_length()) - 1) if min(a + b) >= 0 else None


_BOUNDS_OF: dict[str, Callable[..., Bounds | None]] = {
    "add": _corners(int.__add__),
    "subtract": _corners(int.__sub__),
    "multiply": _corners(int.__mul__),
    "minimum": _corners(min),
    "maximum": _corners(max),
    "clip": lambda x, low, high: _corners(min)(_corners(max)(x, low), high),
    "where": lambda _, a, b: (min(a + b), max(a + b)),
    "astype": lambda x: x,
    "remainder": lambda _, n: (0, n[1] - 1) if n[0] > 0 else None,
    "floor_divide": lambda x, n: _corners(int.__floordiv__)(x, n) if n[0] > 0 else None,
    "right_shift": lambda x, n: _corners(int.__rshift__)(x, n) if n[0] >= 0 else None,
    "left_shift": lambda x, n: _corners(int.__lshift__)(x, n) if 0 <= n[0] <= n[1] < 64 else None,
    "bitwise_or": _bits_of_both,
    "bitwise_xor": _bits_of_both,
    "bitwise_and": lambda _, mask: (0, mask[1]) if mask[0] >= 0 else None,
}


@cache
def limits(dtype: DType) -> Bounds:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def bounds(value: Lazy) -> Bounds:
    """The least and greatest that an integer or bool array can hold, whatever the inputs are."""
    node = values.node_of(value) if value._form.part else values.contents(value)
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
        case nodes.Data() if id(node.value) in recorder.constants:
            small = 0 < node.value.size <= MOST_INSPECTED
            return (int(node.value.min()), int(node.value.max())) if small else None
        case nodes.Iota():
            return 0, node.shape[0] - 1
        case nodes.View() | nodes.Reshape() | nodes.Gather():
            return _bounds(node.operands[0], depth + isinstance(node.op, nodes.View))
        case nodes.Reduce(reducer, which=1) if reducer.name in ("argmin", "argmax"):
            return _bounds(node.operands[1], depth)
        case nodes.Reduce(reducer, axes) if reducer.ufunc is np.add:
            count = prod(node.operands[0].shape[axis] for axis in axes)
            return _BOUNDS_OF["multiply"](_bounds(node.operands[0], depth), (count, count))
        case nodes.Concat() if len(node.operands) <= DEEPEST_PROOF:
            ends = [end for part in node.operands for end in _bounds(part, depth // 2)]
            return min(ends), max(ends)
        case nodes.Call("argsort" | "argpartition" | "lexsort"):
            return 0, max(node.shape) - 1
        case nodes.Map(formula) if all(operand.dtype.kind in "biu" for operand in node.operands):
            # A formula that is specialised on its right operand is named as `remainder(8)`.
            name, _, literal = formula.name.rstrip(")").partition("(")
            if name in _BOUNDS_OF:
                known = [(int(literal),) * 2] if literal else []
                return _BOUNDS_OF[name](*(_bounds(x, depth) for x in node.operands), *known)
    return None


def extremes(value: Any, mask: Any = None) -> Bounds:
    """The least of some integers and 0, and the greatest of them and -1. The graph runs now."""
    recorder = current.recorder
    # Without hooks, the user's code may write an array between two syncs.
    known = recorder.ranges if recorder.listener.hooked and mask is None else {}
    found = known.get((values.contents(value).serial, value._form))
    if found is None:
        wide, where = values.cast(value, _INDEX), True if mask is None else mask
        ends = values.as_lazy([wide.min(initial=0, where=where), wide.max(initial=-1, where=where)])
        del wide  # the sync would store it
        found = tuple(boundary.peek(ends, "a length depends on the largest value").tolist())
        known[values.contents(value).serial, value._form] = found
    return found


def check(value: Lazy, ufunc: np.ufunc, judge: Callable[[Any], None]) -> None:
    """Have the next sync give `judge` the reduction of a whole array by a ufunc."""
    if value.size:
        node = values.node_of(value, value._form.order)
        reducer = reducers.of_ufunc(ufunc, node.dtype)
        if node.shape and reducer:
            node = builder.reshape(builder.reduce(reducer, (node,), tuple(range(value.ndim))), ())
        current.recorder.check(node, judge)


def require(condition: Lazy, error: type[Exception], message: str) -> None:
    """Raise an error, by the next sync, unless all of a bool array holds."""
    check(condition, np.logical_and, partial(_raise_unless, error, message))


def require_not_negative(value: Any, message: str) -> None:
    if bounds(value)[0] < 0:
        require(value >= 0, ValueError, message)


def confined(index: Any, length: int, mode: Any, message: str) -> Any:
    """Integers from 0 to under `length`, made so or checked as a `mode=` argument asks."""
    index = values.cast(index, _INDEX)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode={mode!r} is not understood")
    low, high = bounds(index)
    if low >= 0 and high < length:
        return index
    if mode == "raise":
        require((index >= 0) & (index < length), ValueError, message)
    return index % length if mode == "wrap" else np.clip(index, 0, length - 1)


def _raise_unless(error: type[Exception], message: str, holds: Any) -> None:
    if not holds:
        raise error(message)


def _wrapped(index: Scalar, length: Scalar) -> tuple[Scalar, Scalar]:
    position = where(index < 0, index + length, index)
    return position, position.bitcast(_UNSIGNED) < length.bitcast(_UNSIGNED)


def _position(index: Scalar, length: Scalar) -> Scalar:
    position, valid = _wrapped(index, length)
    return where(valid, position, 0)


def _offender(index: Scalar, length: Scalar) -> Scalar:
    return where(_wrapped(index, length)[1], 0, index.bitcast(_UNSIGNED))


_POSITION = Formula(
    "position", (_INDEX, _INDEX), _INDEX, _position,
    lambda i, n: np.where((i >= -n) & (i < n), i % n, 0),
)  # fmt: skip
_OFFENDER = Formula(
    "offender", (_INDEX, _INDEX), _UNSIGNED, _offender,
    lambda i, n: np.where((i >= -n) & (i < n), 0, i).astype(_UNSIGNED),
)  # fmt: skip


def positions(index: Lazy, axis: int, length: int) -> Any:
    """An index array as int64 positions that are safe to use, checked to be in bounds."""
    if not length:
        raise IndexError("the indexed axis is empty")
    low, high = bounds(index)
    if low >= 0 and high < length:
        return values.cast(index, _INDEX)
    checked, subject = (
        current.recorder.checked,
        (values.contents(index).serial, index._form, length),
    )
    if (low < -length or high >= length) and subject not in checked:
        checked.add(subject)
        # Zero is in bounds, so any other maximum is an offending index.
        offenders = values.mapped(_OFFENDER, index, length)
        check(offenders, np.maximum, partial(_raise_for_offender, axis, length))
    return values.mapped(_POSITION, index, length)


def _raise_for_offender(axis: int, length: int, offender: Any) -> None:
    if offender:
        index = offender.astype(_INDEX)
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
