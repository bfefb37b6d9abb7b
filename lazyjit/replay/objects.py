"""Classify Python objects by their exact types, which runs none of their code."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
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
from typing import Any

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
MISS: Any = object()  # what a replay gives for a call that fails its guards
EAGER: Any = object()  # and for one that is to be left to NumPy
DETACHED: Any = object()  # or to plain Python, whose calls into libraries have replays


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
