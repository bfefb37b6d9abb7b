"""The table of ufuncs that compile, which the systematic tests and the docs also walk."""

from __future__ import annotations

import sys
from importlib import import_module

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.elementwise.derivatives import Derivative
from lazyjit.ir.casts import DTYPES, canonical
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import DType
from lazyjit.structs import struct

SPECIAL = "scipy.special"
UfuncLoop = tuple[DType, ...]


@struct()
class UfuncRule:
    """How a ufunc is computed when its first operand has one of some dtypes."""

    module: str
    name: str
    dtypes: tuple[DType, ...]
    body: Function
    ulps: float  # the tested bound on the error; 0 means NumPy's very bits
    reference: Function | None  # stands in for the ufunc where that might raise
    derivatives: tuple[Derivative, ...] = ()  # one for each result

    @property
    def ufunc(self) -> np.ufunc:
        """The ufunc itself, for which this may import SciPy."""
        found: np.ufunc = getattr(import_module(self.module), self.name)
        return found


RULES: dict[str, list[UfuncRule]] = {}  # by the ufunc's name


def define(
    ufunc: np.ufunc | str,
    kinds: str,
    body: Function,
    *,
    ulps: float = 0,
    reference: Function | None = None,
    derivative: Derivative | tuple[Derivative, ...] = (),
) -> None:
    """Give a NumPy ufunc, or the SciPy ufunc of that name, a body for these kinds of dtype.

    The kinds are NumPy's letters, with `e` for float16 alone and `d` for float64 alone. The first
    rule that fits is used. A rule from floats to floats needs a `derivative`, or one for each
    result, in the form that `derivatives.py` describes.
    """
    module, name = (SPECIAL, ufunc) if isinstance(ufunc, str) else ("numpy", ufunc.__name__)
    rules = RULES.setdefault(name, [])
    taken = {dtype for rule in rules if rule.module == module for dtype in rule.dtypes}
    alone = set(kinds) & set("ed")
    named = (d for d in DTYPES if d.kind in kinds or d.char in alone)
    dtypes = tuple(dtype for dtype in named if dtype not in taken)
    derivatives = derivative if isinstance(derivative, tuple) else (derivative,)
    rules.append(UfuncRule(module, name, dtypes, body, ulps, reference, derivatives))


def rule_for(ufunc: np.ufunc, loop: UfuncLoop) -> UfuncRule | None:
    if all(dtype in DTYPES for dtype in loop):
        for rule in RULES.get(ufunc.__name__, ()):
            # Whoever holds a SciPy ufunc has imported its module.
            owns = getattr(sys.modules.get(rule.module), rule.name, None) is ufunc
            if owns and loop[0] in rule.dtypes:
                return rule
    return None


def formula(ufunc: np.ufunc, loop: UfuncLoop, which: int = 0) -> Formula | None:
    """Output `which` of a ufunc's loop, whose dtypes are as `resolve_dtypes` gives them."""
    # Asked first, lest the cache keep another library's ufunc alive.
    return _build(ufunc, tuple(map(canonical, loop)), which) if rule_for(ufunc, loop) else None


@interning
def _build(ufunc: np.ufunc, loop: UfuncLoop, which: int) -> Formula:
    rule = rule_for(ufunc, loop)
    assert rule is not None
    name = rule.name if rule.module == "numpy" else f"special.{rule.name}"
    body, reference = rule.body, rule.reference or ufunc
    if ufunc.nout > 1:
        name, body, reference = f"{name}.{which}", pick(body, which), pick(reference, which)
    inputs, output = loop[: ufunc.nin], loop[ufunc.nin + which]
    derivative = rule.derivatives[which] if rule.derivatives else None
    return Formula(name, inputs, output, body, reference, ufunc, derivative=derivative)


def pick(function: Function, which: int) -> Function:
    """One result of a function that has several."""
    return lambda *operands: function(*operands)[which]
