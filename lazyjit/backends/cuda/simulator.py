"""Numba's simulator as a device: its memory is the host's, and its threads are Python's.

The simulator has no libdevice, no raw pointers and racy shared memory, so this module has its own.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from lazyjit.backends.cuda.geometry import Geometry
from lazyjit.backends.cuda.layout import LaunchLayout
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.pysource.linker import Linker
from lazyjit.backends.pysource.writer import FunctionText
from lazyjit.ir.scalar import DType

# A thread costs a fraction of a millisecond. This is the least that still has several teams in a
# block, several rounds in a fold and several segments in a scan.
GEOMETRY = Geometry(resident=16, warp=2, block=4, waves=1)
CAPACITY = 2**30

_one_kernel = threading.Lock()  # the simulator's state is global
_shared: dict[int, Any] = {}  # the running kernel's arrays, by line; its blocks take turns


class _Libdevice:
    """libdevice's functions on NumPy scalars: IEEE arithmetic, and otherwise the C library's."""

    fadd_rn = dadd_rn = operator.add
    fsub_rn = operator.sub
    fmul_rn = dmul_rn = operator.mul
    fdiv_rn = ddiv_rn = operator.truediv
    fsqrt_rn = dsqrt_rn = np.sqrt

    def __init__(self) -> None:
        self._library = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        single = name.endswith("f") and hasattr(self._library, name[:-1])
        c_type, scalar = (ctypes.c_float, np.float32) if single else (ctypes.c_double, np.float64)
        function = self._library[name]
        function.restype = c_type

        def call(*operands: Any) -> Any:
            return scalar(function(*map(c_type, operands)))

        setattr(self, name, call)
        return call


class _Pointer:
    """Indexes as a C pointer does, but raises where a GPU would touch what is not the array's."""

    def __init__(self, address: int, dtype: DType, low: int, high: int) -> None:
        if address % dtype.itemsize:
            raise ValueError(f"a GPU would fault on {dtype} at the misaligned {address:#x}")
        self._before = (address - low) // dtype.itemsize
        start = address - self._before * dtype.itemsize
        memory: Any = (ctypes.c_byte * (high - start)).from_address(start)
        self._elements = np.frombuffer(memory, dtype, (high - start) // dtype.itemsize)

    def _place(self, index: Any) -> int:
        place = self._before + operator.index(index)
        if place < 0:
            raise IndexError(f"{-place} elements before the start of an array")
        return place

    def __getitem__(self, index: Any) -> Any:
        return self._elements[self._place(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._elements[self._place(index)] = value


def _shared_array(length: int, dtype: Any) -> Any:
    """Numba's own looks and then stores, so two threads of a block can get different arrays."""
    return _shared.setdefault(sys._getframe(1).f_lineno, np.empty(length, dtype))


class _SimulatedKernel:
    ptx = None
    was_compiled = True

    def __init__(self, kernel: Any, parameters: Sequence[Parameter]) -> None:
        self._kernel, self._parameters = kernel, parameters

    def launch(self, layout: LaunchLayout, arguments: Sequence[Any]) -> None:
        typed = [
            argument if parameter.is_pointer else parameter.dtype.type(argument)
            for argument, parameter in zip(arguments, self._parameters, strict=True)
        ]
        # NumPy's scalars warn where a GPU's wrap or overflow, and errstate is per thread.
        with _one_kernel, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            _shared.clear()
            self._kernel[layout.blocks, layout.threads](*typed)


class Simulator:
    name = "Numba's CUDA simulator (NUMBA_ENABLE_CUDASIM)"
    number = 0
    geometry = GEOMETRY
    capacity = CAPACITY
    simulated = True

    def __init__(self) -> None:
        ptx = SimpleNamespace(
            popc=np.bitwise_count,
            selp=lambda c, a, b: a if c else b,
            shared=SimpleNamespace(array=_shared_array),
        )
        intrinsics = {
            "cuda": cuda,
            "libdevice": _Libdevice(),
            "carray": lambda pointer, length: pointer,
            "ptx": ptx,
            "THREADS": GEOMETRY.block,
        }
        self._linker = Linker(CudaWriter, intrinsics, jit=lambda function: function)

    def active(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def allocate(self, size: int) -> tuple[Any, int]:
        if size > self.capacity:
            raise MemoryError(f"the simulated GPU has no room for {size:,} more bytes")
        owner = np.full(size, 0xA5, np.uint8)  # a GPU's new memory is not zero
        return owner, owner.ctypes.data

    def upload(self, address: int, host: int, size: int, aside: bool = False) -> None:
        ctypes.memmove(address, host, size)

    def download(self, host: int, address: int, size: int) -> None:
        ctypes.memmove(host, address, size)

    def order(self, first: int, second: int) -> None:
        """A launch returns when its kernel has finished, so all streams are in order."""

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def compile(self, source: FunctionText, parameters: Sequence[Parameter]) -> _SimulatedKernel:
        return _SimulatedKernel(cuda.jit(self._linker.link(source)), parameters)

    def pointer(self, address: int, dtype: DType, low: int, high: int) -> _Pointer:
        return _Pointer(address, dtype, low, high)
