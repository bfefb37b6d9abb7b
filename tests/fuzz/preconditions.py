"""Conditions under which the contract promises NumPy's very bits.

A generated program wraps a value in one of these wherever the contract lets lazyjit differ. They
run only in a rehearsal on NumPy, which discards the statement or call that fails one; the program
under test has them stripped. So any difference at all is a fault.
"""

import ast
from functools import lru_cache

import numpy as np

import lazyjit

STEP = 0.25  # floats that are multiples of this add and multiply exactly, up to a size
SLACK_ULPS = 64  # well above any function's bound, and NumPy's own error


ORDERED_FAULTS = []  # the rehearsed sums whose value is certain, but not whether they warn


class UnsoundError(Exception):
    """The contract allows more than one result."""


def require(holds):
    if not np.all(holds):
        raise UnsoundError


def _finite_parts(x):
    x = np.asarray(x)
    parts = np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x
    return np.abs(parts[np.isfinite(parts)].astype(np.float64))


def _steps(x):
    """The finite magnitudes in `x`, as whole numbers of steps."""
    steps = _finite_parts(x) / STEP
    require(steps == np.rint(steps))
    return steps


def _exact_up_to(dtype):
    return 2.0 ** np.finfo(dtype).nmant


def _note_order(x):
    """Infinities of both signs are an invalid sum, unless a NaN comes first."""
    if np.isnan(x).any() and np.isinf(x).any():
        ORDERED_FAULTS.append(x)


def summable(x, beside=False):
    """Every order of summation is exact, in the dtype that `x` has beside this scalar."""
    dtype = np.result_type(x, beside)
    if dtype.kind in "fc":
        require(_steps(x).sum() < _exact_up_to(dtype))
        _note_order(x)
    return x


def multipliable(x):
    """Its products are exact operations, which those of complex numbers are not."""
    require(x.dtype.kind != "c")
    return x


def in_turn(x, condition=summable):
    """A scan or a scatter takes `x` in NumPy's order, as on the CPU, or else any order is exact."""
    if lazyjit.get_option("backend") == "cuda":
        require(x.dtype != np.float16)
        condition(x)
    return x


def contractible(x, y):
    """Sums of products along any one axis are exact, with or without FMA."""
    dtype = np.result_type(x, y)
    if dtype.kind in "fc":
        terms = 2 * max((1, *np.shape(x), *np.shape(y)))
        a, b = (_steps(finite(operand)).max(initial=1) for operand in (x, y))
        require(terms * a * b < _exact_up_to(dtype))
    return x


def castable(x, dtype):
    """The cast is not from a float that the integer type cannot hold."""
    kinds = np.asarray(x).dtype.kind + np.dtype(dtype).kind
    require(kinds[0] != "c" or kinds[1] in "cb")
    if kinds in ("fi", "fu"):
        wide, limits = np.asarray(x, np.float64), np.iinfo(dtype)
        require((wide >= limits.min) & (wide < limits.max))
    return x


def updating(x, target, operator):
    """`a[i] += x` on one element casts its result as an assignment does."""
    if np.isscalar(target):
        castable(eval(f"target {operator} x"), target.dtype)
    return x


def finite(x):
    require(np.isfinite(x))
    return x


def integral(x):
    """It is exact only for integers, and a later call may bring floats."""
    require(np.asarray(x).dtype.kind in "biu")
    return x


def not_nan(x):
    """Its sign means something."""
    require(~np.isnan(x))
    return x


def steady(x, summed=0.0, power=1):
    """No allowed error changes how `x` rounds. It may come from a sum of `summed ** power`."""
    if x.dtype.kind == "c":
        finite(x)
    _note_order(summed)
    parts = _finite_parts(x)
    require(_finite_parts(summed).sum() ** power < np.finfo(x.dtype).max)  # no order overflows
    size = np.maximum(parts, 1 + 8 * _finite_parts(summed).max(initial=0) ** power)
    slack = (SLACK_ULPS + np.sqrt(np.size(summed))) * float(np.finfo(x.dtype).eps) * size
    require(np.abs(parts % 1 - 0.5) > slack)
    return x


CONDITIONS = {
    f.__name__: f
    for f in (
        summable, multipliable, contractible, castable, finite, not_nan, integral, steady, in_turn,
        updating,
    )
}  # fmt: skip


class _Strip(ast.NodeTransformer):
    def visit_Call(self, node):
        if isinstance(node.func, ast.Name) and node.func.id in CONDITIONS:
            return self.visit(node.args[0])
        return self.generic_visit(node)


@lru_cache(maxsize=1)
def stripped(source):
    return ast.unparse(_Strip().visit(ast.parse(source)))


def unrounded(source):
    """The program with its last bits showing, which only another call of it can match."""
    return stripped(source.replace("np.rint(steady(", "(steady("))
