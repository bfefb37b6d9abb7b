"""Operators, ufuncs and the other methods that keep a Series' or a DataFrame's labels."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.scalar import DType
from lazyjit.tracing.hooks import operators
from lazyjit.tracing.labelled import skipping
from lazyjit.tracing.labelled.contents import substituted
from lazyjit.tracing.labelled.for_pandas.alignment import Compute, axis_number, mapped
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Axis, Frame, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import pd
from lazyjit.tracing.labelled.rules import (
    ARITHMETIC,
    COMPARISONS,
    IN_PLACE,
    LOGICAL,
    UNARY,
    Call,
    cast,
    constant,
    is_array,
    is_scalar,
    numpy_call,
    rule,
    scalar_dtype,
    scalar_type,
)
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite, settled
from lazyjit.tracing.state.symbols import Symbol, apply_to_scalars

_BINARY = (*ARITHMETIC, *LOGICAL, *COMPARISONS)
# pandas sends these ufuncs to its operators.
_OPERATOR_OF: dict[Any, Function] = {
    getattr(np, op.ufunc): op.function for op in operators.BINARY.values() if op.function in _BINARY
} | {np.negative: operator.neg, np.positive: operator.pos, np.absolute: abs}
_METHODS = {function.__name__: function for function in (*ARITHMETIC, *COMPARISONS)} | {
    "subtract": operator.sub, "multiply": operator.mul,
    "div": operator.truediv, "divide": operator.truediv,
}  # fmt: skip
_REFLECTED = {f"r{name}": _METHODS[name] for name in (*(f.__name__ for f in ARITHMETIC), "div")}
_MOST_CANDIDATES = 16
_EXACT_IN_A_FLOAT = 2**53


def _new(call: Call, compute: Compute, *operands: Any, axis: int | None = None) -> Composite:
    if not any(type(operand) in TABLES for operand in operands):
        raise Declined("no operand is a series or a frame")
    return call.space.new(mapped(call, compute, operands, axis))


def _satisfies(number: Any, predicate: Function) -> bool:
    if type(number) in LAZY_TYPES:
        return False
    return bool(number.satisfies(predicate) if type(number) is Symbol else predicate(number))


def _kind(operand: Any) -> str:
    return str((operand.dtype if is_array(operand) else scalar_dtype(operand)).kind)


def _weakened(call: Call, operand: Any, other: Any) -> Any:
    """In arithmetic, pandas takes a NumPy scalar for the Python number of the same value."""
    if not is_scalar(operand) or not issubclass(scalar_type(operand), np.number):
        return operand
    number = float if _kind(operand) == "f" else int
    if type(operand) is not LazyScalar:
        return apply_to_scalars(call.space.session.attempt, number, [operand])
    dtype = np.result_type(other.dtype, number())
    return cast(operand, dtype) if dtype.kind == "f" else operand


def _operate(call: Call, function: Function, dtype: DType, *operands: Any) -> Any:
    if any(operand is None for operand in operands):
        raise Declined("an operand is None")
    kinds = "".join(map(_kind, operands))
    if function in UNARY:
        is_negation = function is operator.neg and kinds == "b"
        if function is operator.pos and kinds == "b":
            return operands[0]
        return ~operands[0] if is_negation else function(*operands)
    left, right = operands
    if function in ARITHMETIC:
        left, right = _weakened(call, left, right), _weakened(call, right, left)
    if function in (operator.floordiv, operator.mod) and "f" not in kinds:
        if not _satisfies(right, bool):
            raise Declined("the dtype of the result depends on whether a divisor is zero")
    elif function in LOGICAL and kinds != "bb" and kinds.strip("iu"):
        raise Declined("its operands are not both truth values or both integers")
    with np.errstate(all="ignore"):
        return function(left, right)


@rule((*TABLES, Axis), *_BINARY, *UNARY)
def _operator(call: Call, *operands: Any) -> Composite:
    return _new(call, partial(_operate, call, call.function), *operands, axis=1)


@rule(TABLES, *IN_PLACE)
def _in_place(call: Call, left: Any, right: Any, /) -> Any:
    if type(settled(call.subject)) is not Composite or type(left) not in TABLES:
        raise Declined("it is changed in place")
    if type(left) is Series and type(right) is Frame:
        raise Declined("the operand has more dimensions")
    compute = partial(_operate, call, IN_PLACE[call.function])
    call.space.replace(call.subject, mapped(call, compute, (left, right), 1))
    return call.subject


@rule((*TABLES, Axis), np.ufunc)
def _ufunc(call: Call, *operands: Any) -> Composite:
    ufunc: Any = call.function
    if ufunc.signature or ufunc.nout > 1 or len(operands) != ufunc.nin:
        raise Declined("it has no compiled form")
    if ufunc in _OPERATOR_OF:
        return _new(call, partial(_operate, call, _OPERATOR_OF[ufunc]), *operands, axis=1)
    return _new(call, lambda _, *arrays: numpy_call(ufunc, *arrays), *operands)


def _flexible(
    name: str, call: Call, table: Table, other: Any, *, axis: Any = None, fill_value: Any = None
) -> Composite:
    function = _METHODS.get(name) or _REFLECTED[name]
    if type(table) is Series and type(other) is Frame:
        raise Declined("the operand has more dimensions")
    operands = (table, other) if name in _METHODS else (other, table)
    along = 1 if axis is None else axis_number(axis)
    if fill_value is not None and type(other) is not type(table):
        raise Declined("it has no compiled form with these arguments")

    def computed(dtype: DType, left: Any, right: Any) -> Any:
        if fill_value is not None:  # it takes the place of a NaN on one side only
            alone = np.isnan(left) ^ np.isnan(right)
            left, right = (
                _replaced(alone & np.isnan(x), fill_value, x) if x.dtype.kind == "f" else x
                for x in (left, right)
            )
        return _operate(call, function, dtype, left, right)

    return _new(call, computed, *operands, axis=along)


for _name in (*_METHODS, *_REFLECTED):
    rule(TABLES, _name)(partial(_flexible, _name))


@rule(TABLES, "abs")
def _abs(call: Call, table: Table) -> Composite:
    return _new(call, lambda _, values: abs(values), table)


@rule((), pd.isna)
@rule(TABLES, "isna", "isnull")
def _isna(call: Call, table: Table, /) -> Composite:
    return _new(call, lambda _, values: skipping.is_missing(values), table)


@rule((), pd.notna)
@rule(TABLES, "notna", "notnull")
def _notna(call: Call, table: Table, /) -> Composite:
    return _new(call, lambda _, values: ~skipping.is_missing(values), table)


@rule(TABLES, "round", round, np.round, np.around)
def _round(call: Call, table: Table, decimals: Any = 0) -> Composite:
    decimals = constant(decimals)
    if type(decimals) is not int:
        raise Declined("the number of decimals is not one integer")
    return _new(call, lambda dtype, x: x if dtype.kind == "b" else np.round(x, decimals), table)


@rule(TABLES, "astype")
def _astype(call: Call, table: Table, dtype: Any) -> Composite:
    def converted(dtype: DType, values: Any) -> Any:
        truncates = values.dtype.kind == "f" and dtype.kind in "iu"
        if truncates and (dtype.kind == "u" or not np.isfinite(values).all()):
            raise Declined("a value may not fit the integers")  # and then pandas raises
        return cast(values, dtype)

    return _new(call, converted, table)


def _fits(dtype: DType, number: Any) -> bool:
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max)
    if isinstance(number, int | np.integer) and abs(int(number)) > _EXACT_IN_A_FLOAT:
        return False
    with np.errstate(all="ignore"):
        return bool(float(dtype.type(number)) == float(number) or number != number)


def held(other: Any, dtype: DType) -> Any:
    """A replacement for some values, if it fits their dtype. If not, pandas may promote."""
    if other is not None and (is_array(other) or is_scalar(other)):
        kind = _kind(other)
        own = other.dtype if is_array(other) else scalar_dtype(other)
        if "b" in (kind, dtype.kind) or (kind == "f" and dtype.kind != "f"):
            fits = kind == dtype.kind
        elif type(other) in LAZY_TYPES:
            fits = np.can_cast(own, dtype)
        else:
            fits = (kind == "f" and dtype.itemsize == 8) or _satisfies(other, partial(_fits, dtype))
        if fits:
            return other
    raise Declined("the dtype of the result depends on the data")


def _replaced(mask: Any, other: Any, values: Any) -> Any:
    if not is_array(mask) or mask.dtype.kind != "b":
        raise Declined("the condition is not an array of truth values")
    return cast(np.where(mask, held(other, values.dtype), values), values.dtype)


@rule(TABLES, "where", "mask")
def _where(call: Call, table: Table, cond: Any, other: Any = np.nan) -> Composite:
    def chosen(_: DType, values: Any, cond: Any, other: Any) -> Any:
        is_inverted = call.function.__name__ == "where" and is_array(cond) and cond.dtype == bool
        return _replaced(~cond if is_inverted else cond, other, values)

    by_rows = type(cond) is Series and not (type(other) is Series or is_array(other))
    return _new(call, chosen, table, cond, other, axis=0 if by_rows else None)


@rule(TABLES, "fillna")
def _fillna(call: Call, table: Table, value: Any) -> Composite:
    def filled(dtype: DType, values: Any, value: Any) -> Any:
        return _replaced(np.isnan(values), value, values) if dtype.kind == "f" else values

    if is_array(value):
        raise Declined("the value is an array")
    return _new(call, filled, table, value, axis=1 if type(value) is Series else None)


def _is_nan(number: Any) -> bool:
    return bool(number != number)


def _is_no_bound(bound: Any) -> bool:
    if type(bound) in TABLES:
        bound = bound.values if type(bound) is Series else bound.matrix()
    if type(bound) in LAZY_TYPES:
        return bound.dtype.kind == "f" and bool(np.isnan(bound).all())
    return bound is None or (is_scalar(bound) and _satisfies(bound, _is_nan))


@rule(TABLES, "clip")
def _clip(call: Call, table: Table, lower: Any = None, upper: Any = None) -> Composite:
    bounds = sorted((lower, upper), key=lambda x: type(x) in LAZY_TYPES or type(x) in TABLES)
    if all(map(_is_no_bound, bounds)):
        raise Declined("it gives the object itself")
    if is_scalar(lower) and is_scalar(upper):  # pandas puts two numbers in order
        is_reversed = operators.binary(call.space.session, "Gt", lower, upper)
        if type(is_reversed) is LazyScalar:
            lower, upper = (
                numpy_call(np.where, is_reversed, *ends)[()]
                for ends in ((upper, lower), (lower, upper))
            )
        elif is_reversed:
            lower, upper = upper, lower

    def clipped(_: DType, values: Any, lower: Any, upper: Any) -> Any:
        result = values if lower is None else _replaced(values < lower, lower, values)
        compared = result if is_array(lower) and not is_array(upper) else values
        return result if upper is None else _replaced(compared > upper, upper, result)

    return _new(call, clipped, table, lower, upper)


@rule(TABLES, np.clip)
def _numpy_clip(call: Call, table: Any, a_min: Any, a_max: Any) -> Composite:
    if type(table) not in TABLES:
        raise Declined("it has no compiled form")
    return _clip(call, table, a_min, a_max)


@rule((Series,), "between")
def _between(call: Call, series: Series, left: Any, right: Any, inclusive: Any = "both") -> Any:
    def is_between(_: DType, values: Any, left: Any, right: Any) -> Any:
        if left is None or right is None:
            raise Declined("a bound is None")
        above = values >= left if inclusive in ("both", "left") else values > left
        return above & (values <= right if inclusive in ("both", "right") else values < right)

    return _new(call, is_between, series, left, right)


def _matches(values: Any, candidates: Any) -> Any:
    """Whether each value is one of a few numbers, of which NaN may be one."""
    numbers = substituted(
        candidates if type(candidates) in (list, tuple) else [candidates], constant
    )
    if not 0 < len(numbers) <= _MOST_CANDIDATES or values.dtype not in (np.float64, np.int64):
        raise Declined("it has no compiled form for these values")
    found: Any = None
    for number in numbers:
        if type(number) not in (int, float) or not _fits(np.dtype(float), number):
            raise Declined("a candidate is not a plain number")
        is_equal = np.isnan(values) if number != number else values == number
        found = is_equal if found is None else found | is_equal
    return found


@rule(TABLES, "isin")
def _isin(call: Call, table: Table, values: Any) -> Composite:
    return _new(call, lambda _, own: _matches(own, values), table)


@rule(TABLES, "replace")
def _replace(call: Call, table: Table, to_replace: Any, value: Any) -> Composite:
    if not is_scalar(value):
        raise Declined("the value is not one number")
    return _new(call, lambda _, x: _replaced(_matches(x, to_replace), value, x), table)


def _lagged(call: Call, table: Table, periods: Any, combine: Function, fill: Any = np.nan) -> Any:
    periods = constant(periods)
    if type(periods) is not int or not periods or not table.rows.length:
        raise Declined("the number of periods is not one integer other than zero")

    def computed(dtype: DType, values: Any) -> Any:
        if call.function.__name__ == "diff" and values.dtype.kind != "f":
            raise Declined("its values are not floats")
        values = cast(values, dtype)
        with np.errstate(all="ignore"):
            return combine(values, skipping.shifted(values, periods, 0, held(fill, dtype)))

    return _new(call, computed, table)


@rule(TABLES, "shift")
def _shift(call: Call, table: Table, periods: Any = 1, *, fill_value: Any = np.nan) -> Any:
    return _lagged(call, table, periods, lambda _, before: before, constant(fill_value))


@rule(TABLES, "diff")
def _diff(call: Call, table: Table, periods: Any = 1) -> Any:
    return _lagged(call, table, periods, operator.sub)


@rule(TABLES, "pct_change")
def _pct_change(call: Call, table: Table, periods: Any = 1) -> Any:
    return _lagged(call, table, periods, lambda values, before: values / before - 1)
