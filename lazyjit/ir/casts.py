"""The dtypes that kernels handle, and the formulas that convert between them."""

from __future__ import annotations

from functools import cache

import numpy as np

from lazyjit.ir.complex import Complex
from lazyjit.ir.formula import Formula, Value, part_types
from lazyjit.ir.maths.order import truth
from lazyjit.ir.scalar import DType, Scalar, const, where

DTYPES: tuple[DType, ...] = tuple(map(np.dtype, ["?", *"bBhHiI", np.int64, np.uint64, *"efdFD"]))


@cache
def cast(source: DType, target: DType) -> Formula:
    """`astype`. Between equal dtypes it is a copy."""

    def reference(x: np.ndarray) -> np.ndarray:
        # Taking the real part first spares a ComplexWarning, which the frontend has given.
        return np.asarray(x if target.kind in "bc" else np.real(x)).astype(target)

    name = "copy" if source == target else "astype"
    return Formula(name, (source,), target, lambda x: _convert(x, target), reference)


def _convert(x: Value, target: DType) -> Value:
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
        return _to_integer(real, target)
    return real if target == np.float16 else real.cast(target)  # packing rounds from either width


def _to_integer(x: Scalar, target: DType) -> Scalar:
    """Out of range the result is open, but programs lean on -1.0 wrapping as it does in NumPy."""
    if target.itemsize < 4:
        return x.cast(np.int32).cast(target)
    if target.kind == "u":
        return where(x < 0, x.cast(f"i{target.itemsize}").bitcast(target), x.cast(target))
    return x.cast(target)
