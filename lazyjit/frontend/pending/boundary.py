"""Where real arrays become lazy ones, and lazy ones real."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Layout, Unsupported
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.pending import folding, sites
from lazyjit.frontend.pending.muting import unless_it_warns
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.ir import builder, casts
from lazyjit.ir.scalar import DType

ARRAY_TYPES = (np.ndarray, np.memmap)
DTYPES = frozenset(casts.DTYPES)
_DTYPE_CLASSES = frozenset(map(type, DTYPES))
_SCALAR_OF = itemgetter(())


def is_supported(dtype: DType) -> bool:
    """Caches go by equality, so a dtype that only equals one of ours, as `longlong` may, is not."""
    return type(dtype) in _DTYPE_CLASSES and dtype.isnative and dtype.metadata is None


def is_same_dtype(found: DType, known: DType) -> bool:
    return found == known and is_supported(found)


def supported(dtype: Any) -> DType:
    """The dtype, if kernels handle it."""
    if isinstance(dtype, LazyArray):  # `np.dtype` would take its `dtype` attribute
        raise TypeError("an array is not a dtype")
    checked: DType = unless_it_warns(np.dtype, dtype) if type(dtype) is str else np.dtype(dtype)
    if not is_supported(checked):
        alias = f" as {checked.type.__name__}, or with metadata," if checked in DTYPES else ""
        raise Unsupported(f"dtype {checked}{alias} is not supported")
    return checked


def _layout_of(array: Any) -> Layout | None:
    """The form of a real array, if kernels can use its memory."""
    if type(array) not in ARRAY_TYPES or not is_supported(array.dtype):
        return None
    itemsize = array.itemsize
    if array.ndim > layouts.MOST_AXES:
        return None
    if any(stride % itemsize for stride in array.strides):
        return None
    access = layouts.is_writeable(array), layouts.warns_on_write(array)
    return layouts.of_memory(array.dtype, array.shape, array.strides, *access)


def adopt(value: Any) -> Any:
    """A real array's one proxy, or the value itself if it cannot be compiled."""
    layout = _layout_of(value)
    recorder = current.recorder
    if layout is None:
        return devices.adopt(value) if (devices := recorder.reach_devices()) else value
    proxy = recorder.proxies.get(id(value))
    if proxy is not None and agree(proxy._layout, layout):
        return proxy
    storage = recorder.exposed.get(id(value))
    if storage is None or not agree(storage.layout, layout):
        recorder.commit_writes_to(value)
        if storage is not None:
            _disown(storage)
        storage = Storage(recorder, recorder.data_of(value, layout), layout)
        storage.base, storage.data = value, storage.node
        if type(value) is np.memmap:
            storage.is_memmap = recorder.has_memmaps = True
        recorder.expose(storage)
    if proxy is None:
        proxy = recorder.proxies[id(value)] = LazyArray(storage, layout)
    proxy._storage, proxy._layout, proxy._origin, proxy._real = storage, layout, None, value
    return proxy


def agree(known: Layout, found: Layout) -> bool:
    """Whether an array is as it was: NumPy lets its shape, dtype and flags change in place."""
    if known is found:
        return True
    if (known.dtype, known.shape, known.writeable) != (found.dtype, found.shape, found.writeable):
        return False
    if found.warns_on_write and not known.warns_on_write:
        return False
    axes = zip(known.shape, known.strides, found.strides, strict=True)
    return not known.size or all(n == 1 or a == b for n, a, b in axes)


def _disown(storage: Storage) -> None:
    """Give a storage an array object of its own, since the user has changed the one it had."""
    layout, recorder = storage.layout, storage.recorder
    interface = storage.base.__array_interface__ | {
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": layout.dtype.str,
        "data": (storage.base.ctypes.data, not layout.writeable),
    }
    del recorder.exposed[id(storage.base)]
    recorder.attach(storage, np.asarray(_Memory(interface, storage.base)))
    recorder.expose(storage)


class _Memory:
    def __init__(self, interface: dict[str, Any], base: np.ndarray) -> None:
        self.__array_interface__ = interface
        self.base = base


def private(array: Any) -> Lazy:
    """A lazy array whose contents start as those of an array that nobody else has."""
    recorder = current.recorder
    layout = layouts.of_memory(supported(array.dtype), array.shape, array.strides, True)
    node = recorder.data_of(array, layout)
    layout = layouts.dense(layout.dtype, layout.extent, layout.order)
    storage = recorder.store(node, layout)
    recorder.ledger.own(storage, array, is_state=False)
    return LazyArray(storage, layout)


def take_over(array: Any) -> Any:
    """The proxy of a new array that nobody else has, such as a draw. It dies with the proxy."""
    layout, recorder = _layout_of(array), current.recorder
    if layout is None or not (layout.size and layout.c_contiguous and layout.writeable):
        return array
    storage = Storage(recorder, recorder.data_of(array, layout), layout)
    storage.base, storage.data = array, storage.node
    recorder.ledger.own(storage, array, is_state=False)
    return LazyArray(storage, layout)


def constant(array: np.ndarray) -> Lazy:
    """A lazy array for one that was just made from constants. A view stays a view."""
    supported(array.dtype)
    base: Any = array.base
    if base is None and array.flags.writeable:
        current.recorder.constants[id(array)] = array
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
    memory = base.ravel("K")
    view = np.ndarray(
        layout.shape, layout.dtype, memory, layout.offset * base.itemsize, layout.strides
    )
    view.flags.writeable = layout.writeable
    return view


def read_only_copy(array: np.ndarray) -> np.ndarray:
    """It passes for a view that owns its data, if nothing else can write to the array."""
    copy = array.copy("K")
    copy.flags.writeable = False
    return copy


def snapshot(array: np.ndarray) -> Lazy:
    """A lazy copy of a plain array, which might change unseen."""
    supported(array.dtype)
    recorder = current.recorder
    recorder.commit_writes_to(array)
    recorder.listener.unrepeatable("a plain array had to be copied", builder.recording.site)
    return private(np.array(array, order="K"))


def _as_memmap(array: np.ndarray) -> np.ndarray:
    return array.view(np.memmap).copy("K")


def derivation(value: Lazy) -> tuple[Lazy, list[Callable[[Any], Any]]]:
    """The whole array under a view, and the functions that lead from it to the view."""
    functions, whole = [], value._origin or value
    while type(whole) is tuple:
        whole, function = whole
        functions.append(function)
    return whole, functions[::-1]


def _real(value: Lazy, *, keep: bool, final: bool = False) -> Any:
    """The real value of a lazy one whose storage is in memory. To keep it is to expose it."""
    storage = value._storage
    recorder = storage.recorder
    if value._real is not None and (keep or not recorder.devices):
        return value._real
    if recorder.devices and recorder.devices.place(value, final=final):
        return recorder.devices.real(value, keep=keep)
    if type(value) is LazyScalar:
        value._real = recorder.derive(_SCALAR_OF, storage.base)
        return value._real
    if storage.is_memmap and type(storage.base) is np.ndarray and not storage.exposed:
        recorder.attach(storage, recorder.derive(_as_memmap, storage.base))
    whole, functions = derivation(value)
    real = storage.base
    for function in functions:
        real = recorder.derive(function, real)
    if functions and real is storage.base:
        real = recorder.derive(methodcaller("view"), real)
    if keep:
        recorder.expose(storage)
        if whole._storage is storage:
            pair(recorder, whole, storage.base)
        pair(recorder, value, real)
    return real


def pair(recorder: Recorder, proxy: Lazy, real: Any) -> None:
    proxy._real = real
    recorder.proxies[id(real)] = proxy


def hand_over(values: Sequence[Lazy], reason: str, *, final: bool = False) -> list[Any]:
    """Real values for outside code, which may then read and write all that it can reach."""
    wanted: dict[Recorder, list[Storage]] = {current.recorder: []}
    for value in values:
        wanted.setdefault(value._storage.recorder, []).append(value._storage)
    for recorder, storages in wanted.items():
        recorder.sync(storages, reason, flush=True, final=final)
        if recorder.devices:
            recorder.devices.forget()
    return [_real(value, keep=True, final=final) for value in values]


def peek(value: Lazy, reason: str) -> Any:
    """The real value, for a caller that only reads it and does not keep it."""
    if (known := folding.folded(value)) is not None:
        return known
    storage = value._storage
    site = builder.recording.site or sites.site_of("read")
    current.recorder.listener.unrepeatable(reason, site)
    storage.recorder.fetch(storage, reason)
    return _real(value, keep=False)
