"""Tell which objects are *inert*: using or calling them runs none of the user's code.

Machine code can have Python work on those while it holds the loop's variables in registers.
"""

from __future__ import annotations

import itertools
import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

HASHED: frozenset[type] = frozenset({dict, set, frozenset, defaultdict, Counter, OrderedDict})
SIZED: frozenset[type] = HASHED | {
    *(list, tuple, deque, str, bytes),
    *(type({}.keys()), type({}.values()), type({}.items())),
}
# Every object of these types is inert. A `defaultdict` is so only with a builtin for its factory.
TYPES: frozenset[type] = (SIZED - {defaultdict}) | {
    *(itertools.product, itertools.combinations, itertools.permutations, random.Random),
}
_CLASSES = TYPES | {bool, int, float, complex, range}
_PACKAGES = {
    *("numpy", "scipy", "math", "cmath", "random", "statistics"),
    *("heapq", "_heapq", "bisect", "_bisect", "collections"),
}
_BUILTINS = set("abs all any bin chr divmod hex len max min ord pow round sorted sum".split())
# These change what machine code takes as given: the error state, a generator, an array's layout.
_UNSETTLING = {"seterr", "seterrcall", "set_bit_generator", "resize", "setflags", "setfield"}
# Their time does not grow with a container.
_QUICK = {
    *("add", "discard", "get", "setdefault", "append", "appendleft", "pop", "popleft"),
    *("heappush", "heappop", "heappushpop", "heapreplace", "ord", "chr", "random"),
}


def is_harmless_method(name: str) -> bool:
    return not name.startswith("_") and name not in _UNSETTLING


def _is_librarys(module: object, name: str) -> bool:
    return str(module).partition(".")[0] in _PACKAGES and is_harmless_method(name)


def _is_inert_method(method: Any) -> bool:
    owner, name = method.__self__, method.__name__
    if type(owner) is ModuleType:
        is_builtin = owner.__name__ == "builtins" and name in _BUILTINS
        return is_builtin or _is_librarys(owner.__name__, name)
    function = getattr(method, "__func__", None)
    is_users = type(function) is FunctionType and not is_inert(function)
    return is_harmless_method(name) and not is_users and is_inert(owner)


def is_inert(value: Any) -> bool:
    """It goes by a container's type, whatever that holds."""
    kind = type(value)
    if kind is BuiltinFunctionType or kind is MethodType:
        return hasattr(value, "__name__") and _is_inert_method(value)
    if kind is FunctionType:
        return _is_librarys(value.__globals__.get("__name__"), value.__name__)
    if kind is type(np.sum):
        return is_inert(value._implementation)
    if kind is type:
        return value in _CLASSES or value in np.ScalarType
    if kind is defaultdict:
        return value.default_factory is None or (
            type(value.default_factory) is type and value.default_factory in _CLASSES
        )
    if kind is np.ufunc:  # `frompyfunc` makes one that has only a loop for objects
        return any("O" not in loop for loop in value.types)
    if kind is np.random.Generator or kind is np.random.RandomState:
        # Machine code may be holding the lock, for draws of its own.
        return type(value._bit_generator.lock) is type(threading.RLock())
    return kind in TYPES or (isinstance(value, np.dtype) and not value.hasobject)


def is_silent(function: Any) -> bool:
    """Whether an inert function gives no warning, and so needs no frame on the user's line."""
    if type(function) not in (BuiltinFunctionType, MethodDescriptorType):
        return False
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if type(owner) is ModuleType:
        return owner.__name__ in ("_heapq", "builtins") and function.__name__ in _QUICK
    return (owner if type(owner) is type else type(owner)) in SIZED | {random.Random}


def is_quick(function: Any) -> bool:
    return is_silent(function) and function.__name__ in _QUICK
