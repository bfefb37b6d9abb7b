"""Making DataArrays and Datasets: from arrays, from each other, and as copies."""

from __future__ import annotations

from typing import Any

from lazyjit import frontend
from lazyjit.tracing.hooks import subscripts
from lazyjit.tracing.labelled.contents import Entry, deferred, substituted
from lazyjit.tracing.labelled.for_xarray.access import (
    Coords,
    entry_for,
    unlabelled,
    with_variables,
)
from lazyjit.tracing.labelled.for_xarray.alignment import (
    Merged,
    arranged,
    merged,
    require_coordinates_kept,
)
from lazyjit.tracing.labelled.for_xarray.objects import (
    LABELLED,
    Array,
    Coordinate,
    Dataset,
    Labelled,
)
from lazyjit.tracing.labelled.for_xarray.schemas import XARRAY, ArraySchema, DatasetSchema, xr
from lazyjit.tracing.labelled.members import Attrs, label
from lazyjit.tracing.labelled.rules import Call, attribute, is_array, rule
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite


def _fixed(call: Call) -> None:
    """Replace the members among a call's arguments by what they hold now."""
    call.specialise()
    call.args, call.kwargs = substituted(
        (call.args, call.kwargs), lambda x: x.mapping() if type(x) is Attrs else x
    )


def _recipe(call: Call, copies: dict[int, Any]) -> Any:
    def given(value: Any) -> Any:
        if type(value) is Coords:
            return deferred(getattr, value.owner, "coords")
        return copies.get(id(value), value)

    args, kwargs = substituted((call.args, call.kwargs), given)
    return deferred(call.function, *args, **kwargs)


def _given_labels(call: Call, coords: Any, objects: list[Any]) -> tuple[Merged, dict[int, Any]]:
    """The labels that a constructor is given, and copies of the arrays that become indexes."""
    if type(coords) is Coords:
        objects = [*objects, coords.owner]
    elif coords is not None and type(coords) is not dict:
        raise Declined("the coordinates are not given as a mapping")
    named = coords if type(coords) is dict else {}
    for name, value in named.items():
        if type(value) is Array and value.is_coordinate and value.dims == (name,):
            if list(value.coordinates) != [name]:
                raise Declined("a coordinate has others of its own")
            objects = [*objects, value]
        elif not is_array(value) or value.ndim != 1:
            raise Declined("a coordinate is not a vector")
    labels, copies = merged(call, objects), {}
    if labels.models:
        raise Declined("the coordinates conflict")
    for name, value in named.items():
        if is_array(value):
            if name in labels.coordinates or labels.sizes.setdefault(name, len(value)) != len(
                value
            ):
                raise Declined("the labels differ, and need aligning")
            copies[id(value)] = copy = value.copy()
            holder = deferred(xr.Dataset, coords={name: copy})
            labels.coordinates[name] = Coordinate(holder, None, frontend.pending_node(value))
    return labels, copies


@rule((), xr.DataArray)
def _data_array(
    call: Call, data: Any, coords: Any = None, dims: Any = None, name: Any = None, attrs: Any = None
) -> Composite:
    _fixed(call)
    labels, copies = _given_labels(call, coords, [])
    if not is_array(data) or id(data) in copies:
        raise Declined("the data are not an array of their own")
    schema = call.outcome(XARRAY, ArraySchema)
    array = Array(call.space, _recipe(call, copies))
    array.entry = unlabelled((schema.variable.dims, data), labels.sizes)
    array.place_result(schema, labels.coordinates, labels.sizes)
    return call.space.new(array)


@rule((), xr.Dataset)
def _dataset(call: Call, data_vars: Any = None, coords: Any = None, attrs: Any = None) -> Composite:
    _fixed(call)
    variables = {} if data_vars is None else data_vars
    if type(variables) is not dict:
        raise Declined("the variables are not given as a dict")
    labels, copies = _given_labels(
        call, coords, [x for x in variables.values() if type(x) is Array]
    )
    entries = {
        name: entry_for(value) if type(value) is Array else unlabelled(value, labels.sizes)
        for name, value in variables.items()
    }
    schema = call.outcome(XARRAY, DatasetSchema)
    is_shared = any(type(x) is tuple and id(x[1]) in copies for x in variables.values())
    if list(entries) != [name for name, _ in schema.variables] or is_shared:
        raise Declined("a variable becomes a coordinate")
    dataset = Dataset(call.space, _recipe(call, copies))
    dataset.place_result(schema, labels.coordinates, labels.sizes)
    dataset.entries = entries
    return call.space.new(dataset)


def _relabelled(call: Call, array: Array, entry: Entry) -> Array:
    """The result of a call that gives these values under the same coordinates."""
    _fixed(call)
    schema = call.outcome(XARRAY, ArraySchema)
    require_coordinates_kept(schema, [array])
    new = Array(call.space, call.recipe())
    new.place_result(schema, array.coordinates, array.sizes)
    new.entry = entry
    return new


@rule((Array,), "rename")
def _rename(call: Call, array: Array, name: Any, /) -> Composite:
    if name is not None:
        label(name)
    return call.space.new(_relabelled(call, array, array.entry))


@rule(LABELLED, "assign_attrs")
def _assign_attrs(call: Call, labelled: Labelled, /, *args: Any, **kwargs: Any) -> Composite:
    if isinstance(labelled, Array):
        return call.space.new(_relabelled(call, labelled, entry_for(labelled)))
    assert isinstance(labelled, Dataset)
    _fixed(call)
    return with_variables(call, labelled)


@rule((Array,), "transpose")
def _transpose(call: Call, array: Array, *dims: Any) -> Composite:
    if any(len(coordinate.dims) > 1 for _, coordinate in array.schema.coordinates):
        raise Declined("a coordinate has several dimensions")
    new = _relabelled(call, array, array.entry)
    entry, before, after = array.entry, array.dims, new.dims
    new.entry = Entry(lambda: arranged(entry.values, before, after), is_computed=entry.is_computed)
    return call.space.new(new)


@attribute((Array,), "T")
def _transposed(call: Call, array: Array, name: str) -> Composite:
    return _transpose(call, array)


@rule((Array,), "copy")
def _copy_array(call: Call, array: Array, deep: Any = True, data: Any = None) -> Composite:
    if data is None:
        data = array.array().copy("K") if deep is True else array.array()
    if not is_array(data) or data.shape != tuple(array.sizes[dim] for dim in array.dims):
        raise Declined("the data are not an array of the same shape")
    if type(deep) is not bool or array.is_coordinate:
        raise Declined("it has no compiled form with these arguments")
    call.args, call.kwargs = (array,), {"deep": deep, "data": data}
    return call.space.new(_relabelled(call, array, Entry(data)))


@rule((Dataset,), "copy")
def _copy_dataset(call: Call, dataset: Dataset, deep: Any = False) -> Composite:
    if deep is not False:
        raise Declined("the copy is deep")
    entries = dataset.entries
    new = dataset.duplicated()
    new.entries = {
        name: Entry(lambda entry=entry: entry.values, is_computed=entry.is_computed)  # type: ignore[misc]
        for name, entry in entries.items()
    }
    return call.space.new(new)


@rule((Dataset,), "drop_vars")
def _drop_vars(call: Call, dataset: Dataset, names: Any) -> Composite:
    return with_variables(call, dataset)


@rule((Array,), "to_dataset")
def _to_dataset(call: Call, array: Array, *, name: Any = None) -> Composite:
    _fixed(call)
    schema = call.outcome(XARRAY, DatasetSchema)
    dataset = Dataset(call.space, call.recipe())
    dataset.place_result(schema, array.coordinates, array.sizes)
    dataset.entries = {name: array.entry for name, _ in schema.variables}
    return call.space.new(dataset)


@rule((Dataset,), "assign", untaken=True)
def _assign(call: Call, dataset: Any, /, **variables: Any) -> Any:
    """One variable at a time gives what all at once does, if their labels need no aligning."""
    space = call.space
    contents, values = space.contents_of(dataset), space.taken(variables)
    assert isinstance(contents, Dataset)
    arrays = [value for value in values.values() if type(value) is Array]
    if "variables" in variables or merged(call, [contents, *arrays]).models:
        raise Declined("it has no compiled form with these arguments")
    new = _copy_dataset(call, contents)
    for name, value in variables.items():
        subscripts.set_item(space.session, new, name, value)
    return new


@rule(LABELLED, "pipe", untaken=True)
def _pipe(call: Call, labelled: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        raise Declined("the function is given in a tuple")
    return call.space.invoke(func, labelled, *args, **kwargs)
