"""Typed scalar primitives, and the operators that let a formula read like mathematics.

A `Scalar` has a machine type: bool, an integer, float32 or float64. Both operands of a primitive
have one type, and a Python number takes the type of the other operand. Floats follow IEEE 754
and integers wrap. `PRIMITIVES` is all that a backend has to implement.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyjit.structs import struct

DType = np.dtype[Any]
Numeric = complex | np.generic  # a Python number or a NumPy scalar
BOOL: DType = np.dtype(np.bool_)

PRIMITIVES = {
    "input": "the routine's argument number `detail`",
    "const": "the value whose bytes are `detail`",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b; integers truncate, and must not divide by 0 or divide the minimum by -1",
    "rem": "the integer remainder that goes with div",
    "neg": "-a",
    "abs": "|a|",
    "sqrt": "the correctly rounded square root",
    "fma": "a * b + c with one rounding",
    "muladd": "a * b + c with one rounding or two, whichever is faster",
    "residual": "a * b + c for a c that nearly cancels the product, whose low bits it must keep",
    "floor": "round down",
    "ceil": "round up",
    "trunc": "round toward zero",
    "rint": "round to nearest, ties to even",
    "and": "bitwise, or logical on bool",
    "or": "bitwise, or logical on bool",
    "xor": "bitwise, or logical on bool",
    "not": "bitwise, or logical on bool",
    "shl": "a << b, for 0 <= b < width",
    "shr": "a >> b, for 0 <= b < width; arithmetic if signed",
    "popcount": "the number of set bits, in the operand's type",
    "lt": "a < b",
    "le": "a <= b",
    "eq": "a == b",
    "ne": "a != b; true for NaN",
    "select": "b if a else c",
    "cast": "C's conversion; to bool is != 0; a float out of an integer's range gives any value",
    "bitcast": "the same bits as another type",
    "lookup": "element a, which must be in range, of the table whose bytes are `detail`",
    "libm": "the C library's float64 function named `detail`, on operands of either float type",
    "patch": "b, but where the rare a holds, libm's `detail` of the remaining operands",
    "iterate": "while a holds, replace the first operands by what the code `detail` makes of them",
    "final": "the value that operand number `detail` of the loop a ends with",
    # Only linked functions have these, and a GPU does not.
    "loop": "as `iterate`, which ends within a turn for each bit of a word; this may never end",
    "extern": "where a holds, the C function named `detail` of the other operands, and else 0",
}

# Float instructions of AVX-512. They appear only on the extended side of `either`.
EXTENSIONS = {
    "scalef": "a * 2**floor(b)",
    "getexp": "floor(log2(|a|))",
    "getmant": "a / 2**getexp(a); 1 for zeros and +infinity, and NaN below zero",
    "rsqrt14": "1 / sqrt(a), to 14 bits",
    "permute": "the one of the 16 floats in `detail` that the low four bits of a select",
    "from_half": "the float32 that equals the float16 with the uint16 bits a",
    "to_half": "the uint16 bits of the float16 nearest to the float32 a",
}


def _binary(op: str, *, swap: bool = False, test: bool = False) -> Callable[..., Scalar]:
    def method(self: Scalar, other: Operand) -> Scalar:
        operands = alike(other, self) if swap else alike(self, other)
        return Scalar(op, BOOL if test else self.dtype, operands)

    return method


@struct(slots=True, eq=False, repr=False)
class Scalar:  # noqa: PLW1641 - `==` builds a scalar, so there is no hash
    """One primitive applied to other scalars."""

    op: str
    dtype: DType
    operands: tuple[Scalar, ...] = ()
    detail: Hashable = None

    __array_ufunc__ = None  # so that `np.float32(2) * scalar` comes to __rmul__

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __lt__, __gt__ = _binary("lt", test=True), _binary("lt", swap=True, test=True)
    __le__, __ge__ = _binary("le", test=True), _binary("le", swap=True, test=True)
    __eq__ = _binary("eq", test=True)  # type: ignore[assignment]
    __ne__ = _binary("ne", test=True)  # type: ignore[assignment]

    def __neg__(self) -> Scalar:
        return primitive("neg", self)

    def __abs__(self) -> Scalar:
        return primitive("abs", self)

    def __invert__(self) -> Scalar:
        return primitive("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where()")

    def cast(self, dtype: DTypeLike) -> Scalar:
        return self if self.dtype == dtype else Scalar("cast", np.dtype(dtype), (self,))

    def bitcast(self, dtype: DTypeLike) -> Scalar:
        return self if self.dtype == dtype else Scalar("bitcast", np.dtype(dtype), (self,))


Operand = Scalar | float


def const(value: Numeric, dtype: DTypeLike) -> Scalar:
    typed = np.array(value, dtype)
    return Scalar("const", typed.dtype, detail=typed.tobytes())


def alike(*operands: Operand) -> tuple[Scalar, ...]:
    """The operands as scalars of one type, which at least one of them must bring."""
    dtypes = {x.dtype for x in operands if isinstance(x, Scalar)}
    if len(dtypes) != 1:
        raise TypeError(f"operands must have one type, not {sorted(map(str, dtypes))}")
    (dtype,) = dtypes
    return tuple(x if isinstance(x, Scalar) else const(x, dtype) for x in operands)


def primitive(op: str, *operands: Operand) -> Scalar:
    """Apply a primitive whose result has the type of its operands."""
    typed = alike(*operands)
    return Scalar(op, typed[0].dtype, typed)


def where(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    choices = alike(yes, no)
    return Scalar("select", choices[0].dtype, (condition, *choices))


def either(portable: Scalar, extended: Scalar) -> Scalar:
    """Two ways to a value. A backend sees the first, unless it asks for the `EXTENSIONS`."""
    return Scalar("either", portable.dtype, alike(portable, extended))


def lookup(table: np.ndarray, index: Scalar) -> Scalar:
    return Scalar("lookup", table.dtype, (index,), table.tobytes())


def libm(name: str, *operands: Operand) -> Scalar:
    typed = alike(*operands)
    return Scalar("libm", typed[0].dtype, typed, name)


def patch(rare: Scalar, usual: Scalar, name: str, *operands: Operand) -> Scalar:
    """`usual`, except where `rare` holds: there, and only there, call the C library."""
    return Scalar("patch", usual.dtype, (rare, *alike(usual, *operands)), name)
