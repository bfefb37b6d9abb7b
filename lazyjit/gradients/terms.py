"""The terms in which the backward pass is written: nodes, as lazy arrays of a scratch recorder."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.pending.errors import Judge
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir import builder
from lazyjit.ir.complex import Number, choose
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.maths.order import truth
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.scalar import DType

Term = Any  # a lazy array, which NumPy's stubs would take for an `ndarray`


class Gaps(IntEnum):
    """Why some elements of a cotangent are zero whatever the values that they meet."""

    NONE = 0
    CLAMPED = 1  # a maximum or a bound passed them over, so those values may be infinite
    UNSELECTED = 2  # a mask, an index or a write left them out, so those values may be anything


class Cotangent(NamedTuple):
    """The derivative of the objective with respect to a node, in that node's shape and dtype."""

    node: Node
    gaps: Gaps = Gaps.NONE


class NoDerivative(Exception):
    """A rule cannot differentiate this form of its operation."""


class Scratch(Recorder):
    """A recorder that only makes nodes. Nothing in it syncs, falls back, warns or raises."""

    def __init__(self) -> None:
        super().__init__(current.recorder.listener)
        self.is_in_rule = True
        self.conditions: list[Node] = []  # what would have raised an error, had it been false

    def __enter__(self) -> Scratch:
        watches.SILENT.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        watches.SILENT.__exit__()

    def sync(self, wanted: Iterable[Storage], reason: str, **_: bool) -> None:
        raise Unsupported(reason)

    def check(self, node: Node, judge: Judge) -> None:
        if node.dtype.kind == "b":
            self.conditions.append(node)


def term(node: Node) -> Term:
    return emit.fresh(node)


def node_of(value: Term, shape: Shape, dtype: DType) -> Node:
    """A term as the cotangent of a value of this shape and dtype, which may have been broadcast."""
    value = as_lazy(value)
    if value.dtype.kind == "c" and dtype.kind != "c":
        value = value.real
    if value.shape != shape:
        if (extra := value.ndim - len(shape)) > 0:
            value = value.sum(tuple(range(extra)))
        if spread := tuple(k for k in range(-value.ndim, 0) if shape[k] == 1 != value.shape[k]):
            value = value.sum(spread, keepdims=True)
    return emit.node_of(emit.cast(value, dtype), shape=shape)


def filled(value: complex, shape: Shape, dtype: DType) -> Node:
    return builder.broadcast(builder.const(value, dtype), shape)


def along(axis: int, start: int | None, stop: int | None, step: int = 1) -> tuple[slice, ...]:
    """The subscript that slices one axis."""
    return (*[slice(None)] * axis, slice(start, stop, step))


def resized(value: Term, axis: int, length: int) -> Term:
    """An array cut to a length along one axis, or padded with zeros."""
    missing = length - value.shape[axis]
    if missing <= 0:
        return value[along(axis, 0, length)]
    shape = (*value.shape[:axis], missing, *value.shape[axis + 1 :])
    return np.concatenate([value, emit.filled(0, shape, value.dtype)], axis)


@interning
def _guarded_product(dtype: DType, is_mutual: bool) -> Formula:
    """`a * b`, but 0 wherever `a` is 0, even if `b` is not finite. If mutual, the reverse too."""

    def body(a: Number, b: Number) -> Number:
        product = choose(truth(a), a * b, a)
        return choose(truth(b), product, b) if is_mutual else product

    def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where((a == 0) | (is_mutual & (b == 0)), 0, a * b)

    def derivative(a: Term, b: Term, _: Term) -> Any:
        return (lambda c: _guarded(c, b, is_mutual)), (lambda c: _guarded(c, a, True))

    name = "mutually_guarded_product" if is_mutual else "guarded_product"
    return Formula(name, (dtype, dtype), dtype, body, reference, derivative=derivative)


def _guarded(a: Term, b: Term, is_mutual: bool) -> Term:
    return emit.mapped(_guarded_product(np.result_type(a.dtype, b.dtype), is_mutual), a, b)


def scaled(cotangent: Term, factor: Term, gaps: Gaps) -> Term:
    """A cotangent times a partial derivative, which may be anything in the cotangent's gaps."""
    return _guarded(cotangent, factor, False) if gaps else cotangent * factor
