"""A real GPU, through `numba.cuda` and the driver's bindings."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.cudadrv.driver import CudaAPIError

from lazyjit.backends.cuda import ptx
from lazyjit.backends.cuda.device import OUR_STREAM, CudaUnavailableError
from lazyjit.backends.cuda.layout import Geometry, Layout
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.cuda.writer import Source
from lazyjit.ir.scalar import DType

# With this many blocks for each that fits at once, the last ones idle the GPU for a few percent.
WAVES = 16


def geometry(multiprocessors: int, threads_each: int) -> Geometry:
    return Geometry(ptx.WARP, ptx.BLOCK, multiprocessors * threads_each, WAVES)


def _checked(returned: tuple[Any, ...]) -> Any:
    """What a driver call gave beside its status."""
    code, *values = returned
    if code != driver.CUresult.CUDA_SUCCESS:
        raise CudaAPIError(code, f"the CUDA driver reports {code.name}")
    return values[0] if values else None


class Gpu:
    simulated = False

    def __init__(self) -> None:
        try:
            device = cuda.get_current_device()
        except Exception as error:  # each layer under Numba has its own error for a missing driver
            cause = " ".join(str(error).split())
            raise CudaUnavailableError(
                f'backend="cuda" needs an NVIDIA GPU and its driver ({cause}). '
                'Check that nvidia-smi lists one, or use backend="cpu".'
            ) from error
        self.number: int = device.id
        name = device.name if isinstance(device.name, str) else device.name.decode()
        self.name = "{}, compute capability {}.{}".format(name, *device.compute_capability)
        self.geometry = geometry(device.MULTIPROCESSOR_COUNT, device.MAX_THREADS_PER_MULTIPROCESSOR)
        self.capacity: int = _checked(driver.cuDeviceTotalMem(self.number))
        # Numba's own streams would take turns with the default stream.
        self._side = _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def active(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = cuda.gpus[self.number]
        return context

    def allocate(self, size: int) -> tuple[Any, int]:
        try:
            owner = cuda.device_array(size, np.uint8)
        except CudaAPIError as error:
            if error.code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise MemoryError(f"the GPU has no room for {size:,} more bytes") from error
            raise
        return owner, owner.__cuda_array_interface__["data"][0]

    def upload(self, address: int, host: int, size: int, aside: bool = False) -> None:
        if not aside:
            _checked(driver.cuMemcpyHtoD(address, host, size))
            return
        self.order(OUR_STREAM, int(self._side))  # kernels may still use this memory's last contents
        _checked(driver.cuMemcpyHtoDAsync(address, host, size, self._side))
        _checked(driver.cuStreamSynchronize(self._side))

    def download(self, host: int, address: int, size: int) -> None:
        _checked(driver.cuMemcpyDtoH(host, address, size))

    def order(self, first: int, second: int) -> None:
        event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            _checked(driver.cuEventRecord(event, first))
            _checked(driver.cuStreamWaitEvent(second, event, 0))
        finally:
            _checked(driver.cuEventDestroy(event))

    def synchronize(self) -> None:
        _checked(driver.cuStreamSynchronize(OUR_STREAM))

    def compile(self, source: Source, parameters: Sequence[Parameter]) -> Any:
        return ptx.for_current_device(source, parameters)

    def ptx(self, compiled: Any) -> str:
        return "\n".join(compiled.inspect_asm().values())

    def launcher(self, compiled: Any, layout: Layout) -> Callable[..., None]:
        with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
            launch: Callable[..., None] = compiled[layout.blocks, layout.threads]  # may be few
        return launch

    def pointer(self, address: int, dtype: DType, low: int, high: int) -> int:
        return address
