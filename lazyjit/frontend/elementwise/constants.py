"""Cheaper formulas for a right operand whose value is known when the kernel is compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend.elementwise.registry import Loop, formula
from lazyjit.ir.formula import Formula


def with_scalar(ufunc: np.ufunc, loop: Loop, value: Any) -> Formula | None:
    """A unary formula for `ufunc(x, value)`, if there is one that beats the general formula."""
    if ufunc is np.power and value == 2:
        return formula(np.square, loop[1:])
    return None
