"""The CPU backend: explicit-vector LLVM IR, compiled by Numba and run by a pool of threads."""

from __future__ import annotations

from lazyjit.backends import pages
from lazyjit.backends.cpu import loader, target
from lazyjit.backends.cpu.program import Program
from lazyjit.backends.cpu.width import LONGEST_KEPT_ROW
from lazyjit.backends.interface import Scheduler
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel
from lazyjit.ir.plan import Machine

# Neither number may depend on the thread count, for they decide the order of a sum.
MACHINE = Machine(
    LONGEST_KEPT_ROW, block_elements=16384, busy_grid=64, loops_in_lanes=True, clear=pages.CLEAR
)


class CpuBackend:
    def prepare(self, graph: Graph, schedule: Scheduler) -> Program:
        return Program(schedule(graph, MACHINE))

    def listings(self, kernel: Kernel) -> dict[str, str]:
        from lazyjit.backends.cpu import compiler  # Numba takes long to import

        source = loader.source_of(kernel)
        return {"llvm": source, "assembly": compiler.assembly(source, target.host())}


BACKEND = CpuBackend()
