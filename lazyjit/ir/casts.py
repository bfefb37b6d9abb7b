"""The dtypes that kernels handle, and the formulas that convert between them."""

from __future__ import annotations

from functools import partial

import numpy as np

from lazyjit.ir.complex import Complex
from lazyjit.ir.formula import Element, Formula, part_types
from lazyjit.ir.interning import interning
from lazyjit.ir.maths.order import truth
from lazyjit.ir.scalar import DType, Scalar, const, where

DTYPES: tuple[DType, ...] = tuple(map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 e f d F D".split()))
# On Windows `int32` is C's long, and NumPy gives the equal `intc` in places, such as `frexp`.
_INT_ALIASES = {np.intc: np.dtype(np.int32), np.uintc: np.dtype(np.uint32)}
SCALAR_TYPES = frozenset({dtype.type for dtype in DTYPES} | set(_INT_ALIASES))


def canonical(dtype: DType) -> DType:
    """The dtype under its sized name. Caches go by equality, so they must hold only that one."""
    return _INT_ALIASES.get(dtype.type, dtype)


@interning
def cast(source: DType, target: DType) -> Formula:
    """`astype`. Between equal dtypes it is a copy."""
    source, target = canonical(source), canonical(target)

    def reference(x: np.ndarray) -> np.ndarray:
        # Taking the real part first spares a ComplexWarning, which the frontend has given.
        return np.asarray(x if target.kind in "bc" else np.real(x)).astype(target)

    name = "copy" if source == target else "astype"
    body = partial(_convert, source=source, target=target)
    return Formula(
        name, (source,), target, body, reference, bounds=lambda x: x, derivative=lambda x, y: 1
    )


def _convert(x: Element, source: DType, target: DType) -> Element:
    if target.kind == "b":
        return truth(x)
    real = x.real if isinstance(x, Complex) else x
    if target.kind == "c":
        part = part_types(target)[0]
        return Complex(
            real.cast(part), x.imag.cast(part) if isinstance(x, Complex) else const(0, part)
        )
    if real.dtype.kind != "f":
        return real.cast(np.float32 if target == np.float16 else target)
    if target.kind in "iu":
        return _to_integer(real, source, target)
    return real if target == np.float16 else real.cast(target)  # packing rounds from either width


def _wraps(source: DType, target: DType) -> bool:
    """Whether NumPy wraps a negative float into an unsigned type. On Arm it may give 0."""
    with np.errstate(invalid="ignore"):
        # The last few elements of an array may go another way, so ask of a long one's first.
        return bool(np.full(64, -1, source).real.astype(target)[0])


def _to_integer(x: Scalar, source: DType, target: DType) -> Scalar:
    """Out of range the result is open, but programs lean on what NumPy makes of -1.0."""
    if target.kind == "u" and not _wraps(source, target):
        x = where(x < 0, 0, x)
    if target.itemsize < 4:
        return x.cast(np.int32).cast(target)
    if target.kind == "u":
        return where(x < 0, x.cast(f"i{target.itemsize}").bitcast(target), x.cast(target))
    return x.cast(target)
