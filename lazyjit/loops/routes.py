"""Follow the routes from a loop's variables to the globals, cells and attributes that it uses."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lazyjit.linking.recognition import is_jitted
from lazyjit.loops import objects
from lazyjit.loops.heap import Route
from lazyjit.loops.spelling import MISSING

Cells = Mapping[str, CellType]
Reached = Mapping[Route, Any]  # what is at the end of each route that has been followed
DRAWERS = (np.random.Generator, np.random.RandomState)


def cell_of(route: Route, cells: Cells, found: Reached) -> CellType:
    cell: CellType = (
        found[route.holder].__closure__[route.key] if route.holder else cells[route.key]
    )
    return cell


def follow(route: Route, cells: Cells, found: Reached) -> Any:
    """The value, or `MISSING` if there is none or only the user's code could say."""
    holder, how, key = route
    if holder is None or how == "cell":
        return objects.contents(cell_of(route, cells, found))
    if how == "global":
        return objects.global_of(found[holder], key)
    return objects.attribute(found[holder], key)


def location(route: Route, cells: Cells, found: Reached) -> Hashable:
    """Equal for two routes to one variable."""
    holder, how, key = route
    if holder is None or how == "cell":
        return id(cell_of(route, cells, found))
    owner = found[holder]
    if how == "global":
        return id(owner.__globals__), key
    has_table = type(owner).__dictoffset__ and not isinstance(owner, type)
    return id(object.__getattribute__(owner, "__dict__") if has_table else owner), key


def is_variable(route: Route, cells: Cells, found: Reached, names: Iterable[str]) -> bool:
    """Whether a helper's cell is that of one of these variables of the loop."""
    cell = cell_of(route, cells, found)
    return any(cells[name] is cell for name in names)


def can_store(route: Route, found: Reached) -> bool:
    return route.how != "attribute" or objects.can_set(found[route.holder], route.key)  # type: ignore[index]


def store(route: Route, value: Any, cells: Cells, found: Reached) -> None:
    holder, how, key = route
    if holder is None or how == "cell":
        objects.fill(cell_of(route, cells, found), value)
    elif how == "global":
        found[holder].__globals__[key] = value
    else:
        setattr(found[holder], key, value)


def identity(value: Any) -> Any:
    """What decides the meaning of calling or comparing an object. It holds none of the user's data.

    It is `MISSING` for an object that machine code can neither call nor compare.
    """
    kind = type(value)
    owner = getattr(value, "__self__", None) if kind in (MethodType, BuiltinFunctionType) else None
    if type(owner) in DRAWERS:
        return type(owner), value.__name__
    if kind is MethodType:
        return MethodType, identity(value.__func__)
    if kind is FunctionType and not str(value.__globals__.get("__name__")).startswith("numpy."):
        return FunctionType, id(value.__code__), value.__code__, len(value.__defaults__ or ())
    if kind is BuiltinFunctionType:
        return value if owner is None or type(owner) is ModuleType else MISSING
    if kind is np.ufunc:
        return value if getattr(np, value.__name__, None) is value else MISSING
    is_named = kind in (str, type, FunctionType, type(np.sum)) or isinstance(value, np.dtype)
    return value if is_named or is_jitted(value) else MISSING
