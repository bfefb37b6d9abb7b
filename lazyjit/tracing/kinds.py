"""The kinds of call that a function leaves to NumPy, untraced and for good.

Equal calls must give equal bits. So a kind is never forgotten, is tested before any replay, and
excludes every call that has been given kernels. Those are remembered as *promises*: sets of facts
about their inputs.
"""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from lazyjit.settings import Options
from lazyjit.tracing.express import EagerExpress
from lazyjit.tracing.shortcut import MISS, Shortcut
from lazyjit.tracing.tape import (
    ARGS,
    CALL,
    ERRSTATE,
    FLAG,
    KWARGS,
    TYPE,
    Obstacle,
    Step,
    Tape,
    Variable,
)
from lazyjit.tracing.values import ATOMS, BOOLS

MOST_KINDS = 64  # each takes in twice the sizes of the last, and costs a call 0.2 µs
# With more promises than the first, new ones are vaguer, so that they coincide.
_MOST_FINE_PROMISES, _MOST_PROMISES = 512, 1024
# A kind takes in calls until an array or an integer has grown this much.
_GROWTH = 2
_SMALL_INTEGER = 1024
_MOST_SIZES, _MOST_FLAGS = 6, 4  # each costs every such call a tenth of a microsecond
_STEPS_READ, _MOST_FACTS, _LONGEST_PATH = 400, 24, 200
_NAME = re.compile(r"(?<![.\w])[vk]\d+\b")  # of a tape's variable or constant

Promise = frozenset[tuple[str, Hashable]]


class Fact(NamedTuple):
    """An aspect of a variable has a value."""

    variable: Variable
    aspect: str
    value: Hashable
    is_fine: bool = False  # whether there may be no end to its values


def _facts_of(step: Step) -> Iterator[Fact]:
    """What a step's test says, if that can be hashed."""
    variable, was = step.variable, step.was
    if step.aspect in (TYPE, FLAG):
        yield Fact(variable, "id(type({}))", id(was if step.aspect == TYPE else type(was)))
        if step.aspect == FLAG:
            yield Fact(variable, "id({})", id(was))
    elif step.aspect == "len({})":
        yield Fact(variable, step.aspect, was, is_fine=True)
    elif step.aspect == "{}" and step.remark in ("", Tape.DEPENDS):
        if type(was) not in ATOMS:
            if type(was) is not BuiltinFunctionType:  # a method is a new object at each load
                yield Fact(variable, "id({})", id(was))
        elif was == was:
            yield Fact(variable, "{}", was, is_fine=type(was) not in BOOLS)


class Reading:
    """What a tape says of its call's inputs. It holds no array."""

    def __init__(self, tape: Tape) -> None:
        self.steps, self.constants = tape.steps[:_STEPS_READ], tape.constants
        self._definitions = {s.variable.name: s.code for s in self.steps if not s.is_test}
        self._paths: dict[str, str] = {}
        self._constant_names = tape.entries.keys()
        self.arrays = [
            (variable, array.shape, array.size, array.dtype)
            for variable, array in tape.inputs[:_MOST_SIZES]
            if variable.name in self._definitions
        ]
        self.integers = [x for x in tape.integers[:_MOST_SIZES] if x[0].name in self._definitions]

    def path(self, name: str) -> str:
        """How a variable or a constant is reached, in terms that all calls share."""
        if name not in self._paths:
            if name in self._definitions:
                path = _NAME.sub(lambda found: self.path(found[0]), self._definitions[name])
                self._paths[name] = path if len(path) <= _LONGEST_PATH else f"#{hash(path)}"
            else:
                value = self.constants.get(name)
                self._paths[name] = repr(value) if type(value) in ATOMS else f"@{id(value)}"
        return f"({self._paths[name]})"

    def facts(self, *, of_replay: bool = False) -> dict[str, Fact]:
        """The facts, by their paths. A replay takes other integers than its trace did."""
        found = []
        for variable, shape, size, dtype in self.arrays:
            found.append(Fact(variable, "{}.size.bit_length()", size.bit_length()))
            found += Fact(variable, "{}.shape", shape, True), Fact(variable, "{}.dtype", dtype)
        for variable, value in () if of_replay else self.integers:
            found.append(Fact(variable, "int({}).bit_length()", value.bit_length()))
        most = len(found) + _MOST_FACTS
        for step in self.steps:
            name = step.variable.name
            if step.aspect and name in self._definitions and name not in self._constant_names:
                found += _facts_of(step)
                if len(found) >= most:
                    break
        return {fact.aspect + self.path(fact.variable.name): fact for fact in found}

    def flags(self) -> list[Step]:
        """The tests of truth values that led the call where it went."""
        return [
            step
            for step in self.steps
            if step.aspect == FLAG or (step.aspect == "{}" and not step.remark and _is_bool(step))
            if step.variable.parent not in (ARGS, KWARGS)
        ][:_MOST_FLAGS]

    def limits(self) -> Iterator[Step]:
        for variable, _, size, _ in self.arrays:
            yield _has_not_grown(variable, ".size", _GROWTH * (size + 1))
        for variable, value in self.integers:
            most = max(_GROWTH * min(value, 2**64), _SMALL_INTEGER)
            yield _has_not_grown(variable, "", most)

    def supporting(self, variables: Iterable[Variable], flags: Sequence[Step]) -> list[Step]:
        """The steps that fetch these variables safely, among which are the flags' tests."""
        needed = {variable.name for variable in (*variables, *(flag.variable for flag in flags))}
        for name, code in reversed(self._definitions.items()):
            if name in needed:
                needed.update(_NAME.findall(code))
        return [
            step
            for step in self.steps
            if step.variable.name in needed
            if not step.is_test
            or step.aspect == TYPE
            or step.variable in (CALL, ERRSTATE)
            or (step.aspect == FLAG and step.variable.parent in (ARGS, KWARGS))
            or any(step is flag for flag in flags)
        ]


def _is_bool(step: Step) -> bool:
    return type(step.was) in BOOLS


def _has_not_grown(variable: Variable, attribute: str, most: int) -> Step:
    return Step(f"{variable.name}{attribute} <= {most}", variable, True, remark="has grown")


def _exclusions(facts: dict[str, Fact], promises: Iterable[Promise]) -> dict[str, set[Any]] | None:
    """Values of a few facts that tell a call from every promise, if there are such."""
    left = []
    for promise in promises:
        differing = {k: value for k, value in promise if k in facts and facts[k].value != value}
        if not differing:
            return None
        left.append(differing)
    chosen = {}
    while left:
        # Ties go to the finest fact, which excludes the fewest other calls.
        counts = Counter(key for differing in left for key in sorted(differing))
        key = max(counts, key=lambda key: (counts[key], facts[key].is_fine))
        chosen[key] = {differing[key] for differing in left if key in differing}
        left = [differing for differing in left if key not in differing]
    return chosen


def _guards(
    tape: Tape, readings: Sequence[Reading], excluded: dict[str, set[Any]], with_flags: bool
) -> list[Step]:
    """The tests for calls like the one that was read, with their constants on a new tape."""
    guards, done, excluded = [], set[str](), dict(excluded)
    for reading in readings:
        is_first = reading is readings[0]
        limits = {reading.path(step.variable.name): step for step in reading.limits()}
        tests = [step for path, step in limits.items() if path not in done]
        done |= limits.keys()
        for key, fact in reading.facts().items():
            if values := excluded.pop(key, None):
                reading.constants[name := f"k{len(reading.constants)}"] = frozenset(values)
                code = f"{fact.aspect.format(fact.variable.name)} not in {name}"
                tests.append(Step(code, fact.variable, True, remark="has had kernels"))
        variables = [test.variable for test in tests]
        if is_first:
            arguments = (s.variable for s in reading.steps if s.variable.parent in (ARGS, KWARGS))
            variables += [CALL, ERRSTATE, *arguments]
        flags = reading.flags() if is_first and with_flags else []

        def moved(found: re.Match[str], constants: dict[str, Any] = reading.constants) -> str:
            return tape.literal(constants[found[0]]) if found[0] in constants else found[0]

        steps = reading.supporting(variables, flags) + tests
        guards += [step._replace(code=_NAME.sub(moved, step.code)) for step in steps]
    return guards


class Call(NamedTuple):
    options: Options
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Kinds:
    def __init__(self, function: Any) -> None:
        self._function = function
        self.shortcuts: tuple[Shortcut, ...] = ()  # the newest first
        self._promises: Counter[Promise] = Counter()
        self._is_closed = False  # too many promises to keep, so no new kind is safe
        self._lock = threading.RLock()

    def promise(self, readings: Sequence[Reading], of_replay: bool, call: Call, seen: int) -> Any:
        """Note that a call gets kernels, and give the promise.

        Gives None if another thread has just left it to NumPy, by a kind past the `seen` oldest.
        """
        is_fine = len(self._promises) < _MOST_FINE_PROMISES
        promise = frozenset(
            (key, fact.value)
            for key, fact in _merged(readings, of_replay).items()
            if is_fine or not fact.is_fine
        )
        with self._lock:
            newer = self.shortcuts[: max(len(self.shortcuts) - seen, 0)]
            if any(shortcut.run(*call) is not MISS for shortcut in newer):
                return None
            if promise in self._promises or len(self._promises) < _MOST_PROMISES:
                self._promises[promise] += 1
            else:
                self._is_closed = True
        return promise

    def withdraw(self, promise: Promise) -> None:
        """The call's kernels gave NumPy's very bits."""
        with self._lock:
            self._promises[promise] -= 1
            if self._promises[promise] <= 0:
                del self._promises[promise]

    def add(self, readings: Sequence[Reading], call: Call, why: Obstacle) -> bool:
        """Leave calls like this one to NumPy, unless one of them has been given kernels."""
        with self._lock:
            if self._is_closed or len(self.shortcuts) >= MOST_KINDS:
                return False
            excluded = _exclusions(_merged(readings, False), reversed(self._promises))
            if excluded is None:
                return False
            # A flag that the call has itself changed, as one that sets things up does, must not
            # send the same arguments another way next time.
            for with_flags in (True, False):
                tape = Tape()
                guards = _guards(tape, readings, excluded, with_flags)
                shortcut = Shortcut(tape, call.options, guards, guards, ["return EAGER"], why)
                if shortcut.run(*call) is not MISS:
                    break
            shortcut.express = EagerExpress(tape, shortcut, self._function)
            self.shortcuts = (shortcut, *self.shortcuts)
        return True


def _merged(readings: Sequence[Reading], of_replay: bool) -> dict[str, Fact]:
    """The first try's word counts, for it was made before any effect."""
    return {k: f for r in reversed(readings) for k, f in r.facts(of_replay=of_replay).items()}
