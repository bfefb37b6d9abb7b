"""The operators on Python's own bools, ints, floats and complex numbers."""

from __future__ import annotations

import operator
import platform
import sys
from collections.abc import Callable
from functools import cache

from lazyjit.ir.maths import division, floats
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar, const, libm, where
from lazyjit.loops.context import CALL_COST, Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import COMPLEX, FLAG, FLOAT, INT
from lazyjit.loops.rules.conversions import (
    DOUBLE,
    NumberParts,
    any_not_finite,
    as_double,
    converted,
    flag,
    leave_unless_exact,
    number,
)
from lazyjit.loops.values import TypedValue

CHECKED = {"Add": "add", "Sub": "sub", "Mult": "mul"}
_PLAIN: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "BitAnd": operator.and_, "BitOr": operator.or_, "BitXor": operator.xor,
}  # fmt: skip
_TESTS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le,
    "Gt": operator.gt, "GtE": operator.ge,
}  # fmt: skip
_LARGEST_MULTIPLIED_POWER = 100  # of a complex number, in CPython
_UNROLLED_POWER = 8
# From Python 3.14, a real operand is no longer made complex first.
_WIDENS_REALS = sys.version_info < (3, 14)


def _checked(context: Context, op: str, a: Scalar, b: Scalar) -> Scalar:
    result, wrapped = context.code.checked(op, a, b)
    context.leave_if(wrapped)
    return result


def _integer_power(context: Context, base: Scalar, exponent: TypedValue) -> Scalar:
    code, times = context.code, exponent.scalar.cast(WORD)
    if type(exponent.known) is int and 0 < exponent.known <= _UNROLLED_POWER:
        result = base
        for _ in range(exponent.known - 1):
            result = _checked(context, "mul", result, base)
        return result
    context.leave_if(times < 0)
    result, square, left = code.variable(1), code.variable(base), code.variable(times)
    top, end = code.label(), code.label()
    code.start(top)
    with code.when(left & 1 != 0):
        code.assign([result], [_checked(context, "mul", result, square)])
    code.fork(left <= 1, end)
    code.assign([square, left], [_checked(context, "mul", square, square), left >> 1])
    code.goto(top)
    code.start(end)
    return result


def _integers(context: Context, name: str, left: TypedValue, right: TypedValue) -> TypedValue:
    a, b = left.scalar.cast(WORD), right.scalar.cast(WORD)
    if name in CHECKED:
        is_safe = context.cannot_overflow()
        result = _PLAIN[name](a, b) if is_safe else _checked(context, CHECKED[name], a, b)
    elif name in ("FloorDiv", "Mod"):
        context.leave_if((b == 0) | ((b == -1) & (a == -(2**63))))
        is_positive = type(right.known) is int and right.known > 0
        both = division.divmod_by(a, right.known) if is_positive else division.integer_divmod(a, b)
        result = both[name == "Mod"]
    elif name == "Pow":
        result = _integer_power(context, a, right)
    elif name == "RShift":
        context.leave_if(b < 0)
        result = a >> floats.at_most(b, 63)
    elif name == "LShift":
        context.leave_if((b < 0) | (b > 63))
        (result,) = context.code.fix(a << b)
        context.leave_if(result >> b != a)
    else:
        result = _PLAIN[name](a, b)
    return TypedValue(INT, (result,))


@cache
def _rounds_powers_well() -> bool:
    """Whether `pow` errs by under 0.55 units in the last place, as glibc's does from 2.28."""
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28)


def double_power(context: Context, a: Scalar, b: Scalar, known: object) -> Scalar:
    """The C library's `pow`. It leaves unless the result is finite."""
    code = context.code
    if type(known) in (int, float) and known == 2 and _rounds_powers_well():
        # The product is what `pow` gives, unless it lies almost halfway between two floats.
        result = code.variable(a * a)
        is_sure = result + floats.residual(a, a, -result) * 1.125 == result
        with code.when(~(is_sure & (result > 1e-280)), rare=True):
            code.assign([result], [libm("pow", a, b)])
    else:
        context.spend(CALL_COST)
        (result,) = code.fix(libm("pow", a, b))
    context.leave_if(any_not_finite([result]))
    return result


def _floats(context: Context, name: str, left: TypedValue, right: TypedValue) -> TypedValue:
    a, b = as_double(context, left), as_double(context, right)
    if name in ("Div", "FloorDiv", "Mod"):
        context.leave_if(b == 0)
    if name == "Pow":
        result = double_power(context, a, b, right.known)
    elif name in ("FloorDiv", "Mod"):
        (result,) = context.code.fix(division.float_divmod(a, b)[name == "Mod"])
        context.leave_if(any_not_finite([a, b, result]))
    else:
        result = _PLAIN[name](a, b)
    return TypedValue(FLOAT, (result,))


def complex_product(x: NumberParts, y: NumberParts) -> NumberParts:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def require_unfused(kind: type) -> None:
    """Refuse if this build multiplies complex scalars with fused instructions, as on Arm."""
    small = 2.0**-14 if kind.__name__ == "complex64" else 2.0**-30
    x, y = kind(complex(1 + small, 1)), kind(complex(1 - small, 1))
    if (x * y).real or (kind(1j) * x * (kind(1j) * y)).real:
        raise Refused("it multiplies complex numbers, which this platform rounds in its own way")


def _complex_quotient(context: Context, x: NumberParts, y: NumberParts) -> NumberParts:
    (a, b), (c, d) = x, y
    context.leave_if((c == 0) & (d == 0))
    flat = abs(c) >= abs(d)
    ratio = where(flat, d, c) / where(flat, c, d)
    divisor = where(flat, c + d * ratio, c * ratio + d)
    real, imag = (
        where(flat, a + b * ratio, a * ratio + b),
        where(flat, b - a * ratio, b * ratio - a),
    )
    return real / divisor, imag / divisor


def _complex_power(base: NumberParts, exponent: object) -> NumberParts:
    if type(exponent) is not int or not 0 < exponent <= _LARGEST_MULTIPLIED_POWER:
        raise Refused("it raises a complex number to a power that is no small literal")
    result: NumberParts = const(1, DOUBLE), const(0, DOUBLE)
    for bit in reversed(f"{exponent:b}"):
        result = complex_product(result, base) if bit == "1" else result
        base = complex_product(base, base)
    return result


def _complexes(context: Context, name: str, left: TypedValue, right: TypedValue) -> TypedValue:
    if not _WIDENS_REALS and name != "Pow" and left.kind != right.kind:
        raise Refused("it mixes Python's complex and real numbers")
    x, y = (converted(context, value, COMPLEX.dtype) for value in (left, right))
    if name in ("Add", "Sub"):
        return TypedValue(COMPLEX, tuple(map(_PLAIN[name], x, y)))
    require_unfused(complex)
    if name == "Pow":
        parts = _complex_power(x, right.known)
    else:
        parts = complex_product(x, y) if name == "Mult" else _complex_quotient(context, x, y)
    parts = context.code.fix(*parts)
    context.leave_if(any_not_finite(parts))
    return TypedValue(COMPLEX, parts)


def binary(context: Context, name: str, left: TypedValue, right: TypedValue) -> TypedValue:
    """For operands on which Python's operator is defined."""
    kinds = {number(value).dtype.kind for value in (left, right)}
    if name in _TESTS:
        if not kinds <= {"b", "i"}:
            leave_unless_exact(context, left)
            leave_unless_exact(context, right)
        dtype = COMPLEX.dtype if "c" in kinds else DOUBLE if "f" in kinds else WORD
        x, y = (converted(context, value, dtype) for value in (left, right))
        if "c" not in kinds:
            return flag(_TESTS[name](x[0], y[0]))
        is_equal = (x[0] == y[0]) & (x[1] == y[1])
        return flag(is_equal if name == "Eq" else ~is_equal)
    if "c" in kinds:
        return _complexes(context, name, left, right)
    if kinds == {"b"} and name.startswith("Bit"):
        return flag(_PLAIN[name](left.scalar, right.scalar))
    if "f" not in kinds and name == "Div":
        leave_unless_exact(context, left)
        leave_unless_exact(context, right)
    is_reciprocal = name == "Pow" and type(right.known) is int and right.known < 0
    if "f" in kinds or name == "Div" or is_reciprocal:
        return _floats(context, name, left, right)
    return _integers(context, name, left, right)


def unary(context: Context, name: str, value: TypedValue) -> TypedValue:
    """USub, UAdd, Invert or abs."""
    kind, parts = number(value), value.parts
    if kind is FLAG or kind is INT:
        x = value.scalar.cast(WORD)
        if name in ("USub", "abs"):
            context.leave_if(x == -(2**63))
        return TypedValue(INT, ({"USub": -x, "UAdd": x, "Invert": ~x, "abs": abs(x)}[name],))
    if name != "abs":
        return TypedValue(kind, tuple(-part for part in parts) if name == "USub" else parts)
    return TypedValue(FLOAT, (modulus(context, parts) if kind is COMPLEX else abs(value.scalar),))


def modulus(context: Context, parts: NumberParts) -> Scalar:
    context.spend(CALL_COST)
    (result,) = context.code.fix(libm("hypot", *parts))
    context.leave_if(any_not_finite([result]))
    return result
