"""Ufuncs, and the other functions that work element by element."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, LazyScalar, Selection
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value, satisfies, specialised
from lazyjit.frontend.building import checks, emit, watches
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.operands import (
    Array,
    ArrayOrScalar,
    as_lazy,
    as_operand,
    as_target,
    promoted,
    require_fitting,
)
from lazyjit.frontend.concrete import scipy_state, sites
from lazyjit.frontend.concrete.ndarrays import (
    SCALAR_TYPES,
    WEAK_TYPES,
    is_supported,
    limits,
    supported,
)
from lazyjit.frontend.elementwise import UfuncLoop
from lazyjit.frontend.operations import views
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation
from lazyjit.ir import detectors
from lazyjit.ir.builder import recording
from lazyjit.ir.faults import Detector
from lazyjit.ir.formula import Formula
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.remedies import Remedy

_DIVISIONS = frozenset({np.divide, np.floor_divide, np.remainder})
COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_VALUE_DEPENDENT = _DIVISIONS | COMPARISONS | {np.power}
_MOST_EXACT_DECIMALS = 22  # 1e22 is the last power of ten that a float64 holds
_FEWEST_CALLED = 256  # elements that repay a step
_ROUND_COPIES = np.round(_INTEGERS := np.arange(2)) is not _INTEGERS  # since NumPy 2.4
_CLIP_IS_LENIENT = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # of missing and outsize bounds
# Since NumPy 2.4 they warn of a positional `out`, which is often meant as a third operand.
_DEPRECATES_THIRD = (np.maximum, np.minimum) * (np.lib.NumpyVersion(np.__version__) >= "2.4.0")
_DEPRECATES_FIX = np.lib.NumpyVersion(np.__version__) >= "2.5.0"
_OPTIONS = frozenset({"out", "where", "dtype", "casting"})  # that `call` takes
_NO_OUT: Any = object()
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed."


class _NoFormula(Unsupported):
    """A refusal whose second argument is the ufunc's loop."""


@lru_cache(CACHED_LAYOUTS)
def resolve(
    ufunc: np.ufunc, dtype: DType | None, *kinds: emit.OperandKind
) -> tuple[UfuncLoop, list[tuple[emit.MapSpec, Detector | None]]]:
    types = [kind.dtype.type if isinstance(kind, Layout) else kind for kind in kinds]
    given = [kind if kind in WEAK_TYPES else np.dtype(kind) for kind in types]
    signature: Any = {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout} if dtype else {}
    loop = ufunc.resolve_dtypes((*given, *(None,) * ufunc.nout), **signature)
    formulas = [elementwise.formula(ufunc, loop, which) for which in range(ufunc.nout)]
    if None in formulas or not formulas:
        dtypes = ", ".join(map(str, loop[: ufunc.nin]))
        raise _NoFormula(Remedy.NO_RULE.of(f"it has no compiled form for {dtypes}"), loop)
    made = [(emit.map_spec(f, *kinds), detectors.of_formula(f)) for f in formulas if f]
    if ufunc is np.divmod and loop[0].kind == "f":
        made[1] = made[1][0], detectors.beside(made[0][0].formula)
    return loop, made


def apply(
    ufunc: np.ufunc, *inputs: Any, dtype: DType | None = None, mask: Lazy | None = None
) -> Any:
    """`ufunc(*inputs)`. Where a `mask` is false, the result is anything and has no faults."""
    kinds = []
    for value in inputs:  # most operations come this way, so the usual operands are told inline
        cls = type(value)
        if cls is LazyArray or cls is LazyScalar:
            kinds.append(value._layout)
        elif cls in SCALAR_TYPES:
            kinds.append(cls)
        else:
            return _apply_to_any(ufunc, dtype, list(map(as_operand, inputs)), mask)
    return _apply(ufunc, dtype, inputs, kinds, mask)


def _quicker_loop(ufunc: np.ufunc, inputs: Sequence[Any]) -> tuple[DType, ...]:
    """NumPy's loop, if it stops for each element where the formula takes a turn for every bit."""
    if ufunc not in (np.gcd, np.lcm):
        return ()
    arrays = [x for x in inputs if type(x) is LazyArray]
    numbers = [x for x in inputs if emit.kind(x) is int or isinstance(current_value(x), np.integer)]
    if len(arrays) + len(numbers) < len(inputs) or all(x.size < _FEWEST_CALLED for x in arrays):
        return ()
    dtype = promoted(*inputs)
    if dtype.kind not in "iu" or dtype.itemsize < 4 or current.recorder.runner.reach_devices():
        return ()
    require_fitting(dtype, *numbers)
    return (dtype,) * 3


def _apply_or_call(
    ufunc: np.ufunc, inputs: Sequence[Any], dtype: DType | None, mask: Lazy | None = None
) -> Any:
    """`apply`, or for a ufunc that has no formula, a step that calls it."""
    if scipy_state.is_special(ufunc) and scipy_state.hears_special_errors():
        raise Unsupported(Remedy.ERRSTATE.of("scipy.special.errstate asks about errors"))
    try:
        if mask is not None or dtype is not None or not (loop := _quicker_loop(ufunc, inputs)):
            return apply(ufunc, *inputs, dtype=dtype, mask=mask)
    except _NoFormula as refusal:
        loop = refusal.args[1]
        if mask is not None or not all(map(is_supported, loop)):
            raise
    from lazyjit.frontend.operations import ufunc_steps  # kept out of `import lazyjit`

    return ufunc_steps.record(ufunc, loop, inputs)


def _apply_to_any(
    ufunc: np.ufunc, dtype: DType | None, operands: list[Any], mask: Lazy | None
) -> Any:
    def on_arrays(*arrays: Any) -> Any:
        pairs = zip(operands, arrays, strict=True)
        selected = (x for x, whole in pairs if x is not whole)
        chosen = next((emit.widened(x._mask, x._whole.ndim) for x in selected), mask)
        return _apply(ufunc, dtype, arrays, list(map(emit.kind, arrays)), chosen)

    if ufunc.nout > 1 or mask is not None or _may_raise(ufunc, operands):
        return on_arrays(*operands)
    return selections.map_elements(on_arrays, operands)


def _may_raise(ufunc: np.ufunc, operands: list[object]) -> bool:
    """Whether elements that a mask leaves out could cause an error."""
    exponent = operands[-1]
    return ufunc is np.power and isinstance(exponent, Lazy) and exponent.dtype.kind == "i"


def _apply(
    ufunc: np.ufunc,
    dtype: DType | None,
    operands: Sequence[Any],
    kinds: list[emit.OperandKind],
    mask: Lazy | None,
) -> Any:
    loop, outputs = resolve(ufunc, dtype, *kinds)
    if dtype is not None:  # only then can an operand's cast overflow
        pairs = zip(operands, loop, strict=False)
        with watches.reported_as(ufunc.__name__):
            operands = [emit.cast(x, to) if isinstance(x, Lazy) else x for x, to in pairs]
        loop, outputs = resolve(ufunc, dtype, *map(emit.kind, operands))
    result = _by_scalar_value(ufunc, loop, mask, *operands) if ufunc in _VALUE_DEPENDENT else None
    if result is not None:
        return result
    name = ufunc.__name__
    if len(outputs) == 1:
        spec, detector = outputs[0]
        return spec.apply(operands, watches.of(detector, name), mask)
    return tuple(spec.apply(operands, watches.of(x, name), mask) for spec, x in outputs)


def _by_scalar_value(
    ufunc: np.ufunc, loop: UfuncLoop, mask: Lazy | None, left: Any, right: Any
) -> Lazy | None:
    """The result of a ufunc, if a scalar operand's value allows a cheaper formula. Else None."""
    if ufunc in COMPARISONS:
        return _compare_out_of_range(ufunc, loop[0], left, right) if loop[0].kind in "iu" else None
    if ufunc is np.power and loop[1].kind == "i":
        if isinstance(right, Lazy):
            checks.require_not_negative(right, _NEGATIVE_POWER)
        elif satisfies(right, partial(np.greater, 0)):
            raise ValueError(_NEGATIVE_POWER)
    if isinstance(right, Lazy):
        return None
    if ufunc is np.power:
        if isinstance(right, Symbolic) and not right.satisfies(partial(_special, ufunc, loop)):
            return None
    elif isinstance(right, Symbolic) or not _is_users_literal(ufunc, right):
        return None
    if (formula := _special(ufunc, loop, specialised(right))) is None:
        return None
    watch = watches.of(detectors.of_formula(formula), ufunc.__name__)
    return emit.mapped(formula, left, watch=watch, mask=mask)


def _special(ufunc: np.ufunc, loop: UfuncLoop, value: object) -> Formula | None:
    with np.errstate(over="ignore"):
        return elementwise.with_scalar(ufunc, loop, loop[1].type(value))


def _is_users_literal(ufunc: np.ufunc, value: object) -> bool:
    site = recording.site
    return site is not None and site.operation == ufunc.__name__ and sites.is_literal(value)


def _compare_out_of_range(ufunc: np.ufunc, dtype: DType, left: Any, right: Any) -> Lazy | None:
    """The constant result of comparing with a Python integer that the dtype cannot hold."""
    array, number = (left, right) if isinstance(left, Lazy) else (right, left)
    if emit.kind(number) is not int or not satisfies(number, partial(_is_outside, dtype)):
        return None
    number = specialised(number)
    answer = ufunc(0, np.sign(number)) if array is left else ufunc(np.sign(number), 0)
    return emit.decayed(emit.filled(answer, array.shape, BOOL, array._layout.order))


def _is_outside(dtype: DType, number: int) -> bool:
    least, greatest = limits(dtype)
    return not least <= number <= greatest


def call(
    ufunc: np.ufunc,
    *args: object,
    out: object = _NO_OUT,
    where: Any = True,
    dtype: object = None,
    casting: object = "same_kind",
) -> Any:
    if casting not in ("same_kind", "unsafe"):
        raise Unsupported(f"casting={casting!r} is not supported")
    inputs, outs = args[: ufunc.nin], args[ufunc.nin :]
    if outs and (out is not _NO_OUT or ufunc in _DEPRECATES_THIRD):
        raise Unusual("this form of out= is not supported")
    if out is not _NO_OUT:
        outs = out if type(out) is tuple else (out,)
        if len(outs) != ufunc.nout:
            raise Unusual("out= must have an item for each result")
    dtype = None if dtype is None else supported(dtype)
    if where is True and (not outs or all(array is None for array in outs)):
        return _apply_or_call(ufunc, inputs, dtype)
    if len(outs) != 1 or ufunc.nout != 1:
        raise Unsupported("these out= and where= arguments are not supported")
    array = as_target(outs[0])
    if where is not True and _may_raise(ufunc, list(map(as_operand, inputs))):
        raise Unsupported("where= is not supported for powers of integers")
    if type(array) is not Selection:
        emit.prepare_write(array)  # earlier errors first, for this one's come after the write
    mask = None if where is True else _mask_within(as_mask(where), inputs)
    result = _apply_or_call(ufunc, inputs, dtype, mask)
    if result.dtype != array.dtype and not np.can_cast(result.dtype, array.dtype, casting):
        raise TypeError("the result cannot be cast to the dtype of out=")
    if mask is not None and array.dtype.kind == "c" != result.dtype.kind:
        raise Unusual("with where=, NumPy warns as it reads a complex out= for a real result")
    if result.dtype != array.dtype:
        with watches.reported_as(ufunc.__name__):
            result = emit.cast(result if mask is None else _where(mask, result, False), array.dtype)
    changes = None if where is True else as_mask(where)
    if changes is not None:
        result = _where(changes, result, array)
    whole = None
    if selections.is_workable(array):
        whole = selections.spread(result, array._mask, array._whole.ndim)
    emit.write(*((array, result, changes) if whole is None else (array._whole, whole)))
    return array


def _mask_within(mask: Lazy, inputs: Sequence[Any]) -> Lazy:
    """Reduce a `where=` mask to the inputs' shape: whether each of their elements is used."""
    shape = np.broadcast_shapes(*(np.shape(x) for x in inputs if not isinstance(x, Symbolic)))
    if mask.ndim > len(shape):
        mask = mask.any(tuple(range(mask.ndim - len(shape))))
    spread = tuple(k for k in range(-mask.ndim, 0) if shape[k] == 1 != mask.shape[k])
    return mask.any(spread, keepdims=True) if spread else mask


def as_mask(where: object) -> Lazy:
    mask = as_lazy(where)
    if mask.dtype != BOOL:
        raise Unusual("where= must be boolean")
    return mask


def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    if unknown := options.keys() - _OPTIONS:
        raise Unsupported(f"the argument {min(unknown)!r} is not supported")
    a, b = as_lazy(a), as_lazy(b)
    return call(ufunc, emit.widened(a, a.ndim + b.ndim), b, **options)


@operation(np.where)
def _where_function(condition: Any, /, *choices: Any) -> object:
    """With one argument, it is `nonzero`."""
    return _where(condition, *choices) if choices else as_lazy(condition).nonzero()


def _where(condition: Any, x: Any, y: Any) -> Lazy:
    condition, x, y = map(as_operand, (condition, x, y))
    formula = elementwise.where(promoted(x, y))
    require_fitting(formula.output, x, y)
    result = selections.map_elements(partial(emit.mapped, formula), (condition, x, y))
    return result if result.ndim else emit.copied(result)


@operation(np.clip, out=True)
def _clip_function(a: Array, a_min: object = ..., a_max: object = ..., **bounds: object) -> Lazy:
    if a_min is a_max is ... and _CLIP_IS_LENIENT:
        return _clip(a, **bounds)
    return _clip(a, a_min, a_max, **bounds)


@operation("clip", out=True)
def _clip(a: Array, min: Any = None, max: Any = None) -> LazyResult:
    low, high = _bound(a, min, -1), _bound(a, max, 1)
    if low is high is None and not _CLIP_IS_LENIENT:
        raise ValueError("a bound must be given")
    if low is None:
        return np.positive(a) if high is None else np.minimum(a, high)
    if high is None:
        return np.maximum(a, low)
    formula = elementwise.clip(promoted(a, low, high))
    return selections.map_elements(partial(emit.mapped, formula), (a, low, high))


def _bound(a: Lazy, bound: Any, side: int) -> Any:
    """A bound of `clip`, which drops a Python integer that is beyond the array's dtype."""
    if bound is None:
        return None
    bound = as_operand(bound)
    if _CLIP_IS_LENIENT and a.dtype.kind in "iu" and emit.kind(bound) is int:
        beyond = satisfies(bound, partial(_is_outside, a.dtype)) and specialised(bound) * side > 0
        return None if beyond else bound
    return bound


@operation("conj", "conjugate")
def _conjugate(a: Array) -> LazyResult:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@operation(np.round, np.around, "round", out=True)
def _round(a: Array, decimals: object = 0) -> LazyResult:
    """Integers only to whole numbers."""
    decimals = integer(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return emit.decayed(a.copy("K") if _ROUND_COPIES else a)
    if a.dtype.kind == "c" and a._layout.c_contiguous:
        parts = (_round(part, decimals) for part in (a.real, a.imag))
        return emit.mapped(elementwise.make_complex(a.dtype), *parts)
    if a.dtype.kind != "f" or abs(decimals) > _MOST_EXACT_DECIMALS:
        raise Unsupported(f"rounding {a.dtype} to {decimals} decimals is not supported")
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return np.rint(a)
    result: LazyResult = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    has_order = type(a) is LazyArray and a.ndim > 1
    return emit.copied(result, order=views.copy_order(a, "A")) if has_order else result


@operation(np.fix, out=True)
def _fix(x: Array) -> LazyResult:
    if _DEPRECATES_FIX:
        raise Unsupported("NumPy warns that it is deprecated; use trunc")
    return np.trunc(x)


@operation(np.nan_to_num)
def _nan_to_num(
    x: Any,
    copy: bool | None = True,
    nan: ArrayOrScalar = 0.0,
    posinf: Any = None,
    neginf: Any = None,
) -> Lazy:
    if type(copy) is not bool:
        raise Unsupported("copy= must be True or False")
    x = as_lazy(x) if copy else as_target(x)
    if copy and selections.is_workable(x):
        return emit.selection(_nan_to_num(x._whole, True, nan, posinf, neginf), x._mask)
    if not copy:
        for part in {"f": [x], "c": [x.real, x.imag]}.get(x.dtype.kind, []):
            emit.write(part, _nan_to_num(part, True, nan, posinf, neginf), ~np.isfinite(part))
        return emit.decayed(x)
    x = views.as_copy(x)
    if x.dtype.kind == "c":
        parts = [_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        return emit.mapped(elementwise.make_complex(x.dtype), *parts)
    if x.dtype.kind != "f":
        return emit.decayed(emit.copied(x))
    info = np.finfo(x.dtype)
    choose = partial(emit.mapped, elementwise.where(x.dtype))
    posinf, neginf = info.max if posinf is None else posinf, info.min if neginf is None else neginf
    stand_ins: list[Any] = [nan, posinf, neginf]
    if any(map(np.ndim, stand_ins)) or any(map(np.iscomplexobj, stand_ins)):
        raise Unsupported("the replacements must be real scalars")
    nan, posinf, neginf = map(as_operand, stand_ins)
    return choose(np.isnan(x), nan, choose(x == np.inf, posinf, choose(x == -np.inf, neginf, x)))


@operation(np.isclose)
def isclose(
    a: ArrayOrScalar,
    b: ArrayOrScalar,
    rtol: ArrayOrScalar = 1e-5,
    atol: ArrayOrScalar = 1e-8,
    equal_nan: bool = False,
) -> Lazy:
    if not isinstance(a, Lazy) and not isinstance(b, Lazy):
        raise Unsupported("neither operand is an array")
    checks.vet_tolerances(rtol, atol)
    if isinstance(b, Lazy):
        y: LazyResult = views.converted(b, np.result_type(b.dtype, 1.0))
    else:  # then Python computes the tolerance, which it cannot do with symbols
        y, rtol, atol = map(specialised, (b, rtol, atol))
        y = float(y) if isinstance(y, int) else y
    with np.errstate(invalid="ignore"):
        close = (abs(a - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (a == y)
    if equal_nan:
        close |= (a != a) & (y != y)
    return views.as_view(close)


@operation(np.isposinf)
def _isposinf(x: Array) -> LazyResult:
    return np.isinf(x) & ~np.signbit(x)


@operation(np.isneginf)
def _isneginf(x: Array) -> LazyResult:
    return np.isinf(x) & np.signbit(x)


@operation(np.sinc)
def _sinc(x: Array) -> LazyResult:
    angle = np.multiply(np.pi, x)
    angle = np.where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@operation(np.angle)
def _angle(z: Array, deg: bool = False) -> LazyResult:
    angle = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return angle * (180 / np.pi) if deg else angle


@operation(np.select)
def _select(condlist: Any, choicelist: Any, default: ArrayOrScalar = 0) -> Lazy:
    choices = list(map(as_operand, choicelist))
    if not choices:
        raise ValueError("there is nothing to select from")
    formula = elementwise.where(promoted(default, *choices))
    if formula.output.kind == "u" and int in map(emit.kind, choices):
        raise Unusual("a Python integer is a choice beside unsigned ones")
    require_fitting(formula.output, default, *choices)
    result: LazyResult = default
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = emit.mapped(formula, as_mask(condition), choice, result)
    return emit.copied(result, order=tuple(range(result.ndim)))
