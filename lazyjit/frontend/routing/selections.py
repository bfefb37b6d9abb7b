"""Masked reads, which stay lazy for as long as nobody needs their elements side by side.

Work on a selection is done on the whole array under it, so it must not make the rows much wider:
the mask may keep very few of them.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, TypeGuard
from weakref import ref

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, Selection, SelectionLinks
from lazyjit.frontend.building import emit, selected_rows
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.sites import site_of
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing.fallbacks import counted_call, fallback, refuse_if_strict
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node, Shape
from lazyjit.remedies import Remedy

MOST_COMPARED_NODES = 64  # of two masks that might be one expression, written twice
WIDEST_NEW_ROW = 16  # elements that an operation may make of each row, selected or not
FEWEST_GATHERED = 1 << 15  # computing fewer elements takes less time than one more graph does
DENSEST_GATHERED = 1 / 3
_UNKNOWN_LENGTH = Remedy.LENGTH.of("the length of a masked read depends on the data")
_set_class = object.__dict__["__class__"].__set__


def select(array: Lazy, mask: Lazy) -> Selection:
    return emit.selection(emit.copied(array), emit.copied(mask))


def coordinates(mask: Lazy) -> tuple[Selection, ...]:
    """The lazy `np.nonzero(mask)`. Few are usually true, so it is never worked on whole."""
    mask, shape = emit.copied(mask), mask.shape
    lines = [emit.iota(n, axis, len(shape)) for axis, n in enumerate(shape)]
    grids: list[Any] = [np.broadcast_to(line, shape) for line in lines]
    found = tuple(emit.selection(grid, mask) for grid in grids)
    siblings = [ref(selection) for selection in found]
    for axis, selection in enumerate(found):
        selection._links = SelectionLinks(axis=axis, followers=siblings)
    return found


def mask_of_coordinates(items: Sequence[Lazy]) -> Lazy | None:
    """The mask of which these are all the coordinates, in order, or else None."""
    axes = [x._links.axis if type(x) is Selection else None for x in items]
    if not items or axes != list(range(len(items))):
        return None
    mask = items[0]._mask
    return mask if mask.ndim == len(items) and all(x._mask is mask for x in items) else None


def view(selection: Selection, whole: Lazy, viewer: Function) -> Selection:
    """A view, which is `whole` under the same mask for now, and `viewer(selection)` later."""
    result = emit.selection(whole, selection._mask)
    result._links = SelectionLinks(parent=selection, viewer=viewer)
    selection._links.followers.append(ref(result))
    return result


def length(selection: Selection) -> int:
    links = selection._links
    if links.length is None:
        count = selection._mask.sum()  # it is real if tracing has bailed out
        links.length = int(boundary.peek(count, _UNKNOWN_LENGTH))
    return links.length


def require_known_order(selection: Selection) -> None:
    """Refuse to reduce a selection that is not in C order and is empty: NumPy's then is."""
    whole, mask = selection._whole, selection._mask
    axes = [axis for axis in whole._layout.order if axis >= mask.ndim and whole.shape[axis] > 1]
    if axes != sorted(axes) and not length(selection):
        raise Unsupported("the mask selects nothing")


def make_ordinary(selection: Selection) -> None:
    """Turn a selection into an ordinary array, in place, and so too all that share its memory."""
    links, whole, mask = selection._links, selection._whole, selection._mask
    if links.parent is not None:
        make_ordinary(links.parent)
    elif links.axis is None:
        _become(selection, _compressed(whole, mask))
    else:
        lines = fallback("nonzero", _UNKNOWN_LENGTH, np.nonzero, (mask,))
        for sibling, line in zip((follower() for follower in links.followers), lines, strict=True):
            if sibling is not None:
                sibling._links = SelectionLinks()
                _become(sibling, line)


def _become(selection: Selection, array: Lazy) -> None:
    followers = selection._links.followers
    del selection._whole, selection._mask, selection._links
    _set_class(selection, LazyArray)
    Lazy.__init__(selection, array._storage, array._layout, array._origin)
    for follower in followers:
        if (dependent := follower()) is not None and (viewer := dependent._links.viewer):
            _become(dependent, viewer(selection))


def _compressed(whole: Lazy, mask: Lazy) -> LazyResult:
    """Compute `whole[mask]` by taking positions, which is several times faster than masking."""
    storage, layout, recorder = whole._storage, whole._layout, current.recorder
    is_plain = layout.c_contiguous and storage.layout.c_contiguous and layout.covers_storage
    if recorder.runner.devices or recorder.tapes or storage.owner is not recorder or not is_plain:
        return fallback("getitem", _UNKNOWN_LENGTH, operator.getitem, (whole, mask))
    site = site_of("getitem")
    refuse_if_strict(site, _UNKNOWN_LENGTH)
    rows, take = _few_rows(whole, mask), _first_rows
    if rows is None:
        rows, take = whole, partial(_take_rows, (mask.size, *whole.shape[mask.ndim :]))
        is_in_memory = isinstance(storage.node.op, nodes.Data)
        recorder.sync([mask._storage] + [storage] * (not is_in_memory), _UNKNOWN_LENGTH)
    perform = partial(counted_call, site, _UNKNOWN_LENGTH, take)
    return _in_numpy(take, perform, emit.contents(rows).value, boundary.real_of(mask))


def _in_numpy(function: Function, perform: Function, *arrays: np.ndarray) -> LazyResult:
    listener = current.recorder.listener
    if listener.replayable:
        return boundary.adopt(listener.call_in_numpy(function, perform, arrays, {}))
    return boundary.adopt(perform(*arrays))


def _few_rows(whole: Lazy, mask: Lazy) -> Lazy | None:
    """Do pending work on the selected rows alone, and on a few repeats, if the mask is sparse."""
    storage, recorder, node = whole._storage, current.recorder, emit.contents(whole)
    if whole.size < FEWEST_GATHERED or node.shape != whole.shape or recorder.errors.first_fatal:
        return None
    chosen = emit.node_of(emit.widened(mask, whole.ndim), shape=whole.shape)
    maps = selected_rows.maps_of(node, chosen)
    if not maps or any(other.data is not None for other in recorder.live()):
        return None
    # Nothing is overwritten, so the node outlasts these syncs, which must not store it.
    storage.node = builder.empty(node.shape, node.dtype)
    try:
        recorder.sync([mask._storage], _UNKNOWN_LENGTH)
        indices = _in_numpy(_few_indices, _few_indices, boundary.real_of(mask))
        if not indices.size:
            return None
        places = [emit.node_of(indices[axis]) for axis in range(mask.ndim)]
        rows = emit.fresh(selected_rows.at_rows(maps, chosen, places))
        recorder.sync([rows._storage], _UNKNOWN_LENGTH)
        return rows
    finally:
        storage.node = node


def _few_indices(mask: np.ndarray) -> np.ndarray:
    """A sparse mask's coordinates, repeated to one of a few lengths, so that they share plans."""
    count = np.count_nonzero(mask)
    if not count or count > mask.size * DENSEST_GATHERED:
        return np.empty((mask.ndim, 0), builder.INDEX)
    step = 1 << max(int(count).bit_length() - 4, 0)
    positions = np.resize(np.flatnonzero(mask), -(-count // step) * step)
    return np.array(np.unravel_index(positions, mask.shape) if mask.ndim > 1 else [positions])


def _first_rows(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return rows[: np.count_nonzero(mask)].copy()


def _take_rows(shape: Shape, whole: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(whole).reshape(shape).take(np.flatnonzero(mask), 0)


def _same_nodes(first: Node, second: Node) -> bool:
    symbols = current.recorder.listener.symbols
    pairs = [(first, second)]
    for _ in range(MOST_COMPARED_NODES):
        if not pairs:
            return True
        a, b = pairs.pop()
        if a is b:
            continue
        if isinstance(a.op, nodes.Data) or type(a.op) is not type(b.op):
            return False
        if (a.op, a.shape, a.dtype, len(a.operands)) != (b.op, b.shape, b.dtype, len(b.operands)):
            return False
        if isinstance(a.op, nodes.Param) and (
            symbols.get(a) is not symbols.get(b) or a.value.tobytes() != b.value.tobytes()
        ):
            return False
        pairs += zip(a.operands, b.operands, strict=True)
    return False


def is_workable(value: object) -> TypeGuard[Selection]:
    """Whether a value is a selection that may be worked on whole."""
    return type(value) is Selection and value._links.axis is None


def is_under(value: object, mask: Lazy, rank: int | None = None) -> bool:
    """Whether a value is a selection by this mask, and from an array of this rank."""
    if not is_workable(value):
        return False
    whole, own = value._whole, value._mask
    if own.shape != mask.shape or rank not in (None, whole.ndim):
        return False
    return own is mask or _same_nodes(emit.node_of(own), emit.node_of(mask))


def common_mask(operands: Sequence[Any]) -> Lazy | None:
    """The mask by which all of these were selected, or else None."""
    mask = operands[0]._mask if len(operands) and is_workable(operands[0]) else None
    return mask if mask is not None and all(is_under(x, mask) for x in operands) else None


def row_shape(selection: Selection) -> Shape:
    return selection._whole.shape[selection._mask.ndim :]


def spread(value: Any, mask: Lazy, rank: int) -> Any:
    """Line a selection's operand up with the whole array under it, or return None."""
    if is_under(value, mask, rank):
        return value._whole
    if type(value) is Selection:
        return None
    extra = value.ndim - (rank - mask.ndim) if isinstance(value, Lazy) else 0
    return value if extra <= 0 or (extra == 1 and value.shape[0] == 1) else None


def map_elements(function: Function, operands: Sequence[Any]) -> Any:
    """Apply an elementwise function, to the whole arrays if its operands are selections."""
    if Selection in map(type, operands):
        selected = [x for x in operands if type(x) is Selection]
        whole, mask = selected[0]._whole, selected[0]._mask
        wholes = [spread(x, mask, whole.ndim) for x in operands]
        if not any(x is None for x in wholes):
            result = emit.selection(function(*wholes), mask)
            widths = (prod(row_shape(x)) for x in selected)
            if prod(row_shape(result)) <= max(WIDEST_NEW_ROW, *widths):
                return result
    return function(*operands)


def safe_indices(selection: Selection) -> Lazy:
    """Selected indices over the whole array, with a harmless one wherever they are left out."""
    return emit.cast(emit.padded(selection), builder.INDEX)
