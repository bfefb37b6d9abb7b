"""Turn a tape into a function that tests a call's inputs and, if they fit, does what it did."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from lazyjit import metrics
from lazyjit.frontend import LazyScalar
from lazyjit.frontend.storage import overlap, span
from lazyjit.metrics.registry import Counter
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options
from lazyjit.tracing.escape import Escape, fields
from lazyjit.tracing.session import Session
from lazyjit.tracing.symbols import Conversion, Symbol
from lazyjit.tracing.tape import (
    ARGS,
    CALL,
    FLAG,
    KWARGS,
    TYPE,
    Action,
    Obstacle,
    Step,
    Tape,
    Variable,
)
from lazyjit.tracing.values import ATOMS, LAZY, all_atoms, is_constant, is_tuple, name_of

MISS: Any = object()  # what a shortcut gives for a call that it does not fit
EAGER: Any = object()  # and for one that is to be left to NumPy

# A call stays with NumPy until an array or an integer has grown this much since it was traced.
_GROWTH = 4
_SMALL_INTEGER = 1024
_MOST_SIZES = 6  # each costs every such call a tenth of a microsecond

_BODY = Variable("", "the function")
_REPLAYS = metrics.counter("Replay")
_HITS = metrics.counter("CachedCompile")


class Shortcut:
    """A way past tracing: `run(options, args, kwargs)` gives a result, MISS or EAGER."""

    __slots__ = ("_constants", "graphs", "hits", "obstacle", "options", "run", "steps")

    def __init__(
        self,
        tape: Tape,
        options: Options,
        steps: Sequence[Step],
        body: Iterable[str],
        obstacle: Obstacle | None = None,
    ) -> None:
        self.options, self.steps = options, steps
        self.obstacle = obstacle  # why such calls are left to NumPy
        self.graphs: set[Cached] = set() if obstacle else {graph.cached for graph in tape.graphs}
        self.hits = hits = Counter()
        stale = "".join(f" or {tape.literal(cached)}.evicted" for cached in self.graphs)
        lines = [
            "def shortcut(options, args, kwargs):",
            f" if options is not {tape.literal(options)}{stale}: return MISS",
            " try:",
            *(f"  {_statement(step)}" for step in steps),
            " except Exception: return MISS",
            f" {tape.literal(hits)}.value += 1",
            *(f" {line}" for line in body),
        ]
        # Only what the text mentions: an unused constant might keep the user's data alive.
        code = compile("\n".join(lines), "<lazyjit replay>", "exec").co_consts[0]
        used = {name: tape.constants[name] for name in code.co_names if name in tape.constants}
        self._constants = used | {"MISS": MISS, "EAGER": EAGER, "__builtins__": __builtins__}
        self.run: Callable[[Options, Any, Any], Any] = FunctionType(code, self._constants)

    @property
    def is_stale(self) -> bool:
        return any(cached.evicted for cached in self.graphs)

    def diagnose(self, options: Options, args: Any, kwargs: Any) -> tuple[int, str]:
        """How many steps a call passes, and what has changed."""
        for name, was, now in zip(Options._fields, self.options, options, strict=True):
            if was != now:
                return 0, f"option {name} was {was!r}, now {now!r}"
        scope = self._constants | {"args": args, "kwargs": kwargs}
        for passed, step in enumerate(self.steps):
            try:
                value = eval(step.code, scope)
                if step.is_test and not value:
                    return passed, _change(step, scope)
            except Exception as error:
                return passed, f"{step.variable.label} now gives {type(error).__name__}"
            if not step.is_test:
                scope[step.variable.name] = value
        return len(self.steps), "its graph has left the cache"


def _statement(step: Step) -> str:
    return (
        f"if not ({step.code}): return MISS"
        if step.is_test
        else f"{step.variable.name} = {step.code}"
    )


def _shown(value: Any) -> str:
    if isinstance(value, np.dtype | np.number | np.bool):
        return str(value)
    is_data = type(value) in ATOMS or (type(value) in (tuple, list) and all_atoms(value))
    return reprlib.repr(value) if is_data else name_of(value)


def _change(step: Step, scope: dict[str, Any]) -> str:
    name, label = step.variable.name, step.variable.label
    if not step.aspect:
        return f"{label} {step.remark}"
    now = eval(step.aspect.format(name), scope)
    subject = label if step.aspect == FLAG else step.aspect.format(label)
    remark = f", {step.remark}" if step.remark else ""
    return f"{subject} was {_shown(step.was)}, now {_shown(now)}{remark}"


def require_errstate(tape: Tape) -> None:
    """NumPy replaces its state object at each change, so the same object means the same state."""
    current, state = tape.literal(_extobj_contextvar.get), tape.literal(_extobj_contextvar.get())
    test = f"{current}() is {state} or {tape.literal(np.geterr)}() == {tape.literal(np.geterr())}"
    tape.require_that(test, CALL, "is made under another np.errstate")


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


def _require_aliasing(session: Session) -> None:
    """Whatever is written must be shared among the inputs just as it was."""
    tape = session.tape
    names = [variable.name for variable, _ in tape.inputs]
    written = [index for index, name in enumerate(names) if name in tape.written]
    if written and len(names) > 1:
        expected = placement(written, *(array for _, array in tape.inputs))
        found = f"{tape.literal(placement)}({tape.literal(written)}, {', '.join(names)})"
        test = f"{found} == {tape.literal(expected)}"
        tape.require_that(test, _BODY, "writes to an array that overlaps the others in another way")
    for kind in {type(store.holder) for store in session.stores.values()}:
        alike = [variable for variable, value in session.origins.values() if type(value) is kind]
        if len(alike) > 1:
            distinct = f"len({{{', '.join(f'id({v.name})' for v in alike)}}}) == {len(alike)}"
            tape.require_that(distinct, _BODY, f"assigns to a {kind.__name__} that has two names")


class _Unbuildable(Exception):
    pass


class _Results:
    """Writes the statements that build what the call returned and stored."""

    def __init__(self, session: Session, escape: Escape) -> None:
        self._session, self._tape, self._escape = session, session.tape, escape
        self._names: dict[int, str | None] = {}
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
        if kind is LazyScalar:  # by way of its memory, since every np.True_ is the same object
            return f"{self._array(value._storage.base)}[()]"
        if kind in LAZY:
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


def replay(session: Session, escape: Escape, result: Any, options: Options) -> Shortcut | None:
    """The shortcut that repeats a finished call, whose stores are still waiting."""
    tape, results = session.tape, _Results(session, escape)
    try:
        returned = results.code(result)
        stores = [store.code.format(results.code(store.value)) for store in session.stores.values()]
    except _Unbuildable as error:
        tape.forbid(f"it returns or stores {error}", "use arrays, numbers and plain containers")
        return None
    _require_aliasing(session)
    if not tape.replayable:
        return None
    body = [f"{tape.literal(_REPLAYS)}.value += 1"]
    if tape.graphs:
        body.append(f"{tape.literal(_HITS)}.value += {len(tape.graphs)}")
    body += [*_actions(tape.actions, results.arrays), *results.lines, *stores, f"return {returned}"]
    return Shortcut(tape, options, tape.steps, body)


def eager(tape: Tape, options: Options, obstacle: Obstacle) -> Shortcut:
    """The shortcut that leaves calls of this kind, and of about this size, to NumPy."""
    limits = [
        (variable, f"{variable.name}.size <= {_GROWTH * array.size + _GROWTH}")
        for variable, array in tape.inputs[:_MOST_SIZES]
    ]
    limits += [
        (variable, f"{variable.name} <= {tape.literal(max(_GROWTH * value, _SMALL_INTEGER))}")
        for variable, value in tape.integers[:_MOST_SIZES]
    ]
    needed = {
        CALL,
        *(step.variable for step in tape.steps if step.variable.parent in (ARGS, KWARGS)),
    }
    for variable, _ in limits:
        ancestor: Variable | None = variable
        while ancestor is not None:
            needed.add(ancestor)
            ancestor = ancestor.parent
    names = {variable.name for variable in needed}
    steps = [
        step
        for step in tape.steps
        if step.variable.name in names
        and (not step.is_test or step.aspect in (TYPE, FLAG) or step.variable is CALL)
    ]
    steps += [Step(test, variable, True, remark="has grown") for variable, test in limits]
    return Shortcut(tape, options, steps, ["return EAGER"], obstacle)
