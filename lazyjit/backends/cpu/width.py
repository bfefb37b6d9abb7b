"""Choose how many lanes a piece of a kernel runs at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lazyjit.backends.cpu.target import Target
from lazyjit.ir import loops
from lazyjit.ir.loops import Address, Fold, Statement, walk
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL

# Independent registers hide the latency of long chains of arithmetic. More would be spilled.
MOST_REGISTERS = 4
# Compile time grows with the machine instructions in a loop's body.
MOST_INSTRUCTIONS = 1600
# Loads and stores of single lanes in a body. LLVM's time grows with their square.
MOST_LANE_MOVES = 1024
FEWEST_LANES = 4
# Where a tail moves each lane by itself, more lanes would only be more code.
MOST_UNMASKED_TAIL_LANES = 8
# Up to this stride, a shuffle of whole registers beats moving each lane by itself.
LONGEST_SHUFFLED_STRIDE = 4
_MANY_FOLDS = 8
_AVX2_BYTES = 32


class Width(NamedTuple):
    element_bytes: int  # of the type that most of the work is in
    main: int
    tail: int
    order: tuple[int, ...] = ()  # of the main loop's `Lanes`


class _Census:
    """Counts the operations that differ from lane to lane."""

    def __init__(self, statements: Sequence[Statement], axis: int, target: Target) -> None:
        self._axis = axis
        self._target = target
        self._varying: set[int] = set()
        self.work: Counter[int] = Counter()  # by the size of their type
        self.moved_by_lane = 0
        self.narrowest_load = 8
        for statement in walk(statements):
            match statement:
                case loops.Apply(outs, routine, operands) if self._varying.intersection(operands):
                    self._count(routine, outs)
                case Fold(outs, routine) | loops.Carry(outs, routine) if not statement.is_aside:
                    self._count(routine, outs)
                case loops.Position(out, terms) if axis in dict(terms):
                    self._varying.add(out)
                case loops.Recall(out, dtype):
                    self._varying.add(out)
                    self.work[dtype.itemsize] += 1
                case loops.Load(out, dtype, address) if self._access(address):
                    self._varying.add(out)
                    self.work[dtype.itemsize] += 1
                    self.narrowest_load = min(self.narrowest_load, dtype.itemsize)
                case loops.Store(address):
                    self._access(address)

    def _count(self, routine: Routine, outs: Sequence[int]) -> None:
        self._varying.update(outs)
        instructions = self._target.code_of(routine).instructions
        for op, dtype, operands, _ in instructions:
            types = {dtype, *(instructions[i].dtype for i in operands)}
            if operands and op != "bitcast" and types != {BOOL}:
                self.work[max(dtype.itemsize for dtype in types)] += 1

    def _access(self, address: Address) -> bool:
        """Count an access, and tell whether the lanes have different places."""
        stride = dict(address.terms).get(self._axis, 0)
        looks_up = any(value in self._varying for value, _ in address.lookups)
        is_sparse = isinstance(stride, loops.Size) or abs(stride) > LONGEST_SHUFFLED_STRIDE
        self.moved_by_lane += looks_up or is_sparse
        return looks_up or stride != 0


def choose(statements: Sequence[Statement], axis: int, target: Target) -> Width:
    """The lanes for statements that run along an axis."""
    census = _Census(statements, axis, target)
    work = census.work
    usual = max(work, key=lambda size: (work[size] * size, size), default=8)
    lanes = target.register_bytes // usual
    while lanes > FEWEST_LANES and census.moved_by_lane * lanes > MOST_LANE_MOVES:
        lanes //= 2
    instructions = sum(count * max(size / usual, 0.5) for size, count in work.items())
    instructions += 2 * census.moved_by_lane * lanes
    registers = MOST_REGISTERS
    while registers > 1 and registers * instructions > MOST_INSTRUCTIONS:
        registers //= 2
    is_masked = target.can_mask(census.narrowest_load) and not census.moved_by_lane
    tail = lanes if is_masked else min(lanes, MOST_UNMASKED_TAIL_LANES)
    return Width(usual, lanes * registers, tail)


def of_loop(loop: loops.Loop, target: Target) -> Width:
    """Many bare folds hide one another's latency, and one loop compiles sooner than two."""
    chosen, folds = choose([loop], loop.axis, target), sum(not x.is_aside for x in loop.folds)
    is_bare = all(isinstance(x, loops.Load | loops.Screen | loops.Flag) for x in loop.body)
    return chosen._replace(main=chosen.tail) if is_bare and folds >= _MANY_FOLDS else chosen


def riffled(chosen: Width, body: Sequence[Statement], axis: int, target: Target) -> Width:
    """Swap each register's middle quarters, if that spares shuffles and no lane needs its turn.

    AVX2 parts pairs, such as complex numbers, in one shuffle if they may come out in that order.
    """
    lanes, gain = target.register_bytes // chosen.element_bytes, 0
    for statement in walk(body):
        match statement:
            case loops.Keep() | loops.Recall() | loops.Carry():
                return chosen
            case loops.Store(address, mask=mask) if address.lookups or mask is not None:
                return chosen
            case loops.Load(address=address) | loops.Store(address):
                stride = dict(address.terms).get(axis)
                gain += (stride == 2) - (stride == 1)
    if target.register_bytes != _AVX2_BYTES or gain <= 0 or chosen.main < lanes:
        return chosen
    quarter = lanes // 4
    swapped = [k * quarter + lane for k in (0, 2, 1, 3) for lane in range(quarter)]
    order = (start + lane for start in range(0, chosen.main, lanes) for lane in swapped)
    return chosen._replace(order=tuple(order))
