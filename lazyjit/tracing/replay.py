"""Turn a finished call's tape into a replay."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lazyjit import metrics
from lazyjit.frontend import LAZY_TYPES, LazyScalar, memory_of
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.frontend.concrete.ndarrays import ERROR_STATE, is_writeable, warns_on_write
from lazyjit.runtime import warn
from lazyjit.settings import Options
from lazyjit.tracing.attributes import is_ordinary
from lazyjit.tracing.escape import Escape, fields
from lazyjit.tracing.express import Arrays, ReplayExpress
from lazyjit.tracing.session import Session
from lazyjit.tracing.shortcut import Shortcut
from lazyjit.tracing.symbols import Conversion, Symbol
from lazyjit.tracing.tape import BODY, ERRSTATE, Action, Step, Tape
from lazyjit.tracing.values import ATOMS, is_constant, is_tuple

_REPLAYS = metrics.counter("Replay")
_HITS = metrics.counter("CachedCompile")


def require_errstate(tape: Tape) -> None:
    """NumPy replaces its state object at each change, so the same object means the same state."""
    current, state = tape.literal(ERROR_STATE.get), tape.literal(ERROR_STATE.get())
    test = f"{current}() is {state} or {tape.literal(np.geterr)}() == {tape.literal(np.geterr())}"
    tape.require_that(test, ERRSTATE, "is made under another np.errstate")


def _require_harmless_warnings(session: Session) -> None:
    """A replay gives its warnings late, which shows only if they have become errors."""
    tape = session.tape
    is_exposed = tape.written or session.stores or session.recorder.errors.has_handlers
    if tape.may_warn and is_exposed and "error" not in warn.possible_actions():
        same = f"{tape.literal(warn.filters)}() == {tape.literal(list(warn.filters()))}"
        test = f"{same} or 'error' not in {tape.literal(warn.possible_actions)}()"
        tape.require_that(test, BODY, "is called while warnings are errors")


def placement(written: Sequence[int], *arrays: Any) -> list[tuple[int, int, int]]:
    """Each pair of overlapping arrays of which one is written, and the distance between them."""
    if all(array.base is None for array in arrays) and len(set(map(id, arrays))) == len(arrays):
        return []
    spans = [span(array) for array in arrays]
    return [
        (target, other, spans[other][0] - spans[target][0])
        for target in written
        for other in range(len(spans))
        if other != target and overlap(spans[target], spans[other])
    ]


def _require_placement(tape: Tape) -> tuple[list[int], list[Step]]:
    """Whatever is written must be shared among the inputs just as it was.

    Returns the inputs that must overlap no other, or else the test that still has to be made.
    """
    names = [variable.name for variable, _ in tape.inputs]
    written = [index for index, name in enumerate(names) if name in tape.written]
    if not written or len(names) < 2:
        return [], []
    overlaps = placement(written, *(array for _, array in tape.inputs))
    found = f"{tape.literal(placement)}({tape.literal(written)}, {', '.join(names)})"
    test = f"{found} == {tape.literal(overlaps)}"
    tape.require_that(test, BODY, "writes to an array that overlaps the others in another way")
    return ([], tape.steps[-1:]) if overlaps else (written, [])


def _has_compiled_guards(tape: Tape, options: Options) -> bool:
    """Whether the CPU's runtime is loaded, and knows every input."""
    is_loaded = tape.graphs and not any(graph.cached.failure for graph in tape.graphs)
    is_plain = all(type(a) is np.ndarray and not warns_on_write(a) for _, a in tape.inputs)
    return bool(options.backend == "cpu" and is_loaded and is_plain)


def _require_distinct_holders(session: Session) -> None:
    """What is assigned to must not come to be read under another name."""
    tape = session.tape
    for kind in {type(store.holder) for store in session.stores.values()}:
        alike = [origin for origin in session.origins.values() if type(origin[1]) is kind]
        if len(alike) < 2:
            continue
        # Two objects can share one `__dict__`.
        if kind.__dictoffset__ and len({id(vars(value)) for _, value in alike}) < len(alike):
            tape.forbid(f"it assigns to a {kind.__name__} that shares its attributes with another")
        part = ".__dict__" if kind.__dictoffset__ else ""
        identities = ", ".join(f"id({variable.name}{part})" for variable, _ in alike)
        remark = f"assigns to a {kind.__name__} that has two names"
        tape.require_that(f"len({{{identities}}}) == {len(alike)}", BODY, remark)


def _require_distinct_namespaces(session: Session) -> None:
    """Nor must a dict and an object that have an assigned name in common come to be one."""
    names = {name for _, name in session.stores if type(name) is str}
    found = session.origins.values()
    dicts = [(v, d) for v, d in found if type(d) is dict and not names.isdisjoint(d)]
    for variable, value in found if dicts else ():
        if type(value).__dictoffset__ and is_ordinary(type(value)) and names & vars(value).keys():
            for other in (other for other, table in dicts if table is not vars(value)):
                test = f"{variable.name}.__dict__ is not {other.name}"
                session.tape.require_that(test, other, f"is vars({variable.label}) now")


class _Unbuildable(Exception):
    pass


class _Results:
    """Writes the statements that build what the call returned and stored."""

    def __init__(self, session: Session, escape: Escape | None) -> None:
        """With no `escape`, nothing has been computed, and the statements are only tried."""
        self._session, self._tape, self._escape = session, session.tape, escape
        self._names: dict[int, str | None] = {}
        self._seen: list[Any] = []  # so that their ids stay their own
        self.arrays: list[str] = []
        self.lines: list[str] = []

    def code(self, value: Any) -> str:
        kind = type(value)
        if kind is Symbol:
            return str(value.variable.name)
        if kind in ATOMS or is_constant(value) or (kind is tuple and not value):
            return self._tape.literal(value)
        if known := self._session.origins.get(id(value)):
            return known[0].name
        if id(value) not in self._names:
            self._names[id(value)] = None
            self._seen.append(value)
            built = self._build(value)
            name = self._names[id(value)] = f"b{len(self.lines)}"
            self.lines.append(f"{name} = {built}")
        if (found := self._names[id(value)]) is None:
            raise _Unbuildable("a container that holds itself")
        return found

    def _array(self, real: Any) -> str:
        self.arrays.append(self._tape.array_name(real))
        return self.arrays[-1]

    def _build(self, value: Any) -> str:
        kind, literal = type(value), self._tape.literal
        if self._escape is None and kind in LAZY_TYPES:
            return ""
        if kind is LazyScalar:  # by way of its memory, since every np.True_ is the same object
            return f"{self._array(memory_of(value))}[()]"
        if self._escape and kind in LAZY_TYPES:
            return self._array(self._escape.real(value))
        if kind is Conversion:
            return f"{literal(value.convert)}({self.code(value.scalar)})"
        if kind is slice:
            return f"slice(*{self.code((value.start, value.stop, value.step))})"
        if value in self._session.outside or kind is np.errstate:
            raise _Unbuildable(f"a {kind.__name__}")
        if kind is dict:
            pairs = (f"{self.code(key)}: {self.code(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, set, frozenset) or is_tuple(kind):
            items = f"({''.join(f'{self.code(item)}, ' for item in value)})"
            if kind is tuple:
                return items
            return (
                f"tuple.__new__({literal(kind)}, {items})"
                if is_tuple(kind)
                else f"{kind.__name__}({items})"
            )
        if id(value) not in self._session.outside.made:
            raise _Unbuildable(f"a {kind.__name__}")
        return f"{literal(_instance)}({literal(kind)}, {self._build(fields(value))})"


def _instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def _actions(actions: Sequence[Action], kept: Iterable[str]) -> list[str]:
    """The statements that matter, with each intermediate array dropped after its last use."""
    live, lines = set(kept), []
    for action in reversed(actions):
        if action.is_pure and live.isdisjoint(action.targets):
            continue
        dying = {*action.uses, *action.targets} - live
        if action is not actions[-1]:
            lines += [f"del {name}" for name in sorted(dying) if name.startswith("r")]
        lines.append(action.code)
        live.update(action.uses)
    return lines[::-1]


def _ending(session: Session, results: _Results, result: Any) -> list[str]:
    """The statements that build what the call stores and returns, or else an obstacle."""
    try:
        returned = results.code(result)
        stores = [store.code.format(results.code(store.value)) for store in session.stores.values()]
    except (_Unbuildable, RecursionError) as error:
        what = error if isinstance(error, _Unbuildable) else "containers nested very deeply"
        remedy = "use arrays, numbers and plain containers"
        session.tape.forbid(f"it returns or stores {what}", remedy)
        return []
    _require_distinct_holders(session)
    return [*results.lines, *stores, f"return {returned}"]


def vet(session: Session, result: Any) -> None:
    """Find the obstacles to a replay that show at the end, before anything is computed."""
    _ending(session, _Results(session, None), result)


def replay(session: Session, escape: Escape, result: Any, options: Options) -> Shortcut | None:
    """The shortcut that repeats a finished call, whose stores are still waiting."""
    tape, results = session.tape, _Results(session, escape)
    ending = _ending(session, results, result)
    if not tape.replayable:
        return None
    _require_distinct_namespaces(session)
    _require_harmless_warnings(session)
    steps = list(tape.steps)
    apart, overlapping = _require_placement(tape)
    if not tape.replayable:
        return None
    counting = [f"{tape.literal(_REPLAYS)}.value += 1"]
    counting += [f"{tape.literal(_HITS)}.value += {len(tape.graphs)}"]
    saying = [f"said = {'{}' if tape.graphs[1:] else None}"] * tape.may_warn
    body = [*counting, *saying, *_actions(tape.actions, results.arrays), *ending]
    if not _has_compiled_guards(tape, options):
        return Shortcut(tape, options, tape.steps, tape.steps, body)
    forms = [(a.dtype, a.shape, a.strides, is_writeable(a)) for _, a in tape.inputs]
    arrays = Arrays([variable.name for variable, _ in tape.inputs], forms, apart)
    covered = set(arrays.names)
    steps = [step for step in steps if not (step.aspect and step.variable.name in covered)]
    guards = [*steps, arrays.test(tape.literal(arrays.guard())), *overlapping]
    shortcut = Shortcut(tape, options, tape.steps, guards, body)
    if not (options.verify or overlapping) and all(action.direct for action in tape.actions):
        direct = [action._replace(code=action.direct) for action in tape.actions]
        body = [*saying, *_actions(direct, results.arrays), *ending]
        shortcut.express = ReplayExpress(tape, shortcut, steps, arrays, body)
    return shortcut


def run_uncounted(shortcut: Shortcut, call: tuple[Options, Any, Any]) -> Any:
    """Have a new replay do the work of the call that it was traced from."""
    result = shortcut.run(*call)
    _REPLAYS.value -= shortcut.hits.value
    shortcut.hits.value = 0
    return result
