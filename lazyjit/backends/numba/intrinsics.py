"""What compiled code needs and Python cannot say, each an instruction or two.

They are made with `numba.extending.intrinsic`, and use only llvmlite's IR builder.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD, _BYTE = ir.IntType(64), ir.IntType(8)
_CACHE_LINE = 64

Typed = tuple[Any, Callable[..., Any]]  # a signature, and the function that generates its code


def _call(builder: Any, name: str, operands: Any) -> Any:
    """Call a function whose result has the type of its first operand."""
    module, kind = builder.module, operands[0].type
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(kind, [x.type for x in operands]), name)
    return builder.call(module.globals[name], operands)


def _overloaded(name: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _call(builder, f"llvm.{name}.{operands[0].type.intrinsic_name}", operands)

    return generate


def unary(name: str) -> Any:
    """One of LLVM's intrinsics."""
    return intrinsic(lambda _, a: (a(a), _overloaded(name)))


def ternary(name: str) -> Any:
    return intrinsic(lambda _, a, b, c: (a(a, a, a), _overloaded(name)))


def _on_words(name: str) -> Any:
    return intrinsic(lambda _, a, b: (types.int64(types.int64, types.int64), _overloaded(name)))


smaller, larger = _on_words("smin"), _on_words("smax")


@intrinsic  # type: ignore[untyped-decorator]
def unfused(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """`a * b + c`, rounded twice."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.fadd(builder.fmul(*operands[:2]), operands[2])

    return a(a, a, a), generate


@intrinsic  # type: ignore[untyped-decorator]
def split_product(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """`a * b + c` by Dekker's product of halves, many times faster than an emulated FMA."""
    word = ir.IntType(a.bitwidth)
    upper_bits = word(-2 << np.finfo(a.name).nmant // 2)

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        def halves(x: Any) -> tuple[Any, Any]:
            high = builder.bitcast(builder.and_(builder.bitcast(x, word), upper_bits), x.type)
            return high, builder.fsub(x, high)

        *factors, total = operands
        for pair in product(*map(halves, factors)):
            total = builder.fadd(builder.fmul(*pair), total)
        return total

    return a(a, a, a), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def libm(_: Any, name: Any, operands: Any) -> Typed | None:
    """`libm("sin", (x,))`. Some of the functions of Numba's `math` are its own, and rougher."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = [builder.extract_value(arguments[1], k) for k in range(len(operands))]
        result = _call(builder, name.literal_value, numbers)
        result.callee.attributes.add("nobuiltin")  # or SVML might take its place
        return result

    is_named = isinstance(name, types.StringLiteral)
    return (operands[0](name, operands), generate) if is_named else None


@intrinsic  # type: ignore[untyped-decorator]
def select(_: Any, condition: Any, yes: Any, no: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.select(*operands)

    return yes(types.boolean, yes, yes), generate


@intrinsic  # type: ignore[untyped-decorator]
def reinterpret(_: Any, value: Any, like: Any) -> Typed:
    """The bits of a value, in the type of another."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.bitcast(operands[0], operands[1].type)

    return like(value, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def obscured(_: Any, value: Any, natural: Any) -> Typed:
    """The value, or-ed with the sign of a number that LLVM does not know to be positive."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        word = ir.IntType(getattr(value, "bitwidth", 1))
        sign = builder.trunc(builder.ashr(operands[1], _WORD(63)), word)
        bits = builder.or_(builder.bitcast(operands[0], word), sign)
        return builder.bitcast(bits, operands[0].type)

    return value(value, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def power_below(_: Any, number: Any) -> Typed:
    """The greatest power of two that is less than a number above 1."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        zeros = builder.ctlz(builder.sub(operands[0], _WORD(1)), ir.IntType(1)(0))
        return builder.lshr(_WORD(-(2**63)), zeros)

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def marked(_: Any, word: Any, truth: Any, bit: Any) -> Typed:
    """The word, with a bit set if the truth holds."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        bits, is_true, mask = operands
        return builder.or_(bits, builder.select(is_true, mask, mask.type(0)))

    return word(word, types.boolean, word), generate


@intrinsic  # type: ignore[untyped-decorator]
def set_flags(_: Any, flags: Any, first: Any, word: Any) -> Typed:
    """Store 1 in a byte for each bit that is set, counting from the first."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        start, offset, bits = operands
        before, loop, after = builder.block, *map(builder.append_basic_block, ("flag", "flagged"))
        builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), loop, after)
        builder.position_at_end(loop)
        left = builder.phi(_WORD)
        place = builder.add(offset, builder.cttz(left, ir.IntType(1)(0)))
        builder.store(_BYTE(1), builder.gep(start, [place]))
        rest = builder.and_(left, builder.sub(left, _WORD(1)))
        left.add_incoming(bits, before)
        left.add_incoming(rest, loop)
        builder.cbranch(builder.icmp_unsigned("!=", rest, _WORD(0)), loop, after)
        builder.position_at_end(after)

    return types.void(flags, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def pointer(_: Any, address: Any, like: Any) -> Typed:
    """An address, as a pointer to values of the type of another."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def stack(_: Any, length: Any, like: Any) -> Typed:
    """An array on the stack, which LLVM knows that no other pointer reaches. Not for a loop."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        memory = builder.alloca(_BYTE, builder.mul(operands[0], _WORD(like.bitwidth // 8)))
        memory.align = _CACHE_LINE
        return builder.bitcast(memory, context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def fetch_add(_: Any, words: Any, index: Any, amount: Any) -> Typed:
    """Add to a word that threads share. Gives what it held."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        place = builder.gep(operands[0], [operands[1]])
        return builder.atomic_rmw("add", place, operands[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def peek(_: Any, words: Any, index: Any) -> Typed:
    """Read a word that threads share, and see all that preceded its last change."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load_atomic(builder.gep(operands[0], [operands[1]]), "acquire", 8)

    return types.int64(words, types.int64), generate


def _call_address(context: Any, builder: Any, signature: Any, operands: Any) -> None:
    address, *arguments = operands
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic  # type: ignore[untyped-decorator]
def call_kernel(_: Any, address: Any, frame: Any, begin: Any, end: Any) -> Typed:
    return types.void(types.int64, frame, types.int64, types.int64), _call_address


@intrinsic  # type: ignore[untyped-decorator]
def call_plain(_: Any, address: Any) -> Typed:
    """Call a C function that takes nothing."""
    return types.void(types.int64), _call_address
