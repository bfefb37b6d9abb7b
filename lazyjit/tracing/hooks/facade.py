"""The object that rewritten code calls: each hook is one of its attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from lazyjit.frontend import LazyArray
from lazyjit.replay.objects import all_atoms
from lazyjit.tracing.hooks import (
    attributes,
    blocks,
    containers,
    handlers,
    imports,
    messages,
    overloading,
    printing,
    special_methods,
    targets,
    variables,
)
from lazyjit.tracing.hooks.calls import Caller
from lazyjit.tracing.hooks.inlining import Inliner
from lazyjit.tracing.rewrite.repeats import RepeatSite
from lazyjit.tracing.state.attempt import Restart
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import HookedIterator

# The hooks that are functions of the session, by the names under which rewritten code calls them.
_OF_THE_SESSION: dict[str, Callable[..., Any]] = {
    hook.__name__: hook
    for hook in (
        *(variables.read_global, variables.from_cell, variables.to_global, variables.to_cell),
        *(containers.concrete, containers.make_set, containers.make_slice, printing.formatted),
        *(targets.GlobalTarget, targets.CellTarget, handlers.HandledBlock, imports.importing),
        messages.field,
    )
}
# Those that may call Python functions, for which they also take `Caller.invoke`.
_CALLING: dict[str, Callable[..., Any]] = {
    hook.__name__: hook
    for hook in (
        *(attributes.attribute, imports.imported, targets.AttributeTarget, targets.ItemTarget),
        *(special_methods.item, special_methods.iterate, special_methods.unpack),
        *(special_methods.delegate, special_methods.mapping, special_methods.truth),
        *(overloading.unary, overloading.binary, overloading.in_place, overloading.compare),
    )
}


class Hooks:
    HookedIterator, template = HookedIterator, staticmethod(messages.template)
    pow, ipow = operator.pow, operator.ipow
    truth: Callable[[Any], bool]
    compare: Callable[[str, Any, Any], Any]
    in_place: Callable[[Any, str, Any], Any]

    def __init__(self, session: Session, package: str | None) -> None:
        self.session, self._inliner = session, Inliner(session, self, package)
        self.caller, self.aligned = Caller(self._inliner), self._inliner.aligned
        invoke, contexts = self.caller.invoke, self.caller.contexts
        self.ManagedBlock = partial(blocks.managed_block, session, invoke, contexts)
        vars(self).update({name: partial(f, session, invoke) for name, f in _CALLING.items()})
        vars(self).update({name: MethodType(f, session) for name, f in _OF_THE_SESSION.items()})
        self._held: Any = None

    def decorator(self, function: Any) -> Callable[[Any], Any]:
        return partial(self.caller.invoke, function)

    def hold(self, value: Any) -> bool:
        """Test an operand of `and` or `or`, and keep it for `held`."""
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

    def after_errors(self, value: Any) -> Any:
        """Raise any error that has been put off, before the value is used."""
        self.session.recorder.raise_pending_errors()
        return value

    def after_errors_if_shared(self, value: Any, closure: FunctionType) -> Any:
        """The same, if other code has been given a closure over the variables that will hold it."""
        is_shared = any(cell in self.session.outside for cell in closure.__closure__ or ())
        return self.after_errors(value) if is_shared else value

    def assign(
        self, target: targets.GlobalTarget | targets.CellTarget, key: Any, value: Any
    ) -> Any:
        target[key] = value
        return value

    def rebinding(self) -> None:
        """Compute everything, before Python binds or deletes a variable that others can see."""
        self.session.hand_over([], "it defines or deletes a variable that is not its own")

    def fetch(self, target: Any, key: Any) -> tuple[Any, Any, Any]:
        """Read the target of an augmented assignment, which `update` then writes."""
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
                self.session.outside.objects.pop(id(cell), None)
        self.session.hand_over([closure], f"{what} runs as plain Python")

    def expression(self, value: Any, *sharing: Any) -> Any:
        """Make the variables real, if this is text whose names will be looked up in the frame."""
        if type(value) is str:
            self.share(*sharing)
        return value

    def traced_loop(self, site: RepeatSite, exits: tuple[bool, bool], *sharing: Any) -> Any:
        from lazyjit.tracing.hooks.loops import TracedLoop  # kept out of a warm start

        return TracedLoop(self.session, self.share, site, exits, sharing)

    def ours(self) -> frozenset[str]:
        """The ufuncs that a loop must compute by the kernels' formulas."""
        return frozenset(self.session.attempt.ufuncs.ours)

    def step(self, *sharing: Any) -> bool:
        """Begin a turn. True if this one and the rest run as plain Python."""
        self.session.tick()
        if self.session.is_over:
            self.share(*sharing)
        return self.session.is_over

    def spent(self, value: Any) -> Any:
        """Drop an array that is about to be replaced. Other objects may care when they die."""
        return None if type(value) is LazyArray else value

    def subject(self, value: Any, has_literal_patterns: bool) -> Any:
        """The real value for a `match` statement to look at."""
        is_simple = has_literal_patterns and type(value) is not list
        if is_simple and not self.session.is_over:
            data = containers.as_data(self.session, value)
            if all_atoms(data if type(data) is tuple else [data]):
                return data
        return self.session.hand_over([value], "a match statement runs as plain Python")[0]

    def abandon(self) -> None:
        """Keep the user's handlers and `finally` clauses from doing anything on the way out."""
        self.__class__ = _Abandoned

    def close(self) -> None:
        kind, self.__class__ = type(self), Hooks
        self.caller.contexts.unwind()
        self.session.close()
        self._inliner.close()
        self.caller.prepared, self._held = tuple, None
        self.__class__ = kind  # a generator of an abandoned attempt may still be closed


class _Abandoned(Hooks):
    def __getattribute__(self, name: str) -> Any:
        if name != "close":
            raise Restart
        return super().__getattribute__(name)
