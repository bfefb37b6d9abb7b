"""Render the extensions of the scalar primitives, each of which is one AVX-512 instruction."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.backends.cpu.builder import BYTES, Value
from lazyjit.ir.routine import Instruction

_REGISTER_BYTES = 64
_CURRENT_ROUNDING = 4
_FROM_1_TO_2_OR_NAN = 0b1100  # getmant's interval, and what it does with a sign


def extension(instruction: Instruction, operands: Sequence[Value]) -> Value:
    first = operands[0]
    convert = first.code.convert
    if instruction.op == "from_half":
        return convert("fpext", convert("bitcast", first, "half"), "float")
    if instruction.op == "to_half":
        return convert("bitcast", convert("fptrunc", first, "half"), "i16")
    return _by_registers(instruction, operands)


def _by_registers(instruction: Instruction, operands: Sequence[Value]) -> Value:
    """LLVM splits and pads only its own operations, not those of one processor."""
    first = operands[0]
    code, lanes, width = first.code, first.lanes, _REGISTER_BYTES // BYTES[first.element]
    if lanes == 1:
        operands = [code.splat(x, width) for x in operands]
    elif lanes < width:
        operands = [code.shuffle([k % lanes for k in range(width)], x) for x in operands]
    results = [
        _on_register(instruction, [code.shuffle(range(start, start + width), x) for x in operands])
        for start in range(0, lanes, width)
    ]
    return code.concatenate(results) if lanes >= width else code.shuffle(range(lanes), results[0])


def _on_register(instruction: Instruction, operands: Sequence[Value]) -> Value:
    op, dtype, _, table = instruction
    first = operands[0]
    code, lanes = first.code, first.lanes
    kind = "pd" if dtype.itemsize == 8 else "ps"
    if op == "permute":
        assert isinstance(table, bytes)
        integer = f"i{8 * dtype.itemsize}"
        entries = memoryview(table).cast("q" if dtype.itemsize == 8 else "i")
        low, *high = (
            code.convert("bitcast", code.sequence(entries[k : k + lanes], integer), first.element)
            for k in range(0, len(entries), lanes)
        )
        name = "vpermi2var.pd" if high else "permvar.sf"
        index = code.convert("bitcast", first, integer)
        return code.apply(f"llvm.x86.avx512.{name}.512", low, index, *high)
    unmasked = first, code.constant(-1, f"i{lanes}")
    if op == "rsqrt14":
        return code.apply(f"llvm.x86.avx512.{op}.{kind}.512", first, *unmasked)
    if op == "getmant":
        operands = [first, code.constant(_FROM_1_TO_2_OR_NAN, "i32")]
    rounding = code.constant(_CURRENT_ROUNDING, "i32")
    return code.apply(f"llvm.x86.avx512.mask.{op}.{kind}.512", *operands, *unmasked, rounding)
