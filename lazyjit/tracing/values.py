"""Sort the values that hooked code meets by their exact types, which runs none of their code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    ModuleType,
    NoneType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES

BOOLS = frozenset({bool, np.bool})
PYTHON_NUMBERS = frozenset({bool, int, float, complex})
# Immutable, and with no user code behind any operation.
ATOMS = (
    SCALAR_TYPES
    | {NoneType, type(...), str, bytes, range, UnionType, GenericAlias}
    | {type(np.dtype(code)) for code in np.typecodes["All"]}
)
CONTAINERS = frozenset({tuple, list, dict, set, frozenset})
LIMITS = frozenset({np.finfo, np.iinfo})
_ROUTINES = frozenset({np.ufunc, type(np.sum), MethodDescriptorType, WrapperDescriptorType})
_CONSTRUCTORS = ("__init__", "__new__", "__new_member__")

MISSING: Any = object()  # no such attribute, or not plain data


class Stream(NamedTuple):
    """An iterator that runs hooks, made for a loop or a call that is about to use it up."""

    items: Iterator[Any]
    view: Any = None  # the method of a dict that would have given them, for any other user


class ArrayMethod(NamedTuple):
    """A bound method of a lazy value."""

    array: Any
    name: str


def all_atoms(values: Iterable[Any]) -> bool:
    return ATOMS.issuperset(map(type, values))


def is_constant(value: Any) -> bool:
    """Whether it is a module, a class or the like: long-lived, and known by its identity."""
    kind = type(value)
    if kind is BuiltinFunctionType:
        return value.__self__ is None or is_constant(value.__self__)
    return kind in _ROUTINES or kind in LIMITS or issubclass(kind, type | ModuleType | Enum)


def has_special_methods(kind: type) -> bool:
    """Whether comparing, hashing or showing an enum or a class would run its author's code."""
    return any(
        type(found) is FunctionType and name.startswith("__") and name not in _CONSTRUCTORS
        for base in kind.__mro__
        if base.__module__ not in ("abc", "builtins", "enum")
        for name, found in vars(base).items()
        if getattr(found, "__module__", None) != "enum"
    )


def is_tuple(kind: type) -> bool:
    """Whether it is `tuple`, or a named tuple that holds its items as `tuple` does."""
    return kind is tuple or (
        issubclass(kind, tuple)
        and hasattr(kind, "_fields")
        and kind not in (Stream, ArrayMethod)
        and all(lookup(kind, name) is vars(tuple)[name] for name in _SEQUENCE_METHODS)
    )


_SEQUENCE_METHODS = ("__getitem__", "__iter__", "__len__")


def lookup(kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases define under a name, before any descriptor has run."""
    bases = kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def name_of(value: Any) -> str:
    """What to call a function or an object in a reason."""
    if issubclass(type(value), type) or hasattr(type(value), "__call__"):  # noqa: B004
        is_safe = lookup(type(value), "__getattr__") is MISSING and type(value) is not np.vectorize
        name = getattr(value, "__name__", None) if is_safe else None
        if isinstance(name, str):
            return name
    return type(value).__name__


class Bound(partial[Any]):
    """A traced method of an object, as hooks see it."""

    __slots__ = ()


class Wrapper:
    """A traced function, as hooks see it: under the same options, it is one more helper."""

    __slots__ = ()
    __wrapped__: Any
    _options: dict[str, Any]
