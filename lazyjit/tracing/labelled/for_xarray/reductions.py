"""Reductions and scans along named dimensions, in the steps and dtypes that xarray takes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from lazyjit.tracing import probing
from lazyjit.tracing.labelled import skipping
from lazyjit.tracing.labelled.for_xarray.alignment import finished, require_coordinates_kept
from lazyjit.tracing.labelled.for_xarray.objects import (
    LABELLED,
    Array,
    Dataset,
    Labelled,
    values_of,
)
from lazyjit.tracing.labelled.for_xarray.schemas import (
    XARRAY,
    ArraySchema,
    DatasetSchema,
    Dims,
    VariableSchema,
    xr,
)
from lazyjit.tracing.labelled.rules import Call, constant, rule
from lazyjit.tracing.labelled.schemas import NO_ATTRS, OPAQUE, Declined
from lazyjit.tracing.state.composites import Composite

Axes = tuple[int, ...]
_OF_NUMPY = {
    np.sum: "sum", np.mean: "mean", np.min: "min", np.max: "max", np.std: "std", np.var: "var",
}  # fmt: skip


def _along(call: Call, labelled: Labelled, compute: Callable[[Any, Dims, Dims], Any]) -> Composite:
    """Compute each variable of the result from its values, its dims and those that it keeps."""
    call.specialise()
    schema = call.outcome(XARRAY, (ArraySchema, DatasetSchema))
    require_coordinates_kept(schema, [labelled])
    sizes = dict(labelled.sizes)

    def computed(values: Any, before: VariableSchema, after: VariableSchema) -> Any:
        if not values.size:
            raise Declined("it is empty")
        return finished(compute(values, before.dims, after.dims), after, sizes, [])

    if isinstance(labelled, Array) and isinstance(schema, ArraySchema):
        values = computed(labelled.array(), labelled.schema.variable, schema.variable)
        return call.space.new(
            Array.computed(call.space, schema, values, labelled.coordinates, sizes)
        )
    assert isinstance(labelled, Dataset) and isinstance(schema, DatasetSchema)
    own = dict(labelled.schema.variables)
    if any(variable.dtype is OPAQUE for variable in own.values()):
        raise Declined("a variable's dtype is not one of NumPy's real numbers")
    variables = {
        name: computed(values_of(own[name], labelled.entries[name]), own[name], variable)
        for name, variable in schema.variables
    }
    is_shared = schema.attrs != NO_ATTRS and _shares_attrs()
    attrs = labelled.share_attrs(call.subject) if is_shared else None
    return call.space.new(
        Dataset.computed(call.space, schema, variables, labelled.coordinates, sizes, attrs)
    )


@cache
def _shares_attrs() -> bool:
    """Whether this release of xarray gives a dataset's reduction the very same `attrs`."""
    dataset = xr.Dataset(attrs={"mark": 1})
    return dataset.sum(keep_attrs=True).attrs is dataset.attrs


@cache
def _warns_of_no_freedom() -> bool:
    """Whether this release of xarray passes on the warning of `np.nanvar`."""
    return probing.probe(xr.DataArray([np.nan]).var, (), {})[1]


def _variance(values: Any, axes: Axes, ddof: int) -> Any:
    if _warns_of_no_freedom():
        return np.nanvar(values, axes, ddof=ddof)
    present, count = skipping.filled(values, 0), skipping.count(values, axes, keepdims=True)
    mean = skipping.quotient(present.sum(axes, keepdims=True), count, values.dtype)
    deviations = np.where(skipping.is_missing(values), 0, present - mean)
    freedom = count.squeeze(axes) - ddof
    variance = skipping.quotient((deviations * deviations).sum(axes), freedom, values.dtype)
    return skipping.nan_where(freedom <= 0, variance)


def _reduced(name: str, values: Any, axes: Axes, skipna: Any, least: int, ddof: int) -> Any:
    if name == "count":
        return skipping.count(values, axes)
    if name in ("any", "all") or not (values.dtype.kind == "f" and skipna is not False):
        if least and skipna:
            raise Declined("the dtype of the result depends on min_count")
        if name not in ("std", "var"):
            return getattr(values, name)(axes)
        if prod(values.shape[axis] for axis in axes) <= ddof:
            raise Declined("it has no degrees of freedom")
        return getattr(values, name)(axes, ddof=ddof)
    if name in ("sum", "prod"):
        return skipping.total(values, axes, name, least)
    if name in ("min", "max"):
        return skipping.extreme(values, axes, name)
    if name == "mean":
        total = skipping.filled(values, 0).sum(axes)
        return skipping.quotient(total, skipping.count(values, axes), values.dtype)
    variance = _variance(values, axes, ddof)
    return np.sqrt(variance) if name == "std" else variance


def _reduce(
    name: str,
    call: Call,
    labelled: Labelled,
    dim: Any = None,
    *,
    skipna: Any = None,
    min_count: Any = None,
    ddof: Any = 0,
    keep_attrs: Any = None,
    axis: Any = None,
) -> Composite:
    least, ddof = constant(min_count) or 0, constant(ddof)
    if type(skipna) not in (bool, type(None)) or type(least) is not int or type(ddof) is not int:
        raise Declined("an option is of an unusual type")

    def reduced(values: Any, before: Dims, after: Dims) -> Any:
        axes = tuple(axis for axis, dim in enumerate(before) if dim not in after)
        if not axes:
            # xarray leaves alone a variable that lacks the dimensions, if it has others.
            if before and name in ("sum", "prod", "mean", "min", "max"):
                return values
            raise Declined("a variable has none of the dimensions")
        return _reduced(name, values, axes, skipna, least, ddof)

    return _along(call, labelled, reduced)


for _name in ("sum", "prod", "mean", "min", "max", "std", "var", "count", "any", "all"):
    rule(LABELLED, _name)(partial(_reduce, _name))


@rule((Array,), *_OF_NUMPY)
def _of_numpy(call: Call, array: Array, axis: Any = None) -> Composite:
    """NumPy calls the method."""
    return _reduce(_OF_NUMPY[call.function], call, array)


@rule((Array,), "cumsum", "cumprod")
def _scan(call: Call, array: Array, dim: Any, *, skipna: Any = None) -> Composite:
    if type(dim) is not str or type(skipna) not in (bool, type(None)):
        raise Declined("it has no compiled form with these arguments")
    ufunc, identity = (np.add, 0) if call.function.__name__ == "cumsum" else (np.multiply, 1)

    def scanned(values: Any, dims: Dims, _: Dims) -> Any:
        return skipping.scan(values, dims.index(dim), ufunc, identity, skipna is not False)

    return _along(call, array, scanned)


@rule((Array,), "roll")
def _roll(call: Call, array: Array, **shifts: Any) -> Composite:
    shifts = {dim: constant(places) for dim, places in shifts.items()}
    if array.is_coordinate or not shifts or not all(type(x) is int for x in shifts.values()):
        raise Declined("it has no compiled form with these arguments")

    def rolled(values: Any, dims: Dims, _: Dims) -> Any:
        return np.roll(values, tuple(shifts.values()), tuple(map(dims.index, shifts)))

    return _along(call, array, rolled)


@rule((Array,), "shift")
def _shift(call: Call, array: Array, shifts: Any = None, **named: Any) -> Composite:
    shifts = {dim: constant(periods) for dim, periods in (shifts or named).items()}
    are_counts = all(type(periods) is int for periods in shifts.values())
    if "fill_value" in named or array.is_coordinate or not are_counts:
        raise Declined("it has no compiled form with these arguments")

    def shifted(values: Any, dims: Dims, _: Dims) -> Any:
        if values.dtype.kind != "f":
            raise Declined("its values are not floats")
        for dim, periods in shifts.items():
            values = skipping.shifted(values, periods, dims.index(dim), np.nan)
        return values

    return _along(call, array, shifted)
