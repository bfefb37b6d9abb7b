"""Parts of a computed DataArray by position, and differences between neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.tracing.labelled.contents import Entry, Fetched, substituted
from lazyjit.tracing.labelled.for_xarray.alignment import finished
from lazyjit.tracing.labelled.for_xarray.objects import Array, Coordinate
from lazyjit.tracing.labelled.for_xarray.schemas import XARRAY, ArraySchema
from lazyjit.tracing.labelled.rules import Call, constant, rule
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite

_ALL = slice(None)


def _part(holder: Any, keys: tuple[tuple[str, Any], ...]) -> Any:
    return holder.isel(dict(keys), missing_dims="ignore")


def _coordinates_at(call: Call, array: Array, keys: dict[str, Any]) -> dict[str, Coordinate]:
    found = {}
    for name, schema in array.schema.coordinates:
        coordinate = found[name] = array.coordinates[name]
        if not keys.keys().isdisjoint(schema.dims):
            if coordinate.fetched is None:
                raise Declined("a coordinate was made in this call")
            part: Fetched = call.space.fetch(_part, coordinate.fetched, tuple(keys.items()))
            found[name] = Coordinate(part.recipe, part, part)
    return found


def _require_computed(array: Array) -> None:
    if array.fetched or array.is_coordinate:
        raise Declined("it is real")


@rule((Array,), "isel")
def _isel(call: Call, array: Array, indexers: Any = None, **named: Any) -> Composite:
    _require_computed(array)
    call.specialise()
    keys = substituted(named if indexers is None else indexers, constant)
    if type(keys) is not dict or not keys.keys() <= set(array.dims) or (indexers and named):
        raise Declined("it has no compiled form with these arguments")
    for dim, key in keys.items():
        ends = (key.start, key.stop, key.step) if type(key) is slice else ()
        is_slice = ends and {int, type(None)}.issuperset(map(type, ends)) and key.step != 0
        if not (is_slice or (type(key) is int and -array.sizes[dim] <= key < array.sizes[dim])):
            raise Declined("a key is not a position or a slice")
    # The models are short, but keep and drop the same dimensions.
    alike = {dim: 0 if type(key) is int else _ALL for dim, key in keys.items()}
    schema = Call(call.space, call.function, None, (array, alike)).outcome(XARRAY, ArraySchema)
    values = array.array()[(*(keys.get(dim, _ALL) for dim in array.dims), ...)]
    new = Array(call.space, call.recipe())
    sizes = dict(zip(schema.variable.dims, values.shape, strict=True))
    new.place_result(schema, _coordinates_at(call, array, keys), sizes)
    new.entry = Entry(values, is_computed=False)
    return call.space.new(new)


@rule((Array,), "diff")
def _diff(call: Call, array: Array, dim: Any) -> Composite:
    _require_computed(array)
    if dim not in array.dims or array.sizes[dim] < 2:
        raise Declined("it has no compiled form with these arguments")
    schema, sizes = call.outcome(XARRAY, ArraySchema), {**array.sizes, dim: array.sizes[dim] - 1}
    with np.errstate(all="ignore"):
        values = np.diff(array.array(), axis=array.dims.index(dim))
    values = finished(values, schema.variable, sizes, [])
    coordinates = _coordinates_at(call, array, {dim: slice(1, None)})
    return call.space.new(Array.computed(call.space, schema, values, coordinates, sizes))
