"""The Python source of a function for Numba's CPU target.

Its float operators are IEEE's: without `fastmath`, LLVM neither contracts nor reorders them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.backends.pysource.primitives import Dialect, zero
from lazyjit.backends.pysource.writer import Writer
from lazyjit.ir.routine import Instruction
from lazyjit.ir.scalar import DType

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_IN_A_NAME = str.maketrans({".": "_", "-": "minus", "+": ""})


class NumbaDialect(Dialect):
    def float_arithmetic(self, op: str, operands: Sequence[str], dtype: DType) -> str:
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(operands)
        return f"{op}({', '.join(operands)})"

    def select(self, condition: str, yes: str, no: str, dtype: DType) -> str:
        return f"select({condition}, {yes}, {no})"

    def popcount(self, bits: str) -> str:
        return f"popcount({bits})"

    def library_call(self, function: str, doubles: Sequence[str]) -> str:
        return f"libm({function!r}, ({', '.join(doubles)},))"

    def assignment(
        self, out: str, instruction: Instruction, operands: Sequence[str], dtypes: Sequence[DType]
    ) -> list[str]:
        if instruction.op != "extern":
            return super().assignment(out, instruction, operands, dtypes)
        call = self.library_call(str(instruction.detail), operands[1:])
        return [f"{out} = {zero(instruction.dtype)}", f"if {operands[0]}:", f"    {out} = {call}"]

    def bitcast(self, value: str, dtype: DType) -> str:
        return f"reinterpret({value}, {zero(dtype)})"

    def cast(self, value: str, source: DType, dtype: DType) -> str:
        """A float out of range must not reach LLVM, which would drop the tests of the result."""
        if source.kind != "f" or dtype.kind not in "iu":
            return super().cast(value, source, dtype)
        # Narrow results wrap, as they do in NumPy on the usual processors.
        bits = 32 if np.can_cast(dtype, np.int32) else 64
        limit, least = (f"{source.name}({sign * 2.0 ** (bits - 1)!r})" for sign in (1, -1))
        if dtype == np.uint64:
            twice = f"{source.name}({2.0**bits!r})"
            value = f"select({value} >= {limit}, {value} - {twice}, {value})"
        return f"{dtype.name}(int{bits}(select(abs({value}) < {limit}, {value}, {least})))"


class NumbaWriter(Writer):
    dialect = NumbaDialect()

    def constant(self, bits: bytes, dtype: DType) -> str:
        """A global that holds a NumPy scalar, which takes Numba a fraction of a cast's time."""
        (value,) = np.frombuffer(bits, dtype)
        text = f"nan_{bits.hex()}" if value != value else repr(value.item())
        name = f"{dtype.name}_{text.translate(_IN_A_NAME)}"
        self._constants[name] = value
        return name

    def element(self, dtype: DType) -> str:
        """A value of the type that memory holds, in which a bool is a byte."""
        return self.constant(bytes(dtype.itemsize), np.dtype("u1") if dtype.kind == "b" else dtype)
