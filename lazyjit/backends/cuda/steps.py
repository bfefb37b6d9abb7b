"""A plan's steps, made ready for a device: kernel launches, matrix products and host calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from importlib import import_module

import numpy as np

from lazyjit import metrics
from lazyjit.backends.cuda import callers, kernels
from lazyjit.backends.cuda.atomics import word_type
from lazyjit.backends.cuda.device import Device
from lazyjit.backends.cuda.layout import lay_out
from lazyjit.backends.cuda.memory import DeviceArray
from lazyjit.ir.faults import Found
from lazyjit.ir.plan import Launch, LibraryCall, Window
from lazyjit.ir.strides import Reach

Slots = Sequence[DeviceArray]  # the plan's, and then the scratch memory
Scalars = Sequence[list[float]]  # the parts of each of the graph's parameters

_LAUNCHES = metrics.counter("KernelLaunch")
_CUBLAS_TYPES = frozenset(map(np.dtype, "fdFD"))


class DeviceStep(ABC):
    scratch = 0  # bytes

    @abstractmethod
    def run(self, slots: Slots, parts: Scalars) -> Sequence[Found] | None:
        """Gives the faults of a call on the host."""


class KernelStep(DeviceStep):
    def __init__(self, launch: Launch, spans: Sequence[Reach], device: Device) -> None:
        self._device, self._scalars = device, launch.scalars
        self._layout = layout = lay_out(launch, spans, device.geometry)
        self._function = kernels.compiled(launch.kernel, layout.form, device)
        self.scratch = layout.scratch

    def run(self, slots: Slots, parts: Scalars) -> None:
        layout, pointer = self._layout, self._device.pointer
        arguments = []
        for slot, offset, dtype in layout.pointers:
            start, (low, high) = slots[slot].address, slots[slot].span
            arguments.append(pointer(start + offset, dtype, start + low, start + high))
        for slot, offset, dtype in layout.words:
            start, (low, high) = slots[slot].address, slots[slot].span
            word = word_type(dtype)
            skew = (start + offset) % word.itemsize
            # An element's word never leaves the allocation, which is made of whole words.
            low, high = low - (start + low) % word.itemsize, high + -(start + high) % word.itemsize
            arguments.append(pointer(start + offset - skew, word, start + low, start + high))
            arguments.append(skew // dtype.itemsize)
        scalars = [parts[number][part] for number, part in self._scalars]
        for phase in layout.phases:
            self._function.launch(layout, (*arguments, *layout.integers, phase, *scalars))
            _LAUNCHES.value += 1


def view(window: Window, slots: Slots) -> DeviceArray:
    return slots[window.slot].view(window.offset, window.shape, window.strides, window.dtype)


class HostStep(DeviceStep):
    """A library call that has no GPU form."""

    def __init__(self, step: LibraryCall, device: Device) -> None:
        self._step, self._device = step, device
        self._count = metrics.counter(f"numpy::{step.call.primitive.name}")

    def run(self, slots: Slots, parts: Scalars) -> Sequence[Found]:
        step, device = self._step, self._device
        self._count.add()
        out = np.empty(step.out.shape, step.out.dtype)
        operands = [view(window, slots).read(device) for window in step.operands]
        found = step.run([out, *operands])
        view(step.out, slots).write(out, device)
        return found


class CublasStep(DeviceStep):
    """A matrix product, by cuBLAS through CuPy."""

    def __init__(self, step: LibraryCall) -> None:
        self._step = step

    @staticmethod
    def suits(step: LibraryCall, device: Device) -> bool:
        return step.out.dtype in _CUBLAS_TYPES and not device.simulated and _has_cublas()

    def run(self, slots: Slots, parts: Scalars) -> None:
        cupy, step = import_module("cupy"), self._step
        with cupy.cuda.Stream.null:
            out, a, b = (callers.as_cupy(view(w, slots)) for w in (step.out, *step.operands))
            cupy.matmul(a, b, out=out)


@cache
def _has_cublas() -> bool:
    try:
        return import_module("cupy").cuda.cublas is not None  # CuPy loads it only when asked
    except ImportError:  # either is absent, or built for another CUDA
        return False
