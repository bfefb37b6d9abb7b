"""The stand-in for an iterator or a generator that runs hooks, and that hooked code may keep."""

from __future__ import annotations

import gc
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, GeneratorType
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.tracing.state.attempt import Restart
from lazyjit.tracing.state.made import Convert, Enclosure, HandOver
from lazyjit.tracing.state.wrappers import HookedIterator

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
_ITERATORS_MODULES = ("builtins", "itertools")


class Resumable(Enclosure):
    """It passes for an object of the class `kind`.

    Foreign code gets one that is made afresh by `call`, if this has not been started. Otherwise it
    gets a generator that relays the items. From then on, hooked code uses that `shared` one too.
    """

    __slots__ = ("call", "items", "kind", "shared")

    def __init__(self, kind: type, items: Iterator[Any], call: Call | None) -> None:
        self.kind, self.items, self.call = kind, items, call
        self.shared: Any = None

    def parts(self) -> Iterable[Any]:
        if self.shared is not None:
            return ()
        if self.call is None:
            return _held_by(self.items)
        function, args, kwargs = self.call
        return function, *args, *kwargs.values()

    def real(self, convert: Convert, hand_over: HandOver) -> Any:
        if self.shared is None:
            if self.call is None:
                self.shared = _relayed(self.items, hand_over)
            else:
                function, args, kwargs = self.call
                named = {name: convert(value) for name, value in kwargs.items()}
                self.shared = convert(function)(*map(convert, args), **named)
            self.items, self.call = iter(()), None
        return self.shared

    def __del__(self) -> None:
        if type(self.items) is GeneratorType and self.items.gi_suspended:
            with suppress(Restart):  # from its `finally` clause, once the attempt is abandoned
                self.items.close()


def _held_by(iterator: object) -> list[Any]:
    """The values in a suspended iterator's frame, and in those of the iterators that it uses."""
    found, stack, seen = [], [iterator], set()
    while stack:
        value = stack.pop()
        kind = type(value)
        if id(value) in seen or (kind is dict and "__builtins__" in value):  # type: ignore[operator]
            continue
        seen.add(id(value))
        is_iterator = kind.__module__ in _ITERATORS_MODULES and hasattr(kind, "__next__")
        if is_iterator or kind in (CellType, HookedIterator, partial, tuple):
            stack += gc.get_referents(value)
        if not is_iterator and kind not in (FunctionType, HookedIterator):
            found.append(value)
    return found


def relay(resume: Function, *, is_primed: bool = False) -> Generator[Any, Any, Any]:
    """A generator that passes all that is done to it on to `resume(method's name, value)`.

    If it `is_primed`, its first item is a dummy.
    """
    request: Any = None if is_primed else ("send", None)
    while True:
        try:
            value = request and resume(*request)
        except StopIteration as end:
            return end.value
        finally:
            request = None  # an error must not be in a cycle with this frame
        try:
            request = "send", (yield value)
        except BaseException as error:
            request = "throw", error
        del value


def resumed(iterator: Any, method: str, value: Any) -> Callable[[], Any]:
    """The call that sends a value to an iterator, or throws an error into it."""
    if method == "send":
        return iterator.__next__ if value is None else partial(iterator.send, value)
    return partial(iterator.throw if hasattr(iterator, "throw") else _raise, value)


def _raise(error: BaseException) -> None:
    raise error


def _relayed(items: Iterator[Any], hand_over: HandOver) -> Generator[Any, Any, Any]:
    reason = "an iterator is used by foreign code"

    def resume(method: str, value: Any) -> Any:
        try:
            item = resumed(items, method, value)()
        except StopIteration as end:
            (end.value,) = hand_over([end.value], reason)
            raise
        except Exception:
            hand_over([], reason)
            raise
        return hand_over([item, *_held_by(items)], reason)[0]

    generator = relay(resume, is_primed=True)  # so that it is as far on as what it stands for
    next(generator)
    return generator
