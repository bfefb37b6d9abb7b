"""The formulas of NumPy's and SciPy's elementwise functions, for every dtype that compiles."""

from lazyjit.frontend.elementwise import exactness
from lazyjit.frontend.elementwise.constants import with_scalar
from lazyjit.frontend.elementwise.registry import RULES, UfuncLoop, formula, rule_for
from lazyjit.frontend.elementwise.selection import clip, imag, make_complex, real, where

__all__ = [
    "RULES", "UfuncLoop", "clip", "exactness", "formula", "imag", "make_complex", "real",
    "rule_for", "where", "with_scalar",
]  # fmt: skip
