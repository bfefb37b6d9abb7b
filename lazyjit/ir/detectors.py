"""Make the detector for a formula, by asking the installed NumPy what it warns of.

Which faults a function can have, and for which zeros, infinities and NaNs, differs between NumPy's
releases and C libraries. So none of that is written down here: it is found by trial.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from math import inf, nan
from types import EllipsisType
from typing import Any, cast

import numpy as np

from lazyjit.ir import half
from lazyjit.ir.complex import Complex
from lazyjit.ir.faults import (
    WORDS,
    Detector,
    Fault,
    Sign,
    float_parts,
    new_infinity,
    new_nan,
    raised_by,
)
from lazyjit.ir.formula import Element, Formula, Reducer
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, lookup, where

_KEPT_NUMBERS = 4096  # as many as there are formulas
_MOST_ASKED = 6  # samples of one combination of classes: enough to vary each sign
ZERO, FINITE, INFINITE, NAN = range(4)  # the classes of a float
Classes = tuple[int, ...]  # of each float part of the operands and the result


def _samples(dtype: DType) -> np.ndarray:
    """A value of each sort that makes a difference, the most ordinary first."""
    if dtype.kind == "b":
        return np.array([True, False])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([1, 0, max(-1, limits.min), limits.max, limits.min], dtype)
    sizes = np.finfo(dtype)
    extremes = [sizes.max, sizes.min, sizes.smallest_subnormal, inf, -inf, nan]
    parts = np.array([2.5, -2.5, 0.5, 1, -1, 0, *extremes], sizes.dtype)
    if dtype.kind == "f":
        return parts
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def _class_of(array: np.ndarray) -> list[np.ndarray]:
    parts = {"f": [array], "c": [array.real, array.imag]}.get(array.dtype.kind, [])
    return [FINITE - (x == 0) + np.isinf(x) + 2 * np.isnan(x) for x in parts]


class _Trial:
    """A run of a formula's reference on every combination of samples, to see what NumPy raises."""

    def __init__(self, formula: Formula) -> None:
        self._reference = formula.reference
        grids = np.meshgrid(*map(_samples, formula.inputs))
        self._operands = [grid.ravel() for grid in grids]
        self.kinds = tuple(kind for kind in WORDS if kind & self.faults(...))

    def faults(self, chosen: np.ndarray | list[int] | EllipsisType) -> int:
        return raised_by(self._reference, *(x[chosen] for x in self._operands))

    def underflows(self) -> bool:
        try:
            with np.errstate(all="ignore", under="raise"):
                self._reference(*self._operands)
        except FloatingPointError:
            return True
        return False

    def classes(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = np.asarray(self._reference(*self._operands))
        return np.array([x for array in (*self._operands, result) for x in _class_of(array)]).T

    def table(self) -> dict[Classes, int]:
        """For each combination of classes, the faults that its first samples all have."""
        members: dict[Classes, list[int]] = defaultdict(list)
        for number, classes in enumerate(self.classes().tolist()):
            members[tuple(classes)].append(number)
        return {
            classes: reduce(operator.and_, (self.faults([k]) for k in numbers[:_MOST_ASKED]))
            for classes, numbers in members.items()
        }


@interning
def of_formula(formula: Formula) -> Detector | None:
    """The detector, unless NumPy never warns of this function."""
    trial, dtypes = _Trial(formula), (*formula.inputs, formula.output)
    kinds = trial.kinds
    if not kinds:  # one that finds nothing still tells that underflow matters here
        return Detector(formula.name, dtypes, (), Sign.NONE, tuple) if trial.underflows() else None
    if formula.output.kind in "iu":
        is_cast = formula.inputs[0].kind in "fc"
        test = _out_of_range(formula) if is_cast else _integer_division(kinds)
        return Detector(formula.name, dtypes, kinds, Sign.NONE, test)
    if formula.output == BOOL and formula.inputs[0].kind == "c":
        return Detector(formula.name, dtypes, kinds, Sign.ANY, _unordered)
    if formula.ufunc in (np.logaddexp, np.logaddexp2):
        return Detector(formula.name, dtypes, kinds, Sign.NONE, partial(_of_difference, kinds))

    def body(*values: Element) -> tuple[Scalar, ...]:
        table = trial.table()
        if formula.output.kind == "f" and all(_usual(kinds, x) == y for x, y in table.items()):
            return _by_rule(kinds, float_parts(values))
        if formula.ufunc in (np.add, np.subtract):  # which treat the two parts alike
            sides = [_by_rule(kinds, float_parts(values)[k::2]) for k in range(2)]
            return tuple(map(operator.or_, *sides))
        filled = _with_any_infinity(table) if formula.output.kind == "c" else table
        return _by_table(kinds, filled, float_parts(values))

    if formula.ufunc is np.remainder and Fault.OVERFLOW in kinds:
        return Detector(formula.name, dtypes, kinds, Sign.NONE, partial(_with_quotient, body))
    shows = formula.output.kind == "f" and not trial.faults(trial.classes()[:, -1] < INFINITE)
    tests = partial(_with_square, kinds, body) if _squares_its_base(formula) else body
    return Detector(formula.name, dtypes, kinds, Sign.RESULT if shows else Sign.ANY, tests)


@interning
def beside(first: Formula) -> Detector | None:
    """The detector for a function's second result, which recomputes the first to see faults."""
    if (own := of_formula(first)) is None:
        return None

    def body(*values: Element) -> tuple[Scalar, ...]:
        result: Any = first.body(*values[:-1])
        stored = half.unpack(half.pack(result)) if first.output == np.float16 else result
        return own.body(*values[:-1], stored)

    return Detector(f"beside {first.name}", own.dtypes, own.kinds, Sign.NONE, body)


@lru_cache(_KEPT_NUMBERS)
def harmless(formula: Formula) -> float:
    """A number that causes no fault, if every operand is that."""

    def faults(number: float) -> int:
        return raised_by(formula.reference, *(np.full(1, number, t) for t in formula.inputs))

    return next(number for number in (1, 0.5) if not faults(number))


@interning
def of_reducer(reducer: Reducer) -> Detector | None:
    """The detector for one step of a reduction."""
    dtype, ufunc = reducer.dtypes[0], reducer.ufunc
    if ufunc is None or dtype.kind not in "fc":
        return None
    body = cast(Callable[..., Element], reducer.body)  # it has one value
    return of_formula(Formula(reducer.name, (dtype, dtype), dtype, body, ufunc, ufunc))


def _usual(kinds: Sequence[Fault], classes: Classes) -> int:
    """The faults that `_by_rule` finds."""
    *operands, result = classes
    if result == NAN:
        return Fault.INVALID if Fault.INVALID in kinds and NAN not in operands else 0
    if result != INFINITE or max(operands, default=FINITE) > FINITE:
        return 0
    is_pole = Fault.DIVIDE in kinds and (ZERO in operands or Fault.OVERFLOW not in kinds)
    return Fault.DIVIDE if is_pole else Fault.OVERFLOW if Fault.OVERFLOW in kinds else 0


def _by_rule(kinds: Sequence[Fault], parts: Sequence[Scalar]) -> tuple[Scalar, ...]:
    *operands, result = parts
    divide = overflow = new_infinity(operands, result)
    if Fault.DIVIDE in kinds and Fault.OVERFLOW in kinds:
        is_pole = reduce(operator.or_, (x == 0 for x in operands))
        divide, overflow = divide & is_pole, overflow & ~is_pole
    tests = {Fault.DIVIDE: divide, Fault.OVERFLOW: overflow}
    return tuple(tests[kind] if kind in tests else new_nan(operands, result) for kind in kinds)


def _with_any_infinity(table: dict[Classes, int]) -> dict[Classes, int]:
    """Let inf + 0j have the faults of inf + nanj, which some C libraries give in its place."""
    ours = {(*x[:-1], ZERO): faults for x, faults in table.items() if x[-2:] == (INFINITE, NAN)}
    return {x: faults for x, faults in ours.items() if max(x[:-2]) <= FINITE} | table


def _by_table(
    kinds: Sequence[Fault], table: dict[Classes, int], parts: Sequence[Scalar]
) -> tuple[Scalar, ...]:
    entries = np.zeros((NAN + 1,) * len(parts), np.int32)
    for classes, faults in table.items():
        entries[classes] = faults if max(classes) > FINITE else 0
    index = const(0, np.int32)
    for x in parts:
        finite = where(x == 0, const(ZERO, np.int32), FINITE)
        beyond = where(abs(x) == inf, const(INFINITE, np.int32), NAN)
        index = (index << 2) | where(abs(x) < inf, finite, beyond)
    found = lookup(entries.ravel(), index)
    return tuple(found & int(kind) != 0 for kind in kinds)


def _unordered(a: Complex, b: Complex, _: Scalar) -> tuple[Scalar, ...]:
    """Complex numbers are ordered by their real parts, and only on a tie by the others."""
    real, imag = ((x != x) | (y != y) for x, y in ((a.real, b.real), (a.imag, b.imag)))
    return (real | (imag & (a.real == b.real)),)


def _of_difference(kinds: Sequence[Fault], a: Scalar, b: Scalar, _: Scalar) -> tuple[Scalar, ...]:
    """For a function that NumPy starts by subtracting, whose result does not show an overflow."""
    tests = {Fault.OVERFLOW: new_infinity([a, b], a - b), Fault.INVALID: (a != a) | (b != b)}
    return tuple(tests[kind] for kind in kinds)


def _with_quotient(
    own: Callable[..., tuple[Scalar, ...]], a: Scalar, b: Scalar, rest: Scalar
) -> tuple[Scalar, ...]:
    """For a remainder whose unused quotient NumPy also computes and rounds, as on Windows."""
    overflow = new_infinity([a, b], a / b) & (b != 0)
    return tuple(found | overflow for found in own(a, b, rest))  # rounding it is invalid too


def _squares_its_base(formula: Formula) -> bool:
    """NumPy's AVX-512 code does that on its way to a power whose exponent is infinite."""
    dtype = formula.output
    if formula.ufunc is not np.power or dtype.kind != "f" or formula.inputs != (dtype, dtype):
        return False
    operands = np.full(2, np.finfo(dtype).max), np.full(2, inf, dtype)
    return bool(raised_by(formula.reference, *operands))


def _with_square(
    kinds: Sequence[Fault], own: Callable[..., tuple[Scalar, ...]], *values: Scalar
) -> tuple[Scalar, ...]:
    base, exponent, _ = values
    found = dict(zip(kinds, own(*values), strict=True))
    found[Fault.OVERFLOW] |= new_infinity([base], base * base) & (exponent == inf)
    return tuple(found.values())


def _out_of_range(astype: Formula) -> Callable[..., tuple[Scalar, ...]]:
    """C converts by way of the narrowest of `int`, `long long` and the target that holds it.

    On Arm, vector code converts by way of 64 bits, and a negative is invalid for an unsigned type.
    """

    def is_invalid(number: float) -> bool:
        with np.errstate(over="ignore"):  # a long array, whose first element vector code takes
            operand = np.array([number] + [0] * 63, astype.inputs[0])
        return bool(raised_by(astype.reference, operand))

    target = astype.output
    high = 2.0**31 if np.can_cast(target, np.int32) and is_invalid(2.0**40) else 2.0**63
    low = 0 if target.kind == "u" and is_invalid(-2.5) else -high

    def test(value: Element, _: Scalar) -> tuple[Scalar, ...]:
        x = value.real if isinstance(value, Complex) else value
        return (~((x - low > -1) & (x < (2 * high if target == np.uint64 else high))),)

    return test


def _integer_division(kinds: Sequence[Fault]) -> Callable[..., tuple[Scalar, ...]]:
    def test(*values: Scalar) -> tuple[Scalar, ...]:
        dividend, divisor = values[0], values[-2]
        if Fault.OVERFLOW not in kinds:
            return (divisor == 0,) * len(kinds)
        return divisor == 0, (dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)

    return test


def _sum_wraps(a: Scalar, b: Scalar, result: Scalar) -> Scalar:
    return result < a if a.dtype.kind == "u" else (a ^ result) & (b ^ result) < 0


def _product_wraps(a: Scalar, b: Scalar, result: Scalar) -> Scalar:
    """A product that has wrapped is far from the rounded one, by more than its own size."""
    rounded, wrapped = a.cast(np.float64) * b.cast(np.float64), result.cast(np.float64)
    return abs(rounded - wrapped) > 2.0 ** (8 * a.dtype.itemsize - 1)


_WRAPS: dict[np.ufunc, tuple[Callable[..., object], Callable[..., Scalar]]] = {
    np.add: (operator.add, _sum_wraps),
    np.subtract: (operator.sub, lambda a, b, result: _sum_wraps(result, b, a)),
    np.multiply: (operator.mul, _product_wraps),
    np.negative: (operator.neg, lambda x, r: x != 0 if x.dtype.kind == "u" else x & r < 0),
    np.absolute: (operator.abs, lambda _, result: result < 0),
}


@interning
def of_wrapping(ufunc: np.ufunc, dtype: DType) -> Detector | None:
    """The detector for an operator on integer scalars, which warns where the ufunc wraps."""
    if ufunc not in _WRAPS or dtype.kind not in "iu":
        return None
    function, test = _WRAPS[ufunc]

    def reference(*values: np.ndarray) -> int:
        return raised_by(function, *(x[()] for x in values[:-1]))

    dtypes, name = (dtype,) * (ufunc.nin + 1), f"scalar {ufunc.__name__}"
    return Detector(name, dtypes, (Fault.OVERFLOW,), Sign.NONE, lambda *x: (test(*x),), reference)


@interning
def of_notice(dtype: DType) -> Detector:
    """The detector for `passing(bool, dtype)`, which fires wherever the first operand is true."""

    def reference(due: np.ndarray, *_: np.ndarray) -> int:
        return Fault.NOTICE if due.any() else 0

    dtypes = BOOL, dtype, dtype
    return Detector("notice", dtypes, (Fault.NOTICE,), Sign.NONE, lambda *x: x[:1], reference)
