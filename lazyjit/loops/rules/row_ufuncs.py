"""Ufuncs and operators on rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import or_

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import foreign, numpy_numbers, rooms
from lazyjit.loops.rules.numpy_numbers import write_element
from lazyjit.loops.rules.row_evaluation import as_vector, leave_unless_finite
from lazyjit.loops.rules.rows import as_operand, broadcast, dtype_of, is_row, mapped, shape_of
from lazyjit.loops.values import TypedValue


def call(context: Context, ufunc: np.ufunc, values: Sequence[TypedValue]) -> TypedValue:
    loop = numpy_numbers.loop_of(ufunc, [value.kind for value in values])
    rule = elementwise.rule_for(ufunc, loop)
    if rule and rule.ulps and loop[0].kind == "c":
        raise Refused(f"it takes {ufunc.__name__}() of an array of complex numbers")
    if ufunc is np.power and loop[0].kind in "iu":
        raise Refused("it takes a power of an array of integers")
    if numpy_numbers.is_numpys(context, ufunc, loop):
        return _by_numpy(context, ufunc, loop, values)
    return mapped(context, numpy_numbers.formula_of(ufunc, loop), values)


def operator(context: Context, name: str, values: Sequence[TypedValue]) -> TypedValue:
    if name == "Pow":  # for some exponents, NumPy's operator calls another ufunc
        base, exponent = values[0], values[1].known
        if type(exponent) is int and exponent == 2 and dtype_of(base).kind in "iuf":
            return call(context, np.square, [base])
        if type(exponent) is float and exponent == 0.5 and dtype_of(base).kind == "f":
            return call(context, np.sqrt, [base])
        if type(exponent) not in (int, float) or exponent in (-1, 0, 0.5, 1, 2):
            raise Refused("it takes such a power of an array")
    return call(context, numpy_numbers.UFUNCS[name], values)


def _by_numpy(
    context: Context, ufunc: np.ufunc, loop: elementwise.UfuncLoop, values: Sequence[TypedValue]
) -> TypedValue:
    shape, addresses, strides = broadcast(context, values), [], []
    for value in map(partial(as_operand, context), values, loop):
        if is_row(value):
            if len(shape_of(value)) != len(shape):
                raise Refused(f"it broadcasts the operands of {ufunc.__name__}()")
            array = as_vector(context, value)
            misfits = (own != whole for own, whole in zip(shape_of(value), shape, strict=True))
            context.leave_if(reduce(or_, misfits, array.strides[0] <= 0), Surprise.LAYOUT)
            addresses.append(array.address)
            strides.append(array.strides[0])
        else:
            addresses.append(context.space(numpy_numbers.APART))
            strides.append(word(0))
            write_element(context, addresses[-1], 0, value.parts)
    result = rooms.new_array(context, loop[-1], shape)
    flat = rooms.flattened(result)
    context.spend(flat.shape[0] * 4)
    places = [*addresses, flat.address]
    foreign.run_inner_loop(context, ufunc, loop, places, flat.shape, [*strides, *flat.strides])
    leave_unless_finite(context, flat)
    return result.value
