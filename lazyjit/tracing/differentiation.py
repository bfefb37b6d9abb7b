"""`grad` and `value_and_grad`, which give traced functions."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, FunctionType
from typing import Any, ParamSpec, TypeVar, cast

from lazyjit.gradients import Objective
from lazyjit.tracing import closures
from lazyjit.tracing.decorator import Traced
from lazyjit.tracing.dispatch import Dispatcher
from lazyjit.tracing.state.differentiated import MAKERS, Differentiated

P = ParamSpec("P")
R = TypeVar("R")


def grad(f: Callable[P, Any], argnums: int | Sequence[int] = 0) -> Traced[P, Any]:
    """The function that gives the gradient of `f`, whose result must be a real scalar.

    `argnums` is the position of the argument to differentiate in, or several for a tuple of
    gradients. Each is a float, an array of floats, or tuples, lists and dicts of them.
    """
    return cast("Traced[P, Any]", _differentiated(f, argnums, gives_value=False))


def value_and_grad(f: Callable[P, R], argnums: int | Sequence[int] = 0) -> Traced[P, tuple[R, Any]]:
    """The function that gives the value of `f` and its gradient, in one call. See `grad`."""
    return cast("Traced[P, tuple[R, Any]]", _differentiated(f, argnums, gives_value=True))


def _differentiated(function: Any, argnums: Any, *, gives_value: bool) -> Any:
    if not callable(function):
        raise TypeError(f"a gradient needs a function, not {function!r}")
    try:
        is_several = isinstance(argnums, tuple | list | range)
        places = tuple(map(operator.index, argnums)) if is_several else operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}") from None
    options = function._options if isinstance(function, Traced) else {}
    objective = Objective(places, gives_value)
    traced: Traced[..., Any] = Traced(Differentiated(function, objective), options)
    if type(function) is FunctionType:
        _share_replays(traced, function, objective)
    return traced


def _share_replays(traced: Any, function: FunctionType, objective: Objective) -> None:
    """Let `grad(f)(x)` replay in a loop, where each turn makes a new gradient function."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    if getattr(module, "__dict__", None) is not function.__globals__:
        return  # a replay would keep them alive
    definition = closures.definition_of(id(function.__code__), function.__code__, objective)
    definition.count += 1
    if definition.count > closures.MOST_APART:
        if definition.dispatcher is None:
            cells = tuple(CellType() for _ in function.__closure__ or ())
            model = FunctionType(function.__code__, function.__globals__, closure=cells)
            shared = Differentiated(model, objective, is_shared=True)
            definition.dispatcher = Dispatcher(definition, shared, {})
        traced._dispatcher, traced.__call__ = definition.dispatcher, partial(definition, function)


MAKERS += grad, value_and_grad
