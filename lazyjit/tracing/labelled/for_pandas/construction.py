"""Making Series and DataFrames: from arrays, from each other, and as copies."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.replay.objects import ATOMS
from lazyjit.tracing.hooks import subscripts
from lazyjit.tracing.labelled.for_pandas.access import with_columns
from lazyjit.tracing.labelled.for_pandas.alignment import axis_number, mapped
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Axis, Frame, Rows, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import (
    PANDAS,
    FrameSchema,
    IndexSchema,
    SeriesSchema,
    pd,
)
from lazyjit.tracing.labelled.members import label
from lazyjit.tracing.labelled.rules import (
    Call,
    cast,
    checked,
    constant,
    is_array,
    is_scalar,
    numpy_call,
    rule,
    scalar_type,
)
from lazyjit.tracing.labelled.schemas import MODEL_LENGTH, OPAQUE, Declined
from lazyjit.tracing.state.composites import Composite


def _common_rows(call: Call, index: Any, pieces: list[Any]) -> Rows:
    """The index of a new object, which every piece of it must fit."""
    if index is not None and type(index) is not Axis:
        raise Declined("the index is not an Index")
    known: list[Rows] = [x.rows for x in (index, *pieces) if isinstance(x, Axis | Series)]
    arrays = [piece for piece in pieces if is_array(piece)]
    if not all(type(x) is Series or is_scalar(x) or (is_array(x) and x.ndim) for x in pieces):
        raise Declined("the data are not series, arrays or numbers")
    if not known and not arrays:
        raise Declined("it has no data")
    rows = known[0] if known else Rows.constant(pd.RangeIndex(len(arrays[0])))
    for other in known[1:]:
        rows.require(call.space, other)
    if any(len(array) != rows.length for array in arrays):
        raise Declined("an array has another length")
    return rows


def _own_values(piece: Any, rows: Rows, dtype: Any) -> Any:
    """A copy of what a constructor was given for one series or column."""
    if dtype is OPAQUE:
        raise Declined("a dtype is not one of NumPy's real numbers")
    if is_scalar(piece):
        if np.dtype(scalar_type(piece)).kind == "f" and dtype.kind != "f":
            raise Declined("a float is converted")
        piece = constant(piece) if scalar_type(piece) is int else piece
        return numpy_call(np.full, rows.length, piece, dtype)
    values = piece.values if type(piece) is Series else piece
    if values.dtype != dtype and dtype.kind != "f":  # pandas checks that nothing is lost
        raise Declined("the values are converted to integers")
    return checked(cast(values, dtype), dtype, [values])


@rule((), pd.Series)
def _series(call: Call, data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Any:
    rows = _common_rows(call, index, [data])
    constant(name)
    schema = call.outcome(PANDAS, SeriesSchema)
    values = _own_values(data, rows, schema.dtype)
    return call.space.new(Series.computed(call.space, schema, values, rows))


@rule((), pd.DataFrame)
def _frame(call: Call, data: Any = None, index: Any = None, columns: Any = None) -> Composite:
    space = call.space
    if type(columns) is Axis and columns.columns:
        models = {id(columns): IndexSchema(columns.columns)}
    else:
        models = {}
        if columns is not None and (type(columns) is not list or not is_array(data)):
            raise Declined("the columns are not a list")
        list(map(label, columns or ()))
    if is_array(data) and data.ndim == 2:
        rows = _common_rows(call, index, [data])
        shapes = {id(data): (MODEL_LENGTH, data.shape[1])}
        schema = call.outcome(PANDAS, FrameSchema, shapes=shapes, models=models)
        matrix = checked(data.copy("F"), schema.dtypes[0] if schema.dtypes else OPAQUE, [])
        return space.new(Frame.computed(space, schema, matrix, rows))
    if columns is not None or not (data is None or type(data) is dict):
        raise Declined("the data are not a dict or a matrix")
    return _of_columns(call, index, list((data or {}).values()))


@rule((), pd.DataFrame.from_dict)
def _from_dict(call: Call, data: Any) -> Composite:
    if type(data) is not dict:
        raise Declined("the data are not a dict")
    return _of_columns(call, None, list(data.values()))


def _of_columns(call: Call, index: Any, pieces: list[Any]) -> Composite:
    rows = _common_rows(call, index, pieces)
    schema = call.outcome(PANDAS, FrameSchema)
    if len(schema.dtypes) != len(pieces):
        raise Declined("it gives other columns")
    if not pieces or OPAQUE in schema.dtypes:  # the library's own call makes it
        if not all(type(piece) is Series for piece in pieces):
            raise Declined("a dtype is not one of NumPy's real numbers")
        entries = {key: x.entry for key, x in zip(schema.columns.labels, pieces, strict=True)}
        return call.space.new(Frame(call.space, call.recipe(), rows).holding(schema, entries))
    values = [_own_values(x, rows, dtype) for x, dtype in zip(pieces, schema.dtypes, strict=True)]
    return call.space.new(Frame.computed(call.space, schema, values, rows))


@rule((), pd.concat)
def _concat(call: Call, objs: Any, *, axis: Any, keys: Any = None) -> Composite:
    pieces = list(objs.values()) if type(objs) is dict else objs
    if type(pieces) not in (list, tuple) or axis_number(axis) != 1:
        raise Declined("it does not put columns side by side")
    if not pieces or not all(type(piece) is Series for piece in pieces):
        raise Declined("its pieces are not all series")
    call.specialise()
    return _of_columns(call, None, list(pieces))


@rule((Series,), "to_frame")
def _to_frame(call: Call, series: Series, name: Any = None) -> Composite:
    call.specialise()
    schema = call.outcome(PANDAS, FrameSchema)
    frame = Frame(call.space, call.recipe(), series.rows)
    return call.space.new(frame.holding(schema, {schema.columns.labels[0]: series.entry}))


@rule((Series,), "rename")
def _rename_series(call: Call, series: Series, index: Any, /) -> Composite:
    if index is not None:
        label(index)
    schema = call.outcome(PANDAS, SeriesSchema, pins_names=False)
    new = Series.described(call.space, call.recipe(), series.rows.viewed(), schema, series.entry)
    return call.space.new(new)


@rule((Frame,), "rename")
def _rename_columns(call: Call, frame: Frame, *, columns: Any) -> Composite:
    return call.space.new(with_columns(call, frame, list(frame.entries)))


@rule((Frame,), "drop")
def _drop(
    call: Call, frame: Frame, labels: Any = None, *, axis: Any = 0, columns: Any = None
) -> Any:
    if labels is not None and axis_number(axis) != 1:
        raise Declined("it drops rows")
    return call.space.new(with_columns(call, frame))


@rule(TABLES, "copy")
def _copy(call: Call, table: Table, deep: Any = True) -> Composite:
    space = call.space
    if type(deep) is not bool:
        raise Declined("an option is of an unusual type")
    if isinstance(table, Series) and deep and table.schema.dtype is not OPAQUE:
        values, rows = table.values.copy(), table.rows.viewed()
        return space.new(Series.computed(space, table.schema, values, rows, table.namer))
    if isinstance(table, Frame) and deep and table.fetched:
        # Copied at once, since the frame may be a view of an array that is about to be written.
        space.require_unwritten()
        frame = Frame.opened(space, space.evaluate(pd.DataFrame.copy, table.fetched))
        frame.rows = frame.rows._replace(fetched=table.rows.fetched)
        return space.new(frame)
    schema = table.schema
    new = table.remade(call.recipe()) if deep else table.duplicated()
    if deep and isinstance(schema, FrameSchema):
        new._schema = call.outcome(PANDAS, FrameSchema)
    new.rows = table.rows.viewed()
    return space.new(new)


@rule((Frame,), "assign", untaken=True)
def _assign(call: Call, frame: Any, /, **columns: Any) -> Any:
    """As pandas has it, so that each step can be left to the library by itself."""
    space = call.space
    contents = space.contents_of(frame)
    assert isinstance(contents, Frame)
    contents.schema  # noqa: B018 - it declines before any of the user's functions has run
    new = space.new(contents.duplicated())
    for name, value in columns.items():
        is_function = type(value) not in ATOMS and space.invoke(callable, value)
        subscripts.set_item(
            space.session, new, name, space.invoke(value, new) if is_function else value
        )
    return new


@rule((Series,), "apply", untaken=True)
def _apply(call: Call, table: Any, func: Any) -> Any:
    """pandas gives a ufunc all the values at once, and silences its warnings."""
    contents = call.space.contents_of(table)
    if type(func) is not np.ufunc or (func.nin, func.nout) != (1, 1) or func.signature:
        raise Declined("it is given a function")
    call.space.session.require_identity(func)
    applying = Call(call.space, func, table, (contents,))
    with np.errstate(all="ignore"):
        return call.space.new(mapped(applying, lambda _, x: numpy_call(func, x), (contents,)))


@rule(TABLES, "pipe", untaken=True)
def _pipe(call: Call, table: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    contents = call.space.contents_of(table)
    if type(func) is tuple or not isinstance(contents, Table):
        raise Declined("the function is given in a tuple")
    contents.schema  # noqa: B018 - a copy needs it
    return call.space.invoke(func, call.space.new(contents.duplicated()), *args, **kwargs)
