"""One dispatcher for all the closures that a `def` makes, when each is decorated afresh.

It takes the closure as its first argument, so the cells and the defaults are inputs like any other.
"""

from __future__ import annotations

import sys
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.tracing.dispatch import Dispatcher

# The first few are apart, as the models that a factory makes are: each has its own `cache_info`.
MOST_APART = 8
_MOST_DEFINITIONS = 256


class _Definition:
    """A `def` or a `lambda` that is decorated with certain options."""

    __slots__ = ("__call__", "__weakref__", "count", "dispatcher")
    __call__: Function

    def __init__(self) -> None:
        self.count = 0
        self.dispatcher: Dispatcher | None = None


@lru_cache(_MOST_DEFINITIONS)
def definition_of(identity: int, code: CodeType, *options: object) -> _Definition:
    """Code objects compare by their contents, hence the id."""
    return _Definition()


def dispatcher_for(owner: Any, function: Function, options: dict[str, Any]) -> Dispatcher:
    """A new dispatcher, or the one that the function's definition has. Sets `owner.__call__`."""
    if type(function) is not FunctionType or not _is_local(function):
        return Dispatcher(owner, function, options)
    definition = definition_of(id(function.__code__), function.__code__, *options.items())
    definition.count += 1
    if definition.count <= MOST_APART:
        return Dispatcher(owner, function, options)
    if definition.dispatcher is None:
        cells = tuple(CellType() for _ in function.__closure__ or ())  # so that it holds no array
        model = FunctionType(function.__code__, function.__globals__, closure=cells)
        definition.dispatcher = Dispatcher(definition, model, options, is_shared=True)
    owner.__call__ = partial(definition, function)
    return definition.dispatcher


def _is_local(function: FunctionType) -> bool:
    """Whether it is made inside a function of a module, whose globals a replay may then hold."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    is_modules = getattr(module, "__dict__", None) is function.__globals__
    return is_modules and "<locals>" in function.__code__.co_qualname
