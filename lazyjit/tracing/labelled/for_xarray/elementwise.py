"""Operators, ufuncs and the other elementwise methods of DataArrays and Datasets."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES
from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled import skipping
from lazyjit.tracing.labelled.for_xarray.alignment import (
    Compute,
    consulted,
    mapped,
    operands_for,
    require_broadcastable,
)
from lazyjit.tracing.labelled.for_xarray.objects import LABELLED, Array, Dataset, Labelled
from lazyjit.tracing.labelled.for_xarray.schemas import xr
from lazyjit.tracing.labelled.rules import (
    ARITHMETIC,
    COMPARISONS,
    IN_PLACE,
    LOGICAL,
    UNARY,
    Call,
    cast,
    constant,
    is_array,
    is_scalar,
    numpy_call,
    rule,
    scalar_type,
)
from lazyjit.tracing.labelled.schemas import NO_ATTRS, Declined
from lazyjit.tracing.state.composites import Composite, settled


def _new(call: Call, compute: Compute, *operands: Any) -> Composite:
    return call.space.new(mapped(call, compute, operands))


def _require_no_shared_attrs(labelled: Any) -> None:
    """A dataset's unary operation has the same dicts of attributes as it and its variables."""
    if type(labelled) is Dataset:
        schema = labelled.schema
        if {schema.attrs, *(variable.attrs for _, variable in schema.variables)} != {NO_ATTRS}:
            raise Declined("its result shares its attributes")


def _require_values(*operands: Any) -> None:
    if any(operand is None for operand in operands):
        raise Declined("an operand is None")


@rule(LABELLED, *ARITHMETIC, *LOGICAL, *COMPARISONS, *UNARY)
def _operator(call: Call, *operands: Any) -> Composite:
    _require_values(*operands)
    left = operands[0]
    if call.function in UNARY:
        _require_no_shared_attrs(left)
    # NumPy's own operator calls the ufunc, whose warnings xarray does not silence.
    warns = is_array(left) or (is_scalar(left) and issubclass(scalar_type(left), np.generic))

    def computed(_: DType, *arrays: Any) -> Any:
        with np.errstate(all=None if warns else "ignore"):
            return call.function(*arrays)

    return _new(call, computed, *operands)


@rule((Array,), *IN_PLACE)
def _in_place(call: Call, array: Any, other: Any, /) -> Any:
    _require_values(other)
    if type(array) is not Array or array.is_coordinate:
        raise Declined("it is changed in place")
    schema, labels = consulted(call, (array, other), is_edit=True)
    if schema != array.schema or labels.models:
        raise Declined("it changes the labels in place")
    values, operand = operands_for((array, other), None, array.dims)
    require_broadcastable([operand], values.shape)
    if type(other) is Array and type(settled(call.subject)) is Composite:
        call.space.replace(call.subject, array.with_own_coordinates())  # as merging leaves them
    with np.errstate(all="ignore"):
        call.function(values, operand)
    return call.subject


@rule(LABELLED, np.ufunc)
def _ufunc(call: Call, *operands: Any) -> Composite:
    ufunc: Any = call.function
    _require_values(*operands)
    if ufunc.signature or ufunc.nout > 1 or len(operands) != ufunc.nin:
        raise Declined("it has no compiled form")
    return _new(call, lambda _, *arrays: numpy_call(ufunc, *arrays), *operands)


@rule((), xr.apply_ufunc, untaken=True)
def _apply_ufunc(call: Call, func: Any, /, *args: Any) -> Composite:
    if type(func) is not np.ufunc or func.signature or (func.nin, func.nout) != (len(args), 1):
        raise Declined("it is given a function")
    call.space.session.require_identity(func)
    operands = call.space.taken(args)
    _require_values(*operands)
    applying = Call(call.space, _applying(func), None, operands)
    return _new(applying, lambda _, *arrays: numpy_call(func, *arrays), *operands)


@lru_cache(256)
def _applying(ufunc: np.ufunc) -> Any:
    return partial(xr.apply_ufunc, ufunc)


def _chosen(dtype: DType, condition: Any, first: Any, second: Any) -> Any:
    _require_values(condition, first, second)
    if not is_array(condition):
        raise Declined("the condition is not an array")
    choices = (cast(x, dtype) if type(x) in LAZY_TYPES else x for x in (first, second))
    return np.where(cast(condition, np.dtype(bool)), *choices)


@rule(LABELLED, "where")
def _where(call: Call, labelled: Labelled, cond: Any, other: Any = np.nan) -> Composite:
    return _new(call, lambda dtype, x, cond, y: _chosen(dtype, cond, x, y), labelled, cond, other)


@rule((), xr.where)
def _choose(call: Call, cond: Any, x: Any, y: Any, keep_attrs: Any = None) -> Composite:
    return _new(call, _chosen, cond, x, y)


@rule(LABELLED, "fillna")
def _fillna(call: Call, labelled: Labelled, value: Any) -> Composite:
    def filled(dtype: DType, values: Any, value: Any) -> Any:
        return _chosen(dtype, numpy_call(np.asarray, skipping.is_missing(values)), value, values)

    return _new(call, filled, labelled, value)


@rule(LABELLED, "clip")
def _clip(call: Call, labelled: Labelled, min: Any = None, max: Any = None) -> Composite:
    return _new(call, lambda _, *arrays: numpy_call(np.clip, *arrays), labelled, min, max)


@rule(LABELLED, "isnull")
def _isnull(call: Call, labelled: Labelled) -> Composite:
    return _new(call, lambda _, values: skipping.is_missing(values), labelled)


@rule(LABELLED, "notnull")
def _notnull(call: Call, labelled: Labelled) -> Composite:
    return _new(call, lambda _, values: np.logical_not(skipping.is_missing(values)), labelled)


@rule(LABELLED, "round")
def _round(call: Call, labelled: Labelled, decimals: Any = 0) -> Composite:
    def rounded(_: DType, values: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.round(values, constant(decimals))

    _require_no_shared_attrs(labelled)
    return _new(call, rounded, labelled)


@rule(LABELLED, "astype")
def _astype(call: Call, labelled: Labelled, dtype: Any) -> Composite:
    return _new(call, lambda dtype, values: values.astype(dtype), labelled)


@rule((), xr.zeros_like, xr.ones_like)
def _constant_like(call: Call, other: Any, dtype: Any = None) -> Composite:
    return _full_like(call, other, int(call.function is xr.ones_like), dtype)


@rule((), xr.full_like)
def _full_like(call: Call, other: Any, fill_value: Any, dtype: Any = None) -> Composite:
    if not is_scalar(fill_value):
        raise Declined("the value is not one number")
    return _new(call, lambda dtype, x: numpy_call(np.full_like, x, fill_value, dtype), other)
