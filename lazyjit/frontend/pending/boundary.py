"""Convert real arrays to lazy ones, and lazy ones to real."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar, Viewer
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete import ndarrays, sites
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, is_supported, supported
from lazyjit.frontend.pending import folding
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.frontend.pending.recording import Recorder, current, recorder_of
from lazyjit.frontend.pending.sliding import SlidingViewer
from lazyjit.ir import builder

MOST_GUARDED = 64  # elements of an array on whose contents a replay may depend
_SCALAR_OF = itemgetter(())


def _layout_of(array: Any) -> Layout | None:
    """The layout of a real array, if kernels can use its memory."""
    if type(array) not in ARRAY_TYPES or not is_supported(array.dtype):
        return None
    itemsize = array.itemsize
    if array.ndim > layouts.MOST_AXES or any(stride % itemsize for stride in array.strides):
        return None
    access = ndarrays.is_writeable(array), ndarrays.warns_on_write(array)
    return layouts.of_memory(array.dtype, array.shape, array.strides, *access)


def adopt(value: object) -> Any:
    """The one proxy of a host or device array. Any other value is returned as it is."""
    layout = _layout_of(value)
    recorder = current.recorder
    if layout is None:
        return _adopt_from_device(recorder, value)
    bindings = recorder.bindings
    proxy = bindings.proxies.get(id(value))
    if proxy is not None and _is_unchanged(proxy._layout, layout):
        return proxy
    storage = bindings.exposed.get(id(value))
    if storage is None or not _is_unchanged(storage.layout, layout):
        recorder.commit_writes_to(value)
        if storage is not None:
            _detach(bindings, storage)
        storage = _storage_on(recorder, value, layout)
        if type(value) is np.memmap:
            storage.is_memmap = bindings.has_memmaps = True
        bindings.expose(storage)
    if proxy is None:
        proxy = bindings.proxies[id(value)] = LazyArray(storage, layout)
    proxy._storage, proxy._layout, proxy._origin, proxy._real = storage, layout, None, value
    return proxy


def _adopt_from_device(recorder: Recorder, value: object) -> Any:
    devices, bindings = recorder.runner.reach_devices(), recorder.bindings
    if devices is None or (memory := devices.borrow(value)) is None:
        return value
    layout = layouts.of_memory(memory.dtype, memory.shape, memory.strides, memory.flags.behaved)
    proxy = bindings.proxies.get(id(value))
    if proxy is not None and _is_unchanged(proxy._layout, layout):
        return proxy
    if devices.is_own(value):
        recorder.listener.unrepeatable("it is given a batch that was uploaded ahead", None)
        return private(value)
    devices.note_library(memory)
    recorder.commit_writes_to(memory)
    proxy = LazyArray(_storage_on(recorder, memory, layout), layout)
    bindings.expose(proxy._storage)
    bindings.pair(proxy, value)
    return proxy


def _storage_on(recorder: Recorder, array: object, layout: Layout) -> Storage:
    storage = Storage(recorder, recorder.bindings.data_of(array, layout), layout)
    storage.base, storage.data = array, storage.node
    return storage


def refresh(value: Lazy) -> None:
    """Follow any change that NumPy made to the shape, dtype or flags of a proxy's real array."""
    if type(value._real) in ARRAY_TYPES:
        adopt(value._real)


def _is_unchanged(known: Layout, found: Layout) -> bool:
    """Whether an array is as it was: NumPy lets its shape, dtype and flags change in place."""
    if known is found:
        return True
    if (known.dtype, known.shape, known.writeable) != (found.dtype, found.shape, found.writeable):
        return False
    if found.warns_on_write and not known.warns_on_write:
        return False
    axes = zip(known.shape, known.strides, found.strides, strict=True)
    return not known.size or all(n == 1 or a == b for n, a, b in axes)


def _detach(bindings: Bindings, storage: Storage) -> None:
    """Bind a storage to a new ndarray on the same memory, as the user has changed the old one."""
    layout, base = storage.layout, storage.base
    del bindings.exposed[id(base)]
    bindings.attach(storage, layouts.at_address(layout, base.ctypes.data, base))
    bindings.expose(storage)


def private(array: Any) -> Lazy:
    """A lazy array whose contents start as those of an array that nobody else has."""
    recorder = current.recorder
    layout = layouts.of_memory(supported(array.dtype), array.shape, array.strides, True)
    node = recorder.bindings.data_of(array, layout)
    layout = layouts.dense(layout.dtype, layout.extent, layout.order)
    storage = recorder.store(node, layout)
    recorder.bindings.ledger.own(storage, array, is_state=False)
    return LazyArray(storage, layout)


def adopt_new(array: object) -> Any:
    """The proxy of a new array that nobody else has, such as a draw. It dies with the proxy."""
    layout, recorder = _layout_of(array), current.recorder
    if layout is None or not (layout.size and layout.c_contiguous and layout.writeable):
        return array
    storage = _storage_on(recorder, array, layout)
    recorder.bindings.ledger.own(storage, array, is_state=False)
    return LazyArray(storage, layout)


def constant(array: np.ndarray) -> Lazy:
    """A lazy array for one that was just made from constants. A view stays a view."""
    supported(array.dtype)
    base: Any = array.base
    if base is None and array.flags.writeable:
        current.recorder.bindings.constants[id(array)] = array
        current.recorder.listener.constant(array)
        return private(array)
    is_plain = type(base) is np.ndarray and base.dtype == array.dtype and base.flags.owndata
    if not (is_plain and array.size and base.flags.forc and _layout_of(array)):
        whole = constant(array.copy(order="K"))
        layout = replace(whole._layout, writeable=array.flags.writeable)
        viewer = read_only_copy if base is None else partial(_viewed_as, layout)
        return LazyArray(whole._storage, layout, (whole, viewer))
    whole = constant(base.copy(order="K"))
    offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
    steps = tuple(stride // array.itemsize for stride in array.strides)
    fields = array.strides, whole._layout.extent, steps, offset, array.flags.writeable, "", False
    layout = layouts.make(array.dtype, array.shape, *fields)
    return LazyArray(whole._storage, layout, (whole, partial(_viewed_as, layout)))


def _viewed_as(layout: Layout, base: np.ndarray) -> np.ndarray:
    offset = layout.offset * base.itemsize
    view = np.ndarray(layout.shape, layout.dtype, base.ravel("K"), offset, layout.strides)
    view.flags.writeable = layout.writeable
    return view


def read_only_copy(array: np.ndarray) -> np.ndarray:
    """A read-only copy, which stands in for a view of an array that nothing else can write."""
    copy = array.copy("K")
    copy.flags.writeable = False
    return copy


def _read_only_view(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def freeze(array: Lazy) -> bool:
    """Make a private array read-only. False if that takes the real one."""
    if not array._layout.writeable:
        return True
    has_views = sys.getrefcount(array._storage) > 2  # beside this array's reference and the call's
    if array._storage.exposed or array._real is not None or (has_views and not array._origin):
        return False
    if array._origin:
        array._origin = array._origin, _read_only_view
    else:
        array._origin = LazyArray(array._storage, array._layout), read_only_copy
    array._layout = replace(array._layout, writeable=False)
    return True


def snapshot(array: np.ndarray) -> Lazy:
    """A lazy copy of a plain array, which might change unseen."""
    supported(array.dtype)
    recorder = current.recorder
    recorder.commit_writes_to(array)
    recorder.listener.unrepeatable("a plain array had to be copied", builder.recording.site)
    return private(np.array(array, order="K"))


def _as_memmap(array: np.ndarray) -> np.ndarray:
    return array.view(np.memmap).copy("K")


def derivation(value: Lazy) -> tuple[Lazy, list[Viewer]]:
    """The whole array under a view, and the functions that lead from it to the view."""
    functions, whole = [], value._origin or value
    while not isinstance(whole, Lazy):
        whole, function = whole
        functions.append(function)
    return whole, functions[::-1]


def _real(value: Lazy, *, keep: bool, final: bool = False) -> Any:
    """The real value of a materialised lazy one. If the caller keeps it, its memory is exposed."""
    storage = value._storage
    recorder = recorder_of(storage)
    bindings, devices, derive = recorder.bindings, recorder.runner.devices, recorder.listener.derive
    if value._real is not None and (keep or not devices):
        return value._real
    if devices and devices.place(value, final=final):
        return devices.real(value, keep=keep)
    if type(value) is LazyScalar:
        value._real = derive(_SCALAR_OF, storage.base)
        return value._real
    if storage.is_memmap and type(storage.base) is np.ndarray and not storage.exposed:
        bindings.convert(storage, _as_memmap)
    whole, functions = derivation(value)
    real = storage.base
    for function in functions:
        if type(function) is SlidingViewer:
            real = derive(function.at, real, function.position)
        else:
            real = derive(function, real)
    if functions and real is storage.base:
        real = derive(methodcaller("view"), real)
    if keep:
        bindings.expose(storage)
        if whole._storage is storage:
            bindings.pair(whole, storage.base)
        bindings.pair(value, real)
    return real


def real_of(value: Lazy) -> Any:
    """The real value of a materialised lazy one, for a caller that only reads it."""
    return _real(value, keep=False)


def hand_over(values: Sequence[Lazy], reason: str, *, final: bool = False) -> list[Any]:
    """Materialise values for outside code, which may then read and write all that it can reach."""
    wanted: dict[Recorder, list[Storage]] = {current.recorder: []}
    for value in values:
        wanted.setdefault(recorder_of(value._storage), []).append(value._storage)
    for recorder, storages in wanted.items():
        recorder.sync(storages, reason, flush=True, final=final)
        if recorder.runner.devices:
            recorder.runner.devices.forget()
    return [_real(value, keep=True, final=final) for value in values]


def peek(value: object, reason: str, *, by_truth: bool = False, is_pure: bool = True) -> Any:
    """Materialise a value for a caller that only reads it. A real value is returned as it is.

    A replay guards on its contents, or `by_truth` on its truth alone. That will not do unless the
    reader `is_pure`, which one that heeds the print options is not.
    """
    if not isinstance(value, Lazy):
        return value
    if (known := folding.folded(value)) is not None:
        return known
    storage, listener = value._storage, current.recorder.listener
    recorder, is_scalar = recorder_of(storage), type(value) is LazyScalar
    is_guardable = is_scalar or (value.size <= MOST_GUARDED and not recorder.runner.devices)
    if not (is_pure and is_guardable):
        listener.unrepeatable(reason, builder.recording.site or sites.site_of("read"))
    by_truth = value.size == 1 and (by_truth or value.dtype.kind == "b")
    if is_scalar:
        return listener.tested(fetch_scalar(value, reason), by_truth=by_truth)[()]
    recorder.fetch(storage, reason)
    return listener.tested(real_of(value), by_truth=by_truth)


def fetch_scalar(scalar: Lazy, reason: str) -> Any:
    """Materialise a scalar, and give the host array that holds it."""
    recorder = recorder_of(scalar._storage)
    recorder.fetch(scalar._storage, reason)
    if recorder.runner.devices:
        recorder.runner.devices.place(scalar, final=False)
    return scalar._storage.base


def scalar_on(array: np.ndarray) -> Lazy:
    """The lazy scalar in a new array with no axes."""
    layout = layouts.dense(array.dtype, ())
    return LazyScalar(_storage_on(current.recorder, array, layout), layout)
