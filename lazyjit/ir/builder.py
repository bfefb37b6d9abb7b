"""Make nodes. Nothing else does, so every node has a serial number and knows its site."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lazyjit.events import Site
from lazyjit.ir import nodes
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Formula, Reducer
from lazyjit.ir.nodes import IndexMap, Node, Op, Shape
from lazyjit.ir.scalar import DType, Numeric
from lazyjit.ir.strides import dense_strides

INDEX: DType = np.dtype(np.int64)
CACHED_MAPS = 4096  # far more distinct views than a program's loop body holds


class _Recording(threading.local):
    site: Site | None = None


recording = _Recording()  # the operation that this thread is recording, if any
_serials = itertools.count()
_new = tuple.__new__  # a third of the time of Node(...)
_PARAM = nodes.Param()


def node(op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType, value: Any = None) -> Node:
    return _new(Node, (op, operands, shape, dtype, next(_serials), recording.site, value))


def data(array: Any) -> Node:
    itemsize = array.dtype.itemsize
    # NumPy leaves the stride of a one-element axis open, and it must not split the caches.
    strides = [
        s // itemsize if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)
    ]
    return node(nodes.Data(tuple(strides)), (), array.shape, array.dtype, array)


def param(value: Numeric, dtype: DType) -> Node:
    return node(_PARAM, (), (), dtype, dtype.type(value))


def const(value: Any, dtype: DType) -> Node:
    return node(nodes.Const(dtype.type(value).tobytes()), (), (), dtype)


def iota(length: int) -> Node:
    return node(nodes.Iota(), (), (length,), INDEX)


def mapped(
    formula: Formula, operands: tuple[Node, ...], shape: Shape, watch: Watch | None = None
) -> Node:
    op = _new(nodes.Map, (formula, watch))
    return _new(Node, (op, operands, shape, formula.output, next(_serials), recording.site, None))


@lru_cache(CACHED_MAPS)
def locate(source: Shape, shape: Shape, steps: tuple[int, ...], offset: int) -> IndexMap | None:
    """The map that reads a C-ordered source as these strides do, if one is affine in its axes."""
    dense = dense_strides(source)

    def unravel(position: int) -> list[int]:
        return [position // step % extent for step, extent in zip(dense, source, strict=True)]

    first = unravel(offset)
    seconds = [unravel(offset + s) if n > 1 else first for n, s in zip(shape, steps, strict=True)]
    rows = tuple(tuple(second[a] - start for second in seconds) for a, start in enumerate(first))
    for start, row, extent in zip(first, rows, source, strict=True):
        reach = [step * (n - 1) for step, n in zip(row, shape, strict=True)]
        lowest, highest = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        if start + lowest < 0 or start + highest >= extent:
            return None
    return IndexMap(tuple(first), rows)


@lru_cache(CACHED_MAPS)
def identity(shape: Shape) -> IndexMap:
    axes = range(len(shape))
    rows = tuple(tuple(int(a == k and shape[a] > 1) for k in axes) for a in axes)
    return IndexMap((0,) * len(shape), rows)


@lru_cache(CACHED_MAPS)
def _compose(inner: IndexMap, outer: IndexMap, rank: int) -> IndexMap:
    def dot(row: Sequence[int], column: Sequence[int]) -> int:
        return sum(a * b for a, b in zip(row, column, strict=True))

    columns = [[row[k] for row in outer.steps] for k in range(rank)]
    return IndexMap(
        tuple(start + dot(row, outer.offsets) for start, row in zip(*inner, strict=True)),
        tuple(tuple(dot(row, column) for column in columns) for row in inner.steps),
    )


def view(source: Node, index: IndexMap, shape: Shape) -> Node:
    if isinstance(source.op, nodes.View):
        index, source = _compose(source.op.index, index, len(shape)), source.operands[0]
    if shape == source.shape and index == identity(shape):
        return source
    return node(nodes.View(index), (source,), shape, source.dtype)


def broadcast(scalar: Node, shape: Shape) -> Node:
    return view(scalar, IndexMap((), ()), shape)


def empty(shape: Shape, dtype: DType) -> Node:
    """A value with no elements, which needs no operand."""
    return broadcast(const(0, dtype), shape)


def reshape(source: Node, shape: Shape) -> Node:
    """A view where that is affine, because a `Reshape` makes the scheduler store its operand."""
    if shape == source.shape:
        return source
    if 0 in shape:
        return empty(shape, source.dtype)
    if isinstance(source.op, nodes.Reshape):
        return reshape(source.operands[0], shape)
    if isinstance(source.op, nodes.View) and not source.operands[0].shape:
        return broadcast(source.operands[0], shape)
    index = locate(source.shape, shape, dense_strides(shape), 0)
    if index is None:
        return node(nodes.Reshape(), (source,), shape, source.dtype)
    return view(source, index, shape)


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    if len(parts) == 1:
        return first
    length = sum(part.shape[axis] for part in parts)
    shape = first.shape[:axis] + (length,) + first.shape[axis + 1 :]
    return node(nodes.Concat(axis), tuple(parts), shape, first.dtype)


def reduce(
    reducer: Reducer,
    operands: tuple[Node, ...],
    axes: Shape,
    which: int = 0,
    watch: Watch | None = None,
) -> Node:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(operands[0].shape))
    return node(
        nodes.Reduce(reducer, axes, which, 0, watch), operands, shape, reducer.dtypes[which]
    )


def scan(reducer: Reducer, source: Node, axis: int, watch: Watch | None = None) -> Node:
    return node(nodes.Scan(reducer, axis, watch), (source,), source.shape, source.dtype)


def gather(source: Node, indices: Sequence[Node]) -> Node:
    shape = indices[0].shape + source.shape[len(indices) :]
    return node(nodes.Gather(), (source, *indices), shape, source.dtype)


def update(
    base: Node, value: Node, region: IndexMap, mask: Node | None = None, part: int | None = None
) -> Node:
    operands = (base, value) if mask is None else (base, value, mask)
    return node(nodes.Update(region, mask is not None, part), operands, base.shape, base.dtype)


def scatter(
    base: Node,
    value: Node,
    indices: Sequence[Node],
    reducer: Reducer | None,
    watch: Watch | None = None,
    region: IndexMap | None = None,
    mask: Node | None = None,
) -> Node:
    operands = (base, value, *indices) if mask is None else (base, value, *indices, mask)
    op = nodes.Scatter(reducer, watch, region, mask is not None)
    return node(op, operands, base.shape, base.dtype)
