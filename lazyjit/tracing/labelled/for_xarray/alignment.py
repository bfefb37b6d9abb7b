"""Apply a function of arrays to DataArrays and Datasets, broadcasting by dimension name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend import Lazy, LazyScalar
from lazyjit.tracing.labelled.for_xarray import schemas
from lazyjit.tracing.labelled.for_xarray.objects import (
    LABELLED,
    Array,
    Coordinate,
    Dataset,
    Labelled,
    values_of,
)
from lazyjit.tracing.labelled.for_xarray.schemas import (
    XARRAY,
    ArraySchema,
    DatasetSchema,
    Dims,
    Match,
    VariableSchema,
)
from lazyjit.tracing.labelled.rules import Call, checked, is_array, numpy_call, require_plain
from lazyjit.tracing.labelled.schemas import MODEL_LENGTH, OPAQUE, Declined, Schema

Compute = Callable[..., Any]  # takes the result's dtype, and then the operands


class Merged(NamedTuple):
    """The labels of some objects that need no aligning."""

    coordinates: dict[str, Coordinate]  # less those whose values conflict
    sizes: dict[str, int]
    models: dict[int, Schema]  # for the objects that have such a conflict


def merged(call: Call, objects: Sequence[Any]) -> Merged:
    space, found = call.space, Merged({}, {}, {})
    conflicts: set[str] = set()
    for position, labelled in enumerate(objects):
        for dim, size in labelled.sizes.items():
            if found.sizes.setdefault(dim, size) != size:
                raise Declined("the labels differ, and need aligning")
        own = dict(labelled.schema.coordinates)
        for name, coordinate in labelled.coordinates.items():
            first = found.coordinates.setdefault(name, coordinate)
            if first.root is coordinate.root:
                continue
            outcome = Match.ALIKE
            if first.fetched and coordinate.fetched:
                if not own[name].is_indexed:
                    space.require_unwritten()
                complaint = f"has a coordinate {name} that compares in another way"
                outcome = space.fact(
                    complaint, schemas.match, first.fetched, coordinate.fetched, name
                )
            if outcome is Match.DIFFERENT and not own[name].is_indexed:
                conflicts.add(name)
                own[name] = own[name]._replace(variant=position)
                found.models[id(labelled)] = replace(
                    labelled.schema, coordinates=tuple(own.items())
                )
            elif outcome is not Match.SAME:
                raise Declined("the labels differ, and need aligning")
    for name in conflicts:
        del found.coordinates[name]
    return found


def require_coordinates_kept(schema: Any, objects: Sequence[Any]) -> None:
    """Decline if the library changes a coordinate by more than dropping attributes or encoding."""
    given = dict(item for labelled in reversed(objects) for item in labelled.schema.coordinates)
    for name, new in schema.coordinates:
        if name not in given or (given[name].dims, given[name].is_indexed) != new[:2]:
            raise Declined("it changes a coordinate")


def arranged(values: Any, own: Dims, dims: Dims) -> Any:
    """The values with their axes in the order of `dims`, and one of length 1 for each they lack."""
    if own == dims or not own:
        return values
    if not set(own) <= set(dims):
        raise Declined("it gives other dimensions")
    values = values.transpose([own.index(dim) for dim in dims if dim in own])
    return values[tuple(slice(None) if dim in own else None for dim in dims)]


def finished(values: Any, variable: VariableSchema, sizes: dict[str, int], operands: Any) -> Lazy:
    """A rule's values as a variable's data."""
    values = checked(values, variable.dtype, operands)
    if values.shape != tuple(sizes[dim] for dim in variable.dims):
        raise Declined("an array has another shape")
    data: Lazy = numpy_call(np.asarray, values) if type(values) is LazyScalar else values
    return data


def operands_for(operands: Sequence[Any], name: str | None, dims: Dims) -> list[Any]:
    """The arrays and numbers from which one variable of a result is computed."""
    arrays = []
    for operand in operands:
        if type(operand) is Array:
            operand = arranged(operand.array(), operand.dims, dims)
        elif type(operand) is Dataset:
            if (variable := dict(operand.schema.variables).get(name)) is None:  # type: ignore[arg-type]
                raise Declined("the datasets have different variables")
            operand = arranged(values_of(variable, operand.entries[name]), variable.dims, dims)  # type: ignore[index]
        arrays.append(operand)
    return arrays


def consulted(call: Call, operands: Sequence[Any], *, is_edit: bool = False) -> tuple[Any, Merged]:
    """The schema and the labels of an elementwise result."""
    objects = [operand for operand in operands if type(operand) in LABELLED]
    for operand in operands:
        if type(operand) not in LABELLED:
            require_plain(operand)
    if not objects:
        raise Declined("no operand is labelled")
    labels = merged(call, objects)
    shapes = {
        id(array): tuple(min(length, MODEL_LENGTH) for length in array.shape)
        for array in filter(is_array, operands)
    }
    expected = ArraySchema, DatasetSchema
    schema = call.outcome(XARRAY, expected, shapes=shapes, models=labels.models, is_edit=is_edit)
    require_coordinates_kept(schema, objects)
    return schema, labels


def require_broadcastable(arrays: Sequence[Any], shape: tuple[int, ...]) -> None:
    for array in filter(is_array, arrays):
        lengths = zip(reversed(array.shape), reversed(shape), strict=False)
        if array.ndim > len(shape) or any(own not in (1, length) for own, length in lengths):
            raise Declined("an array has another shape")


def mapped(call: Call, compute: Compute, operands: Sequence[Any]) -> Labelled:
    schema, (coordinates, sizes, _) = consulted(call, operands)

    def computed(name: str | None, variable: VariableSchema) -> Lazy:
        if variable.dtype is OPAQUE:
            raise Declined("its result's dtype is not one of NumPy's real numbers")
        arrays = operands_for(operands, name, variable.dims)
        require_broadcastable(arrays, tuple(sizes[dim] for dim in variable.dims))
        return finished(compute(variable.dtype, *arrays), variable, sizes, arrays)

    if type(schema) is ArraySchema:
        values = computed(None, schema.variable)
        return Array.computed(call.space, schema, values, coordinates, sizes)
    variables = {name: computed(name, variable) for name, variable in schema.variables}
    return Dataset.computed(call.space, schema, variables, coordinates, sizes)
