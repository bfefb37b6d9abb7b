"""Reading and assigning variables, coordinates, values and metadata."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from lazyjit.tracing.labelled.contents import Entry, Fetched, Thawed, deferred
from lazyjit.tracing.labelled.for_xarray.alignment import merged, require_coordinates_kept
from lazyjit.tracing.labelled.for_xarray.objects import (
    LABELLED,
    Array,
    Dataset,
    Labelled,
)
from lazyjit.tracing.labelled.for_xarray.schemas import (
    XARRAY,
    ArraySchema,
    CoordinatesSchema,
    DatasetSchema,
    xr,
)
from lazyjit.tracing.labelled.members import Attrs, Keyed, frozen_attrs, label, register_keyed
from lazyjit.tracing.labelled.rules import Call, attribute, is_array, rule
from lazyjit.tracing.labelled.schemas import Declined, freeze, thaw
from lazyjit.tracing.labelled.workspace import Link
from lazyjit.tracing.state.composites import Composite, settled

_EMPTY = {Array: xr.DataArray(), Dataset: xr.Dataset()}


class Coords(Keyed):
    """The `coords` of an object."""

    def labels(self) -> list[Any]:
        return list(self.owner.coordinates)

    @property
    def schema(self) -> CoordinatesSchema:
        return CoordinatesSchema(self.owner.schema)


class DataVars(Keyed):
    """The `data_vars` of a dataset."""

    def labels(self) -> list[Any]:
        return list(self.owner.entries)


class Sizes(Keyed):
    """The `sizes` of an object."""

    def labels(self) -> list[Any]:
        return list(self.owner.sizes)


register_keyed(Coords, DataVars, Sizes)


def _has_variable(holder: Any, name: str) -> bool:
    return name in (holder.variables if type(holder) is xr.Dataset else holder.coords)


def _has(call: Call, labelled: Labelled, name: str) -> bool:
    if real := labelled.fetched:
        return bool(call.space.fact(f"has gained or lost {name}", _has_variable, real, name))
    return name in labelled.coordinates or (type(labelled) is Dataset and name in labelled.entries)


def _of_real(call: Call, labelled: Labelled, real: Fetched, name: str) -> Array:
    space = call.space
    roots = (
        {id(x.root): x.root for x in labelled.coordinates.values()}
        if type(labelled) is Array
        else {}
    )
    root = next(iter(roots.values())) if len(roots) == 1 else real
    array = Array.opened(space, space.fetch(operator.getitem, real, name), root)
    array.is_coordinate = name in array.coordinates
    return array


def _variable(call: Call, holder: Any, labelled: Labelled, name: str) -> Composite:
    space = call.space
    if not _has(call, labelled, name):
        raise Declined("it has no such variable")
    recipe = deferred(operator.getitem, labelled, name)
    if labelled.fetched:
        array = _of_real(call, labelled, labelled.fetched, name)
    elif (coordinate := labelled.coordinates.get(name)) and coordinate.fetched:
        # Its schema is guarded only now, and it has the other coordinates of this object.
        own = _of_real(call, labelled, coordinate.fetched, name)
        kept = Call(space, operator.getitem, None, (labelled, name)).outcome(XARRAY, ArraySchema)
        array = Array(space, recipe)
        if dict(own.schema.coordinates)[name] != dict(kept.coordinates)[name]:
            raise Declined("the coordinate has lost its attributes")
        schema = replace(kept, variable=own.schema.variable)
        array.place(schema, labelled.coordinates, labelled.sizes)
        array.entry, array.is_coordinate = own.entry, True
    elif coordinate:
        raise Declined("the coordinate was made in this call")
    else:
        assert isinstance(labelled, Dataset)
        schema = Call(space, operator.getitem, None, (labelled, name)).outcome(XARRAY, ArraySchema)
        entry, labels = labelled.entries[name], (labelled.coordinates, labelled.sizes)
        if entry.is_computed and not schema.variable.has_encoding:  # so as not to need the others
            array = Array.computed(space, schema, entry.values, *labels)
            recipe = array.recipe
        else:
            array = Array(space, recipe)
            array.place(schema, *labels)
        array.entry = entry
    array.recipe = recipe
    variable = space.new(array, Link(whole := settled(holder), operator.getitem, name))
    variable.part_of = (whole, name) if type(whole) is Composite else None
    return variable


def with_variables(call: Call, dataset: Dataset) -> Composite:
    """The result of a call that gives some of a dataset's variables as they are."""
    call.specialise()
    schema = call.outcome(XARRAY, DatasetSchema)
    require_coordinates_kept(schema, [dataset])
    new = Dataset(call.space, call.recipe())
    new.place_result(schema, dataset.coordinates, dataset.sizes)
    if not dataset.entries.keys() >= dict(schema.variables).keys():
        raise Declined("it gives other variables")
    new.entries = {name: dataset.entries[name] for name, _ in schema.variables}
    return call.space.new(new)


@rule(LABELLED, operator.getitem)
def _getitem(call: Call, labelled: Labelled, key: Any, /) -> Composite:
    if type(key) is str:
        return _variable(call, call.subject, labelled, key)
    if isinstance(labelled, Dataset) and type(key) is list and all(type(x) is str for x in key):
        return with_variables(call, labelled)
    raise Declined("the key is not a name")


@attribute(LABELLED, None)
def _variable_attribute(call: Call, labelled: Labelled, name: str) -> Composite:
    return _variable(call, call.subject, labelled, name)


@rule((Coords, DataVars), operator.getitem)
def _member_item(call: Call, member: Keyed, key: Any, /) -> Composite:
    if label(key) not in member.labels():
        raise Declined("it has no such variable")
    return _variable(call, member.holder, member.owner, key)


@rule((Sizes,), operator.getitem)
def _size(call: Call, sizes: Sizes, key: Any, /) -> Any:
    if label(key) not in sizes.labels():
        raise Declined("it has no such dimension")
    return sizes.owner.sizes[key]


@rule((Dataset, DataVars), iter)
def _names(call: Call, holder: Any, /) -> Iterator[str]:
    return iter(list((holder if type(holder) is Dataset else holder.owner).entries))


@rule((Dataset,), operator.contains)
def _contains(call: Call, dataset: Dataset, key: Any, /) -> bool:
    return _has(call, dataset, label(key))


@rule(LABELLED, hasattr)
def _has_attribute(call: Call, labelled: Labelled, name: str) -> bool:
    if labelled.fetched:
        return bool(call.space.fact(f"has gained or lost {name}", hasattr, labelled.fetched, name))
    return _has(call, labelled, name) or name in labelled.sizes or name in thaw(labelled.attrs)  # type: ignore[attr-defined]


def unlabelled(value: Any, sizes: dict[str, int]) -> Entry:
    """The entry of a variable that is given as its dims and an array, whose sizes are noted."""
    if type(value) is not tuple or len(value) < 2 or not is_array(value[1]):
        raise Declined("a variable is not a DataArray, or dims and an array")
    dims = (value[0],) if type(value[0]) is str else value[0]
    if type(dims) not in (tuple, list) or len(dims) != value[1].ndim:
        raise Declined("an array has other dimensions")
    if any(sizes.setdefault(dim, n) != n for dim, n in zip(dims, value[1].shape, strict=True)):
        raise Declined("an array has another shape")
    return Entry(value[1])


def entry_for(array: Array) -> Entry:
    """The same values in a variable of its own, as a dataset takes them."""
    entry = array.entry
    return Entry(lambda: entry.values, is_computed=entry.is_computed)


@rule((Dataset,), operator.setitem)
def assign_variable(call: Call, dataset: Dataset, key: Any, value: Any, /) -> None:
    space = call.space
    call.specialise()
    objects = [dataset, value] if type(value) is Array else [dataset]
    labels = merged(call, objects)
    if type(key) is not str or key in labels.coordinates or labels.models:
        raise Declined("it assigns to a coordinate")
    entry = entry_for(value) if type(value) is Array else unlabelled(value, labels.sizes)
    schema = call.outcome(XARRAY, DatasetSchema, is_edit=True)
    require_coordinates_kept(schema, objects)
    if key not in dict(schema.variables):
        raise Declined("it assigns to a coordinate")
    new = dataset.edited(object(), (operator.setitem, call.args[1:]))
    new.place(schema, labels.coordinates, labels.sizes)
    new.entries = {**dataset.entries, key: entry}
    new.with_own_coordinates().install(call.subject)
    holder = settled(call.subject)
    gains_coordinates = labels.coordinates.keys() != dataset.coordinates.keys()
    for composite, link in list(space.links.items()):
        is_variable = link and link.holder is holder and link.function is operator.getitem
        if is_variable:
            composite.part_of = None  # the dataset has new variables now, on the same data
        if link and is_variable and (link.key == key or gains_coordinates):
            space.links[composite] = None  # taking it again would give something else


@rule(LABELLED, setattr)
def _setattr(call: Call, labelled: Any, name: str, value: Any, /) -> None:
    if name == "attrs":
        labelled.set_attrs(call.subject, frozen_attrs(value))
    elif name == "name" and type(labelled) is Array:
        if type(settled(call.subject)) is Composite and call.space.links[call.subject]:
            raise Declined("it belongs to a dataset")
        frozen = freeze(None if value is None else label(value))
        edit = setattr, ("name", Thawed(frozen))
        new = labelled.edited("name", edit)
        new._schema = replace(labelled.schema, name=frozen)
        call.space.edit(call.subject, new, "name", edit)
    else:
        raise Declined("it has no compiled form")


@attribute((Array,), "values", "data")
@rule((Array,), "to_numpy")
def _values(call: Call, array: Array, name: str = "", /) -> Any:
    return array.array()


@rule((Array,), float, int, bool, "item")
def _number(call: Call, array: Array, /) -> Any:
    if array.dims:
        raise Declined("it has dimensions")
    scalar, invoke = array.array()[()], call.space.invoke
    if call.function in (float, int, bool):
        return invoke(call.function, scalar)
    return invoke(invoke(getattr, scalar, "item"))


@attribute(LABELLED, "attrs")
def _attrs(call: Call, labelled: Labelled, name: str) -> Composite:
    return Attrs.of(call, name, dict)


@attribute(LABELLED, "coords", "sizes")
@attribute((Dataset,), "data_vars")
def _member(call: Call, labelled: Labelled, name: str) -> Composite:
    member = {"coords": Coords, "sizes": Sizes, "data_vars": DataVars}[name]
    return member.of(call, name, type(getattr(_EMPTY[type(labelled)], name)))


@attribute((Array,), "dims", "shape", "size", "ndim", "name", "dtype")
def _metadata(call: Call, array: Array, name: str) -> Any:
    if name == "dtype":
        return array.array().dtype
    shape = tuple(array.sizes[dim] for dim in array.dims)
    known = {"dims": (*array.dims,), "shape": shape, "size": prod(shape), "ndim": len(shape)}
    return thaw(array.schema.name) if name == "name" else known[name]


@rule((Array,), len)
def _len(call: Call, array: Array, /) -> int:
    if not array.dims:
        raise Declined("it has no dimensions")
    return array.sizes[array.dims[0]]
