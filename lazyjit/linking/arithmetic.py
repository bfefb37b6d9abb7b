"""LLVM's arithmetic and intrinsics, in scalar primitives. Every integer is held as a signed one.

Both sides of a branch are computed, so each operation here is safe on any operands.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf

import numpy as np

from lazyjit.ir.scalar import BOOL, DType, Scalar, const, primitive, where
from lazyjit.linking.expressions import FALSE, TRUE, known
from lazyjit.linking.llvm_text import LlvmType, Unlinkable

_DTYPES: dict[LlvmType, DType] = {f"i{8 * n}": np.dtype(f"i{n}") for n in (1, 2, 4, 8)}
_DTYPES |= {"i1": BOOL, "float": np.dtype("f4"), "double": np.dtype("f8"), "ptr": np.dtype("i8")}

# Functions of the C library, and Numba's wrappers of them, whose only effects are on flags.
_C_FUNCTION = re.compile(
    r"(numba_)?(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|cbrt|hypot|fmod|fma"
    r"|erfc?|[lt]?gamma|ldexp|nextafter|remainder)f?|_hypotf?|numba_atan2_fixed"
)


def dtype_of(kind: LlvmType) -> DType:
    if kind not in _DTYPES:
        raise Unlinkable(f"Numba's code for it uses the type {kind}")
    return _DTYPES[kind]


def spare_bits(kind: LlvmType) -> int:
    """What an int64 has beyond an integer of an unusual width, which it holds sign-extended."""
    is_unusual = isinstance(kind, str) and kind not in _DTYPES and kind[1:].isdigit()
    return max(64 - int(str(kind)[1:]), 0) if is_unusual else 0


def held_dtype(kind: LlvmType) -> DType:
    return np.dtype(np.int64) if spare_bits(kind) else dtype_of(kind)


def is_c_function(name: str) -> bool:
    return bool(_C_FUNCTION.fullmatch(name))


def unsigned(x: Scalar) -> Scalar:
    return x.cast("u1") if x.dtype == BOOL else x.bitcast(f"u{x.dtype.itemsize}")


def _signed(x: Scalar) -> Scalar:
    return -x.cast("i1") if x.dtype == BOOL else x.bitcast(f"i{x.dtype.itemsize}")


def _width(x: Scalar) -> int:
    return 8 * x.dtype.itemsize


def _on_unsigned(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: _signed(function(*map(unsigned, operands)))


def _count(count: Scalar) -> Scalar:
    number = known(count)
    last = _width(count) - 1
    return count & last if number is None else const(int(number) & last, count.dtype)


def traps(a: Scalar, b: Scalar) -> Scalar:
    """Whether the processor would refuse to divide these integers."""
    if known(b) not in (None, 0, -1):
        return FALSE
    return b == 0 if b.dtype.kind == "u" else (b == 0) | (b == -1) & (a == np.iinfo(a.dtype).min)


def _divided(op: str, a: Scalar, b: Scalar) -> Scalar:
    if (number := known(b.operands[0] if b.op == "bitcast" else b)) is not None and number > 0:
        return primitive(op, a, number)  # LLVM multiplies instead
    return primitive(op, a, where(traps(a, b), 1, b))


BINARY: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    **dict.fromkeys(("add", "fadd"), operator.add),
    **dict.fromkeys(("sub", "fsub"), operator.sub),
    **dict.fromkeys(("mul", "fmul"), operator.mul),
    "fdiv": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << _count(b),
    "ashr": lambda a, b: a >> _count(b),
    "lshr": lambda a, b: _signed(unsigned(a) >> unsigned(_count(b))),
    "sdiv": partial(_divided, "div"),
    "srem": partial(_divided, "rem"),
    "udiv": _on_unsigned(partial(_divided, "div")),
    "urem": _on_unsigned(partial(_divided, "rem")),
}


def compared(predicate: str, a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind != "f":
        if predicate in ("eq", "ne"):
            return _tested(predicate, a, b)
        view = unsigned if predicate[0] == "u" else _signed
        return _tested(predicate[1:], view(a), view(b))
    match predicate:
        case "true" | "false":
            return TRUE if predicate == "true" else FALSE
        case "ord" | "uno":
            ordered = (a == a) & (b == b)
            return ordered if predicate == "ord" else ~ordered
        case "one" | "ueq":
            differ = (a < b) | (a > b)
            return differ if predicate == "one" else ~differ
        case "une":
            return a != b
    if predicate[0] == "o":
        return _tested(predicate[1:], a, b)
    return ~_tested({"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}[predicate[1:]], a, b)


def _tested(name: str, a: Scalar, b: Scalar) -> Scalar:
    result: Scalar = getattr(operator, name)(a, b)
    return result


def _as_unsigned(x: Scalar, dtype: DType) -> Scalar:
    return _signed(x.cast(f"u{dtype.itemsize}"))


CASTS: dict[str, Callable[[Scalar, DType], Scalar]] = {
    **dict.fromkeys(("fpext", "fptrunc", "fptosi"), Scalar.cast),
    **dict.fromkeys(("sext", "sitofp"), lambda x, dtype: _signed(x).cast(dtype)),
    **dict.fromkeys(("zext", "uitofp"), lambda x, dtype: unsigned(x).cast(dtype)),
    "trunc": lambda x, dtype: (x & 1 if dtype == BOOL else x).cast(dtype),
    "fptoui": _as_unsigned,
    "bitcast": Scalar.bitcast,
}


def is_out_of_range(opcode: str, x: Scalar, dtype: DType) -> Scalar:
    """Whether a conversion to an integer may be invalid, by any way that processors do it."""
    top: float = 2.0 ** (8 * dtype.itemsize - 1)
    return ~(abs(x) < top) if opcode == "fptosi" else ~((x > -1) & (x < top))


def _copysign(x: Scalar, sign: Scalar) -> Scalar:
    return (_signed(abs(x)) | _signed(sign) & (-1 << _width(x) - 1)).bitcast(x.dtype)


def _half_away(x: Scalar) -> Scalar:
    whole = primitive("trunc", x)
    return where(abs(x - whole) >= 0.5, whole + _copysign(const(1, x.dtype), x), whole)


def _number_first(beats: Callable[[Scalar, Scalar], Scalar], a: Scalar, b: Scalar) -> Scalar:
    """The winner, or the operand that is not NaN. Zeros tie as they do on x86."""
    if (number := known(b)) is not None and number == number:
        return where(beats(a, b), a, b)
    return where(beats(b, a) | (a != a), b, a)


def _nan_first(beats: Callable[[Scalar, Scalar], Scalar], a: Scalar, b: Scalar) -> Scalar:
    wins = beats(a, b) | (a != a) | (a == b) & beats(_signed(a), _signed(b))
    return where(wins, a, b)


def _leading_zeros(x: Scalar, _: Scalar) -> Scalar:
    bits = unsigned(x)
    for step in range(_width(x).bit_length() - 1):
        bits |= bits >> 2**step
    return _signed(primitive("popcount", ~bits))


def _funnel(high: Scalar, low: Scalar, count: Scalar) -> Scalar:
    """The high half of `high:low << count`."""
    return high << _count(count) | low >> 1 >> _count(~count)


def _swapped_bytes(x: Scalar) -> Scalar:
    last = _width(x) - 8
    return reduce(operator.or_, ((x >> k & 255) << last - k for k in range(0, last + 1, 8)))


def _is_of_class(x: Scalar, classes: Scalar) -> Scalar:
    size, tiny, is_negative = abs(x), float(np.finfo(x.dtype).tiny), _signed(x) < 0
    is_quiet = _signed(x) & 1 << np.finfo(x.dtype).nmant - 1 != 0
    sizes = [size == 0, (size > 0) & (size < tiny), (size >= tiny) & (size < inf), size == inf]
    tests = [(x != x) & ~is_quiet, (x != x) & is_quiet]
    tests += [test & is_negative for test in sizes[::-1]] + [test & ~is_negative for test in sizes]
    wanted = int(known(classes) or 0)
    return reduce(operator.or_, (test for k, test in enumerate(tests) if wanted >> k & 1), FALSE)


def _least(a: Scalar, b: Scalar) -> Scalar:
    return where(a < b, a, b)


def _greatest(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b)


def _signed_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return a + b, (a ^ a + b) & (b ^ a + b) < 0


def _signed_difference(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return a - b, (a ^ b) & (a ^ a - b) < 0


def _saturated(wrapped: Scalar, overflows: Scalar) -> Scalar:
    return where(overflows, wrapped >> _width(wrapped) - 1 ^ np.iinfo(wrapped.dtype).min, wrapped)


INTRINSICS: dict[str, Callable[..., Scalar | Sequence[Scalar]]] = {
    **{name: partial(primitive, name) for name in ("sqrt", "floor", "ceil", "trunc")},
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), partial(primitive, "rint")),
    "round": _half_away,
    "fabs": operator.abs,
    "copysign": _copysign,
    "minnum": partial(_number_first, operator.lt),
    "maxnum": partial(_number_first, operator.gt),
    "minimum": partial(_nan_first, operator.lt),
    "maximum": partial(_nan_first, operator.gt),
    "is.fpclass": _is_of_class,
    "abs": lambda x, _: abs(x),
    "smin": _least,
    "smax": _greatest,
    "umin": _on_unsigned(_least),
    "umax": _on_unsigned(_greatest),
    "ctpop": _on_unsigned(partial(primitive, "popcount")),
    "ctlz": _leading_zeros,
    "cttz": lambda x, _: _signed(primitive("popcount", unsigned((x & -x) - 1))),
    "fshl": _on_unsigned(_funnel),
    "fshr": _on_unsigned(lambda a, b, count: where(_count(count) == 0, b, _funnel(a, b, -count))),
    "bswap": _on_unsigned(_swapped_bytes),
    "usub.sat": _on_unsigned(lambda a, b: _greatest(a, b) - b),
    "uadd.sat": _on_unsigned(lambda a, b: _least(a, ~b) + b),
    "uadd.with.overflow": lambda a, b: (a + b, unsigned(a + b) < unsigned(a)),
    "usub.with.overflow": lambda a, b: (a - b, unsigned(a) < unsigned(b)),
    "sadd.with.overflow": _signed_sum,
    "ssub.with.overflow": _signed_difference,
    "sadd.sat": lambda a, b: _saturated(*_signed_sum(a, b)),
    "ssub.sat": lambda a, b: _saturated(*_signed_difference(a, b)),
}
