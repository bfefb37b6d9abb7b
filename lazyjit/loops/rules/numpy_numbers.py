"""Ufuncs and operators on NumPy's scalars, by the formulas of the elementwise registry.

Where a formula only approximates, NumPy's own loop is called, unless the call has used the formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.elementwise import UfuncLoop
from lazyjit.ir import detectors
from lazyjit.ir.faults import WORDS, Fault, Sign
from lazyjit.ir.formula import Formula, part_types
from lazyjit.ir.maths.floats import at_least, at_most
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType, Scalar, const, primitive
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import Word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import FLAG, INT, NUMBERS, NumberKind, ValueKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import foreign, python_numbers
from lazyjit.loops.rules.conversions import (
    DOUBLE,
    NumberParts,
    any_not_finite,
    applied,
    cast,
    converted,
    number,
    numpy_scalar,
)
from lazyjit.loops.values import TypedValue

UFUNCS: dict[str, np.ufunc] = {
    "Add": np.add, "Sub": np.subtract, "Mult": np.multiply, "Div": np.divide, "Pow": np.power,
    "FloorDiv": np.floor_divide, "Mod": np.remainder, "LShift": np.left_shift,
    "RShift": np.right_shift, "BitOr": np.bitwise_or, "BitXor": np.bitwise_xor,
    "BitAnd": np.bitwise_and, "Eq": np.equal, "NotEq": np.not_equal, "Lt": np.less,
    "LtE": np.less_equal, "Gt": np.greater, "GtE": np.greater_equal, "USub": np.negative,
    "UAdd": np.positive, "Invert": np.invert, "abs": np.absolute,
}  # fmt: skip
_TESTS = {UFUNCS[name] for name in ("Eq", "NotEq", "Lt", "LtE", "Gt", "GtE")}
_ARITHMETIC = {np.add, np.subtract, np.multiply, np.divide}
_EXTREMES = {np.maximum, np.minimum, np.fmax, np.fmin}
ANY_FAULT = int(reduce(or_, WORDS))
APART = 128  # bytes: NumPy takes another path for operands that lie within a vector of each other


def loop_of(ufunc: np.ufunc, kinds: Sequence[ValueKind]) -> UfuncLoop:
    """The dtypes that NumPy would compute in, for numbers and arrays."""
    dtypes: list[Any] = [getattr(kind, "dtype", None) for kind in kinds]
    if ufunc.nout != 1 or len(kinds) != ufunc.nin or any(dtype is None for dtype in dtypes):
        raise Refused(f"it calls {ufunc.__name__}() on {' and '.join(map(str, kinds))}")
    weak = [isinstance(kind, NumberKind) and kind.is_python and kind is not FLAG for kind in kinds]
    # NumPy compares integers by their values, so Python's need not fit the other's type.
    if not all(weak) and not (ufunc in _TESTS and all(d.kind in "iu" for d in dtypes)):
        dtypes = [k.type if w else d for k, w, d in zip(kinds, weak, dtypes, strict=True)]  # type: ignore[attr-defined]
    try:
        loop: UfuncLoop = ufunc.resolve_dtypes((*dtypes, None))
    except TypeError:
        loop = ()
    if not loop or loop[-1].type not in NUMBERS or not elementwise.rule_for(ufunc, loop):
        raise Refused(f"it calls {ufunc.__name__}() on {' and '.join(map(str, kinds))}")
    return loop


def formula_of(ufunc: np.ufunc, loop: UfuncLoop) -> Formula:
    formula = elementwise.formula(ufunc, loop)
    assert formula is not None
    return formula


def _is_approximate(ufunc: np.ufunc, loop: UfuncLoop) -> bool:
    rule = elementwise.rule_for(ufunc, loop)
    return bool(rule and rule.ulps)


def is_numpys(context: Context, ufunc: np.ufunc, loop: UfuncLoop) -> bool:
    """Whether NumPy's own loop must compute it."""
    return _is_approximate(ufunc, loop) and ufunc.__name__ not in context.ours


def is_left_open(formula: Formula, operands: Sequence[NumberParts]) -> Scalar | None:
    """Where NumPy's result depends on its build, so that only NumPy can give it."""
    source = formula.inputs[0]
    if formula.ufunc in _EXTREMES and source.kind == "c":
        raise Refused("it orders complex numbers")
    if formula.ufunc in _EXTREMES and source.kind == "f":  # between zeros of both signs
        a, b = (parts[0].bitcast(f"u{source.itemsize}") for parts in operands)
        return (a | b == 1 << 8 * source.itemsize - 1) & (a != b)
    if formula.name == "astype" and source.kind == "f" and formula.output.kind in "iu":
        (x,), limits = cast(operands[0], source, DOUBLE), np.iinfo(formula.output)
        return ~((x > float(limits.min - 1)) & (x < float(limits.max + 1)))
    return None


def _is_arithmetic(formula: Formula) -> bool:
    return formula.ufunc in _ARITHMETIC and formula.output.char in "fd"


def _is_worse(result: Scalar, operands: Sequence[NumberParts]) -> Scalar:
    """Whether finite operands have given no finite result, or operands with no NaN have given one.

    As integers, an infinity comes after the finite magnitudes and before the NaNs. So it takes one
    comparison, whose outcome a processor can predict however the infinities lie.
    """
    bits = np.dtype(f"i{result.dtype.itemsize}")
    infinity = int(np.array(np.inf, result.dtype).view(bits))
    worst = reduce(at_least, (abs(parts[0]).bitcast(bits) for parts in operands))
    return at_least(worst, infinity - 1) < at_most(abs(result).bitcast(bits), infinity + 1)


def suspicion(
    formula: Formula, operands: Sequence[NumberParts], result: NumberParts, *, is_exact: bool
) -> Scalar | None:
    """A cheap test that holds wherever the operation has a fault, if it can have one.

    One that `is_exact` costs more, and lets arithmetic pass on infinities and NaNs.
    """
    if is_exact and _is_arithmetic(formula):
        return _is_worse(result[0], operands)
    detector = detectors.of_formula(formula)
    if detector is None or not detector.kinds:
        return None
    parts = [*(part for operand in operands for part in operand), *result]
    if detector.sign is Sign.NONE:
        return reduce(or_, detector.routine.expand(parts))
    if detector.sign is Sign.RESULT:
        return any_not_finite(result)
    groups = zip((*operands, result), (*formula.inputs, formula.output), strict=True)
    return any_not_finite([part for group, dtype in groups if dtype.kind in "fc" for part in group])


def leave_at_fault(
    context: Context, formula: Formula, operands: Sequence[NumberParts], result: NumberParts
) -> None:
    """Leave if NumPy would report a fault."""
    detector = detectors.of_formula(formula)
    assert detector is not None
    if formula.output.kind == "c":  # which step of its arithmetic overflowed does not show
        context.leave_if(context.hears(ANY_FAULT))
        return
    tests = detector.routine.expand([*(part for operand in operands for part in operand), *result])
    heard = (test & context.hears(kind) for test, kind in zip(tests, detector.kinds, strict=True))
    context.leave_if(reduce(or_, heard))


def _watched(
    context: Context, formula: Formula, operands: Sequence[NumberParts], result: NumberParts
) -> TypedValue:
    result = context.code.fix(*result, name=formula.routine.name)
    is_suspect, is_exact = None, context.expects(Surprise.FAULTS)
    if (is_open := is_left_open(formula, operands)) is not None:
        context.leave_if(is_open)
    elif is_exact or not _is_arithmetic(formula):
        is_suspect = suspicion(formula, operands, result, is_exact=is_exact)
    elif not context.is_screened_later():
        is_suspect = (zero := result[0] - result[0]) != zero  # the cheapest test on a scalar
    if is_suspect is not None and not context.rules_out(Surprise.FAULTS, is_suspect):
        with context.code.when(is_suspect, rare=True):
            leave_at_fault(context, formula, operands, result)
    return numpy_scalar(formula.output, result)


def write_element(context: Context, address: Scalar, offset: Word, parts: NumberParts) -> None:
    for position, part in enumerate(parts):
        context.code.write(address, offset + position * part.dtype.itemsize, part)


def read_element(context: Context, dtype: DType, address: Scalar, offset: Word = 0) -> NumberParts:
    parts = enumerate(part_types(dtype))
    return tuple(context.code.read(d, address, offset + k * d.itemsize) for k, d in parts)


def _by_numpy(
    context: Context, ufunc: np.ufunc, loop: UfuncLoop, operands: Sequence[NumberParts]
) -> NumberParts:
    addresses = [context.space(APART) for _ in loop]
    for address, parts in zip(addresses, operands, strict=False):
        write_element(context, address, 0, parts)
    strides = [0] * ufunc.nin + [loop[-1].itemsize]
    foreign.run_inner_loop(context, ufunc, loop, addresses, [1], strides)
    return read_element(context, loop[-1], addresses[-1])


def _operands(context: Context, values: Sequence[TypedValue], loop: UfuncLoop) -> list[NumberParts]:
    pairs = zip(values, loop, strict=False)
    return [context.code.fix(*converted(context, value, dtype)) for value, dtype in pairs]


def call(context: Context, ufunc: np.ufunc, values: Sequence[TypedValue]) -> TypedValue:
    loop = loop_of(ufunc, [value.kind for value in values])
    formula, operands = formula_of(ufunc, loop), _operands(context, values, loop)
    if ufunc is np.power and loop[1].kind == "i":
        context.leave_if(operands[1][0] < 0)
    if loop[0].kind == "c" and _is_approximate(ufunc, loop):  # its steps may overflow unseen
        if ufunc in (np.power, np.float_power):
            raise Refused("it calls power() on complex numbers")
        context.leave_if(reduce(or_, (~(abs(x) < 1e18) for parts in operands for x in parts)))
    if is_numpys(context, ufunc, loop):
        return _watched(context, formula, operands, _by_numpy(context, ufunc, loop, operands))
    return _watched(context, formula, operands, applied(formula, *operands))


def _wrapping(
    context: Context, name: str, dtype: DType, operands: Sequence[NumberParts]
) -> TypedValue:
    """Integer arithmetic that warns where it wraps, as the operators do and the ufuncs do not."""
    x, zero = operands[0][0], const(0, dtype)
    if name in python_numbers.CHECKED and context.cannot_overflow():
        return numpy_scalar(dtype, [primitive(python_numbers.CHECKED[name], x, operands[1][0])])
    if name in python_numbers.CHECKED:
        result, wrapped = context.code.checked(python_numbers.CHECKED[name], x, operands[1][0])
    else:
        result, wrapped = context.code.checked("sub", zero, x)
        result = abs(x) if name == "abs" else result
    if not context.rules_out(Surprise.FAULTS, wrapped):
        with context.code.when(wrapped, rare=True):
            context.leave_if(context.hears(Fault.OVERFLOW))
    return numpy_scalar(dtype, [result])


def _float_power(context: Context, values: Sequence[TypedValue], loop: UfuncLoop) -> TypedValue:
    """The operator calls the C library, unless it has to promote both of its operands."""
    dtype = loop[-1]
    if NUMBERS[np.bool_] in [value.kind for value in values] or dtype == np.float16:
        raise Refused("it takes a power of np.bool or np.float16")
    if all(value.kind is not NUMBERS[dtype.type] for value in values):
        return call(context, np.power, values)
    (a,), (b,) = _operands(context, values, loop)
    if dtype == DOUBLE:
        result = python_numbers.double_power(context, a, b, values[1].known)
    else:
        result = context.call(dtype, foreign.c_function("powf"), a, b)
    context.leave_if(any_not_finite([a, b, result]))
    return numpy_scalar(dtype, [result])


def _complex_operator(
    context: Context, name: str, values: Sequence[TypedValue], loop: UfuncLoop
) -> TypedValue:
    operands = _operands(context, values, loop)
    if name == "abs" and loop[-1] == DOUBLE:
        return numpy_scalar(DOUBLE, [python_numbers.modulus(context, operands[0])])
    if name == "Div":
        parts = _by_numpy(context, np.divide, loop, operands)
    elif name == "Mult" or (
        name == "Pow" and type(values[1].known) is int and values[1].known == 2
    ):
        python_numbers.require_unfused(loop[0].type)
        parts = python_numbers.complex_product(operands[0], operands[name == "Mult"])
    else:
        raise Refused(f"it takes {UFUNCS[name].__name__}() of {values[0].kind}")
    parts = context.code.fix(*parts)
    # A quotient may be finite although a step of it overflows, and the power of zero is special.
    sizes = [abs(part) for operand in operands for part in operand]
    context.leave_if(any_not_finite([*parts, reduce(Scalar.__add__, sizes) * 4]))
    if name == "Pow":
        context.leave_if(sizes[0] + sizes[1] == 0)
    return numpy_scalar(loop[-1], parts)


def operator(context: Context, name: str, values: Sequence[TypedValue]) -> TypedValue:
    """One of Python's operators, or `abs`. These are not quite the ufuncs."""
    ufunc = UFUNCS[name]
    loop = loop_of(ufunc, [number(value) for value in values])
    dtype, formula = loop[0], formula_of(ufunc, loop)
    if dtype.kind in "iu" and detectors.of_wrapping(ufunc, dtype):
        if name != "abs" or dtype.kind == "i":
            return _wrapping(context, name, dtype, _operands(context, values, loop))
    elif dtype.kind == "c" and name in ("Mult", "Div", "Pow", "abs"):
        return _complex_operator(context, name, values, loop)
    elif dtype.kind == "c" and name in ("Lt", "LtE", "Gt", "GtE"):
        raise Refused("it orders complex numbers")
    elif dtype.kind == "f" and name == "Pow":
        return _float_power(context, values, loop)
    elif dtype.kind in "iu" and name in ("FloorDiv", "Mod") and values[1].kind is INT:
        known = values[1].known
        fits = type(known) is int and 0 < known <= min(np.iinfo(dtype).max, np.iinfo(WORD).max)
        if special := fits and elementwise.with_scalar(ufunc, loop, dtype.type(known)):
            return numpy_scalar(dtype, applied(special, converted(context, values[0], dtype)))
    if dtype.kind == "f" and name in ("FloorDiv", "Mod"):
        operands = _operands(context, values, loop)
        result = context.code.fix(*applied(formula, *operands))
        quotient = applied(formula_of(np.divide, loop), *operands)
        context.leave_if(any_not_finite([*operands[0], *operands[1], *result, *quotient]))
        return numpy_scalar(dtype, result)
    return call(context, ufunc, values)
