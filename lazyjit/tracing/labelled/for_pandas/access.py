"""Reading and assigning columns, masked rows, values and metadata."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from lazyjit.frontend import Lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.tracing.labelled.contents import Entry, Thawed, deferred
from lazyjit.tracing.labelled.for_pandas.elementwise import held
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Axis, Frame, Rows, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import PANDAS, FrameSchema, SeriesSchema, pd
from lazyjit.tracing.labelled.members import Attrs, Member, frozen_attrs, label
from lazyjit.tracing.labelled.rules import (
    Call,
    attribute,
    cast,
    constant,
    is_array,
    is_scalar,
    numpy_call,
    rule,
    scalar_type,
)
from lazyjit.tracing.labelled.schemas import OPAQUE, Declined, Sample, freeze, numeric, thaw
from lazyjit.tracing.state.composites import Composite, settled

_LOC = type(pd.Series().loc)


class Loc(Member):
    """The `loc` of a series or a frame."""


def _has_column(frame: Any, key: Any) -> bool:
    return key in frame.columns


def _is_column_attribute(frame: Any, name: str) -> bool:
    return name not in vars(frame) and name in frame.columns


def column(call: Call, frame: Frame, key: Any) -> Series:
    space, rows = call.space, frame.rows.viewed()
    recipe = deferred(operator.getitem, frame, key)
    if frame.fetched:
        if not _has_column(frame.fetched.value, key):
            raise Declined("it has no such column")
        real = space.fetch(operator.getitem, frame.fetched, key)
        if type(real.value) is not pd.Series:
            raise Declined("it is not a single column")
        series = Series.opened(space, real, rows)
        series.recipe = recipe  # each use of a column is an object of its own
        return series
    if key not in frame.entries:
        raise Declined("it has no such column")
    schema = Call(space, operator.getitem, None, (frame, key)).outcome(PANDAS, SeriesSchema)
    entry = frame.entries[key]
    if entry.is_computed and schema.dtype is not OPAQUE:  # so as not to need the other columns
        series = Series.computed(space, schema, entry.values.copy(), rows)
        series.entry = entry
        return series
    series = Series.described(space, recipe, rows, schema, entry)
    if entry.source and entry.source[1] == key:  # the frame has changed, but not this column
        real = space.fetch(operator.getitem, *entry.source)
        series.fetched = real if Series.opened(space, real, rows).attrs == schema.attrs else None
    return series


def _mask(call: Call, table: Table, key: Any) -> Lazy:
    if type(key) is Series:
        table.rows.require(call.space, key.rows)
    values = key.values if type(key) is Series else key
    if not is_array(values) or values.dtype.kind != "b" or table.rows.selection:
        raise Declined("the key is not a label or a mask")
    if values.shape != (table.rows.length,):
        raise Declined("the mask has another shape")
    mask: Lazy = values if type(key) is Series else values.copy()
    return mask


def _located(table: Any, mask: Any) -> Any:
    return table.loc[mask]


def _selected_index(select: Function, index: Any, mask: Any, is_frame: bool) -> Any:
    """Whether it keeps a frequency, or stays a range, depends on how it is selected."""
    return select(pd.DataFrame(index=index) if is_frame else pd.Series(mask, index), mask).index


def _masked(call: Call, table: Table, key: Any, select: Function = operator.getitem) -> Table:
    """The rows under a mask. Their number stays unknown for as long as it can."""
    mask = _mask(call, table, key)
    index = deferred(_selected_index, select, table.rows.recipe, mask, type(table) is Frame)
    rows = Rows(index, None, table.rows.size, (table.rows, mask))

    def selected(entry: Entry) -> Entry:
        return Entry(lambda: entry.values[mask], is_computed=False)

    recipe = deferred(select, table, mask)
    if isinstance(table, Series):
        series = table.remade(recipe)
        series.rows, series.entry = rows, selected(table.entry)
        return series
    assert isinstance(table, Frame)
    entries = {key: selected(entry) for key, entry in table.entries.items()}
    return Frame(call.space, recipe, rows).holding(table.schema, entries)


def with_columns(call: Call, frame: Frame, keys: list[Any] | None = None) -> Frame:
    """The result of a call that gives some of a frame's columns, which had these keys."""
    call.specialise()
    schema = call.outcome(PANDAS, FrameSchema)
    labels = schema.columns.labels
    entries = {new: frame.entries[old] for new, old in zip(labels, keys or labels, strict=True)}
    return Frame(call.space, call.recipe(), frame.rows.viewed()).holding(schema, entries)


def _item(call: Call, table: Table, key: Any) -> Table:
    if type(key) is Series or is_array(key):
        return _masked(call, table, key)
    if not isinstance(table, Frame):
        raise Declined("the key is not a mask")
    if type(key) is Axis and key.columns:
        key = list(key.columns.labels)
    if type(key) is not list:
        return column(call, table, label(key))
    keys = list(map(label, key))
    return with_columns(Call(call.space, operator.getitem, None, (table, keys)), table)


@rule(TABLES, operator.getitem)
def _getitem(call: Call, table: Table, key: Any, /) -> Composite:
    return call.space.new(_item(call, table, key))


def _is_everything(key: Any) -> bool:
    return type(key) is slice and key == slice(None)


@rule((Loc,), operator.getitem)
def _locate(call: Call, loc: Loc, key: Any, /) -> Composite:
    table = loc.owner
    if type(key) is tuple and len(key) == 2 and type(table) is Frame:
        key, columns = key
        if type(columns) is Series or is_array(columns):
            raise Declined("the columns are chosen by a mask")
        table = _item(call, table, columns)
        if _is_everything(key):
            return call.space.new(table)
    return call.space.new(_masked(call, table, key, _located))


def _assign_column(call: Call, holder: Any, frame: Frame, key: Any, value: Any) -> None:
    space, rows = call.space, frame.rows
    if type(value) is Axis:
        value = value.numbers(space)[0]
    is_vector = is_array(value) and value.shape == (rows.length,)
    if is_vector and numeric(value.dtype) is not OPAQUE:
        value = Series.computed(space, SeriesSchema(value.dtype), value.copy(), rows)
    if type(value) is Series:
        rows.require(space, value.rows)
    elif not is_scalar(value):
        raise Declined("the value is not a series, an array or a number")
    assignment = Call(space, operator.setitem, None, (frame, key, value))
    schema = assignment.outcome(PANDAS, FrameSchema, is_edit=True, pins_names=False)
    if type(value) is Series:
        entry = value.entry
    else:
        dtype = schema.dtypes[schema.columns.labels.index(key)]
        if scalar_type(value) is int:
            value = constant(value)  # its size chooses the dtype
        entry = Entry(lambda: numpy_call(np.full, rows.length, value, dtype), is_computed=False)
    edit = operator.setitem, (key, value)
    new = frame.edited(("column", key), edit).holding(schema, {**frame.entries, key: entry})
    space.edit(holder, new, ("column", key), edit)


def _written(call: Call, series: Series, key: Any, value: Any) -> Series:
    """A series with new values under a mask."""
    mask, values = _mask(call, series, key), series.values
    if series.entry.is_viewed:
        raise Declined("an array of its values may show the change")
    if type(value) is Series and value.rows.selection:
        value.rows.require(call.space, series.rows._replace(selection=(series.rows, mask)))
        value = value.values
    elif type(value) is Series:
        series.rows.require(call.space, value.rows)
        value = value.values[mask]
    elif not is_scalar(value):
        raise Declined("the value is not a series or a number")
    values = values.copy()
    values[mask] = held(value, values.dtype)
    return Series.computed(call.space, series.schema, values, series.rows, series.namer)


def _require_own(holder: Any) -> None:
    if type(settled(holder)) is not Composite:
        raise Declined("it is changed in place, and other objects may share its memory")


@rule(TABLES, operator.setitem)
def _setitem(call: Call, table: Table, key: Any, value: Any, /) -> None:
    if isinstance(table, Frame):
        _assign_column(call, call.subject, table, label(key), value)
    elif isinstance(table, Series):
        _require_own(call.subject)
        call.space.replace(call.subject, _written(call, table, key, value))


@rule((Loc,), operator.setitem)
def _set_located(call: Call, loc: Loc, key: Any, value: Any, /) -> None:
    table = loc.owner
    _require_own(loc.holder)
    if type(table) is Series:
        call.space.replace(loc.holder, _written(call, table, key, value))
    elif type(key) is tuple and len(key) == 2:
        name = label(key[1])
        if name in table.entries and table.entries[name].is_viewed:
            raise Declined("an array of its values may show the change")
        written = _written(call, column(call, table, name), key[0], value)
        _assign_column(call, loc.holder, table, name, written)
    else:
        raise Declined("it assigns to whole rows")


@rule(TABLES, setattr)
def _setattr(call: Call, table: Table, name: str, value: Any, /) -> None:
    if name == "attrs":
        table.set_attrs(call.subject, frozen_attrs(value))
    elif name == "name" and isinstance(table, Series):
        frozen = freeze(None if value is None else label(value))
        edit = setattr, ("name", Thawed(frozen))
        new = table.edited("name", edit)
        new._schema, new.namer = replace(table.schema, name=frozen), None
        call.space.edit(call.subject, new, "name", edit)
    else:
        raise Declined("it has no compiled form")


@rule(TABLES, hasattr)
def _has_attribute(call: Call, table: Table, name: str) -> bool:
    if table.fetched:
        return bool(call.space.fact(f"has gained or lost {name}", hasattr, table.fetched, name))
    if isinstance(table, Frame) and not name.startswith("_"):
        return name in table.entries
    raise Declined("it may be one of the labels")


@attribute((Frame,), None)
def _column_attribute(call: Call, frame: Frame, name: str) -> Composite:
    real = frame.fetched
    if name.startswith("_") or (
        real
        and not call.space.fact(f"has lost its column {name}", _is_column_attribute, real, name)
    ):
        raise Declined("it is not a column")
    return call.space.new(column(call, frame, name))


@attribute(TABLES, "values")
def _values(call: Call, table: Table, name: str) -> Any:
    return table.array()


@rule(TABLES, "to_numpy")
def _to_numpy(call: Call, table: Table, dtype: Any = None, copy: Any = False) -> Any:
    wanted = call.outcome(PANDAS, Sample, pins_names=False).dtype
    if wanted is OPAQUE or type(copy) is not bool:
        raise Declined("its result's dtype is not one of NumPy's real numbers")
    if type(table) is Frame and dtype is not None and len(set(table.dtypes)) > 1:
        raise Declined("its columns are converted one by one")
    values = table.array()
    return values.copy("K") if copy and values.dtype == wanted else cast(values, wanted)


@attribute(TABLES, "attrs")
def _attrs(call: Call, table: Table, name: str) -> Composite:
    return Attrs.of(call, name, dict)


@attribute(TABLES, "loc")
def _loc(call: Call, table: Table, name: str) -> Composite:
    return Loc.of(call, name, _LOC)


@attribute(TABLES, "index")
def _index(call: Call, table: Table, name: str) -> Composite:
    rows = table.rows
    if rows.fetched is None:
        raise Declined("its labels depend on a mask")
    kind = call.space.fact("is of another class", type, rows.fetched)
    axis = Axis(kind, deferred(getattr, table, name), rows, None)
    axis.fetched = rows.fetched
    return call.space.new(axis)


@attribute((Frame,), "columns")
def _columns(call: Call, frame: Frame, name: str) -> Composite:
    rows, recipe = frame.column_rows, deferred(getattr, frame, name)
    assert rows.fetched is not None
    return call.space.new(Axis(type(rows.fetched.value), recipe, rows, frame.schema.columns))


def _shape(table: Table | Axis) -> tuple[int, ...]:
    return (table.rows.length, len(table.entries)) if type(table) is Frame else (table.rows.length,)


@attribute((*TABLES, Axis), "shape", "size", "ndim", "empty")
def _extent(call: Call, table: Table, name: str) -> Any:
    if name == "ndim":
        return 1 + (type(table) is Frame)
    shape = _shape(table)
    size = shape[0] * shape[-1] if shape[1:] else shape[0]
    return {"shape": shape, "size": size, "empty": not size}[name]


@attribute((Series,), "dtype")
def _dtype(call: Call, series: Series, name: str) -> Any:
    if series.schema.dtype is OPAQUE:
        raise Declined("its dtype is not one of NumPy's real numbers")
    return series.schema.dtype


@attribute((Series,), "name")
def _name(call: Call, series: Series, name: str) -> Any:
    series.pin_name()
    return thaw(series.schema.name)


@rule((*TABLES, Axis), len)
def _len(call: Call, table: Table, /) -> int:
    return table.rows.length


def _labels(holder: Frame | Axis) -> list[Any]:
    columns = holder.schema.columns if isinstance(holder, Frame) else holder.columns
    if columns is None:
        raise Declined("it reads the labels of the rows")
    return list(columns.labels)


@rule((Frame, Axis), iter)
@rule((Axis,), "tolist", "to_list")
def _iterate(call: Call, holder: Frame | Axis, /) -> Iterable[Any]:
    return iter(_labels(holder)) if call.function is iter else _labels(holder)


@rule((Frame, Axis), operator.contains)
def _contains(call: Call, holder: Frame | Axis, key: Any, /) -> bool:
    if type(holder) is Frame and holder.fetched:
        complaint = f"has gained or lost its column {key!r}"
        return bool(call.space.fact(complaint, _has_column, holder.fetched, label(key)))
    return label(key) in _labels(holder)
