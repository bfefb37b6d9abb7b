"""Add to a kernel the statements that find its floating-point faults.

An infinity or a NaN survives most arithmetic, so one cheap test at the end of a *chain* of
operations covers all of them. A chain is watched in one of three ways:

| Way | Statements | Suits |
|---|---|---|
| Screened | The test alone, which says that there may be a fault | Data that has been clean |
| Rechecked | Where the test fails, each operation's detector | A chain that has shown trouble |
| Inspected | Each detector, on every element | A short one, for which a branch costs more |

None changes how any value is computed, so all give the same bits.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count, cycle
from typing import NamedTuple

import numpy as np

from lazyjit.ir import faults
from lazyjit.ir.faults import Detector, Fault, Sign
from lazyjit.ir.formula import part_types
from lazyjit.ir.loops import (
    Address,
    Apply,
    Argument,
    Carry,
    Constant,
    Flag,
    Fold,
    Kernel,
    Load,
    Loop,
    Recall,
    Recheck,
    Screen,
    Statement,
    Store,
    reads,
    walk,
)
from lazyjit.ir.plan import SCATTERED
from lazyjit.ir.routine import Routine

# A recheck computes a value this cheap again, so that the usual path need not keep it.
_MOST_REPEATED_COST = 6
_LONGEST_INSPECTED = 2  # operations in a chain
_MOST_CHAINS = 8  # that a kernel tells apart, for each takes a register
_CARRYING = {"add", "sub", "mul", "fma", "muladd", "neg", "abs", "sqrt", "cast"}
_FIRST_NEW_VALUE = 100_000  # beyond any that lowering numbers
_KEPT_KERNELS = 1024


class Probe(NamedTuple):
    """A detector for the statement that defines a value. Unrolled copies have one subject."""

    value: int
    detector: Detector
    subject: int


class Watched(NamedTuple):
    """A kernel with one more pointer, to its flags. Each means a subject's fault or a chain."""

    kernel: Kernel
    flags: tuple[tuple[int, Fault] | int, ...]


Probes = defaultdict[int, list[Probe]]  # by value
Starts = Callable[[Apply | Carry | Fold], Iterable[int]]


@lru_cache(_KEPT_KERNELS)
def _carriers(routine: Routine) -> list[list[int]]:
    """For each input, the outputs that cannot be finite unless it is."""
    instructions, results = routine.code
    sources: list[set[object]] = []
    for op, dtype, operands, detail in instructions:
        carried = operands if op in _CARRYING else operands[:1] if op == "div" else ()
        found = set[object]([detail] if op == "input" else []).union(*(sources[k] for k in carried))
        sources.append(found if dtype.kind == "f" else set())
    inputs = range(len(routine.inputs))
    return [[out for out, k in enumerate(results) if number in sources[k]] for number in inputs]


def _carried(statement: Apply | Carry | Fold) -> Iterator[tuple[int, list[int]]]:
    """Each operand, and the values that show if it is not finite."""
    routine = statement.routine if isinstance(statement, Apply) else statement.combine
    carriers = _carriers(routine)[-len(statement.operands) :]
    for operand, outs in zip(statement.operands, carriers, strict=True):
        yield operand, [statement.outs[k] for k in outs]


def _floats(values: Sequence[int], dtypes: Iterable[np.dtype]) -> list[int]:
    kinds = [dtype.kind for dtype in dtypes for _ in part_types(dtype)]
    return [value for value, kind in zip(values, kinds, strict=True) if kind in "fc"]


def _chains(statements: Iterable[Statement | Fold], starts: Starts) -> dict[int, list[int]]:
    """For the last value of each chain, the statements in it that may fault, by their first outs.

    If one of those has a fault, that value is not finite.
    """
    ends: dict[int, list[int]] = {}
    for statement in statements:
        if not isinstance(statement, Apply | Carry | Fold):
            continue
        for value in starts(statement):
            ends.setdefault(value, []).append(statement.outs[0])
        for operand, outs in _carried(statement):
            if outs and operand in ends:
                ends.setdefault(outs[0], []).extend(ends.pop(operand))
    return ends


def _showing(statement: Apply | Carry | Fold, probes: Iterable[Probe]) -> Iterator[int]:
    """Values of which one is not finite if the statement has a fault."""
    for _, detector, _ in probes:
        yield from _floats(statement.outs, detector.dtypes[-1:])
        if detector.sign is Sign.ANY and isinstance(statement, Apply):
            yield from _floats(statement.operands, detector.dtypes[:-1])


class _Watcher:
    def __init__(
        self, kernel: Kernel, probes: Sequence[Probe], troubled: Collection[int] | None
    ) -> None:
        self.pointer, self.numbers = len(kernel.pointers), count(_FIRST_NEW_VALUE)
        self.flags: dict[tuple[int, Fault] | int, int] = {}
        self.screened: Probes = defaultdict(list)
        self.rechecked: Probes = defaultdict(list)
        self.inspected: Probes = defaultdict(list)
        usual = self.rechecked if troubled is None else self.screened
        for probe in probes:
            is_plain = probe.detector.sign is Sign.NONE or probe.value == SCATTERED
            (self.inspected if is_plain else usual)[probe.value].append(probe)
        statements = list(walk(chain(*kernel.levels)))
        # A later pass may compute a value again, and one test of it is enough.
        defining = (x for x in statements if isinstance(x, Apply | Carry | Fold))
        once = {statement.outs[0]: statement for statement in defining}.values()
        self.screens = self.choose_screens(once, troubled or ())
        self.worst: dict[tuple[int, ...], tuple[int, ...]] = {}  # of the terms, by a fold's outs
        uses = Counter(value for statement in statements for value in reads(statement))
        sums = [x for x in once if isinstance(x, Fold) and not x.combine.is_ordered]
        # A fold that only continues in another is checked with it. To look at it would change
        # the order in which a GPU adds.
        self.continued = {x.operands for x in sums if self.exact(x) and uses[x.operands[0]] == 1}

    def choose_screens(
        self, statements: Iterable[Statement | Fold], troubled: Collection[int]
    ) -> dict[int, int]:
        """The chain's number for each value to screen. Troubled chains are watched otherwise."""
        ends = _chains(statements, lambda x: _showing(x, self.screened[x.outs[0]]))
        screens = {}
        for number, (end, members) in zip(cycle(range(_MOST_CHAINS)), ends.items(), strict=False):
            if number not in troubled:
                screens[end] = number
                continue
            way = self.inspected if len(set(members)) <= _LONGEST_INSPECTED else self.rechecked
            for member in members:
                way[member] += self.screened.pop(member, ())
        return screens

    def exact(self, statement: Carry | Fold) -> list[Probe]:
        return self.rechecked[statement.outs[0]] + self.inspected[statement.outs[0]]

    def address(self, *meanings: tuple[int, Fault] | int) -> Address:
        first, *_ = [self.flags.setdefault(meaning, len(self.flags)) for meaning in meanings]
        return Address(self.pointer, (), first)

    def flagging(self, probes: Iterable[Probe], operands: tuple[int, ...]) -> list[Flag]:
        return [
            Flag(detector.routine, operands, self.address(*((subject, x) for x in detector.kinds)))
            for _, detector, subject in probes
        ]

    def fresh(self, like: Sequence[int]) -> tuple[int, ...]:
        return tuple(next(self.numbers) for _ in like)

    def screen(self, values: Iterable[int]) -> Iterator[Screen]:
        for value in values:
            if (number := self.screens.pop(value, None)) is not None:
                yield Screen(value, self.address(number))

    def block(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        run: list[Statement] = []  # since the last loop or store
        waiting: list[Flag] = []  # for the recheck that ends it
        for statement in statements:
            if isinstance(statement, Loop | Store):
                yield from self.recheck(run, waiting)
                run, waiting = [], []
            if isinstance(statement, Loop):
                yield from self.loop(statement)
            elif isinstance(statement, Store):
                flags = self.flagging(self.inspected[SCATTERED] if statement.combine else (), ())
                yield replace(statement, flag=flags[0]) if flags else statement
            else:
                run.append(statement)
                yield statement
                yield from self.beside(statement, waiting)
        yield from self.recheck(run, waiting)

    def beside(self, statement: Statement, waiting: list[Flag]) -> Iterator[Statement]:
        if isinstance(statement, Load | Argument | Constant | Recall):
            yield from self.screen([statement.out])
        if not isinstance(statement, Apply | Carry):
            return
        yield from self.screen(statement.outs)
        operands = statement.operands
        if isinstance(statement, Carry) and self.exact(statement):
            yield (worst := self.worst_so_far(statement, self.exact(statement)))
            operands = worst.outs
        yield from self.flagging(self.inspected[statement.outs[0]], operands + statement.outs)
        waiting += self.flagging(self.rechecked[statement.outs[0]], operands + statement.outs)

    def worst_so_far(self, scan: Carry, probes: Sequence[Probe]) -> Carry:
        combine = faults.worst(probes[0].detector.dtypes[-1]).routine
        return Carry(self.fresh(scan.outs), combine, scan.operands, is_aside=True)

    def loop(self, loop: Loop) -> Iterator[Statement]:
        body, folds, flags = list(self.block(loop.body)), list(loop.folds), list[Flag]()
        for fold in filter(self.exact, loop.folds):
            probes = self.exact(fold)
            if fold.combine.is_ordered:  # at each step, since a later NaN would hide an overflow
                running = Carry(self.fresh(fold.outs), fold.combine, fold.operands, is_aside=True)
                so_far = self.worst_so_far(running, probes)
                body += running, so_far, *self.flagging(probes, so_far.outs + running.outs)
                continue
            combine = faults.worst(probes[0].detector.dtypes[-1]).routine
            terms, worst = self.worst.get(fold.operands, fold.operands), self.fresh(fold.outs)
            zeros = tuple(bytes(len(bits)) for bits in fold.identity)
            folds.append(Fold(worst, combine, terms, zeros, is_float_sum=False, is_aside=True))
            if fold.outs in self.continued:
                self.worst[fold.outs] = worst
            else:
                flags += self.flagging(probes, worst + fold.outs)
        yield replace(loop, body=tuple(body), folds=tuple(folds))
        yield from flags
        yield from self.screen(chain(*(fold.outs for fold in loop.folds)))

    def recheck(self, run: Sequence[Statement], flags: Sequence[Flag]) -> Iterator[Recheck]:
        if flags:
            ends = _chains(run, lambda x: _showing(x, self.rechecked[x.outs[0]]))
            yield Recheck(tuple(ends), tuple(self.repeated(run, flags)))

    def repeated(self, run: Sequence[Statement], flags: Sequence[Flag]) -> Iterator[Statement]:
        """The flags, each after new copies of the cheap statements that it needs."""
        cheap: dict[int, Load | Apply] = {}
        for statement in run:
            if isinstance(statement, Load) and not statement.address.lookups:
                cheap[statement.out] = statement
            elif isinstance(statement, Apply) and statement.routine.cost <= _MOST_REPEATED_COST:
                cheap |= dict.fromkeys(statement.outs, statement)
        copies: dict[int, int] = {}

        def renamed(values: Iterable[int]) -> tuple[int, ...]:
            return tuple(copies.get(value, value) for value in values)

        for flag in flags:
            stack = [value for value in flag.operands if value in cheap]
            while stack:
                source = cheap[stack[-1]]
                if stack[-1] in copies:
                    stack.pop()
                elif isinstance(source, Load):
                    copies[source.out] = next(self.numbers)
                    yield replace(source, out=copies[source.out])
                elif waiting := [x for x in source.operands if x in cheap and x not in copies]:
                    stack += waiting
                else:
                    copies.update(zip(source.outs, self.fresh(source.outs), strict=True))
                    yield Apply(renamed(source.outs), source.routine, renamed(source.operands))
            yield replace(flag, operands=renamed(flag.operands))


@lru_cache(_KEPT_KERNELS)
def watched(kernel: Kernel, probes: tuple[Probe, ...], troubled: frozenset[int] | None) -> Watched:
    """The kernel with its tests. Chains numbered in `troubled`, or all for None, get detectors."""
    watcher = _Watcher(kernel, probes, troubled)
    levels = tuple(tuple(watcher.block(level)) for level in kernel.levels)
    pointers = (*kernel.pointers, np.dtype(np.uint8))
    return Watched(replace(kernel, levels=levels, pointers=pointers), tuple(watcher.flags))
