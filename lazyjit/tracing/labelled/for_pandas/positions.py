"""Rows of a computed Series or DataFrame by position."""

from __future__ import annotations

import operator
from typing import Any

from lazyjit.tracing.labelled.contents import Entry, deferred, substituted
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Frame, Rows, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import pd
from lazyjit.tracing.labelled.members import Member
from lazyjit.tracing.labelled.rules import Call, attribute, constant, rule
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite

_ILOC = type(pd.Series().iloc)


class ILoc(Member):
    """The `iloc` of a series or a frame."""


@attribute(TABLES, "iloc")
def _iloc(call: Call, table: Table, name: str) -> Composite:
    return ILoc.of(call, name, _ILOC)


@rule((ILoc,), operator.getitem)
def _rows_at(call: Call, iloc: ILoc, key: Any, /) -> Any:
    space, table, key = call.space, iloc.owner, substituted(key, constant)
    if type(key) is int and type(table) is Series and -table.rows.length <= key < table.rows.length:
        return table.values[key]
    is_slice = type(key) is slice and key.step != 0
    if not is_slice or not {int, type(None)}.issuperset(map(type, (key.start, key.stop, key.step))):
        raise Declined("the key is not a slice of rows")
    if table.rows.fetched is None:
        raise Declined("the number of its rows depends on a mask")
    rows = Rows.of(space, space.fetch(operator.getitem, table.rows.fetched, key))
    recipe = deferred(operator.getitem, iloc.snapshot(), key)

    def sliced(entry: Entry) -> Entry:
        return Entry(lambda: entry.values[key], is_computed=False)

    if type(table) is Series:
        series = table.remade(recipe)
        series.rows, series.entry, series.size = rows.viewed(), sliced(table.entry), rows.size
        return space.new(series)
    entries = {name: sliced(entry) for name, entry in table.entries.items()}
    block = table.block and sliced(table.block)
    return space.new(Frame(space, recipe, rows.viewed()).holding(table.schema, entries, block))
