"""Decide how each call is made: by the frontend, under hooks, as a pure function, or as foreign."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABCMeta
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from operator import is_, methodcaller
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyjit import frontend, settings
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.tracing import attributes, containers, helpers, printing, standins
from lazyjit.tracing.attempt import Engine
from lazyjit.tracing.containers import plain
from lazyjit.tracing.symbols import SCALARS, Conversion, derive
from lazyjit.tracing.values import (
    ATOMS,
    CONTAINERS,
    MISSING,
    ArrayMethod,
    Stream,
    Wrapper,
    all_atoms,
    is_constant,
    is_tuple,
    lookup,
    name_of,
)

if TYPE_CHECKING:
    from lazyjit.tracing.hooks import Hooks

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# A hooked call uses the C stack, which is shorter than Python's. Deeper calls are foreign.
_DEEPEST_HELPERS = 64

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
# These are a hundred times quicker on a long run of numbers than their stand-ins.
_ITERATING = {all, any, list, max, min, sorted, sum, tuple}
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
    np.searchsorted: {1},
    np.select: {1, 2, "default"},
    "at": {2},
    "outer": {0, 1},
}
_METHODS = (MethodType, BuiltinFunctionType)
_EVERY_POSITION = set(range(3))
_WRITES_A_FILE = {np.save, np.savez, np.savez_compressed, np.savetxt}


class Callee(Enum):
    """What `hooks.prepared` runs."""

    NOTHING = auto()  # the result is there already
    HELPER = auto()
    FOREIGN = auto()
    DRAW = auto()  # foreign, but it sees no array, and nobody else has its result


Prepared = tuple[Callee, Callable[[], Any]]


def _done(value: Any) -> Prepared | None:
    return None if value is MISSING else (Callee.NOTHING, lambda: value)


def prepare(
    hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords, *, streams: bool = False
) -> Prepared:
    if not hooks.is_over and (prepared := _known(hooks, function, args, kwargs, streams)):
        return prepared
    reason = "a call" if hooks.is_over else f"{name_of(function)}() cannot be traced"
    if not hooks.is_over and _draws_numbers(hooks, function, args, kwargs):
        hooks.recorder.raise_pending_errors()
        hooks.tape.forbid(f"{function.__name__}() draws random numbers", attributes.DRAW_OUTSIDE)
        values = [function, *plain(hooks, [*args, *kwargs.values()])]
        callee = Callee.DRAW
    else:
        callee = Callee.FOREIGN
        values = list(hooks.hand_over([function, *args, *kwargs.values()], reason))
        if _may_resize(values[0]):  # NumPy refuses an array to which there is a weak reference
            hooks.recorder.bindings.ledger.clear()
    named = dict(zip(kwargs, values[len(args) + 1 :], strict=True))
    return callee, partial(hooks.same(values[0]), *values[1 : len(args) + 1], **named)


def _may_resize(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        return "resize" in function.__code__.co_names
    return type(function) is BuiltinFunctionType and function.__name__ == "resize"


def _draws_numbers(hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords) -> bool:
    """Whether it is NumPy's generator given no array, so that nothing pending need be computed."""
    owner = getattr(function, "__self__", None) if type(function) in _METHODS else None
    given = (*args, *kwargs.values())
    return (
        attributes.is_random(owner)
        and all(type(value) is not list for value in given)
        and plain(hooks, given) is not MISSING
    )


def _known(
    hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords, streams: bool
) -> Prepared | None:
    kind = type(function)
    if kind is ArrayMethod:
        return _done(_array_method(hooks, function, args, kwargs))
    if kind is MethodType and issubclass(type(function.__func__), FunctionType | Wrapper):
        function, owner = (
            attributes.load(hooks, function, name) for name in ("__func__", "__self__")
        )
        return _known(hooks, function, (owner, *args), kwargs, streams)
    if kind is BuiltinFunctionType and not is_constant(function):
        return _builtin_method(hooks, function, args, kwargs, streams)
    if kind is FunctionType and helpers.package_of(function) != "numpy":
        return _helper(hooks, function, args, kwargs) if helpers.is_users(hooks, function) else None
    if issubclass(kind, Wrapper):
        return _traced(hooks, function, args, kwargs)
    if issubclass(kind, partial) and kind.__call__ is partial.__call__:
        inner, first, named = (
            attributes.load(hooks, function, n) for n in ("func", "args", "keywords")
        )
        args = (*containers.opened(hooks, first), *args)
        return prepare(hooks, inner, args, containers.opened(hooks, named) | kwargs)
    if kind is FunctionType or is_constant(function):
        hooks.fix(function)
        return _library(hooks, function, args, kwargs, streams)
    if issubclass(type(lookup(kind, "__call__")), FunctionType | Wrapper):
        method = attributes.load(hooks, kind, "__call__")
        return _known(hooks, method, (function, *args), kwargs, streams)
    return None


def _helper(hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords) -> Prepared | None:
    hooks.tick()
    if hooks.depth >= _DEEPEST_HELPERS or hooks.is_over or Stream in map(type, args):
        return None
    copy = helpers.with_hooks(hooks, function, len(args))
    if copy is None:
        return None
    hooks.depth += 1
    return Callee.HELPER, partial(copy, *args, **kwargs)


def _traced(hooks: Hooks, traced: Wrapper, args: Arguments, kwargs: Keywords) -> Prepared | None:
    options = settings.current()
    if any(getattr(options, name) != value for name, value in traced._options.items()):
        return None
    # Under plain NumPy it would make a choice of its own, so it does when NumPy runs the call.
    if hooks.tape.engine is Engine.NUMPY:
        return None
    hooks.tape.inline()
    hooks.fix(traced)
    return enter(hooks, attributes.load(hooks, traced, "__wrapped__"), args, kwargs)


def enter(hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    """Call what a decorator was given, which is hooked wherever it is installed."""
    is_python = type(function) is FunctionType and helpers.package_of(function) != "numpy"
    prepared = _helper(hooks, function, args, kwargs) if is_python else None
    return prepared or prepare(hooks, function, args, kwargs)


def _builtin_method(
    hooks: Hooks, method: Any, args: Arguments, kwargs: Keywords, streams: bool
) -> Prepared | None:
    kind, name = type(method.__self__), method.__name__
    if not (kind in ATOMS or kind in CONTAINERS or kind is np.ndarray):
        return None
    owner = attributes.load(hooks, method, "__self__")
    attributes.load(hooks, method, "__name__")
    if type(owner) in LAZY_TYPES:
        return _done(_array_method(hooks, ArrayMethod(owner, name), args, kwargs))
    return _library(hooks, getattr(kind, name), (owner, *args), kwargs, streams)


def _library(
    hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords, streams: bool
) -> Prepared | None:
    """A function or class that is known by its identity."""
    if function is super:
        return Callee.NOTHING, partial(super, *args, **kwargs)
    is_math = type(function) is BuiltinFunctionType and function.__module__ in ("math", "cmath")
    if (is_math or function in _ITERATING) and any(containers.is_bulk(hooks, a) for a in args):
        return None
    for table in (standins.STREAMS, standins.CALLS) if streams else (standins.CALLS,):
        stand_in = table.get(function)
        if stand_in and standins.fits(stand_in, len(args), tuple(kwargs)):
            result = stand_in(hooks, *args, **kwargs)
            if result is not MISSING:
                return _done(result if table is standins.CALLS else _stream(result, function, args))
    is_numeric = is_math or function in _NUMERIC or type(function) is np.ufunc
    if not _runs_callbacks(function):
        if is_numeric and args and not kwargs and SCALARS.issuperset(map(type, args)):
            return _done(derive(hooks.tape, function, args))
        if frontend.handles(function) and function not in _WRITES_A_FILE:
            return _done(_numpy(hooks, function, args, kwargs))
    if is_math or function in _NUMERIC or function in _PURE or _is_of_atom(function):
        return _done(_pure(hooks, function, args, kwargs, is_math or function in _ON_ARRAYS))
    if isinstance(function, type):
        return _done(_instance(hooks, function, args, kwargs))
    if str(getattr(function, "__module__", "")).startswith("numpy") and any(
        type(value) in LAZY_TYPES for value in args
    ):
        name = name_of(args[0] if name_of(function) == "__call__" else function)
        frontend.note_fallback(name, "it has no compiled form")
    return None


def _stream(items: Any, function: Any, args: Arguments) -> Stream:
    is_view = getattr(function, "__objclass__", None) is dict
    return Stream(iter(items), function.__get__(args[0]) if is_view else None)


def _is_ufunc_method(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and type(function.__self__) is np.ufunc


def _runs_callbacks(function: Any) -> bool:
    """Whether `np.frompyfunc` made it, or the ufunc whose method it is."""
    function = function.__self__ if _is_ufunc_method(function) else function
    return type(function) is np.ufunc and function.ntypes == 1 and "O" in function.types[0]


def _is_of_atom(function: Any) -> bool:
    return getattr(function, "__objclass__", None) in (str, bytes, int, float, complex, range)


def _given(
    hooks: Hooks, args: Arguments, kwargs: Keywords, operands: Any = (), *, arrays: bool = True
) -> tuple[list[Any], Keywords] | None:
    """The arguments as plain data, in which the named ones keep their symbols."""
    positional = [
        plain(hooks, value, arrays=arrays, symbols=index in operands)
        for index, value in enumerate(args)
    ]
    named = {
        name: plain(hooks, value, arrays=arrays, symbols=name in operands)
        for name, value in kwargs.items()
    }
    if any(value is MISSING for value in (*positional, *named.values())):
        return None
    return positional, named


def _is_object_dtype(value: Any) -> bool:
    if isinstance(value, np.dtype):
        return value.hasobject
    return value is object or (type(value) is str and value in ("O", "object"))


def _numpy(hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    key = function.__name__ if _is_ufunc_method(function) else function
    operands = _EVERY_POSITION if type(function) is np.ufunc else _OPERANDS.get(key, ())
    given = _given(hooks, args, kwargs, operands)
    # An array of objects would hold our copies of the user's lists.
    if given is None or any(map(_is_object_dtype, (*given[0], *given[1].values()))):
        frontend.note_fallback(function.__name__, "an argument is not plain data")
        return MISSING
    result = frontend.call(function, *given)
    hooks.effort.scalars += type(result) is LazyScalar
    if type(result) is list and type(args[0] if args else None) is list:
        # A fallback rebuilds a list of lazy values, which NumPy may just have given back.
        first = given[0][0]
        if result and len(result) == len(first) and all(map(is_, result, first)):
            return args[0]
    return containers.original(result, given[0], args)


def _array_method(hooks: Hooks, method: ArrayMethod, args: Arguments, kwargs: Keywords) -> Any:
    array, name = method
    if name == "item" and type(array) is LazyScalar and not args and not kwargs:
        return Conversion(methodcaller("item"), array)
    if name == "resize" and frontend.is_exposed(array):
        frontend.note_fallback(name, "it has no compiled form")
        return MISSING
    given = _given(hooks, args, kwargs, _OPERANDS.get(name, ()))
    if given is None:
        frontend.note_fallback(name, "an argument is not plain data")
        return MISSING
    return getattr(array, name)(*given[0], **given[1])


def _pure(hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords, arrays: bool) -> Any:
    if function in SCALAR_TYPES and len(args) == 1 and not kwargs and type(args[0]) in LAZY_TYPES:
        if issubclass(function, np.generic) and args[0].ndim:
            return frontend.call(np.asarray, args, {"dtype": function})
        if issubclass(function, np.generic) and np.can_cast(args[0].dtype, function, "same_kind"):
            return args[0].astype(function)[()]
    given = _given(hooks, args, kwargs, arrays=arrays)
    if given is None or (function is str.format and any(map(is_constant, leaves(given)))):
        return MISSING  # a format's field can name an attribute of a class or a module
    if any(type(leaf) in LAZY_TYPES for leaf in leaves(given)):
        result = function(*given[0], **given[1])
    else:
        result = hooks.tape.call_pure(function, *given)
    if type(result) is str:
        printing.require_print_options(hooks, given)
    elif type(result) is np.errstate:
        hooks.outside.made[id(result)] = np.errstate
    elif type(result) is np.ndarray:
        hooks.tape.forbid(f"{name_of(function)}() makes an array", "use np.array")
        return hooks.arrive(result)
    return result


def _instance(hooks: Hooks, kind: type, args: Arguments, kwargs: Keywords) -> Any:
    """An object of a simple class, which can hold lazy values until it leaves the trace."""
    if type(kind) not in (type, ABCMeta) or lookup(kind, "__del__") is not MISSING:
        return MISSING
    new: Any = kind.__new__
    init = lookup(kind, "__init__")
    if is_tuple(kind) and str(new.__module__).startswith("namedtuple_") and init is object.__init__:
        if kind.__dictoffset__:
            return MISSING
        defaults = attributes.load(hooks, attributes.load(hooks, kind, "__new__"), "__defaults__")
        is_complete = len(args) + len(kwargs) >= len(kind._fields)  # type: ignore[attr-defined]
        return kind(*args, **kwargs) if is_complete or _are_atoms(hooks, defaults) else MISSING
    if (
        new is not object.__new__
        or type(init) is not FunctionType
        or not attributes.is_ordinary(kind)
    ):
        return MISSING
    init = attributes.load(hooks, kind, "__init__")
    if dataclasses.is_dataclass(kind) and init.__code__.co_filename == "<string>":
        return _dataclass(hooks, kind, init, args, kwargs)
    if not helpers.is_users(hooks, init):
        return MISSING
    instance = _make(hooks, kind)
    if (result := hooks.invoke(init, instance, *args, **kwargs)) is not None:
        name = containers.real_type(result).__name__
        raise TypeError(f"__init__() should return None, not {name!r}")
    return instance


def _are_atoms(hooks: Hooks, values: Any) -> bool:
    data = plain(hooks, values or ())
    return data is not MISSING and all_atoms(data)


def _make(hooks: Hooks, kind: type) -> Any:
    instance: Any = object.__new__(kind)
    hooks.outside.made[id(instance)] = kind
    return instance


def _dataclass(hooks: Hooks, kind: Any, init: Any, args: Arguments, kwargs: Keywords) -> Any:
    """What the generated `__init__`, which has no source, does when every field is given."""
    hooks.fix(init)
    names = [field.name for field in dataclasses.fields(kind)]
    signature = inspect.signature(init)
    is_frozen = kind.__dataclass_params__.frozen
    if names != list(signature.parameters)[1:] or not (
        is_frozen or kind.__setattr__ is object.__setattr__
    ):
        return MISSING
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError:
        return MISSING
    values = {name: given.get(name, signature.parameters[name].default) for name in names}
    if any(type(values[name]) not in ATOMS for name in names if name not in given):
        return MISSING
    if any(attributes.is_computed(kind, name) for name in names):
        return MISSING
    instance = _make(hooks, kind)
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    if "__post_init__" in init.__code__.co_names:
        hooks.invoke(attributes.attribute(hooks, instance, "__post_init__"))
    return instance
