"""Check that a kernel keeps the rules that `loops.py` states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lazyjit.ir import loops
from lazyjit.ir.loops import Address, Amount, Kernel, Loop, Size, Statement, Store, Terms
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.ir.validation import located, require

_INT64, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)


@lru_cache(256)  # a time loop launches the same few
def validate_kernel(kernel: Kernel) -> None:
    with located(f"kernel {kernel.digest[:8]}"):
        require(len(kernel.levels) == len(kernel.grid) + 1, "its levels do not match its grid")
        block = _Block(kernel, {}, {}, (), None, kernel.vector, set())
        block.check_amounts(*kernel.grid)
        for depth, level in enumerate(kernel.levels):
            is_plain = not any(isinstance(x, Loop | Store) for x in level)
            require(is_plain or depth == len(kernel.grid), "an outer level loops or stores")
            replace(block, axes=tuple(range(depth))).check(level)


@dataclass
class _Block:
    """What the statements of one block can see."""

    kernel: Kernel
    values: dict[int, DType]
    rows: dict[int, tuple[int, DType]]  # the axis and the type of each that is kept
    axes: tuple[int, ...]
    loop: Loop | None
    is_in_lanes: bool
    invariants: set[int]  # the values that are defined outside every loop

    def check(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case loops.Constant(out, dtype, bits):
                    require(len(bits) == dtype.itemsize, "a constant's bits are not one value")
                    self.define([out], [dtype])
                case loops.Argument(out, dtype, number):
                    require(self.kernel.scalars[number:][:1] == (dtype,), "no such scalar")
                    self.define([out], [dtype])
                case loops.Position(out, terms, offset):
                    self.check_terms(terms, offset)
                    self.define([out], [_INT64])
                case loops.Load(out, dtype, address):
                    self.check_address(address, [dtype])
                    self.define([out], [dtype])
                case loops.Apply(outs, routine, operands):
                    self.define(outs, self.applied(routine, operands))
                case Store():
                    self.check_store(statement)
                case loops.Keep(row, value):
                    self.rows[row] = self.loop_axis(), self.types([value])[0]
                case loops.Recall(out, dtype, row):
                    require(self.rows.get(row) == (self.loop_axis(), dtype), "no such row is kept")
                    self.define([out], [dtype])
                case loops.Carry(outs, combine, operands):
                    self.loop_axis()
                    self.define(outs, self.applied(combine, operands * 2))
                case loops.Flag(routine, operands, address):
                    require(set(self.applied(routine, operands)) <= {BOOL}, "a flag is no bool")
                    self.check_address(address, [_BYTE])
                case loops.Screen(value, address):
                    self.types([value])
                    self.check_address(address, [_BYTE])
                case loops.Recheck(values, body):
                    self.types(values)
                    kinds = {loops.Load, loops.Apply, loops.Flag}
                    require(set(map(type, body)) <= kinds, "a recheck does more than test")
                    replace(self, values=dict(self.values)).check(body)
                case Loop():
                    self.check_loop(statement)

    def check_loop(self, loop: Loop) -> None:
        require(loop.axis not in self.axes, f"i{loop.axis} is already a loop's")
        require(not (loop.vector and self.is_in_lanes), "vector loops are nested")
        self.check_terms((loop.block,) if loop.block else (), loop.extent)
        axes, is_in_lanes = (*self.axes, loop.axis), self.is_in_lanes or loop.vector
        values = dict(self.values)
        body = replace(self, values=values, axes=axes, loop=loop, is_in_lanes=is_in_lanes)
        body.check(loop.body)
        for fold in loop.folds:
            dtypes = body.applied(fold.combine, fold.operands * 2)
            sizes = [dtype.itemsize for dtype in dtypes]
            require([*map(len, fold.identity)] == sizes, "a fold's identity is not its state")
            self.define(fold.outs, dtypes)

    def check_store(self, store: Store) -> None:
        self.check_address(store.address, self.types(store.values))
        require(store.mask is None or self.types([store.mask]) == (BOOL,), "a mask is no bool")
        is_at_one_place = all(value in self.invariants for value, _ in store.address.lookups)
        require(self.kernel.ordered or is_at_one_place, "a scatter is not ordered")
        if store.combine:
            require(store.address.lookups, "only a scatter combines")
            self.applied(store.combine, store.values * 2)
        if store.flag:
            require(store.combine, "only a store that combines has a flag")
            self.check([replace(store.flag, operands=store.values * 3)])

    def check_address(self, address: Address, dtypes: Sequence[DType]) -> None:
        pointed = self.kernel.pointers[address.pointer :][:1]
        require(set(pointed) == set(dtypes), f"p{address.pointer} is not a pointer to that type")
        self.check_terms(address.terms, *(amount for _, amount in address.lookups))
        indices = self.types([value for value, _ in address.lookups])
        require(set(indices) <= {_INT64}, "a lookup is not an int64")

    def check_terms(self, terms: Terms, *amounts: Amount) -> None:
        require(all(axis in self.axes for axis, _ in terms), "a position is used outside its loop")
        self.check_amounts(*amounts, *(amount for _, amount in terms))

    def check_amounts(self, *amounts: Amount) -> None:
        numbers = (amount.number for amount in amounts if isinstance(amount, Size))
        require(all(0 <= number < self.kernel.sizes for number in numbers), "no such size")

    def loop_axis(self) -> int:
        require(self.loop, "a row or a scan is outside any loop")
        return self.axes[-1]

    def types(self, values: Sequence[int]) -> tuple[DType, ...]:
        require(self.values.keys() >= set(values), f"one of the values {values} is not in scope")
        return tuple(self.values[value] for value in values)

    def applied(self, routine: Routine, operands: Sequence[int]) -> tuple[DType, ...]:
        require(self.types(operands) == routine.inputs, f"{routine.name} takes other types")
        return routine.outputs

    def define(self, outs: Sequence[int], dtypes: Sequence[DType]) -> None:
        require(len(outs) == len(dtypes), "a routine has another number of results")
        require(self.values.keys().isdisjoint(outs), f"one of the values {outs} is defined twice")
        self.values.update(zip(outs, dtypes, strict=True))
        self.invariants.update(() if self.axes else outs)
