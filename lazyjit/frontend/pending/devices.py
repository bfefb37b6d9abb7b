"""A recorder's dealings with a GPU: what stays there between syncs, and the caller's own arrays.

A storage's `base` is a NumPy array, a `Resident` that becomes one when it has to be real, or the
`Borrowed` memory of a device array. Only a recorder that has used CUDA imports this module.
"""

from __future__ import annotations

from functools import partial
from inspect import getattr_static
from operator import attrgetter, mul
from typing import Any

import numpy as np

from lazyjit import runtime, settings
from lazyjit.backends.cuda import arrays, callers
from lazyjit.backends.cuda.callers import Borrowed
from lazyjit.backends.cuda.memory import DeviceArray, Mirror, Resident, changes
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.frontend.concrete.ndarrays import DTYPES, Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.pending import writes
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.ir import builder, nodes
from lazyjit.ir.graph import Capture, Output
from lazyjit.ir.nodes import Node

_CUDA = settings.Pinned({"backend": "cuda"})


def _borrowed(value: Any) -> Borrowed | None:
    """The memory of a device array that kernels can use. Other objects run none of their code."""
    if getattr_static(value, "__cuda_array_interface__", None) is None or isinstance(value, type):
        return None
    try:
        memory = Borrowed(value)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None  # a tensor on the CPU, of a dtype that NumPy lacks, or that needs a gradient
    return memory if memory.dtype in DTYPES and memory.flags.aligned else None


class Devices:
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._mirrors: dict[Node, Mirror] = {}
        self._library: str | None = None  # of the first that the caller passed

    borrow = staticmethod(_borrowed)

    @staticmethod
    def is_own(value: Any) -> bool:
        """Whether lazyjit itself put this array on the device."""
        return isinstance(value, Resident)

    def note_library(self, memory: Borrowed) -> None:
        self._library = self._library or memory.library

    def compile(self, captured: Capture) -> tuple[runtime.Compiled, Capture]:
        """Compile for CUDA if it is the backend or holds an input, and mirror host arrays."""
        on_host = all(isinstance(array, np.ndarray) for array in captured.arrays)
        if on_host and settings.current().backend != "cuda":
            self.forget()
            return runtime.compile(captured), captured
        token = _CUDA.enter()
        try:
            compiled = runtime.compile(captured)
        finally:
            settings.leave(token)
        data = [node for node in captured.nodes if isinstance(node.op, nodes.Data)]
        captured = captured._replace(arrays=[self._input(node) for node in data])
        self._drop_stale({captured.nodes[t] for _, t, _ in captured.graph.results if t is not None})
        return compiled, captured

    def _input(self, node: Node) -> Any:
        if isinstance(node.value, DeviceArray):
            return node.value
        if node not in self._mirrors:
            self._mirrors[node] = self._bindings.listener.derive(Mirror, node.value)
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
        """Host arrays may change from now on, so their device copies are of no use."""
        self._mirrors.clear()

    def received(self, results: list[Any], stored: int) -> list[Any]:
        """A graph's first results as storages' bases, and the rest, its checks, on the host."""
        derive, kinds = self._bindings.listener.derive, (np.ndarray, Resident, Borrowed)
        bases = [a if isinstance(a, kinds) else derive(Borrowed, a) for a in results[:stored]]
        return bases + [self.on_host(check) for check in results[stored:]]

    def on_host(self, array: Any) -> Any:
        is_there = isinstance(array, np.ndarray)
        return array if is_there else self._bindings.listener.derive(arrays.to_host, array)

    def place(self, value: Lazy, *, final: bool) -> bool:
        """Move a value to where its viewer expects it, and say whether that is the device."""
        bindings, storage = self._bindings, value._storage
        base = storage.base
        is_new = not storage.exposed and not isinstance(base, Borrowed)
        if type(value) is LazyScalar:
            if not isinstance(base, np.ndarray):
                bindings.attach(storage, self.on_host(base))
        elif final and is_new and self._library:
            # It depends on none of the caller's device arrays, but it is returned beside them.
            bindings.convert(storage, partial(_given_to, self._library))
        elif isinstance(base, Resident):
            bindings.attach(storage, self.on_host(base))
        return isinstance(storage.base, Borrowed)

    def real(self, value: Lazy, *, keep: bool) -> Any:
        """A value in borrowed memory: the caller's type of array to keep, or else a host copy."""
        bindings, storage = self._bindings, value._storage
        if value._real is None and not value._origin:
            real = bindings.listener.derive(attrgetter("base"), storage.base)
        elif (real := value._real) is None:
            assert storage.data is not None
            real = bindings.listener.derive(
                partial(_exported_view, value._layout), storage.data.value
            )
        if not keep:
            return arrays.to_host(real)
        bindings.expose(storage)
        bindings.pair(value, real)
        return real

    def through_host(
        self, function: Function, adopt: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a NumPy function on host copies of device arrays, and send back what it changed."""
        given = {id(leaf): leaf for leaf in leaves((args, kwargs)) if _borrowed(leaf) is not None}
        if not given:
            return function(*args, **kwargs)
        copies = {key: arrays.to_host(array) for key, array in given.items()}
        before = {key: copy.copy() for key, copy in copies.items()}
        originals = {id(copies[key]): array for key, array in given.items()}
        library = Borrowed(next(iter(given.values()))).library
        args, kwargs = map_leaves((args, kwargs), lambda leaf: copies.get(id(leaf), leaf))
        passed = {id(leaf) for leaf in leaves((args, kwargs))}
        for key, copy in copies.items():
            copy.flags.writeable = Borrowed(given[key]).flags.behaved
        try:
            result = function(*args, **kwargs)
        finally:
            for key, copy in copies.items():
                _send_changes(given[key], before[key], copy)

        def returned(value: Any) -> Any:
            if id(value) in originals:
                return adopt(originals[id(value)])
            if type(value) is np.ndarray and id(value) not in passed:
                return adopt(arrays.from_host(value, library))
            return value

        return map_leaves(result, returned)


def _send_changes(target: Any, before: np.ndarray, after: np.ndarray) -> None:
    """Store the numbers that differ in a device array, and no others."""
    found = changes(before, after)
    parts = enumerate(found) if len(found) > 1 else [(None, found[0])]
    if masks := {part: builder.data(mask) for part, mask in parts if mask.any()}:
        old = builder.data(Borrowed(target))
        token = _CUDA.enter()
        try:
            runtime.sync([Output(writes.masked(old, builder.data(after), masks), old)])
        finally:
            settings.leave(token)


def _given_to(library: str, array: Any) -> Borrowed:
    if isinstance(array, Resident):
        return Borrowed(callers.export(array, library))
    return Borrowed(arrays.from_host(array, library))


def _exported_view(layout: Layout, memory: Borrowed) -> Any:
    """The view of memory whose axes are those of the storage's node."""
    first = np.unravel_index(layout.offset, layout.extent) if layout.size and layout.extent else ()
    offset = int(sum(map(mul, first, memory.strides)))
    offset += layout.dtype.itemsize if layout.part == "imag" else 0
    return callers.export(
        memory.view(offset, layout.shape, layout.strides, layout.dtype), memory.library
    )
