"""Allocate a plan's memory, and run its segments and library calls."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from operator import call
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, metrics
from lazyjit.backends import arena, windows
from lazyjit.backends.interface import Program
from lazyjit.backends.numba import kernels, segments
from lazyjit.backends.numba.segments import Portion, Segment
from lazyjit.ir.plan import Launch, LibraryCall, Plan
from lazyjit.ir.scalar import DType

_CACHE_LINE = 64
_WORD_MASK = 2**64 - 1
_launched = metrics.counter("KernelLaunch")


def _half_bits(value: Any) -> int:
    with np.errstate(over="ignore"):
        return int(np.float16(value).view(np.uint16))


def _packing(dtype: DType, part: int) -> tuple[str, Callable[[Any], Any]]:
    """The format of a scalar's cell, and the number to put there."""
    match dtype.kind:
        case "b":
            return "Q", bool
        case "f":
            return ("Q", _half_bits) if dtype.itemsize == 2 else ("d", float)
        case "c":
            return "d", lambda value: complex(value).imag if part else complex(value).real
    return "Q", lambda value: int(value) & _WORD_MASK


class NumbaProgram(Program):
    """A plan, ready to run.

    A run's *owners* are its inputs, its new results and the block that holds its temporaries. All
    are allocated first, so that a `MemoryError` comes before any write. Its *cells* are words: a
    zero, the address of the flags and of each owner, and the scalars. The flags follow them.
    """

    plan: Plan

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        self.launches = len(launches)
        temporaries = dict(enumerate(plan.buffers, plan.inputs))
        made = [slot for slot in plan.results if slot >= plan.inputs]
        self._new = [temporaries.pop(slot) for slot in made]
        offsets, self._temporary_bytes = arena.pack(temporaries)
        # For each slot, its owner and its start in bytes.
        self._places = {slot: (k, 0) for k, slot in enumerate([*range(plan.inputs), *made])}
        owners = len(self._places) + bool(temporaries)
        self._places |= {slot: (owners - 1, offset) for slot, offset in offsets.items()}
        self._results = [self._places[slot][0] for slot in plan.results]

        parts = list(dict.fromkeys(chain.from_iterable(launch.scalars for launch in launches)))
        packings = [_packing(plan.parameters[number], part) for number, part in parts]
        self._scalars = [(k, convert) for (k, _), (_, convert) in zip(parts, packings, strict=True)]
        self._scalar_cells = {part: cell for cell, part in enumerate(parts, 2 + owners)}
        self._format = struct.Struct("Q" * (2 + owners) + "".join(code for code, _ in packings))
        self._no_flags = bytes(-(-len(plan.flags) // 8) * 8)
        self._cells = ctypes.c_int64 * ((self._format.size + len(self._no_flags)) // 8)

        self._steps = [self._portions(x) if isinstance(x, Launch) else x for x in plan.steps]
        self._stages = list(self._cut_into_stages())
        if all(isinstance(stage, Segment) and stage.is_brief for stage in self._stages):
            self.direct = self._direct

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        _launched.value += self.launches
        return self._run(arrays, scalars, bool(events.listeners))

    def _direct(self, *values: Any) -> list[Any]:
        return self._run(values[: self.plan.inputs], values[self.plan.inputs :], is_timed=False)

    def _run(self, arrays: Sequence[Any], scalars: Sequence[Any], is_timed: bool) -> list[Any]:
        owners = [*arrays, *[np.ndarray(x.shape, x.dtype, strides=x.strides) for x in self._new]]
        addresses = [owner.ctypes.data for owner in owners]
        if self._temporary_bytes:
            block = np.empty(self._temporary_bytes + _CACHE_LINE, np.uint8)
            address = block.ctypes.data
            skipped = -address % _CACHE_LINE
            owners.append(block[skipped:])
            addresses.append(address + skipped)
        cells, flags_at = self._cells(), self._format.size
        numbers = [convert(scalars[number]) for number, convert in self._scalars]
        flags_address = ctypes.addressof(cells) + flags_at
        self._format.pack_into(cells, 0, 0, flags_address, *addresses, *numbers)
        outputs = [owners[number] for number in self._results]
        if is_timed:
            self._run_timed(cells, owners, outputs)
        else:
            for stage in self._stages:
                if isinstance(stage, Segment):
                    stage.run(cells)
                else:
                    self._call_library(stage, owners, outputs)
        if (flags := bytes(cells)[flags_at:]) != self._no_flags:
            outputs.append(flags)
        return outputs

    def _portions(self, launch: Launch) -> list[Portion]:
        frame = [(0, size) for size in launch.sizes]
        for slot, offset in launch.pointers:
            owner, start = self._places.get(slot, (-1, 0))  # any other slot is the flags'
            frame.append((2 + owner, start + offset))
        frame += [(self._scalar_cells[part], 0) for part in launch.scalars]
        return segments.portions(launch, kernels.address_of(launch.kernel), frame, self.plan.inputs)

    def _cut_into_stages(self) -> Iterator[Segment | LibraryCall]:
        for _, run in groupby(self._steps, type):
            steps = list(run)
            yield from (step for step in steps if isinstance(step, LibraryCall))
            yield from segments.grouped(chain(*(x for x in steps if isinstance(x, list))))

    def _calls(
        self, stage: Segment | LibraryCall, cells: Any, owners: list[Any], outputs: list[Any]
    ) -> list[Callable[[], Any]]:
        if isinstance(stage, Segment):
            return stage.calls(cells)
        return [partial(self._call_library, stage, owners, outputs)]

    def _call_library(self, step: LibraryCall, owners: list[Any], outputs: list[Any]) -> None:
        views = []
        for window in (step.out, *step.operands):
            owner, start = self._places[window.slot]
            views.append(windows.view(window, owners[owner], start, owner < self.plan.inputs))
        outputs += step.run(views)

    @cached_property
    def _single_steps(self) -> list[Segment | LibraryCall]:
        return [Segment(step) if isinstance(step, list) else step for step in self._steps]

    def _run_timed(self, cells: Any, owners: list[Any], outputs: list[Any]) -> None:
        for numbers in self.plan.uninterruptible():
            calls: list[Callable[[], Any]] = [perf_counter_ns]
            for number in numbers:
                calls += self._calls(self._single_steps[number], cells, owners, outputs)
                calls.append(perf_counter_ns)
            # No bytecode runs inside `map`, so Ctrl-C cannot part the steps of one write.
            times = list(filter(None, map(call, calls)))
            for number, (start, end) in zip(numbers, pairwise(times), strict=True):
                events.emit(events.StepRan(number, start, start, end))
