"""Evaluate a graph with NumPy, one entry at a time. This defines what each kind of node means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyjit.ir import faults, nodes
from lazyjit.ir.faults import Fault, Found
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import IndexMap, Shape
from lazyjit.ir.overwrites import Overwrites
from lazyjit.ir.scalar import Numeric


def evaluate(
    graph: Graph,
    arrays: Sequence[np.ndarray],
    scalars: Sequence[Numeric],
    found: list[Found] | None = None,
    run: Overwrites | None = None,
) -> Iterator[np.ndarray]:
    """The value of each entry, in order. It may view an input, which only a `run` writes.

    The faults of watched entries are added to `found`.
    """
    inputs = {nodes.Data: iter(arrays), nodes.Param: iter(scalars)}
    last_use = {operand: i for i, entry in enumerate(graph.entries) for operand in entry.operands}
    last_use, values = (run.last_use, run.values) if run else (last_use, {})
    for position, entry in enumerate(graph.entries):
        memory = run.memory_for(position) if run else None
        operands = [values[operand] for operand in entry.operands]
        log: list[tuple[Fault, Any]]
        with faults.logged() as log:
            is_input = entry.kind in inputs
            value = next(inputs[entry.kind]) if is_input else _apply(entry, operands, memory)
            values[position] = np.asanyarray(value, entry.dtype)
        if found is not None and (watch := nodes.watch_of(entry.op)):
            if watch.detector and watch.detector.reference:
                kinds = watch.detector.reference(*operands, values[position])
                log = [(kind, "") for kind in Fault(kinds)]
            found += (Found(position, kind, None if watch.detector else name) for kind, name in log)
        del operands
        yield values[position]
        for operand in entry.operands:
            if last_use[operand] == position:
                values.pop(operand, None)


def _apply(entry: Entry, operands: list[np.ndarray], memory: np.ndarray | None) -> Any:
    match entry.op:
        case nodes.Const(bits):
            return np.frombuffer(bits, entry.dtype).reshape(())
        case nodes.Iota():
            return np.arange(entry.shape[0])
        case nodes.Map(formula):
            value = formula.reference(*operands)
            return value if np.shape(value) == entry.shape else np.broadcast_to(value, entry.shape)
        case nodes.View(index):
            return _window(operands[0], index, entry.shape)
        case nodes.Reshape():
            return operands[0].reshape(entry.shape)
        case nodes.Concat(axis):
            return np.concatenate(operands, axis)
        case nodes.Reduce(reducer, axes, which):
            return reducer.reference(operands, axes)[which]
        case nodes.Scan(reducer, axis) if reducer.ufunc:
            return reducer.ufunc.accumulate(operands[0], axis, entry.dtype)
        case nodes.Gather():
            return operands[0][tuple(operands[1:])]
        case nodes.Update() | nodes.Scatter():
            base = copied(operands[0]) if memory is None else memory
            _write(entry.op, base, *operands[1:])
            return base
        case nodes.Call(primitive, settings):
            out = np.empty(entry.shape, entry.dtype)
            primitive.function(out, *operands, *settings)
            return out
    raise TypeError(f"cannot evaluate {entry.op}")


def _window(source: np.ndarray, index: IndexMap, shape: Shape) -> np.ndarray:
    strides = [
        sum(row[k] * stride for row, stride in zip(index.steps, source.strides, strict=True))
        for k in range(len(shape))
    ]
    corner: Any = (*(slice(start, None) for start in index.offsets), ...)
    return as_strided(source[corner], shape, strides)


def _write(op: nodes.Update | nodes.Scatter, base: np.ndarray, *given: np.ndarray) -> None:
    """Make a write in place. It stores to no other element, and no operand may overlap the base."""
    value, *rest = given
    if isinstance(op, nodes.Update):
        window = _window(base, op.region, value.shape)
        if op.part is not None:
            window, value = ((x.real, x.imag)[op.part] for x in (window, value))
        np.copyto(window, value, where=rest[0] if op.is_masked else True)
        return
    # Flat, contiguous operands make NumPy visit the places in C order.
    places = tuple(index.ravel() for index in rest[: len(rest) - op.is_masked])
    row = value.shape[rest[0].ndim :]
    rows = np.ascontiguousarray(value).reshape(places[0].shape + row)
    if op.region is not None:
        base = _window(base, op.region, (*(int(index.max()) + 1 for index in places), *row))
    if op.is_masked:
        number, *inside = np.nonzero(chosen := rest[-1].reshape(rows.shape))
        places, rows = (*(index[number] for index in places), *inside), rows[chosen]
    if op.reducer is None or op.reducer.ufunc is None:
        base[places] = rows
    else:
        op.reducer.ufunc.at(base, places, rows)


def copied(value: np.ndarray) -> np.ndarray:
    """A new array in C order. Zeros stay untouched, as `np.zeros` leaves them."""
    if value.size and not any(value.strides) and not any(value.flat[0].tobytes()):
        return np.zeros(value.shape, value.dtype)
    return np.array(value, order="C")
