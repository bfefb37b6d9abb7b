"""Find out whether the backend works here, by compiling a kernel and running it."""

from __future__ import annotations

import numpy as np

from lazyjit import settings
from lazyjit.backends.cuda import render
from lazyjit.backends.cuda.device import CudaUnavailableError, Device
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.layout import lay_out
from lazyjit.backends.cuda.memory import DeviceArray
from lazyjit.ir.loops import Address, Constant, Kernel, Size, Store
from lazyjit.ir.plan import Launch

_EXPECTED = np.full(3, 7, np.int32)
_FILL = Constant(0, _EXPECTED.dtype, _EXPECTED[0].tobytes()), Store(Address(0, ((0, 1),)), (0,))
_KERNEL = Kernel(
    grid=(Size(0),),
    levels=((), _FILL),
    vector=True,
    ordered=False,
    pointers=(_EXPECTED.dtype,),
    sizes=1,
    scalars=(),
)
_LAUNCH = Launch(_KERNEL, ((0, 0),), _EXPECTED.shape, scalars=(), work=0, traffic=0, origins=())


def status() -> str:
    """One line on whether `backend="cuda"` can run here."""
    try:
        device = open_device()
    except CudaUnavailableError as error:
        return f"not available: {error}"
    try:
        _run_a_kernel(device)
    except Exception as error:  # the compiler's packages fail in many ways
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return f"not available: a trial kernel failed on {device.name} ({cause})"
    return device.name


def _run_a_kernel(device: Device) -> None:
    """Past the caches, which would hide a broken compiler."""
    with device.active(), settings.options(cache_dir=""):
        array = DeviceArray.copy_of(np.zeros_like(_EXPECTED), device)
        layout = lay_out(_LAUNCH, [array.span], device.geometry)
        source = render.render(_KERNEL, layout.form)
        kernel = device.compile(source, render.parameters(_KERNEL, layout.form))
        start = array.address
        pointer = device.pointer(start, array.dtype, start, start + _EXPECTED.nbytes)
        kernel.launch(layout, (pointer, *layout.integers, *layout.phases))
        if not np.array_equal(found := array.read(device), _EXPECTED):
            raise RuntimeError(f"it gave {found}, not {_EXPECTED}")
