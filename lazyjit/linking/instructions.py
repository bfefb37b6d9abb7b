"""Translate the LLVM instructions that stay within a block."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from lazyjit.ir.scalar import BOOL, Scalar, const
from lazyjit.linking import arithmetic, memory
from lazyjit.linking.arithmetic import held_dtype, spare_bits
from lazyjit.linking.expressions import FALSE, both, known
from lazyjit.linking.hazards import Hazards
from lazyjit.linking.llvm_text import (
    ArrayType,
    LlvmInstruction,
    LlvmModule,
    LlvmType,
    LlvmValue,
    StructType,
    Unlinkable,
    members,
    size_of,
)
from lazyjit.linking.memory import (
    Content,
    Memory,
    Reference,
    items,
    leaves,
    number,
    selected,
)

_HINTS = ("assume", "dbg.", "lifetime.", "experimental.noalias.")
_INTRINSIC = re.compile(r"llvm\.(.*?)(\.(p0\w*|[if]\d+))*")
_ROUNDING = re.compile(r"(floor|ceil|trunc|rint|round|fabs|copysign|sqrt)f?")  # C's are exact


class BlockContext(NamedTuple):
    """The block that is being translated."""

    predicate: Scalar
    computed: Scalar  # where Numba's code may compute it
    hazards: Hazards


class WholeProgram(Protocol):
    """What all the calls of one translation share."""

    module: LlvmModule
    memory: Memory

    def call(self, symbol: str, arguments: Sequence[Content], predicate: Scalar) -> Content: ...

    def undefined_if(self, condition: Scalar) -> None: ...


class InstructionReader:
    """Reads the instructions of one call, whose named values are in `values`."""

    def __init__(self, outer: WholeProgram, values: dict[str, Content]) -> None:
        self.outer, self.memory, self.values = outer, outer.memory, values

    def value(self, operand: LlvmValue) -> Content:
        kind, value = operand
        if isinstance(value, str):
            return self.values[value] if value[0] == "%" else self.memory.address_of(value)
        if isinstance(value, LlvmInstruction):
            return self.result(value, BlockContext(FALSE, FALSE, Hazards()))
        if isinstance(value, list):
            return list(map(self.value, value))
        if isinstance(value, bytes):
            return [const(byte, np.int8) for byte in np.frombuffer(value, np.int8)]
        return const(value, held_dtype(kind)) if isinstance(kind, str) else memory.zero(kind)

    def result(self, statement: LlvmInstruction, block: BlockContext) -> Content:
        _, opcode, words, kind, given, _, alignment = statement
        if opcode == "call":
            return self.call(statement, block)
        if "volatile" in words or "atomic" in words:
            raise Unlinkable("it shares memory with other threads")
        operands = list(map(self.value, given))
        match opcode:
            case "freeze":
                return operands[0]
            case "bitcast" | "inttoptr" if kind == "ptr":
                return operands[0]
            case "ptrtoint":  # before LLVM 17, Numba steps through an array in this way
                return operands[0]
            case "add" if isinstance(operands[0], Reference):
                return operands[0].moved(number(operands[1]))
            case "select":
                return selected(number(operands[0]), *operands[1:])
            case "extractvalue":
                return reduce(lambda x, k: items(x)[_index(k)], operands[1:], operands[0])
            case "insertvalue":
                return _inserted(operands[0], operands[1], list(map(_index, operands[2:])))
            case "alloca":
                return self.memory.allocate()
            case "getelementptr":
                return _element(operands[0], kind, list(map(number, operands[1:])))
            case "load":
                value, is_stray = self.memory.load(operands[0], kind, alignment)
                self.outer.undefined_if(both(block.predicate, is_stray))
                return value
            case "store":
                self.memory.store(operands[1], kind, operands[0], block.predicate)
                return []
            case "icmp" if isinstance(operands[0], Reference):
                memory.require_same_bases(*operands)
                return arithmetic.compared(words[-1], *leaves(operands))
            case "frem":
                return _c_call("fmod" + "f" * (kind == "float"), list(map(number, operands)), block)
        return self.computation(statement, list(map(number, operands)), block)

    def computation(
        self, statement: LlvmInstruction, operands: list[Scalar], block: BlockContext
    ) -> Scalar:
        opcode, spare = statement.opcode, spare_bits(statement.operands[0].type)
        if spare and opcode in ("zext", "uitofp", "lshr", "udiv", "urem"):
            operands = [x & 2 ** (64 - spare) - 1 for x in operands]
        first = operands[0]
        if opcode in ("icmp", "fcmp"):
            if opcode == "fcmp":
                block.hazards.note_comparison(statement.name, statement.words[-1], operands)
            return arithmetic.compared(statement.words[-1], *operands)
        if opcode in arithmetic.CASTS:
            dtype = held_dtype(statement.type)
            result = arithmetic.CASTS[opcode](first, dtype)
            if opcode in ("fptosi", "fptoui"):
                block.hazards.add(is_invalid := arithmetic.is_out_of_range(opcode, first, dtype))
                self.outer.undefined_if(both(block.predicate, is_invalid))
        elif opcode == "fneg":
            result = -first
        elif opcode in (("and", "or", "xor") if first.dtype == BOOL else arithmetic.BINARY):
            result = arithmetic.BINARY[opcode](*operands)
            if opcode in ("sdiv", "srem", "udiv", "urem"):
                self.outer.undefined_if(both(block.predicate, arithmetic.traps(*operands)))
        else:
            raise Unlinkable(f"Numba's code for it uses the instruction {opcode}")
        block.hazards.note(opcode, operands, result)
        return result << spare >> spare if (spare := spare_bits(statement.type)) else result

    def call(self, statement: LlvmInstruction, block: BlockContext) -> Content:
        callee, *given = statement.operands
        if not isinstance(callee.value, str) or callee.value[0] != "@":
            raise Unlinkable("it calls a function by its address")
        name = callee.value[1:]
        intrinsic = found[1] if (found := _INTRINSIC.fullmatch(name)) else ""
        if intrinsic.startswith(_HINTS):
            return []
        arguments = list(map(self.value, given))
        if _ROUNDING.fullmatch(name):
            intrinsic = name.removesuffix("f")
        if any(spare_bits(x.type) for x in given):
            raise Unlinkable(f"it calls {name} on an integer of an unusual width")
        if self.outer.module.definition(callee.value):
            return self.outer.call(callee.value, arguments, block.predicate)
        if intrinsic == "memset" and known(number(arguments[1])) == 0:
            self.memory.clear(arguments[0], _index(arguments[2]), block.predicate)
            return []
        if intrinsic in arithmetic.INTRINSICS:
            operands = list(map(number, arguments))
            result = arithmetic.INTRINSICS[intrinsic](*operands)
            if not isinstance(result, Scalar):
                return list(result)
            block.hazards.note(intrinsic, operands, result)
            return result
        if not arithmetic.is_c_function(intrinsic or name) or statement.type != given[0].type:
            raise Unlinkable(f"it calls {name}, which a kernel cannot")
        symbol = intrinsic + "f" * (statement.type == "float") if intrinsic else name
        return _c_call(symbol, list(map(number, arguments)), block)


def _c_call(symbol: str, operands: list[Scalar], block: BlockContext) -> Scalar:
    result = Scalar("extern", operands[0].dtype, (block.computed, *operands), symbol)
    block.hazards.note_call(operands, result)
    return result


def _index(value: Content) -> int:
    if (index := known(number(value))) is None:
        raise Unlinkable("it indexes a local array")
    return int(index)


def _inserted(whole: Content, item: Content, path: Sequence[int]) -> Content:
    if not path:
        return item
    changed = list(items(whole))
    changed[path[0]] = _inserted(changed[path[0]], item, path[1:])
    return changed


def _element(place: Content, kind: LlvmType, indices: Sequence[Scalar]) -> Reference:
    if not isinstance(place, Reference):
        raise Unlinkable("it computes with an address")
    kind = ArrayType(0, kind)
    for index in indices:
        assert not isinstance(kind, str)
        if isinstance(kind, StructType):
            offset, kind = list(members(kind))[_index(index)]
            place = place.moved(offset)
        else:
            kind = kind.item
            is_known = known(index) is not None
            place = place.moved(
                (_index(index) if is_known else index.cast(np.int64)) * size_of(kind)
            )
    return place
