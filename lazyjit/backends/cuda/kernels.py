"""The cache of compiled kernels, by digest and form."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any

from cachetools import LRUCache

from lazyjit import events, metrics
from lazyjit.backends.cuda.device import Device
from lazyjit.backends.cuda.layout import Form, usual_form
from lazyjit.backends.cuda.render import parameters, render
from lazyjit.backends.cuda.writer import routine_source
from lazyjit.backends.interface import CompileError
from lazyjit.ir.loops import Kernel

# Each holds Numba's IR, the PTX and a loaded module. A program keeps its own alive after eviction.
MOST_KERNELS = 512

_COMPILES = metrics.counter("KernelCompile")
_EVICTIONS = metrics.counter("KernelEviction")

_compiled: LRUCache[tuple[str, Form], Any] = LRUCache(MOST_KERNELS)


def compiled(kernel: Kernel, form: Form, device: Device) -> Any:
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
        _COMPILES.add()
        if events.wanted():
            events.emit(events.KernelBuilt(kernel.digest, "compiled", start, perf_counter_ns()))
    return _compiled[key]


def listings(kernel: Kernel, device: Device) -> dict[str, str]:
    """The source and the PTX of the form in which a kernel was last compiled."""
    forms = [form for digest, form in list(_compiled) if digest == kernel.digest]
    form = forms[-1] if forms else usual_form(kernel)
    source = render(kernel, form)
    texts = [routine_source(routine).text for routine in source.routines.values()]
    stages = {"cuda": "\n\n".join([*texts, source.text])}
    with device.active():
        if ptx := device.ptx(compiled(kernel, form, device)):
            stages["ptx"] = ptx
    return stages
