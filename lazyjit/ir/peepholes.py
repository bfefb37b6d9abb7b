"""Pairs of formulas that are cheaper as one."""

from __future__ import annotations

import numpy as np

from lazyjit.ir.formula import Formula, part_types
from lazyjit.ir.interning import interning
from lazyjit.ir.maths import analytic
from lazyjit.ir.scalar import DType


def combined(outer: Formula, inner: Formula) -> Formula | None:
    """A formula for `outer(inner(...))`, if one is cheaper and keeps the bounds of both.

    It rounds differently, so it may be used only where nothing else sees the inner value.
    """
    squares = outer.ufunc is np.square or (outer.ufunc is np.power and outer.constant == 2)
    if squares and inner.ufunc is np.absolute and inner.inputs[0].kind == "c":
        return _squared_absolute(inner.inputs[0])
    return None


@interning
def _squared_absolute(dtype: DType) -> Formula:
    body, real = analytic.squared_absolute, part_types(dtype)[0]
    return Formula("squared_absolute", (dtype,), real, body, lambda z: np.abs(z) ** 2)
