"""Render the statements that report floating-point faults."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from lazyjit.backends.cpu.builder import BYTES, FLOATS, StackVariable, Value
from lazyjit.backends.cpu.frame import Frame
from lazyjit.ir.faults import not_finite_part
from lazyjit.ir.loops import Address, Flag, Screen
from lazyjit.ir.scalar import DType


class FlagRenderer:
    """Renders flags and screens. A screen is one addition, as a sum shows any term not finite."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._code, self._arithmetic = frame, frame.code, frame.arithmetic
        self._sums: dict[tuple[Address, DType, int], StackVariable] = {}

    def flag(self, flag: Flag, operands: Sequence[Value]) -> None:
        for number, truth in enumerate(self._arithmetic.apply(flag.routine, operands)):
            self._set_if(self._frame.anywhere(truth), flag.address, number)

    def flag_combined(self, flag: Flag, operands: Sequence[Value]) -> None:
        """Flag a combining store, behind a cheap test, since its elements mostly go one by one."""
        pairs = zip(operands, flag.routine.inputs, strict=True)
        results = list(pairs)[2 * len(operands) // 3 :]
        tests = [self._is_not_finite(value, dtype) for value, dtype in results]
        with self._code.when(reduce(or_, tests), rare=True):
            self.flag(flag, operands)

    def screen(self, screen: Screen) -> None:
        code = self._code
        for value, dtype in self._summed([screen.value]):
            if value.element not in FLOATS:
                self._set_if(self._is_not_finite(value, dtype), screen.address)
                continue
            key = screen.address, dtype, value.lanes
            if key not in self._sums:
                zeros = code.constant(0, value.element, value.lanes)
                self._sums[key] = code.variable(zeros, at_entry=True)
            self._sums[key].set(code.binary("fadd", self._sums[key].get(), value))

    def suspect(self, values: Sequence[int]) -> Value:
        """Whether any lane of these values may not be finite."""
        tests = [self._is_not_finite(value, dtype) for value, dtype in self._summed(values)]
        return reduce(or_, tests)

    def finish(self) -> None:
        for (address, dtype, _), total in self._sums.items():
            self._set_if(self._is_not_finite(total.get(), dtype), address)

    def _summed(self, numbers: Sequence[int]) -> list[tuple[Value, DType]]:
        """The floats added into one register for each type, and then the halves as they are."""
        frame, code = self._frame, self._code
        sums: dict[tuple[DType, int], Value] = {}
        halves = []
        for number in numbers:
            value, dtype = frame.values[number], frame.dtypes[number]
            if value.lanes > 1 and (heeded := frame.heeded(value.element)):
                value = code.select(heeded, value, 0)
            if dtype.kind != "f":
                halves.append((value, dtype))
                continue
            while value.lanes * BYTES[value.element] > self._arithmetic.target.register_bytes:
                value = code.binary("fadd", *code.halves(value))
            earlier = sums.get((dtype, value.lanes))
            sums[dtype, value.lanes] = code.binary("fadd", earlier, value) if earlier else value
        return [(value, dtype) for (dtype, _), value in sums.items()] + halves

    def _is_not_finite(self, value: Value, dtype: DType) -> Value:
        (truth,) = self._arithmetic.apply(not_finite_part(dtype), [value])
        return self._arithmetic.any(truth)

    def _set_if(self, condition: Value, address: Address, number: int = 0) -> None:
        """Only the first time, so the branch is predictable and threads do not fight over it."""
        code = self._code
        place = self._frame.pointers[address.pointer].at(address.offset + number, "i8")
        is_news = code.convert("zext", condition, "i8") > place.load("i8")
        with code.when(is_news, rare=True):
            place.store(code.constant(1, "i8"))
