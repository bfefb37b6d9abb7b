"""Add to a kernel the statements that find its floating-point faults.

An infinity or a NaN survives most arithmetic, so one cheap test at the end of a chain covers all of
it. A *screened* kernel has only those tests, and says no more than that there may be a fault. An
*exact* one runs the detectors wherever such a test fails, and flags the operation and the kind.
Neither changes how any value is computed, so the two give the same bits.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from lazyjit.ir import faults
from lazyjit.ir.faults import Detector, Sign
from lazyjit.ir.formula import part_types
from lazyjit.ir.loops import (
    Address,
    Apply,
    Carry,
    Flag,
    Fold,
    Kernel,
    Load,
    Loop,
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
_MOST_REPEATED_COST = 10
_CARRYING = {"add", "sub", "mul", "fma", "muladd", "neg", "abs", "sqrt", "cast"}
_FIRST_NEW_VALUE = 100_000  # beyond any that lowering numbers
_KEPT_KERNELS = 1024


class Probe(NamedTuple):
    """A detector for the statement that defines a value, and the first of its flags."""

    value: int
    detector: Detector
    flag: int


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


class _Watcher:
    def __init__(self, kernel: Kernel, probes: Sequence[Probe]) -> None:
        self.pointer = len(kernel.pointers)
        self.probes: dict[int, list[Probe]] = defaultdict(list)
        for probe in probes:
            self.probes[probe.value].append(probe)
        self.everything = list(walk(chain(*kernel.levels)))

    def flag(self, probe: Probe, routine: Routine, operands: Sequence[int]) -> Flag:
        return Flag(routine, tuple(operands), Address(self.pointer, (), probe.flag))

    def store(self, store: Store) -> Store:
        for probe in self.probes[SCATTERED] if store.combine else ():
            store = replace(store, flag=self.flag(probe, probe.detector.routine, ()))
        return store

    def suspects(
        self, statements: Iterable[Statement | Fold], given: Iterable[int] = ()
    ) -> set[int]:
        """Values of which one is not finite after a fault here, or if a given one is not."""
        tainted, covered = set(given), set()
        for statement in statements:
            if not isinstance(statement, Apply | Carry | Fold):
                continue
            for _, detector, _ in self.probes[statement.outs[0]]:
                if detector.sign is not Sign.NONE:
                    tainted.update(_floats(statement.outs, detector.dtypes[-1:]))
                if detector.sign is Sign.ANY and isinstance(statement, Apply):
                    tainted.update(_floats(statement.operands, detector.dtypes[:-1]))
            for operand, outs in _carried(statement):
                if operand in tainted and outs:
                    covered.add(operand)
                    tainted.update(outs[:1])
        return tainted - covered

    def signless(self, statement: Apply) -> Iterator[Flag]:
        """The detectors that must see every element."""
        for probe in self.probes[statement.outs[0]]:
            if probe.detector.sign is Sign.NONE:
                yield self.flag(probe, probe.detector.routine, statement.operands + statement.outs)


class _Screener(_Watcher):
    def __init__(self, kernel: Kernel, probes: Sequence[Probe]) -> None:
        super().__init__(kernel, probes)
        self.waiting = self.suspects(self.everything)

    def screen(self, values: Iterable[int]) -> Iterator[Screen]:
        if due := tuple(value for value in values if value in self.waiting):
            self.waiting.difference_update(due)
            yield Screen(due, Address(self.pointer, ()))

    def block(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        for statement in statements:
            match statement:
                case Loop(body=body, folds=folds):
                    yield replace(statement, body=tuple(self.block(body)))
                    yield from self.screen(chain(*(fold.outs for fold in folds)))
                case Store():
                    yield self.store(statement)
                case Apply(outs) | Carry(outs):
                    yield statement
                    yield from self.screen(outs)
                    yield from self.signless(statement) if isinstance(statement, Apply) else ()
                case _:
                    yield statement
                    yield from self.screen([getattr(statement, "out", -1)])


class _Inspector(_Watcher):
    def __init__(self, kernel: Kernel, probes: Sequence[Probe]) -> None:
        super().__init__(kernel, probes)
        self.numbers = count(_FIRST_NEW_VALUE)
        self.worst: dict[tuple[int, ...], tuple[int, ...]] = {}  # of the terms, by a fold's outs
        uses = Counter(value for statement in self.everything for value in reads(statement))
        folds = [x for x in self.everything if isinstance(x, Fold) and self.probes[x.outs[0]]]
        # A fold that only continues in another is checked with it. To look at it would change
        # the order in which a GPU adds.
        folds = [x for x in folds if not x.combine.is_ordered]
        self.continued = {x.operands for x in folds if uses[x.operands[0]] == 1}

    def fresh(self, like: Sequence[int]) -> tuple[int, ...]:
        return tuple(next(self.numbers) for _ in like)

    def block(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        run: list[Statement] = []
        flags: list[Flag] = []
        totals: list[int] = []
        for statement in (*statements, None):
            if statement is None or isinstance(statement, Loop | Store):
                if flags:
                    suspects = tuple(sorted(self.suspects(run, totals)))
                    yield Recheck(suspects, tuple(self.repeated(run, flags)))
                run, flags, totals = [], [], []
            match statement:
                case None:
                    return
                case Store():
                    yield self.store(statement)
                case Loop():
                    yield self.loop(statement, flags, totals)
                case _:
                    run.append(statement)
                    yield statement
                    yield from self.beside(statement, flags)

    def beside(self, statement: Statement, flags: list[Flag]) -> Iterator[Statement]:
        if isinstance(statement, Apply):
            yield from self.signless(statement)
            for probe in self.probes[statement.outs[0]]:
                if probe.detector.sign is not Sign.NONE:
                    operands = statement.operands + statement.outs
                    flags.append(self.flag(probe, probe.detector.routine, operands))
        elif isinstance(statement, Carry) and (probes := self.probes[statement.outs[0]]):
            yield self.worst_so_far(statement, probes, flags)

    def worst_so_far(self, scan: Carry, probes: Sequence[Probe], flags: list[Flag]) -> Carry:
        combine, worst = faults.worst(probes[0].detector.dtypes[-1]).routine, self.fresh(scan.outs)
        flags += (self.flag(x, x.detector.routine, worst + scan.outs) for x in probes)
        return Carry(worst, combine, scan.operands, is_aside=True)

    def loop(self, loop: Loop, flags: list[Flag], totals: list[int]) -> Loop:
        body, folds = tuple(self.block(loop.body)), list(loop.folds)
        for fold in loop.folds:
            probes = self.probes[fold.outs[0]]
            if probes and fold.combine.is_ordered:  # a later NaN must not hide an overflow
                running = Carry(self.fresh(fold.outs), fold.combine, fold.operands, is_aside=True)
                checks: list[Flag] = []
                body += (running, self.worst_so_far(running, probes, checks), *checks)
            elif probes:
                combine = faults.worst(probes[0].detector.dtypes[-1]).routine
                terms, worst = self.worst.get(fold.operands, fold.operands), self.fresh(fold.outs)
                zeros = tuple(bytes(len(bits)) for bits in fold.identity)
                folds.append(Fold(worst, combine, terms, zeros, is_float_sum=False, is_aside=True))
                if fold.outs in self.continued:
                    self.worst[fold.outs] = worst
                else:
                    flags += (self.flag(x, x.detector.routine, worst + fold.outs) for x in probes)
                    totals += fold.outs
        return replace(loop, body=body, folds=tuple(folds))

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
def watched(kernel: Kernel, probes: tuple[Probe, ...], *, is_exact: bool) -> Kernel:
    """The kernel with one more pointer, to its flags."""
    watcher = (_Inspector if is_exact else _Screener)(kernel, probes)
    levels = tuple(tuple(watcher.block(level)) for level in kernel.levels)
    return replace(kernel, levels=levels, pointers=(*kernel.pointers, np.dtype(np.uint8)))
