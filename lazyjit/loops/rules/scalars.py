"""Operators, builtins and `math` on single numbers, whether Python's or NumPy's."""

from __future__ import annotations

import cmath
import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.ir.maths import floats, integers
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, Scalar, const, libm, where
from lazyjit.loops.context import CALL_COST, Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import COMPLEX, FLAG, FLOAT, INT, NUMBERS, NumberKind
from lazyjit.loops.rules import numpy_numbers, python_numbers
from lazyjit.loops.rules.conversions import (
    DOUBLE,
    any_not_finite,
    as_double,
    as_index,
    cast,
    converted,
    flag,
    leave_unless_exact,
    number,
)
from lazyjit.loops.spelling import BINARY, COMPARISONS, UNARY
from lazyjit.loops.values import StepRule, TypedValue, record

OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Pow": operator.pow,
    "LShift": operator.lshift, "RShift": operator.rshift, "BitOr": operator.or_,
    "BitXor": operator.xor, "BitAnd": operator.and_, "MatMult": operator.matmul,
    "Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le,
    "Gt": operator.gt, "GtE": operator.ge, "USub": operator.neg, "UAdd": operator.pos,
    "Invert": operator.invert, "abs": abs,
}  # fmt: skip
_HYPOT = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(math.hypot)
_SIGNS = BINARY | COMPARISONS | UNARY


def result_type(function: Callable[..., Any], values: Sequence[TypedValue], name: str) -> type:
    """What the function gives for numbers of these types. It refuses those that are an error."""
    samples = [number(value).type(1) for value in values]
    try:
        with np.errstate(all="ignore"):
            return type(function(*samples))
    except (TypeError, ValueError, ArithmeticError, AttributeError):
        kinds = " and ".join(str(value.kind) for value in values)
        raise Refused(f"it applies {name} to {kinds}") from None


def apply(context: Context, name: str, *values: TypedValue) -> TypedValue:
    """One of the `OPERATORS`."""
    if name == "Invert" and values[0].kind is FLAG:
        raise Refused("it applies ~ to a bool")  # which Python warns of
    expected = result_type(OPERATORS[name], values, _SIGNS.get(name, name))
    if not issubclass(expected, np.generic):
        rule: Any = python_numbers.binary if values[1:] else python_numbers.unary
        return rule(context, name, *values)  # type: ignore[no-any-return]
    result = numpy_numbers.operator(context, name, values)
    if number(result).type is not expected:
        raise Refused(f"it applies {_SIGNS.get(name, name)} to {values[0].kind}")
    return result


def truth(value: TypedValue) -> Scalar:
    return cast(value.parts, number(value).dtype, BOOL)[0]


def extreme(context: Context, name: str, values: Sequence[TypedValue]) -> TypedValue:
    """`min` for Lt and `max` for Gt. The result is one of the operands, and has its type."""
    best, *others = values
    for position, other in enumerate(others):
        wins = truth(apply(context, name, other, best))
        if other.kind == best.kind:
            parts = map(partial(where, wins), other.parts, best.parts)
            best = TypedValue(best.kind, context.code.fix(*parts))
        else:
            with context.code.when(wins):
                context.give(extreme(context, name, [other, *others[position + 1 :]]))
    return best


def _real(value: TypedValue) -> TypedValue:
    if number(value).dtype.kind == "c":
        raise Refused("it makes a complex number real")
    return value


def _rounded(
    function: Callable[..., Any],
    how: Callable[[Scalar], Scalar],
    context: Context,
    value: TypedValue,
) -> TypedValue:
    if result_type(function, [_real(value)], f"{function.__name__}()") is not int:
        raise Refused(f"it applies {function.__name__}() to {value.kind}")
    if number(value).dtype.kind == "f":
        value = TypedValue(FLOAT, (how(as_double(context, value)),))
    elif function is not int and not number(value).is_python:
        leave_unless_exact(context, value)  # it may go by way of a float
    return TypedValue(INT, converted(context, value, WORD))


def _constructed(kind: NumberKind, context: Context, value: TypedValue) -> TypedValue:
    return TypedValue(kind, converted(context, value, kind.dtype))


def _complex(context: Context, real: TypedValue, imag: TypedValue | None = None) -> TypedValue:
    if imag is None:
        return _constructed(COMPLEX, context, real)
    return TypedValue(COMPLEX, (as_double(context, real), as_double(context, imag)))


def _finite(context: Context, result: Scalar) -> TypedValue:
    """The result of one of `math`'s functions, which may raise in place of any other."""
    (result,) = context.code.fix(result)
    context.leave_if(any_not_finite([result]))
    return TypedValue(FLOAT, (result,))


def _from_libm(name: str, context: Context, *values: TypedValue) -> TypedValue:
    if len(values) != 1 + (name in ("atan2", "pow")):
        raise Refused(f"it calls math.{name}() with {len(values)} arguments")
    operands = [as_double(context, value) for value in values]
    if name == "pow":
        power = python_numbers.double_power(context, operands[0], operands[1], values[1].known)
        return TypedValue(FLOAT, (power,))
    if name == "atan2":  # Python has its own rules for these
        context.leave_if(any_not_finite(operands))
    context.spend(CALL_COST)
    return _finite(context, libm(name, *operands))


def _log(context: Context, value: TypedValue, base: TypedValue | None = None) -> TypedValue:
    logs = [_from_libm("log", context, x) for x in (value, base) if x is not None]
    return python_numbers.binary(context, "Div", *logs) if base else logs[0]


def _on_doubles(body: Callable[..., Scalar], context: Context, *values: TypedValue) -> TypedValue:
    result = body(*(as_double(context, value) for value in values))
    return flag(result) if result.dtype == BOOL else TypedValue(FLOAT, (result,))


def _hypot(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    """Python has an algorithm of its own, which it is asked to run."""
    x, y = as_double(context, left), as_double(context, right)
    context.leave_if(~(abs(x) + abs(y) < 1e308))
    context.hold_lock()
    context.spend(4 * CALL_COST)
    address = ctypes.cast(_HYPOT, ctypes.c_void_p).value or 0
    return TypedValue(FLOAT, (context.call(DOUBLE, address, x, y),))


def _gcd(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    a, b = as_index(context, left), as_index(context, right)
    context.leave_if((a == -(2**63)) | (b == -(2**63)))
    return TypedValue(INT, (integers.gcd(a, b),))


def _isqrt(context: Context, value: TypedValue) -> TypedValue:
    x = as_index(context, value)
    context.leave_if((x < 0) | (x >= 2**52))  # below which a rounded root is never a whole one
    return TypedValue(INT, (floats.sqrt(x.cast(DOUBLE)).cast(WORD),))


def _divmod(context: Context, a: TypedValue, b: TypedValue) -> TypedValue:
    result_type(divmod, [a, b], "divmod()")
    return record(tuple, [apply(context, name, a, b) for name in ("FloorDiv", "Mod")])


def _complex_exp(context: Context, value: TypedValue) -> TypedValue:
    x, y = converted(context, value, COMPLEX.dtype)
    context.leave_if(~(abs(x) < 700) | any_not_finite([y]))
    context.spend(3 * CALL_COST)
    return TypedValue(COMPLEX, (libm("exp", x) * libm("cos", y), libm("exp", x) * libm("sin", y)))


def attribute(value: TypedValue, name: str) -> TypedValue | None:
    """`real` or `imag`."""
    kind = number(value)
    if name not in ("real", "imag") or kind.dtype == BOOL:
        return None
    if kind.dtype.kind != "c":
        return TypedValue(kind, value.parts if name == "real" else (const(0, kind.parts[0]),))
    part = value.parts[name == "imag"]
    return TypedValue(FLOAT if kind is COMPLEX else NUMBERS[part.dtype.type], (part,))


def _item(context: Context, value: TypedValue) -> TypedValue:
    kind = NUMBERS[result_type(lambda x: x.item(), [value], "item()")]
    return _constructed(kind, context, value)


def _conjugate(context: Context, value: TypedValue) -> TypedValue:
    if number(value).dtype.kind != "c":
        raise Refused(f"it takes the conjugate of {value.kind}")
    return TypedValue(value.kind, (value.parts[0], -value.parts[1]))


METHODS: dict[str, StepRule] = {"item": _item, "conjugate": _conjugate}
_LIBM = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 log10 log1p "
    "log2 pow sin sinh tan tanh"
)
FUNCTIONS: dict[Any, StepRule] = {
    **{getattr(math, name): partial(_from_libm, name) for name in _LIBM.split()},
    **{kind: partial(_constructed, NUMBERS[kind]) for kind in NUMBERS.keys() - {int, complex}},
    **{
        function: partial(_rounded, function, how)
        for function, how in (
            *((int, floats.trunc), (round, floats.rint), (math.trunc, floats.trunc)),
            *((math.floor, floats.floor), (math.ceil, floats.ceil)),
        )
    },
    complex: _complex,
    divmod: _divmod,
    cmath.exp: _complex_exp,
    math.log: _log,
    math.gcd: _gcd,
    math.hypot: _hypot,
    math.isqrt: _isqrt,
    math.sqrt: lambda context, x: _finite(context, floats.sqrt(as_double(context, x))),
    math.fabs: lambda context, x: _on_doubles(abs, context, x),
    math.isnan: lambda context, x: _on_doubles(floats.isnan, context, x),
    math.isinf: lambda context, x: _on_doubles(floats.isinf, context, x),
    math.isfinite: lambda context, x: _on_doubles(floats.isfinite, context, x),
    math.copysign: lambda context, x, y: _on_doubles(floats.copysign, context, x, y),
    math.radians: lambda context, x: _on_doubles(lambda a: a * (math.pi / 180), context, x),
    math.degrees: lambda context, x: _on_doubles(lambda a: a * (180 / math.pi), context, x),
}
