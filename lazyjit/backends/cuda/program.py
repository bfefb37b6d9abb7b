"""Run a plan on a device: bring the inputs there, launch the steps, and hand back the results."""

from __future__ import annotations

import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import perf_counter_ns
from types import FrameType
from typing import Any

import numpy as np

from lazyjit import events
from lazyjit.backends.cuda import callers, products
from lazyjit.backends.cuda.device import Device
from lazyjit.backends.cuda.layout import stored_type
from lazyjit.backends.cuda.memory import DeviceArray, Mirror, Resident
from lazyjit.backends.cuda.pool import block_size
from lazyjit.backends.cuda.steps import CublasStep, DeviceStep, HostStep, KernelStep, Scalars, Slots
from lazyjit.backends.interface import Program, Scheduler
from lazyjit.ir.faults import Found
from lazyjit.ir.formula import part_types
from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Data
from lazyjit.ir.plan import Launch, LibraryCall, Plan, slot_reaches
from lazyjit.ir.scalar import Numeric
from lazyjit.ir.strides import Reach
from lazyjit.ir.versions import partly_written

_BYTE = np.dtype(np.uint8)
# Operations of an untiled product. At 20 billion a second, it ends before a watchdog acts.
MOST_WATCHED_WORK = 2**35


class CudaProgram(Program):
    """Takes NumPy arrays, `Mirror`s and anything with a `__cuda_array_interface__`.

    New results are of the caller's own type if any input is the caller's device array, NumPy
    arrays if all inputs are, and otherwise `Resident`s. All memory is taken before the first
    launch, so running out of it leaves every input as it was.
    """

    plan: Plan

    def __init__(self, graph: Graph, schedule: Scheduler, device: Device) -> None:
        self.plan = plan = schedule(graph, device.geometry.machine)
        self._device = device
        spans = slot_reaches(graph, plan)
        with device.active():
            self._steps = [_prepare(step, spans, device) for step in plan.steps]
        self._writes = list(plan.uninterruptible())
        data = [k for k, entry in enumerate(graph.entries) if entry.kind is Data]
        self._partly_written = [data.index(target) for target in partly_written(graph)]
        self._scratch = max((step.scratch for step in self._steps), default=0)
        self._cells, self._cell_sizes = _share_memory(plan, spans)
        self._part_types = [stored_type(part_types(dtype)[0]) for dtype in plan.parameters]

    def run(self, arrays: Sequence[Any], scalars: Sequence[Numeric]) -> list[Any]:
        plan, device = self.plan, self._device
        parts = [
            np.array([value], dtype).view(part).tolist()
            for value, dtype, part in zip(scalars, plan.parameters, self._part_types, strict=True)
        ]
        with device.active():
            slots = [self._bring(array) for array in arrays]
            made = self._allocate(slots)
            copies = (k for k in self._partly_written if isinstance(arrays[k], Mirror | np.ndarray))
            before = {slot: slots[slot].staged(device) for slot in copies}
            with callers.in_turn(slots, device):
                reports: list[Any] = self._launch(slots, parts)
            reports += self._read_flags(slots[-2])
            if all(isinstance(array, np.ndarray) for array in arrays):
                made = {slot: array.read(device) for slot, array in made.items()}
            for slot in plan.results:
                if slot not in made:
                    made[slot] = self._write_back(arrays[slot], slots[slot], before.get(slot))
        return [made[slot] for slot in plan.results] + reports

    def _bring(self, array: Any) -> DeviceArray:
        if isinstance(array, Mirror):
            return array.on(self._device)
        if isinstance(array, np.ndarray):
            return DeviceArray.copy_of(array, self._device)
        return callers.memory_of(array)

    def _allocate(self, slots: list[DeviceArray]) -> dict[int, Any]:
        """Add the buffers, flags and scratch memory to the slots. Gives each new result."""
        device = self._device
        library = next((a.library for a in slots if isinstance(a, callers.Borrowed)), None)
        cells = [DeviceArray.empty((size,), (1,), _BYTE, device) for size in self._cell_sizes]
        made: dict[int, Any] = {}
        for slot, buffer in enumerate(self.plan.buffers, len(slots)):
            layout = buffer.shape, buffer.strides, buffer.dtype
            if slot in self._cells:
                array = cells[self._cells[slot]].view(0, *layout)
            elif library is None:
                made[slot] = array = Resident.empty(*layout, device)
            else:
                made[slot], array = callers.empty(library, *layout, device)
            slots.append(array)
        slots.append(DeviceArray.empty((len(self.plan.flags),), (1,), _BYTE, device))
        if (zeros := np.zeros(len(self.plan.flags), _BYTE)).size:
            device.upload(slots[-1].address, zeros.ctypes.data, zeros.size)
        slots.append(DeviceArray.empty((self._scratch,), (1,), _BYTE, device))
        return made

    def _launch(self, slots: Slots, parts: Scalars) -> list[Found]:
        found, is_timed = list[Found](), bool(events.listeners)
        for numbers in self._writes:
            with _interrupts_deferred() if len(numbers) > 1 else nullcontext():
                for number in numbers:
                    with self._timing(number) if is_timed else nullcontext():
                        found += self._steps[number].run(slots, parts) or ()
        return found

    @contextmanager
    def _timing(self, number: int) -> Iterator[None]:
        self._device.synchronize()
        start = perf_counter_ns()
        yield
        self._device.synchronize()
        events.emit(events.StepRan(number, start, start, perf_counter_ns()))

    def _read_flags(self, flags: DeviceArray) -> list[bytes]:
        """Download the flags, waiting for the GPU: a warning must not come after the call."""
        host = np.empty(flags.shape, _BYTE)
        if host.size:
            self._device.download(host.ctypes.data, flags.address, host.size)
        return [host.tobytes()] if host.any() else []

    def _write_back(self, target: Any, copy: DeviceArray, before: np.ndarray | None) -> Any:
        host: np.ndarray = target.host if isinstance(target, Mirror) else target
        if before is not None:
            copy.read_changes_into(host, before, self._device)
        elif isinstance(host, np.ndarray):
            copy.read_into(host, self._device)
        return host


def _prepare(step: Launch | LibraryCall, spans: Sequence[Reach], device: Device) -> DeviceStep:
    if isinstance(step, Launch):
        return KernelStep(step, spans, device)
    if not step.call.primitive.is_matmul:
        return HostStep(step, device)
    if CublasStep.suits(step, device):
        return CublasStep(step)
    launch = products.as_launch(step)
    if device.geometry.has_watchdog and launch.work > MOST_WATCHED_WORK:
        return HostStep(step, device)
    return KernelStep(launch, spans, device)


def _share_memory(plan: Plan, spans: Sequence[Reach]) -> tuple[dict[int, int], list[int]]:
    """A cell for each temporary's slot, and the cells' sizes. Temporaries take turns in a cell."""
    cells: dict[int, int] = {}
    sizes: list[int] = []
    busy_until: list[int] = []
    by_size: defaultdict[int, list[int]] = defaultdict(list)
    for slot, buffer in sorted(enumerate(plan.buffers, plan.inputs), key=lambda b: b[1].first_step):
        if buffer.last_step is None:
            continue
        size = block_size(spans[slot].high)
        cell = next((c for c in by_size[size] if busy_until[c] < buffer.first_step), len(sizes))
        if cell == len(sizes):
            by_size[size].append(cell)
            sizes.append(size)
            busy_until.append(0)
        cells[slot], busy_until[cell] = cell, buffer.last_step
    return cells, sizes


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[tuple[int, FrameType | None]] = []
    signal.signal(signal.SIGINT, lambda number, frame: caught.append((number, frame)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
