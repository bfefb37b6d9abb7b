"""Operations on datetimes and timedeltas, as operations on their int64 ticks.

NumPy itself decides the units and refuses what is invalid, on tiny models of the operands.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, Selection
from lazyjit.frontend.arrays.symbolic import current_value, satisfies
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import WEAK_TYPES, Function, is_supported
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.concrete.times import Times, astype
from lazyjit.frontend.operations.time_units import NAT, TICKS, converted, require_wrapping
from lazyjit.frontend.refusals import Unsupported, call_muted
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import perform
from lazyjit.ir import faults
from lazyjit.ir.faults import Detector, Fault, Sign
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import BOOL, DType

TimeRule = Callable[
    ..., LazyResult
]  # of the result's dtype and the arguments; gives ticks for times
RULES: dict[Function, TimeRule | None] = dict.fromkeys(
    (np.argsort, np.cumsum, np.isin, np.mean, np.median, np.unique, np.busday_count, np.is_busday)
)  # NumPy runs these between two graphs


def _ticks(value: Any, dtype: DType) -> LazyResult:
    """An operand as a loop takes it. An integer stands for that many ticks."""
    if type(value) is Times:
        return converted(as_lazy(value.ticks), value.dtype, dtype)
    return emit.cast(as_lazy(value), TICKS if dtype.kind in "mM" else dtype)


def _choose(condition: LazyResult, yes: Any, no: LazyResult) -> LazyResult:
    formula = elementwise.where(no.dtype)
    return selections.map_elements(partial(emit.mapped, formula), (condition, yes, no))


def _is_nat(*operands: LazyResult) -> LazyResult:
    return reduce(np.logical_or, (np.equal(ticks, NAT) for ticks in operands))


def _as_float(ticks: LazyResult) -> LazyResult:
    return _choose(_is_nat(ticks), np.nan, emit.cast(ticks, np.dtype(float)))


def _from_float(number: LazyResult) -> LazyResult:
    is_finite = np.isfinite(number)
    return _choose(~is_finite, NAT, emit.cast(_choose(~is_finite, 0, number), TICKS))


def _sum(ufunc: np.ufunc, a: LazyResult, b: LazyResult) -> LazyResult:
    require_wrapping()
    return _choose(_is_nat(a, b), NAT, ufunc(a, b))


def _comparison(ufunc: np.ufunc, a: LazyResult, b: LazyResult) -> LazyResult:
    if ufunc is np.not_equal:
        return ufunc(a, b) | _is_nat(a)
    # NaT is the least integer, so only the lesser side can pass for it.
    return ufunc(a, b) & ~_is_nat(b if ufunc in (np.greater, np.greater_equal) else a)


def _shifted(function: Function, *operands: LazyResult, **options: Any) -> LazyResult:
    """Apply a function that picks elements, with NaT as the greatest."""
    return np.add(function(*(np.subtract(x, 1) for x in operands), **options), 1)


@interning
def _nat_detector() -> Detector:
    def reference(is_nat: np.ndarray, *_: np.ndarray) -> int:
        return Fault.INVALID if is_nat.any() else 0

    return Detector(
        "NaT", (BOOL, TICKS, TICKS), (Fault.INVALID,), Sign.NONE, lambda *x: x[:1], reference
    )


def _quotient(a: LazyResult, b: LazyResult) -> LazyResult:
    is_nat = _is_nat(a, b)
    whole = np.floor_divide(_choose(is_nat, 0, a), _choose(is_nat, 1, b))
    watch = watches.of(_nat_detector(), "floor_divide")
    return emit.mapped(faults.passing(BOOL, TICKS), is_nat, whole, watch=watch)


def _remainder(a: LazyResult, b: LazyResult) -> LazyResult:
    is_nat = _is_nat(a, b)
    return _choose(is_nat | np.equal(b, 0), NAT, np.remainder(a, _choose(is_nat, 1, b)))


def _scaled(ufunc: np.ufunc, a: Any, b: Any, loop: Sequence[DType]) -> LazyResult:
    """A timedelta times a number, or divided by one, which rounds towards zero."""
    (time, own), (number, dtype) = sorted(
        zip((a, b), loop, strict=False), key=lambda x: x[1].kind != "m"
    )
    require_wrapping()
    ticks, factor = _ticks(time, own), _ticks(number, dtype)
    if dtype.kind == "f":
        with watches.reported_as(ufunc.__name__):
            function = np.multiply if ufunc is np.multiply else np.divide
            return _from_float(function(_as_float(ticks), factor))
    if ufunc is np.multiply:
        return _choose(_is_nat(ticks), NAT, np.multiply(ticks, factor))
    if isinstance(number, Lazy) or not satisfies(number, partial(np.less, 0)):
        raise Unsupported("a timedelta's divisor must be a float or a positive number")
    size = np.floor_divide(np.absolute(ticks), factor)
    return _choose(_is_nat(ticks), NAT, np.multiply(np.sign(ticks), size))


_ON_TICKS: dict[np.ufunc, Function] = {
    **{ufunc: partial(_sum, ufunc) for ufunc in (np.add, np.subtract)},
    **{
        ufunc: partial(_comparison, ufunc)
        for ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
    },
    # NaT is its own negative, and the least of all.
    **{ufunc: ufunc for ufunc in (np.negative, np.positive, np.absolute, np.minimum)},
    np.maximum: partial(_shifted, np.maximum),
    np.fmax: np.maximum,
    np.fmin: partial(_shifted, np.minimum),
    np.isnat: _is_nat,
    np.isnan: _is_nat,
    np.isfinite: lambda ticks: ~_is_nat(ticks),
    np.divide: lambda a, b: np.divide(_as_float(a), _as_float(b)),
    np.floor_divide: _quotient,
    np.remainder: _remainder,
}


def _ufunc(ufunc: np.ufunc, _: DType, *operands: Any) -> LazyResult:
    kinds = [_loop_kind(operand) for operand in operands]
    loop = ufunc.resolve_dtypes((*kinds, None))
    if any(dtype.kind not in "mM" for dtype in loop[:-1]):
        return _scaled(ufunc, *operands, loop)  # type: ignore[call-arg]
    return _ON_TICKS[ufunc](*map(_ticks, operands, loop))


def _loop_kind(operand: Any) -> Any:
    if type(operand) is Times or isinstance(operand, Lazy):
        return operand.dtype
    kind = emit.kind(operand)
    return kind if kind in WEAK_TYPES else np.dtype(kind)


RULES |= {ufunc: partial(_ufunc, ufunc) for ufunc in (*_ON_TICKS, np.multiply)}


def _rule(*functions: Function) -> Callable[[TimeRule], TimeRule]:
    def register(rule: TimeRule) -> TimeRule:
        RULES.update({function: partial(rule, function) for function in functions})
        return rule

    return register


@_rule(astype)
def _astype(_: Function, result: DType, a: Any, dtype: object) -> LazyResult:
    if type(a) is not Times and a.dtype.kind not in "biu":
        raise Unsupported(f"converting {a.dtype} to {result} is not supported")
    source = as_lazy(a.ticks if type(a) is Times else a)
    ticks = _ticks(a, result) if result.kind in "mM" else source
    own = ticks.astype(TICKS if result.kind in "mM" else result)
    return own[...] if type(source) is LazyArray and not source.ndim else own


@_rule(np.min, np.max, np.argmin, np.argmax, np.ptp)
def _extreme(
    function: Function, _: DType, a: Times, axis: Any = None, *, keepdims: Any = False
) -> LazyResult:
    options = {"axis": axis, "keepdims": keepdims}
    if function is np.argmax:
        return np.argmax(np.subtract(a.ticks, 1), **options)
    if function in (np.min, np.argmin):
        return function(as_lazy(a.ticks), **options)
    greatest = _shifted(np.max, as_lazy(a.ticks), **options)
    return (
        greatest if function is np.max else _sum(np.subtract, greatest, np.min(a.ticks, **options))
    )


@_rule(np.sum)
def _total(_: Function, __: DType, a: Times, axis: Any = None) -> LazyResult:
    require_wrapping()
    return _choose(np.any(_is_nat(as_lazy(a.ticks)), axis), NAT, np.sum(a.ticks, axis))


@_rule(np.sort)
def _sort(_: Function, __: DType, a: Times, axis: Any = -1) -> LazyResult:
    return _shifted(np.sort, as_lazy(a.ticks), axis=axis)


@_rule(np.searchsorted)
def _searchsorted(_: Function, __: DType, a: Any, v: Any, side: Any = "left") -> LazyResult:
    if type(a) is not Times or type(v) is not Times:
        raise Unsupported("the table and the keys must both be times")
    common = np.promote_types(a.dtype, v.dtype)
    table, keys = (np.subtract(_ticks(x, common), 1) for x in (a, v))
    return np.searchsorted(table, keys, side)


@_rule(np.diff)
def _diff(_: Function, __: DType, a: Times, *, axis: Any = -1) -> LazyResult:
    ticks = np.moveaxis(a.ticks, axis, -1)
    steps: Any = _sum(np.subtract, ticks[..., 1:], ticks[..., :-1])
    return emit.copied(np.moveaxis(steps, -1, axis))


@_rule(np.where)
def _where(_: Function, result: DType, condition: Any, x: Any, y: Any) -> LazyResult:
    if type(condition) is Times:
        raise Unsupported("the condition must not be times")
    return np.where(condition, _ticks(x, result), _ticks(y, result))


@_rule(np.concatenate, np.stack)
def _joined(function: Function, result: DType, arrays: Any, axis: Any = 0) -> LazyResult:
    parts = arrays.ticks if type(arrays) is Times else [_ticks(x, result) for x in arrays]
    return function(parts, axis)


@_rule(np.clip)
def _clip(_: Function, result: DType, a: Any, low: Any, high: Any) -> LazyResult:
    raised = _shifted(np.maximum, _ticks(a, result), _ticks(low, result))
    return np.minimum(raised, _ticks(high, result))


def _model(value: Any) -> Any:
    if type(value) is Times or isinstance(value, Lazy):
        ticks = value.ticks if type(value) is Times else value
        array = np.ones((2,) * getattr(ticks, "ndim", 0), value.dtype)
        return array if type(ticks) in (LazyArray, Selection) else array[()]
    return current_value(value)


def result_dtype(function: Function, *args: Any, **kwargs: Any) -> DType | None:
    """The dtype of a call's one result. None if it has no such thing, or NumPy objects to it."""
    args, kwargs = map_leaves((args, kwargs), _model)
    try:
        with np.errstate(all="ignore"):
            result, warned = call_muted(function, *args, **kwargs)
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return None
    if warned or not isinstance(result, np.ndarray | np.generic):
        return None
    dtype: DType = TICKS if result.dtype == TICKS else result.dtype  # `//` gives a `longlong`
    return dtype if is_supported(dtype) or (dtype.kind in "mM" and dtype.isnative) else None


def _restored(
    function: Function, dtypes: Sequence[DType | None], make: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """Call a function with times in place of ticks. Of times that it returns, give the ticks."""
    pending = iter(dtypes)

    def restore(leaf: Any) -> Any:
        return leaf if (dtype := next(pending)) is None else make(leaf, dtype)

    args, kwargs = map_leaves((args, kwargs), restore)
    result = function(*args, **kwargs)
    is_alias = result.dtype == TICKS and not is_supported(result.dtype)
    return result.view(TICKS) if is_alias or result.dtype.kind in "mM" else result


def _viewed(ticks: Any, dtype: DType) -> Any:
    return ticks.view(dtype)


def record(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a call of which some arguments are `Times`, or None to leave it to NumPy."""
    if function not in RULES or "out" in kwargs:
        return None
    if type(function) is np.ufunc and (kwargs or len(args) != function.nin):
        return None
    given = tuple(args), dict(kwargs)
    if (len(args) > 2 and function not in (np.where, np.clip, np.searchsorted)) or len(args) > 3:
        return None  # one of them may be `out`
    if (result := result_dtype(function, *args, **kwargs)) is None:
        return None
    dtypes: list[DType | None] = []

    def unwrap(leaf: Any) -> Any:
        dtypes.append(leaf.dtype if type(leaf) is Times else None)
        return leaf.ticks if type(leaf) is Times else leaf

    args, kwargs = map_leaves(given, unwrap)
    rule = RULES[function]
    by_rule = rule and partial(_restored, partial(_applied, rule, result), dtypes, Times)
    in_numpy = partial(_restored, function, dtypes, _viewed)
    value = perform(function.__name__, by_rule, in_numpy, args, kwargs)
    return Times(value, result) if result.kind in "mM" else value


def _applied(rule: TimeRule, result: DType, /, *args: Any, **kwargs: Any) -> LazyResult:
    try:
        return rule(result, *args, **kwargs)
    except TypeError:  # NumPy has accepted the models, so the rule lacks a parameter
        raise Unsupported("these arguments are not supported for times") from None
