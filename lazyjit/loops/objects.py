"""Read the user's objects as Python would, but only where that runs none of the user's code."""

from __future__ import annotations

import builtins
from collections import namedtuple
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from lazyjit.loops.spelling import MISSING

_PLAIN_BASES = (object, SimpleNamespace, tuple, list, ModuleType, np.ufunc)
_GETTERS = {vars(base).get("__getattribute__") for base in _PLAIN_BASES} - {None}
_SETTERS = {vars(base).get("__setattr__") for base in _PLAIN_BASES} - {None}
_FIELDS = (MemberDescriptorType, type(vars(namedtuple("Pair", "x"))["x"]))
_METHODS = (FunctionType, MethodDescriptorType, type(np.random.Generator.random), staticmethod)
# Attributes that Python's own types compute.
_BUILT_IN = {FunctionType: ("__defaults__",), MethodType: ("__self__", "__func__")}


def in_class(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (table := vars(base)):
            return table[name]
    return MISSING


def _is_descriptor(value: Any) -> bool:
    return in_class(type(value), "__get__") is not MISSING


def attribute(holder: Any, name: str) -> Any:
    kind = type(holder)
    if kind is ModuleType:
        return vars(holder).get(name, MISSING)
    if name in _BUILT_IN.get(kind, ()):
        return getattr(holder, name)
    if kind is type:
        found = in_class(holder, name) if in_class(type, name) is MISSING else MISSING
        if type(found) is staticmethod:
            return found.__func__
        return MISSING if _is_descriptor(found) and type(found) is not FunctionType else found
    if in_class(kind, "__getattribute__") not in _GETTERS:
        return MISSING
    found = in_class(kind, name)
    if type(found) not in _FIELDS + _METHODS and _is_descriptor(found):
        return MISSING
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


def can_set(holder: Any, name: str) -> bool:
    """Whether assigning an attribute that can be read only replaces its value."""
    kind = type(holder)
    if issubclass(kind, type | tuple) or in_class(kind, "__setattr__") not in _SETTERS:
        return False
    found = in_class(kind, name)
    if type(found) is MemberDescriptorType:
        return (
            name in in_class(found.__objclass__, "__slots__")
            if hasattr(kind, "__slots__")
            else False
        )
    return kind.__dictoffset__ != 0 and not _is_descriptor(found)


def global_of(function: FunctionType, name: str) -> Any:
    namespace = function.__globals__
    if type(namespace) is not dict:
        return MISSING
    found = namespace.get(name, MISSING)
    if found is MISSING and getattr(function, "__builtins__", None) is vars(builtins):
        return vars(builtins).get(name, MISSING)
    return found


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def fill(cell: CellType, value: Any) -> None:
    cell.cell_contents = value
    if value is MISSING:
        del cell.cell_contents
