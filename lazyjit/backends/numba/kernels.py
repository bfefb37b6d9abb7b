"""Turn kernels into machine code, and keep the latest in memory."""

from __future__ import annotations

import ctypes
from functools import cache
from time import perf_counter_ns
from typing import Any

import numba
from cachetools import LRUCache
from numba import types

from lazyjit import events, metrics, settings
from lazyjit.backends.interface import CompileError
from lazyjit.backends.numba import compiler, intrinsics
from lazyjit.backends.numba.render import render
from lazyjit.backends.numba.writer import NumbaWriter
from lazyjit.backends.pysource.linker import Linker
from lazyjit.ir.loops import Kernel

# Only addresses: Numba never frees machine code, so to forget one would save nothing.
MOST_KERNELS = 2**16

SIGNATURE = types.void(types.CPointer(types.int64), types.int64, types.int64)

_INTRINSICS = (
    "larger libm marked obscured pointer power_below reinterpret select set_flags smaller stack"
)

_addresses: LRUCache[str, int] = LRUCache(MOST_KERNELS)


def address_of(kernel: Kernel) -> int:
    address = _addresses.get(kernel.digest)
    if address is None:
        start, source = perf_counter_ns(), render(kernel)
        try:
            function = _linker().link(source)
            address, is_new = compiler.compiled(function, SIGNATURE, source.digest)
        except numba.NumbaError as error:
            raise CompileError(f"Numba rejected a kernel: {error}") from error
        metrics.counter("KernelCompile").add(is_new)
        metrics.counter("KernelEviction").add(len(_addresses) == _addresses.maxsize)
        _addresses[kernel.digest] = address
        if settings.current().cache_dir:
            metrics.counter("PersistentCacheMiss" if is_new else "PersistentCacheHit").add()
        if events.wanted():
            end = perf_counter_ns()
            events.emit(
                events.KernelBuilt(kernel.digest, "compiled" if is_new else "disk", start, end)
            )
    return address


def clear() -> None:
    """Forget the kernels in memory."""
    _addresses.clear()


def listings(kernel: Kernel) -> dict[str, str]:
    source = render(kernel)
    lowered = compiler.stages(_linker().link(source), SIGNATURE)
    return {"python": NumbaWriter.listing(source), **lowered}


@cache
def _linker() -> Linker:
    rounding = ("sqrt", "floor", "ceil", "trunc", "rint")
    names: dict[str, Any] = {name: intrinsics.unary(name) for name in rounding}
    names |= {"popcount": intrinsics.unary("ctpop"), "fma": intrinsics.ternary("fma")}
    for name in _INTRINSICS.split():
        names[name] = getattr(intrinsics, name)
    if _has_fma():
        names["muladd"] = names["residual"] = names["fma"]
    else:
        names["muladd"], names["residual"] = intrinsics.unfused, intrinsics.split_product
    return Linker(NumbaWriter, names, numba.njit(forceinline=True, **compiler.OPTIONS))


_fused_if_quicker = intrinsics.ternary("fmuladd")


def _square_less_one(x: float) -> float:
    return _fused_if_quicker(x, x, -1.0)  # type: ignore[no-any-return]


def _has_fma() -> bool:
    """Whether Numba's target has the instruction. If so, the last bits of a square are kept."""
    address = compiler.compiled(_square_less_one, types.float64(types.float64)).address
    probe = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)
    return bool(probe(1 + 2.0**-30) != 2.0**-29)
