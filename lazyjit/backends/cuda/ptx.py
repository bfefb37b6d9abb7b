"""Compile generated source with `numba.cuda`. PTX for a named architecture needs no GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.np.numpy_support import carray, from_dtype

from lazyjit.backends.cuda.functions import Linker
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.cuda.writer import Source

WARP = 32
# Threads in a block: enough for a long row, and few enough that each may have 255 registers.
BLOCK = 256

# Stated, so that NUMBA_OPT and NUMBA_CUDA_DEBUGINFO, which adds checks, do not change kernels.
_OPTIONS = {"debug": False, "opt": True, "fastmath": False}

_linker = Linker(
    {
        "cuda": cuda,
        "libdevice": libdevice,
        "carray": carray,
        "ptx": cuda,  # for what a routine needs of it, which the simulator must replace
        "THREADS": BLOCK,
    },
    cuda.jit(device=True, forceinline=True, lto=False, **_OPTIONS),
)


def _signature(parameters: Sequence[Parameter]) -> Any:
    def numba_type(parameter: Parameter) -> Any:
        scalar = from_dtype(parameter.dtype)
        return types.CPointer(scalar) if parameter.is_pointer else scalar

    return types.void(*map(numba_type, parameters))


def for_current_device(source: Source, parameters: Sequence[Parameter]) -> Any:
    """A dispatcher, compiled and loaded. Without LTO, it runs the PTX of `for_architecture`."""
    jit = cuda.jit(_signature(parameters), launch_bounds=BLOCK, lto=False, **_OPTIONS)
    return jit(_linker.link(source))


def for_architecture(
    source: Source, parameters: Sequence[Parameter], capability: tuple[int, int]
) -> str:
    code: str = cuda.compile_ptx(
        _linker.link(source), _signature(parameters), cc=capability, launch_bounds=BLOCK, **_OPTIONS
    )[0]
    return code
