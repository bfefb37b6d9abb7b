"""Record calls of the user's own Numba functions. Only a program that has one imports this."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend.arrays.proxies import LAZY_TYPES, Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, satisfies
from lazyjit.frontend.building import checks, emit, watches
from lazyjit.frontend.building.operands import as_lazy, as_operand, as_target
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, WEAK_TYPES
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import REFUSALS, Unsupported, Unusual
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import perform
from lazyjit.ir.formula import Formula
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import dense_strides
from lazyjit.linking import formulas, overloads
from lazyjit.linking.formulas import Linked
from lazyjit.linking.llvm_text import Unlinkable
from lazyjit.linking.overloads import Default
from lazyjit.linking.recognition import is_vectorized
from lazyjit.remedies import Remedy


class LinkedCall(NamedTuple):
    """A call of a function that has been shown to be pure."""

    linked: Linked
    operands: list[Any]
    out: Any
    still_holds: Callable[[], bool]  # whether Numba would still choose that signature

    def perform(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Record the call, or else make it. The arguments are those that it was linked for."""
        function = self.linked.overload.function
        return perform(function.__name__, self.record, function, args, kwargs)

    def record(self, *_: Any, **__: Any) -> Any:
        """The rule for it. An `njit` function gives NumPy's scalars here, in place of Python's."""
        linked, recorder = self.linked, current.recorder
        if linked.loops:  # after an error, its operands might be some on which it never ends
            recorder.raise_pending_errors()
        if not linked.overload.is_ufunc:
            results = _apply(linked, list(map(as_lazy, self.operands)), None)
            return tuple(results) if linked.overload.returns_tuple else results[0]
        if self.out is None:
            return _apply_ufunc(linked, self.operands, has_out=False)
        array = as_target(self.out)
        emit.prepare_write(array)  # earlier errors first, for this one's come after the write
        result = _apply_ufunc(linked, self.operands, has_out=True)
        if (array.shape, array.dtype) != (result.shape, result.dtype):
            raise Unusual("out= has another shape or dtype than the result")
        emit.write(array, result)
        return array


def link_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> LinkedCall:
    """Raises `Unsupported`, with the reason, for a call that may have effects or cannot fuse."""
    try:
        bind = _bind_ufunc if is_vectorized(function) else _bind_scalars
        arguments, out = bind(function, args, kwargs)
        types = [_type_of(x, is_weak=is_vectorized(function)) for x in arguments]
        choice = overloads.choose(function, types, current.recorder.raise_pending_errors)
        linked = formulas.link(choice.overload)
    except Unlinkable as error:
        raise Unsupported(str(error)) from None
    if out is not None and linked.exceptions:
        raise Unsupported("it may raise after it has written part of out=")
    operands = [x for x in arguments if type(x) is not Default]
    return LinkedCall(linked, operands, out, choice.still_holds)


def _is_scalar(value: Any) -> bool:
    return type(value) in SCALAR_TYPES or issubclass(type(value), LazyScalar | Symbolic)


def _bind_ufunc(
    ufunc: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], Any]:
    if unknown := kwargs.keys() - {"out"}:
        raise Unsupported(f"the argument {min(unknown)!r} is not supported")
    outs = [*args[ufunc.nin :], *kwargs.values()]
    if len(args) < ufunc.nin or len(outs) > 1 or any(type(x) is not LazyArray for x in outs):
        raise Unsupported("this form of call is not supported")
    for operand in args:
        if not _is_scalar(operand) and type(operand) not in (*LAZY_TYPES, np.ndarray):
            raise Unsupported(Remedy.OPERAND.of(f"an operand is a {type(operand).__name__}"))
    try:
        return list(map(as_operand, args[: ufunc.nin])), outs[0] if outs else None
    except REFUSALS as error:
        raise Unsupported(str(error)) from None


def _bind_scalars(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], None]:
    if not all(map(_is_scalar, (*args, *kwargs.values()))):
        raise Unsupported("an argument is not a scalar")
    signature = inspect.signature(function.py_func)
    if any(x.kind is not x.POSITIONAL_OR_KEYWORD for x in signature.parameters.values()):
        raise Unsupported("it has parameters that are not both positional and named")
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Unsupported(str(error)) from None
    return [bound.get(name, Default(x.default)) for name, x in signature.parameters.items()], None


def _type_of(argument: Any, *, is_weak: bool) -> overloads.ArgumentType:
    if type(argument) is Default:
        return argument
    if isinstance(argument, Lazy):
        return argument.dtype
    kind = emit.kind(argument)
    assert isinstance(kind, type)
    if kind is int and not satisfies(argument, _is_word):
        raise Unsupported("an integer has more than 64 bits")
    return kind if is_weak and kind in WEAK_TYPES else np.dtype(kind)


def _is_word(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _apply_ufunc(linked: Linked, operands: list[Any], *, has_out: bool) -> Any:
    def on_arrays(*arrays: Any) -> Any:
        selected = (x for x, whole in zip(operands, arrays, strict=True) if x is not whole)
        mask = next((emit.widened(x._mask, x._whole.ndim) for x in selected), None)
        is_plain = mask is None and not has_out
        is_strided = is_plain and _has_zero_stride(arrays, linked.overload.inputs)
        return _apply(linked, arrays, mask, is_strided=is_strided)[0]

    return selections.map_elements(on_arrays, operands)


def _apply(
    linked: Linked, operands: Sequence[Any], mask: Any, *, is_strided: bool = False
) -> list[Any]:
    masked, name = mask is not None, linked.overload.function.__name__
    given = [mask] * masked + list(operands)
    results = range(len(linked.overload.outputs))
    made = [formulas.result_formula(linked, which, masked=masked) for which in results]
    detector = formulas.doubt_detector(linked, masked=masked, is_strided=is_strided)
    if watch := watches.of_call(name) if detector else None:
        watch = watch._replace(detector=detector)
    if linked.exceptions:  # it comes first, since a ufunc that raises gives no warning
        _check(linked, formulas.exception_formula(linked, masked=masked), given)
    return [emit.mapped(formula, *given, watch=watch) for formula in made]


def _has_zero_stride(operands: Sequence[Any], dtypes: Sequence[DType]) -> bool:
    """Whether NumPy would repeat a scalar by a stride of 0, with no buffer to spread it in."""
    arrays = [(x, to) for x, to in zip(operands, dtypes, strict=True) if not _is_scalar(x)]
    return 0 < len(arrays) < len(operands) and all(
        x.dtype == to and x.size > 1 and x.shape == arrays[0][0].shape and x._layout.c_contiguous
        for x, to in arrays
    )


def _check(linked: Linked, formula: Formula, operands: Sequence[Any]) -> None:
    """Numba's loop goes on after an error, so the last element to raise one decides which."""
    with watches.SILENT:  # of the casts of scalars, which the results report
        numbers: Any = emit.mapped(formula, *operands)
    base = len(linked.exceptions) + 1
    if len(linked.exceptions) > 1 and numbers.size > 1:
        order, rank = numbers._layout.order, numbers.ndim
        steps = zip(order, dense_strides(numbers._layout.extent), strict=True)
        places = (
            emit.iota(numbers.shape[axis], axis, rank) * (step * base) for axis, step in steps
        )
        numbers = np.where(numbers, sum(places, numbers), 0)
    checks.check(numbers, np.maximum, partial(_raise_numbered, linked.exceptions))


def _raise_numbered(exceptions: Sequence[tuple[Any, ...]], found: Any) -> None:
    if found:
        kind, arguments = exceptions[int(found) % (len(exceptions) + 1) - 1]
        raise kind(*arguments or ())
