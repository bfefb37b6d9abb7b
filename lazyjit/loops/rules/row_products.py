"""Products of vectors and small matrices, and their inverses, by NumPy's own loops."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from lazyjit.ir.scalar import Scalar, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import ArrayKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import foreign, indexing, numpy_numbers, rooms, row_ufuncs
from lazyjit.loops.rules.conversions import DOUBLE, numpy_scalar
from lazyjit.loops.rules.indexing import Strided
from lazyjit.loops.rules.numpy_numbers import APART, read_element
from lazyjit.loops.rules.row_evaluation import has_not_finite, in_memory, leave_unless_finite
from lazyjit.loops.rules.row_reductions import finite_scalar, real_dtype
from lazyjit.loops.rules.rows import astype, dtype_of, is_row, shape_of
from lazyjit.loops.values import StepRule, TypedValue

_LAPACK_COST = 256  # in steps, whatever the order


def _vector(context: Context, value: TypedValue, name: str) -> Strided:
    real_dtype(value, name)
    if len(shape_of(value)) != 1:
        raise Refused(f"it takes {name}() of a matrix")
    return in_memory(context, value)


def matmul(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    """For vectors and matrices, by NumPy's own loop, which may call BLAS."""
    dtype = real_dtype(left, "matmul")
    if dtype != real_dtype(right, "matmul") or max(len(shape_of(x)) for x in (left, right)) > 2:
        raise Refused(f"it multiplies {left.kind} by {right.kind} as matrices")
    a, b = in_memory(context, left), in_memory(context, right)
    context.leave_if(a.shape[-1] != b.shape[0])
    shape = (*a.shape[:-1], *b.shape[1:])
    result = rooms.new_array(context, dtype, shape) if shape else None
    # As NumPy passes them: an axis that is absent has length 1, and such an axis has no stride.
    absent = [(word(1), word(0))]
    axes_a, axes_b = (list(zip(x.shape, x.strides, strict=True)) for x in (a, b))
    own = list(zip(result.shape, result.strides, strict=True)) if result else []
    before, after = absent * (2 - len(axes_a)), absent * (2 - len(axes_b))
    axes = [*before, *axes_a, *axes_b, *after, *before, *own, *after]
    lengths = [axes[0][0], axes[1][0], axes[3][0]]
    context.spend(lengths[0] * lengths[1] * lengths[2] >> 3)
    address = result.address if result else context.space(APART)
    strides = [word(0)] * 3 + [where(length == 1, 0, stride) for length, stride in axes]
    addresses = [a.address, b.address, address]
    foreign.run_inner_loop(context, np.matmul, [dtype] * 3, addresses, [1, *lengths], strides)
    if result is None:
        return finite_scalar(context, dtype, read_element(context, dtype, address))
    if dtype.kind == "f":
        leave_unless_finite(context, result)
    return result.value


def _dot(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    """Of two vectors. Unlike `@`, it copies those that BLAS cannot take as they are."""
    a, b = (_vector(context, value, "dot") for value in (left, right))
    context.leave_if((a.strides[0] <= 0) | (b.strides[0] <= 0), Surprise.LAYOUT)
    product = matmul(context, a.value, b.value)
    if a.kind.dtype.kind != "f":
        return product
    result = context.code.variable(product.scalar)
    if np.signbit(np.dot(np.array([-0.0], result.dtype), np.ones(1, result.dtype))):
        with context.code.when(a.shape[0] == 1):  # it adds a lone product to nothing
            x, y = (context.code.read(result.dtype, each.address) for each in (a, b))
            context.code.assign([result], [x * y])
    return numpy_scalar(result.dtype, [result])


def _norm(context: Context, value: TypedValue) -> TypedValue:
    if real_dtype(value, "norm").kind != "f" or len(shape_of(value)) != 1:
        raise Refused(f"it takes norm() of {value.kind} in this way")
    dense = in_memory(context, astype(value, dtype_of(value))).value
    if isinstance(value.kind, ArrayKind):
        context.leave_if(indexing.strided(value).strides[0] < 0, Surprise.LAYOUT)
    return numpy_numbers.call(context, np.sqrt, [_dot(context, dense, dense)])


def _outer(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    a, b = (_vector(context, value, "outer") for value in (left, right))
    column = a.viewed(a.address, (*a.shape, word(1)), (*a.strides, word(0)), is_dense=False)
    return row_ufuncs.call(context, np.multiply, [column, b.value])


def _by_lapack(context: Context, ufunc: np.ufunc, *values: TypedValue) -> TypedValue:
    """For a square matrix, and a right side if there is one. The result is like the last."""
    if any(not is_row(value) or dtype_of(value) != DOUBLE for value in values):
        raise Refused("it solves a system that is not of float64")
    arrays = [in_memory(context, value) for value in values]
    matrix, last = arrays[0], arrays[-1]
    if matrix.kind.ndim != 2 or last.kind.ndim > 2:
        raise Refused("it solves a stack of systems")
    order, columns = matrix.shape[0], last.shape[1:] if values[1:] else ()
    is_empty = reduce(or_, (length == 0 for length in last.shape))
    context.leave_if((matrix.shape[1] != order) | (last.shape[0] != order) | is_empty)
    arrays.append(result := rooms.new_array(context, DOUBLE, last.shape))
    context.spend(order * order * reduce(Scalar.__add__, columns, order) + _LAPACK_COST)
    strides = [*[word(0)] * len(arrays), *(stride for x in arrays for stride in x.strides)]
    addresses, loop = [array.address for array in arrays], [DOUBLE] * len(arrays)
    foreign.run_inner_loop(context, ufunc, loop, addresses, [1, order, *columns], strides)
    context.leave_if(has_not_finite(context, result))  # as it is for a singular matrix
    return result.value


def _inverse(context: Context, matrix: TypedValue) -> TypedValue:
    return _by_lapack(context, _umath_linalg.inv, matrix)


def _solve(context: Context, matrix: TypedValue, right: TypedValue) -> TypedValue:
    ufunc = _umath_linalg.solve1 if len(shape_of(right)) == 1 else _umath_linalg.solve
    return _by_lapack(context, ufunc, matrix, right)


METHODS: dict[str, StepRule] = {"dot": _dot}
FUNCTIONS: dict[Any, StepRule] = {
    np.dot: _dot,
    np.matmul: matmul,
    np.outer: _outer,
    np.linalg.norm: _norm,
    np.linalg.inv: _inverse,
    np.linalg.solve: _solve,
}
