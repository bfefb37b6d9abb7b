"""The contents of Series, DataFrames and their indexes."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend import Lazy
from lazyjit.ir.scalar import DType
from lazyjit.replay.ir import Literal
from lazyjit.tracing.labelled.contents import Contents, Entry, Fetched, Thawed, deferred
from lazyjit.tracing.labelled.conversions import Convertible, read_only
from lazyjit.tracing.labelled.for_pandas import schemas
from lazyjit.tracing.labelled.for_pandas.schemas import (
    Columns,
    FrameSchema,
    IndexSchema,
    SeriesSchema,
    pd,
)
from lazyjit.tracing.labelled.members import attrs_edit
from lazyjit.tracing.labelled.rules import cast
from lazyjit.tracing.labelled.schemas import NO_ATTRS, OPAQUE, Declined, Frozen, numeric
from lazyjit.tracing.labelled.workspace import OPENERS, Workspace
from lazyjit.tracing.state.composites import Recipe

# A frame of more columns than this is worked on as a matrix, even if that takes a copy.
MOST_SEPARATE_COLUMNS = 24
_CHANGED = "has other dtypes, labels or attributes"
_index_of, _name_of = operator.attrgetter("index"), operator.attrgetter("name")
_values_of, _view_of = operator.methodcaller("to_numpy"), operator.methodcaller("view")


class Rows(NamedTuple):
    """An index, whose labels may be others in each call."""

    recipe: Recipe
    fetched: Fetched | None  # an equal real index
    size: int  # its length, or for a selection the length that it was selected from
    selection: tuple[Rows, Lazy] | None = None  # those rows, and the mask

    @classmethod
    def of(cls, space: Workspace, index: Fetched) -> Rows:
        return cls(index.recipe, index, space.fact("has another length", len, index))

    @classmethod
    def constant(cls, index: Any) -> Rows:
        return cls(deferred(_view_of, index), Fetched(index, Literal(index)), len(index))

    @property
    def length(self) -> int:
        if self.selection:
            raise Declined("the number of its rows depends on a mask")
        return self.size

    def viewed(self) -> Rows:
        """The same labels in an index of their own, which can be given another name."""
        return self._replace(recipe=deferred(_view_of, self.recipe))

    def matches(self, space: Workspace, other: Rows) -> bool:
        if self.selection and other.selection:
            (first, mask), (second, other_mask) = self.selection, other.selection
            return mask is other_mask and first.matches(space, second)
        if self.fetched is None or other.fetched is None:
            return False
        if self.fetched is other.fetched:
            return True
        complaint = "matches another index, or no longer does"
        return bool(space.fact(complaint, schemas.are_same_index, self.fetched, other.fetched))

    def require(self, space: Workspace, other: Rows) -> None:
        if not self.matches(space, other):
            raise Declined("the labels differ, and need aligning")


class Axis(Contents):
    """An index that hooked code holds."""

    def __init__(self, kind: type, recipe: Recipe, rows: Rows, columns: Columns | None) -> None:
        self.kind, self.recipe, self.rows, self.columns = kind, recipe, rows, columns
        self.size = rows.size

    @property
    def schema(self) -> IndexSchema:
        return IndexSchema()

    def numbers(self, space: Workspace) -> tuple[Lazy, IndexSchema]:
        """Its labels as an operand, and its schema as one."""
        if self.fetched is None or self.kind is not pd.Index:
            raise Declined("an operand is an index")
        values = space.entry(_values_of, self.fetched).values
        name = space.fact("has another name", schemas.name_of, self.fetched)
        return values, IndexSchema(None, (numeric(values.dtype), name))


class Table(Convertible):
    """A Series or a DataFrame."""

    def __init__(self, space: Workspace, recipe: Recipe, rows: Rows) -> None:
        self.space, self.recipe, self.rows, self.size = space, recipe, rows, rows.size

    _schema: Any = None

    @property
    def length(self) -> int:
        return self.rows.size

    @property
    def attrs(self) -> Frozen:
        attrs: Frozen = self.schema.attrs  # type: ignore[attr-defined]
        return attrs

    def set_attrs(self, holder: Any, attrs: Frozen, changes: Frozen | None = None) -> None:
        schema = replace(self.schema, attrs=attrs)  # type: ignore[type-var]
        new = self.edited(key := object(), edit := attrs_edit(attrs, changes))
        new._schema = schema
        self.space.edit(holder, new, key, edit)


class Series(Table):
    kind = pd.Series
    entry: Entry
    namer: Fetched | None = None  # the real series whose name this has, while that is unguarded

    @classmethod
    def opened(cls, space: Workspace, real: Fetched, rows: Rows | None = None) -> Series:
        new = cls(space, real.recipe, rows or Rows.of(space, space.fetch(_index_of, real)))
        new.fetched = new.namer = real
        dtype, attrs = space.fact(_CHANGED, schemas.unnamed_schema, real)
        new._schema = SeriesSchema(dtype, attrs, schemas.name_of(real.value))
        new.entry = space.entry(_values_of, real)
        return new

    @classmethod
    def computed(
        cls,
        space: Workspace,
        schema: SeriesSchema,
        values: Lazy,
        rows: Rows,
        namer: Fetched | None = None,
    ) -> Series:
        """A new series, which takes values that nothing else holds."""
        name = space.fetch(_name_of, namer).recipe if namer else Thawed(schema.name)
        attrs = None if schema.attrs == NO_ATTRS else Thawed(schema.attrs)
        recipe = deferred(_new_series, values, rows.recipe, name, attrs)
        new = cls.described(space, recipe, rows, schema, Entry(values))
        new.namer = namer
        return new

    @classmethod
    def described(
        cls, space: Workspace, recipe: Recipe, rows: Rows, schema: SeriesSchema, entry: Entry
    ) -> Series:
        new = cls(space, recipe, rows)
        new._schema, new.entry = schema, entry
        return new

    @property
    def schema(self) -> SeriesSchema:
        schema: SeriesSchema = self._schema
        return schema

    @property
    def values(self) -> Lazy:
        if self.schema.dtype is OPAQUE:
            raise Declined("its dtype is not one of NumPy's real numbers")
        return self.entry.values

    def pin_name(self) -> None:
        if self.namer:
            self.space.fact("has another name", schemas.name_of, self.namer)

    def array(self) -> Any:
        self.entry.is_viewed = True
        return read_only(self.values)


def _new_series(values: Any, index: Any, name: Any, attrs: Any) -> Any:
    series = pd.Series(values, index, name=name, copy=False)
    if attrs:
        series.attrs = attrs
    return series


class Frame(Table):
    kind = pd.DataFrame
    block: Entry | None = None  # all of its values, where they are one array
    _entries: Mapping[Any, Entry] | None = None

    @classmethod
    def opened(cls, space: Workspace, real: Fetched) -> Frame:
        """A real frame. A function that only takes columns of it needs no guard on the rest."""
        new = cls(space, real.recipe, Rows.of(space, space.fetch(_index_of, real)))
        new.fetched, new.size = real, real.value.size
        return new

    @classmethod
    def computed(cls, space: Workspace, schema: FrameSchema, values: Any, rows: Rows) -> Frame:
        """A new frame, from a matrix or from columns that nothing else holds."""
        if type(values) is list and schema.is_block:
            values = np.stack(values).T if not rows.selection else values
        columns = deferred(_view_of, schema.columns.made())
        attrs = Thawed(schema.attrs)
        recipe = deferred(_new_frame, values, rows.recipe, columns, attrs, schema.is_block)
        new = cls(space, recipe, rows)
        if type(values) is list:
            return new.holding(
                schema, dict(zip(schema.columns.labels, map(Entry, values), strict=True))
            )
        block = Entry(values)
        entries = {
            key: Entry(lambda place=place: block.values[:, place])  # type: ignore[misc]
            for place, key in enumerate(schema.columns.labels)
        }
        return new.holding(schema, entries, block)

    def holding(
        self, schema: FrameSchema, entries: Mapping[Any, Entry], block: Entry | None = None
    ) -> Frame:
        """Complete a frame that has just been made."""
        self._schema, self._entries, self.block = schema, entries, block
        self.size = self.rows.size * len(entries)
        vars(self).pop("column_rows", None)
        return self

    def _read(self) -> None:
        space, real = self.space, self.fetched
        if self._schema is None and real is not None:
            self._schema = schema = space.fact(_CHANGED, schemas.frame_schema, real)
            labels = schema.columns.labels
            self._entries = {key: space.entry(column_values, real, key) for key in labels}
            for key, entry in self._entries.items():
                entry.source = real, key
            self.block = space.entry(_values_of, real) if schema.is_block else None

    @property
    def schema(self) -> FrameSchema:
        self._read()
        schema: FrameSchema = self._schema
        return schema

    @property
    def entries(self) -> Mapping[Any, Entry]:
        self._read()
        assert self._entries is not None
        return self._entries

    @cached_property
    def column_rows(self) -> Rows:
        """Its columns, as the index of a series."""
        return Rows.constant(self.schema.columns.made())

    @property
    def dtypes(self) -> list[DType]:
        dtypes = [dtype for dtype in self.schema.dtypes if dtype is not OPAQUE]
        if len(dtypes) < max(len(self.schema.dtypes), 1):
            raise Declined("a column's dtype is not one of NumPy's real numbers")
        return dtypes

    @property
    def prefers_matrix(self) -> bool:
        """Whether to work on it whole, and not column by column."""
        is_uniform, is_wide = len(set(self.dtypes)) == 1, len(self.dtypes) > MOST_SEPARATE_COLUMNS
        if is_wide and (not is_uniform or self.rows.selection):
            raise Declined("it has many columns, which are not one matrix")
        return is_uniform and (is_wide or self.block is not None)

    def matrix(self) -> Any:
        """Its values with a row for each label, in the dtype that holds them all."""
        dtypes = self.dtypes
        if self.block is not None:
            return self.block.values
        if len({dtype.kind == "b" for dtype in dtypes}) > 1 or self.rows.selection:
            raise Declined("its columns do not make a matrix of numbers")
        if self.fetched and len(dtypes) > MOST_SEPARATE_COLUMNS:
            self.space.require_unwritten()
            return self.space.entry(_values_of, self.fetched).values
        dtype = np.result_type(*dtypes)
        return np.stack([cast(entry.values, dtype) for entry in self.entries.values()]).T

    def array(self) -> Any:
        matrix = self.matrix()
        if not self.schema.is_block:
            return matrix.copy("F")
        for entry in self.entries.values():
            entry.is_viewed = True
        return read_only(matrix)


def column_values(frame: Any, key: Any) -> Any:
    return frame[key].to_numpy()


def _new_frame(values: Any, index: Any, columns: Any, attrs: Any, is_block: bool) -> Any:
    if type(values) is not list and is_block:
        frame = pd.DataFrame(values, index, columns, copy=False)
    else:
        pieces = values if type(values) is list else values.T
        frame = pd.DataFrame(dict(enumerate(pieces)), index, copy=False)
        frame.columns = columns
    frame.attrs = attrs
    return frame


def _open_index(space: Workspace, real: Fetched) -> Axis:
    axis = Axis(type(real.value), real.recipe, Rows.of(space, real), None)
    axis.fetched = real
    return axis


OPENERS.update({pd.Series: Series.opened, pd.DataFrame: Frame.opened})
_INDEXES = (pd.Index, pd.RangeIndex, pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)
OPENERS.update(dict.fromkeys((*_INDEXES, pd.MultiIndex), _open_index))

TABLES = (Series, Frame)
