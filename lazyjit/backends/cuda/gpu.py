"""A real GPU, through the driver's bindings. Numba is imported only to compile."""

from __future__ import annotations

import ctypes
import re
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from cuda.bindings import driver, nvjitlink

from lazyjit import settings
from lazyjit.backends import diskcache
from lazyjit.backends.cuda.device import OUR_STREAM, CudaUnavailableError
from lazyjit.backends.cuda.geometry import Geometry
from lazyjit.backends.cuda.layout import LaunchLayout
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.pysource.writer import FunctionText
from lazyjit.ir.scalar import DType

_CELL = 8  # bytes set aside for each argument of a kernel
_STATUS = driver.CUresult


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """What a function of the driver gives beside its status."""
    status, *values = function(*arguments)
    if status == _STATUS.CUDA_SUCCESS:
        return values[0] if values else None
    if status == _STATUS.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status == _STATUS.CUDA_ERROR_NOT_INITIALIZED:
        raise CudaUnavailableError(
            "CUDA cannot be used in a process that was forked after CUDA had started. "
            'Start workers with multiprocessing\'s "spawn" method.'
        )
    if status == _STATUS.CUDA_ERROR_LAUNCH_TIMEOUT:
        raise RuntimeError(
            "the display's watchdog stopped a kernel, and this process can no longer use CUDA. "
            'Use smaller arrays, a GPU that drives no display, or backend="cpu".'
        )
    raise RuntimeError(f"the CUDA driver's {function.__name__} failed with {status.name}")


class _Owner:
    """Stands for something of the driver's, which is given back with the last reference."""

    def __init__(self, context: Any, free: Callable[[Any], Any], handle: Any) -> None:
        weakref.finalize(self, _release, context, free, handle).atexit = False


def _release(context: Any, free: Callable[[Any], Any], handle: Any) -> None:
    # The garbage collector may call this on any thread, and has nobody to report a failure to.
    if driver.cuCtxPushCurrent(context)[0] == _STATUS.CUDA_SUCCESS:
        driver.cuStreamSynchronize(OUR_STREAM)
        free(handle)
        driver.cuCtxPopCurrent()


class Gpu:
    """It works in the device's primary context, which CuPy, PyTorch, JAX and Numba share."""

    simulated = False

    def __init__(self) -> None:
        try:
            _call(driver.cuInit, 0)
            in_use = int(_call(driver.cuCtxGetCurrent))
            self.number = int(_call(driver.cuCtxGetDevice)) if in_use else 0
            handle = _call(driver.cuDeviceGet, self.number)
            self.context = _call(driver.cuDevicePrimaryCtxRetain, handle)
        except (OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise CudaUnavailableError(
                f'backend="cuda" needs an NVIDIA GPU and its driver ({cause}). '
                'Check that nvidia-smi lists one, or use backend="cpu".'
            ) from error

        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(driver.cuDeviceGetAttribute, code, handle))

        self.capability = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        model = _call(driver.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
        self.name = "{}, compute capability {}.{}".format(model, *self.capability)
        resident = attribute("MULTIPROCESSOR_COUNT") * attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        self.geometry = Geometry(resident, has_watchdog=bool(attribute("KERNEL_EXEC_TIMEOUT")))
        self.capacity: int = _call(driver.cuDeviceTotalMem, handle)
        self._compiler = version("numba-cuda")
        with self.active():  # an ordinary stream would take turns with ours
            self._side = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    @contextmanager
    def active(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self.context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def allocate(self, size: int) -> tuple[Any, int]:
        try:
            pointer = _call(driver.cuMemAlloc, size)
        except MemoryError:
            raise MemoryError(f"the GPU has no room for {size:,} more bytes") from None
        return _Owner(self.context, driver.cuMemFree, pointer), int(pointer)

    def upload(self, address: int, host: int, size: int, aside: bool = False) -> None:
        if not aside:
            _call(driver.cuMemcpyHtoD, address, host, size)
            return
        self.order(OUR_STREAM, int(self._side))  # kernels may still use this memory's last contents
        _call(driver.cuMemcpyHtoDAsync, address, host, size, self._side)
        _call(driver.cuStreamSynchronize, self._side)

    def download(self, host: int, address: int, size: int) -> None:
        _call(driver.cuMemcpyDtoH, host, address, size)

    def order(self, first: int, second: int) -> None:
        event = _call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            _call(driver.cuEventRecord, event, first)
            _call(driver.cuStreamWaitEvent, second, event, 0)
        finally:
            driver.cuEventDestroy(event)

    def synchronize(self) -> None:
        _call(driver.cuStreamSynchronize, OUR_STREAM)

    def compile(self, source: FunctionText, parameters: Sequence[Parameter]) -> _GpuKernel:
        folder = settings.current().cache_dir
        generator = [diskcache.generator_digest(package) for package in ("cuda", "pysource")]
        toolkit = nvjitlink.version()  # a driver may refuse the code of a newer one
        key = repr((source.digest, parameters, self.capability, self._compiler, toolkit, generator))
        if folder and (entry := diskcache.read(folder, key)):
            text, _, cubin = entry.partition(b"\0")
            return _GpuKernel(self, text.decode(), cubin, parameters, was_compiled=False)
        from lazyjit.backends.cuda import compiler  # Numba takes long to import

        ptx = compiler.ptx(source, parameters, self.capability)
        cubin = compiler.cubin(ptx, self.capability)
        if folder:
            diskcache.write(folder, key, ptx.encode() + b"\0" + cubin)
        return _GpuKernel(self, ptx, cubin, parameters, was_compiled=True)

    def pointer(self, address: int, dtype: DType, low: int, high: int) -> int:
        return address


class _GpuKernel:
    """A loaded kernel. Its arguments are packed by one call, not one by one as Numba's are."""

    def __init__(
        self, gpu: Gpu, ptx: str, cubin: bytes, parameters: Sequence[Parameter], was_compiled: bool
    ) -> None:
        self.ptx, self.was_compiled = ptx, was_compiled
        module = _call(driver.cuModuleLoadData, cubin)
        self._owner = _Owner(gpu.context, driver.cuModuleUnload, module)
        (name,) = re.findall(r"\.entry (\w+)", ptx)
        self._handle = _call(driver.cuModuleGetFunction, module, name.encode())
        self._format = struct.Struct("".join(map(_cell_format, parameters)))
        self._cells = (ctypes.c_uint64 * len(parameters))()
        first = ctypes.addressof(self._cells)
        addresses = range(first, first + ctypes.sizeof(self._cells), _CELL)
        self._addresses = (ctypes.c_void_p * len(parameters))(*addresses)
        self._stream = driver.CUstream(OUR_STREAM)
        self._packing = threading.Lock()  # the driver has copied the cells when a launch returns

    def launch(self, layout: LaunchLayout, arguments: Sequence[Any]) -> None:
        shape, addresses = (layout.blocks, 1, 1, *layout.threads), ctypes.addressof(self._addresses)
        with self._packing:
            self._format.pack_into(self._cells, 0, *arguments)
            _call(driver.cuLaunchKernel, self._handle, *shape, 0, self._stream, addresses, 0)


def _cell_format(parameter: Parameter) -> str:
    code = "Q" if parameter.is_pointer else parameter.dtype.char
    return code + "x" * (_CELL - struct.calcsize(code))
