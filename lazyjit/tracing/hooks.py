"""The object that rewritten code calls: one method for each hook."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from time import perf_counter_ns
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

import numpy as np

from lazyjit import events
from lazyjit.frontend import LazyArray, adopt_new
from lazyjit.frontend.concrete import sites
from lazyjit.tracing import (
    attributes,
    calls,
    containers,
    helpers,
    operators,
    printing,
    values,
    variables,
)
from lazyjit.tracing.attempt import Restart
from lazyjit.tracing.calls import Callee
from lazyjit.tracing.session import Session
from lazyjit.tracing.values import MISSING, name_of


class Hooks(Session):
    attribute = attributes.attribute
    from_global = variables.read_global
    from_cell = variables.from_cell
    to_global = variables.to_global
    to_cell = variables.to_cell

    item = containers.item
    iterate = containers.iterate
    unpack = containers.unpack
    concrete = containers.concrete
    shown = printing.shown
    mapping = containers.mapping
    make_set = containers.make_set
    make_slice = containers.make_slice
    Stream = values.Stream

    unary = operators.unary
    binary = operators.binary
    in_place = operators.in_place
    compare = operators.compare
    truth = operators.truth

    same = helpers.same
    pow, ipow = operator.pow, operator.ipow

    depth = 0  # of hooked calls
    prepared: Callable[[], Any] = tuple  # the call that the user's frame is about to make
    _held: Any = None
    _timed: tuple[events.Site, int] | None = None  # a foreign call under way, and its start

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee:
        callee, self.prepared = calls.prepare(self, function, args, kwargs)
        if events.listeners and callee in (Callee.FOREIGN, Callee.DRAW) and not self.is_over:
            self._timed = sites.site_of(name_of(function)), perf_counter_ns()
        return callee

    def stream(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee:
        """A call whose result is about to be iterated."""
        callee, self.prepared = calls.prepare(self, function, args, kwargs, streams=True)
        return callee

    def result(self, callee: Callee, value: Any) -> Any:
        self.prepared = tuple
        if callee is Callee.HELPER:
            self.depth -= 1
        elif self._timed:  # timed from here, since a frame in between would be seen
            (site, start), self._timed = self._timed, None
            events.emit(events.ForeignCall(site, start, perf_counter_ns()))
        if callee is Callee.DRAW:
            proxy = adopt_new(value)
            return self.arrive(value) if proxy is value else proxy
        return self.returned(value) if callee is Callee.FOREIGN else value

    def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A whole call, on behalf of a builtin."""
        return self.result(self.call(function, *args, **kwargs), self.prepared())

    def decorator(self, function: Any) -> Callable[[Any], Any]:
        return lambda decorated: self.invoke(function, decorated)

    def hold(self, value: Any) -> bool:
        outcome = self.truth(value)
        self._held = value
        return outcome

    def compare_and_hold(self, name: str, left: Any, right: Any) -> bool:
        """A link of `a < b < c`: hold `b` if it is true, and otherwise its result."""
        outcome = self.hold(self.compare(name, left, right))
        if outcome:
            self._held = right
        return outcome

    def held(self) -> Any:
        value, self._held = self._held, None
        return value

    def pick(self, index: int, *values: Any) -> Any:
        return values[index]

    def settled(self, value: Any) -> Any:
        self.recorder.raise_pending_errors()
        return value

    def settled_if_shared(self, value: Any, closure: FunctionType) -> Any:
        """For variables that the outside sees once it has been given a closure over them."""
        is_shared = any(cell in self.outside for cell in closure.__closure__ or ())
        return self.settled(value) if is_shared else value

    def attributes(self, holder: Any) -> _Attributes:
        return _Attributes(self, holder)

    def items(self, holder: Any) -> _Items:
        return _Items(self, holder)

    def globals(self, namespace: dict[str, Any]) -> _Globals:
        return _Globals(self, namespace)

    def cell(self, closure: FunctionType) -> _Cell:
        return _Cell(self, closure)

    def assign(self, target: _Globals | _Cell, key: Any, value: Any) -> Any:
        target[key] = value
        return value

    def rebinding(self) -> None:
        """Python itself is about to bind or delete a variable that the outside can see."""
        self.hand_over([], "it defines or deletes a variable that is not its own")

    def fetch(self, target: _Attributes | _Items, key: Any) -> tuple[Any, Any, Any]:
        """The first half of an augmented assignment."""
        return target, key, target[key]

    def update(self, fetched: tuple[Any, Any, Any], name: str, operand: Any) -> None:
        target, key, current = fetched
        target[key] = self.in_place(current, name, operand)

    def share(self, closure: FunctionType, unwatched: tuple[str, ...], what: str) -> None:
        """Make some variables real, because plain Python is about to use them.

        No hook hears of assignments to the `unwatched`, so they may have turned lazy again.
        """
        cells = zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)
        for name, cell in cells:
            if name in unwatched:
                self.outside.objects.pop(id(cell), None)
        self.hand_over([closure], f"{what} runs as plain Python")

    def expression(self, value: Any, *sharing: Any) -> Any:
        """The argument of a function that, given text, looks up its names in the caller's frame."""
        if type(value) is str:
            self.share(*sharing)
        return value

    def loop(self) -> bool:
        """A loop is about to begin, with its first turn under hooks."""
        self.tape.is_wary = True
        return False

    def step(self, *sharing: Any) -> bool:
        """A loop's turn begins. If true, this one and the rest run as plain Python."""
        self.tick()
        if self.is_over:
            self.share(*sharing)
        return self.is_over

    def spent(self, value: Any) -> Any:
        """A variable is about to be set again, unread. Other objects may care when they die."""
        return None if type(value) is LazyArray else value

    def careful(self) -> _Careful:
        return _Careful(self)

    def manager(self, manager: Any, pattern: Any) -> _Manager:
        return _Manager(self, manager, pattern)

    def subject(self, value: Any, has_literal_patterns: bool) -> Any:
        """What a `match` statement looks at."""
        is_simple = has_literal_patterns and type(value) is not list
        if is_simple and not self.is_over:
            data = containers.plain(self, value)
            if values.all_atoms(data if type(data) is tuple else [data]):
                return data
        return self.hand_over([value], "a match statement runs as plain Python")[0]

    def importing(self, module: str, *names: str) -> None:
        namespace = getattr(sys.modules.get(module), "__dict__", None)
        if namespace is None or not all(name in namespace for name in names):
            self.hand_over([], f"it imports {module}")

    def imported(self, module: str, name: str) -> Any:
        return self.attribute(sys.modules[module], name)

    def abandon(self) -> None:
        """Keep the user's handlers and `finally` clauses from doing anything on the way out."""
        self.__class__ = _Abandoned

    def close(self) -> None:
        self.__class__ = Hooks
        super().close()
        self.prepared, self._held = tuple, None


class _Abandoned(Hooks):
    def __getattribute__(self, name: str) -> Any:
        if name not in ("close", "recorder", "tape"):
            raise Restart
        return super().__getattribute__(name)


class _Attributes(NamedTuple):
    """An object's attributes, as the target of any kind of assignment."""

    hooks: Hooks
    holder: Any

    def __getitem__(self, name: str) -> Any:  # type: ignore[override]
        return self.hooks.attribute(self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self.hooks, self.holder, name, value)

    def __delitem__(self, name: str) -> None:
        self.hooks.foreign(delattr, f"it deletes {name_of(self.holder)}.{name}", self.holder, name)


class _Items(NamedTuple):
    """An object's items, likewise."""

    hooks: Hooks
    holder: Any

    def __getitem__(self, key: Any) -> Any:
        return self.hooks.item(self.holder, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        containers.set_item(self.hooks, self.holder, key, value)

    def __delitem__(self, key: Any) -> None:
        containers.delete_item(self.hooks, self.holder, key)


class _Globals(NamedTuple):
    """A module's variables, likewise."""

    hooks: Hooks
    namespace: dict[str, Any]

    def __setitem__(self, name: str, value: Any) -> None:
        variables.set_global(self.hooks, self.namespace, name, value)


class _Cell(NamedTuple):
    """A variable of an enclosing function, likewise."""

    hooks: Hooks
    closure: Any

    def __setitem__(self, _: Any, value: Any) -> None:
        variables.set_cell(self.hooks, self.closure, value)


class _Careful:
    """A block whose errors a handler is waiting for, so that none may be put off."""

    _is_errstate = False

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks

    def __enter__(self) -> Any:
        self.hooks.recorder.errors.enter_scope(is_errstate=self._is_errstate)

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> Any:
        self.hooks.recorder.errors.leave_scope(is_errstate=self._is_errstate)
        if error is not None:
            self.hooks.tape.forbid(f"it raised {kind.__name__}", "test for that case instead")


class _Manager(_Careful):
    """The user's context manager, whose methods are foreign code unless it is an `np.errstate`."""

    def __init__(self, hooks: Hooks, manager: Any, pattern: Any) -> None:
        super().__init__(hooks)
        self._manager, self._pattern = manager, pattern
        self._is_errstate = type(manager) is np.errstate and manager not in hooks.outside
        if not self._is_errstate:
            self._flush()
        if any(values.lookup(type(self._manager), n) is MISSING for n in ("__enter__", "__exit__")):
            name = type(self._manager).__name__
            raise TypeError(f"{name!r} object does not support the context manager protocol")

    def _flush(self) -> None:
        reason = f"entering or leaving a {name_of(self._manager)} cannot be traced"
        (self._manager,) = self.hooks.hand_over([self._manager], reason)

    def __enter__(self) -> Any:
        hooks = self.hooks
        hooks.recorder.raise_pending_errors()
        value = hooks.arrive(self._manager.__enter__())
        super().__enter__()
        return hooks.unpack(value, self._pattern) if self._pattern else value

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> Any:
        super().__exit__(kind, error, trace)
        try:
            if self._is_errstate:
                self.hooks.recorder.raise_pending_errors()
            else:
                self._flush()
        except BaseException:
            if not self._manager.__exit__(*sys.exc_info()):
                raise
            return True
        return self._manager.__exit__(kind, error, trace)
