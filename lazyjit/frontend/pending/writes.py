"""Record a write so that it stores to no element of the caller's memory that NumPy would not."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from math import prod

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.pending import direct_writes
from lazyjit.frontend.pending.listener import Listener
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.reducers import of_ufunc
from lazyjit.ir.scalar import BOOL
from lazyjit.ir.strides import dense_strides
from lazyjit.ir.versions import continues

Masks = dict[int | None, Node]  # what is written of each part of the elements, or of both
_PARTS = {"real": 0, "imag": 1}


@dataclass(slots=True)
class _DeferredWrites:
    """The writes to one exposed storage since the last sync.

    While some are *deferred*, the storage's node is a plain value that fuses with its readers and
    later writes. It is `base` wherever `mask` is false, and one masked store will make them all.
    """

    base: Node | None = None
    mask: Node | None = None
    marked: set[Hashable] = field(default_factory=set)  # what the mask holds already
    is_replaced: bool = False  # NumPy has written every element, so any store will do
    is_ragged: bool = False  # some write is not to a box
    sweeps: int = 0  # writes to most of the array

    @property
    def is_detached(self) -> bool:
        """Whether to defer every write. In place, each step of a stencil would need a copy."""
        return self.is_ragged and self.sweeps > 1

    def defer(self, old: Node, new: Node, mask: Node | None) -> None:
        """Add the elements of a mask, or else those that the writes from `old` to `new` reach."""
        if self.base is None:
            self.base, self.marked = old, set()
        if mask is None:
            writes = _writes(new, old)
            assert writes is not None
            self.mask = _reach(writes, self.mask or _all(False, old.shape), None, self.marked)
        elif mask not in self.marked:
            self.marked.add(mask)
            self.mask = mask if self.mask is None else _applied(np.logical_or, self.mask, mask)

    def made(self, value: Node) -> Node:
        """Turn the deferred writes, whose result is `value`, into one masked store."""
        base, mask, self.base, self.mask = self.base, self.mask, None, None
        return value if base is None or mask is None else masked(base, value, {None: mask})


class Writes:
    """The masks and regions of a recorder's pending writes to exposed storages."""

    def __init__(self) -> None:
        self.written: list[Storage] = []  # exposed, so their writes outlive their proxies
        self._pending: dict[Storage, _DeferredWrites] = {}

    def assigned(
        self,
        storage: Storage,
        layout: Layout,
        old: Node,
        value: Node,
        mask: Node | None,
        listener: Listener,
    ) -> Node:
        """A storage's contents after a view is assigned a value, which is `old` off the mask."""
        written = partial(_written, listener, layout)
        if not storage.exposed:
            return written(old, value)
        part = _PARTS.get(layout.part)
        if old is not storage.node:  # a snapshot's writes are made at once, and to the array too
            return written(old, value, mask, part)
        pending = self._pending.get(storage) or self._pending.setdefault(storage, _DeferredWrites())
        if layout.covers_storage and part is None:
            return self._cover(storage, builder.reshape(value, layout.extent), mask)
        if pending.is_replaced:
            return written(old, value)
        pending.sweeps += 2 * layout.size > storage.layout.size
        pending.is_ragged |= mask is not None or not _is_box(layout)
        if not pending.is_detached or part is not None:
            return written(pending.made(old), value, mask, part)
        new = written(old, value, mask)
        pending.defer(old, new, None)
        return new

    def _cover(self, storage: Storage, new: Node, mask: Node | None) -> Node:
        """Record a write to the whole array, which may be masked, or a scatter into it."""
        old, pending = storage.node, self._pending[storage]
        if new is storage.data:  # no write is pending any more
            del self._pending[storage]
        elif mask is None and _writes(new, old) is None:
            self._pending[storage] = _DeferredWrites(is_replaced=True)
        elif not pending.is_replaced:
            pending.is_ragged = True
            if mask is not None or pending.base is not None:
                pending.defer(old, new, mask and builder.reshape(mask, new.shape))
        return new

    def finished(self) -> list[Storage]:
        """The written storages, made ready for a graph."""
        for storage in self.written:
            self._finish(storage)
        return self.written

    def _finish(self, storage: Storage) -> None:
        """Give a storage the node that a graph can write into its memory."""
        assert storage.data is not None
        if pending := self._pending.pop(storage, None):
            storage.node = pending.made(storage.node)
        if storage.layout.c_contiguous or storage.layout.f_contiguous:
            return
        # Memory with gaps cannot take the other shapes, so a plan would work on a copy.
        writes = _writes(storage.node, storage.data) or []
        if any(write.shape != storage.data.shape for write in writes):
            storage.node = masked(storage.data, storage.node, _masks_of(storage))


class StagedWrite:
    """A write whose graph also reads its memory under another name, and so is split in two.

    The first graph computes `inputs`. The second makes the write, and reads nothing else.
    """

    def __init__(self, storage: Storage) -> None:
        assert storage.data is not None
        self._old, self._new = storage.data, storage.node
        writes = _writes(self._new, self._old) or []
        size = prod(writes[0].operands[1].shape) if len(writes) == 1 else 0
        # One small write needs only its operands. Any other needs all the new contents.
        self._small = writes[0] if 0 < 4 * size < storage.layout.size else None
        self._masks = {} if self._small else _masks_of(storage)
        self.inputs = writes[0].operands[1:] if self._small else (self._new, *self._masks.values())

    def rebuilt(self, inputs: list[Node]) -> Node:
        """The storage's new contents, given the data nodes of the computed inputs."""
        if (write := self._small) is None:
            return masked(self._old, inputs[0], dict(zip(self._masks, inputs[1:], strict=True)))
        node = write._replace(operands=(write.operands[0], *inputs), serial=inputs[-1].serial)
        return builder.reshape(node, self._new.shape)


def _written(
    listener: Listener,
    layout: Layout,
    old: Node,
    value: Node,
    mask: Node | None = None,
    part: int | None = None,
) -> Node:
    if layout.covers_storage and mask is None and part is None:
        return builder.reshape(value, layout.extent)
    steps = layouts.permute(layout.steps, layout.order)
    source, region = layouts.placement(layout, value.shape, steps)
    base = builder.reshape(old, source)
    if layout.slides:
        assert part is None
        positions = [slide.position for slide in layout.slides]
        written = builder.scatter(base, value, positions, None, None, region, mask)
        if direct_writes.is_direct(written, _unshaped(base), listener):
            written = written._replace(op=nodes.Scatter(None, None, region, mask is not None, True))
    else:
        written = builder.update(base, value, region, mask, part)
    return builder.reshape(written, layout.extent)


def _is_box(layout: Layout) -> bool:
    """Whether a view takes neighbouring elements along each of its storage's axes."""
    dense, axes = dense_strides(layout.extent), zip(layout.shape, layout.steps, strict=True)
    return not layout.slides and all(n < 2 or abs(step) in dense for n, step in axes)


def _masks_of(storage: Storage) -> Masks:
    """The masks of what a finished storage's writes reach, or none if they replace everything."""
    assert storage.data is not None
    writes = _writes(storage.node, storage.data) or []
    parts = {x.op.part for x in writes if isinstance(x.op, nodes.Update)}
    wanted = (None,) if parts <= {None} else _PARTS.values()
    nothing = _all(False, storage.data.shape)
    return {part: _reach(writes, nothing, part, set()) for part in wanted if writes}


def masked(base: Node, value: Node, masks: Masks) -> Node:
    """The base, with the value's elements where the masks hold. With no masks, the value."""
    for part, mask in masks.items():
        write = builder.update(base, value, builder.identity(base.shape), mask, part)
        # Where the value is in the program, so that the kernels which read it can also store it.
        base = write._replace(site=value.site, serial=max(x.serial for x in write.operands))
    return base if masks else value


def _unshaped(node: Node) -> Node:
    """The node under any reshapes. The builder merges a reshape with the one before."""
    while isinstance(node.op, nodes.View | nodes.Reshape):
        if not continues(node.op, node.shape, node.operands[0].shape):
            break
        node = node.operands[0]
    return node


def _writes(node: Node, origin: Node) -> list[Node] | None:
    """The writes that lead from the origin to a node, or None if anything else does."""
    origin, found = _unshaped(origin), []
    while (node := _unshaped(node)) is not origin:
        if node.serial < origin.serial or not isinstance(node.op, nodes.Update | nodes.Scatter):
            return None
        found.append(node)
        node = node.operands[0]
    return found[::-1]


def _reach(writes: list[Node], mask: Node, part: int | None, seen: set[Hashable]) -> Node:
    """Add the elements of these writes to a mask. A loop's repeated writes are added once."""
    reached = mask
    for op, (_, value, *rest), shape, *_ in writes:
        now = _all(True, value.shape)
        if not isinstance(op, nodes.Update):
            assert isinstance(op, nodes.Scatter)
            reached = builder.reshape(reached, shape)
            mark = nodes.Scatter(None, None, op.region, op.is_masked)
            reached = builder.node(mark, (reached, now, *rest), shape, BOOL)
        elif op.part in (None, part) and (key := (op.region, shape, now.shape, *rest)) not in seen:
            seen.add(key)
            reached = builder.reshape(reached, shape)
            if op.is_masked:
                now = _applied(np.logical_or, builder.view(reached, op.region, now.shape), *rest)
            reached = builder.update(reached, now, op.region)
    return builder.reshape(reached, mask.shape)


def in_storage(scatter: Node, layout: Layout, contents: Node) -> Node | None:
    """Rewrite a scatter into a view as one into the storage, so that neither is copied."""
    if layout.part or not layout.extent:
        return None
    assert isinstance(scatter.op, nodes.Scatter)
    reducer, watch = scatter.op.reducer, scatter.op.watch
    _, value, *indices = scatter.operands
    positions = [builder.broadcast(slide.position, indices[0].shape) for slide in layout.slides]
    source, region = layouts.placement(layout, layout.shape, layout.steps)
    base = builder.reshape(contents, source)
    written = builder.scatter(base, value, positions + indices, reducer, watch, region)
    return builder.reshape(written, layout.extent)


def scattered(scatter: Node, chosen: Node | None) -> Node:
    """The mask of the elements that a scatter writes, if only its `chosen` values count."""
    base, value, *indices = scatter.operands
    if chosen is None:
        return builder.scatter(_all(False, base.shape), _all(True, value.shape), indices, None)
    return builder.scatter(_all(False, base.shape), chosen, indices, of_ufunc(np.logical_or, BOOL))


def is_in_place(scatter: Node, contents: Node) -> bool:
    """Whether a scatter is made to a storage's contents, and not to a copy of a view of them."""
    return _writes(scatter, contents) is not None


def _all(truth: bool, shape: Shape) -> Node:
    return builder.broadcast(builder.const(truth, BOOL), shape)


def _applied(ufunc: np.ufunc, array: Node, other: Node) -> Node:
    formula = elementwise.formula(ufunc, (array.dtype,) * 3)
    assert formula is not None
    return builder.mapped(formula, (array, other), array.shape)
