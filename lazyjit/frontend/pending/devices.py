"""Keep a recorder's arrays on a device between syncs, and work on the caller's own arrays there.

A storage's `base` is then a NumPy array, a resident array that becomes one when it has to be real,
or borrowed memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter, mul
from typing import Any

import numpy as np

from lazyjit import backends, runtime, settings
from lazyjit.backends.device_memory import BorrowedArray, DeviceMemory, changes
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.pending import writes
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.ir import builder, nodes
from lazyjit.ir.graph import Capture, Output
from lazyjit.ir.nodes import Node


@cache
def _pinned(backend: str) -> settings.Pinned:
    return settings.Pinned({"backend": backend})


class Devices:
    """A recorder's state on the device of the backend that is current when this is made."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings, self._backend = bindings, settings.current().backend
        memory = backends.load(self._backend).memory
        assert memory is not None
        self._memory, self.borrow, self.is_own = memory, memory.try_borrow, memory.is_resident
        self._mirrors: dict[Node, object] = {}
        self._library: str | None = None  # of the first that the caller passed

    def note_library(self, memory: BorrowedArray) -> None:
        self._library = self._library or memory.library

    def compile(self, captured: Capture) -> tuple[runtime.Compiled, Capture]:
        """Compile for the device if it is the backend or holds an input, and mirror host arrays."""
        on_host = all(isinstance(array, np.ndarray) for array in captured.arrays)
        if on_host and settings.current().backend != self._backend:
            self.forget()
            return runtime.compile(captured), captured
        with self._on_device():
            compiled = runtime.compile(captured)
        data = [node for node in captured.nodes if isinstance(node.op, nodes.Data)]
        captured = captured._replace(arrays=[self._input(node) for node in data])
        self._drop_stale({captured.nodes[t] for _, t, _ in captured.graph.results if t is not None})
        return compiled, captured

    def _input(self, node: Node) -> Any:
        if not isinstance(node.value, np.ndarray):
            return node.value
        if node not in self._mirrors:
            self._mirrors[node] = self._bindings.listener.derive(self._memory.mirror, node.value)
        return self._mirrors[node]

    def _drop_stale(self, targets: set[Node]) -> None:
        """Keep the mirrors of live storages, unless another name is about to write them."""
        bindings, written = self._bindings, [(node, span(node.value)) for node in targets]
        # Without hooks, the user's code may write an array at any time.
        current = {s.data for s in bindings.exposed.values()} if bindings.listener.hooked else ()
        self._mirrors = {
            node: mirror
            for node, mirror in self._mirrors.items()
            if node in current
            and not any(node is not t and overlap(span(node.value), s) for t, s in written)
        }

    def forget(self) -> None:
        """Drop the device copies of host arrays, which may change from now on."""
        self._mirrors.clear()

    def received(self, results: list[Any], stored: int) -> list[Any]:
        """A graph's first results as storages' bases, and the rest, its checks, on the host."""
        return [*map(self._base, results[:stored]), *map(self.on_host, results[stored:])]

    def _base(self, result: Any) -> Any:
        memory = self._memory
        if isinstance(result, np.ndarray) or self.is_own(result) or memory.is_borrowed(result):
            return result
        return self._bindings.listener.derive(memory.borrow, result)

    def on_host(self, array: Any) -> Any:
        is_there = isinstance(array, np.ndarray)
        return array if is_there else self._bindings.listener.derive(self._memory.to_host, array)

    def place(self, value: Lazy, *, final: bool) -> bool:
        """Move a value to where its viewer expects it, and say whether that is the device."""
        bindings, storage = self._bindings, value._storage
        base = storage.base
        is_new = not storage.exposed and not self._memory.is_borrowed(base)
        if type(value) is LazyScalar:
            if not isinstance(base, np.ndarray):
                bindings.attach(storage, self.on_host(base))
        elif final and is_new and self._library:
            # It depends on none of the caller's device arrays, but it is returned beside them.
            bindings.convert(storage, partial(_given_to, self._memory, self._library))
        elif self.is_own(base):
            bindings.attach(storage, self.on_host(base))
        return self._memory.is_borrowed(storage.base)

    def real(self, value: Lazy, *, keep: bool) -> Any:
        """A value in borrowed memory: the caller's type of array to keep, or else a host copy."""
        bindings, storage = self._bindings, value._storage
        if value._real is None and not value._origin:
            real = bindings.listener.derive(attrgetter("base"), storage.base)
        elif (real := value._real) is None:
            assert storage.data is not None
            view = partial(_exported_view, self._memory, bindings.pinned(value._layout))
            real = bindings.listener.derive(view, storage.data.value)
        if not keep:
            return self._memory.to_host(real)
        bindings.expose(storage)
        bindings.pair(value, real)
        return real

    def through_host(
        self, function: Function, adopt: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a NumPy function on host copies of device arrays, and send back what it changed."""
        given = {id(leaf): leaf for leaf in leaves((args, kwargs)) if self.borrow(leaf)}
        if not given:
            return function(*args, **kwargs)
        copies = {key: self._memory.to_host(array) for key, array in given.items()}
        before = {key: copy.copy() for key, copy in copies.items()}
        originals = {id(copies[key]): array for key, array in given.items()}
        library = self._memory.borrow(next(iter(given.values()))).library
        args, kwargs = map_leaves((args, kwargs), lambda leaf: copies.get(id(leaf), leaf))
        passed = {id(leaf) for leaf in leaves((args, kwargs))}
        for key, copy in copies.items():
            copy.flags.writeable = self._memory.borrow(given[key]).flags.behaved
        try:
            result = function(*args, **kwargs)
        finally:
            for key, copy in copies.items():
                self._send_changes(given[key], before[key], copy)

        def returned(value: Any) -> Any:
            if id(value) in originals:
                return adopt(originals[id(value)])
            if type(value) is np.ndarray and id(value) not in passed:
                return adopt(self._memory.from_host(value, library))
            return value

        return map_leaves(result, returned)

    def _send_changes(self, target: Any, before: np.ndarray, after: np.ndarray) -> None:
        """Store the numbers that differ in a device array, and no others."""
        found = changes(before, after)
        parts = enumerate(found) if len(found) > 1 else [(None, found[0])]
        if masks := {part: builder.data(mask) for part, mask in parts if mask.any()}:
            old = builder.data(self._memory.borrow(target))
            with self._on_device():
                runtime.sync([Output(writes.masked(old, builder.data(after), masks), old)])

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        token = _pinned(self._backend).enter()
        try:
            yield
        finally:
            settings.leave(token)


# A replay keeps these two, so they must not hold the recorder's arrays, as a method would.
def _given_to(memory: DeviceMemory, library: str, array: Any) -> BorrowedArray:
    give = memory.export if memory.is_resident(array) else memory.from_host
    return memory.borrow(give(array, library))


def _exported_view(memory: DeviceMemory, layout: Layout, array: BorrowedArray) -> Any:
    """The view of an array whose axes are those of the storage's node."""
    first = np.unravel_index(layout.offset, layout.extent) if layout.size and layout.extent else ()
    offset = int(sum(map(mul, first, array.strides)))
    offset += layout.dtype.itemsize if layout.part == "imag" else 0
    view = array.view(offset, layout.shape, layout.strides, layout.dtype)
    return memory.export(view, array.library)
