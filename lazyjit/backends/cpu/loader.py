"""Get machine code into the process: from memory, from the disk cache, or by compiling it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from time import perf_counter_ns

import llvmlite
from cachetools import LRUCache

from lazyjit import events, metrics, settings
from lazyjit.backends import diskcache
from lazyjit.backends.cpu import elf, target
from lazyjit.ir.loops import Kernel

KERNELS_IN_MEMORY = 2048  # besides those that a cached plan still uses


Compiler = Callable[[str, target.Target], bytes]  # from LLVM IR to object code


def _by_numba(source: str, host: target.Target) -> bytes:
    from lazyjit.backends.cpu import compiler  # Numba takes long to import

    return compiler.object_code(source, host)


class _LlvmImage:
    """Object code of any platform, as LLVM loads it."""

    def __init__(self, code: bytes, imports: Mapping[str, int], host: target.Target) -> None:
        import llvmlite.binding as llvm

        for symbol, address in imports.items():
            llvm.add_symbol(symbol, address)
        machine = target.machine(host.triple, host.cpu, host.features)
        # llvmlite's memory manager keeps code within reach of its constants.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))


class Library:
    """Object code, loaded, with addresses for its `imports`. Its memory is freed with it."""

    def __init__(
        self,
        name: str,
        source: Callable[[], str],
        compiler: Compiler = _by_numba,
        imports: Mapping[str, int] | None = None,
    ) -> None:
        host = target.host()
        folder = settings.current().cache_dir
        key = repr((name, host, llvmlite.__version__, diskcache.generator_digest("cpu")))
        code = diskcache.read(folder, key) if folder else None
        self.was_compiled = code is None
        if code is None:
            code = compiler(source(), host)
            if folder:
                diskcache.write(folder, key, code)
        self._image: elf.Image | _LlvmImage
        try:
            self._image = elf.Image(code, imports or {}, host.triple)
        except elf.Unloadable:
            self._image = _LlvmImage(code, imports or {}, host)

    def address(self, symbol: str) -> int:
        return self._image.address(symbol)

    def keep_forever(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._image))


def source_of(kernel: Kernel) -> str:
    from lazyjit.backends.cpu.render import render  # a warm start never needs it

    return render(kernel, target.host())


class LoadedKernel:
    def __init__(
        self,
        name: str,
        source: Callable[[], str],
        kernel: Kernel | None,
        compiler: Compiler = _by_numba,
    ) -> None:
        start = perf_counter_ns()
        codes = map(target.host().code_of, diskcache.routines_in(kernel) if kernel else ())
        self._library = Library(f"{name} {diskcache.code_digest(codes)}", source, compiler)
        self.address = self._library.address("kernel")
        self.strip = ctypes.c_int64.from_address(self._library.address("strip")).value
        compiled = self._library.was_compiled
        metrics.counter("KernelCompile").add(compiled)
        if settings.current().cache_dir:
            metrics.counter("PersistentCacheMiss" if compiled else "PersistentCacheHit").add()
        if events.wanted():
            end = perf_counter_ns()
            events.emit(events.KernelBuilt(name, "compiled" if compiled else "disk", start, end))


_kernels: LRUCache[str, LoadedKernel] = LRUCache(KERNELS_IN_MEMORY)


def load_named(name: str, source: Callable[[], str], kernel: Kernel | None = None) -> LoadedKernel:
    """The kernel whose name says everything that shapes its source in this process."""
    loaded = _kernels.get(name)
    if loaded is None:
        loaded = LoadedKernel(name, source, kernel)
        metrics.counter("KernelEviction").add(len(_kernels) == _kernels.maxsize)
        _kernels[name] = loaded
    return loaded


def load(kernel: Kernel) -> LoadedKernel:
    return load_named(kernel.digest, lambda: source_of(kernel), kernel)


def clear() -> None:
    """Forget the kernels in memory."""
    _kernels.clear()
