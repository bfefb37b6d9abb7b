"""Strided arrays in device memory, and their transfers to and from the host.

A device copy has its host array's strides, which a plan is made for. So what crosses the bus is
the span from the lowest element to the highest, gaps included.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import prod
from typing import Any, Self

import numpy as np

from lazyjit import metrics
from lazyjit.backends.cuda.device import OUR_STREAM, Device
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.pool import pool_of
from lazyjit.backends.device_memory import bits, changes
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import reach_of

_OUTBOUND = metrics.metric("OutboundData", "bytes")
_INBOUND = metrics.metric("InboundData", "bytes")


def c_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray:
    """An array in device memory, which `base` keeps alive. Other libraries can use it in place."""

    __slots__ = ("__weakref__", "address", "base", "dtype", "shape", "span", "strides")

    def __init__(
        self, base: Any, address: int, shape: Shape, strides: tuple[int, ...], dtype: DType
    ) -> None:
        self.base, self.address = base, address
        self.shape, self.strides, self.dtype = shape, strides, dtype
        self.span = reach_of(shape, strides, dtype.itemsize)

    @classmethod
    def empty(cls, shape: Shape, strides: tuple[int, ...], dtype: DType, device: Device) -> Self:
        low, high = reach_of(shape, strides, dtype.itemsize)
        block = pool_of(device).take(high - low)
        return cls(block, block.address - low, shape, strides, dtype)

    @classmethod
    def copy_of(cls, host: np.ndarray, device: Device, aside: bool = False) -> Self:
        array = cls.empty(host.shape, host.strides, host.dtype, device)
        array.send(host, device, aside)
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """Its span as addresses, which never coincide with the host's."""
        return self.address + self.span.low, self.address + self.span.high

    def view(self, offset: int, shape: Shape, strides: tuple[int, ...], dtype: DType) -> Self:
        """Another array in this memory, which starts `offset` bytes after this one does."""
        other = copy(self)
        DeviceArray.__init__(other, self.base, self.address + offset, shape, strides, dtype)
        return other

    def transpose(self, axes: Sequence[int]) -> Self:
        shape, strides = (tuple(of[axis] for axis in axes) for of in (self.shape, self.strides))
        return self.view(0, shape, strides, self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        is_c_ordered = self.strides == c_strides(self.shape, self.dtype.itemsize)
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (0 if 0 in self.shape else self.address, False),
            "strides": None if is_c_ordered else self.strides,
            "stream": OUR_STREAM,
            "version": 3,
        }

    def __repr__(self) -> str:
        return f"<lazyjit device array {self.dtype}{list(self.shape)}>"

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a device array cannot be seen from the host without a copy")
        return np.asarray(self.copy_to_host(), dtype)

    def copy_to_host(self) -> np.ndarray:
        device = open_device()
        with device.active():
            return self.read(device)

    def read(self, device: Device) -> np.ndarray:
        """A new host array, with these strides unless they skip, repeat or run backwards."""
        if not self._is_dense() or self.span.low:
            return self.staged(device).copy(order="K")
        host: np.ndarray = np.ndarray(self.shape, self.dtype, strides=self.strides)
        self._fetch(host, device)
        return host

    def read_into(self, host: np.ndarray, device: Device) -> None:
        """Copy the elements into a host array that has these strides, and leave its gaps alone."""
        if self._is_dense():
            self._fetch(host, device)
        else:
            np.copyto(host, self.staged(device))

    def read_changes_into(self, host: np.ndarray, before: np.ndarray, device: Device) -> None:
        """Copy the numbers whose bits are not as `before`. Other threads may write the rest."""
        after = self.staged(device)
        for target, new, mask in zip(bits(host), bits(after), changes(before, after), strict=True):
            np.copyto(target, new, where=mask)

    def write(self, values: np.ndarray, device: Device) -> None:
        """Set the elements from a host array of any strides, and keep what is in the gaps."""
        if not self._is_dense() or values.strides != self.strides or values.dtype != self.dtype:
            staged = self._blank() if self._is_dense() else self.staged(device)
            staged[...] = values
            values = staged
        self.send(values, device)

    def send(self, host: np.ndarray, device: Device, aside: bool = False) -> None:
        """Upload the span of a host array that has these strides."""
        low, high = self.span
        if high > low:
            with metrics.timed("TransferToDeviceTime"):
                device.upload(self.address + low, host.ctypes.data + low, high - low, aside)
            _OUTBOUND.add(high - low)

    def _fetch(self, host: np.ndarray, device: Device) -> None:
        low, high = self.span
        if high > low:
            device.synchronize()  # so that the kernels' time is not counted as the transfer's
            with metrics.timed("TransferFromDeviceTime"):
                device.download(host.ctypes.data + low, self.address + low, high - low)
            _INBOUND.add(high - low)

    def _blank(self) -> np.ndarray:
        low, high = self.span
        return np.ndarray(
            self.shape, self.dtype, np.empty(high - low, np.uint8), -low, self.strides
        )

    def staged(self, device: Device) -> np.ndarray:
        """A new host array with these very strides."""
        staged = self._blank()
        self._fetch(staged, device)
        return staged

    def _is_dense(self) -> bool:
        """Whether every byte of the span belongs to exactly one element."""
        step = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride != step:
                return False
            step *= extent
        return True


class Resident(DeviceArray):
    """An array that the user sees as NumPy's, but that stays on the device until it is needed."""

    __slots__ = ()


class Mirror:
    """A host array that keeps its device copy between runs, for as long as only runs write it."""

    __slots__ = ("__weakref__", "_copy", "host")

    def __init__(self, host: np.ndarray) -> None:
        self.host = host
        self._copy: DeviceArray | None = None

    def on(self, device: Device) -> DeviceArray:
        if self._copy is None:
            self._copy = DeviceArray.copy_of(self.host, device)
        return self._copy
