"""Reductions and scans of Series and DataFrames, in the steps and dtypes that pandas takes."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled import skipping
from lazyjit.tracing.labelled.for_pandas.alignment import axis_number, mapped
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Frame, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import PANDAS, SeriesSchema
from lazyjit.tracing.labelled.rules import Call, cast, checked, constant, is_array, rule
from lazyjit.tracing.labelled.schemas import OPAQUE, Declined, Sample

_DOUBLE = np.dtype(np.float64)
_SCANS = {
    "cumsum": (np.add, 0.0), "cumprod": (np.multiply, 1.0),
    "cummax": (np.maximum, -np.inf), "cummin": (np.minimum, np.inf),
}  # fmt: skip
_OF_NUMPY = {
    np.sum: "sum", np.prod: "prod", np.mean: "mean", np.std: "std", np.var: "var", np.min: "min",
    np.max: "max", np.amin: "min", np.amax: "max", np.any: "any", np.all: "all",
}  # fmt: skip


def _present(values: Any, axis: int | None, skipna: bool, *, keepdims: bool = False) -> Any:
    """How many values count, as the floats in which pandas divides."""
    dtype = values.dtype if values.dtype.kind == "f" else _DOUBLE
    missing = skipping.is_missing(values)
    counted = ~missing if skipna else missing | True
    return cast(counted.sum(axis, keepdims=keepdims), dtype)


def _variance(values: Any, axis: int | None, skipna: bool, ddof: int) -> Any:
    dtype = values.dtype if values.dtype.kind == "f" else _DOUBLE
    values, keepdims = cast(values, dtype), axis is not None
    count = _present(values, axis, skipna, keepdims=keepdims)
    count = skipping.nan_where(count <= ddof, count)
    present = skipping.filled(values, 0) if skipna else values
    mean = np.divide(present.sum(axis, dtype=_DOUBLE, keepdims=keepdims), count)
    squares = (mean - present) ** 2
    if skipna:
        squares = np.where(skipping.is_missing(values), 0, squares)
    freedom = count.squeeze(axis) - ddof if keepdims else np.subtract(count, ddof)
    return cast(np.divide(squares.sum(axis), freedom), dtype)


def _reduced(
    name: str, values: Any, axis: int | None, *, skipna: bool, least: int, ddof: int
) -> Any:
    skips = skipna and values.dtype.kind == "f"
    if name == "count":
        return skipping.count(values, axis)
    if name in ("any", "all"):
        return getattr(skipping.filled(values, name == "all") if skips else values, name)(axis)
    if name in ("sum", "prod"):
        if least > 0 and not skips:
            raise Declined("the dtype of the result depends on min_count")
        return skipping.total(values, axis, name, least) if skips else getattr(values, name)(axis)
    if name in ("min", "max"):
        return skipping.extreme(values, axis, name) if skips else getattr(values, name)(axis)
    if name == "mean":
        count = _present(values, axis, skipna)
        total = (skipping.filled(values, 0) if skips else values).sum(axis, dtype=count.dtype)
        return skipping.quotient(total, count, count.dtype)
    variance = _variance(values, axis, skipna, ddof)
    return np.sqrt(variance) if name == "std" else variance


def _reduce(
    name: str, call: Call, table: Table, axis: Any, skipna: Any, least: Any = 0, ddof: Any = 1
) -> Any:
    call.specialise()
    skipna, least, ddof = map(constant, (skipna, least, ddof))
    if type(skipna) is not bool or type(least) is not int or type(ddof) is not int:
        raise Declined("an option is of an unusual type")
    if type(table) not in TABLES or not table.rows.size:
        raise Declined("it is empty")
    along = None if axis is None else axis_number(axis)

    def reduce(values: Any, axis: int | None) -> Any:
        is_total = name not in ("min", "max") or (skipna and values.dtype.kind == "f")
        if table.rows.selection and not is_total:
            raise Declined("the dtype of the result depends on whether any row is selected")
        return _reduced(name, values, axis, skipna=skipna, least=least, ddof=ddof)

    if isinstance(table, Series) or along is None:
        dtype = call.outcome(PANDAS, Sample, pins_names=False).dtype
        values = table.values if isinstance(table, Series) else _matrix(table)
        scalar: Any = checked(reduce(values, None), dtype, [])
        if _may_be_pythons_nan(name, table, values, skipna) and np.isnan(scalar):
            raise Declined("it may have no values to reduce")
        return scalar
    assert isinstance(table, Frame)
    schema = call.outcome(PANDAS, SeriesSchema)
    if schema.dtype is OPAQUE:
        raise Declined("its result's dtype is not one of NumPy's real numbers")
    if along or table.prefers_matrix:
        result = reduce(table.matrix(), along)
    else:
        scalars = [reduce(entry.values, None) for entry in table.entries.values()]
        result = np.stack([cast(scalar, schema.dtype) for scalar in scalars])
    rows = table.rows if along else table.column_rows
    return call.space.new(
        Series.computed(call.space, schema, checked(result, schema.dtype, []), rows)
    )


def _may_be_pythons_nan(name: str, table: Table, values: Any, skipna: bool) -> bool:
    """Whether the data can leave it no values, for which pandas gives a `float`."""
    if table.rows.selection:
        return name in ("mean", "std", "var", "min", "max")
    return name == "mean" and skipna and values.dtype.kind == "f"


def _matrix(table: Table) -> Any:
    assert isinstance(table, Frame)
    return table.matrix()


def _total(
    name: str, call: Call, table: Table, axis: Any = 0, *, skipna: Any = True, min_count: Any = 0
) -> Any:
    return _reduce(name, call, table, axis, skipna, least=min_count)


def _plain(name: str, call: Call, table: Table, axis: Any = 0, *, skipna: Any = True) -> Any:
    return _reduce(name, call, table, axis, skipna)


def _spread(
    name: str, call: Call, table: Table, axis: Any = 0, *, skipna: Any = True, ddof: Any = 1
) -> Any:
    return _reduce(name, call, table, axis, skipna, ddof=ddof)


for _rule, _names in (
    (_total, ("sum", "prod")),
    (_plain, ("mean", "min", "max", "any", "all", "count")),
    (_spread, ("std", "var")),
):
    for _name in _names:
        rule(TABLES, _name)(partial(_rule, _name))


@rule(TABLES, *_OF_NUMPY)
def _of_numpy(call: Call, table: Table, axis: Any = None, *, ddof: Any = 0) -> Any:
    """NumPy calls the method, with its own defaults."""
    return _reduce(_OF_NUMPY[call.function], call, table, axis, True, ddof=ddof)


@rule((Frame,), "dot", operator.matmul)
def _dot(call: Call, frame: Frame, other: Any, /) -> Any:
    models, shapes = {}, {id(other): (len(frame.dtypes),)}
    if type(other) is Series:
        frame.column_rows.require(call.space, other.rows)
        models[id(other)] = replace(other.schema, columns=frame.schema.columns)
    weights = other.values if type(other) is Series else other
    if not is_array(weights) or weights.shape != shapes[id(other)]:
        raise Declined("the operand is not a vector with a weight for each column")
    schema = call.outcome(PANDAS, SeriesSchema, shapes=shapes, models=models)
    values = checked(np.dot(frame.matrix(), weights), schema.dtype, [])
    return call.space.new(Series.computed(call.space, schema, values, frame.rows))


def _scan(name: str, call: Call, table: Table, axis: Any = 0, *, skipna: Any = True) -> Any:
    if type(skipna) is not bool or axis_number(axis) or not table.rows.length:
        raise Declined("it has no compiled form with these arguments")
    ufunc, identity = _SCANS[name]

    def scanned(dtype: DType, values: Any) -> Any:
        result = skipping.scan(values, 0, ufunc, identity, skipna)
        skips = skipna and dtype.kind == "f"
        return skipping.nan_where(skipping.is_missing(values), result) if skips else result

    return call.space.new(mapped(call, scanned, (table,)))


for _name in _SCANS:
    rule(TABLES, _name)(partial(_scan, _name))
rule((Series,), np.cumsum)(partial(_scan, "cumsum"))
rule((Series,), np.cumprod)(partial(_scan, "cumprod"))
