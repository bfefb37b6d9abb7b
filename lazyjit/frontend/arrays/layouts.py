"""Layouts: a lazy array's dtype, shape, strides and flags, and how to read a node through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from math import prod
from operator import methodcaller
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyjit.frontend import elementwise
from lazyjit.frontend.concrete.ndarrays import is_writeable, warns_on_write
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.ir import builder
from lazyjit.ir.casts import canonical
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.nodes import IndexMap, Node, Shape
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import dense_strides
from lazyjit.structs import TupleStruct, struct

Axes = tuple[int, ...]
Reader = Callable[[Node], Node]
T = TypeVar("T")

CACHED_LAYOUTS = 4096  # far more distinct shapes and views than a program's loop body holds
MOST_AXES = 32  # NumPy allows 64, but its helpers for broadcasting do not
ADDRESSABLE_BYTES = 1 << 48  # more than a process can address
_NOTHING = np.empty((), np.dtype([]))


class Slide(TupleStruct):
    """A run-time part of a view's offset: `step` times a parameter that is in `range(places)`."""

    position: Node
    places: int
    step: int


@struct(eq=False)
class Layout:
    """A strided view of a storage. Layouts come from `make`, and hash by identity for speed."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]  # in bytes, as the real array would have them
    extent: Shape  # the shape of the storage's node
    steps: tuple[int, ...]  # in elements of that node, taken in C order
    offset: int
    writeable: bool
    part: str = ""  # "real" or "imag" of a complex storage, or the "bits" of one of another dtype
    warns_on_write: bool = False
    slides: tuple[Slide, ...] = ()  # so `offset` is where the view is if their positions are 0

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def order(self) -> Axes:
        """The axes, from the outermost in memory to the innermost."""
        return memory_order(self.shape, [self.strides])

    @cached_property
    def c_contiguous(self) -> bool:
        return _is_dense(self.shape, self.strides, self.dtype.itemsize)

    @cached_property
    def f_contiguous(self) -> bool:
        return _is_dense(self.shape[::-1], self.strides[::-1], self.dtype.itemsize)

    @cached_property
    def covers_storage(self) -> bool:
        """Whether the view, read in `order`, is every element of the storage in turn."""
        shape, steps = permute(self.shape, self.order), permute(self.steps, self.order)
        return self.size == prod(self.extent) and _is_dense(shape, steps, 1) and not self.slides

    @cached_property
    def may_repeat(self) -> bool:
        """Whether two elements might be at one address."""
        reach = self.dtype.itemsize
        for stride, n in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if n > 1 and stride < reach:
                return True
            reach += stride * (n - 1)
        return False


@lru_cache(CACHED_LAYOUTS)
def make(dtype: DType, shape: Shape, *fields: Any) -> Layout:
    if len(shape) > MOST_AXES:
        raise Unsupported(f"an array has more than {MOST_AXES} axes")
    return Layout(canonical(dtype), shape, *fields)


altered = lru_cache(CACHED_LAYOUTS)(replace)  # a layout with some of its fields changed
broadcast = lru_cache(CACHED_LAYOUTS)(np.broadcast_shapes)


def permute(items: Sequence[T], axes: Axes) -> tuple[T, ...]:
    return tuple([items[axis] for axis in axes])


def inverse(axes: Axes) -> Axes:
    return tuple(map(axes.index, range(len(axes))))


@cache
def c_order(rank: int) -> Axes:
    return tuple(range(rank))


def _is_dense(shape: Shape, strides: Sequence[int], unit: int) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return 0 in shape or all(n == 1 or stride == step * unit for n, stride, step in axes)


def memory_order(shape: Shape, operands: Sequence[Sequence[int]]) -> Axes:
    """The order that NumPy gives a result, from its operands' strides. C order wins a conflict."""
    if 0 in shape:
        return c_order(len(shape))

    def is_inside(axis: int, other: int) -> list[bool]:
        return [abs(s[axis]) < abs(s[other]) for s in operands if s[axis] and s[other]]

    inner_first = sorted_by_votes([k for k, n in enumerate(shape) if n > 1][::-1], is_inside)
    return tuple(inner_first.pop() if n > 1 else axis for axis, n in enumerate(shape))


def sorted_by_votes(axes: Sequence[int], precedes: Callable[[int, int], list[bool]]) -> list[int]:
    """Insertion-sort axes as NumPy does, by the operands' votes on which comes first.

    An axis passes an earlier one if all who vote agree, and looks past one that has no vote.
    """
    done: list[int] = []
    for axis in axes:
        place = len(done)
        for position in reversed(range(place)):
            votes = precedes(axis, done[position])
            if not all(votes):
                break
            if votes:
                place = position
        done.insert(place, axis)
    return done


@lru_cache(CACHED_LAYOUTS)
def dense(dtype: DType, extent: Shape, order: Axes | None = None) -> Layout:
    """The layout of a new array, whose node has the shape `extent` and holds the axes `order`.

    Strides cannot tell where an axis of one element is, so the layout's own extent may be another.
    """
    if prod(extent) * dtype.itemsize > ADDRESSABLE_BYTES:
        raise Unusual("the array is too large for any memory")
    return _dense(dtype, extent, order)


def _dense(dtype: DType, extent: Shape, order: Axes | None) -> Layout:
    axes = inverse(order or c_order(len(extent)))
    steps = permute(dense_strides(extent), axes)
    strides = tuple(0 if 0 in extent else step * dtype.itemsize for step in steps)
    shape = permute(extent, axes)
    extent = permute(shape, memory_order(shape, [strides]))
    return make(dtype, shape, strides, extent, steps, 0, True, "", False)


@lru_cache(CACHED_LAYOUTS)
def of_memory(
    dtype: DType, shape: Shape, strides: tuple[int, ...], writeable: bool, warns: bool = False
) -> Layout:
    order = memory_order(shape, [strides])
    whole = _dense(dtype, permute(shape, order), order)
    return make(dtype, shape, strides, whole.extent, whole.steps, 0, writeable, "", warns)


def stretched(strides: Sequence[int], own: Shape, shape: Shape) -> tuple[int, ...]:
    """The strides of an array of shape `own`, once it is broadcast to `shape`."""
    missing = len(shape) - len(own)
    if missing < 0 or any(n not in (1, m) for n, m in zip(own, shape[missing:], strict=True)):
        raise ValueError(f"cannot broadcast {own} to {shape}")
    return (0,) * missing + tuple(s if n > 1 else 0 for s, n in zip(strides, own, strict=True))


def common_order(shape: Shape, operands: Sequence[Layout]) -> Axes:
    return memory_order(shape, [stretched(f.strides, f.shape, shape) for f in operands])


def reduced_order(shape: Shape, operands: Sequence[Layout]) -> Axes:
    """The memory order of a reduction's operands. Unlike in `common_order`, empty ones count."""

    def occupied(lengths: Shape) -> Shape:
        return tuple(n or 2 for n in lengths)

    shape = occupied(shape)
    return memory_order(shape, [stretched(f.strides, occupied(f.shape), shape) for f in operands])


@lru_cache(CACHED_LAYOUTS)
def reader(layout: Layout, shape: Shape, order: Axes) -> Reader | None:
    """The function that turns a storage's node into a view's, broadcast to `shape`, in `order`.

    It is None if the storage's node is that already.
    """
    if layout.part:
        return partial(_read_part, layout, reader(replace(layout, part=""), shape, order))
    if layout.slides and 0 not in shape:
        return _sliding_reader(layout, shape, order)
    steps = permute(stretched(layout.steps, layout.shape, shape), order)
    shape = permute(shape, order)
    if 0 in shape:
        return lambda node: builder.empty(shape, node.dtype)
    source, index = placement(layout, shape, steps)
    if source != layout.extent:
        return lambda node: builder.view(builder.reshape(node, source), index, shape)
    if shape == source and index == builder.identity(shape):
        return None
    return lambda node: builder.view(node, index, shape)


def _sliding_reader(layout: Layout, shape: Shape, order: Axes) -> Reader:
    """Gather the view, once and in its memory order, from a window on all its places."""
    own = tuple(n if step else 1 for n, step in zip(layout.shape, layout.steps, strict=True))
    stretched(layout.steps, layout.shape, shape)  # it raises if the shapes do not fit
    extent, steps = permute(own, layout.order), permute(layout.steps, layout.order)
    source, index = placement(layout, extent, steps)
    window = (*(slide.places for slide in layout.slides), *extent)
    positions = [slide.position for slide in layout.slides]
    gathered = dense(layout.dtype, extent, layout.order)
    rearrange = reader(gathered, shape, order)

    def read_window(node: Node) -> Node:
        places = builder.view(builder.reshape(node, source), index, window)
        node = builder.reshape(builder.gather(places, positions), gathered.extent)
        return rearrange(node) if rearrange else node

    return read_window


@lru_cache(CACHED_LAYOUTS)
def sliding(layout: Layout, axis: int, width: int, position: Node) -> Layout:
    """The layout of `width` neighbours along an axis, from a position that is known at run time."""
    slide = Slide(position, layout.shape[axis] - width + 1, layout.steps[axis])
    shape = (*layout.shape[:axis], width, *layout.shape[axis + 1 :])
    return replace(layout, shape=shape, slides=(*layout.slides, slide))


def read(layout: Layout, node: Node, order: Axes | None = None) -> Node:
    """A view's node, with its axes in `order`, given its storage's node."""
    convert = reader(layout, layout.shape, order or c_order(len(layout.shape)))
    return convert(node) if convert else node


@interning
def bitcast(source: DType, target: DType) -> Formula:
    """The formula of `.view(target)`, between integers and floats of one size."""
    view = methodcaller("view", target)
    return Formula(
        "view", (source,), target, methodcaller("bitcast", target), view, keeps_bits=True
    )


def _read_part(layout: Layout, whole: Reader | None, node: Node) -> Node:
    node = whole(node) if whole else node
    if layout.part == "bits":
        return builder.mapped(bitcast(node.dtype, layout.dtype), (node,), node.shape)
    part = elementwise.real if layout.part == "real" else elementwise.imag
    return builder.mapped(part(node.dtype), (node,), node.shape)


@lru_cache(CACHED_LAYOUTS)
def placement(layout: Layout, shape: Shape, steps: tuple[int, ...]) -> tuple[Shape, IndexMap]:
    """A shape for the storage in which a view is affine, with fewest axes merged, and that map.

    The map takes the positions of the layout's slides, and then an index of `shape`.
    """
    shape = (*(slide.places for slide in layout.slides), *shape)
    steps = (*(slide.step for slide in layout.slides), *steps)
    extent = layout.extent
    rank = len(extent)
    merges = [
        extent[:start] + (prod(extent[start : start + width]),) + extent[start + width :]
        for width in range(2, rank + 1)
        for start in range(rank - width + 1)
    ]
    located = ((s, builder.locate(s, shape, steps, layout.offset)) for s in [extent, *merges])
    return next((source, index) for source, index in located if index is not None)


def viewed(layout: Layout, function: Callable[[Any], Any]) -> Layout | None:
    """The layout of `function(array)`, or None if NumPy would copy.

    NumPy itself decides, and raises its own errors, on arrays whose items have no bytes.
    """
    real = _phantom(layout, layout.strides)
    node = _phantom(layout, layout.steps)
    real_view, node_view = function(real), function(node)
    if layout.size == 0 or real_view.size == 0:
        strides, steps, offset = real_view.strides, node_view.strides, 0
    elif not _is_view(real_view, real):
        return None
    elif not _is_view(node_view, node):
        raise Unsupported("the view does not follow the axes of the strided array under it")
    else:
        strides, steps = real_view.strides, node_view.strides
        offset = layout.offset + _address(node_view) - _address(node)
    writeable = is_writeable(real_view)
    warns = warns_on_write(real_view) or (writeable and layout.warns_on_write)
    rest = (
        writeable,
        layout.part,
        warns,
        *([layout.slides] if layout.slides and real_view.size else []),
    )
    return make(layout.dtype, real_view.shape, strides, layout.extent, steps, offset, *rest)


def at_address(layout: Layout, address: int, base: object = None) -> np.ndarray:
    """A real array with this layout, at an address that `base` keeps valid."""
    view = {"shape": layout.shape, "strides": layout.strides, "typestr": layout.dtype.str}
    interface = {**view, "data": (address, not layout.writeable), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=base))


def _phantom(layout: Layout, strides: tuple[int, ...]) -> np.ndarray:
    return as_strided(_NOTHING, layout.shape, strides, writeable=layout.writeable)


def _is_view(array: Any, phantom: np.ndarray) -> bool:
    while array is not None and array is not phantom:
        array = array.base
    return array is phantom


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])
