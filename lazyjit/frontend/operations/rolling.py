"""Roll an array: as two slices laid end to end, or by a shift that is a run-time value."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value, specialised
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.arguments import integers
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.operations import run_time_keys, views
from lazyjit.frontend.operations.views import along
from lazyjit.frontend.pending import folding
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.routing.templates import templated
from lazyjit.ir import builder
from lazyjit.ir.nodes import Call, Node, Primitive

# A shift that moves has each element looked up. From these sizes, copying two runs is quicker.
_FEWEST_COPIED = 1 << 14
_SHORTEST_COPIED_ROW = 128  # of eight-byte elements: narrower ones gain sooner


def rolled(a: Lazy, shift: Any, axis: object) -> LazyResult:
    """`np.roll` along some axes. A shift may be a symbol, or a lazy scalar."""
    shifts = list(shift) if type(shift) in (list, tuple) else [shift]
    is_known = all(isinstance(x, int | np.integer) and not isinstance(x, Lazy) for x in shifts)
    if is_known or not (a.size and all(map(run_time_keys.is_integer, shifts))):
        return _rolled_by_constants(a, map_leaves(shift, specialised), axis)
    axes = normalize_axis_tuple(integers(axis), a.ndim, allow_duplicate=True)
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    shifts, axes = (shifts * count)[:count], (axes * count)[:count]
    order = views.copy_order(a, "K")
    for distance, k in zip(shifts, axes, strict=True):
        if moved := _moving_distance(distance, a.shape[k]):
            a = _rolled_at_run_time(a, moved, k, order)
        else:
            a = _rolled_by_constants(a, current_value(distance), k)
    return a


def _moving_distance(distance: Any, length: int) -> Node | None:
    """A shift modulo the length, unless it is to be compiled in."""
    if isinstance(distance, Symbolic):
        return current.recorder.listener.indices.shift(distance, length)
    if type(distance) is not LazyScalar or folding.folded(distance) is not None:
        return None
    wide = emit.cast(distance, np.dtype(distance.dtype.kind + "8"))
    return emit.node_of(emit.cast(wide % length, builder.INDEX))


def _roll_into(out: np.ndarray, a: np.ndarray, distance: np.ndarray) -> None:
    """Along the last axis, by a distance that is less than its length."""
    split = int(distance)
    rest = a.shape[-1] - split
    out[..., split:], out[..., :split] = a[..., :rest], a[..., rest:]


_ROLL = Primitive("roll", _roll_into)


def _rolled_at_run_time(a: Lazy, distance: Node, axis: int, order: layouts.Axes) -> Lazy:
    length = a.shape[axis]
    has_long_rows = axis == order[-1] and length * 8 >= _SHORTEST_COPIED_ROW * a.itemsize
    if has_long_rows and a.size >= _FEWEST_COPIED and not current.recorder.runner.reach_devices():
        source, call = emit.node_of(a, order), Call(_ROLL)
        return emit.fresh(builder.node(call, (source, distance), source.shape, a.dtype), order)
    behind = emit.iota(length) - emit.fresh(distance)
    wrapped: LazyResult = np.where(behind < 0, behind + length, behind)
    places = emit.node_of(wrapped)
    leading = (axis, *(other for other in order if other != axis))
    gathered = emit.fresh(builder.gather(emit.node_of(a, leading), [places]), leading)
    return emit.copied(gathered, order=order)


@templated
def _rolled_by_constants(a: Lazy, shift: object, axis: object) -> Lazy:
    shifts = integers(shift)
    axes = normalize_axis_tuple(integers(axis), a.ndim, allow_duplicate=True)
    if len(shifts) != len(axes):
        (count,) = np.broadcast_shapes(len(shifts), len(axes))
        shifts, axes = (shifts * count)[:count], (axes * count)[:count]
    order = views.copy_order(a, "K")
    for distance, k in zip(shifts, axes, strict=True):
        cut = -distance % (a.shape[k] or 1)
        a = emit.joined([along(a, k, cut), along(a, k, 0, cut)], k, order)
    return emit.copied(a, order=order)
