"""The contents of DataArrays and Datasets."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, Self

from lazyjit.frontend import Lazy
from lazyjit.tracing.labelled.contents import Contents, Edit, Entry, Fetched, Thawed, deferred
from lazyjit.tracing.labelled.conversions import Convertible
from lazyjit.tracing.labelled.for_xarray import schemas
from lazyjit.tracing.labelled.for_xarray.schemas import (
    ArraySchema,
    DatasetSchema,
    Dims,
    VariableSchema,
    xr,
)
from lazyjit.tracing.labelled.members import attrs_edit
from lazyjit.tracing.labelled.schemas import OPAQUE, Declined, Frozen
from lazyjit.tracing.labelled.workspace import OPENERS, Workspace
from lazyjit.tracing.state.composites import Composite, Recipe, settled

_CHANGED = "has other dimensions, dtypes, coordinates or attributes"


class Coordinate(NamedTuple):
    """Where to get a coordinate, whose values may be others in each call."""

    holder: Recipe  # of a DataArray or a Dataset that has it
    fetched: Fetched | None  # that holder, if it is real
    root: object  # two of one name that have the same root are the same
    copy: Recipe | None = None  # of its variable, if an operation has made one
    deep_copy: Recipe | None = None  # the latest that has memory of its own


class Labelled(Contents):
    """A DataArray or a Dataset."""

    _schema: Any = None
    _coordinates: Mapping[str, Coordinate]
    _sizes: Mapping[str, int]

    def __init__(self, space: Workspace, recipe: Recipe) -> None:
        self.space, self.recipe = space, recipe

    def _read(self) -> None:
        """Guard the schema of a real object, when it is first needed."""

    def _describe(self, real: Fetched, root: object) -> None:
        self._schema = schema = self.space.fact(_CHANGED, schemas.describe, real)
        self._sizes = dict(self.space.fact("has another shape", schemas.sizes_of, real))
        coordinate = Coordinate(real.recipe, real, root)
        self._coordinates = {name: coordinate for name, _ in schema.coordinates}

    def place(
        self, schema: Any, coordinates: Mapping[str, Coordinate], sizes: Mapping[str, int]
    ) -> None:
        """Keep those of the coordinates and sizes that the schema has."""
        variables = (
            [schema.variable] if type(schema) is ArraySchema else dict(schema.variables).values()
        )
        dims = [dim for x in (*variables, *dict(schema.coordinates).values()) for dim in x.dims]
        if not (
            sizes.keys() >= set(dims) and coordinates.keys() >= dict(schema.coordinates).keys()
        ):
            raise Declined("it gives new dimensions or coordinates")
        self._schema, self._sizes = schema, {dim: sizes[dim] for dim in dims}
        self._coordinates = {name: coordinates[name] for name, _ in schema.coordinates}
        self.size = prod(self._sizes.values())

    @property
    def coordinates(self) -> Mapping[str, Coordinate]:
        self._read()
        return self._coordinates

    @property
    def sizes(self) -> Mapping[str, int]:
        self._read()
        return self._sizes

    def _with_shallow_copies(self) -> Any:
        """Its schema as that of a result that has copied each coordinate's variable."""
        copied = frozenset(self.coordinates)
        return replace(self._schema, copied=copied, deep=frozenset())

    def _holders(self) -> list[tuple[str, Recipe, Recipe | None]]:
        return [(name, x.holder, x.copy) for name, x in self.coordinates.items()]

    def place_result(
        self, schema: Any, coordinates: Mapping[str, Coordinate], sizes: Mapping[str, int]
    ) -> None:
        """The same, where the recipe is the library's call, whose copies later results share."""
        self.place(schema, coordinates, sizes)
        self.recipe = deferred(_use_coordinates, self.recipe, self._take_coordinates())

    def _take_coordinates(self) -> list[tuple[str, Recipe, Recipe | None]]:
        """Copy those of a result that the library would, and give each one's holder and copy."""
        self._coordinates = found = dict(self._coordinates)
        for name, schema in self._schema.coordinates:
            if name in self._schema.copied:
                old, is_deep = found[name], name in self._schema.deep
                source = old.deep_copy or deferred(_coordinate_of, old.holder, name)
                copy = deferred(_copied, source, is_deep, schema.has_attrs, schema.has_encoding)
                found[name] = old._replace(copy=copy, deep_copy=copy if is_deep else old.deep_copy)
        return self._holders()


def _data(array: Any) -> Any:
    return array.data


def variable_data(holder: Any, name: str) -> Any:
    return (holder.variables if type(holder) is xr.Dataset else holder.coords.variables)[name].data


class Array(Labelled, Convertible):
    kind = xr.DataArray
    entry: Entry
    is_coordinate = False  # whether it is one of its own coordinates

    @classmethod
    def opened(cls, space: Workspace, real: Fetched, root: object = None) -> Array:
        new = cls(space, real.recipe)
        new._describe(real, root or real)
        new.fetched, new.entry, new.size = real, space.entry(_data, real), real.value.size
        return new

    @classmethod
    def computed(
        cls,
        space: Workspace,
        schema: ArraySchema,
        values: Lazy,
        coordinates: Mapping[str, Coordinate],
        sizes: Mapping[str, int],
    ) -> Array:
        if schema.variable.has_encoding:
            raise Declined("it keeps an encoding")
        new = cls(space, Recipe(tuple))
        new.place(schema, coordinates, sizes)
        new.entry = Entry(values)
        labels = Thawed(schema.name), Thawed(schema.variable.attrs)
        holders = new._take_coordinates()
        new.recipe = deferred(_new_array, values, schema.variable.dims, holders, *labels)
        return new

    @property
    def schema(self) -> ArraySchema:
        schema: ArraySchema = self._schema
        return schema

    @property
    def dims(self) -> Dims:
        return self.schema.variable.dims

    @property
    def attrs(self) -> Frozen:
        return self.schema.variable.attrs

    def edited(self, key: Hashable, edit: Edit) -> Self:
        new = super().edited(key, edit)  # which starts from copies of the coordinates
        return Contents.edited(new, _use_coordinates, (_use_coordinates, (self._holders(),)))

    def with_own_coordinates(self) -> Self:
        """The same variable, under new copies of its coordinates."""
        new = self.remade(deferred(_with_same_variable, self))
        schema = self._with_shallow_copies()
        new.place_result(schema, self.coordinates, self.sizes)
        return new

    def array(self) -> Any:
        return values_of(self.schema.variable, self.entry)

    def shares(self, entry: Entry) -> bool:
        return entry is self.entry

    def set_attrs(self, holder: Any, attrs: Frozen, changes: Frozen | None = None) -> None:
        """Several objects can share a variable's attributes. Only a dataset's is followed here."""
        space = self.space
        link = space.links.get(holder) if type(settled(holder)) is Composite else None
        allowed = (holder, link and link.holder)
        if not self.entry.is_computed or any(
            contents.shares(self.entry) and not any(other is x for x in allowed)
            for other, contents in space.everything()
        ):
            raise Declined("other objects may share its attributes")
        if link and space.has_shared_attrs:  # an edit starts from a copy, which shares nothing
            raise Declined("other objects may share its dataset's attributes")
        variable = self.schema.variable._replace(attrs=attrs)
        if link:
            dataset = space.contents_of(link.holder)
            assert isinstance(dataset, Dataset)
            edit = _set_attrs_of, (link.key, Thawed(attrs))
            changed = dataset.edited(object(), edit)
            variables = {**dict(dataset.schema.variables), link.key: variable}
            changed._schema = replace(dataset.schema, variables=tuple(variables.items()))
            changed.install(link.holder)
        new = self.edited("attrs", (setattr, ("attrs", Thawed(attrs))))
        new._schema = replace(self.schema, variable=variable)
        space.replace(holder, new)


def _with_same_variable(array: Any) -> Any:
    return array._replace(coords=dict(array._coords))


def _set_attrs_of(dataset: Any, name: str, attrs: Any) -> None:
    dataset.variables[name].attrs = attrs


def _with_attrs(dataset: Any, attrs: Any) -> Any:
    """Another dataset that has the very same variables."""
    return dataset._replace(attrs=attrs)


def _take_variables(dataset: Any, edited: Any) -> None:
    """End an edit as `Dataset.update` does."""
    parts = edited._variables, edited._coord_names, edited._dims, edited.attrs, edited._indexes
    dataset._replace(*parts, inplace=True)


def values_of(variable: VariableSchema, entry: Entry) -> Lazy:
    if variable.dtype is OPAQUE:
        raise Declined("its dtype is not one of NumPy's real numbers")
    return entry.values


class Dataset(Labelled):
    kind = xr.Dataset
    _entries: Mapping[str, Entry]
    _attrs_dict: Recipe | None = None  # of its `attrs`, where that needs none of its variables

    @classmethod
    def opened(cls, space: Workspace, real: Fetched) -> Dataset:
        """A real dataset. A function that only takes variables of it needs no guard on the rest."""
        new = cls(space, real.recipe)
        new.fetched, new.size = real, prod(real.value.sizes.values())
        new._attrs_dict = deferred(getattr, real.recipe, "attrs")
        return new

    @classmethod
    def computed(
        cls,
        space: Workspace,
        schema: DatasetSchema,
        values: Mapping[str, Lazy],
        coordinates: Mapping[str, Coordinate],
        sizes: Mapping[str, int],
        shared_attrs: Recipe | None = None,
    ) -> Dataset:
        if schema.has_encoding or any(variable.has_encoding for _, variable in schema.variables):
            raise Declined("it keeps an encoding")
        new = cls(space, Recipe(tuple))
        new.place(schema, coordinates, sizes)
        new._entries = {name: Entry(array) for name, array in values.items()}
        variables = {name: (x.dims, values[name], Thawed(x.attrs)) for name, x in schema.variables}
        new._attrs_dict = shared_attrs or deferred(dict, Thawed(schema.attrs))
        new.recipe = deferred(_new_dataset, variables, new._take_coordinates(), new._attrs_dict)
        return new

    def _read(self) -> None:
        if self._schema is None and (real := self.fetched):
            self._describe(real, real)
            names = (name for name, _ in self.schema.variables)
            self._entries = {name: self.space.entry(variable_data, real, name) for name in names}

    @property
    def schema(self) -> DatasetSchema:
        self._read()
        schema: DatasetSchema = self._schema
        return schema

    @property
    def entries(self) -> Mapping[str, Entry]:
        self._read()
        return self._entries

    @entries.setter
    def entries(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    @property
    def attrs(self) -> Frozen:
        return self.schema.attrs

    def shares(self, entry: Entry) -> bool:
        return self._schema is not None and any(entry is own for own in self._entries.values())

    def set_attrs(self, holder: Any, attrs: Frozen, changes: Frozen | None = None) -> None:
        if self.space.has_shared_attrs:
            raise Declined("other objects may share its attributes")
        schema = replace(self.schema, attrs=attrs)
        new = self.remade(deferred(_with_attrs, self, Thawed(attrs)))
        new._schema, new._attrs_dict = schema, None
        self.space.edit(holder, new, object(), attrs_edit(attrs, changes))

    def share_attrs(self, holder: Any) -> Recipe:
        """The recipe for its own dict of attributes, which another dataset is to have too."""
        if self._attrs_dict is None:
            is_installed = any(edit[0] is operator.setitem for edit in self._edits.values())
            if type(settled(holder)) is not Composite and not is_installed:
                raise Declined("its attributes are about to change")
            self._attrs_dict = deferred(getattr, self, "attrs")
        self.space.has_shared_attrs = True
        return self._attrs_dict

    def edited(self, key: Hashable, edit: Edit) -> Self:
        new = super().edited(key, edit)
        new._attrs_dict = None
        return new

    def install(self, holder: Any) -> None:
        """Give a holder these edited contents. A real one gets the variables that its views do."""
        self.space.edit(holder, self, "variables", (_take_variables, (self,)))

    def with_own_coordinates(self) -> Self:
        """The same contents, but that later results share the copies which an edit has made."""
        self._schema = self._with_shallow_copies()
        return self.edited(object(), (_use_coordinates, (self._take_coordinates(),)))

    def duplicated(self) -> Self:
        schema = self._with_shallow_copies()
        new = self.remade(deferred(xr.Dataset.copy, self))
        new.place_result(schema, self.coordinates, self.sizes)
        new._attrs_dict = None
        return new


def _coordinate_of(holder: Any, name: str) -> Any:
    return holder.coords.variables[name]


def _copied(variable: Any, is_deep: bool, keeps_attrs: bool, keeps_encoding: bool) -> Any:
    variable = variable.copy(deep=is_deep)
    if not keeps_attrs:
        variable.attrs = {}
    if not keeps_encoding:
        variable.encoding = {}
    return variable


def _real_coordinates(holders: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    variables, indexes = {}, {}
    for name, holder, copy in holders:
        variables[name] = variable = _coordinate_of(holder, name) if copy is None else copy
        if variable.dims == (name,):
            indexes[name] = holder.xindexes[name]
    return variables, indexes


def _new_array(values: Any, dims: Dims, holders: Any, name: Any, attrs: Any) -> Any:
    """As xarray's own arithmetic makes one: the usual way would copy the coordinates, slowly."""
    variables, indexes = _real_coordinates(holders)
    variable = xr.Variable(dims, values, attrs)
    return xr.DataArray(variable, variables, name=name, indexes=indexes, fastpath=True)


def _use_coordinates(new: Any, holders: Any) -> Any:
    """Give an object these very variables, which the public ways would copy."""
    variables = new._variables if type(new) is xr.Dataset else new._coords
    variables.update(_real_coordinates(holders)[0])
    return new


def _new_dataset(variables: Any, holders: Any, attrs: Any) -> Any:
    dataset = xr.Dataset(variables, xr.Coordinates(*_real_coordinates(holders)))
    _use_coordinates(dataset, holders)
    dataset._attrs = attrs
    return dataset


OPENERS.update({xr.DataArray: Array.opened, xr.Dataset: Dataset.opened})

LABELLED = (Array, Dataset)
