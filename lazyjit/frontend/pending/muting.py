"""Learn whether a call of NumPy warns, without giving the warning."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from lazyjit.frontend.arrays.layouts import Unsupported

_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def call_muted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
    """The result of a call, and whether it tried to warn its caller.

    Python drops a warning whose module is None, after making that module's registry. Unlike
    `catch_warnings`, this changes nothing for other threads.
    """
    namespace = {"__name__": None, "__builtins__": __builtins__}  # C code imports through these
    result = FunctionType(_CALL, namespace)(function, args, kwargs)
    return result, "__warningregistry__" in namespace


def unless_it_warns(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A rule's own call of NumPy. A replay would not repeat a warning, so then the rule refuses."""
    result, warned = call_muted(function, *args, **kwargs)
    if warned:
        raise Unsupported("NumPy warns of these arguments")
    return result
