"""Open this process's device: the GPU, or Numba's simulator."""

from __future__ import annotations

import os
from functools import cache
from importlib.metadata import version

from lazyjit.backends.cuda.device import CudaUnavailableError, Device


@cache
def open_device() -> Device:
    """The device of this process: the GPU that is current when it is first asked for."""
    try:
        version("numba-cuda")  # `numba.cuda` alone might be Numba's retired target
        from lazyjit.backends.cuda.gpu import Gpu
    except ImportError as error:
        raise CudaUnavailableError(
            f'backend="cuda" needs numba-cuda ({error}). '
            'In a checkout of lazyjit, pip install ".[cuda]" for CUDA 12, or ".[cuda13]" for 13.'
        ) from error
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
        from lazyjit.backends.cuda.simulator import Simulator

        return Simulator()
    return Gpu()
