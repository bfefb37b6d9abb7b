"""Shape the loops around a tape: merge and tile axes, and choose the grid and the vector axes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import Affine
from lazyjit.schedule.fuse.nest import TOP, Axis, Nest
from lazyjit.schedule.lower.scalarize import Kind, Step

_ACCESSES = (Kind.LOAD, Kind.STORE)
_ACCUMULATORS = (Kind.FOLD, Kind.CARRY)

# A rough model of a vector unit, to choose between two ways of using it.
_LANES = 8
_VECTOR_LOOP_COST = 12  # its tail, and adding up its lanes
_SHUFFLED_STRIDE = 4  # up to here, a strided load is a few shuffles
_GATHER_SHARE = 0.5  # of the time that its lanes would take one by one

# An operand read this many times over repays a copy in the order that the lanes want.
_PACKING_REUSE = 8

# Below this many columns, a transposed operand's cache lines survive from row to row untiled.
_NARROWEST_TILED = 4 * limits.TILE


@dataclass(frozen=True)
class Loops:
    """A tape, and the nest that it runs in."""

    steps: list[Step]
    nest: Nest

    @cached_property
    def scopes(self) -> list[int]:
        """The loop that each step belongs in."""
        nest, scopes = self.nest, []
        depths = {TOP: 0} | {k: len(nest.path(k)) for k in range(len(nest.axes))}
        for step in self.steps:
            if step.kind is Kind.FOLD:
                scopes.append(nest[step.axes[0]].parent)
                continue
            axes = [*step.axes, *(axis for axis, _ in step.place.terms)]
            axes += [scopes[k] for k in step.inputs]
            scopes.append(max(axes, key=depths.__getitem__, default=TOP))
        return scopes

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The tree of the loops that are in use."""
        ends = {*self.scopes, *(axis for step in self.steps for axis in step.axes)}
        used = sorted({axis for end in ends for axis in self.nest.path(end)})
        return {
            scope: [axis for axis in used if self.nest[axis].parent == scope]
            for scope in (TOP, *used)
        }

    @cached_property
    def grid(self) -> list[int]:
        """The outer loops whose trips are independent."""
        pairs = zip(self.steps, self.scopes, strict=True)
        storing = {scope for step, scope in pairs if step.kind is Kind.STORE}
        serial = {k for step in self.steps if step.kind in _ACCUMULATORS for k in step.axes}
        grid, scope = [], TOP
        while scope not in storing and len(self.children[scope]) == 1:
            (scope,) = self.children[scope]
            if scope in serial:
                break
            grid.append(scope)
        return grid

    @cached_property
    def leaves(self) -> list[int]:
        return [axis for axis, inner in self.children.items() if axis != TOP and not inner]

    @cached_property
    def varies(self) -> list[set[int]]:
        """The axes along which each step's results differ."""
        varies: list[set[int]] = []
        for step in self.steps:
            axes = {axis for axis, _ in step.place.terms}.union(*(varies[k] for k in step.inputs))
            varies.append(axes - set(step.axes) if step.kind is Kind.FOLD else axes)
        return varies

    def vector_axes(self, whole: Nest, loops_in_lanes: bool) -> list[int]:
        """One axis above or at each innermost loop: those that are quickest in the whole nest."""
        nest, best = self.nest, self.leaves
        holders = [k for k, inner in self.children.items() if inner and k not in (TOP, *self.grid)]
        if not loops_in_lanes:
            holders = []
        holders.sort(key=lambda axis: -len(nest.path(axis)))
        scanned = {step.axes[0] for step in self.steps if step.kind is Kind.CARRY}
        for axis in (*holders, *self.grid[-1:]):
            if axis not in (*best, *scanned) and not nest.counts_blocks(axis):
                other = [*(k for k in best if axis not in nest.path(k)), axis]
                best = min(best, other, key=lambda axes: self._time(axes, whole))
        return best

    def _time(self, vector: list[int], nest: Nest) -> float:
        starts = sum(nest.trips(nest[axis].parent) for axis in vector if axis not in self.grid)
        time = float(_VECTOR_LOOP_COST * starts)
        for step, scope in zip(self.steps, self.scopes, strict=True):
            inside = step.axes[-1] if step.kind is Kind.FOLD else scope
            axis = next((k for k in nest.path(inside) if k in vector), None)
            share = 1.0
            in_turn = step.kind is Kind.CARRY or (step.kind is Kind.FOLD and step.detail.is_ordered)
            if axis is not None and not (in_turn and axis == inside):
                share = 1 / min(_LANES, max(nest[axis].trips, 1))
                stride = abs(step.place.step(axis)) // len(step.dtypes)
                if step.kind in _ACCESSES and stride > 2 and not self._is_reused(step, scope):
                    share = 0.5 if stride <= _SHUFFLED_STRIDE else 1.5
                if any(axis in self.varies[k] for (k, _), _ in step.lookups):
                    share = max(share, _GATHER_SHARE)
            time += cost(step) * share * nest.trips(inside)
        return time

    def _is_reused(self, step: Step, scope: int) -> bool:
        if step.kind is not Kind.LOAD or step.lookups:
            return False
        unused = [k for k in self.nest.covered(scope) if not step.place.step(k)]
        return prod(self.nest[k].extent for k in unused) >= _PACKING_REUSE

    def badly_ordered(self, vector: list[int]) -> Iterator[tuple[Step, int, int]]:
        """Each load that is reused yet strided along a vector axis: that stride, and its trips."""
        for step, scope in zip(self.steps, self.scopes, strict=True):
            if self._is_reused(step, scope):
                for axis, stride in step.place.terms:
                    if axis in vector and self.nest[axis].extent > limits.TINY:
                        yield step, abs(stride), self.nest.trips(scope)

    def merged(self) -> Loops:
        """Join each pair of loops that every step treats as one."""
        for outer, inner in self.children.items():
            if outer != TOP and len(inner) == 1 and self._can_merge(outer, inner[0]):
                return self._merge(outer, inner[0]).merged()
        return self

    def _can_merge(self, outer: int, inner: int) -> bool:
        nest = self.nest
        if nest.counts_blocks(outer) or nest.counts_blocks(inner) or nest[inner].block:
            return False
        for step in self.steps:
            if step.place.step(outer) != step.place.step(inner) * nest[inner].extent:
                return False
            if (outer in step.axes) != (inner in step.axes):
                return False
        return True

    def _merge(self, outer: int, inner: int) -> Loops:
        nest = Nest(self.nest.axes)
        extent, (length, parent, _, _, block, _) = nest[inner].extent, nest[outer]
        block = block and (block[0], block[1] * extent)
        nest.change(inner, extent=length * extent, parent=parent, block=block)
        nest.change(outer, block=None)
        steps = [
            step._replace(
                place=Affine(
                    step.place.offset, tuple(x for x in step.place.terms if x[0] != outer)
                ),
                axes=tuple(axis for axis in step.axes if axis != outer),
            )
            for step in self.steps
        ]
        return Loops(steps, nest)

    def nested_folds(self) -> Loops:
        """Make each fold over several axes into one fold for each."""
        steps: list[Step] = []
        moved: list[int] = []
        for old in self.steps:
            step = old._replace(
                operands=tuple((moved[k], part) for k, part in old.operands),
                lookups=tuple(((moved[k], part), by) for (k, part), by in old.lookups),
            )
            while step.kind is Kind.FOLD and len(step.axes) > 1:
                steps.append(step._replace(axes=step.axes[-1:]))
                inner = tuple((len(steps) - 1, part) for part in range(len(step.dtypes)))
                step = step._replace(operands=inner, axes=step.axes[:-1])
            moved.append(len(steps))
            steps.append(step)
        return Loops(steps, self.nest)

    def tiled(self) -> list[Loops]:
        """These loops in strips of columns, if a transposed operand would leave the cache."""
        if len(self.grid) < 2 or self.grid[-1:] != self.leaves:
            return [self]
        *rows, columns = self.grid
        extent = self.nest[columns].extent
        transposed = any(
            step.kind in _ACCESSES
            and not self._is_reused(step, columns)
            and abs(step.place.step(columns)) > 2 * limits.TINY
            and any(0 < abs(step.place.step(row)) <= 2 for row in rows)
            for step in self.steps
        )
        if not transposed or extent < _NARROWEST_TILED or any(x.lookups for x in self.steps):
            return [self]
        strips, rest = divmod(extent, limits.TILE)
        tiles = [(0, strips, limits.TILE), (extent - rest, 1, rest)]
        return [self._strips(*tile) for tile in tiles if tile[2]]

    def _strips(self, start: int, count: int, width: int) -> Loops:
        nest, columns = Nest(self.nest.axes), self.grid[-1]
        strip = nest.add(Axis(count))
        nest.change(self.grid[0], parent=strip)
        nest.change(columns, extent=width)
        steps = []
        for step in self.steps:
            offset, terms = step.place
            stride = step.place.step(columns)
            across = ((strip, stride * limits.TILE),) if stride else ()
            steps.append(step._replace(place=Affine(offset + start * stride, terms + across)))
        return Loops(steps, nest)

    @property
    def work(self) -> int:
        return sum(
            cost(step) * self.nest.trips(step.axes[-1] if step.kind is Kind.FOLD else scope)
            for step, scope in zip(self.steps, self.scopes, strict=True)
        )


def cost(step: Step) -> int:
    match step.kind:
        case Kind.APPLY:
            return int(step.detail.cost)
        case Kind.FOLD | Kind.CARRY:
            return int(step.detail.routine.cost)
        case Kind.LOAD | Kind.STORE:
            return limits.LOAD_COST * (3 if step.lookups else 1)
    return int(step.kind is Kind.POSITION)
