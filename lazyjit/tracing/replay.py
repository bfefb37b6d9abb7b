"""Turn a tape into a function that tests a call's inputs and, if they fit, does what it did."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from lazyjit import events, metrics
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
    UNTIMED,
    Action,
    Obstacle,
    Step,
    Tape,
    Variable,
    direct_entry,
)
from lazyjit.tracing.values import ATOMS, LAZY, all_atoms, is_constant, is_tuple, name_of

MISS: Any = object()  # what a shortcut gives for a call that it does not fit
EAGER: Any = object()  # and for one that is to be left to NumPy

# A call stays with NumPy until an array or an integer has grown this much since it was traced.
_GROWTH = 4
_SMALL_INTEGER = 1024
_MOST_SIZES = 6  # each costs every such call a tenth of a microsecond

# What kept a call from being replayed may have been a phase, so one in this many tries again.
_EAGER_RUN = 10_000

# Timing a brief graph takes as long as running it, so after the first replays few are timed.
_TIMED_REPLAYS = 256
_TIMED_ONE_IN = 64  # a power of two

_BODY = Variable("", "the function")
_REPLAYS = metrics.counter("Replay")
_HITS = metrics.counter("CachedCompile")
_SYNCS = metrics.counter("Sync")
_LAUNCHES = metrics.counter("KernelLaunch")


class Shortcut:
    """A way past tracing: `run(options, args, kwargs)` gives a result, MISS or EAGER."""

    __slots__ = ("_constants", "graphs", "hits", "obstacle", "options", "run", "steps")

    def __init__(
        self,
        tape: Tape,
        options: Options,
        steps: Sequence[Step],
        guards: Sequence[Step],
        body: Iterable[str],
        obstacle: Obstacle | None = None,
    ) -> None:
        """`guards` decide as `steps` do, but quicker, and without saying what has changed."""
        self.options, self.steps = options, steps
        self.obstacle = obstacle  # why such calls are left to NumPy
        self.graphs: set[Cached] = set() if obstacle else {graph.cached for graph in tape.graphs}
        self.hits = hits = Counter()
        stale = "".join(f" or {tape.literal(cached)}.evicted" for cached in self.graphs)
        lines = [
            "def shortcut(options, args, kwargs):",
            f" if options is not {tape.literal(options)}{stale}: return MISS",
            " try:",
            *(f"  {_statement(step)}" for step in guards),
            " except Exception: return MISS",
            f" {tape.literal(hits)}.value = hits = {tape.literal(hits)}.value + 1",
            *(f" {line}" for line in body),
        ]
        # Only what the text mentions: an unused constant might keep the user's data alive.
        code = compile("\n".join(lines), "<lazyjit replay>", "exec").co_consts[0]
        used = {name: tape.constants[name] for name in code.co_names if name in tape.constants}
        self._constants = used | {"MISS": MISS, "EAGER": EAGER, "__builtins__": __builtins__}
        self.run: Callable[[Options, Any, Any], Any] = FunctionType(code, self._constants)

    @property
    def is_stale(self) -> bool:
        if self.obstacle:
            return self.hits.value > _EAGER_RUN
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


def _guards(tape: Tape, options: Options) -> list[Step]:
    """Finish the steps, and give them with the tests of arrays as one compiled call if possible."""
    names = [variable.name for variable, _ in tape.inputs]
    arrays = [array for _, array in tape.inputs]
    written = [index for index, name in enumerate(names) if name in tape.written]
    overlaps, others = placement(written, *arrays), len(tape.steps)
    if written and len(names) > 1:
        # Whatever is written must be shared among the inputs just as it was.
        found = f"{tape.literal(placement)}({tape.literal(written)}, {', '.join(names)})"
        test = f"{found} == {tape.literal(overlaps)}"
        tape.require_that(test, _BODY, "writes to an array that overlaps the others in another way")
    is_compiled = tape.graphs and not any(graph.cached.failure for graph in tape.graphs)
    if options.backend != "cpu" or not is_compiled or {*map(type, arrays)} != {np.ndarray}:
        return tape.steps
    from lazyjit.backends.cpu.native import array_guard  # kept out of `import lazyjit`

    forms = [(array.dtype, array.shape, array.strides, array.flags.behaved) for array in arrays]
    guard = array_guard(forms, [] if overlaps else written)
    covered = set(names)
    guards = [
        step
        for step in tape.steps[:others]
        if not (step.is_test and step.aspect and step.variable.name in covered)
    ]
    guards.append(Step(f"{tape.literal(guard)}({', '.join(names)})", _BODY, True))
    return guards + (tape.steps[others:] if overlaps else [])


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
        tape.require_that(f"len({{{identities}}}) == {len(alike)}", _BODY, remark)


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
    except (_Unbuildable, RecursionError) as error:
        what = error if isinstance(error, _Unbuildable) else "containers nested very deeply"
        tape.forbid(f"it returns or stores {what}", "use arrays, numbers and plain containers")
        return None
    _require_distinct_holders(session)
    guards = _guards(tape, options)
    if not tape.replayable:
        return None
    body = [*_counting(tape, options), *_actions(tape.actions, results.arrays), *results.lines]
    return Shortcut(tape, options, tape.steps, guards, [*body, *stores, f"return {returned}"])


def _counting(tape: Tape, options: Options) -> list[str]:
    """The statements that count a replay, and that decide whether it is timed."""
    literal = tape.literal
    lines = [f"{literal(_REPLAYS)}.value += 1"]
    if tape.graphs:
        lines.append(f"{literal(_HITS)}.value += {len(tape.graphs)}")
    programs: list[Any] = [graph.cached.program for graph in tape.graphs if direct_entry(graph)]
    if programs and options.verify:
        lines.append(f"{UNTIMED} = False")
    elif programs:
        is_usual = f"hits > {_TIMED_REPLAYS} and hits & {_TIMED_ONE_IN - 1}"
        lines += [
            f"if {UNTIMED} := {is_usual} and not {literal(events.listeners)}:",
            f" {literal(_SYNCS)}.value += {len(programs)}",
            f" {literal(_LAUNCHES)}.value += {sum(program.launches for program in programs)}",
        ]
    return lines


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
    body = [f"return EAGER if hits <= {_EAGER_RUN} else MISS"]
    return Shortcut(tape, options, steps, steps, body, obstacle)
