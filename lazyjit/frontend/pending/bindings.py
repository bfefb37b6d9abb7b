"""Which real array belongs to which storage and to which proxy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.address_index import AddressIndex
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.concrete.ndarrays import Bounds
from lazyjit.frontend.pending.ledger import Ledger
from lazyjit.frontend.pending.listener import Listener
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node


class Bindings:
    """A recorder's real arrays. Each table is keyed by the id of an array, and holds it weakly."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.ledger = Ledger()
        self.proxies: WeakValueDictionary[int, Lazy] = WeakValueDictionary()
        self.exposed: WeakValueDictionary[int, Storage] = WeakValueDictionary()
        self.by_address = AddressIndex()  # of the exposed storages
        self.constants: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
        self.has_memmaps = False
        # The least and greatest elements of data, by its node's serial, while nothing is written.
        self.ranges: dict[tuple[int, Layout], Bounds] = {}
        self.masked_rows = (-1, 0)  # the serial of the last data reduced under masks, and how often

    def data_of(self, array: Any, layout: Layout) -> Node:
        """The node of a real array, with its axes in memory order."""
        if layout.order != layouts.c_order(array.ndim):
            array = self.listener.derive(methodcaller("transpose", layout.order), array)
        return builder.data(array)

    def attach(self, storage: Storage, base: object) -> None:
        """Make a real array the memory and the contents of a storage."""
        storage.base = base
        self.ledger.own(storage, base, is_state=True)
        storage.node = storage.data = self.data_of(base, storage.layout)

    def convert(self, storage: Storage, function: Callable[[Any], Any]) -> None:
        """Replace a storage's memory by a function of it."""
        self.attach(storage, self.listener.derive(function, storage.base))

    def expose(self, storage: Storage) -> None:
        """Note that outside code can reach a storage's memory."""
        storage.exposed = True
        self.exposed[id(storage.base)] = storage
        self.by_address.add(storage)
        self.ledger.own(storage, storage.base, is_state=True)

    def pair(self, proxy: Lazy, real: object) -> None:
        proxy._real = real
        self.proxies[id(real)] = proxy

    def aliases(self, storage: Storage) -> Iterator[Storage]:
        """The other exposed storages whose memory overlaps this one's."""
        return (other for other in self.by_address.meeting(storage.span) if other is not storage)

    def pinned_position(self, position: Node) -> int:
        """A slide's position in this call, which a replay must now share."""
        specialised(self.listener.symbols.get(position))
        return int(position.value)

    def pinned(self, layout: Layout) -> Layout:
        """A layout with no slides, for work that has to know where a view is."""
        if not layout.slides:
            return layout
        shift = sum(slide.step * self.pinned_position(slide.position) for slide in layout.slides)
        fixed: Layout = layouts.altered(layout, offset=layout.offset + shift, slides=())
        return fixed

    def look_up(self, storage: Storage) -> bool:
        """Materialise a single element of an array that is in memory, which needs no graph."""
        node = storage.node
        if node.shape or storage.data is not None or not isinstance(node.op, nodes.View):
            return False
        (source,) = node.operands
        if not isinstance(source.op, nodes.Data) or not isinstance(source.value, np.ndarray):
            return False
        element = partial(_element, node.op.index.offsets)
        self.attach(storage, self.listener.derive(element, source.value))
        return True


def _element(index: tuple[int, ...], array: Any) -> np.ndarray:
    return np.array(array[index])
