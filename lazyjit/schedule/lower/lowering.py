"""Lower a kernel spec to launches: one for each box between the edges of its concatenations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from lazyjit.ir.formula import part_types
from lazyjit.ir.loops import Kernel
from lazyjit.ir.nodes import Data
from lazyjit.ir.plan import Machine
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import axes_of
from lazyjit.schedule.fuse.nest import Nest
from lazyjit.schedule.lower.emit import Lowered, emit
from lazyjit.schedule.lower.loop_transforms import Loops
from lazyjit.schedule.lower.scalarize import scalarize
from lazyjit.schedule.lower.spec import KernelSpec

# A copy in a better order must be read this many times over.
_PACKED_READS = 4


class Lowering(NamedTuple):
    launches: tuple[Lowered, ...]
    wanted_last: tuple[tuple[int, int], ...]  # data entries, and a dimension better stored last


@lru_cache(maxsize=256)
def lower(spec: KernelSpec, machine: Machine) -> Lowering:
    whole = _rolled_up(spec) or Nest(spec.axes)
    boxes = sorted(_boxes(whole), key=lambda box: -prod(box[0].extents))  # the interior first
    launches: list[Lowered] = []
    wanted_last: dict[int, int] = {}
    for nest, starts in boxes:
        loops = Loops(scalarize(spec, nest, starts), nest).merged().nested_folds()
        # Edges choose as the interior does, so that they can share its kernel.
        vector = loops.vector_axes(whole if boxes[1:] else loops.nest, machine.loops_in_lanes)
        wanted_last.update(_wanted_last(spec, loops, vector))
        is_thin = all(loops.nest[axis].extent < limits.SHORTEST_VECTOR for axis in vector)
        for tile in loops.tiled():
            launch = emit(spec, tile, vector, machine.longest_kept_row)
            if launches and _differ_in_hints(launch.kernel, launches[0].kernel):
                launch = launch._replace(kernel=launches[0].kernel)
            if is_thin and launches and launch.kernel != launches[0].kernel:
                launch = emit(spec, tile, [], machine.longest_kept_row)  # quicker to compile
            launches.append(launch)
    return Lowering(tuple(launches), tuple(wanted_last.items()))


def _differ_in_hints(edge: Kernel, interior: Kernel) -> bool:
    return replace(edge, trailing=interior.trailing) == interior


def _rolled_up(spec: KernelSpec) -> Nest | None:
    """The nest with its unrolled axes as loops again, if the innermost is then a long vector."""
    nest, index = Nest(spec.axes), spec.writes[0].index
    unrolled = [k for place in index for k, _ in place.terms if nest[k].unrolled]
    if spec.needs_unrolling or not unrolled:
        return None
    if any(axes_of(write.index) != axes_of(index) for write in spec.writes):
        return None
    scope = nest.scope(index)
    for axis in unrolled:
        nest.change(axis, unrolled=False, parent=scope)
        scope = axis
    box, starts = next(_boxes(nest))
    loops = Loops(scalarize(spec, box, starts), box).merged()
    return nest if loops.nest[scope].extent >= limits.SHORTEST_VECTOR else None


def _boxes(nest: Nest) -> Iterator[tuple[Nest, list[int]]]:
    assert not any(axis.whole and axis.cuts for axis in nest.axes), "a reduction would be cut"
    spans = [pairwise([0, *sorted(axis.cuts), axis.extent]) for axis in nest.axes]
    for box in product(*spans):
        pairs = zip(nest.axes, box, strict=True)
        axes = [axis._replace(extent=stop - start) for axis, (start, stop) in pairs]
        yield Nest(axes), [start for start, _ in box]


def _wanted_last(spec: KernelSpec, loops: Loops, vector: list[int]) -> Iterator[tuple[int, int]]:
    for op, stride, trips in loops.badly_ordered(vector):
        _, data, _, shape, dtype = spec.entries[op.number]
        assert isinstance(data, Data)
        stride //= len(part_types(dtype))
        if stride > 1 and trips >= _PACKED_READS * prod(shape):
            for dimension, extent in enumerate(shape):
                if extent > 1 and abs(data.strides[dimension]) == stride:
                    yield op.number, dimension
