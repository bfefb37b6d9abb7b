"""Looking values up in a table: many keys side by side, fused if the table is short."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, Viewer
from lazyjit.frontend.building import checks, emit, library_calls, standbys, watches
from lazyjit.frontend.building.arguments import is_several
from lazyjit.frontend.building.library_calls import Invocation, invocation
from lazyjit.frontend.building.operands import Array, as_lazy, as_operand
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, Function, is_supported
from lazyjit.frontend.operations import views
from lazyjit.frontend.pending import boundary, folding
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unusual
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation
from lazyjit.ir import builder, casts, nodes, table_search
from lazyjit.ir.strides import is_dense
from lazyjit.ir.table_search import TABLE_SEARCH

LONGEST_COMPARED = 16  # entries of a table that a key meets one by one, and not by halving
LONGEST_FUSED = 64  # halving more takes longer than storing the places does
# Checking that a table is sorted reads all of it, which for more costs more than the searches do.
MOST_ENTRIES_PER_KEY = 16
_MOST_CHOICES = 63  # NumPy iterates over 64 arrays at most, of which the index is one
_DOUBLE = np.dtype(np.float64)


def guarded_query(value: Lazy, query: Function) -> Any:
    """`query(value)` for a constant, or for an input that a replay can guard on. Else None.

    It costs no graph break, and does not rule out a replay.
    """
    if (known := folding.folded(value)) is not None:
        return query(known)
    storage = value._storage
    if emit.contents(value) is not storage.data or not isinstance(storage.base, np.ndarray):
        return None
    _, viewers = boundary.derivation(value)
    answer = _ask(query, viewers, storage.base)
    test = partial(_is_answer, answer, query, viewers)
    return answer if current.recorder.listener.relies_on(test, storage.base) else None


def _ask(query: Function, viewers: Sequence[Viewer], array: np.ndarray) -> Any:
    for viewer in viewers:
        array = viewer(array)
    return query(array)


def _is_answer(answer: Any, query: Function, viewers: Sequence[Viewer], array: Any) -> bool:
    # A replay asks before it has checked the array's type.
    is_plain = type(array) in ARRAY_TYPES and is_supported(array.dtype)
    return is_plain and bool(_ask(query, viewers, array) == answer)


def looked_up(table: Lazy, index: LazyResult) -> Lazy:
    """`table[index]`, for int64 positions that are known to be in range."""
    order = index._layout.order
    return emit.fresh(builder.gather(emit.node_of(table), [emit.node_of(index, order)]), order)


def _alike(keys: Lazy, table: Lazy) -> tuple[Lazy, Lazy]:
    dtype = np.result_type(keys.dtype, table.dtype)
    return emit.cast(keys, dtype), emit.cast(table, dtype)


def _located(keys: Lazy, table: Lazy, side: str) -> LazyResult:
    """As `place_of`, but a long table is searched by a step, which gains from keys in order."""
    keys, table = _alike(keys, table)
    is_fused = len(table) <= LONGEST_FUSED or keys.dtype == np.float16
    if is_fused or current.recorder.runner.reach_devices():
        return place_of(keys, table, side)
    order = keys._layout.order
    operands = _dense(emit.node_of(table)), _dense(emit.node_of(keys, order))
    dtype = np.promote_types(np.int32, np.min_scalar_type(-len(table) - 1))
    found = builder.node(nodes.Call(TABLE_SEARCH, (side,)), operands, operands[1].shape, dtype)
    return np.clip(emit.cast(emit.fresh(found, order), builder.INDEX), 0, len(table))


def _dense(node: nodes.Node) -> nodes.Node:
    """A node whose memory is in C order: itself, or else a copy."""
    if isinstance(node.op, nodes.Data) and is_dense(node.shape, node.op.strides):
        return node
    is_view = isinstance(node.op, nodes.Data | nodes.View)
    if isinstance(node.op, nodes.View) and node.op.index.steps == ((1,),):
        source = node.operands[0].op
        is_view = isinstance(source, nodes.Data) and source.strides != (1,)
    copy = casts.cast(node.dtype, node.dtype)
    return builder.mapped(copy, (node,), node.shape) if is_view else node


def place_of(keys: Lazy, table: Lazy, side: str) -> LazyResult:
    """`np.searchsorted`, for real numbers, as operations that fuse."""
    keys, table = _alike(keys, table)
    precedes = partial(table_search.precedes, key=keys, side=side, is_float=keys.dtype.kind == "f")
    remaining = len(table)
    place: LazyResult = emit.filled(0, keys.shape, builder.INDEX, keys._layout.order)
    if remaining <= LONGEST_COMPARED:
        return sum(map(precedes, table), place)
    entry = table[remaining // 2]
    while remaining > 1:
        place = np.where(precedes(entry), place + remaining // 2, place)
        remaining -= remaining // 2
        entry = looked_up(table[remaining // 2 :], place)
    # It changes nothing, but proves the range to whoever indexes with the result.
    return np.clip(place + precedes(entry), 0, len(table))


def _suits_search(keys: Lazy, table: Lazy) -> bool:
    is_real = keys.dtype.kind in "iuf" and table.dtype.kind in "iuf"
    is_worth_checking = 0 < table.size <= MOST_ENTRIES_PER_KEY * keys.size
    has_many_keys = keys.size >= library_calls.FEWEST_FUSED
    return is_real and table.ndim == 1 and is_worth_checking and has_many_keys


def _as_result(array: LazyResult) -> Lazy:
    return emit.decayed(views.copy_of(array, "C"))


def _rises(table: Any) -> Any:
    """Whether a vector, lazy or real, is sorted and has no NaN beside another entry."""
    pairs = table[1:] >= table[:-1]
    # Each replay asks it of a real table, and counting takes a third of the time of `all`.
    return pairs.all() if isinstance(pairs, Lazy) else np.count_nonzero(pairs) == len(pairs)


def _search(
    fused: Function, call: Invocation, table: Lazy, keys: LazyResult, *rest: Lazy
) -> LazyResult:
    """`fused(table, keys, *rest)` if the table is sorted, and otherwise NumPy's `call` of the same.

    On any other table, NumPy's answer for a key depends on where it found the one before.
    """
    operands = [table, keys, *rest]
    rises = guarded_query(table, _rises)
    if rises is None and current.recorder.runner.reach_devices():  # a step would fetch all the keys
        rises = boundary.peek(_rises(table), "a search needs to know that its table is sorted")
    if rises:
        return _as_result(fused(*operands))
    if rises is not None:
        return library_calls.step(call, operands, keys.shape)
    rises, found = _rises(table), fused(*operands)
    return _as_result(standbys.or_else(rises, found, call, operands))


def _is_output_of_sort(table: Lazy) -> bool:
    node = emit.node_of(table)
    return isinstance(node.op, nodes.Call) and node.op.primitive.is_sorted


@operation(np.searchsorted, "searchsorted")
def _searchsorted(a: Array, v: Array, side: object = "left") -> LazyResult:
    """Many keys fuse, or have a kernel of their own if the table has over 64 entries."""
    call = invocation(np.searchsorted, side=side)
    if side not in ("left", "right") or not _suits_search(v, a):
        return library_calls.step(call, [a, v], v.shape)
    if _is_output_of_sort(a):
        return _as_result(_located(v, a, side))
    return _search(lambda table, keys: _located(keys, table, side), call, a, v)


def _direction(bins: np.ndarray) -> np.ndarray:
    """1 if NumPy takes the bins as rising, and -1 if as falling: it puts NaN after or before."""
    return np.where(np.digitize(np.nan, bins), 1, -1)


@operation(np.digitize)
def _digitize(x: Array, bins: Array, right: object = False) -> LazyResult:
    """Many keys fuse, or have a kernel of their own if the table has over 64 entries."""
    error = ValueError("bins must be monotonically increasing or decreasing")
    if is_several(right):
        raise Unusual("right= must be one flag")
    if not _suits_search(x, bins):
        return library_calls.fallible(
            invocation(np.digitize, right=right), [x, bins], error, x.shape
        )
    side = "left" if right else "right"
    if guarded_query(bins, _rises):
        return _as_result(_located(x, bins, side))
    rises = library_calls.fallible(invocation(_direction), [bins], error, ()) > 0
    rising: LazyResult = np.where(rises, bins, bins[::-1])
    place = _searchsorted(rising, x, side)
    return _as_result(np.clip(np.where(rises, place, len(bins) - place), 0, len(bins)))


@operation(np.interp)
@watches.SILENT
def _interp(
    x: Array, xp: Array, fp: Array, left: object = None, right: object = None, period: object = None
) -> LazyResult:
    """Many keys fuse, or have a kernel of their own if the table has over 64 entries."""
    if xp.ndim != 1 or xp.shape != fp.shape or is_several(period):
        raise Unusual("xp and fp must be vectors of one length, and the period a number")
    # The fused form is flat at each knot, so a gradient would find no slope there.
    fuses = len(xp) > 1 and _suits_search(x, xp) and not current.recorder.tapes
    if period is not None or fp.dtype.kind == "c" or not fuses:
        call = invocation(np.interp, left=left, right=right, period=period)
        return library_calls.step(call, [x, xp, fp], x.shape)
    ends = [as_lazy(fp[k] if end is None else end) for k, end in ((0, left), (-1, right))]
    if any(end.ndim or end.dtype.kind == "c" for end in ends):
        raise Unusual("left= and right= must be real numbers")
    return _search(_interpolated, invocation(_interp_table_first), xp, x, fp, *ends)


def _interp_table_first(xp: np.ndarray, x: np.ndarray, *rest: Any) -> Any:
    return np.interp(x, xp, *rest)


def _interpolated(xp: Lazy, x: Lazy, fp: Lazy, left: Lazy, right: Lazy) -> LazyResult:
    x, xp, fp = (emit.cast(array, _DOUBLE) for array in (x, xp, fp))
    segment = _located(x, xp[1:-1], "right")
    x0, x1, f0, f1 = (looked_up(part, segment) for part in (xp, xp[1:], fp, fp[1:]))
    slope = (f1 - f0) / (x1 - x0)
    # An infinite end gives NaN from one side, and then NumPy tries the other.
    y: LazyResult = slope * (x - x0) + f0
    backward = slope * (x - x1) + f1
    y = np.where(np.isnan(y), np.where(np.isnan(backward) & (f0 == f1), f0, backward), y)
    y = np.where(x == xp[-1], fp[-1], np.where(x == x0, f0, y))
    y = np.where(x > xp[-1], right, np.where(x < xp[0], left, y))
    return np.where(np.isnan(x), x, y)


@operation(np.isin)
def _isin(
    element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> LazyResult:
    """Up to 16 candidates fuse."""
    is_exact = np.result_type(element.dtype, test_elements.dtype).kind in "biu"
    is_exact |= "f" in (element.dtype.kind, test_elements.dtype.kind)
    if is_exact and 0 < test_elements.size <= LONGEST_COMPARED:
        candidates = test_elements.ravel()

        def among(array: Lazy) -> Lazy:
            found = (array[..., np.newaxis] == candidates).any(-1)
            return views.as_view(views.copy_of(~found if invert else found, "C"))

        return selections.map_elements(among, [element])
    call = invocation(np.isin, assume_unique=assume_unique, invert=invert)
    found = library_calls.step(call, [element, test_elements], element.shape)
    return views.as_view(views.viewable(found))


@operation(np.choose, out=True)
def _choose(a: Array, choices: Any, *, mode: str = "raise") -> Lazy:
    options = list(map(as_operand, choices))
    if len(options) > _MOST_CHOICES:
        raise Unusual("there are too many choices")
    if not options or not np.can_cast(a.dtype, builder.INDEX):
        raise TypeError("there must be choices, and integers to choose with")
    index = checks.confined(a, len(options), mode, "invalid entry in choice array")
    return emit.decayed(np.select([index == k for k in range(len(options))], options, options[0]))


@operation("choose", out=True)
def _choose_method(a: Array, *choices: object, mode: str = "raise") -> Lazy:
    return _choose(a, choices[0] if len(choices) == 1 else choices, mode=mode)
