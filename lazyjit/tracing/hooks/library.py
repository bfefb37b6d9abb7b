"""Calls of NumPy and of pure builtins, which run none of the user's code."""

from __future__ import annotations

from collections.abc import Container
from operator import is_, methodcaller
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete import scipy_state
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.remedies import Remedy
from lazyjit.replay.objects import (
    MISSING,
    is_constant,
    name_of,
)
from lazyjit.tracing.hooks import containers, long_lists, moving_ranges, printing, python_numbers
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import SCALARS, Conversion, apply_to_scalars
from lazyjit.tracing.state.wrappers import ArrayMethod

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# Functions of numbers, which a replay repeats on new ones. `math` and `cmath` are such too.
_NUMERIC = {abs, complex, float, int, pow, round, np.clip, np.isclose, np.round, *SCALAR_TYPES}
# Other functions that depend on their plain arguments alone, and change nothing.
_PURE = {
    *(bin, chr, divmod, format, frozenset, hex, ord, range, repr, set, slice, str),
    *(np.broadcast_shapes, np.dtype, np.errstate, np.finfo, np.iinfo, np.isdtype),
    *(np.issubdtype, np.promote_types, tuple.count, tuple.index, list.count, list.index),
}
# These, given a lazy value, go to its special methods.
_ON_ARRAYS = {abs, complex, divmod, float, int, pow, range, round}
# Where a NumPy function or method takes a number as an operand, which may then stay symbolic.
_OPERANDS: dict[Any, set[int | str]] = {
    np.where: {0, 1, 2},
    np.clip: {0, 1, 2, "a_min", "a_max", "min", "max"},
    "clip": {0, 1, "min", "max"},
    "fill": {0},
    np.full: {1, "fill_value"},
    np.full_like: {1, "fill_value"},
    np.fill_diagonal: {1},
    np.array: {0},
    np.angle: {0},
    np.sinc: {0},
    np.asarray: {0},
    np.append: {1},
    np.interp: {0, "left", "right"},
    np.isclose: {0, 1},
    np.linspace: {0, 1, "start", "stop"},
    np.pad: {"constant_values"},
    np.polyval: {1},
    np.roll: {1, "shift"},
    np.searchsorted: {1},
    np.take: {1},
    "take": {0},
    np.select: {1, 2, "default"},
    "at": {2},
    "outer": {0, 1},
}
_EVERY_POSITION = set(range(3))
_WRITES_A_FILE = {np.save, np.savez, np.savez_compressed, np.savetxt}


def is_math(function: object) -> bool:
    return type(function) is BuiltinFunctionType and function.__module__ in ("math", "cmath")


def handler(function: Function, args: Arguments, kwargs: Keywords) -> Function | None:
    """The function that makes this call, if any. It returns MISSING to leave the call foreign."""
    is_numeric = is_math(function) or function in _NUMERIC
    if not _runs_callbacks(function):
        is_of_scalars = args and not kwargs and SCALARS.issuperset(map(type, args))
        if is_of_scalars and (is_numeric or type(function) is np.ufunc):
            return _on_scalars
        if frontend.handles(function) and function not in _WRITES_A_FILE:
            return _numpy
    return _pure if is_numeric or function in _PURE or _is_of_atom(function) else None


def _on_scalars(session: Session, function: Function, args: Arguments, _: Keywords) -> Any:
    _require_special_state(session, function)
    return apply_to_scalars(session.attempt, function, args)


def _require_special_state(session: Session, function: Any) -> None:
    ufunc = function.__self__ if _is_ufunc_method(function) else function
    if type(ufunc) is np.ufunc and scipy_state.is_special(ufunc):
        complaint = "meets another scipy.special.errstate"
        session.attempt.require_setting(scipy_state.hears_special_errors, complaint)


def _is_ufunc_method(function: Function) -> bool:
    return type(function) is BuiltinFunctionType and type(function.__self__) is np.ufunc


def _runs_callbacks(function: Any) -> bool:
    """Whether it is a ufunc from `np.frompyfunc`, or a method of one."""
    function = function.__self__ if _is_ufunc_method(function) else function
    return type(function) is np.ufunc and function.ntypes == 1 and "O" in function.types[0]


def _is_of_atom(function: Function) -> bool:
    return getattr(function, "__objclass__", None) in (str, bytes, int, float, complex, range)


def as_plain_arguments(
    session: Session,
    args: Arguments,
    kwargs: Keywords,
    operands: Container[int | str] = (),
    *,
    arrays: bool = True,
) -> tuple[list[Any], Keywords] | None:
    """The arguments as plain data, or None. Only those listed in `operands` stay symbolic."""
    positional = [
        as_data(session, value, arrays=arrays, symbols=index in operands)
        for index, value in enumerate(args)
    ]
    named = {
        name: as_data(session, value, arrays=arrays, symbols=name in operands)
        for name, value in kwargs.items()
    }
    if any(value is MISSING for value in (*positional, *named.values())):
        return None
    return positional, named


def _is_object_dtype(value: Any) -> bool:
    if isinstance(value, np.dtype):
        return value.hasobject
    return value is object or (type(value) is str and value in ("O", "object"))


def _numpy(session: Session, function: Function, args: Arguments, kwargs: Keywords) -> Any:
    _require_special_state(session, function)
    key = function.__name__ if _is_ufunc_method(function) else function
    operands = _EVERY_POSITION if type(function) is np.ufunc else _OPERANDS.get(key, ())
    if not kwargs and (result := moving_ranges.call(session, function, args)) is not MISSING:
        return result
    if function in long_lists.JOINERS and args and long_lists.is_long(session, args[0]):
        options = as_plain_arguments(session, args[1:], kwargs, arrays=False)
        result = long_lists.joined(session, args[0], function, *options) if options else MISSING
        if result is not MISSING:
            return result
    args = long_lists.with_arrays(session, function, args)
    given = as_plain_arguments(
        session, python_numbers.for_function(function, args, kwargs), kwargs, operands
    )
    # An array of objects would hold our copies of the user's lists.
    if given is None or any(map(_is_object_dtype, (*given[0], *given[1].values()))):
        frontend.note_fallback(
            function.__name__, Remedy.OPERAND.of("an argument is not plain data")
        )
        return MISSING
    result = frontend.call(function, *given)
    session.budget.scalars += type(result) is LazyScalar
    if type(result) is list and type(args[0] if args else None) is list:
        # A fallback rebuilds a list of lazy values, which NumPy may just have given back.
        first = given[0][0]
        if result and len(result) == len(first) and all(map(is_, result, first)):
            return args[0]
    return containers.original(result, given[0], args)


def call_method(session: Session, method: ArrayMethod, args: Arguments, kwargs: Keywords) -> Any:
    array, name = method
    if name == "item" and type(array) is LazyScalar and not args and not kwargs:
        return Conversion(methodcaller("item"), array)
    if name == "resize" and frontend.is_exposed(array):
        frontend.note_fallback(name, Remedy.NO_RULE.of("it has no compiled form"))
        return MISSING
    given = as_plain_arguments(session, args, kwargs, _OPERANDS.get(name, ()))
    if given is None:
        frontend.note_fallback(name, Remedy.OPERAND.of("an argument is not plain data"))
        return MISSING
    return getattr(array, name)(*given[0], **given[1])


def _pure(session: Session, function: Function, args: Arguments, kwargs: Keywords) -> Any:
    if not kwargs and (result := moving_ranges.call(session, function, args)) is not MISSING:
        return result
    if function in SCALAR_TYPES and len(args) == 1 and not kwargs and type(args[0]) in LAZY_TYPES:
        if issubclass(function, np.generic) and args[0].ndim:
            return frontend.call(np.asarray, args, {"dtype": function})
        if issubclass(function, np.generic) and np.can_cast(args[0].dtype, function, "same_kind"):
            return args[0].astype(function)[()]
    given = as_plain_arguments(
        session, args, kwargs, arrays=is_math(function) or function in _ON_ARRAYS
    )
    if given is None or (function is str.format and any(map(is_constant, leaves(given)))):
        return MISSING  # a format's field can name an attribute of a class or a module
    if any(type(leaf) in LAZY_TYPES for leaf in leaves(given)):
        result = function(*given[0], **given[1])
    else:
        result = session.attempt.call_pure(function, *given)
    if type(result) is str:
        printing.require_print_options(session, given)
    elif type(result) is np.errstate:
        session.outside.made[id(result)] = np.errstate
    elif type(result) is np.ndarray:
        session.attempt.forbid(f"{name_of(function)}() makes an array", "use np.array")
        return session.arrive(result)
    return result
