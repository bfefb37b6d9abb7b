"""Storages: the memory, real or still to come, that lazy arrays view."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.concrete.addresses import AddressRange, span
from lazyjit.ir.nodes import Node


class StorageOwner:
    """What records a storage's operations. This folder knows it only by its identity."""


class Storage:
    """A buffer whose contents are `node`. A write replaces the node, so graphs never change."""

    base: Any = None  # the real array, once there is one
    data: Node | None = None  # the node that reads it; any other `node` is a pending write
    loan: Callable[[Storage], Node] | None = None  # gives contents that nobody else can change
    is_memmap = False  # whether the real array has that class, or is to get it
    exposed = False  # whether code outside the recorder can reach the real array

    def __init__(self, owner: StorageOwner, node: Node, layout: Layout) -> None:
        self.owner = owner
        self.node = node
        self.layout = layout  # of the whole array

    @cached_property
    def span(self) -> AddressRange:
        return span(self.base)
