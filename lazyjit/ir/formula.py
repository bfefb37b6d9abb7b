"""What map and reduce nodes compute: formulas and reducers over NumPy's dtypes.

Kernels hold an element as *parts* of machine type: a complex number is two floats, and a float16
is its uint16 bits. A body sees a `Complex` for the former and a float32 for the latter, whose
result is rounded back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from lazyjit.ir import half
from lazyjit.ir.complex import Complex
from lazyjit.ir.interning import Interned
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType, Scalar
from lazyjit.structs import struct

Element = Scalar | Complex
Elements = Element | tuple[Element, ...]
Arrays = Sequence[np.ndarray]
_HALF_SUM = np.add, np.dtype(np.float16)


@cache
def part_types(dtype: DType) -> tuple[DType, ...]:
    if dtype.kind == "c":
        return (np.dtype(f"f{dtype.itemsize // 2}"),) * 2
    return (np.dtype(np.uint16 if dtype == np.float16 else dtype.str),)


def _join(parts: Sequence[Scalar], dtypes: Sequence[DType]) -> list[Element]:
    remaining = iter(parts)
    values: list[Element] = []
    for dtype in dtypes:
        part = next(remaining)
        if dtype.kind == "c":
            values.append(Complex(part, next(remaining)))
        else:
            values.append(half.unpack(part) if dtype == np.float16 else part)
    return values


def _split(value: Element, dtype: DType) -> tuple[Scalar, ...]:
    if isinstance(value, Complex):
        return value.real, value.imag
    return (half.pack(value) if dtype == np.float16 else value,)


def routine_of(
    name: str, inputs: Sequence[DType], outputs: Sequence[DType], body: Callable[..., Elements]
) -> Routine:
    def expand(parts: Sequence[Scalar]) -> list[Scalar]:
        result = body(*_join(parts, inputs))
        values = result if isinstance(result, tuple) else (result,)
        return [p for v, dtype in zip(values, outputs, strict=True) for p in _split(v, dtype)]

    def parts_of(dtypes: Sequence[DType]) -> tuple[DType, ...]:
        return tuple(part for dtype in dtypes for part in part_types(dtype))

    signature = ">".join(",".join(d.str[1:] for d in side) for side in (inputs, outputs))
    return Routine(f"{name}[{signature}]", parts_of(inputs), parts_of(outputs), expand)


@struct(eq=False)
class Formula(Interned):
    """An elementwise function. Its name and dtypes key the kernel caches, so must fix `body`."""

    name: str
    inputs: tuple[DType, ...]
    output: DType
    body: Callable[..., Element]
    reference: Callable[..., Any]  # the same function on NumPy arrays
    ufunc: np.ufunc | None = None  # of which it is a loop
    constant: float | None = None  # the ufunc's right operand, if that is compiled in
    # The range of an integer result, if it follows from the operands' ranges.
    bounds: Callable[..., tuple[int, int] | None] | None = None
    # From the operands and the result to a partial derivative for each operand, written in NumPy.
    derivative: Callable[..., Any] | None = None
    keeps_bits: bool = False  # it only gives its operand's bits another dtype

    @cached_property
    def routine(self) -> Routine:
        return routine_of(self.name, self.inputs, (self.output,), self.body)


@struct(eq=False)
class Reducer(Interned):
    """An associative and commutative operation on a state of one or more values.

    `body` takes the values of the earlier state, then those of the later one, and returns the
    combined value or a tuple of them.
    """

    name: str
    dtypes: tuple[DType, ...]
    identity: tuple[np.generic, ...]  # it changes nothing, so a float sum's is -0.0
    body: Callable[..., Elements]
    reference: Callable[[Arrays, tuple[int, ...]], Arrays]  # along these axes, which it keeps
    ufunc: np.ufunc | None = None  # the equivalent ufunc, which scans and scatters need
    finds_position: bool = False  # its second value is one of its second operand's elements

    @cached_property
    def routine(self) -> Routine:
        routine = routine_of(self.name, self.dtypes * 2, self.dtypes, self.body)
        return replace(routine, is_ordered=self.is_ordered)

    @property
    def is_ordered(self) -> bool:
        """Whether it must keep NumPy's order, since another would change more than the last bits.

        Regrouped, a product of floats may overflow, and a float16 sum stalls somewhere else.
        """
        dtype = self.dtypes[0]
        return dtype.kind in "fc" if self.ufunc is np.multiply else (self.ufunc, dtype) == _HALF_SUM

    @property
    def is_float_sum(self) -> bool:
        return self.ufunc is np.add and self.dtypes[0].kind in "fc" and self.dtypes[0].itemsize > 2
