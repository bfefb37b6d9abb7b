"""The cache of compiled kernels, by digest and form."""

from __future__ import annotations

from time import perf_counter_ns

from cachetools import LRUCache

from lazyjit import events, metrics, settings
from lazyjit.backends.cuda.device import Device, DeviceKernel
from lazyjit.backends.cuda.layout import Form, usual_form
from lazyjit.backends.cuda.render import parameters, render
from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.interface import CompileError
from lazyjit.ir.loops import Kernel

# Each holds its PTX and a loaded module. A program keeps its own alive after eviction.
MOST_KERNELS = 512

_COMPILES = metrics.counter("KernelCompile")
_EVICTIONS = metrics.counter("KernelEviction")

_compiled: LRUCache[tuple[str, Form], DeviceKernel] = LRUCache(MOST_KERNELS)


def compiled(kernel: Kernel, form: Form, device: Device) -> DeviceKernel:
    key = kernel.digest, form
    if key not in _compiled:
        start = perf_counter_ns()
        source = render(kernel, form)
        try:
            function = device.compile(source, parameters(kernel, form))
        except MemoryError:
            raise
        except Exception as error:
            raise CompileError(f"{source.name} did not compile for CUDA: {error}") from error
        if len(_compiled) == _compiled.maxsize:
            _EVICTIONS.add()
        _compiled[key] = function
        is_new = function.was_compiled
        _COMPILES.add(is_new)
        if settings.current().cache_dir and not device.simulated:
            metrics.counter("PersistentCacheMiss" if is_new else "PersistentCacheHit").add()
        if events.wanted():
            end = perf_counter_ns()
            events.emit(
                events.KernelBuilt(kernel.digest, "compiled" if is_new else "disk", start, end)
            )
    return _compiled[key]


def clear() -> None:
    """Forget the kernels in memory."""
    _compiled.clear()


def listings(kernel: Kernel, device: Device) -> dict[str, str]:
    """The source and the PTX of the form in which a kernel was last compiled."""
    forms = [form for digest, form in list(_compiled) if digest == kernel.digest]
    form = forms[-1] if forms else usual_form(kernel)
    source = render(kernel, form)
    stages = {"cuda": CudaWriter.listing(source)}
    with device.active():
        if ptx := compiled(kernel, form, device).ptx:
            stages["ptx"] = ptx
    return stages
