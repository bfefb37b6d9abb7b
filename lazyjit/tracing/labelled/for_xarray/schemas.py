"""The schemas of DataArrays and Datasets, and the tests that a replay makes of real ones."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled.rules import Library
from lazyjit.tracing.labelled.schemas import (
    MODEL_LENGTH,
    NO_ATTRS,
    Declined,
    Frozen,
    Sample,
    Schema,
    freeze,
    numeric,
    thaw,
)

xr: Any = sys.modules["xarray"]

Dims = tuple[str, ...]
_OPTIONS = ("arithmetic_broadcast", "arithmetic_compat", "arithmetic_join", "keep_attrs")
_PANDAS_INDEX = xr.indexes.PandasIndex
_MARK = {"mark": 1}  # stands for attributes or an encoding that are only passed on


class VariableSchema(NamedTuple):
    dims: Dims
    dtype: DType
    attrs: Frozen
    has_encoding: bool

    def made(self) -> Any:
        values = Sample(self.dtype, (MODEL_LENGTH,) * len(self.dims)).model()
        return xr.Variable(
            self.dims, values, thaw(self.attrs), _MARK if self.has_encoding else None
        )


class CoordinateSchema(NamedTuple):
    dims: Dims
    is_indexed: bool
    has_attrs: bool
    has_encoding: bool
    variant: int = 0  # coordinates of one name and different variants have different values

    def made(self) -> Any:
        shape = (MODEL_LENGTH,) * len(self.dims)
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape) + self.variant
        marks = (_MARK if has else None for has in (self.has_attrs, self.has_encoding))
        return xr.Variable(self.dims, values, *marks)


Coordinates = tuple[tuple[str, CoordinateSchema], ...]


def _model_coordinates(coordinates: Coordinates) -> dict[str, Any]:
    return {name: coordinate.made() for name, coordinate in coordinates}


@dataclass(frozen=True, slots=True)
class LabelledSchema(Schema):
    # Of a call's result, the coordinates that are not an operand's very own, and those of them
    # that have other memory too.
    copied: frozenset[str] = field(default=frozenset(), compare=False, kw_only=True)
    deep: frozenset[str] = field(default=frozenset(), compare=False, kw_only=True)

    def beside(self, result: Any, operands: Sequence[Any]) -> Schema:
        labelled = (x for x in operands if isinstance(x, xr.DataArray | xr.Dataset))
        given = [variable for x in labelled for variable in x.coords.variables.values()]
        own = {n: x for n, x in result.coords.variables.items() if id(x) not in map(id, given)}
        deep = (
            name
            for name, x in own.items()
            if x.dims != (name,) and not any(np.shares_memory(x.data, y.data) for y in given)
        )
        return replace(self, copied=frozenset(own), deep=frozenset(deep))


@dataclass(frozen=True, slots=True)
class ArraySchema(LabelledSchema):
    name: Frozen
    variable: VariableSchema
    coordinates: Coordinates

    def model(self) -> Any:
        variable = self.variable.made()
        coordinates = _model_coordinates(self.coordinates)
        array = xr.DataArray(variable.data, coordinates, variable.dims, attrs=variable.attrs)
        array.name, array.encoding = thaw(self.name), variable.encoding
        return array


@dataclass(frozen=True, slots=True)
class DatasetSchema(LabelledSchema):
    variables: tuple[tuple[str, VariableSchema], ...]
    coordinates: Coordinates
    attrs: Frozen
    has_encoding: bool

    def model(self) -> Any:
        variables = {name: variable.made() for name, variable in self.variables}
        dataset = xr.Dataset(variables, _model_coordinates(self.coordinates), thaw(self.attrs))
        dataset.encoding = _MARK if self.has_encoding else {}
        return dataset


@dataclass(frozen=True, slots=True)
class CoordinatesSchema(Schema):
    """The `coords` of an object."""

    owner: ArraySchema | DatasetSchema

    def model(self) -> Any:
        return self.owner.model().coords


def _frozen_attrs(holder: Any) -> Frozen:
    return freeze(attrs) if (attrs := holder.attrs) else NO_ATTRS


def _variable_schema(variable: Any) -> VariableSchema:
    dims = variable.dims
    if len(set(dims)) < len(dims):
        raise Declined("it has a dimension twice")
    return VariableSchema(
        dims, numeric(variable.dtype), _frozen_attrs(variable), bool(variable.encoding)
    )


def _coordinates(holder: Any) -> Coordinates:
    found, indexes = [], holder.xindexes
    for name, variable in holder.coords.variables.items():
        is_indexed = name in indexes
        if is_indexed != (variable.dims == (name,)) or (
            is_indexed and type(indexes[name]) is not _PANDAS_INDEX
        ):
            raise Declined("a coordinate has an index of another kind than the default")
        marks = bool(variable.attrs), bool(variable.encoding)
        found.append((name, CoordinateSchema(variable.dims, is_indexed, *marks)))
    return tuple(found)


def describe(holder: Any) -> ArraySchema | DatasetSchema:
    if type(holder) is xr.DataArray:
        variable = _variable_schema(holder.variable)
        return ArraySchema(freeze(holder.name), variable, _coordinates(holder))
    if type(holder) is not xr.Dataset:
        raise Declined(f"it gives a {type(holder).__name__}")
    variables = tuple((name, _variable_schema(holder.variables[name])) for name in holder.data_vars)
    return DatasetSchema(
        variables, _coordinates(holder), _frozen_attrs(holder), bool(holder.encoding)
    )


def sizes_of(holder: Any) -> tuple[tuple[str, int], ...]:
    return tuple(holder.sizes.items())


class Match(Enum):
    """How two coordinates of one name compare."""

    SAME = auto()
    DIFFERENT = auto()  # in their values
    ALIKE = auto()  # equal, but for their dtypes, attributes or the like


def match(first: Any, second: Any, name: str) -> Match:
    one, other = first.coords.variables[name], second.coords.variables[name]
    if one is other:
        return Match.SAME
    if one.dims != other.dims or one.chunks or other.chunks:
        return Match.ALIKE
    if one.dims == (name,):
        is_equal = first.xindexes[name].equals(second.xindexes[name])
    else:
        is_equal = one.equals(other)
    if not is_equal:
        return Match.DIFFERENT
    is_same = one.dtype == other.dtype and _frozen_attrs(one) == _frozen_attrs(other)
    return Match.SAME if is_same and bool(one.encoding) == bool(other.encoding) else Match.ALIKE


def _options() -> Hashable:
    options = xr.get_options()
    return tuple(map(options.get, _OPTIONS))


XARRAY = Library(describe, _options)
