"""Move arrays between the host and the device, for the layers above the backend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazyjit.backends.cuda import callers
from lazyjit.backends.cuda.device import Device
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.memory import DeviceArray, HostArray, Mirror, Resident
from lazyjit.ir.casts import DTYPES


def to_host(value: Any) -> Any:
    """A device array's values in a new NumPy array. Anything else is returned as it is."""
    if isinstance(value, Mirror):
        return value.host
    if not hasattr(value, "__cuda_array_interface__"):
        return value
    with _using(value) as (array, device):
        return array.read(device)


def from_host(host: HostArray, library: str) -> Any:
    """A copy in a device array of that library, if its dtype has a device form."""
    if host.dtype not in DTYPES:
        return host
    device, strides = open_device(), np.empty_like(host).strides
    with device.active():
        made, array = callers.empty(library, host.shape, strides, host.dtype, device)
        with callers.in_turn([array], device):
            array.write(host, device)
    return made


def upload_ahead(host: HostArray) -> HostArray | Resident:
    """Upload on a side stream, while kernels run. Functions of the copy return NumPy arrays."""
    device = open_device()
    if host.dtype not in DTYPES:
        return host
    with device.active():
        return Resident.copy_of(host if host.flags.forc else host.copy("K"), device, aside=True)


@contextmanager
def _using(exporter: Any) -> Iterator[tuple[DeviceArray, Device]]:
    device, array = open_device(), callers.borrow(exporter)
    with device.active(), callers.in_turn([array], device):
        yield array, device
