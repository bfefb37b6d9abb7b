"""Compile generated source with `numba.cuda`, for a named architecture."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

import numpy as np
from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.np.numpy_support import carray, from_dtype

from lazyjit.backends.cuda.geometry import BLOCK
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.pysource.linker import Linker
from lazyjit.backends.pysource.writer import FunctionText

Capability = tuple[int, int]

if not hasattr(np, "row_stack"):  # NumPy 2.5 removed it, and numba-cuda 0.30 names it on import
    vars(np)["row_stack"] = np.vstack
    try:
        import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]

# Stated, so that NUMBA_OPT and NUMBA_CUDA_DEBUGINFO, which adds checks, do not change kernels.
_OPTIONS = {"debug": False, "opt": True, "fastmath": False}
# Unless it is told that one block on a multiprocessor will do, ptxas spills to fit another.
_BOUNDS = (BLOCK, 1)

_linker = Linker(
    CudaWriter,
    {
        "cuda": cuda,
        "libdevice": libdevice,
        "carray": carray,
        "ptx": cuda,  # for the parts of it that our simulated device must replace
        "THREADS": BLOCK,
    },
    cuda.jit(device=True, forceinline=True, lto=False, **_OPTIONS),
)


def ptx(source: FunctionText, parameters: Sequence[Parameter], capability: Capability) -> str:
    arguments = tuple(
        types.CPointer(from_dtype(p.dtype)) if p.is_pointer else from_dtype(p.dtype)
        for p in parameters
    )
    code: str = cuda.compile_ptx(
        _linker.link(source),
        types.void(*arguments),
        cc=capability,
        launch_bounds=_BOUNDS,
        **_OPTIONS,
    )[0]
    return code


def cubin(code: str, capability: Capability) -> bytes:
    """Machine code for PTX. The driver could make it too, but only if it is as new as NVVM."""
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        text = code.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(linker)
        image = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, image)
    finally:
        nvjitlink.destroy(linker)
    return bytes(image)
