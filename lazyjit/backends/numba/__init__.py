"""The Numba backend: the scheduler's kernels as Python source, compiled by Numba's public API.

Most of its modules import Numba, so they wait until a graph needs them.
"""

from __future__ import annotations

from lazyjit.backends.interface import Backend, Program, Scheduler
from lazyjit.backends.numba.machine import MACHINE
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel


class NumbaBackend(Backend):
    stages = ("python", "llvm", "assembly")
    falls_back = True

    def prepare(self, graph: Graph, schedule: Scheduler) -> Program:
        from lazyjit.backends.numba.program import NumbaProgram

        return NumbaProgram(schedule(graph, MACHINE))

    def listings(self, kernel: Kernel) -> dict[str, str]:
        from lazyjit.backends.numba import kernels

        return kernels.listings(kernel)


BACKEND = NumbaBackend()
