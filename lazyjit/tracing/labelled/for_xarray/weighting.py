"""Weighted sums and means of DataArrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.tracing.labelled import skipping
from lazyjit.tracing.labelled.contents import Contents
from lazyjit.tracing.labelled.for_xarray.alignment import (
    arranged,
    finished,
    merged,
    require_coordinates_kept,
)
from lazyjit.tracing.labelled.for_xarray.objects import Array
from lazyjit.tracing.labelled.for_xarray.schemas import XARRAY, ArraySchema, xr
from lazyjit.tracing.labelled.rules import Call, rule
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite


class Weighted(Contents):
    """What `weighted` gives."""

    kind = type(xr.DataArray(1.0).weighted(xr.DataArray(1.0)))
    refers_to_others = True

    def __init__(self, call: Call, array: Array, weights: Array) -> None:
        self.recipe, self.array, self.weights, self.size = call.recipe(), array, weights, array.size


@rule((Array,), "weighted")
def _weighted(call: Call, array: Array, weights: Any) -> Composite:
    if type(weights) is not Array or {array.array().dtype.kind, weights.array().dtype.kind} != {
        "f"
    }:
        raise Declined("the values and the weights are not both floats")
    if np.isnan(weights.array()).any():
        raise Declined("a weight is missing")
    return call.space.new(Weighted(call, array, weights))


def _weighted_reduction(name: str, array: Any, weights: Any, dim: Any, **options: Any) -> Any:
    return getattr(array.weighted(weights), name)(dim, **options)


@rule((Weighted,), "sum", "mean")
def _reduce(
    call: Call, weighted: Weighted, dim: Any = None, *, keep_attrs: Any = None
) -> Composite:
    name, objects = call.function.__name__, [weighted.array, weighted.weights]
    whole = Call(
        call.space, _weighted_reduction, None, (name, *objects, dim), {"keep_attrs": keep_attrs}
    )
    whole.specialise()
    labels = merged(call, objects)
    schema = whole.outcome(XARRAY, ArraySchema, models=labels.models)
    require_coordinates_kept(schema, objects)
    kept = schema.variable.dims
    dims = (*kept, *(dim for dim in labels.sizes if dim not in kept))
    if set(kept) <= set(weighted.array.dims):  # the order in memory, which makes for quick sums
        dims = tuple(dict.fromkeys((*weighted.array.dims, *dims)))
    values, weights = (arranged(x.array(), x.dims, dims) for x in objects)
    axes = tuple(axis for axis, dim in enumerate(dims) if dim not in kept)
    with np.errstate(all="ignore"):
        result = (skipping.filled(values, 0) * weights).sum(axes)
        if name == "mean":
            total = (~np.isnan(values) * weights).sum(axes)
            result = result / skipping.nan_where(total == 0, total)
    if tuple(dim for dim in dims if dim in kept) != kept:
        raise Declined("it gives its dimensions in another order")
    result = finished(result, schema.variable, labels.sizes, [])
    return call.space.new(Array.computed(call.space, schema, result, *labels[:2]))
