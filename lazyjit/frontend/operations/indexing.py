"""Subscripts, gathers and scatters."""

from functools import partial
from math import prod
from operator import attrgetter
from typing import Any, Self

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import LAZY_TYPES, Lazy, LazyArray, LazyScalar, Selection
from lazyjit.frontend.arrays.symbolic import Symbolic, specialised
from lazyjit.frontend.building import checks, emit, overlaps, watches
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.operands import (
    Tracked,
    as_lazy,
    as_target,
    is_numpy_scalar,
    storable,
)
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.operations import run_time_keys, views
from lazyjit.frontend.operations.run_time_keys import RunTimeItem, Subscript
from lazyjit.frontend.pending import writes
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation
from lazyjit.ir import builder, detectors, reducers
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Reducer
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.remedies import Remedy
from lazyjit.structs import TupleStruct

# A masked write sweeps the whole array. Past both of these sizes in bytes, NumPy makes it instead,
# and leaves the pages of the other rows untouched.
LARGEST_SWEPT_BYTES = 16 << 20
WIDEST_SWEPT_ROW = 4096
_WHOLE = (None, None, None)
_ARRANGEMENT = attrgetter("dtype", "shape", "strides", "part")
_BOUND_TYPES = frozenset({int, type(None)})


def _item(item: object) -> Any:
    if type(item) is slice:
        bounds = item.start, item.stop, item.step
        if _BOUND_TYPES.issuperset(map(type, bounds)):
            return bounds
        if run_time_keys.is_run_time(item):
            return RunTimeItem(item)
        return tuple(None if bound is None else integer(bound) for bound in bounds)
    if type(item) is int or item is None or item is ...:
        return item
    if run_time_keys.is_run_time(item):
        return RunTimeItem(item)
    if type(item) in SCALAR_TYPES or isinstance(item, Symbolic):
        return integer(specialised(item))
    array = as_lazy(map_leaves(item, specialised))
    if array.dtype.kind not in "biu" or (array.dtype == BOOL and not array.ndim):
        raise Unsupported(
            Remedy.DTYPE.of(f"an index of this shape and dtype {array.dtype} is not supported")
        )
    return array


def _items(array: Lazy, key: object, *, may_view: bool = True) -> tuple[Lazy, Subscript]:
    """A key's items, and the array to apply them to: a sliding view, if any index moves."""
    items = tuple(map(_item, key)) if type(key) is tuple else (_item(key),)
    kinds = set(map(type, items))
    if may_view and LazyScalar in kinds and kinds.isdisjoint((LazyArray, Selection)):
        items = _with_known_places(array, items)
    if RunTimeItem in map(type, items):
        return run_time_keys.resolved(array, items)
    return array, items


def _with_known_places(array: Lazy, items: Subscript) -> Subscript:
    """Compute the lazy scalars of a key that gives a view. An element is gathered instead."""
    given = [x.given if type(x) is RunTimeItem else x for x in items]
    is_element = len(items) == array.ndim and all(map(run_time_keys.is_integer, given))
    if is_element or list in map(type, given):
        return items
    computed = current.recorder.listener.indices.computed
    return tuple(_item(computed(x)) if type(x) is LazyScalar else x for x in items)


def _parse(array: Lazy, items: Subscript) -> tuple[Subscript, bool]:
    """The items in their simplest form, and whether any is an array."""
    if LAZY_TYPES.isdisjoint(map(type, items)):
        return items, False
    if Selection in map(type, items):
        items = _with_mask_for_coordinates(array, items)
    return items, True


def _with_mask_for_coordinates(array: Lazy, items: Subscript) -> Subscript:
    """Rewrite the key of `a[np.nonzero(mask)]` as that of `a[mask]`, if the shapes agree."""
    count = sum(type(item) is Selection for item in items)
    mask = selections.mask_of_coordinates(items[:count])
    fits = mask is not None and array.shape[:count] == mask.shape
    return (mask, *items[count:]) if fits else items


def _picks_element(array: Lazy, items: Subscript) -> bool:
    return len(items) == array.ndim and all(type(x) in (int, LazyScalar) for x in items)


class _MaskIndex(TupleStruct):
    """A subscript whose only array is a mask: `source[mask]`, with its first axis maybe moved."""

    source: Lazy
    mask: Lazy
    moved: bool


def _masked(array: Lazy, items: Subscript) -> _MaskIndex | None:
    arrays = [k for k, item in enumerate(items) if isinstance(item, Lazy)]
    if len(arrays) > 1 or (mask := items[arrays[0]]).dtype != BOOL:
        return None
    before, after = items[: arrays[0]], items[arrays[0] + 1 :]
    source: Any = views.sliced(array, before + (_WHOLE,) * mask.ndim + after)
    start = sum(type(item) is not int for item in before)
    if ... in before:
        start = source.ndim - mask.ndim - sum(type(item) is not int for item in after)
    if mask.shape != source.shape[start : start + mask.ndim]:
        # NumPy lets an empty mask through, on any axis that has no elements in the mask.
        raise (IndexError if mask.size else Unusual)("the mask does not match the array")
    if start:
        source = np.moveaxis(source, range(start, start + mask.ndim), range(mask.ndim))
    return _MaskIndex(source, mask, start > 0)


class _ArrayIndex(TupleStruct):
    """A subscript with integer arrays: `source[indices]`, with its axes rearranged."""

    source: Lazy  # a view, with the indexed axes first
    indices: list[Lazy]
    axes: list[int]  # those of the array that they index, for an error to name
    block: Shape  # the indices' common shape
    position: int  # how many of the other axes come before the block

    @property
    def shape(self) -> Shape:
        rest = self.source.shape[len(self.indices) :]
        return rest[: self.position] + self.block + rest[self.position :]

    @property
    def order(self) -> layouts.Axes:
        """The axes of `shape`, as a gather has them."""
        axes, start = layouts.c_order(len(self.shape)), self.position
        stop = start + len(self.block)
        return axes[start:stop] + axes[:start] + axes[stop:]

    def checked(self) -> Self:
        if 0 in self.shape:
            raise Unsupported("the index picks nothing")
        triples = zip(self.indices, self.axes, self.source.shape, strict=False)
        return self._replace(indices=[checks.positions(*triple) for triple in triples])

    def nodes(self, order: layouts.Axes | None = None) -> list[Node]:
        return [emit.node_of(index, order, self.block) for index in self.indices]


def _places(array: Lazy, items: Subscript) -> _ArrayIndex:
    picking = [k for k, x in enumerate(items) if type(x) is int or isinstance(x, Lazy)]
    if any(isinstance(x, Lazy) and x.dtype == BOOL for x in items):
        raise Unsupported("the mask is not the only array of the index, or not its first axis")
    basic = tuple(_WHOLE if k in picking else x for k, x in enumerate(items))
    source: Any = views.sliced(array, basic)
    ellipsis = basic.index(...) if ... in basic else len(basic)
    axes = [k + (source.ndim - len(basic)) * (k > ellipsis) for k in picking]
    indices = [items[k] for k in picking]
    for index, axis in zip(indices, axes, strict=True):
        if type(index) is int:
            range(source.shape[axis])[index]  # an integer is checked at once
    indices = list(map(as_lazy, indices))
    block = layouts.broadcast(*(index.shape for index in indices))
    adjacent = picking[-1] - picking[0] == len(picking) - 1
    if axes != list(range(len(axes))):
        source = np.moveaxis(source, axes, range(len(axes)))
    named = [axis - basic[:k].count(None) for k, axis in zip(picking, axes, strict=True)]
    return _ArrayIndex(source, indices, named, block, axes[0] if adjacent else 0)


def gathered(array: Lazy, items: Subscript) -> Lazy:
    places = _places(array, items).checked()
    count, own = len(places.axes), views.copy_order(places.source, "K")
    # As in NumPy, the axes that are not indexed keep their memory order.
    rest = tuple(axis for axis in own if axis >= count)
    source = emit.node_of(places.source, layouts.c_order(count) + rest)
    block = layouts.c_order(len(places.block))
    if prod(places.source.shape[count:]) == 1:  # single elements follow the indices' order
        block = layouts.common_order(places.block, [index._layout for index in places.indices])
    order = layouts.permute(places.order, block + tuple(len(block) + k - count for k in rest))
    result = emit.fresh(builder.gather(source, places.nodes(block)), order)
    is_moved = places.position and places.block  # NumPy gathers first, and then transposes
    return views.as_view(result) if is_moved else result


def _selected_indices(array: Lazy, items: Subscript) -> Lazy | None:
    """The mask that selected every index vector of a key, if the rows that it picks are short."""
    mask = selections.common_mask(items)
    if mask is None or any(item.ndim > 1 or item.dtype == BOOL for item in items):
        return None
    is_short = array.size and prod(array.shape[len(items) :]) <= selections.WIDEST_NEW_ROW
    return mask if is_short else None


def _part_of_selection(selection: Any, items: Subscript) -> Lazy | None:
    """`selection[items]`, if that keeps every row, or masks them again."""
    if not selections.is_workable(selection) or not items:
        return None
    whole, mask = selection._whole, selection._mask
    if (narrower := _narrowed(selection, items)) is not None:
        return selections.select(whole, narrower)
    if not LAZY_TYPES.isdisjoint(map(type, items)):
        return None
    if items[0] is ... and sum(item is not None for item in items) <= selection.ndim:
        items = (_WHOLE, *items)
    if items[0] != _WHOLE:
        return None
    part = views.sliced(whole, (_WHOLE,) * mask.ndim + items[1:])
    return selections.view(selection, part, partial(views.sliced, key=items))


def _narrowed(selection: Lazy, items: Subscript) -> Lazy | None:
    """The mask of the whole array, for a key that is one mask of a selection's rows."""
    mask = selection._mask
    is_mask = len(items) == 1 and selections.is_under(items[0], mask, mask.ndim)
    return mask & items[0]._whole if is_mask and items[0].dtype == BOOL else None


@operation("__getitem__")
def getitem(a: Any, key: Any) -> Lazy:
    """Masks of the leading axes stay lazy through work on rows, reductions and assignment."""
    array, items = _items(emit.copied(a) if type(a) is LazyScalar else a, key)
    items, advanced = _parse(array, items)
    if type(array) is Selection and (part := _part_of_selection(array, items)) is not None:
        return part
    if advanced and (mask := _selected_indices(array, items)) is not None:
        return emit.selection(gathered(array, tuple(map(selections.safe_indices, items))), mask)
    if not advanced:
        view = views.sliced(array, items)
        return view if view.shape or ... in items else emit.decayed(view)
    if (masked := _masked(array, items)) and not masked.moved:
        source, mask, _ = masked
        return selections.select(views.as_copy(source) if source.ndim > mask.ndim else source, mask)
    result = gathered(array, items)
    return result if any(item is ... for item in items) else emit.decayed(result)


def as_cast(value: object) -> Any:
    """Make a NumPy scalar a 0-d array, for a function that casts it whether or not it fits."""
    return emit.copied(as_lazy(value)) if is_numpy_scalar(value) else value


def assignable(value: object, dtype: DType, rank: int) -> Lazy:
    """Convert a value as assigning it to an array of this dtype and rank does."""
    if emit.kind(value) in (complex, np.complex64, np.complex128) and dtype.kind != "c":
        raise Unsupported("the cast discards an imaginary part")
    array = as_lazy(storable(value, dtype), dtype)
    if array.ndim > rank:
        if not isinstance(value, np.ndarray) or set(array.shape[: array.ndim - rank]) != {1}:
            raise Unusual("the value has too many axes")
        array = views.sliced(array, (0,) * (array.ndim - rank))
    return emit.cast(array, dtype)


@operation("__setitem__")
def _setitem(a: Tracked, key: object, value: Any) -> None:
    a, items = _items(a, key)
    items, advanced = _parse(a, items)
    if advanced and not _picks_element(a, items):
        value = as_cast(value)
    if selections.is_workable(a) and _assign_in_selection(a, items, value):
        return None
    if _picks_element(a, items) and np.ndim(value):
        raise Unsupported("an element is assigned a sequence")
    if not advanced:
        view = views.sliced(a, items)
        if is_same_view(view, value):  # the second half of `a[key] += x`
            return emit.prepare_write(view)
        overlaps.require_as_if_copied(view, value)
        emit.prepare_write(view)  # earlier errors first, for the cast's come after the write
        return emit.write(view, assignable(value, a.dtype, view.ndim))
    emit.prepare_write(a, more_checks=True)
    if masked := _masked(a, items):
        emit.prepare_write(a)
        return _assign_where(*masked, value)
    places = _places(a, items)
    return _scatter(places, assignable(value, a.dtype, len(places.shape)), None)


def _assign_in_selection(selection: Lazy, items: Subscript, value: Any) -> bool:
    """Assign to a selection as it is, if the key and the value allow that."""
    if (narrower := _narrowed(selection, items)) is not None:
        _assign_where(selection._whole, narrower, False, value)
        return True
    part = _part_of_selection(selection, items)
    if part is None or np.ndim(value) > part.ndim:
        return False
    whole, mask = part._whole, part._mask
    given = value if type(value) is Selection else assignable(value, part.dtype, part.ndim)
    if (spread := selections.spread(given, mask, whole.ndim)) is not None:
        emit.write(whole, spread)
    return spread is not None


def _assign_where(source: Lazy, mask: Lazy, moved: bool, value: Any) -> None:
    if np.ndim(value) > (0 if moved else source.ndim - mask.ndim + 1):
        raise Unsupported("the value has too many axes")
    if type(value) is not Selection:
        if source.nbytes >= max(LARGEST_SWEPT_BYTES, WIDEST_SWEPT_ROW * mask.size) and not moved:
            raise Unsupported("the mask picks rows so wide that NumPy does well to skip the others")
        value = assignable(value, source.dtype, source.ndim)
    whole = selections.spread(emit.cast(value, source.dtype), mask, source.ndim)
    if whole is None:
        raise Unsupported("the length of the value must match the mask's count")
    mask = emit.widened(mask, source.ndim)
    emit.write(source, np.where(mask, whole, source), mask)


def is_same_view(view: Lazy, value: Any) -> bool:
    """Whether the value is those very elements, in which case NumPy stores nothing."""
    if type(value) is not LazyArray or value._storage is not view._storage:
        return False
    target, source = view._layout, value._layout
    if target is source or not (target.slides or source.slides):
        return target is source
    if _ARRANGEMENT(target) != _ARRANGEMENT(source):
        return False
    listener, gap = current.recorder.listener, source.offset - target.offset
    terms = [
        (listener.symbols.get(position, int(position.value)), sign * step)
        for layout, sign in ((target, 1), (source, -1))
        for position, _, step in layout.slides
    ]
    return listener.indices.is_within(terms, range(gap, gap + 1))


def _scatter(
    places: _ArrayIndex,
    value: Lazy,
    reducer: Reducer | None,
    watch: Watch | None = None,
    chosen: Any = None,
) -> None:
    layouts.stretched(value.strides, value.shape, places.shape)  # a bad shape is reported first
    places = places.checked()
    emit.prepare_write(places.source)
    update = emit.node_of(value, places.order, places.shape)
    node = builder.scatter(emit.node_of(places.source), update, places.nodes(), reducer, watch)
    source, changes = places.source, None
    storage, old = source._storage, emit.contents(source)
    is_direct = writes.is_in_place(node, old)
    is_partial = chosen is not None and storage.exposed
    if not (is_direct or is_partial) and (direct := writes.in_storage(node, source._layout, old)):
        whole = LazyArray(storage, storage.layout)
        return emit.write(whole, emit.fresh(direct, storage.layout.order))
    if is_partial or (storage.exposed and not is_direct):
        chosen = None if chosen is None else emit.node_of(chosen, places.order, places.shape)
        changes = emit.fresh(writes.scattered(node, chosen))
    return emit.write(source, emit.fresh(node), changes)


def at(ufunc: np.ufunc, a: object, key: object, b: Any = None, /) -> None:
    if b is None:
        raise Unusual("there is no second operand")
    array, given = as_target(a), as_lazy(b)
    # Only NumPy's quick loop for vectors warns under the ufunc's name.
    is_quick = array.ndim == 1 and given.ndim <= 1 and given.dtype == array.dtype
    name = ufunc.__name__ if is_quick else "at"
    operand: Any = _operand_at(ufunc, b, given, array.dtype)
    if ufunc is np.subtract:
        ufunc, operand = np.add, -operand
    reducer = reducers.of_ufunc(ufunc, array.dtype)
    array, items = _items(array, key, may_view=False)
    if reducer is None:
        raise Unsupported("the ufunc must be associative")
    if not any(isinstance(item, Lazy) for item in items):
        raise Unsupported("the index holds no array")
    chosen = None
    if (mask := _selected_indices(array, items)) is not None:
        whole = selections.spread(operand, mask, rank := mask.ndim + array.ndim - len(items))
        if whole is not None:
            neutral = emit.filled(reducer.identity[0], (), array.dtype)
            operand = np.where(chosen := emit.widened(mask, rank), whole, neutral)
            items = tuple(map(selections.safe_indices, items))
    places = _places(array, items)
    _scatter(places, operand, reducer, watches.of(detectors.of_reducer(reducer), name), chosen)


def _operand_at(ufunc: np.ufunc, value: Any, operand: Lazy, dtype: DType) -> Lazy:
    """The operand of `ufunc.at` in the array's dtype, if NumPy's wider one changes nothing."""
    working = np.result_type(dtype, operand.dtype)
    if working != dtype:
        wraps_alike = working.kind in "iu" and dtype.kind in "iu"
        is_exact = dtype.kind == "f" and type(value) in (int, float) and abs(value) <= 2**11
        is_exact = is_exact and float(dtype.type(value)) == value
        if ufunc not in (np.add, np.subtract) or not (wraps_alike or is_exact):
            raise Unsupported("the operand must fit the array's dtype")
    return emit.cast(operand, dtype)
