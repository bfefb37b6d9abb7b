"""Turn a plan into tables for the compiled driver, and run them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from math import prod
from operator import call
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, metrics
from lazyjit.backends import threads
from lazyjit.backends.cpu import arena, library, width
from lazyjit.backends.cpu.native import allocator, driver, pool, runtime
from lazyjit.backends.cpu.native.driver import Job, Layout, Source
from lazyjit.ir.loops import Store
from lazyjit.ir.plan import Launch, LibraryCall, Plan, Window

# Times are estimates in nanoseconds, for one core.
_ADDITIONS_PER_NS = 24
_BYTES_PER_NS = 32
_CALL_NS = 20
BRIEF_NS = 5_000  # less is not worth releasing the GIL for
SHARE_NS = 3_000  # the least work that pays for a thread that is awake
WAKE_NS = 100_000  # the least work in a segment that pays for waking threads
SEGMENT_NS = 50_000_000  # Python gets a chance to handle Ctrl-C this often
MOST_CELLS = 4096  # a segment's addresses and scalars are on the stack

Stage = Callable[[Sequence[Any], list[Any], Sequence[Any], int], None]
_SOURCES = {"b": Source.BOOL, "i": Source.INTEGER, "u": Source.INTEGER}
_launched = metrics.counter("KernelLaunch")


def _duration(launch: Launch) -> int:
    return _CALL_NS + max(launch.work // _ADDITIONS_PER_NS, launch.traffic // _BYTES_PER_NS)


class Program:
    """A plan, ready to run.

    A run's *outputs* are its results and then, if there are temporaries, the block that holds
    them. All are allocated first, so that a `MemoryError` comes before any write.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        self._launches = len(launches)
        self._kernels = {x.kernel.digest: library.load(x.kernel) for x in launches}
        self._place_buffers()
        # Parameters that the driver cannot read are split into numbers that follow the others.
        split = [n for n, dtype in enumerate(plan.parameters) if dtype.char in "eFD"]
        self._split = {n: len(plan.parameters) + 2 * k for k, n in enumerate(split)}
        self._stages = list(self._cut_into_stages())
        self._is_brief = sum(map(_duration, launches)) < BRIEF_NS
        self._is_plain = self._is_brief and len(self._stages) == 1 and not split

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = self._allocate(arrays)
        _launched.value += self._launches
        if self._is_plain and not events.listeners:
            self._stages[0](arrays, outputs, scalars, 0)
        else:
            if self._split:
                scalars = [*scalars, *self._parts(scalars)]
            team = 0 if self._is_brief else threads.count()
            if events.listeners:
                self._run_timed(arrays, outputs, scalars, team)
            else:
                for stage in self._stages:
                    stage(arrays, outputs, scalars, team)
        if self._has_temporaries:
            del outputs[-1]
        return outputs

    def _parts(self, scalars: Sequence[Any]) -> Iterator[float]:
        for number in self._split:
            if self.plan.parameters[number].kind == "c":
                value = complex(scalars[number])
                yield from (value.real, value.imag)
            else:
                with np.errstate(over="ignore"):
                    bits = int(np.float16(scalars[number]).view(np.uint16))
                yield from (bits, 0)

    # Memory

    def _place_buffers(self) -> None:
        plan = self.plan
        buffers = dict(enumerate(plan.buffers, plan.inputs))
        self._places = {slot: (Source.INPUT, slot, 0) for slot in range(plan.inputs)}
        outputs: list[Layout | int] = []
        for number, slot in enumerate(plan.results):
            if slot < plan.inputs:
                outputs.append(slot)
            else:
                buffer = buffers.pop(slot)
                outputs.append(Layout(buffer.dtype, buffer.shape, buffer.strides))
                self._places[slot] = Source.OUTPUT, number, 0
        offsets, size = arena.pack(buffers)
        self._places |= {k: (Source.OUTPUT, len(plan.results), at) for k, at in offsets.items()}
        self._has_temporaries = bool(buffers)
        if buffers:
            outputs.append(Layout(np.dtype(np.uint8), (size,), (1,)))
        allocate = runtime().builtin("allocate", driver.allocation_table(outputs), held=outputs)
        self._allocate: Callable[[Sequence[Any]], Any] = allocate
        if max([size, *map(arena.size_of, plan.buffers)]) >= allocator.SMALLEST_POOLED:
            pooling = runtime().pooling
            self._allocate = lambda arrays: pooling.copy().run(allocate, arrays)

    def _view(self, window: Window, arrays: Sequence[Any], outputs: list[Any]) -> Any:
        source, number, start = self._places[window.slot]
        owner = (arrays, outputs)[source][number]
        offset = start + window.offset
        form = window.shape, window.strides, window.dtype
        if offset == 0 and form == (owner.shape, owner.strides, owner.dtype):
            return owner
        if owner.flags.forc:
            return np.ndarray(window.shape, window.dtype, owner, offset, window.strides)
        return np.asarray(_Borrowed(owner, offset, window))

    # Stages

    def _cut_into_stages(self) -> Iterator[Stage]:
        """Library calls, and segments: runs of launches with no Python between them."""
        pending: list[tuple[Launch, range]] = []
        time = cells = 0
        for step in self.plan.steps:
            if isinstance(step, LibraryCall):
                if pending:
                    yield self._segment(pending)
                    pending, time, cells = [], 0, 0
                yield partial(self._call, step)
                continue
            slices = self._slices(step)
            for units in slices:
                pending.append((step, units))
                time += _duration(step) // len(slices)
                cells += len(step.pointers) + len(step.scalars)
                if (time > SEGMENT_NS or cells > MOST_CELLS) and not step.continues:
                    yield self._segment(pending)
                    pending, time, cells = [], 0, 0
        if pending:
            yield self._segment(pending)

    def _units(self, launch: Launch) -> int:
        *outer, last = [1] + [launch.sizes[size.number] for size in launch.kernel.grid]
        return prod(outer) * -(-last // self._kernels[launch.kernel.digest].strip)

    def _slices(self, launch: Launch) -> list[range]:
        """A long launch is cut up, unless an interruption would leave an input half written."""
        units = self._units(launch)
        count = min(_duration(launch) // (4 * SEGMENT_NS), units // threads.MOST_THREADS)
        if count < 2 or any(
            launch.pointers[statement.address.pointer][0] < self.plan.inputs
            for statement in width.walk(launch.kernel.levels[-1])
            if isinstance(statement, Store)
        ):
            count = 1
        return [range(units * k // count, units * (k + 1) // count) for k in range(count)]

    def _segment(self, pieces: Sequence[tuple[Launch, range]]) -> Stage:
        cells: dict[tuple[Source, int], int] = {}
        jobs = []
        for launch, units in pieces:
            arguments = list(launch.sizes)
            for slot, offset in launch.pointers:
                source, number, start = self._places[slot]
                arguments += cells.setdefault((source, number), len(cells)), start + offset
            for (number, part), dtype in zip(launch.scalars, launch.kernel.scalars, strict=True):
                cell = (
                    _SOURCES.get(dtype.kind, Source.FLOAT),
                    self._split.get(number, number) + part,
                )
                arguments.append(cells.setdefault(cell, len(cells)))
            team = 1 if launch.kernel.ordered else min(_duration(launch) // SHARE_NS, len(units))
            if units:
                address = self._kernels[launch.kernel.digest].address
                jobs.append(
                    Job(address, units.start, units.stop, team, _duration(launch), arguments)
                )
        if sum(job.urgency for job in jobs if job.team > 1) >= WAKE_NS:
            jobs = [job._replace(urgency=pool.URGENT) for job in jobs]
        return runtime().builtin("launch", driver.launch_table(list(cells), jobs))

    def _call(self, step: LibraryCall, arrays: Sequence[Any], outputs: list[Any], *_: Any) -> None:
        views = [self._view(window, arrays, outputs) for window in (step.out, *step.operands)]
        with np.errstate(all="ignore"):
            step.call.function(*views, *step.call.settings)

    @cached_property
    def _single_steps(self) -> list[Stage]:
        return [
            self._segment([(step, range(self._units(step)))])
            if isinstance(step, Launch)
            else partial(self._call, step)
            for step in self.plan.steps
        ]

    def _run_timed(self, *arguments: Any) -> None:
        calls: list[Callable[[], Any]] = [perf_counter_ns]
        for number, step in enumerate(self.plan.steps):
            calls += partial(self._single_steps[number], *arguments), perf_counter_ns
            if not (isinstance(step, Launch) and step.continues):
                # No bytecode runs inside `map`, so Ctrl-C cannot part the steps of one write.
                times = list(map(call, calls))[::2]
                first = number + 2 - len(times)
                for k, (start, end) in enumerate(pairwise(times), first):
                    events.emit(events.StepRan(k, start, start, end))
                calls = [perf_counter_ns]


class _Borrowed:
    """A window on the memory of an array that has gaps, which therefore offers no buffer."""

    def __init__(self, owner: Any, offset: int, window: Window) -> None:
        self.owner = owner
        address, read_only = owner.__array_interface__["data"]
        self.__array_interface__ = {
            "version": 3,
            "data": (address + offset, read_only),
            "shape": window.shape,
            "strides": window.strides,
            "typestr": window.dtype.str,
        }
