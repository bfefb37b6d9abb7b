"""Scalar primitives as Python expressions that mean the same compiled and interpreted.

Numba widens integer arithmetic to 64 bits and NumPy's scalars do not, so every result is cast.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from lazyjit.ir.routine import Instruction
from lazyjit.ir.scalar import DType

_TESTS = {"lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "ne": "{0} != {1}"}
_LOGICAL = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "not {0}",
    "select": "({0} & {1}) | ((not {0}) & {2})",
}
_INTEGER = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "abs": "abs({0})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
}


def type_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def literal(bits: bytes, dtype: DType) -> str:
    (value,) = np.frombuffer(bits, dtype)
    if dtype.kind == "f" and not np.isfinite(value):
        return f"{literal(bits, unsigned(dtype))}.view({dtype.name})"
    return f"{type_name(dtype)}({value.item()!r})"


def zero(dtype: DType) -> str:
    return literal(bytes(dtype.itemsize), dtype)


def from_memory(expression: str, dtype: DType) -> str:
    """A value that was read or passed, in which case a bool is a byte."""
    return f"{expression} != 0" if dtype.kind == "b" else expression


class Dialect(ABC):
    """The spelling of primitives. A target adds those that plain Python cannot say exactly."""

    @abstractmethod
    def float_arithmetic(self, op: str, operands: Sequence[str], dtype: DType) -> str:
        """An operation that rounds as its primitive does, and is never fused with another."""

    @abstractmethod
    def select(self, condition: str, yes: str, no: str, dtype: DType) -> str:
        """A choice between two numbers, without a branch."""

    @abstractmethod
    def popcount(self, bits: str) -> str:
        """The number of bits that are set in an unsigned integer."""

    @abstractmethod
    def library_call(self, function: str, doubles: Sequence[str]) -> str:
        """A call of one of the C library's float64 functions."""

    def bitcast(self, value: str, dtype: DType) -> str:
        return f"{value}.view({type_name(dtype)})"

    def cast(self, value: str, source: DType, dtype: DType) -> str:
        return f"{value} != {zero(source)}" if dtype.kind == "b" else f"{dtype.name}({value})"

    def assignment(
        self, out: str, instruction: Instruction, operands: Sequence[str], dtypes: Sequence[DType]
    ) -> list[str]:
        """The lines that set `out`. A lookup's table is the global `table_<out>`."""
        op, dtype, _, detail = instruction
        if op == "patch":
            rare, usual, *arguments = operands
            call = self._on_doubles(str(detail), arguments, dtype)
            return [f"{out} = {usual}", f"if {rare}:", f"    {out} = {call}"]
        if op == "lookup":
            return [f"{out} = table_{out}[uint32({operands[0]})]"]
        return [f"{out} = {self._expression(instruction, operands, dtypes)}"]

    def _expression(
        self, instruction: Instruction, operands: Sequence[str], dtypes: Sequence[DType]
    ) -> str:
        op, dtype, _, detail = instruction
        name = type_name(dtype)
        match op:
            case "cast":
                return self.cast(operands[0], dtypes[0], dtype)
            case "bitcast":
                return self.bitcast(operands[0], dtype)
            case "libm":
                return self._on_doubles(str(detail), operands, dtype)
            case _ if op in _TESTS:
                return _TESTS[op].format(*operands)
            case _ if dtype.kind == "b":
                return _LOGICAL[op].format(*operands)
            case "select":
                condition, yes, no = operands
                return self.select(condition, yes, no, dtype)
            case "neg" if dtype.kind == "f":
                return f"-{operands[0]}"
            case _ if dtype.kind == "f":
                return self.float_arithmetic(op, operands, dtype)
            case "popcount":
                return f"{name}({self.popcount(f'{unsigned(dtype).name}({operands[0]})')})"
            case "add" | "sub" | "mul" if dtype == np.int64:
                # Numba tells LLVM that these never overflow, and `a + b > a` would become `b > 0`.
                operands = [f"uint64({operand})" for operand in operands]
            case "div" | "rem":
                return self._truncating(op, operands[0], operands[1], dtype)
        return f"{name}({_INTEGER[op].format(*operands)})"

    def _truncating(self, op: str, a: str, b: str, dtype: DType) -> str:
        """C's division or remainder, from Python's on the magnitudes."""
        operator = "//" if op == "div" else "%"
        if dtype.kind == "u":
            return f"{dtype.name}({a} {operator} {b})"
        wide, magnitude = np.dtype(f"i{max(4, dtype.itemsize)}"), unsigned(dtype).name
        result = f"{wide.name}({magnitude}(abs({a})) {operator} {magnitude}(abs({b})))"
        negative = f"({a} ^ {b}) < 0" if op == "div" else f"{a} < 0"
        return f"{dtype.name}({self.select(negative, f'{wide.name}(-{result})', result, wide)})"

    def _on_doubles(self, function: str, operands: Sequence[str], dtype: DType) -> str:
        doubles = [f"float64({operand})" for operand in operands]
        return f"{dtype.name}({self.library_call(function, doubles)})"
