"""The state of one traced call: what has come in from outside, and what is waiting to go out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from lazyjit import frontend, settings
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.frontend.elementwise.exactness import inexact_operations
from lazyjit.ir.graph import post_order
from lazyjit.lines import caller_at
from lazyjit.tracing.attempt import Attempt
from lazyjit.tracing.effort import Effort
from lazyjit.tracing.escape import Escape, Outside
from lazyjit.tracing.symbols import STAND_INS, Conversion, Symbol
from lazyjit.tracing.tape import MOST_STEPS, Obstacle, Variable
from lazyjit.tracing.values import ATOMS, BOOLS, MISSING, Bound, all_atoms, is_constant

# Once there will be no replay, loads are recorded only to learn the sizes of the first arrays.
_STEPS_WITHOUT_REPLAY = 200
_FOREIGN_REMEDY = "move it out of the traced function, and pass in what it gives"
_UNCOMPILED = settings.Pinned({"backend": "numpy"})
_IMMUTABLE_STAND_INS = frozenset({Conversion, LazyScalar, Symbol})
_SINGLETONS = BOOLS | {type(None), type(...)}
_BOUND_METHODS = (MethodType, BuiltinFunctionType, Bound)  # each load makes a new one

Place = tuple[int, Hashable]  # a holder's id, and a key or an attribute's name


class Store(NamedTuple):
    """An assignment to something outside, held back until its value is real."""

    holder: Any
    put: Callable[[Any], None]
    code: str  # the same as a statement, with {} for the value
    value: Any
    shown: Any = MISSING  # what the holder has meanwhile, if Python has assigned it already


class Session:
    invoke: Callable[..., Any]  # a whole call under hooks, which `Hooks` provides

    def __init__(self, package: str | None, tape: Attempt, may_give_up: bool) -> None:
        self.package = package  # of the traced function: its helpers are hooked wherever they are
        self.tape = tape
        self.recorder = frontend.Recorder(tape, tape)
        self.effort = Effort(self.recorder, self.tape, may_give_up)
        self.tape.is_careful = lambda: self.recorder.errors.scopes > 0
        self.tape.is_in_errstate = lambda: self.recorder.errors.errstates > 0
        self.outside = Outside()
        self.stores: dict[Place, Store] = {}
        self.grown: set[int] = set()  # containers to which a waiting store adds an item
        self.bound: dict[tuple[int, bool], FunctionType] = {}  # hooked forms of outside functions
        self.aligned: dict[int | str, Any] = {}  # functions, with what plain loops call for them
        self.definitions: dict[int, Any] = {}  # a live view of each class's namespace, by its id
        self.is_over = False  # after giving up or returning, every hook is plain Python
        self.surrender: Obstacle | None = None
        self.origins: dict[int, tuple[Variable, Any]] = {}
        self._loaded: dict[Place, tuple[Any, Any]] = {}
        self._adopted: dict[int, Any] = {}  # overlaps are found among the proxies that are alive
        self._arrays: list[int] = []  # the ids of the arrays and proxies among the origins
        self._has_shown = False  # whether a waiting store holds something that can change
        self._lent: list[ref[Any]] = []  # the lazy values of the latest hand-over

    def origin(self, value: Any) -> Variable | None:
        """How a replay gets hold of an outside object."""
        known = self.origins.get(id(value))
        if known is None and is_constant(value):
            return self.fixed(value, getattr(value, "__name__", "a constant"))
        return known and known[0]

    def fixed(self, value: Any, label: str) -> Variable:
        """An object that every replay will find the same."""
        variable = Variable(self.tape.literal(value), label)
        self.origins[id(value)] = variable, value
        self.outside.add(value)
        return variable

    def fix(self, value: Any) -> None:
        """Make the replay depend on meeting this very object."""
        if variable := self.origin(value):
            if variable.name != self.tape.literal(value):
                self.tape.require_identity(variable, value)
        elif value in self.outside:
            self.tape.forbid("it uses an object whose origin is unknown")

    def arrive(self, value: Any) -> Any:
        """The form in which hooked code holds a value from outside."""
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
            self.tape.forbid("it reaches one attribute through two objects")
        return store.value

    def recall(self, place: Place, value: Any) -> Any:
        """What hooked code already has for a place that holds this value, if anything."""
        if place in self.stores:
            return self.stores[place].value
        raw, held = self._loaded.get(place, (MISSING, MISSING))
        return held if raw is value or issubclass(type(value), _BOUND_METHODS) else MISSING

    def load(self, place: Place, value: Any, parent: Variable | None, code: str, label: str) -> Any:
        """Take in a value that a replay would fetch by `code`, in which {} is the parent."""
        tape = self.tape
        if parent is None:
            tape.forbid("it reads from an object whose origin is unknown")
        if (
            parent is None
            or self.is_over
            or len(tape.steps) > (MOST_STEPS if tape.replayable else _STEPS_WITHOUT_REPLAY)
        ):
            return self.arrive(value)
        code = code.replace("{}", parent.name)
        variable = tape.variables.get(code)
        if variable is None:
            variable = tape.define(code, tape.brief(label.replace("{}", parent.label, 1)), parent)
            if issubclass(type(value), np.ndarray) and id(value) not in self.origins:
                tape.name_input(variable, value)  # adopting it may already take a view of it
            self._guard(variable, value, held := self.arrive(value))
        else:
            held, (before, _) = self.arrive(value), self._loaded.get(place, (value, None))
            if before is not value:
                tape.forbid(f"another thread changed {variable.label} while it ran")
            if tape.replayable and type(value) not in ATOMS:
                self.origins.setdefault(id(value), (variable, value))
        if tape.replayable and type(value) in SCALAR_TYPES and type(value) not in BOOLS:
            held = Symbol(tape, variable, value)
        self._loaded[place] = value, held
        return held

    def _guard(self, variable: Variable, value: Any, held: Any) -> None:
        tape, kind = self.tape, type(value)
        if kind in _SINGLETONS:
            tape.require_flag(variable, value)
        elif kind is slice or kind is range:  # ranges that differ may be equal
            tape.require_type(variable, value)
            for name in ("start", "stop", "step"):
                end = getattr(value, name)
                if type(end) not in ATOMS:
                    tape.forbid(f"it is given a slice of {type(end).__name__} objects")
                held = self.load((id(value), name), end, variable, f"{{}}.{name}", f"{{}}.{name}")
                frontend.specialised(held)
        elif kind in ATOMS:
            tape.require_type(variable, value)
            if kind not in SCALAR_TYPES:
                tape.require_value(variable, value)
            elif issubclass(kind, int | np.integer):
                tape.integers.append((variable, int(value)))
        elif is_constant(value):
            if kind is BuiltinFunctionType:
                tape.require(f"{variable.name} == {tape.literal(value)}", variable, value)
            else:
                tape.require_identity(variable, value)
        elif kind is tuple and not value:
            tape.require_type(variable, value)
            tape.require_aspect(variable, "len({})", 0)
        elif known := self.origins.get(id(value)):
            remark = f"is no longer {known[0].label}"
            tape.require_that(f"{variable.name} is {known[0].name}", variable, remark)
        else:
            tape.require_type(variable, value)
            self.origins[id(value)] = variable, value
            if type(held) in LAZY_TYPES:
                self._arrays += id(value), id(held)
                self.origins[id(held)] = variable, held
                if not isinstance(value, np.ndarray) and tape.replayable:
                    value = frontend.memory_of(held)  # a device array is known by its memory
                    code = f"{tape.literal(type(value))}({variable.name})"
                    variable = tape.define(code, variable.label, variable)
                if isinstance(value, np.ndarray) or tape.replayable:
                    tape.add_input(variable, value)

    def store(self, place: Place, store: Store) -> None:
        self.recorder.raise_pending_errors()
        self.tape.has_effects = True
        self.stores[place] = store
        kind = type(store.value)
        if kind not in ATOMS and kind not in _IMMUTABLE_STAND_INS and not self._has_shown:
            # Later writes to it are as good as visible, so no error may be put off past them.
            self._has_shown = True
            self.recorder.errors.enter_scope()

    def hand_over(self, values: Sequence[Any], reason: str) -> Sequence[Any]:
        """Real values for foreign code, which may then use all that it can reach."""
        if self.is_over and not self.stores and self._are_real(values):
            return values
        self.tape.forbid(reason, _FOREIGN_REMEDY)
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
            type(value) in ATOMS or (type(value) not in STAND_INS and value in self.outside)
            for value in values
        )

    def compute(self, values: Sequence[Any], reason: str, *, final: bool = False) -> Escape:
        escape = Escape(self, [*values, *(store.value for store in self.stores.values())])
        escape.resolve(frontend.hand_over(escape.lazies, reason, final=final))
        return escape

    def commit(self, escape: Escape, values: Sequence[Any]) -> list[Any]:
        reals = [escape.real(value) for value in values]
        stores = [(store, escape.real(store.value)) for store in self.stores.values()]
        escape.patch()
        for table in (self.stores, self.grown, self.bound, self._loaded, self._adopted):
            table.clear()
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

    def foreign(self, function: Callable[..., Any], reason: str, *args: Any) -> Any:
        """Apply a function that may run anybody's code."""
        reals = self.hand_over(args, reason)
        call = caller_at(sites.site_of("call"))
        return self.returned(call(self.tape.aligned(function), *reals))

    def tick(self) -> bool:
        """Count a turn of a loop, or a call of a helper."""
        if self.is_over:
            return True
        if why := self.effort.turn():
            self.give_up(why)
        elif self.effort.has_filled_a_graph():
            self.recorder.materialise_all()
        else:
            self.recorder.between_turns()
        return True

    def give_up(self, why: Obstacle) -> None:
        """Leave the rest of the call to NumPy."""
        self.tape.leave_to_numpy(why)
        self.surrender, routines = why, self.tape.routines
        self.tape.forbid(why.reason, why.remedy, why.site)
        routines.finish()
        # What is pending is not worth compiling, unless it must agree with what kernels gave.
        pending = post_order(storage.node for storage in self.recorder.live())
        token = None if routines.ours & inexact_operations(pending) else _UNCOMPILED.enter()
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
        for table in (self.stores, self.bound, self.origins, self._loaded, self._adopted):
            table.clear()
        self._lent.clear()
        self.definitions.clear()
        self.aligned.clear()
        self.outside.objects.clear()
        self.tape.close()
