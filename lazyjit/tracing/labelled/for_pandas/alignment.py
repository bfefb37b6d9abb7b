"""Apply a function of arrays to Series and DataFrames whose labels match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lazyjit.ir.nodes import Shape
from lazyjit.tracing.labelled.for_pandas.objects import Axis, Frame, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import PANDAS, FrameSchema, SeriesSchema
from lazyjit.tracing.labelled.rules import (
    Call,
    checked,
    constant,
    is_array,
    numpy_call,
    require_plain,
    scalar_type,
)
from lazyjit.tracing.labelled.schemas import MODEL_LENGTH, OPAQUE, Declined, Schema

Compute = Callable[..., Any]  # takes the result's dtype, and then the operands
_AXES = {0: 0, "index": 0, "rows": 0, 1: 1, "columns": 1}


def axis_number(axis: Any) -> int:
    axis = constant(axis)
    if type(axis) not in (int, str) or axis not in _AXES:
        raise Declined("the axis is not 0 or 1")
    return _AXES[axis]


def mapped(call: Call, compute: Compute, operands: Sequence[Any], axis: int | None = None) -> Table:
    """Compute a result with the operands' labels. A series lies along `axis` of a frame."""
    has_frame, models = Frame in map(type, operands), {}
    series, operands = [x for x in operands if type(x) is Series], list(operands)
    for place, operand in enumerate(operands):
        if type(operand) is Axis and series and not has_frame:
            operands[place], models[id(operand)] = operand.numbers(call.space)
        elif (
            type(operand) is list
            and has_frame
            and axis
            and {int, float} >= set(map(scalar_type, operand))
        ):
            operands[place] = numpy_call(np.array, operand)
        elif type(operand) not in (Series, Frame):
            require_plain(operand)
    if has_frame:
        return _on_frames(call, compute, operands, axis)
    rows = series[0].rows
    for operand in operands:
        if type(operand) is Series:
            rows.require(call.space, operand.rows)
        elif is_array(operand) and operand.shape != (rows.length,):
            raise Declined("an array has another shape")
    # A name that is only passed on can be another in the next call.
    namer = series[0].namer if all(one.namer is series[0].namer for one in series) else None
    schema = call.outcome(
        PANDAS, SeriesSchema, models=models, pins_names=namer is None or bool(models)
    )
    if namer and schema.name != series[0].schema.name:
        series[0].pin_name()
        namer = None
    arrays = [x.values if type(x) is Series else x for x in operands]
    values = _computed(compute, schema.dtype, arrays)
    return Series.computed(call.space, schema, values, rows, namer)


def _computed(compute: Compute, dtype: Any, arrays: list[Any]) -> Any:
    if dtype is OPAQUE:
        raise Declined("its result's dtype is not one of NumPy's real numbers")
    return checked(compute(dtype, *arrays), dtype, arrays)


def _on_frames(call: Call, compute: Compute, operands: Sequence[Any], axis: int | None) -> Frame:
    space, frames = call.space, [operand for operand in operands if type(operand) is Frame]
    first = frames[0]
    rows, columns = first.rows, first.schema.columns
    width = len(columns.labels)
    shapes: dict[int, Shape] = {}
    models: dict[int, Schema] = {}
    for operand in operands:
        if type(operand) is Frame:
            rows.require(space, operand.rows)
            if operand.schema.columns != columns:
                raise Declined("the columns differ, and need aligning")
        elif type(operand) is Series and axis is not None:
            (first.column_rows if axis else rows).require(space, operand.rows)
            if axis:
                models[id(operand)] = replace(operand.schema, columns=columns)
        elif is_array(operand) and operand.shape == (rows.length, width):
            shapes[id(operand)] = MODEL_LENGTH, width
        elif is_array(operand) and axis is not None and operand.ndim == 1:
            if len(operand) != (width if axis else rows.length):
                raise Declined("an array has another shape")
            shapes[id(operand)] = (width if axis else MODEL_LENGTH,)
        elif type(operand) is Series or is_array(operand):
            raise Declined("an operand has another shape")
    schema = call.outcome(PANDAS, FrameSchema, shapes=shapes, models=models)
    if schema.columns != columns:
        raise Declined("it gives other columns")
    arrays = [x.values if type(x) is Series else x for x in operands]

    def whole(x: Any) -> Any:
        if type(x) is Frame:
            return x.matrix()
        return x[:, None] if is_array(x) and x.ndim == 1 and not axis else x

    def column(x: Any, place: int) -> Any:
        if type(x) is Frame:
            return x.entries[columns.labels[place]].values
        if not is_array(x) or (x.ndim == 1 and not axis):
            return x
        return x[:, place] if x.ndim == 2 else x[place : place + 1]

    if all(frame.prefers_matrix for frame in frames) and len(set(schema.dtypes)) == 1:
        matrix = _computed(compute, schema.dtypes[0], list(map(whole, arrays)))
        return Frame.computed(space, schema, matrix, rows)
    pieces = [
        _computed(compute, dtype, [column(x, place) for x in arrays])
        for place, dtype in enumerate(schema.dtypes)
    ]
    return Frame.computed(space, schema, pieces, rows)
