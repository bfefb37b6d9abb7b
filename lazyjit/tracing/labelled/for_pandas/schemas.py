"""The schemas of Series and DataFrames, and the tests that a replay makes of real ones."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled.rules import Library
from lazyjit.tracing.labelled.schemas import (
    MODEL_LENGTH,
    NO_ATTRS,
    OPAQUE,
    Declined,
    Frozen,
    Sample,
    Schema,
    freeze,
    numeric,
    thaw,
)

pd: Any = sys.modules["pandas"]

_NO_NAME = freeze(None)
_OPTIONS = ["compute.use_bottleneck"]
_OPTIONS += ["future.python_scalars"] * ("python_scalars" in dir(pd.options.future))


class Columns(NamedTuple):
    """An index of unique strings or integers."""

    labels: tuple[Any, ...] | range
    dtype: Any
    name: Frozen

    def made(self) -> Any:
        if type(self.labels) is range:
            return pd.RangeIndex(self.labels, name=thaw(self.name))
        return pd.Index(self.labels, dtype=self.dtype, name=thaw(self.name))


def columns_of(index: Any) -> Columns:
    if type(index) is pd.RangeIndex:
        return Columns(range(index.start, index.stop, index.step), None, freeze(index.name))
    labels = tuple(index.tolist()) if type(index) is pd.Index else (None,)
    if not {str, int}.issuperset(map(type, labels)) or not index.is_unique:
        raise Declined("its columns are not unique strings or integers")
    return Columns(labels, index.dtype, freeze(index.name))


@dataclass(frozen=True, slots=True)
class SeriesSchema(Schema):
    dtype: DType
    attrs: Frozen = NO_ATTRS
    name: Frozen = _NO_NAME
    columns: Columns | None = None  # its index, when it stands beside a frame's columns

    def model(self) -> Any:
        index = self.columns.made() if self.columns else pd.RangeIndex(MODEL_LENGTH)
        values = Sample(self.dtype, (len(index),)).model()
        series = pd.Series(values, index, values.dtype, thaw(self.name))
        series.attrs = thaw(self.attrs)
        return series


@dataclass(frozen=True, slots=True)
class FrameSchema(Schema):
    columns: Columns
    dtypes: tuple[DType, ...]
    attrs: Frozen
    is_block: bool  # whether its values are one array, so that `to_numpy` gives a view

    def model(self) -> Any:
        if self.is_block:
            frame = pd.DataFrame(Sample(self.dtypes[0], (len(self.dtypes), MODEL_LENGTH)).model().T)
        else:
            columns = {place: Sample(dtype).model() for place, dtype in enumerate(self.dtypes)}
            frame = pd.DataFrame(columns, pd.RangeIndex(MODEL_LENGTH), copy=False)
        frame.columns, frame.attrs = self.columns.made(), thaw(self.attrs)
        return frame


@dataclass(frozen=True, slots=True)
class IndexSchema(Schema):
    columns: Columns | None = None
    numbers: tuple[DType, Frozen] | None = None  # its dtype and name, when it is an operand

    def model(self) -> Any:
        if self.numbers:
            return pd.Index(Sample(self.numbers[0]).model(), name=thaw(self.numbers[1]))
        return self.columns.made() if self.columns else pd.RangeIndex(MODEL_LENGTH)


def _attrs(labelled: Any) -> Frozen:
    if not labelled.flags.allows_duplicate_labels:
        raise Declined("it has flags set")
    return freeze(attrs) if (attrs := labelled.attrs) else NO_ATTRS


def unnamed_schema(series: Any) -> tuple[DType, Frozen]:
    """A series' dtype and attributes. A tuple is quicker to make and compare than a schema."""
    if type(series) is not pd.Series:
        raise Declined("it is not a single column")
    return numeric(series.dtype), _attrs(series)


def name_of(series: Any) -> Frozen:
    return freeze(series.name)


def frame_schema(frame: Any) -> FrameSchema:
    dtypes = tuple(map(numeric, frame.dtypes.tolist()))
    # Only a view is read-only, and one row is enough to find that out.
    is_block = (
        len(set(dtypes)) == 1 and dtypes[0] is not OPAQUE and not frame[:1].values.flags.writeable
    )
    return FrameSchema(columns_of(frame.columns), dtypes, _attrs(frame), is_block)


def are_same_index(first: Any, second: Any) -> bool:
    """Whether either can stand for the other, with no alignment."""
    return first is second or (
        type(first) is type(second)
        and first.names == second.names
        and first.dtype == second.dtype
        and getattr(first, "freq", None) == getattr(second, "freq", None)
        and bool(first.equals(second))
    )


def _describe(result: Any) -> Schema:
    if type(result) is pd.DataFrame:
        return frame_schema(result)
    if type(result) is not pd.Series:
        raise Declined(f"it gives a {type(result).__name__}")
    return SeriesSchema(*unnamed_schema(result), name_of(result))


def _options() -> Hashable:
    return tuple(map(pd.get_option, _OPTIONS))


PANDAS = Library(_describe, _options)
