"""Give a library's functions replays of their own, when the call around them can have none.

Tracing a library anew on every call would cost more than its kernels gain. So such a call is
*detached*: it is foreign code to its caller, and has a dispatcher as if it had been decorated. If
that finds an obstacle too, the function's own calls are detached in turn.
"""

from __future__ import annotations

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit import metrics
from lazyjit.frontend import find_routine
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.packages import is_entered, is_users, package_of
from lazyjit.replay.objects import ATOMS, DETACHED, EAGER, lookup

# A call with no array of this size is made as it was written.
LEAST_ELEMENTS = 4096
_MOST_SEARCHED = 48  # of a container's items, or an object's attributes
_KEPT_FUNCTIONS = 1024
_LABELLED = ("pandas.", "xarray.")
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_ROOTS = ("traced_call.py", "lines.py")  # one of these calls the traced function
_SYNCS = metrics.counter("Sync")

Call = Callable[[], Any]


def holds_much(values: Iterable[Any], depth: int, least: int) -> bool:
    """Whether there is an array of so many elements among the values, or in them."""
    for value in islice(values, _MOST_SEARCHED):
        kind = type(value)
        if kind in ATOMS or kind is FunctionType:
            continue
        if kind is np.ndarray:
            is_large = value.size >= least
        elif kind is list or kind is tuple or kind is dict:
            is_large = depth > 0 and holds_much(
                value.values() if kind is dict else value, depth - 1, least
            )
        elif f"{kind.__module__}.".startswith(_LABELLED):
            is_large = type(lookup(kind, "size")) is property and value.size >= least
        else:
            has_fields = depth > 0 and kind.__dictoffset__ and not issubclass(kind, type)
            is_large = has_fields and holds_much(
                object.__getattribute__(value, "__dict__").values(), 0, least
            )
        if is_large:
            return True
    return False


def is_detachable(function: FunctionType) -> bool:
    """Whether it is a library's, and not a closure that is made afresh or a general helper."""
    package = package_of(function)
    if package == "numpy" or package in sys.stdlib_module_names or is_users(function):
        return False
    is_lasting = "<locals>" not in function.__code__.co_qualname or "__wrapped__" in vars(function)
    return is_lasting and _has_python_to_enter(function)


@lru_cache(_KEPT_FUNCTIONS)
def _has_python_to_enter(function: FunctionType) -> bool:
    return is_entered(function) and not find_routine(function)


def unwrapped(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same call as one of a Python function, or else None."""
    while (kind := type(function)) is not FunctionType:
        if kind is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        elif kind is partial:
            args, kwargs = (*function.args, *args), function.keywords | kwargs
            function = function.func
        elif kind.__dictoffset__ and type(method := lookup(kind, "__call__")) is FunctionType:
            function, args = method, (function, *args)
        else:
            return None
    return function, args, kwargs


def _is_reached_by_calls() -> bool:
    """Whether only calls lead from the traced function to this line: no property or generator."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    while frame and not frame.f_code.co_filename.startswith(_OURS):
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        frame = frame.f_back
    return frame is not None and os.path.basename(frame.f_code.co_filename) in _ROOTS


class _Gains(threading.local):
    count = 0  # of the detached calls that have run a graph


class Detacher:
    """Prepares calls on real values. The caller's own frame then calls what it is given."""

    def __init__(
        self,
        new_entry: Callable[[FunctionType], Function],
        preparing_copy: Callable[[FunctionType, object], CodeType | None],
    ) -> None:
        """An entry gives a call's result, or else EAGER or DETACHED without having made it."""
        self.gains = _Gains()
        self.entry, self._preparing_copy = lru_cache(_KEPT_FUNCTIONS)(new_entry), preparing_copy
        self._copies: dict[int, tuple[CodeType, CodeType | None]] = {}

    def prepare_from_trace(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Call | None:
        """Detach a foreign call of hooked code, if that code's plain copy would too."""
        found = unwrapped(function, tuple(args), kwargs)
        is_wanted = found and is_detachable(found[0]) and _is_reached_by_calls()
        return self.prepare(function, *args, **kwargs) if is_wanted else None

    def prepare(self, function: Any, /, *args: Any, **kwargs: Any) -> Call:
        found = unwrapped(function, args, kwargs)
        if found is None:
            return partial(function, *args, **kwargs)
        function, args, kwargs = found
        if not is_detachable(function):
            return self.prepare_plain(function, args, kwargs)
        if not holds_much((*args, *kwargs.values()), 1, LEAST_ELEMENTS):
            return partial(function, *args, **kwargs)
        syncs = _SYNCS.value
        result = self.entry(function)(*args, **kwargs)
        if result is DETACHED:
            return self.prepare_plain(function, args, kwargs)
        if result is EAGER:
            return partial(function, *args, **kwargs)
        self.gains.count += _SYNCS.value != syncs
        return lambda: result

    def prepare_plain(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A call in plain Python, whose own calls are prepared here."""
        function, args, kwargs = unwrapped(function, args, kwargs) or (function, args, kwargs)
        if (code := self.copy_of(function)) is not None:
            defaults, closure = function.__defaults__, function.__closure__
            copy = FunctionType(code, function.__globals__, None, defaults, closure)
            copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
            function = copy
        return partial(function, *args, **kwargs)

    def copy_of(self, function: Any) -> CodeType | None:
        if not is_entered(function):
            return None
        code = function.__code__
        if (known := self._copies.get(id(code))) is None:
            if len(self._copies) >= _KEPT_FUNCTIONS:
                self._copies.clear()
            known = self._copies[id(code)] = code, self._preparing_copy(function, self)
        return known[1]
