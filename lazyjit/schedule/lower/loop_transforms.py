"""Transform the loops around scalar ops: merge and tile them, choose grid and vector axes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import Affine
from lazyjit.schedule.fuse.nest import TOP, Axis, Nest
from lazyjit.schedule.lower.scalarize import Opcode, ScalarOp

_ACCESSES = (Opcode.LOAD, Opcode.STORE)
_ACCUMULATORS = (Opcode.FOLD, Opcode.CARRY)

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
    """Scalar ops, and the nest that they run in."""

    ops: list[ScalarOp]
    nest: Nest

    @cached_property
    def scopes(self) -> list[int]:
        """The loop that each op belongs in."""
        nest, scopes = self.nest, []
        depths = {TOP: 0} | {k: len(nest.path(k)) for k in range(len(nest.axes))}
        for op in self.ops:
            if op.kind is Opcode.FOLD:
                scopes.append(nest[op.axes[0]].parent)
                continue
            axes = [*op.axes, *(axis for axis, _ in op.place.terms)]
            axes += [scopes[k] for k in op.inputs]
            scopes.append(max(axes, key=depths.__getitem__, default=TOP))
        return scopes

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The tree of the loops that are in use."""
        ends = {*self.scopes, *(axis for op in self.ops for axis in op.axes)}
        used = sorted({axis for end in ends for axis in self.nest.path(end)})
        return {
            scope: [axis for axis in used if self.nest[axis].parent == scope]
            for scope in (TOP, *used)
        }

    @cached_property
    def grid(self) -> list[int]:
        """The outer loops whose trips are independent."""
        pairs = zip(self.ops, self.scopes, strict=True)
        storing = {scope for op, scope in pairs if op.kind is Opcode.STORE}
        serial = {k for op in self.ops if op.kind in _ACCUMULATORS for k in op.axes}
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
        """The axes along which each op's results differ."""
        varies: list[set[int]] = []
        for op in self.ops:
            axes = {axis for axis, _ in op.place.terms}.union(*(varies[k] for k in op.inputs))
            varies.append(axes - set(op.axes) if op.kind is Opcode.FOLD else axes)
        return varies

    def vector_axes(self, whole: Nest, loops_in_lanes: bool) -> list[int]:
        """One axis above or at each innermost loop: those that are quickest in the whole nest."""
        nest, best = self.nest, self.leaves
        holders = [k for k, inner in self.children.items() if inner and k not in (TOP, *self.grid)]
        if not loops_in_lanes:
            holders = []
        holders.sort(key=lambda axis: -len(nest.path(axis)))
        scanned = {op.axes[0] for op in self.ops if op.kind is Opcode.CARRY}
        for axis in (*holders, *self.grid[-1:]):
            if axis not in (*best, *scanned) and not nest.counts_blocks(axis):
                other = [*(k for k in best if axis not in nest.path(k)), axis]
                best = min(best, other, key=lambda axes: self._time(axes, whole))
        return best

    def _time(self, vector: list[int], nest: Nest) -> float:
        starts = sum(nest.trips(nest[axis].parent) for axis in vector if axis not in self.grid)
        time = float(_VECTOR_LOOP_COST * starts)
        for op, scope in zip(self.ops, self.scopes, strict=True):
            inside = op.axes[-1] if op.kind is Opcode.FOLD else scope
            axis = next((k for k in nest.path(inside) if k in vector), None)
            share = 1.0
            in_turn = op.kind is Opcode.CARRY or (op.reducer and op.reducer.is_ordered)
            if axis is not None and not (in_turn and axis == inside):
                share = 1 / min(_LANES, max(nest[axis].trips, 1))
                stride = abs(op.place.step(axis)) // len(op.dtypes)
                if op.kind in _ACCESSES and stride > 2 and not self._is_reused(op, scope):
                    share = 0.5 if stride <= _SHUFFLED_STRIDE else 1.5
                if any(axis in self.varies[k] for (k, _), _ in op.lookups):
                    share = max(share, _GATHER_SHARE)
            time += self.cost(op) * share * nest.trips(inside)
        return time

    def _looks_up(self, op: ScalarOp) -> bool:
        """Whether its address has a computed part that changes within the launch."""
        return any(self.scopes[k] != TOP for (k, _), _ in op.lookups)

    def cost(self, op: ScalarOp) -> int:
        if op.routine:
            return op.routine.cost
        if op.kind in _ACCESSES:
            return limits.LOAD_COST * (3 if self._looks_up(op) else 1)
        return int(op.kind is Opcode.POSITION)

    def _is_reused(self, op: ScalarOp, scope: int) -> bool:
        if op.kind is not Opcode.LOAD or self._looks_up(op):
            return False
        unused = [k for k in self.nest.covered(scope) if not op.place.step(k)]
        return prod(self.nest[k].extent for k in unused) >= _PACKING_REUSE

    def badly_ordered(self, vector: list[int]) -> Iterator[tuple[ScalarOp, int, int]]:
        """Each load that is reused yet strided along a vector axis: that stride, and its trips."""
        for op, scope in zip(self.ops, self.scopes, strict=True):
            if self._is_reused(op, scope):
                for axis, stride in op.place.terms:
                    if axis in vector and self.nest[axis].extent > limits.TINY:
                        yield op, abs(stride), self.nest.trips(scope)

    def merged(self) -> Loops:
        """Join each pair of loops that every op treats as one."""
        for outer, inner in self.children.items():
            if outer != TOP and len(inner) == 1 and self._can_merge(outer, inner[0]):
                return self._merge(outer, inner[0]).merged()
        return self

    def _can_merge(self, outer: int, inner: int) -> bool:
        nest = self.nest
        if nest.counts_blocks(outer) or nest.counts_blocks(inner) or nest[inner].block:
            return False
        for op in self.ops:
            if op.place.step(outer) != op.place.step(inner) * nest[inner].extent:
                return False
            if (outer in op.axes) != (inner in op.axes):
                return False
        return True

    def _merge(self, outer: int, inner: int) -> Loops:
        nest = Nest(self.nest.axes)
        extent, (length, parent, _, _, block, _) = nest[inner].extent, nest[outer]
        block = block and (block[0], block[1] * extent)
        nest.change(inner, extent=length * extent, parent=parent, block=block)
        nest.change(outer, block=None)
        ops = [
            op._replace(
                place=Affine(op.place.offset, tuple(x for x in op.place.terms if x[0] != outer)),
                axes=tuple(axis for axis in op.axes if axis != outer),
            )
            for op in self.ops
        ]
        return Loops(ops, nest)

    def nested_folds(self) -> Loops:
        """Make each fold over several axes into one fold for each."""
        ops: list[ScalarOp] = []
        moved: list[int] = []
        for old in self.ops:
            op = old._replace(
                operands=tuple((moved[k], part) for k, part in old.operands),
                lookups=tuple(((moved[k], part), by) for (k, part), by in old.lookups),
            )
            while op.kind is Opcode.FOLD and len(op.axes) > 1:
                ops.append(op._replace(axes=op.axes[-1:]))
                inner = tuple((len(ops) - 1, part) for part in range(len(op.dtypes)))
                op = op._replace(operands=inner, axes=op.axes[:-1])
            moved.append(len(ops))
            ops.append(op)
        return Loops(ops, self.nest)

    def tiled(self) -> list[Loops]:
        """These loops in strips of columns, if a transposed operand would leave the cache."""
        if len(self.grid) < 2 or self.grid[-1:] != self.leaves:
            return [self]
        *rows, columns = self.grid
        extent = self.nest[columns].extent
        transposed = any(
            op.kind in _ACCESSES
            and not self._is_reused(op, columns)
            and abs(op.place.step(columns)) > 2 * limits.TINY
            and any(0 < abs(op.place.step(row)) <= 2 for row in rows)
            for op in self.ops
        )
        if not transposed or extent < _NARROWEST_TILED or any(map(self._looks_up, self.ops)):
            return [self]
        strips, rest = divmod(extent, limits.TILE)
        tiles = [(0, strips, limits.TILE), (extent - rest, 1, rest)]
        return [self._strips(*tile) for tile in tiles if tile[2]]

    def _strips(self, start: int, count: int, width: int) -> Loops:
        nest, columns = Nest(self.nest.axes), self.grid[-1]
        strip = nest.add(Axis(count))
        nest.change(self.grid[0], parent=strip)
        nest.change(columns, extent=width)
        ops = []
        for op in self.ops:
            offset, terms = op.place
            stride = op.place.step(columns)
            across = ((strip, stride * limits.TILE),) if stride else ()
            ops.append(op._replace(place=Affine(offset + start * stride, terms + across)))
        return Loops(ops, nest)

    @property
    def work(self) -> int:
        return sum(
            self.cost(op) * self.nest.trips(op.axes[-1] if op.kind is Opcode.FOLD else scope)
            for op, scope in zip(self.ops, self.scopes, strict=True)
        )
