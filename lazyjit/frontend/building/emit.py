"""Emit the nodes that rules are made of: read, cast, map, join and write lazy values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes, Layout, Reader
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, LazyScalar, Selection
from lazyjit.frontend.arrays.symbolic import current_value
from lazyjit.frontend.building import watches
from lazyjit.frontend.concrete.ndarrays import LARGEST, Function, overflows, supported
from lazyjit.frontend.pending.recording import current, recorder_of
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.ir import builder, casts, detectors, faults, nodes
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Formula
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.structs import TupleStruct

OperandKind: TypeAlias = Layout | type  # all that an operand's dtype, shape and layout depend on


def kind(value: object) -> OperandKind:
    return value._layout if isinstance(value, Lazy) else type(current_value(value))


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
    """The node of a value as it is now, broadcast to `shape` and with its axes in `order`.

    A sync may overwrite the memory that the node reads, so only a lazy value may keep it past one.
    """
    shape = value._layout.shape if shape is None else shape
    read = layouts.reader(value._layout, shape, order or layouts.c_order(len(shape)))
    return read(contents(value)) if read else contents(value)


def fresh(node: Node, order: Axes | None = None) -> Lazy:
    """Wrap a node as a new lazy array. `order` says which of its axes the node's are."""
    layout = layouts.dense(node.dtype, node.shape, order)
    return LazyArray(current.recorder.store(builder.reshape(node, layout.extent), layout), layout)


def unflattened(value: Lazy) -> Lazy:
    """Undo a pending reshape, which would force its operand to be stored. C order is kept."""
    node = node_of(value)
    if isinstance(node.op, nodes.Reshape) and not isinstance(node.operands[0].op, nodes.Data):
        return fresh(node.operands[0])
    return value


def decayed(value: LazyResult) -> Lazy:
    """Turn a 0-d array into the scalar that NumPy returns. Anything else is returned as it is."""
    if type(value) is not LazyArray or value._layout.shape:
        return value
    layout = layouts.dense(value.dtype, ())
    return LazyScalar(current.recorder.store(node_of(value), layout), layout)


def filled(value: object, shape: Shape, dtype: DType, order: Axes | None = None) -> Lazy:
    """A new array that holds one of a rule's own constants."""
    extent = layouts.permute(shape, order) if order else shape
    return fresh(builder.broadcast(builder.const(value, dtype), extent), order)


def iota(length: int, axis: int = 0, rank: int = 1) -> Lazy:
    """`np.arange(length)`, along one axis of several."""
    shape = tuple(length if k == axis else 1 for k in range(rank))
    node = builder.reshape(builder.iota(length), shape)
    return fresh(node if length else builder.empty(shape, node.dtype))


def copied(value: Lazy, dtype: DType | None = None, order: Axes | None = None) -> Lazy:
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
    """Make the lazy `whole[mask]`, of arrays that nothing else will write."""
    result = Selection(whole, mask)
    recorder_of(mask._storage).bindings.ledger.select(result)
    return result


def cast(value: LazyResult, dtype: DType) -> Lazy:
    """The value in this dtype, for reading only: it may be the value itself."""
    if value.dtype == dtype:
        return value
    if type(value) is Selection:
        may_warn = detectors.of_formula(casts.cast(value.dtype, dtype))
        return selection(copied(padded(value) if may_warn else value._whole, dtype), value._mask)
    return copied(value, dtype)


def with_notice(value: LazyResult, is_due: LazyResult, message: str) -> Lazy:
    """A copy of a value whose computing gives a `RuntimeWarning` if any of `is_due` is true."""
    formula = faults.passing(BOOL, value.dtype)
    watch = watches.of(detectors.of_notice(value.dtype), message)
    noticed = mapped(formula, is_due, value, watch=watch)
    return noticed if type(value) is LazyScalar else copied(noticed, order=value._layout.order)


def widened(mask: LazyResult, rank: int) -> Lazy:
    """A mask of leading axes, made to broadcast against an array of this rank."""
    return mask if rank == mask.ndim else mask[(...,) + (np.newaxis,) * (rank - mask.ndim)]


def padded(selection: Selection, filler: complex = 0) -> Lazy:
    """The array under a selection, with a constant in the rows that the mask leaves out."""
    whole, order = selection._whole, selection._whole._layout.order
    keep = node_of(widened(selection._mask, whole.ndim), order, whole.shape)
    return fresh(_or_else(keep, node_of(whole, order), filler), order)


def _or_else(mask: Node, node: Node, filler: object) -> Node:
    operands = mask, node, builder.const(filler, node.dtype)
    return builder.mapped(elementwise.where(node.dtype), operands, mask.shape)


# Of an operand: the dtype of a scalar, or else the view and the cast of an array.
_Conversion = tuple[DType | None, Reader | None, Formula | None]


class MapSpec(TupleStruct):
    """How to map a formula over operands of some kinds: the conversions and the new layout."""

    formula: Formula
    conversions: tuple[_Conversion, ...]
    layout: Layout

    def apply(self, operands: Sequence[Any], watch: Watch | None, mask: Lazy | None) -> Lazy:
        """Emit the map. Where a `mask` is false, NumPy computes nothing, so nothing may warn."""
        formula, conversions, layout = self
        inputs: list[Node] = []
        for dtype, read, convert in conversions:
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
def map_spec(formula: Formula, *kinds: OperandKind) -> MapSpec:
    arrays = [layout for layout in kinds if isinstance(layout, Layout)]
    shape = np.broadcast_shapes(*(layout.shape for layout in arrays))
    order = layouts.common_order(shape, arrays)

    def conversion(kind: OperandKind, to: DType) -> _Conversion:
        if not isinstance(kind, Layout):
            return to, None, None
        read = layouts.reader(kind, shape, order) if kind.shape else layouts.reader(kind, (), ())
        return None, read, None if kind.dtype == to else casts.cast(kind.dtype, to)

    conversions = tuple(starmap(conversion, zip(kinds, formula.inputs, strict=True)))
    layout = layouts.dense(formula.output, layouts.permute(shape, order), order)
    return MapSpec(formula, conversions, layout)


def mapped(
    formula: Formula, *operands: object, watch: Watch | None = None, mask: Lazy | None = None
) -> Lazy:
    """A formula applied to operands, which are broadcast and cast to suit it."""
    return map_spec(formula, *map(kind, operands)).apply(operands, watch, mask)


def joined(parts: Sequence[LazyResult], axis: int, order: Axes) -> Lazy:
    """Arrays of one dtype, end to end along an axis."""
    filling = [part for part in parts if part.shape[axis]] or parts[:1]
    node = builder.concat([node_of(part, order) for part in filling], order.index(axis))
    return fresh(node if 0 not in node.shape else builder.empty(node.shape, node.dtype), order)


def prepare_write(array: Lazy, *, more_checks: bool = False) -> None:
    """Refuse a bad target. A write that the outside can see waits for the pending checks.

    If `more_checks` are to come, a second call runs them all in one graph.
    """
    layout = array._layout
    if not layout.writeable:
        raise Unusual("the target is read-only")
    if layout.warns_on_write:
        raise Unsupported("the target comes from broadcast_arrays")
    if layout.may_repeat or array._storage.layout.may_repeat:
        raise Unsupported("the target overlaps itself")
    if array._storage.exposed and (current.recorder.errors.first_fatal or not more_checks):
        current.recorder.raise_pending_errors()


def write(array: Lazy, value: LazyResult, changes: LazyResult | None = None) -> None:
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
        if array._storage.exposed:  # a write at a run-time place stores whole elements
            layout = current.recorder.bindings.pinned(layout)
        other = replace(layout, part="imag" if layout.part == "real" else "real")
        rest = node_of(LazyArray(array._storage, other), order)
        parts = (node, rest) if layout.part == "real" else (rest, node)
        node = builder.mapped(elementwise.make_complex(old.dtype), parts, node.shape)
    mask = None
    if changes is not None and array._storage.exposed:
        mask = node_of(cast(changes, np.dtype(bool)), order, layout.shape)
    recorder = current.recorder
    node = recorder.writes.assigned(array._storage, layout, old, node, mask, recorder.listener)
    if node is not old:
        recorder.write(array._storage, node)


@lru_cache(CACHED_LAYOUTS)
def probe(function: Function, *dtypes: DType, **options: object) -> DType:
    """The dtype that a NumPy function gives for arrays of these dtypes."""
    return supported(function(*(np.ones(2, d) for d in dtypes), **options).dtype)
