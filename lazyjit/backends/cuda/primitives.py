"""Scalar primitives as Python expressions that mean the same compiled and simulated.

Numba widens integer arithmetic to 64 bits and the simulator does not, so every result is cast.
Float arithmetic goes through libdevice's `_rn` functions, which are never contracted into an FMA.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.ir.routine import Instruction
from lazyjit.ir.scalar import DType

# The float32 and the float64 spelling.
_FLOAT = {
    "add": ("fadd_rn({0}, {1})", "dadd_rn({0}, {1})"),
    "sub": ("fsub_rn({0}, {1})", "dadd_rn({0}, -{1})"),
    "mul": ("fmul_rn({0}, {1})", "dmul_rn({0}, {1})"),
    "div": ("fdiv_rn({0}, {1})", "ddiv_rn({0}, {1})"),
    "sqrt": ("fsqrt_rn({0})", "dsqrt_rn({0})"),
    "fma": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "muladd": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "residual": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "abs": ("fabsf({0})", "fabs({0})"),
    "floor": ("floorf({0})", "floor({0})"),
    "ceil": ("ceilf({0})", "ceil({0})"),
    "trunc": ("truncf({0})", "trunc({0})"),
    "rint": ("rintf({0})", "rint({0})"),
}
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


def assignment(
    out: str, instruction: Instruction, operands: Sequence[str], dtypes: Sequence[DType]
) -> list[str]:
    """The lines that set `out`. A lookup's table is the global `table_<out>`."""
    op, dtype, _, detail = instruction
    if op == "patch":
        rare, usual, *arguments = operands
        call = _library_call(str(detail), arguments, dtype)
        return [f"{out} = {usual}", f"if {rare}:", f"    {out} = {call}"]
    if op == "lookup":
        return [f"{out} = table_{out}[uint32({operands[0]})]"]
    return [f"{out} = {_expression(instruction, operands, dtypes)}"]


def _expression(instruction: Instruction, operands: Sequence[str], dtypes: Sequence[DType]) -> str:
    op, dtype, _, detail = instruction
    name = type_name(dtype)
    match op:
        case "const":
            assert isinstance(detail, bytes)
            return literal(detail, dtype)
        case "cast" if dtype.kind == "b":
            return f"{operands[0]} != {zero(dtypes[0])}"
        case "cast":
            return f"{name}({operands[0]})"
        case "bitcast":
            return f"{operands[0]}.view({name})"
        case "libm":
            return _library_call(str(detail), operands, dtype)
        case _ if op in _TESTS:
            return _TESTS[op].format(*operands)
        case _ if dtype.kind == "b":
            return _LOGICAL[op].format(*operands)
        case "select" if dtype.itemsize == 1:  # selp starts at 16 bits
            return "{}(ptx.selp({}, int16({}), int16({})))".format(name, *operands)
        case "select":
            return "ptx.selp({}, {}, {})".format(*operands)
        case "neg" if dtype.kind == "f":
            return f"-{operands[0]}"
        case _ if dtype.kind == "f":
            return "libdevice." + _FLOAT[op][dtype.itemsize == 8].format(*operands)
        case "popcount":
            return f"{name}(ptx.popc({unsigned(dtype).name}({operands[0]})))"
        case "add" | "sub" | "mul" if dtype == np.int64:
            # Numba tells NVVM that these never overflow, and `a + b > a` would become `b > 0`.
            operands = [f"uint64({operand})" for operand in operands]
        case "div" | "rem":
            return _truncating(op, operands[0], operands[1], dtype)
    return f"{name}({_INTEGER[op].format(*operands)})"


def _truncating(op: str, a: str, b: str, dtype: DType) -> str:
    """C's division or remainder, from Python's on the magnitudes."""
    operator = "//" if op == "div" else "%"
    if dtype.kind == "u":
        return f"{dtype.name}({a} {operator} {b})"
    wide, magnitude = f"int{max(32, 8 * dtype.itemsize)}", unsigned(dtype).name
    result = f"{wide}({magnitude}(abs({a})) {operator} {magnitude}(abs({b})))"
    negative = f"({a} ^ {b}) < 0" if op == "div" else f"{a} < 0"
    return f"{dtype.name}(ptx.selp({negative}, {wide}(-{result}), {result}))"


def _library_call(function: str, operands: Sequence[str], dtype: DType) -> str:
    arguments = ", ".join(f"float64({operand})" for operand in operands)
    return f"{dtype.name}(libdevice.{function}({arguments}))"
