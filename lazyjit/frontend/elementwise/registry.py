"""The table of ufuncs that compile, which the systematic tests and the docs also walk."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from lazyjit.ir.casts import DTYPES
from lazyjit.ir.formula import Formula
from lazyjit.ir.scalar import DType

SPECIAL = "scipy.special"
Loop = tuple[DType, ...]
Body = TypeVar("Body", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """How a ufunc is computed when its first operand has one of some dtypes."""

    module: str
    name: str
    dtypes: tuple[DType, ...]
    body: Callable[..., Any]
    ulps: float  # the tested bound on the error; 0 means NumPy's very bits
    reference: Callable[..., Any] | None  # stands in for the ufunc where that might raise

    @property
    def ufunc(self) -> np.ufunc:
        """The ufunc itself, for which this may import SciPy."""
        found: np.ufunc = getattr(import_module(self.module), self.name)
        return found


RULES: dict[str, list[Rule]] = {}  # by the ufunc's name


def define(
    ufunc: np.ufunc | str,
    kinds: str,
    body: Callable[..., Any],
    *,
    ulps: float = 0,
    reference: Callable[..., Any] | None = None,
) -> None:
    """Give a NumPy ufunc, or the SciPy ufunc of that name, a body for these kinds of dtype.

    The kinds are NumPy's letters, with `e` for float16 alone and `d` for float64 alone. The first
    rule that fits is used.
    """
    module, name = (SPECIAL, ufunc) if isinstance(ufunc, str) else ("numpy", ufunc.__name__)
    rules = RULES.setdefault(name, [])
    taken = {dtype for rule in rules if rule.module == module for dtype in rule.dtypes}
    dtypes = tuple(
        dtype
        for dtype in DTYPES
        if dtype not in taken and (dtype.kind in kinds or dtype.char in set(kinds) & set("ed"))
    )
    rules.append(Rule(module, name, dtypes, body, ulps, reference))


def defines(ufunc: np.ufunc | str, kinds: str, *, ulps: float = 0) -> Callable[[Body], Body]:
    """`define`, as a decorator of the body."""

    def register(body: Body) -> Body:
        define(ufunc, kinds, body, ulps=ulps)
        return body

    return register


def rule_for(ufunc: np.ufunc, loop: Loop) -> Rule | None:
    if all(dtype in DTYPES for dtype in loop):
        for rule in RULES.get(ufunc.__name__, ()):
            # Whoever holds a SciPy ufunc has imported its module.
            owns = getattr(sys.modules.get(rule.module), rule.name, None) is ufunc
            if owns and loop[0] in rule.dtypes:
                return rule
    return None


_FORMULAS: dict[tuple[np.ufunc, Loop, int], Formula] = {}  # bounded by the rules' loops


def formula(ufunc: np.ufunc, loop: Loop, which: int = 0) -> Formula | None:
    """Output `which` of a ufunc's loop, whose dtypes are as `resolve_dtypes` gives them."""
    key = ufunc, loop, which
    if (known := _FORMULAS.get(key)) is not None:
        return known
    rule = rule_for(ufunc, loop)
    return None if rule is None else _FORMULAS.setdefault(key, _build(rule, loop, which))


def _build(rule: Rule, loop: Loop, which: int) -> Formula:
    ufunc = rule.ufunc
    name = rule.name if rule.module == "numpy" else f"special.{rule.name}"
    body, reference = rule.body, rule.reference or ufunc
    if ufunc.nout > 1:
        name, body, reference = f"{name}.{which}", pick(body, which), pick(reference, which)
    return Formula(name, loop[: ufunc.nin], loop[ufunc.nin + which], body, reference)


def pick(function: Callable[..., Any], which: int) -> Callable[..., Any]:
    """One result of a function that has several."""
    return lambda *operands: function(*operands)[which]
