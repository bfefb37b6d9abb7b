"""The formulas of NumPy's and SciPy's elementwise functions, for every dtype that compiles."""

from lazyjit.frontend.elementwise import approximate, exact  # noqa: F401 - they fill RULES
from lazyjit.frontend.elementwise.constants import with_scalar
from lazyjit.frontend.elementwise.registry import RULES, Rule, formula
from lazyjit.frontend.elementwise.selection import clip, imag, make_complex, real, where

__all__ = [
    "RULES",
    "Rule",
    "clip",
    "formula",
    "imag",
    "make_complex",
    "real",
    "where",
    "with_scalar",
]
