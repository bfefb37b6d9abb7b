"""The CUDA backend: the scheduler's kernels as `numba.cuda` functions.

Importing it imports neither Numba nor a driver: the first use of the device does.
"""

from __future__ import annotations

from lazyjit.backends.cuda import arrays, kernels
from lazyjit.backends.cuda.arrays import to_host, upload_ahead
from lazyjit.backends.cuda.device import CudaUnavailableError
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.host_maps import with_host_calls
from lazyjit.backends.cuda.probe import status
from lazyjit.backends.cuda.program import CudaProgram
from lazyjit.backends.interface import Backend, Scheduler
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel

__all__ = ["BACKEND", "CudaUnavailableError", "status", "to_host", "upload_ahead"]


class _CudaBackend(Backend):
    stages = ("cuda", "ptx")
    memory = arrays

    def prepare(self, graph: Graph, schedule: Scheduler) -> CudaProgram:
        return CudaProgram(with_host_calls(graph), schedule, open_device())

    def listings(self, kernel: Kernel) -> dict[str, str]:
        return kernels.listings(kernel, open_device())

    def describe(self) -> dict[str, str]:
        return {"cuda": status()}


BACKEND = _CudaBackend()
