"""Check that a graph keeps the rules that `nodes.py` and `graph.py` state."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lazyjit.ir import nodes
from lazyjit.ir.builder import INDEX
from lazyjit.ir.casts import DTYPES
from lazyjit.ir.formula import Reducer
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import IndexMap, Shape
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.ir.strides import reach_of
from lazyjit.ir.validation import InvalidIR, located, require


def validate_graph(graph: Graph) -> None:
    entries = graph.entries
    for position, entry in enumerate(entries):
        with located(f"%{position} ({entry.kind.__name__})"):
            require(entry.kind is type(entry.op), "its kind is not its operation's")
            require(all(0 <= k < position for k in entry.operands), "an operand is not earlier")
            require(entry.dtype in DTYPES, "kernels do not handle its dtype")
            shape, dtype = _inferred(entry, [entries[k] for k in entry.operands])
            require(entry.shape == shape, f"its shape must be {shape}")
            require(entry.dtype == dtype, "its dtype does not follow from its operands")
    targets = [result.target for result in graph.results]
    for position, target, axes in graph.results:
        require(0 <= position < len(entries), "a result is no entry")
        rank = len(entries[position].shape)
        require(axes is None or sorted(axes) == [*range(rank)], "a result's axes are no order")
        if target is not None:
            require(entries[target].kind is nodes.Data, "a target is not data")
            require(entries[target][-2:] == entries[position][-2:], "a target is unlike its result")
            require(targets.count(target) == 1, "two results have one target")


def _inferred(entry: Entry, operands: Sequence[Entry]) -> tuple[Shape, DType]:
    """The shape and the dtype that the entry must have, or its own where they are free."""
    shape, dtype = entry.shape, entry.dtype
    match entry.op, operands:
        case nodes.Data(strides), []:
            require(len(strides) == len(shape), "it needs a stride for each axis")
        case nodes.Const(bits), []:
            require(len(bits) == dtype.itemsize, "its bits are not one element")
            shape = ()
        case nodes.Param(), []:
            shape = ()
        case nodes.Iota(), []:
            shape, dtype = (prod(shape),), INDEX
        case nodes.Map(formula), _:
            require(tuple(x.dtype for x in operands) == formula.inputs, "wrong operand dtypes")
            require(all(x.shape in (shape, ()) for x in operands), "an operand needs broadcasting")
            dtype = formula.output
        case nodes.View(index), [source]:
            _check_map(index, shape, source.shape)
            dtype = source.dtype
        case nodes.Reshape(), [source]:
            require(prod(shape) == prod(source.shape), "it changes the number of elements")
            dtype = source.dtype
        case nodes.Concat(axis), [first, *_]:
            _check_axes([axis], first)
            others = {(x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in operands}
            require(len(others) == 1, "its parts differ beyond the axis")
            ((before, after, dtype),) = others
            require(all(x.shape[axis] for x in operands), "a part is empty")
            shape = (*before, sum(x.shape[axis] for x in operands), *after)
        case nodes.Reduce(reducer, axes, which, block), [first, *_]:
            _check_axes(axes, first)
            _check_terms(reducer, operands)
            require(not block, "only the scheduler sets a block")
            is_a_row = 0 in first.shape or sum(first.shape[axis] > 1 for axis in axes) < 2
            require(is_a_row or not reducer.is_ordered, "an ordered reducer has one long axis")
            shape = tuple(1 if k in axes else extent for k, extent in enumerate(first.shape))
            dtype = reducer.dtypes[which]
        case nodes.Scan(reducer, axis), [source]:
            _check_axes([axis], source)
            _check_terms(reducer, operands)
            shape, dtype = source.shape, source.dtype
        case nodes.Gather(), [source, *indices]:
            shape, dtype = _gathered(source, indices), source.dtype
        case nodes.Update(region, is_masked, part), [base, value, *masks]:
            _check_map(region, value.shape, base.shape)
            require(value.dtype == base.dtype, "its value has another dtype")
            require([x[-2:] for x in masks] == [(value.shape, BOOL)] * is_masked, "wrong mask")
            require(part is None or base.dtype.kind == "c", "only complex numbers have parts")
            shape, dtype = base.shape, base.dtype
        case nodes.Scatter(reducer, _, region, is_masked), [base, value, *indices]:
            if is_masked:
                require(indices.pop()[-2:] == (value.shape, BOOL), "wrong mask")
                require(not (reducer or indices[0].shape), "only a write to one place is masked")
            view = base
            if region is not None and indices:  # only the indices know how far it reaches
                view = base._replace(
                    shape=(1,) * len(indices) + value.shape[len(indices[0].shape) :]
                )
                _check_map(region, view.shape, base.shape)
            require(value[-2:] == (_gathered(view, indices), base.dtype), "its value does not fit")
            if reducer:
                _check_terms(reducer, [value])
            shape, dtype = base.shape, base.dtype
        case nodes.Call(primitive), [left, right] if primitive.is_matmul:
            *batch, rows, depth = left.shape
            require(right.shape[:-1] == (*batch, depth), "its matrices do not match")
            require(left.dtype == right.dtype, "its matrices differ in dtype")
            shape, dtype = (*batch, rows, right.shape[-1]), left.dtype
        case nodes.Call(primitive, in_place=in_place), _ if not primitive.is_matmul:
            shape, dtype = operands[0][-2:] if in_place else (shape, dtype)
        case _:
            raise InvalidIR(f"it cannot have {len(operands)} operands")
    return shape, dtype


def _check_axes(axes: Sequence[int], operand: Entry) -> None:
    known = set(axes) & set(range(len(operand.shape)))
    require(len(known) == len(axes), "an axis is repeated or missing")


def _check_terms(reducer: Reducer, operands: Sequence[Entry]) -> None:
    require(tuple(x.dtype for x in operands) == reducer.dtypes, "its reducer takes other dtypes")
    require(len({x.shape for x in operands}) == 1, "its operands differ in shape")


def _check_map(index: IndexMap, shape: Shape, source: Shape) -> None:
    has_ranks = [len(row) for row in index.steps] == [len(shape)] * len(source)
    require(has_ranks and len(index.offsets) == len(source), "its index map has the wrong ranks")
    for offset, steps, extent in zip(*index, source, strict=True):
        low, high = reach_of(shape, steps)
        require(0 in shape or 0 <= offset + low < offset + high <= extent, "it is out of bounds")


def _gathered(source: Entry, indices: Sequence[Entry]) -> Shape:
    require(0 < len(indices) <= len(source.shape), "it has too few or too many indices")
    require(all(x[-2:] == (indices[0].shape, INDEX) for x in indices), "wrong indices")
    return indices[0].shape + source.shape[len(indices) :]
