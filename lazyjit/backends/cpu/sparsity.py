"""Find a mask under which most of a vector loop's work is needed, and what is left without it.

Work on `x[mask]` is recorded on all of `x`, with constants chosen for the elements left out. With
the mask taken as false, those choices are known, and most values become *idle*: the same at every
position.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count
from typing import NamedTuple

from lazyjit.ir import loops
from lazyjit.ir.choices import chooses, is_and
from lazyjit.ir.loops import (
    Apply,
    Constant,
    Flag,
    Fold,
    Kernel,
    Load,
    Position,
    Recheck,
    Screen,
    Statement,
    Store,
    needed,
)
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType, where

# Costs are in additions of one element. A mask must save this much, and so many times its cost.
LEAST_SAVING = 24
_REPAYMENT = 2
_LOAD_COST = 2
_LANE_MOVE_COST = 16  # of one element by itself
_LISTING_COST = 24  # of a selected position
_MOST_CANDIDATES = 3
_FIRST_NEW_VALUE = 1_000_000  # beyond any that the scheduler numbers

_TESTS = Flag, Screen, Recheck
_SUPPORTED = Constant, loops.Argument, Position, Load, Apply, Store, *_TESTS


class Split(NamedTuple):
    """What a loop has to do at the positions where a mask is false."""

    mask: int
    masking: list[Statement]  # computes the mask, unless an outer loop has
    selected: list[Statement]  # the body, where the mask is true
    idle: list[Statement]
    idle_tests: list[Statement]  # for faults of idle values, with what they need
    rest: list[Statement]  # follows `masking`, and leaves the selected positions as they are
    folds: list[Fold]  # those that get anything but their identity
    saving: int  # at such a position
    selected_cost: int  # of any other, if it is taken by itself


def find(body: Sequence[Statement], folds: Sequence[Fold], kernel: Kernel) -> Split | None:
    """The best way to split a loop, if one pays.

    It decides the order of sums, so it must not depend on how the kernel's faults are watched.
    """
    if not all(isinstance(x, _SUPPORTED) for x in body) or any(x.combine.is_ordered for x in folds):
        return None
    masks = Counter(x.operands[0] for x in body if isinstance(x, Apply) and chooses(x.routine))
    masks.update(x.mask for x in body if isinstance(x, Store) and x.mask is not None)
    for statement in reversed(body):
        if isinstance(statement, Apply) and is_and(statement.routine):
            masks.update(dict.fromkeys(statement.operands, masks[statement.outs[0]]))
    likely = (mask for mask, _ in (+masks).most_common(_MOST_CANDIDATES))
    splits = filter(None, (_Splitter(body, folds, kernel, mask).split() for mask in likely))
    paying = (x for x in splits if x.saving >= max(LEAST_SAVING, _REPAYMENT * _cost(x.masking)))
    return max(paying, key=lambda split: split.saving, default=None)


@cache
def _copy(dtypes: tuple[DType, ...]) -> Routine:
    return Routine(f"copy{dtypes}", dtypes, dtypes, list)


@cache
def _choice(dtype: DType) -> Routine:
    return Routine(f"choice[{dtype}]", (BOOL, dtype, dtype), (dtype,), lambda x: [where(*x)])


def _cost(statements: Iterable[Statement]) -> int:
    costs = (x.routine.cost if isinstance(x, Apply) else _LOAD_COST * isinstance(x, Load)
             for x in statements)  # fmt: skip
    return sum(costs)


class _Splitter:
    def __init__(
        self, body: Sequence[Statement], folds: Sequence[Fold], kernel: Kernel, mask: int
    ) -> None:
        self.body, self.folds, self.kernel, self.mask = body, folds, kernel, mask
        everything = list(loops.walk(chain(*kernel.levels)))
        self.is_watched = any(isinstance(x, _TESTS) for x in everything)
        self.constants = {x.out: x.bits for x in everything if isinstance(x, Constant)}
        self.numbers = count(_FIRST_NEW_VALUE)
        self.masking = needed(body, [mask])
        self.false = {mask}
        self.varying: set[int] = set()

    def specialised(self, statement: Statement) -> Statement:
        """A statement as it is where the mask is false. Notes what is known of its values."""
        if isinstance(statement, Load | Position):
            self.varying.add(statement.out)
        elif isinstance(statement, Apply):
            outs, routine, operands = statement.outs, statement.routine, statement.operands
            if operands and operands[0] in self.false and chooses(routine):
                statement = Apply(outs, _copy(routine.outputs), operands[-len(outs) :])
                pairs = zip(outs, statement.operands, strict=True)
                self.constants |= {k: self.constants[x] for k, x in pairs if x in self.constants}
            elif self.false.intersection(operands) and is_and(routine):
                self.false.update(outs)
            if self.varying.intersection(statement.operands):
                self.varying.update(outs)
        return statement

    def unmasked(self, statement: Statement) -> Statement:
        """A statement as it is where the mask is true."""
        match statement:
            case Store(mask=self.mask):
                return replace(statement, mask=None)
            case Apply(outs, routine, (self.mask, *choices)) if chooses(routine):
                return Apply(outs, _copy(routine.outputs), tuple(choices[: len(outs)]))
        return statement

    def split(self) -> Split | None:
        body = list(map(self.specialised, self.body))
        stores = [x for x in body if isinstance(x, Store) and x.mask not in self.false]
        if any(store.address.lookups for store in stores):
            return None
        folds = [x for x in self.folds if tuple(map(self.constants.get, x.operands)) != x.identity]
        terms = [value for fold in folds for value in fold.operands]
        stored = [value for store in stores for value in loops.reads(store)]
        rest: list[Statement] = []
        for statement in body:
            if isinstance(statement, _TESTS):
                rest += self.tests(statement)
            elif not isinstance(statement, Store):
                rest.append(statement)
            elif statement.mask not in self.false:
                rest += self.sparing(statement)
        values = [x for x in body if isinstance(x, Apply | Constant | loops.Argument)]
        idle = [x for x in values if not self.varies(x)]
        idle_tests = [x for x in rest if isinstance(x, _TESTS) and not self.varies(x)]
        done = set(map(id, idle_tests))
        live = needed([x for x in rest if id(x) not in done], terms, with_effects=True)
        done = set(map(id, [*idle, *self.masking]))
        reached = [value for fold in self.folds for value in fold.operands]
        accesses = sum(isinstance(x, Load | Store) for x in self.body)
        return Split(
            self.mask,
            self.masking,
            needed(list(map(self.unmasked, self.body)), reached, with_effects=True),
            [x for x in live if id(x) in done and not self.varies(x)],
            needed([*idle, *idle_tests], (), with_effects=True),
            [x for x in live if id(x) not in done],
            folds,
            self.saving(
                body, idle, stored + [k for x in folds if not x.is_aside for k in x.operands]
            ),
            _cost(self.body) + accesses * _LANE_MOVE_COST + _LISTING_COST,
        )

    def varies(self, statement: Statement) -> bool:
        return not self.varying.isdisjoint([*loops.reads(statement), *loops.defines(statement)])

    def saving(self, body: list[Statement], idle: Sequence[Statement], results: list[int]) -> int:
        """A value that no result needs may still have to be looked at for its faults."""
        if self.is_watched:
            spared = {value for statement in idle for value in loops.defines(statement)}
            return _cost(x for x in self.body if spared.intersection(loops.defines(x)))
        return _cost(self.body) - _cost(filter(self.varies, needed(body, [self.mask, *results])))

    def sparing(self, store: Store) -> Iterator[Statement]:
        """A store that leaves the selected elements, which may yet be loaded, as they are."""
        if not self.masking:
            yield store
        elif store.mask is not None:
            never, chosen = next(self.numbers), next(self.numbers)
            yield Constant(never, BOOL, bytes(1))
            yield Apply((chosen,), _choice(BOOL), (self.mask, never, store.mask))
            yield replace(store, mask=chosen)
        else:
            address, parts = store.address, []
            dtype = self.kernel.pointers[address.pointer]
            for offset, new in enumerate(store.values, address.offset):
                old, part = next(self.numbers), next(self.numbers)
                yield Load(old, dtype, replace(address, offset=offset))
                yield Apply((part,), _choice(dtype), (self.mask, old, new))
                parts.append(part)
            yield replace(store, values=tuple(parts))

    def tests(self, test: Flag | Screen | Recheck) -> Iterator[Statement]:
        """A test for faults, with those of idle values apart from the others."""
        if not isinstance(test, Recheck):
            yield test
            return
        flags = list(self.on_originals(test))
        yield from (flag for flag in flags if not self.varies(flag))
        if varying := tuple(filter(self.varies, flags)):
            yield Recheck(tuple(x for x in test.values if x in self.varying), varying)

    def on_originals(self, recheck: Recheck) -> Iterator[Flag]:
        """A recheck's flags, on the loop's values and not on the copies that it makes of them."""
        loaded = {x.address: x.out for x in self.body if isinstance(x, Load)}
        made = {(x.routine, x.operands): x.outs for x in self.body if isinstance(x, Apply)}
        originals: dict[int, int] = {}
        for statement in recheck.body:
            operands = tuple(originals.get(value, value) for value in loops.reads(statement))
            if isinstance(statement, Load):
                originals[statement.out] = loaded[statement.address]
            elif isinstance(statement, Apply):
                outs = made[statement.routine, operands]
                originals.update(zip(statement.outs, outs, strict=True))
            else:
                assert isinstance(statement, Flag)
                yield replace(statement, operands=operands)
