"""Find *blanks*: arrays of zeros written so little that most of their pages can stay unused."""

from __future__ import annotations

from collections import Counter
from math import prod

from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import Const, Reshape, Scatter, Update, View
from lazyjit.ir.strides import dense_strides
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import dot, identity, through
from lazyjit.schedule.analysis.dag import bytes_of

_PAGE_BYTES = 4096


def sparse_zeros(graph: Graph) -> dict[int, bool]:
    """Results that are all zeros, and first writes to zeros, each with whether it is returned."""
    entries = graph.entries
    first: dict[int, int] = {}  # for each later version of the zeros, the first write
    touched: Counter[int] = Counter()
    for position, entry in enumerate(entries):
        if entry.kind in (Update, Scatter):
            base = entry.operands[0]
            if base in first or _is_zeros(graph, entries[base]):
                first[position] = first.get(base, position)
                touched[first[position]] += _touched(entry, entries[entry.operands[1]])
        elif entry.kind in (Reshape, View) and entry.operands[0] in first:
            (source,) = entry.operands
            if prod(entry.shape) == prod(entries[source].shape):
                first[position] = first[source]
    new = [position for position, target, _ in graph.results if target is None]
    returned = {first[position] for position in new if position in first}
    found = {position: True for position in new if _is_zeros(graph, entries[position])}
    for position, size in touched.items():
        whole = bytes_of(entries[position])
        if 3 * size <= 2 * whole and (position in returned or whole >= limits.SPARE_BYTES):
            found[position] = position in returned
    return found


def _is_zeros(graph: Graph, entry: Entry) -> bool:
    if entry.kind is not View or bytes_of(entry) < limits.SMALLEST_BLANK:
        return False
    source = graph.entries[entry.operands[0]].op
    return isinstance(source, Const) and not any(source.bits)


def _touched(write: Entry, value: Entry) -> int:
    """The bytes of the pages that a write touches. A scatter's places may well lie together."""
    if not isinstance(write.op, Update) or 0 in value.shape:
        return bytes_of(value)
    place = dot(through(write.op.region, identity(value.shape)), dense_strides(write.shape))
    reach = value.dtype.itemsize
    runs = 1
    for step, extent in sorted((abs(step), value.shape[axis]) for axis, step in place.terms):
        distance = step * value.dtype.itemsize
        if runs == 1 and distance < reach + _PAGE_BYTES:
            reach += distance * (extent - 1)
        else:
            runs *= extent
    return reach if runs == 1 else runs * (reach + _PAGE_BYTES)
