"""Turn a plan into tables for the compiled driver, and run them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from operator import call
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, metrics
from lazyjit.backends import arena, threads, windows
from lazyjit.backends.cpu import loaded_steps, pipelines, tiling
from lazyjit.backends.cpu.loaded_steps import LoadedStep
from lazyjit.backends.cpu.native import allocator, driver, pool, runtime
from lazyjit.backends.cpu.native.driver import ArraySpec, CellKind, Job
from lazyjit.backends.interface import Program
from lazyjit.ir.footprints import accesses_of
from lazyjit.ir.plan import Launch, LibraryCall, Plan
from lazyjit.ir.scalar import Numeric

# Times are estimates in nanoseconds, for one core.
BRIEF_NS = 10_000  # less is not worth the calls that release the GIL and share it out
SHARE_NS = 3_000  # the least work that pays for a thread that is awake
WAKE_NS = 100_000  # the least work in a segment that pays for waking threads
SEGMENT_NS = 50_000_000  # Python gets a chance to handle Ctrl-C this often
MOST_SLICES = 1024  # a launch that needs more may well be too large to allocate
MOST_CELLS = 4096  # a segment's addresses and scalars are on the stack
MOST_STACKED_BYTES = 2**15  # of a brief plan's temporaries

Stage = Callable[..., None]  # of the outputs, a number of threads, the inputs and the scalars
Piece = tuple[LoadedStep, range]
_SCALAR_CELLS = {"b": CellKind.BOOL, "i": CellKind.INTEGER, "u": CellKind.INTEGER}
_launched = metrics.counter("KernelLaunch")


def _library_stage(step: LibraryCall, places: Mapping[int, tuple[CellKind, int, int]]) -> Stage:
    placed = [(window, *places[window.slot]) for window in (step.out, *step.operands)]

    def call(outputs: list[Any], _: int, *inputs: Any) -> None:
        views = []
        for window, kind, number, start in placed:
            is_input = kind == CellKind.INPUT
            owner = (inputs if is_input else outputs)[number]
            views.append(windows.view(window, owner, start, is_input))
        outputs += step.run(views)

    return call


def _written(step: LoadedStep) -> list[int]:
    if step.pipeline:
        return [slot for member in step.pipeline.steps for slot in _written(member)]
    if step.launch is None:
        return [step.pointers[0][0]]
    return [access.slot for access in accesses_of(step.launch) if access.writes]


def _tiled(phase: tiling.TilePhase, pieces: Sequence[Piece], jobs: Sequence[Job]) -> Job:
    """One job whose units are the tiles of a phase."""

    @cache
    def by_positions(number: int) -> tuple[list[int], int]:
        """Arguments under which units never span positions, and the units in a position."""
        step, job = pieces[number][0], jobs[number]
        assert step.launch is not None
        first, *others = step.launch.kernel.grid
        return [*job.arguments[:-1], 1], step.units // step.sizes[first.number] if others else 1

    def job(part: tiling.Part) -> Job:
        whole, positions = jobs[part.launch], part.points
        if positions is None:
            return whole
        arguments, units = by_positions(part.launch)
        return Job(whole.kernel, positions.start * units, positions.stop * units, 1, 0, arguments)

    arguments = driver.tiles_arguments([list(map(job, parts)) for parts in phase])
    return Job(runtime().tiles, 0, len(phase), len(phase), WAKE_NS, arguments)


class CpuProgram(Program):
    """A plan, ready to run.

    A run's *outputs* are its results and then, if there are temporaries, the block that holds
    them. All are allocated first, so that a `MemoryError` comes before any write. Stages add
    their reports of faults at the end. Only a brief plan has a `direct` entry.
    """

    plan: Plan

    def __init__(self, plan: Plan) -> None:
        runtime()  # it may refuse this NumPy, and only now can the caller still fall back
        self.plan = plan
        self.launches = sum(isinstance(step, Launch) for step in plan.steps)
        self._steps = list(loaded_steps.load(plan))
        self._place_buffers()
        # Parameters that the driver cannot read are split into numbers that follow the others.
        split = [n for n, dtype in enumerate(plan.parameters) if dtype.char in "eFD"]
        self._split = {n: len(plan.parameters) + 2 * k for k, n in enumerate(split)}
        compiled = [step for step in self._steps if isinstance(step, LoadedStep)]
        self._is_brief = sum(step.nanoseconds for step in compiled) < BRIEF_NS
        is_plain = len(compiled) == len(plan.steps) and not split
        fits = self._block_bytes <= MOST_STACKED_BYTES
        self.direct = self._direct(compiled) if self._is_brief and is_plain and fits else None
        self._stages = [] if self.direct else self._cut_into_stages()

    def run(self, arrays: Sequence[np.ndarray], scalars: Sequence[Numeric]) -> list[Any]:
        _launched.value += self.launches
        is_timed = bool(events.listeners)
        if self.direct and not is_timed:
            return self.direct(*arrays, *scalars)
        outputs = self._allocate(*arrays)
        team = 0 if self._is_brief else threads.count()
        arguments = outputs, team, *arrays, *scalars, *(self._split and self._parts(scalars))
        if is_timed:
            self._run_timed(*arguments)
        else:
            for stage in self._stages:
                stage(*arguments)
        if self._block_bytes:
            del outputs[len(self.plan.results)]
        return outputs

    def _parts(self, scalars: Sequence[Numeric]) -> Iterator[float]:
        for number in self._split:
            if self.plan.parameters[number].kind == "c":
                value = complex(scalars[number])
                yield from (value.real, value.imag)
            else:
                with np.errstate(over="ignore"):
                    bits = int(np.array(scalars[number], np.float16).view(np.uint16))
                yield from (bits, 0)

    # Memory

    def _place_buffers(self) -> None:
        plan = self.plan
        buffers = dict(enumerate(plan.buffers, plan.inputs))
        self._places = {slot: (CellKind.INPUT, slot, 0) for slot in range(plan.inputs)}
        self._results: list[ArraySpec | int] = []
        for number, slot in enumerate(plan.results):
            if slot < plan.inputs:
                self._results.append(slot)
            else:
                buffer = buffers.pop(slot)
                self._results.append(ArraySpec(buffer.dtype, buffer.shape, buffer.strides))
                self._places[slot] = CellKind.OUTPUT, number, 0
        self._places[plan.inputs + len(plan.buffers)] = CellKind.FLAGS, -(-len(plan.flags) // 8), 0
        offsets, self._block_bytes = arena.pack(buffers)
        self._places |= {k: (CellKind.OUTPUT, len(plan.results), at) for k, at in offsets.items()}
        sizes = dict(enumerate(map(arena.size_of, plan.buffers), plan.inputs))
        self._rooms = {
            slot: tiling.Room((source, number), start, start + sizes.get(slot, 0))
            for slot, (source, number, start) in self._places.items()
        }

    @cached_property
    def _allocate(self) -> Callable[..., list[Any]]:
        size, outputs = self._block_bytes, list(self._results)
        if size:
            outputs.append(ArraySpec(np.dtype(np.uint8), (size,), (1,)))
        table = driver.allocation_table(self.plan.inputs, outputs)
        allocate = runtime().builtin("allocate", table, held=outputs)
        if max([size, *map(arena.size_of, self.plan.buffers)]) < allocator.SMALLEST_POOLED:
            return allocate
        pooling = runtime().pooling
        return lambda *arrays: pooling.copy().run(allocate, *arrays)

    # Stages

    def _direct(self, steps: Sequence[LoadedStep]) -> Callable[..., list[Any]]:
        cells, jobs = self._tables([(step, range(step.units)) for step in steps])
        block, stack = (CellKind.OUTPUT, len(self._results)), (CellKind.STACK, self._block_bytes)
        table = driver.direct_table(
            driver.allocation_table(self.plan.inputs, self._results),
            driver.launch_table([stack if cell == block else cell for cell in cells], jobs),
        )
        return runtime().builtin("direct", table, held=(self._results, steps))

    def _cut_into_stages(self) -> list[Stage]:
        """Library calls, and segments: runs of launches with no Python between them."""
        runs: list[list[Piece] | LibraryCall] = []
        time = cells = 0
        is_open = False
        for step in pipelines.joined(self._steps, self.plan, self._rooms, threads.available()):
            if isinstance(step, LibraryCall):
                runs.append(step)
                is_open = False
                continue
            slices = self._slices(step)
            for units in slices:
                if not is_open:
                    pending: list[Piece] = []
                    runs.append(pending)
                    time = cells = 0
                pending.append((step, units))
                time += step.nanoseconds // len(slices)
                cells += len(step.pointers) + (len(step.launch.scalars) if step.launch else 0)
                has_room = time <= SEGMENT_NS and cells <= MOST_CELLS
                is_open = has_room or bool(step.launch and step.launch.continues)
        return list(map(self._stage, runs))

    def _slices(self, step: LoadedStep) -> list[range]:
        """Cut a long launch up for Ctrl-C, unless that could leave an input half written."""
        wanted = min(step.nanoseconds // (4 * SEGMENT_NS), MOST_SLICES)
        count = min(wanted, step.units // threads.MOST_THREADS)
        if count < 2 or any(slot < self.plan.inputs for slot in _written(step)):
            count = 1
        return [range(step.units * k // count, step.units * (k + 1) // count) for k in range(count)]

    def _tables(self, pieces: Sequence[Piece]) -> tuple[list[tuple[CellKind, int]], list[Job]]:
        cells: dict[tuple[CellKind, int], int] = {}
        pieces = [(step, units) for step, units in pieces if units]
        jobs = [self._job(step, units, cells) for step, units in pieces]
        whole = [step.launch if len(units) == step.units else None for step, units in pieces]
        jobs = [
            jobs[item] if isinstance(item, int) else _tiled(item, pieces, jobs)
            for item in tiling.arrange(whole, self._rooms, threads.available())
        ]
        if sum(job.urgency for job in jobs if job.team > 1) >= WAKE_NS:
            jobs = [job._replace(urgency=pool.URGENT) for job in jobs]
        return list(cells), jobs

    def _job(self, step: LoadedStep, units: range, cells: dict[tuple[CellKind, int], int]) -> Job:
        arguments, time = list(step.sizes), step.nanoseconds
        for slot, offset in step.pointers:
            source, number, start = self._places[slot]
            arguments += cells.setdefault((source, number), len(cells)), start + offset
        team = min(time // SHARE_NS, len(units))
        if pipeline := step.pipeline:
            jobs = [self._job(member, range(member.units), cells) for member in pipeline.steps]
            arguments = pipelines.arguments(pipeline, jobs, len(cells))
        if launch := step.launch:
            for (number, part), dtype in zip(launch.scalars, launch.kernel.scalars, strict=True):
                place = self.plan.inputs + self._split.get(number, number) + part
                cell = _SCALAR_CELLS.get(dtype.kind, CellKind.FLOAT), place
                arguments.append(cells.setdefault(cell, len(cells)))
            arguments.append(step.kernel.strip)
            team = 1 if launch.kernel.ordered else team
        return Job(step.kernel.address, units.start, units.stop, team, time, arguments)

    def _stage(self, run: Sequence[Piece] | LibraryCall) -> Stage:
        if isinstance(run, LibraryCall):
            return _library_stage(run, self._places)
        return runtime().builtin("launch", driver.launch_table(*self._tables(run)))

    @cached_property
    def _single_steps(self) -> list[Stage]:
        return [
            self._stage([(step, range(step.units))] if isinstance(step, LoadedStep) else step)
            for step in self._steps
        ]

    def _run_timed(self, *arguments: Any) -> None:
        for numbers in self.plan.uninterruptible():
            calls: list[Callable[[], Any]] = [perf_counter_ns]
            for number in numbers:
                calls += partial(self._single_steps[number], *arguments), perf_counter_ns
            # No bytecode runs inside `map`, so Ctrl-C cannot part the steps of one write.
            times = list(map(call, calls))[::2]
            for number, (start, end) in zip(numbers, pairwise(times), strict=True):
                events.emit(events.StepRan(number, start, start, end))
