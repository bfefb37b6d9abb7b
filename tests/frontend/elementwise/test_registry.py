"""The table of ufuncs is complete, and claims only what it knows."""

import numpy as np
import scipy.special

from lazyjit.frontend.elementwise import formula, with_scalar
from lazyjit.ir.casts import DTYPES
from lazyjit.ir.scalar import EXTENSIONS, PRIMITIVES
from tests.frontend.elementwise.accuracy import RULES

F8 = np.dtype("f8")


def supported_loops(ufunc):
    loops = (tuple(map(np.dtype, types.replace("->", ""))) for types in ufunc.types)
    return [loop for loop in loops if all(dtype in DTYPES for dtype in loop)]


def test_every_numeric_loop_of_numpys_elementwise_ufuncs_has_a_formula():
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature}
    assert len(ufuncs) > 80
    assert [(u, loop) for u in ufuncs for loop in supported_loops(u) if not formula(u, loop)] == []


def test_scipys_functions_are_told_from_numpys_of_the_same_name():
    names = [formula(ufunc, (F8, F8)).name for ufunc in (np.expm1, scipy.special.expm1)]
    assert names == ["expm1", "special.expm1"]


def test_unknown_ufuncs_and_dtypes_have_no_formula():
    assert formula(scipy.special.y0, (F8, F8)) is None
    assert formula(scipy.special.erf, (np.dtype("c16"),) * 2) is None
    assert formula(np.exp, (F8.newbyteorder(),) * 2) is None
    assert formula(np.add, (np.dtype("m8[s]"),) * 3) is None


def test_only_extended_code_uses_the_extensions():
    loops = {(rule.ufunc, loop) for rule in RULES for loop in supported_loops(rule.ufunc)}
    routines = [formula(u, loop).routine for u, loop in loops if loop[0].char in "ed"]
    routines.append(with_scalar(np.power, (F8,) * 3, -0.5).routine)
    portable = {step.op for routine in routines for step in routine.code.instructions}
    extended = {step.op for routine in routines for step in routine.extended_code.instructions}
    assert portable <= PRIMITIVES.keys()
    assert extended - PRIMITIVES.keys() == EXTENSIONS.keys()
