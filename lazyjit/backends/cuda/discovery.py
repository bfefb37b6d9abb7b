"""Open this process's device: the GPU, or Numba's simulator."""

from lazyjit.backends.cuda.device import open_device

__all__ = ["open_device"]
