"""The CUDA backend's `DeviceMemory`, which this module implements."""

from __future__ import annotations

from inspect import getattr_static
from typing import Any

import numpy as np

from lazyjit.backends.cuda import callers
from lazyjit.backends.cuda.callers import Borrowed
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.memory import Mirror, Resident
from lazyjit.ir.casts import DTYPES

borrow, export, mirror = Borrowed, callers.export, Mirror


def try_borrow(value: object) -> Borrowed | None:
    if getattr_static(value, "__cuda_array_interface__", None) is None or isinstance(value, type):
        return None
    try:
        memory = Borrowed(value)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None  # a tensor on the CPU, of a dtype that NumPy lacks, or that needs a gradient
    return memory if memory.dtype in DTYPES and memory.flags.aligned else None


def is_borrowed(value: object) -> bool:
    return isinstance(value, Borrowed)


def is_resident(value: object) -> bool:
    return isinstance(value, Resident)


def to_host(value: Any) -> Any:
    if isinstance(value, Mirror):
        return value.host
    if not hasattr(value, "__cuda_array_interface__"):
        return value
    device, array = open_device(), callers.memory_of(value)
    with device.active(), callers.in_turn([array], device):
        return array.read(device)


def from_host(host: np.ndarray, library: str) -> Any:
    if host.dtype not in DTYPES:
        return host
    device, strides = open_device(), np.empty_like(host).strides
    with device.active():
        made, array = callers.empty(library, host.shape, strides, host.dtype, device)
        with callers.in_turn([array], device):
            array.write(host, device)
    return made


def upload_ahead(host: np.ndarray) -> np.ndarray | Resident:
    device = open_device()
    if host.dtype not in DTYPES:
        return host
    with device.active():
        return Resident.copy_of(host if host.flags.forc else host.copy("K"), device, aside=True)
