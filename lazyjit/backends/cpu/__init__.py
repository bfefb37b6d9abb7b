"""The CPU backend: explicit-vector LLVM IR, compiled by Numba and run by a pool of threads.

Its modules wait until a graph needs them, and llvmlite until something has to be compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from lazyjit.backends.cpu.machine import MACHINE
from lazyjit.backends.interface import Backend, Program, Scheduler
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel


@cache
def _procedure_loader() -> Callable[[Any], Callable[[int], int]] | None:
    from lazyjit.backends.cpu import support

    if support.refusal():
        return None
    from lazyjit.backends.cpu import procedures

    return procedures.load


class CpuBackend(Backend):
    stages = ("llvm", "assembly")
    falls_back = True
    substitute = "numba"

    def check(self) -> None:
        from lazyjit.backends.cpu import native

        native.runtime()

    def prepare(self, graph: Graph, schedule: Scheduler) -> Program:
        from lazyjit.backends.cpu.program import CpuProgram

        return CpuProgram(schedule(graph, MACHINE))

    def array_guard(self, *args: Any, **kwargs: Any) -> Callable[..., bool]:
        from lazyjit.backends.cpu import native

        return native.array_guard(*args, **kwargs)

    def procedure_loader(self) -> Callable[[Any], Callable[[int], int]] | None:
        return _procedure_loader()

    def listings(self, kernel: Kernel) -> dict[str, str]:
        from lazyjit.backends.cpu import compiler, loader, target

        source = loader.source_of(kernel)
        return {"llvm": source, "assembly": compiler.assembly(source, target.host())}

    def describe(self) -> dict[str, str]:
        from lazyjit.backends.cpu import target

        host = target.host()
        features = sorted(name[1:] for name in host.features.split(",") if name.startswith("+"))
        return {
            "cpu": f"{host.cpu}, {8 * host.register_bytes}-bit vectors",
            "features": " ".join(features) or "those of that processor",
        }


BACKEND = CpuBackend()
