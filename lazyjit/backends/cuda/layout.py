"""Lay a launch over the GPU: which form of its kernel runs, on what threads, in how many passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from lazyjit.backends.cuda import atomics, survey
from lazyjit.backends.cuda.geometry import Geometry
from lazyjit.ir.loops import Apply, Kernel, Load, Loop, Store
from lazyjit.ir.plan import Launch
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import Reach

# Indices are 32-bit while every count and span is under this, which leaves room to step past one.
NARROW_LIMIT = 2**30
# One small load at a time from each thread cannot fill the memory bus. So a thread takes up to
# `BATCH` points and loads them together, within these many bytes and additions in all.
BATCH = 4
BATCH_BYTES = 32
BATCH_COST = 320
# Positions that each lane should get, for a team's barriers to be worth their time.
LANE_SHARE = 8
# Teams that stand side by side in a warp read at least this many neighbours, a whole sector.
FEWEST_COLUMNS = 8
# Threads that would fill less than one part in this many of the GPU become teams.
FEWEST_LANES = 4
DEEPEST_BLOCK = 64  # CUDA's limit on blockDim.z
# A scan in segments is computed twice, so fewer than this many gain nothing.
FEWEST_SEGMENTS = 4
# Each segment combines the totals of all before it, one after another.
MOST_SEGMENTS = 512
# Scratch arrays start at multiples of this many bytes, which suits any type.
SCRATCH_ALIGNMENT = 8

SCRATCH = -1  # the slot of the memory that one launch's passes share


class Form(NamedTuple):
    """The choices that shape a kernel's code."""

    wide: bool = False  # 64-bit indices
    team: bool = False  # a point is a team of threads, which share each innermost loop
    serial: bool = False  # one thread does everything, so stores keep their order unaided

    @property
    def index_type(self) -> DType:
        return np.dtype(np.int64 if self.wide else np.int32)


class PointerArgument(NamedTuple):
    slot: int
    offset: int  # in bytes
    dtype: DType


@dataclass(frozen=True)
class LaunchLayout:
    """A kernel takes the pointers, then `words` with their skews, the integers, and the phase."""

    form: Form
    blocks: int
    threads: tuple[int, int, int]  # teams side by side, their lanes, and teams one after another
    pointers: tuple[PointerArgument, ...]
    words: tuple[PointerArgument, ...]
    integers: tuple[int, ...]
    phases: tuple[int, ...]
    scratch: int  # bytes


# A scatter that assigns must let the last write win. Its first pass clears a ticket at each place
# that it meets, the second leaves there the number of the last write, and the third makes that one.
CLEAR, CLAIM, WRITE = range(3)
TOTAL = CLAIM  # the pass in which a scan finds its segments' totals


def stored_type(dtype: DType) -> DType:
    """A bool is kept and passed as a byte."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def ticketed(kernel: Kernel, form: Form) -> list[int]:
    """The pointers through which a parallel scatter assigns."""
    stores = [] if form.serial else survey.scattered(kernel)
    return sorted({store.address.pointer for store in stores if not store.combine})


def exchanged(kernel: Kernel, form: Form) -> list[int]:
    """The pointers through which a parallel scatter combines."""
    stores = [] if form.serial else survey.scattered(kernel)
    return sorted({store.address.pointer for store in stores if store.combine})


def total_types(kernel: Kernel) -> list[DType]:
    """The types of what each segment of a divisible scan leaves for the later ones."""
    loop = survey.divisible_scan(kernel)
    carries = survey.carries(loop) if loop else []
    return [stored_type(dtype) for carry in carries for dtype in carry.combine.outputs]


def batch(kernel: Kernel) -> int:
    if kernel.ordered or not kernel.grid or survey.find(Loop, kernel):
        return 1
    statements = list(chain(*kernel.levels[1:]))
    cost = sum(s.routine.cost if isinstance(s, Apply) else 1 for s in statements)
    loaded = sum(load.dtype.itemsize for load in survey.find(Load, kernel.levels[-1]))
    return max(1, min(BATCH, BATCH_BYTES // max(loaded, 1), BATCH_COST // max(cost, 1)))


def usual_form(kernel: Kernel) -> Form:
    """The form for arrays of ordinary size."""
    vector_loops = any(loop.vector for loop in survey.find(Loop, kernel))
    return Form(team=vector_loops and not (kernel.ordered or survey.combines_in_turn(kernel)))


def lay_out(launch: Launch, spans: Sequence[Reach], geometry: Geometry) -> LaunchLayout:
    """How to run a launch whose slots have these spans."""
    kernel, sizes = launch.kernel, launch.sizes
    points = prod(sizes[extent.number] for extent in kernel.grid)
    pointers = [
        PointerArgument(slot, offset, stored_type(dtype))
        for (slot, offset), dtype in zip(launch.pointers, kernel.pointers, strict=True)
    ]
    reach = [(spans[p.slot].high - spans[p.slot].low) // p.dtype.itemsize for p in pointers]
    writes = points * max(1, len(survey.scattered(kernel)))
    form = Form(
        wide=max(writes, *reach, *map(abs, sizes)) >= NARROW_LIMIT,
        team=_wants_teams(launch, points, geometry),
        serial=kernel.ordered and not _scatters_in_parallel(launch),
    )
    abreast = form.team and _teams_stand_abreast(kernel)
    lanes = _lanes(launch, points, abreast, geometry) if form.team else 1
    integers, scratch = [*sizes, points], 0
    phases: tuple[int, ...] = (WRITE,)
    segments = 1
    if loop := survey.divisible_scan(kernel):
        extent = sizes[loop.extent.number]
        segments, length = _segments(extent, points, lanes, geometry)
        integers += [segments, length]
        for dtype in total_types(kernel):
            pointers.append(PointerArgument(SCRATCH, scratch, dtype))
            scratch += points * segments * SCRATCH_ALIGNMENT if segments > 1 else 0
        phases = (TOTAL, WRITE) if segments > 1 else phases
    for number in ticketed(kernel, form):
        slot, offset, dtype = pointers[number]
        place = (offset - spans[slot].low) // dtype.itemsize
        pointers.append(PointerArgument(SCRATCH, place * form.index_type.itemsize, form.index_type))
        scratch = reach[number] * form.index_type.itemsize
        phases = (CLEAR, CLAIM, WRITE)
    if form.serial:
        threads, per_block = (1, 1, 1), max(points, 1)
    elif abreast:
        per_block = geometry.block // lanes
        threads = per_block, lanes, 1
    elif form.team:
        alone = segments > 1 or _teams_diverge(kernel)
        per_block = 1 if alone else min(geometry.block // lanes, DEEPEST_BLOCK)
        threads = 1, lanes, per_block
    else:
        threads, per_block = (geometry.block, 1, 1), geometry.block * batch(kernel)
    most_blocks = geometry.waves * geometry.resident // prod(threads)
    blocks = max(1, min(-(-points * segments // per_block), most_blocks))
    phases = phases if points else ()
    words = tuple(pointers[number] for number in exchanged(kernel, form))
    return LaunchLayout(
        form, blocks, threads, tuple(pointers), words, tuple(integers), phases, scratch
    )


def _scatters_in_parallel(launch: Launch) -> bool:
    """Whether tickets or atomics can stand in for the order of the launch's stores."""
    kernel = launch.kernel
    stores = survey.scattered(kernel)
    slots = {launch.pointers[store.address.pointer][0] for store in stores}
    accesses: list[Load | Store] = [*survey.find(Load, kernel), *survey.find(Store, kernel)]
    meetings = sum(launch.pointers[access.address.pointer][0] in slots for access in accesses)
    if len(slots) != 1 or meetings > len(stores) or len({s.combine for s in stores}) > 1:
        return False
    if combine := stores[0].combine:
        return atomics.can_combine(combine) and not combine.is_ordered
    return not any(survey.find(Store, loop.body) for loop in survey.find(Loop, kernel))


def _longest_row(launch: Launch) -> int:
    loops = filter(survey.is_innermost, survey.find(Loop, launch.kernel))
    return max(
        (
            min(launch.sizes[size.number] for size in (loop.extent, *(loop.block or ())[1:]))
            for loop in loops
        ),
        default=0,
    )


def _wants_teams(launch: Launch, points: int, geometry: Geometry) -> bool:
    """Whether neighbouring threads should take neighbouring positions of a loop, not points."""
    kernel = launch.kernel
    if kernel.ordered or survey.combines_in_turn(kernel):
        return False
    if usual_form(kernel).team:
        return True
    if _longest_row(launch) < geometry.warp:
        return False
    if points < geometry.warp or _loops_run_along_memory(kernel):
        return True
    if _teams_stand_abreast(kernel):
        return points * FEWEST_LANES <= geometry.resident
    # A team's reads would be scattered, but that is better than leaving most of the GPU idle.
    return points * geometry.warp <= geometry.resident and not survey.divisible_scan(kernel)


def _teams_stand_abreast(kernel: Kernel) -> bool:
    """Whether neighbouring threads should be in different teams, as for the sums of columns."""
    along = usual_form(kernel).team or _loops_run_along_memory(kernel)
    return not (along or _teams_diverge(kernel) or survey.divisible_scan(kernel))


def _loops_run_along_memory(kernel: Kernel) -> bool:
    """Whether more accesses take small steps along their loop than along the grid's last axis."""
    votes = 0
    for loop in filter(survey.is_innermost, survey.find(Loop, kernel)):
        for access in loop.body:
            if isinstance(access, Load | Store):
                steps = dict(access.address.terms)  # only small steps are constants
                votes += isinstance(steps.get(loop.axis, 0), int)
                votes -= isinstance(steps.get(len(kernel.grid) - 1, 0), int)
    return votes > 0


def _lanes(launch: Launch, points: int, abreast: bool, geometry: Geometry) -> int:
    row, filling = _longest_row(launch), geometry.resident // max(points, 1)
    if abreast:
        columns = _power_of_two(min(points, FEWEST_COLUMNS, geometry.warp))
        return _power_of_two(min(filling, row, geometry.block // columns))
    return _power_of_two(min(max(geometry.warp, row // LANE_SHARE, filling), row, geometry.block))


def _power_of_two(least: int) -> int:
    return 1 << (max(1, least) - 1).bit_length()


def _teams_diverge(kernel: Kernel) -> bool:
    """Whether two teams might go through a barrier a different number of times."""
    return any(
        loop.block and (survey.carries(loop) or not survey.is_innermost(loop))
        for loop in survey.find(Loop, kernel)
    )


def _segments(extent: int, points: int, lanes: int, geometry: Geometry) -> tuple[int, int]:
    """The number and the length of the segments that a scan is cut into."""
    rounds = extent // lanes
    wanted = min(
        geometry.resident // max(points * lanes, 1),
        rounds // LANE_SHARE,
        isqrt(extent),  # more would spend longer on earlier totals than on their own positions
        MOST_SEGMENTS,
    )
    if wanted < FEWEST_SEGMENTS or not points:
        return 1, extent
    length = -(-rounds // wanted) * lanes
    return -(-extent // length), length
