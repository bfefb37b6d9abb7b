"""The state of one traced call: what has come in from outside, and what is waiting to go out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter_ns
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from lazyjit import backends, events, frontend, settings
from lazyjit.frontend import LAZY_TYPES, Lazy, LazyScalar
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.frontend.elementwise.exactness import inexact_operations
from lazyjit.ir.graph import post_order
from lazyjit.lines import caller_at
from lazyjit.replay import ir
from lazyjit.replay.builder import MOST_STEPS, UNKNOWN, Obstacle
from lazyjit.replay.diagnose import UserNames
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.replay.objects import ATOMS, BOOLS, MISSING, all_atoms, is_constant
from lazyjit.tracing.state.attempt import Attempt, Restart
from lazyjit.tracing.state.budget import Budget
from lazyjit.tracing.state.composites import Adapter, Recipe
from lazyjit.tracing.state.escape import Escape, Outside
from lazyjit.tracing.state.symbols import STAND_INS, Conversion, Symbol
from lazyjit.tracing.state.wrappers import BoundBase

# Once there will be no replay, loads are recorded only to learn the sizes of the first arrays.
_STEPS_WITHOUT_REPLAY = 200
_FOREIGN_REMEDY = "move it out of the traced function, and pass in what it gives"
_UNCOMPILED = settings.Pinned({"backend": backends.REFERENCE})
_IMMUTABLE_STAND_INS = frozenset({Conversion, LazyScalar, Symbol})
_SINGLETONS = BOOLS | {type(None), type(...)}
_BOUND_METHODS = (MethodType, BuiltinFunctionType, BoundBase)  # each load makes a new one

Place = tuple[int, Hashable]  # a holder's id, and a key or an attribute's name


class PendingStore(NamedTuple):
    """An assignment to something outside, held back until its value is real."""

    holder: Any
    put: Callable[[Any], None]
    step: Callable[[ir.Expression], ir.ReplayStep]  # the same for a replay
    value: Any
    shown: Any = MISSING  # what the holder has meanwhile, if Python has assigned it already


def _is_made_afresh(value: object) -> bool:
    """Whether it is a function that another has defined, or a wrapper of one."""
    if is_constant(value) or not (type(value).__dictoffset__ and type(value).__weakrefoffset__):
        return False
    if type(value) is FunctionType:
        return "<locals>" in value.__code__.co_qualname
    return "<locals>" in str(object.__getattribute__(value, "__dict__").get("__qualname__"))


class Session:
    """What hooks share in one attempt: the recorder, the inputs, and the pending stores."""

    def __init__(self, attempt: Attempt, may_bail_out: bool) -> None:
        self.attempt = attempt
        self.recorder = frontend.Recorder(attempt, attempt)
        self.budget = Budget(self.recorder, attempt, attempt.graphs, may_bail_out)
        self.attempt.is_in_handler = lambda: self.recorder.errors.scopes > 0
        self.attempt.is_in_errstate = lambda: self.recorder.errors.errstates > 0
        self.attempt.is_in_long_loop = self.budget.is_in_long_loop
        self.attempt.said = self.recorder.runner.said
        self.outside = Outside()
        self.adapter = Adapter()
        self.stores: dict[Place, PendingStore] = {}
        # Calls that may raise, and that a replay makes last. So it must have no other effect.
        self.fallible: list[Recipe] = []
        self.grown: set[int] = set()  # containers to which a waiting store adds an item
        self.inlined: dict[tuple[int, bool], FunctionType] = {}  # outside functions' hooked copies
        self.is_over = False  # after a bail-out or returning, every hook is plain Python
        self.bail_out_reason: Obstacle | None = None
        self.origins: dict[int, tuple[Ref, Any]] = {}  # by id, with the object itself
        self._loaded: dict[Place, tuple[Any, Any]] = {}
        self._adopted: dict[int, Lazy] = {}  # overlaps are found among the proxies that are alive
        self._arrays: list[int] = []  # the ids of the arrays and proxies among the origins
        self._has_shown = False  # whether a waiting store holds something that can change
        self._lent: list[ref[Lazy]] = []  # the lazy values of the latest hand-over

    def origin(self, value: object) -> Ref | None:
        """The local or literal by which a replay refers to an outside object, if it has one."""
        known = self.origins.get(id(value))
        if known is None and is_constant(value):
            return self.as_constant(value, getattr(value, "__name__", "a constant"))
        return known and known[0]

    def locate(self, value: object) -> Ref:
        """The `origin` of an outside object, without which there can be no replay."""
        if not (origin := self.origin(value)):
            self.attempt.forbid("it uses an object whose origin is unknown")
        return origin or UNKNOWN

    def as_constant(self, value: object, label: str) -> Literal:
        """Take in an object that every replay will find the same."""
        constant = Literal(value, label)
        self.origins[id(value)] = constant, value
        self.outside.add(value)
        return constant

    def require_identity(self, value: object) -> None:
        """Make the replay depend on meeting this very object."""
        origin = self.locate(value) if value in self.outside else self.origin(value)
        if type(origin) is not Local:
            return
        if _is_made_afresh(value):  # it may hold the user's arrays
            is_same = Infix("is", (origin, Computed(Literal(ref(value)))))
            self.attempt.require(ir.Holds(is_same, "is another function now", origin))
        else:
            self.attempt.require(ir.Identical(origin, Literal(value)))

    def arrive(self, value: Any) -> Any:
        """Take in a value from outside, and give what hooked code holds for it."""
        kind = type(value)
        if kind in ATOMS or self.is_over:
            return value
        if kind in STAND_INS:  # explicit, or another thread's
            value = self.hand_over([value], "it meets a lazy value from elsewhere")[0]
        proxy = frontend.adopt(value)
        if proxy is value:
            self.outside.add(value)
        else:
            self._adopted[id(proxy)] = proxy
        return proxy

    def stored(self, place: Place, holder: Any) -> Any:
        """The value of a waiting store."""
        store = self.stores[place]
        if store.holder is not holder:
            self.attempt.forbid("it reaches one attribute through two objects")
        return store.value

    def recall(self, place: Place, value: Any) -> Any:
        """The result of an earlier load of this place or store to it, or else MISSING."""
        if place in self.stores:
            return self.stores[place].value
        raw, held = self._loaded.get(place, (MISSING, MISSING))
        return held if raw is value or issubclass(type(value), _BOUND_METHODS) else MISSING

    def load(
        self,
        place: Place,
        value: Any,
        source: ir.Source | None,
        shown_as: ir.Expression | None = None,
    ) -> Any:
        """Take in a value that a replay would fetch from a source, and guard it."""
        attempt = self.attempt
        if source is None:
            attempt.forbid("it reads from an object whose origin is unknown")
        most_steps = MOST_STEPS if attempt.replayable else _STEPS_WITHOUT_REPLAY
        if source is None or self.is_over or len(attempt.prologue) > most_steps:
            return self.arrive(value)
        variable, value = attempt.find(source), attempt.as_loaded(source, value)
        if variable is None:
            variable = attempt.define(source, shown_as)
            if issubclass(type(value), np.ndarray) and id(value) not in self.origins:
                attempt.name_array(variable, value)  # adopting it may already take a view of it
            self._guard(variable, value, held := self.arrive(value))
        else:
            held, (before, _) = self.arrive(value), self._loaded.get(place, (value, None))
            if before is not value and attempt.replayable:
                label = UserNames(attempt.prologue).of(variable)
                attempt.forbid(f"another thread changed {label} while it ran")
            if attempt.replayable and type(value) not in ATOMS:
                self.origins.setdefault(id(value), (variable, value))
        if attempt.replayable and type(value) in SCALAR_TYPES and type(value) not in BOOLS:
            held = Symbol(attempt, variable, value)
        elif attempt.replayable and type(value) is slice:
            held = slice(*self._ends(variable, value))
        self._loaded[place] = value, held
        return held

    def _guard(self, variable: Local, value: Any, held: Any) -> None:
        attempt, kind = self.attempt, type(value)
        if kind in _SINGLETONS:
            attempt.add(ir.FlagIs(variable, Literal(value)))
        elif kind in ATOMS or kind is slice or (kind is tuple and not value):
            attempt.add(ir.TypeIs(variable, Literal(kind)))
            self._guard_contents(variable, value)
        elif is_constant(value):
            same = ir.Equal if kind is BuiltinFunctionType else ir.Identical
            attempt.require(same(variable, Literal(value)))
        elif known := self.origins.get(id(value)):
            attempt.require(ir.Identical(variable, known[0]))
        else:
            attempt.add(ir.TypeIs(variable, Literal(kind)))
            self.origins[id(value)] = variable, value
            if type(held) in LAZY_TYPES:
                self._arrays += id(value), id(held)
                self.origins[id(held)] = variable, held
                if not isinstance(value, np.ndarray) and attempt.replayable:
                    value = frontend.memory_of(held)  # a device array is known by its memory
                    variable = attempt.define(Computed(Literal(type(value)), (variable,)), variable)
                if isinstance(value, np.ndarray) or attempt.replayable:
                    attempt.add_input(variable, value)

    def _guard_contents(self, variable: Local, value: Any) -> None:
        """Guard an immutable value, unless it is a number, which becomes a symbol."""
        attempt, kind = self.attempt, type(value)
        if kind is slice or kind is range:  # ranges that differ may be equal
            for end in self._ends(variable, value):
                if kind is range:
                    frontend.specialised(end)
        elif kind is tuple:
            attempt.require(ir.LengthIs(variable, 0))
        elif kind not in SCALAR_TYPES:
            attempt.require_value(variable, value)
        elif issubclass(kind, int | np.integer):
            attempt.integers.append((variable, int(value)))

    def _ends(self, variable: Local, value: slice | range) -> list[Any]:
        """Take in the start, the stop and the step."""
        ends = []
        for name in ("start", "stop", "step"):
            end = getattr(value, name)
            if type(end) not in ATOMS:
                self.attempt.forbid(f"it is given a slice of {type(end).__name__} objects")
            ends.append(self.load((id(value), name), end, ir.Attribute(variable, name)))
        return ends

    def store(self, place: Place, store: PendingStore) -> None:
        self.recorder.raise_pending_errors()
        self.attempt.has_effects = True
        self.stores[place] = store
        kind = type(store.value)
        if kind not in ATOMS and kind not in _IMMUTABLE_STAND_INS and not self._has_shown:
            # Later writes to it are as good as visible, so no error may be put off past them.
            self._has_shown = True
            self.recorder.errors.enter_scope()

    def hand_over(self, values: Sequence[Any], reason: str) -> Sequence[Any]:
        """Break the graph: make all pending writes and stores, and give these values as real."""
        if self.is_over and not self.stores and self._are_real(values):
            return values
        if self.attempt.next_engine and not self.is_over:  # an abandoned try has no effect
            raise Restart
        self.attempt.forbid(reason, _FOREIGN_REMEDY)
        self.adapter.settle(reason)
        escape = self.compute(values, reason)
        reals = self.commit(escape, values)
        self._lent = list(map(ref, escape.lazies))
        return reals

    def returned(self, value: Any) -> Any:
        """Take in what foreign code gave. It may have changed an array's shape or flags."""
        while self._lent:
            lazy = self._lent.pop()()
            if lazy is not None:
                frontend.refresh(lazy)
        return self.arrive(value)

    def _are_real(self, values: Sequence[Any]) -> bool:
        return all_atoms(values) or all(
            type(value) in ATOMS
            or (type(value) not in STAND_INS and value in self.outside)
            or (type(value) is tuple and self._are_real(value))
            for value in values
        )

    def compute(self, values: Sequence[Any], reason: str, *, final: bool = False) -> Escape:
        stored = (store.value for store in self.stores.values())
        escape = Escape(self.outside, self.hand_over, [*values, *stored, *self.fallible])
        escape.resolve(frontend.hand_over(escape.lazies, reason, final=final))
        return escape

    def commit(self, escape: Escape, values: Sequence[Any]) -> list[Any]:
        reals = [escape.real(value) for value in values]
        stores = [(store, escape.real(store.value)) for store in self.stores.values()]
        escape.patch()
        for table in (self.stores, self.grown, self.inlined, self._loaded, self._adopted):
            table.clear()
        self.fallible.clear()
        while self._arrays:  # NumPy refuses to resize an array that anything else holds
            self.origins.pop(self._arrays.pop(), None)
        if self._has_shown:
            self.recorder.errors.leave_scope()
        self._has_shown = False
        for store, real in stores:
            if real is not store.shown:
                store.put(real)
        self.outside.prune()
        return reals

    def salvage(self) -> None:
        """Make each waiting store whose value can still be computed, and undo the others."""
        stores, loaded = dict(self.stores), dict(self._loaded)
        for place, store in stores.items():
            self.stores = {place: store}
            try:
                self.commit(self.compute([], "the function raises", final=True), [])
            except Exception:
                if place in loaded:
                    store.put(loaded[place][0])

    def foreign(self, function: Function, reason: str, *args: Any) -> Any:
        """Call foreign code on real values, after a graph break, and take in its result."""
        if (result := self.adapter.apply(function, args, {})) is not MISSING:
            return result
        reals = self.hand_over(args, reason)
        site, start = sites.site_of(function.__name__), perf_counter_ns()
        result = caller_at(site)(self.attempt.aligned(function), *reals)
        if events.listeners and not self.is_over:
            events.emit(events.ForeignCall(site, start, perf_counter_ns()))
        return self.returned(result)

    def tick(self) -> bool:
        """Count a turn of a loop, or a call of a helper."""
        if self.is_over:
            return True
        if why := self.budget.turn():
            self.bail_out(why)
        else:
            self.recorder.between_turns()
        return True

    def bail_out(self, why: Obstacle) -> None:
        """Leave the rest of the call to NumPy."""
        self.attempt.leave_to_numpy(why)
        self.bail_out_reason, ufuncs = why, self.attempt.ufuncs
        self.attempt.forbid(why.reason, why.remedy, why.site)
        ufuncs.finish()
        # What is pending is not worth compiling, unless it must agree with what kernels gave.
        pending = post_order(storage.node for storage in self.recorder.live())
        token = None if ufuncs.ours & inexact_operations(pending) else _UNCOMPILED.enter()
        try:
            self.recorder.materialise_all()
            self.hand_over([], why.reason)
        finally:
            if token:
                settings.leave(token)
        self.is_over = self.recorder.has_bailed_out = True

    def close(self) -> None:
        """Drop every reference to the call's data, without waiting for the cycle collector."""
        self.is_over = True
        for table in (self.stores, self.inlined, self.origins, self._loaded, self._adopted):
            table.clear()
        self._lent.clear()
        self.fallible.clear()
        self.outside.objects.clear()
        self.adapter.close()
        self.attempt.close()
