"""What the backend needs of a device: a GPU, or Numba's simulator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from lazyjit.backends.cuda.geometry import Geometry
from lazyjit.backends.cuda.layout import LaunchLayout
from lazyjit.backends.cuda.render import Parameter
from lazyjit.backends.pysource.writer import FunctionText
from lazyjit.ir.scalar import DType

# Everything runs on the legacy default stream, which the array interface numbers 1. Being in
# order, its work may reuse memory without waiting.
OUR_STREAM = 1


class CudaUnavailableError(RuntimeError):
    """The `cuda` extra, the driver or a GPU is missing."""


class DeviceKernel(Protocol):
    """A kernel on a device, for as long as this object lives."""

    @property
    def ptx(self) -> str | None: ...

    @property
    def was_compiled(self) -> bool:
        """If not, it came from the disk cache."""
        ...

    def launch(self, layout: LaunchLayout, arguments: Sequence[Any]) -> None: ...


class Device(Hashable, Protocol):
    """Addresses are plain integers. The other methods are called while it is `active`."""

    name: str
    number: int
    geometry: Geometry
    capacity: int  # bytes of memory
    simulated: bool

    def active(self) -> AbstractContextManager[Any]: ...

    def allocate(self, size: int) -> tuple[Any, int]:
        """The owner of new memory, and its address. May raise `MemoryError`."""
        ...

    def upload(self, address: int, host: int, size: int, aside: bool = False) -> None:
        """`aside`, the copy does not hold up the kernels that are launched meanwhile."""
        ...

    def download(self, host: int, address: int, size: int) -> None: ...

    def order(self, first: int, second: int) -> None:
        """Make stream `second` wait for the work now in stream `first`."""
        ...

    def synchronize(self) -> None: ...

    def compile(self, source: FunctionText, parameters: Sequence[Parameter]) -> DeviceKernel: ...

    def pointer(self, address: int, dtype: DType, low: int, high: int) -> Any:
        """The kernel argument for an address, in an array that lies from `low` up to `high`."""
        ...
