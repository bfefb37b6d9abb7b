"""Emit the nodes that rules are made of: read, cast, map, join and write lazy values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes, Layout, Reader
from lazyjit.frontend.arrays.proxies import (
    LAZY_TYPES,
    Lazy,
    LazyArray,
    LazyScalar,
    Selection,
    current_value,
)
from lazyjit.frontend.building import watches
from lazyjit.frontend.concrete.ndarrays import LARGEST, overflows, supported
from lazyjit.frontend.pending.recording import current, recorder_of
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.ir import builder, casts, detectors, faults, nodes
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Formula
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.scalar import BOOL, DType

Kind: TypeAlias = Layout | type  # all that an operand's dtype, shape and layout depend on


def kind(value: Any) -> Kind:
    if type(value) in LAZY_TYPES:
        layout: Layout = value._layout
        return layout
    return type(current_value(value))


def param(value: Any, dtype: DType) -> Node:
    number = current_value(value)
    if (largest := LARGEST.get(dtype)) and overflows(number, largest):  # the graph warns of it
        return _converted(param(value, np.promote_types(dtype, np.float64)), dtype)
    node = builder.param(number, dtype)
    if number is not value:
        current.recorder.listener.symbols[node] = value
    return node


def contents(value: Lazy) -> Node:
    """The node of the whole storage under a value."""
    storage = value._storage
    if storage.owner is not current.recorder:
        raise Unsupported("an operand was recorded by another thread or call")
    return storage.node if storage.loan is None else storage.loan(storage)


def node_of(value: Lazy, order: Axes | None = None, shape: Shape | None = None) -> Node:
    """The value as it is now, broadcast to `shape` and with its axes in `order`.

    A sync may overwrite the memory that the node reads, so only a lazy value may keep it past one.
    """
    shape = value._layout.shape if shape is None else shape
    read = layouts.reader(value._layout, shape, order or layouts.c_order(len(shape)))
    return read(contents(value)) if read else contents(value)


def fresh(node: Node, order: Axes | None = None) -> Any:
    """A new array, whose axes `order` are those of the node."""
    layout = layouts.dense(node.dtype, node.shape, order)
    return LazyArray(current.recorder.store(builder.reshape(node, layout.extent), layout), layout)


def unflattened(value: Lazy) -> Any:
    """The same elements in C order, under the shape in which they need not be stored first."""
    node = node_of(value)
    if isinstance(node.op, nodes.Reshape) and not isinstance(node.operands[0].op, nodes.Data):
        return fresh(node.operands[0])
    return value


def decayed(value: Any) -> Any:
    """The scalar that NumPy returns in place of a 0-d array."""
    if type(value) is not LazyArray or value._layout.shape:
        return value
    layout = layouts.dense(value.dtype, ())
    return LazyScalar(current.recorder.store(node_of(value), layout), layout)


def filled(value: Any, shape: Shape, dtype: DType, order: Axes | None = None) -> Any:
    """A new array that holds one of a rule's own constants."""
    extent = layouts.permute(shape, order) if order else shape
    return fresh(builder.broadcast(builder.const(value, dtype), extent), order)


def iota(length: int, axis: int = 0, rank: int = 1) -> Any:
    """`np.arange(length)`, along one axis of several."""
    shape = tuple(length if k == axis else 1 for k in range(rank))
    node = builder.reshape(builder.iota(length), shape)
    return fresh(node if length else builder.empty(shape, node.dtype))


def copied(value: Lazy, dtype: DType | None = None, order: Axes | None = None) -> Any:
    """A new array with these values, by default in their memory order."""
    order = order or value._layout.order
    node = node_of(value, order)
    if dtype is not None and dtype != node.dtype:
        if node.dtype.kind == "c" and dtype.kind not in "bc":
            raise Unsupported("the cast discards an imaginary part")
        node = _converted(node, dtype)
    return fresh(node, order)


def _converted(node: Node, dtype: DType) -> Node:
    formula = casts.cast(node.dtype, dtype)
    watch = watches.of(detectors.of_formula(formula), "cast")
    return builder.mapped(formula, (node,), node.shape, watch)


def selection(whole: Lazy, mask: Lazy) -> Selection:
    """`whole[mask]`, for arrays that nothing else will write."""
    result = Selection(whole, mask)
    recorder_of(mask._storage).bindings.ledger.select(result)
    return result


def cast(value: Any, dtype: DType) -> Any:
    """The value in this dtype, for reading only."""
    if value.dtype == dtype:
        return value
    if type(value) is Selection:
        whole, mask = value._whole, value._mask
        if detectors.of_formula(casts.cast(value.dtype, dtype)):
            whole = only_selected(value, 0)
        return selection(copied(whole, dtype), mask)
    return copied(value, dtype)


def with_notice(value: Any, is_due: Any, message: str) -> Any:
    """The value. Computing it gives a `RuntimeWarning` if any of a like array of bools is true."""
    formula = faults.passing(BOOL, value.dtype)
    watch = watches.of(detectors.of_notice(value.dtype), message)
    noticed = recipe(formula, kind(is_due), kind(value)).run(formula, (is_due, value), watch)
    return noticed if type(value) is LazyScalar else copied(noticed, order=value._layout.order)


def only_selected(selection: Any, filler: Any) -> Any:
    """The array under a selection, with a constant in the rows that the mask leaves out."""
    whole, mask = selection._whole, selection._mask
    order = whole._layout.order
    keep = mask[(...,) + (np.newaxis,) * (whole.ndim - mask.ndim)]
    return fresh(_or_else(node_of(keep, order, whole.shape), node_of(whole, order), filler), order)


def _or_else(mask: Node, node: Node, filler: Any) -> Node:
    operands = mask, node, builder.const(filler, node.dtype)
    return builder.mapped(elementwise.where(node.dtype), operands, mask.shape)


Step = tuple[DType | None, Reader | None, Formula | None]  # a scalar's dtype, or a view and a cast


class Recipe(NamedTuple):
    """How operands of some kinds become the operands of a map, and the form of its result."""

    steps: tuple[Step, ...]
    layout: Layout

    def run(
        self,
        formula: Formula,
        operands: Sequence[Any],
        watch: Watch | None = None,
        mask: Any = None,
    ) -> Any:
        """Where a `mask` is false, NumPy would compute nothing, so there must be no fault."""
        steps, layout = self
        inputs: list[Node] = []
        for dtype, read, convert in steps:
            value = operands[len(inputs)]
            node = contents(value) if dtype is None else param(value, dtype)
            if read:
                node = read(node)
            inputs.append(builder.mapped(convert, (node,), node.shape) if convert else node)
        if watch and mask is not None:
            chosen, filler = node_of(mask, layout.order, layout.shape), detectors.harmless(formula)
            inputs = [_or_else(chosen, node, filler) for node in inputs]
        node = builder.mapped(formula, tuple(inputs), layout.extent, watch)
        storage = current.recorder.store(node, layout)
        return (LazyArray if layout.shape else LazyScalar)(storage, layout)


@lru_cache(CACHED_LAYOUTS)
def recipe(formula: Formula, *kinds: Kind) -> Recipe:
    arrays = [layout for layout in kinds if isinstance(layout, Layout)]
    shape = np.broadcast_shapes(*(layout.shape for layout in arrays))
    order = layouts.common_order(shape, arrays)
    steps: list[Step] = []
    for layout, dtype in zip(kinds, formula.inputs, strict=True):
        if isinstance(layout, Layout):
            read = (
                layouts.reader(layout, shape, order)
                if layout.shape
                else layouts.reader(layout, (), ())
            )
            convert = None if layout.dtype == dtype else casts.cast(layout.dtype, dtype)
            steps.append((None, read, convert))
        else:
            steps.append((dtype, None, None))
    return Recipe(tuple(steps), layouts.dense(formula.output, layouts.permute(shape, order), order))


def mapped(formula: Formula, *operands: Any) -> Any:
    """A formula applied to operands, which are broadcast and cast to suit it."""
    return recipe(formula, *map(kind, operands)).run(formula, operands)


def joined(parts: Sequence[Any], axis: int, order: Axes) -> Any:
    """Arrays of one dtype, end to end along an axis."""
    filling = [part for part in parts if part.shape[axis]] or parts[:1]
    node = builder.concat([node_of(part, order) for part in filling], order.index(axis))
    return fresh(node if 0 not in node.shape else builder.empty(node.shape, node.dtype), order)


def prepare_write(array: Lazy) -> None:
    """Refuse a bad target. A write that the outside can see waits for the pending checks."""
    layout = array._layout
    if not layout.writeable:
        raise Unusual("the target is read-only")
    if layout.warns_on_write:
        raise Unsupported("the target comes from broadcast_arrays")
    if layout.may_repeat or array._storage.layout.may_repeat:
        raise Unsupported("the target overlaps itself")
    if array._storage.exposed:
        current.recorder.raise_pending_errors()


def write(array: Lazy, value: Any, changes: Any = None) -> None:
    """`array[...] = value`. Where the mask `changes` is false, the value is the array's own."""
    prepare_write(array)
    layout, order = array._layout, array._layout.order
    node = node_of(cast(value, layout.dtype), order, layout.shape)
    del value  # a temporary that still lived would be stored, if the write has to sync
    old = contents(array)
    if not layout.size:
        return
    if layout.part == "bits":
        node = builder.mapped(layouts.bitcast(layout.dtype, old.dtype), (node,), node.shape)
    elif layout.part:
        other = replace(layout, part="imag" if layout.part == "real" else "real")
        rest = node_of(LazyArray(array._storage, other), order)
        parts = (node, rest) if layout.part == "real" else (rest, node)
        node = builder.mapped(elementwise.make_complex(old.dtype), parts, node.shape)
    mask = None
    if changes is not None and array._storage.exposed:
        mask = node_of(cast(changes, np.dtype(bool)), order, layout.shape)
    node = current.recorder.writes.assigned(array._storage, layout, old, node, mask)
    if node is not old:
        current.recorder.write(array._storage, node)


@lru_cache(CACHED_LAYOUTS)
def probe(function: Callable[..., Any], *dtypes: DType, **options: Any) -> DType:
    """The dtype that a NumPy function gives for arrays of these dtypes."""
    return supported(function(*(np.ones(2, d) for d in dtypes), **options).dtype)
