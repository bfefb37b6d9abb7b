"""The caller's own device arrays: their streams, and new arrays of their type.

CuPy, PyTorch and Numba are found in `sys.modules`: whoever uses their arrays imported them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np

from lazyjit.backends.cuda.device import OUR_STREAM, Device
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.memory import DeviceArray, Resident, c_strides
from lazyjit.backends.cuda.pool import pool_of
from lazyjit.backends.device_memory import ArrayFlags
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType

_LIBRARIES = ("cupy", "torch", "numba")
OTHER = "other"  # its results are plain `DeviceArray`s


class Borrowed(DeviceArray):
    """The memory of `base`, an object with a `__cuda_array_interface__`."""

    __slots__ = ("flags", "gpu", "library", "stream")

    def __init__(self, exporter: Any) -> None:
        interface = exporter.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("lazyjit cannot use a masked device array")
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
        address, readonly = interface["data"]
        super().__init__(exporter, address, shape, strides, dtype)
        aligned = not any(n % dtype.itemsize for n in strides) and not address % dtype.alignment
        self.flags = ArrayFlags(aligned, aligned and not readonly)
        packages = (kind.__module__.partition(".")[0] for kind in type(exporter).__mro__)
        self.library = next((package for package in packages if package in _LIBRARIES), OTHER)
        self.stream: int | None = interface.get("stream")  # where work on it may be pending
        self.gpu: int | None = None
        if self.library == "cupy":
            self.gpu = exporter.device.id
        elif self.library == "torch":  # its interface names no stream
            torch = sys.modules["torch"]
            if exporter.dtype is torch.bfloat16:  # some releases' interface calls it float16
                raise TypeError("lazyjit cannot use a bfloat16 tensor")
            if exporter.is_conj() or exporter.is_neg():
                raise TypeError("lazyjit cannot use a tensor whose conjugation is pending")
            self.gpu = exporter.device.index
            self.stream = torch.cuda.current_stream(self.gpu).cuda_stream or OUR_STREAM
        elif self.stream is None and hasattr(exporter, "block_until_ready"):
            exporter.block_until_ready()  # JAX gives the address of what it has yet to compute


def memory_of(exporter: Any) -> DeviceArray:
    return exporter if isinstance(exporter, Resident | Borrowed) else Borrowed(exporter)


@contextmanager
def in_turn(arrays: Iterable[DeviceArray], device: Device) -> Iterator[None]:
    """Order the block's work after what is pending on the arrays' streams, and before the rest."""
    streams, must_finish = set(), False
    for array in arrays:
        if isinstance(array, Borrowed):
            if array.gpu not in (None, device.number):
                raise ValueError(f"an array is on GPU {array.gpu}, and lazyjit on {device.number}")
            if array.stream and array.stream != OUR_STREAM:
                streams.add(array.stream)
            # With no stream to hold back, the owner may read or reuse the memory once we return.
            must_finish |= not array.stream and array.library != "numba"  # whose default is ours
    for stream in streams:
        device.order(stream, OUR_STREAM)
    try:
        yield
    finally:
        for stream in streams:
            device.order(OUR_STREAM, stream)
        if must_finish:
            device.synchronize()


def empty(
    library: str, shape: Shape, strides: tuple[int, ...], dtype: DType, device: Device
) -> tuple[Any, DeviceArray]:
    """A new dense array of a library, and its memory.

    CuPy's and PyTorch's allocators know which of their streams may still use a freed block.
    """
    if library not in ("cupy", "torch"):
        array = DeviceArray.empty(shape, strides, dtype, device)
        return export(array, library), array
    make = _cupy_empty if library == "cupy" else partial(_torch_empty, device.number)
    made = pool_of(device).making_room(lambda: make(shape, strides, dtype))
    return made, Borrowed(made)


def _cupy_empty(shape: Shape, strides: tuple[int, ...], dtype: DType) -> Any:
    cupy = sys.modules["cupy"]
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(prod(shape) * dtype.itemsize), strides)


def _torch_empty(gpu: int, shape: Shape, strides: tuple[int, ...], dtype: DType) -> Any:
    torch = sys.modules["torch"]
    steps = [stride // dtype.itemsize for stride in strides]
    kind = torch.from_numpy(np.empty(0, dtype)).dtype
    try:
        return torch.empty_strided(shape, steps, dtype=kind, device=f"cuda:{gpu}")
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error


class _Streamless:
    """An array that names no stream. Given one, a library would stall the host until it drains."""

    def __init__(self, array: DeviceArray) -> None:
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None}


class _View(DeviceArray):
    """Part of a borrowed array, with the same stream and the same right to write."""

    __slots__ = ("_borrowed",)

    def __init__(self, array: Borrowed) -> None:
        super().__init__(array.base, array.address, array.shape, array.strides, array.dtype)
        self._borrowed = array

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = super().__cuda_array_interface__
        data = interface["data"][0], not self._borrowed.flags.behaved
        return interface | {"data": data, "stream": self._borrowed.stream or None}

    def read(self, device: Device) -> np.ndarray:
        with in_turn([self._borrowed], device):
            return super().read(device)


def as_cupy(array: DeviceArray) -> Any:
    return sys.modules["cupy"].asarray(_Streamless(array))


def export(array: DeviceArray, library: str) -> Any:
    """The same memory as an array of a library, if that can describe it."""
    plain = DeviceArray(array.base, array.address, array.shape, array.strides, array.dtype)
    if library == OTHER or (library != "cupy" and min(array.strides, default=0) < 0):
        if isinstance(array, Borrowed) and type(array.base) is not DeviceArray:
            return _View(array)
        return plain
    device = open_device()
    with device.active():
        if library == "torch" and not array.size:  # some releases refuse the null pointer
            return _torch_empty(device.number, array.shape, array.strides, array.dtype)
        if library == "numba":  # its default stream is ours
            return sys.modules["numba.cuda"].as_cuda_array(_Streamless(plain))
        if library == "cupy":
            made = as_cupy(plain)
        else:
            made = sys.modules["torch"].as_tensor(
                _Streamless(plain), device=f"cuda:{device.number}"
            )
        with in_turn([Borrowed(made)], device):  # the library's current stream waits for ours
            return made
