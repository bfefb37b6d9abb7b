"""The elementwise operations that are not ufuncs: choosing, clipping and complex parts."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Bounds
from lazyjit.frontend.elementwise import derivatives
from lazyjit.frontend.elementwise.derivatives import slopes
from lazyjit.ir import half
from lazyjit.ir.complex import Complex, choose
from lazyjit.ir.formula import Formula, part_types
from lazyjit.ir.interning import interning
from lazyjit.ir.maths import order
from lazyjit.ir.scalar import BOOL, DType, Scalar


def _choose_half(condition: Scalar, yes: half.Half, no: half.Half) -> Scalar:
    return half.unpack(choose(condition, yes.bits, no.bits))


def _either(_: Bounds, yes: Bounds, no: Bounds) -> Bounds:
    return min(yes + no), max(yes + no)


def _clipped(x: Bounds, low: Bounds, high: Bounds) -> Bounds:
    return min(max(x[0], low[0]), high[0]), min(max(x[1], low[1]), high[1])


@interning
def where(dtype: DType) -> Formula:
    """The formula of `np.where(condition, yes, no)`."""
    body = _choose_half if dtype == np.float16 else choose
    return Formula(
        "where", (BOOL, dtype, dtype), dtype, body, np.where, bounds=_either,
        derivative=lambda condition, *_: (0, condition, ~condition),
    )  # fmt: skip


@interning
def clip(dtype: DType) -> Formula:
    """The formula of `np.clip(x, low, high)`."""
    return Formula(
        "clip", (dtype,) * 3, dtype, order.clip, np.clip, bounds=_clipped,
        derivative=derivatives.clip,
    )  # fmt: skip


@interning
def real(dtype: DType) -> Formula:
    """The real part of a value of this complex dtype."""
    part = part_types(dtype)[0]
    return Formula("real", (dtype,), part, attrgetter("real"), np.real, derivative=slopes(1))


@interning
def imag(dtype: DType) -> Formula:
    """The imaginary part of a value of this complex dtype."""
    part = part_types(dtype)[0]
    return Formula("imag", (dtype,), part, attrgetter("imag"), np.imag, derivative=slopes(-1j))


@interning
def make_complex(dtype: DType) -> Formula:
    """A value of this complex dtype, from the operands `(real, imag)`."""

    def reference(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        result = np.empty(np.broadcast(real, imag).shape, dtype)
        result.real, result.imag = real, imag
        return result

    return Formula(
        "complex", part_types(dtype), dtype, Complex, reference, derivative=slopes(1, 1j)
    )
