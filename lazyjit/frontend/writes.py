"""Record a write so that it stores to no element of the caller's memory that NumPy would not."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lazyjit.frontend import elementwise, forms
from lazyjit.frontend.forms import Form
from lazyjit.frontend.storage import Storage
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.reducers import of_ufunc
from lazyjit.ir.scalar import BOOL
from lazyjit.ir.versions import continues

Masks = dict[int | None, Node]  # what is written of each part of the elements, or of both
_PARTS = {"real": 0, "imag": 1}


class _Deferred(NamedTuple):
    """The storage's node is `base` wherever the mask is false."""

    base: Node
    mask: Node


class Writes:
    """What a recorder knows of its pending writes to exposed storages, beyond their values.

    Masked writes to a whole array stay plain values, so that they fuse with each other and with
    their readers. One masked store makes them all, once another write or a sync needs that.
    """

    def __init__(self) -> None:
        self._deferred: dict[Storage, _Deferred] = {}
        self._replaced: set[Storage] = set()  # NumPy has written every element of these

    def assigned(
        self, storage: Storage, form: Form, old: Node, value: Node, mask: Node | None
    ) -> Node:
        """The contents once a view has this value, which is its `old` one where a mask is false."""
        is_shared = storage.exposed and storage not in self._replaced
        is_lent = old is not storage.node  # a snapshot's writes are made at once, and to both
        mask, part = (mask, _PARTS.get(form.part)) if is_shared else (None, None)
        if form.covers_storage and part is None and not (is_lent and mask):
            value = builder.reshape(value, form.extent)
            if value is storage.data:  # no write is pending any more
                self._deferred.pop(storage, None)
                self._replaced.discard(storage)
            elif is_shared and not is_lent:
                self._cover(storage, value, mask and builder.reshape(mask, form.extent))
            return value
        source, region = forms.placement(form, value.shape, forms.permute(form.steps, form.order))
        base = builder.reshape(old if is_lent else self._undeferred(storage), source)
        return builder.reshape(builder.update(base, value, region, mask, part), form.extent)

    def _cover(self, storage: Storage, value: Node, mask: Node | None) -> None:
        deferred = self._deferred.get(storage)
        if mask is None:
            versions = _versions(value, storage.node)
            if versions is None:
                self._deferred.pop(storage, None)
                self._replaced.add(storage)
            if not (versions and deferred):
                return
            mask = _reach(versions, storage.node.shape, None)
        if deferred is None:
            self._deferred[storage] = _Deferred(storage.node, mask)
        elif mask is not deferred.mask:
            self._deferred[storage] = _Deferred(deferred.base, _either(deferred.mask, mask))

    def _undeferred(self, storage: Storage) -> Node:
        if (deferred := self._deferred.pop(storage, None)) is None:
            return storage.node
        return masked(deferred.base, storage.node, {None: deferred.mask})

    def finish(self, storage: Storage) -> None:
        """Give a storage the node that a graph can write into its memory."""
        assert storage.data is not None
        storage.node = self._undeferred(storage)
        self._replaced.discard(storage)
        if storage.form.c_contiguous or storage.form.f_contiguous:
            return
        # Memory with gaps cannot take the other shapes, so a plan would work on a copy.
        versions = _versions(storage.node, storage.data) or []
        if any(version.shape != storage.data.shape for version in versions):
            storage.node = masked(storage.data, storage.node, masks_of(storage))


def masks_of(storage: Storage) -> Masks:
    """What a finished storage's writes reach. It is empty if they replace everything."""
    assert storage.data is not None
    versions = _versions(storage.node, storage.data) or []
    parts = {x.op.part for x in versions if isinstance(x.op, nodes.Update)}
    wanted = (None,) if parts <= {None} else _PARTS.values()
    return {part: _reach(versions, storage.data.shape, part) for part in wanted if versions}


def masked(base: Node, value: Node, masks: Masks) -> Node:
    """The base, with the value's elements where the masks hold. With no masks, the value."""
    for part, mask in masks.items():
        region = builder.identity(base.shape)
        base = builder.update(base, value, region, mask, part)._replace(site=value.site)
    return base if masks else value


def _versions(node: Node, origin: Node) -> list[Node] | None:
    """The writes and reshapes that lead from the origin to a node, or None if others do."""
    versions = []
    while node.serial > origin.serial and node.operands:
        if not continues(node.op, node.shape, node.operands[0].shape):
            break
        versions.append(node)
        node = node.operands[0]
    return versions[::-1] if node is origin else None


def _reach(versions: list[Node], first: Shape, part: int | None) -> Node:
    """Which elements these versions write, in one part or in any."""
    reached = _all(False, first)
    for op, operands, shape, *_ in versions:
        if isinstance(op, nodes.Scatter):
            reached = builder.scatter(reached, _all(True, operands[1].shape), operands[2:], None)
        elif not isinstance(op, nodes.Update):
            reached = builder.reshape(reached, shape)
        elif part is None or op.part in (None, part):
            now = _all(True, operands[1].shape)
            if op.is_masked:
                now = _either(builder.view(reached, op.region, now.shape), operands[2])
            reached = builder.update(reached, now, op.region)
    return reached


def scattered(scatter: Node, chosen: Node | None) -> Node:
    """The elements that a scatter writes, if only its `chosen` values count."""
    base, value, *indices = scatter.operands
    if chosen is None:
        return builder.scatter(_all(False, base.shape), _all(True, value.shape), indices, None)
    return builder.scatter(_all(False, base.shape), chosen, indices, of_ufunc(np.logical_or, BOOL))


def is_in_place(scatter: Node, contents: Node) -> bool:
    """Whether a scatter is made to a storage's contents, and not to a copy of a view of them."""
    return _versions(scatter, contents) is not None


def _all(truth: bool, shape: Shape) -> Node:
    return builder.broadcast(builder.const(truth, BOOL), shape)


def _either(one: Node, other: Node) -> Node:
    formula = elementwise.formula(np.logical_or, (BOOL,) * 3)
    assert formula is not None
    return builder.mapped(formula, (one, other), one.shape)
