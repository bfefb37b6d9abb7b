"""End a finished call's script: build its results, make its stores, and add its last guards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, combinations
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar, memory_of
from lazyjit.replay import ir
from lazyjit.replay.builder import UNKNOWN
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.replay.objects import ATOMS, is_constant
from lazyjit.replay.support import are_distinct
from lazyjit.runtime import warn
from lazyjit.tracing.hooks.attributes import is_ordinary
from lazyjit.tracing.state import made
from lazyjit.tracing.state.composites import Composite, Recipe
from lazyjit.tracing.state.escape import Escape
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Conversion, Symbol
from lazyjit.tracing.state.wrappers import is_tuple

_MOST_PAIRED = 5  # objects that are quicker to compare two by two than in a set


def _has_effects(session: Session) -> bool:
    return bool(session.attempt.written or session.stores or session.attempt.body.has_acted)


def _require_like_filters(session: Session) -> None:
    """Guard on whether warnings are errors, which decides where a trace syncs.

    That matters to a trace that resumes the replay, and wherever a late error would show.
    """
    attempt, are_errors = session.attempt, "error" in warn.possible_actions()
    is_exposed = _has_effects(session) or session.recorder.errors.has_handlers
    if attempt.body.has_exits or (attempt.may_warn and is_exposed and not are_errors):
        same = Infix("==", (Computed(Literal(warn.filters)), Literal(list(warn.filters()))))
        actions = Computed(Literal(warn.possible_actions))
        alike = Infix("in" if are_errors else "not in", (Literal("error"), actions))
        complaint = f"is called while warnings are {'no longer ' * are_errors}errors"
        attempt.require(ir.Holds(Infix("or", (same, alike)), complaint))


def _require_distinct_holders(session: Session) -> None:
    """Guard that an object which is assigned to has not come to be read under another name."""
    attempt = session.attempt
    for kind in {type(store.holder) for store in session.stores.values()}:
        alike = [(origin, x) for origin, x in session.origins.values() if type(x) is kind]
        if len(alike) < 2:
            continue
        has_dict = kind.__dictoffset__  # two objects can share one
        if has_dict and len({id(vars(value)) for _, value in alike}) < len(alike):
            attempt.forbid(
                f"it assigns to a {kind.__name__} that shares its attributes with another"
            )
        parts = (ir.Attribute(origin, "__dict__") if has_dict else origin for origin, _ in alike)
        complaint = f"assigns to a {kind.__name__} that has two names"
        attempt.require(ir.Holds(Computed(Literal(are_distinct), tuple(parts)), complaint))


def _require_distinct_inputs(session: Session) -> None:
    """Guard that no two inputs have become one, for a trace of that call would run other graphs.

    It matters only if a replay can be left after an effect, and so be resumed by such a trace.
    """
    attempt = session.attempt
    if not (attempt.body.has_exits and (attempt.body.has_acted or attempt.may_warn)):
        return
    groups: dict[object, set[Ref]] = defaultdict(set)
    for array in attempt.inputs:
        groups[array.dtype, array.shape].add(array.variable)
    for origin, value in session.origins.values():
        if type(value) in (dict, list) or (type(value).__dictoffset__ and not callable(value)):
            groups[type(value)].add(origin)
    for found in groups.values():
        alike = tuple(x for x in found if type(x) is Local and x not in attempt.body.late)
        if len(alike) > _MOST_PAIRED:
            is_apart = Computed(Literal(are_distinct), alike)
            attempt.require(ir.Holds(is_apart, "is given one object under two names"))
        else:
            for first, second in combinations(alike, 2):
                attempt.require(ir.Distinct(first, second))


def _require_distinct_namespaces(session: Session) -> None:
    """Guard that a dict has not become the `__dict__` of an object with a stored name in common."""
    names = {name for _, name in session.stores if type(name) is str}
    found = session.origins.values()
    dicts = [(v, d) for v, d in found if type(d) is dict and not names.isdisjoint(d)]
    for origin, value in found if dicts else ():
        if type(value).__dictoffset__ and is_ordinary(type(value)) and names & vars(value).keys():
            for other in (other for other, table in dicts if table is not vars(value)):
                session.attempt.require(ir.Distinct(other, ir.Attribute(origin, "__dict__")))


class _Unbuildable(Exception):
    pass


class _Results:
    """The steps that build what a call returned and stored."""

    def __init__(self, session: Session, escape: Escape | None) -> None:
        """With no `escape`, nothing has been computed, and the steps are only tried."""
        self._session, self._escape = session, escape
        self._built: dict[int, tuple[Ref | None, object]] = {}  # by the id of the object
        self.steps: list[ir.ReplayStep] = []

    def value(self, value: Any) -> Ref:
        kind = type(value)
        if type(value) is Symbol:
            return value.variable
        if kind in ATOMS or is_constant(value) or (kind is tuple and not value):
            return Literal(value)
        if known := self._session.origins.get(id(value)):
            return known[0]
        if id(value) not in self._built:
            self._built[id(value)] = None, value
            if not isinstance(built := self._source(value), Ref):
                self.steps.append(step := ir.Let(Local(), built))
                built = step.target
            self._built[id(value)] = built, value
        if (found := self._built[id(value)][0]) is None:
            raise _Unbuildable("a container that holds itself")
        return found

    def _source(self, value: Any) -> ir.Expression:
        kind, attempt, outside = type(value), self._session.attempt, self._session.outside
        if kind in LAZY_TYPES:
            if self._escape is None:
                return UNKNOWN
            if kind is LazyScalar:  # by way of its memory, since every np.True_ is the same object
                return ir.Item(attempt.value_of(memory_of(value)), Literal(()))
            return attempt.value_of(self._escape.real(value))
        if kind is Conversion:
            return Computed(Literal(value.convert), (self.value(value.scalar),))
        if kind is Composite:
            return self.value(value.recipe)
        if kind is Recipe:
            return value.origin or Computed(Literal(value.function), self._items(value.parts))
        if kind is slice:
            return Computed(Literal(slice), self._items((value.start, value.stop, value.step)))
        if value in outside or kind is np.errstate:
            raise _Unbuildable(f"a {kind.__name__}")
        if kind in (tuple, list, dict):
            return ir.Build(kind, self._items(chain(*value.items()) if kind is dict else value))
        if kind in (set, frozenset):
            return Computed(Literal(kind), (ir.Build(tuple, self._items(value)),))
        is_made = is_tuple(kind) or outside.made.get(id(value)) is kind
        if not (blueprint := is_made and made.blueprint(value)):
            raise _Unbuildable(f"a {kind.__name__}")
        return Computed(Literal(blueprint[0]), self._items(blueprint[1]))

    def _items(self, items: Iterable[object]) -> tuple[Ref, ...]:
        return tuple([self.value(item) for item in items])


def last_steps(session: Session, escape: Escape | None, result: Any) -> list[ir.ReplayStep]:
    """The steps that store and return. With no `escape`, it only looks for an obstacle to them."""
    if session.fallible and _has_effects(session):
        reason = "it has an effect after a call that is left to pandas or xarray"
        session.attempt.forbid(reason, "move one of the two out of the traced function")
        return []
    results = _Results(session, escape)
    try:
        for recipe in session.fallible:  # the data may make it raise, or give another class
            is_alike = ir.TypeIs(results.value(recipe), Literal(type(recipe.made)))
            results.steps.append(ir.Fork((is_alike,), None))
        returned = ir.Return(results.value(result))
        stores = [store.step(results.value(store.value)) for store in session.stores.values()]
    except (_Unbuildable, RecursionError) as error:
        what = error if isinstance(error, _Unbuildable) else "containers nested very deeply"
        remedy = "use arrays, numbers and plain containers"
        session.attempt.forbid(f"it returns or stores {what}", remedy)
        return []
    _require_distinct_holders(session)
    return [*results.steps, *stores, returned]


def finished_script(session: Session, escape: Escape, result: Any) -> ir.Script | None:
    """The script of a call that has returned, and whose stores are still waiting."""
    attempt = session.attempt
    ending = last_steps(session, escape, result) if attempt.replayable else []
    if attempt.replayable:
        _require_distinct_inputs(session)
        _require_distinct_namespaces(session)
        _require_like_filters(session)
        attempt.require_overlaps()
    if not attempt.replayable:
        return None
    # Only several graphs need to know of each other's warnings.
    is_shared = attempt.graphs.runs > 1 or attempt.body.has_exits
    said = ir.Let(attempt.body.journal.said, ir.Build(dict) if is_shared else Literal(None))
    return ir.Script(attempt.prologue, [said, *attempt.body.steps(), *ending])
